//! A broker that does not plan hands each connection to the one that does. TLS stays between the
//! client and the planner, so nobody has to vouch for the caller.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use downbeat_schemas::Ticket;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, copy_buf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::listener::TLS_HANDSHAKE_RECORD;
use super::lobby::pause_after;
use super::{Guest, Server, monitor};
use crate::StartError;
use crate::dial::tune;

/// Longer than a takeover, and shorter than a client's patience.
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(100);
const BUFFER: usize = 32 << 10;

/// The planner's run and its `host:port`, if there is one.
pub type Planner = Option<(Ticket, String)>;

impl Server {
    /// Connections outlast this call, until the planner changes or the sender is dropped.
    pub async fn forward(&self, planner: watch::Receiver<Planner>) -> Infallible {
        loop {
            self.lobby.catch_up().await;
            match self.listener.accept().await {
                Ok((tcp, from)) => {
                    let guest = self.lobby.enter(from.ip().into());
                    tokio::spawn(hand_on(tcp, guest, planner.clone()));
                }
                Err(error) => pause_after(error).await,
            }
        }
    }
}

async fn hand_on(
    mut client: TcpStream,
    guest: Guest,
    mut planner: watch::Receiver<Planner>,
) -> io::Result<()> {
    tune(&client)?;
    let introduction = async { introduce(&greeting(&mut client).await?, &mut planner).await };
    let mut server = tokio::select! {
        server = timeout(PATIENCE, introduction) => server??,
        evicted = guest.eviction() => return Err(evicted),
    };
    drop(guest);
    let ((asked, mut answers), (answered, mut requests)) = (client.split(), server.split());
    let [mut asked, mut answered] =
        [asked, answered].map(|it| BufReader::with_capacity(BUFFER, it));
    let asking = async {
        copy_buf(&mut asked, &mut requests).await?;
        requests.shutdown().await?;
        std::future::pending().await
    };
    // It is over when the planner hangs up, so the planner's limits hold here too.
    tokio::select! {
        broken = asking => broken,
        copied = copy_buf(&mut answered, &mut answers) => copied.map(drop),
        _ = planner.changed() => Ok(()),
    }
}

/// The first record of TLS. Plain HTTP is not passed on, since it might pass for a local caller's.
async fn greeting(client: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut header = [0; 5];
    client.read_exact(&mut header).await?;
    let [TLS_HANDSHAKE_RECORD, _, _, high, low] = header else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    let mut body = vec![0; u16::from_be_bytes([high, low]).into()];
    client.read_exact(&mut body).await?;
    Ok([&header[..], &body].concat())
}

/// Repeats the greeting until a planner answers, so that a client need not notice a takeover.
async fn introduce(
    greeting: &[u8],
    planner: &mut watch::Receiver<Planner>,
) -> io::Result<TcpStream> {
    loop {
        let address = planner.borrow_and_update().clone();
        let attempt = async {
            let (_, address) = address.ok_or(io::ErrorKind::NotConnected)?;
            let mut server = TcpStream::connect(address).await?;
            tune(&server)?;
            server.write_all(greeting).await?;
            match server.peek(&mut [0]).await? {
                0 => Err(io::Error::from(io::ErrorKind::UnexpectedEof)),
                _ => Ok(server),
            }
        };
        tokio::select! {
            server = attempt => match server {
                Ok(server) => return Ok(server),
                Err(_) => sleep(RETRY).await,
            },
            changed = planner.changed() => changed.map_err(io::Error::other)?,
        }
    }
}

/// For a broker that does not plan. It listens until the future is dropped.
pub async fn monitor_standby(
    address: Option<SocketAddr>,
    planner: watch::Receiver<Planner>,
) -> StartError {
    if let Some(address) = address {
        let readiness = async move || match planner.borrow().is_some() {
            true => (StatusCode::OK, "standing by\n"),
            false => (StatusCode::SERVICE_UNAVAILABLE, "no broker is known to plan\n"),
        };
        let routes = Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(readiness))
            .route("/metrics", get(async || "# TYPE downbeat_standby gauge\ndownbeat_standby 1\n"));
        match TcpListener::bind(address).await {
            Ok(listener) => monitor::accept(listener, routes).await,
            Err(error) => return StartError::Listen { address, error },
        }
    }
    std::future::pending().await
}
