//! A long link: a TCP relay that delays each direction, and can be cut for a while.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use crate::Result;

pub struct Relay {
    pub port: u16,
    accepting: JoinHandle<()>,
    outage: Outage,
}

/// When the latest one ends, and when the latest one that breaks connections does.
#[derive(Clone)]
struct Outage(Arc<Mutex<(Instant, Instant)>>);

impl Outage {
    /// Waits it out, and fails if a connection of this age does not survive.
    fn outlast(&self, opened: Instant) -> io::Result<()> {
        loop {
            let (ends, breaks) = *self.0.lock().unwrap_or_else(PoisonError::into_inner);
            match ends.checked_duration_since(Instant::now()) {
                Some(left) => thread::sleep(left),
                None if opened < breaks => return Err(io::ErrorKind::ConnectionReset.into()),
                None => return Ok(()),
            }
        }
    }
}

impl Relay {
    pub async fn to(target: u16, delay: Duration) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let port = listener.local_addr()?.port();
        let outage = Outage(Arc::new(Mutex::new((Instant::now(), Instant::now()))));
        let shared = outage.clone();
        let accepting = tokio::spawn(async move {
            while let Ok((caller, _)) = listener.accept().await {
                // The caller sees a failure as a connection that was closed.
                let _ = caller.into_std().and_then(|caller| join(caller, target, delay, &shared));
            }
        });
        Ok(Self { port, accepting, outage })
    }

    /// Nothing passes for this long. What was sent meanwhile then arrives, unless it `breaks`.
    pub fn cut(&self, length: Duration, breaks: bool) {
        let mut outage = self.outage.0.lock().unwrap_or_else(PoisonError::into_inner);
        outage.0 = outage.0.max(Instant::now() + length);
        if breaks {
            outage.1 = outage.0;
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}

fn join(caller: TcpStream, target: u16, delay: Duration, outage: &Outage) -> io::Result<()> {
    caller.set_nonblocking(false)?;
    let callee = TcpStream::connect((Ipv4Addr::LOCALHOST, target))?;
    carry(caller.try_clone()?, callee.try_clone()?, delay, outage.clone())?;
    carry(callee, caller, delay, outage.clone())
}

/// With threads, since Tokio's timers would add up to a millisecond at random.
fn carry(
    mut from: TcpStream,
    mut to: TcpStream,
    delay: Duration,
    outage: Outage,
) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (opened, (wire, in_flight)) = (Instant::now(), mpsc::channel());
    thread::spawn(move || {
        let mut buffer = [0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let _ = wire.send((Instant::now() + delay, buffer[..length].to_vec()));
        }
    });
    thread::spawn(move || {
        let _ = in_flight.iter().try_for_each(|(due, bytes)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            outage.outlast(opened)?;
            to.write_all(&bytes)
        });
        let _ = outage.outlast(opened);
        to.shutdown(Shutdown::Write)
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn each_direction_is_delayed() {
        let delay = Duration::from_millis(20);
        let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let relay = Relay::to(server.local_addr().unwrap().port(), delay).await.unwrap();
        let dialling = tokio::net::TcpStream::connect((Ipv4Addr::LOCALHOST, relay.port));
        let (mut near, mut far) = (dialling.await.unwrap(), server.accept().await.unwrap().0);
        for byte in [1, 2] {
            let sent = Instant::now();
            near.write_u8(byte).await.unwrap();
            assert_eq!(far.read_u8().await.unwrap(), byte);
            assert!(sent.elapsed() >= delay);
            std::mem::swap(&mut near, &mut far);
        }
    }
}
