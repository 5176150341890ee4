//! Another protocol on the same port, with the same certificate.

use std::io;
use std::pin::Pin;
use std::sync::Arc;

use async_trait::async_trait;
use openssl::ssl::SslVersion;
use openssl::x509::X509;
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

use super::lobby::Escorted;
use crate::Duplex;

#[async_trait]
pub trait SideDoor: Send + Sync + 'static {
    /// Whether a connection with this first byte has TLS in a wrapping of this door's.
    fn is_wrapped(&self, first: u8) -> bool;

    /// Gives the TLS within.
    fn unwrapped(&self, tcp: TcpStream) -> Box<dyn Duplex>;

    /// Whether the first bytes inside plain TLS are for this door.
    fn is_addressed(&self, opening: &[u8]) -> bool;

    async fn receive(self: Arc<Self>, visit: Visit) -> io::Result<()>;
}

/// A connection after its handshake. Its chain is for the door to judge.
pub struct Visit {
    pub stream: Box<dyn Duplex>,
    pub chain: Arc<[X509]>,
    pub was_wrapped: bool,
    pub is_tls13: bool,
}

impl Visit {
    pub(super) fn new<S: Duplex + 'static>(
        tls: SslStream<S>,
        chain: Arc<[X509]>,
        was_wrapped: bool,
    ) -> Self {
        let is_tls13 = tls.ssl().version2() == Some(SslVersion::TLS1_3);
        Self { stream: Box::new(tls), chain, was_wrapped, is_tls13 }
    }
}

/// Waits for the client's first words, and leaves them to be read.
pub(super) async fn is_for(
    door: &dyn SideDoor,
    tls: &mut SslStream<Escorted<TcpStream>>,
) -> io::Result<bool> {
    // A client that keeps Nagle's algorithm on says nothing until its handshake is acknowledged.
    tls.get_ref().stream.set_quickack(true)?;
    let mut opening = [0; 16];
    let length = Pin::new(tls).peek(&mut opening).await.map_err(io::Error::other)?;
    Ok(door.is_addressed(&opening[..length]))
}
