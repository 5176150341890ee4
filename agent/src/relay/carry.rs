//! Joins a process's TCP connection to a tunnel.
//!
//! Between the two agents, bytes go in chunks behind their length, and an empty chunk is the
//! half-close. So a tunnel that breaks is never taken for the end of the data: the process gets a
//! reset. An agent shuts its side of the tunnel when it wants nothing more, and the other one hangs
//! up once it has handed over all that came before.

use std::io;

use downbeat_api::Tunnel;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::Notify;

const HEADER: usize = size_of::<u16>();
const CHUNK: usize = 32 << 10;

/// `deserted` ends when none of the node's processes is left.
pub async fn carry(mut local: TcpStream, tunnel: Tunnel, deserted: impl Future<Output = ()>) {
    let _ = local.set_nodelay(true);
    let (from_process, to_process) = local.split();
    let (from_tunnel, mut to_tunnel) = tokio::io::split(tunnel.into_stream());
    let mut from_tunnel = BufReader::with_capacity(CHUNK, from_tunnel);
    let wants_no_more = Notify::new();
    let outbound = async {
        if send(from_process, &mut to_tunnel).await.is_ok() {
            tokio::select! {
                () = wants_no_more.notified() => {}
                () = deserted => {}
            }
        }
        let _ = to_tunnel.shutdown().await;
        std::future::pending().await
    };
    let inbound = async {
        let received = receive(&mut from_tunnel, to_process).await;
        wants_no_more.notify_one();
        let _ = tokio::io::copy_buf(&mut from_tunnel, &mut tokio::io::sink()).await;
        received
    };
    let received = tokio::select! {
        received = inbound => received,
        never = outbound => never,
    };
    if received.is_err() {
        reset(local);
    }
}

pub fn reset(local: TcpStream) {
    let _ = local.set_zero_linger();
}

async fn send(
    mut process: impl AsyncRead + Unpin,
    mut tunnel: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut chunk = vec![0; CHUNK];
    loop {
        let length = process.read(&mut chunk[HEADER..]).await?;
        chunk[..HEADER].copy_from_slice(&(length as u16).to_be_bytes());
        tunnel.write_all(&chunk[..HEADER + length]).await?;
        tunnel.flush().await?;
        if length == 0 {
            return Ok(());
        }
    }
}

async fn receive(
    mut tunnel: impl AsyncBufRead + Unpin,
    mut process: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    loop {
        match tunnel.read_u16().await? {
            0 => return process.shutdown().await,
            // If the chunk is cut short, reading the next length fails.
            length => {
                tokio::io::copy_buf(&mut (&mut tunnel).take(length.into()), &mut process).await?
            }
        };
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use tokio::net::TcpListener;

    use super::*;

    /// A process's end of a connection, and its agent's.
    async fn connection() -> (TcpStream, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let process = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        (process, listener.accept().await.unwrap().0)
    }

    #[tokio::test]
    async fn a_broken_tunnel_is_a_reset_and_not_an_end() {
        for sent in [&b""[..], b"\0", b"\0\x02ab", b"\0\x09ab"] {
            let ((mut process, local), (near, mut far)) =
                (connection().await, tokio::io::duplex(9));
            far.write_all(sent).await.unwrap();
            drop(far);
            carry(local, Tunnel::over(near), pending()).await;
            let error = process.read_to_end(&mut vec![]).await.unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
        }
    }

    #[tokio::test]
    async fn last_words_arrive_though_the_reader_keeps_its_end_open() {
        let ((mut writer, here), (mut reader, there)) = (connection().await, connection().await);
        let (near, far) = tokio::io::duplex(3);
        writer.write_all(b"last words").await.unwrap();
        drop(writer);
        tokio::spawn(carry(there, Tunnel::over(far), pending()));
        carry(here, Tunnel::over(near), ready(())).await;
        let mut heard = String::new();
        reader.read_to_string(&mut heard).await.unwrap();
        assert_eq!(heard, "last words");
    }
}
