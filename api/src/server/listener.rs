//! Accepts connections, and takes each through TLS to the routes.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::CONNECTION;
use axum::middleware::{map_request, map_response};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Router};
use downbeat_identity::Trust;
use downbeat_schemas::{SiteName, limits};
use hyper::body::Body;
use nix::sys::resource::{Resource, getrlimit};
use openssl::ssl::Ssl;
use openssl::x509::X509;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_openssl::SslStream;

use super::caller::PresentedChain;
use super::conversation::{IDLE_TIMEOUT, speak_http};
use super::dialling::{self, Dialler, Reversed};
use super::extract::whole_body;
use super::lobby::{Escorted, Guest, Lobby, pause_after};
use super::pages::{Pages, disregard_lent_certificate, unencrypted};
use super::router::router;
use super::side_door::{self, SideDoor, Visit};
use super::upgrades::link_routes;
use super::{AgentListener, HostCredential, Hosts, HttpSettings, Parking};
use crate::dial::tune;
use crate::error::problem;
use crate::{ApiError, JobApi, StartError, Tokens, protocol};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const SMALL_BODY: u64 = 64 << 10;
const BACKLOG: u32 = 4096;
pub(super) const TLS_HANDSHAKE_RECORD: u8 = 0x16;

pub struct Server {
    pub(super) listener: TcpListener,
    host: Arc<HostCredential>,
    trust: Arc<Trust>,
    tokens: Arc<Tokens>,
    side_door: Option<Arc<dyn SideDoor>>,
    parking: Option<Arc<Parking>>,
    calls: Option<mpsc::Receiver<Reversed>>,
    pub(super) lobby: Arc<Lobby>,
}

impl Server {
    pub fn bind(
        address: SocketAddr,
        host: Arc<HostCredential>,
        trust: Arc<Trust>,
    ) -> Result<Self, StartError> {
        let listen = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            socket.listen(BACKLOG)
        };
        let listener = listen().map_err(|error| StartError::Listen { address, error })?;
        Ok(Self {
            listener,
            host,
            trust,
            tokens: Arc::default(),
            side_door: None,
            parking: None,
            calls: None,
            lobby: Lobby::new(descriptor_limit()),
        })
    }

    /// Without this, it takes no bearer token.
    pub fn with_tokens(self, tokens: Tokens) -> Self {
        Self { tokens: tokens.into(), ..self }
    }

    pub fn with_side_door(self, door: Arc<dyn SideDoor>) -> Self {
        Self { side_door: Some(door), ..self }
    }

    /// Lets sites dial in.
    pub fn with_parking(self, parking: Arc<Parking>) -> Self {
        Self { parking: Some(parking), ..self }
    }

    /// For a site that dials out. It is called once.
    pub fn dialler(&mut self, site: SiteName) -> Dialler {
        let (calls, received) = mpsc::channel(1);
        self.calls = Some(received);
        Dialler { site, host: self.host.clone(), trust: self.trust.clone(), calls }
    }

    pub fn tokens(&self) -> Arc<Tokens> {
        self.tokens.clone()
    }

    /// For agents on this machine.
    pub fn bind_socket(&self, path: &Path) -> Result<AgentListener, StartError> {
        AgentListener::bind(path, self.lobby.clone())
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Serves `jobs`, and takes links and tunnels if there are `hosts` for them. It never returns.
    pub async fn serve(
        self,
        jobs: Arc<dyn JobApi>,
        hosts: Option<Hosts>,
        http: HttpSettings,
        pages: Pages,
    ) {
        let (rates, Pages { routes: pages, loopback_http, web, invite }) = (http.rates(), pages);
        let pages = pages.layer(Extension(rates.clone()));
        let mut routes = router(jobs, self.trust.clone(), self.tokens(), &http, rates, invite)
            .merge(pages.clone());
        if let Some(hosts) = hosts {
            routes = routes.merge(link_routes(hosts, self.trust.clone()));
        }
        if let Some(parking) = self.parking.clone() {
            routes = routes.merge(parking.routes());
        }
        web.into_iter().for_each(|web| self.host.show_browsers(web));
        self.accept(routes, loopback_http.then(|| unencrypted(pages))).await;
    }

    /// Serves any routes over TLS, and `plain` without. It never returns.
    pub async fn accept(mut self, routes: Router, plain: Option<Router>) {
        let routes = routes
            .layer((map_response(protocol::state_ours), map_request(protocol::refuse_another)));
        let routes =
            routes.layer(map_request(refuse_large_body)).layer(map_request(await_small_body));
        let routes = routes.layer(map_request(disregard_lent_certificate));
        if let Some(calls) = self.calls.take() {
            tokio::spawn(dialling::answer(calls, routes.clone(), self.lobby.clone()));
        }
        loop {
            self.lobby.catch_up().await;
            match self.listener.accept().await {
                Ok((tcp, from)) => {
                    let guest = self.lobby.enter(from.ip().into());
                    let (host, trust) = (self.host.clone(), self.trust.clone());
                    let plain = plain.clone().filter(|_| from.ip().to_canonical().is_loopback());
                    let (routes, door) = (routes.clone(), self.side_door.clone());
                    let connection = converse(tcp, guest, host, trust, routes, plain, door);
                    tokio::spawn(async move {
                        if let Err(error) = connection.await {
                            tracing::debug!(%from, %error, "a connection broke");
                        }
                    });
                }
                Err(error) => pause_after(error).await,
            }
        }
    }
}

/// How many files and connections this process may have open.
pub fn descriptor_limit() -> usize {
    let soft = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft);
    usize::try_from(soft).unwrap_or(usize::MAX)
}

/// By its declared length, so that none of it need be sent.
async fn refuse_large_body(request: Request) -> Result<Request, Response> {
    let length = request.body().size_hint().lower();
    // The portal takes whole files too.
    let takes_files = [super::file_routes::WHOLE_FILES, "/inputs"].contains(&request.uri().path());
    if length <= limits::MESSAGE.bytes() || takes_files {
        return Ok(request);
    }
    let detail = format!("the request has {length} bytes; send at most {}", limits::MESSAGE);
    Err(([(CONNECTION, "close")], problem(StatusCode::PAYLOAD_TOO_LARGE, detail)).into_response())
}

/// An answer that comes before the body makes the connection close, which can cost the client that
/// answer, or its next request.
async fn await_small_body(request: Request) -> Result<Request, ApiError> {
    if !request.body().size_hint().exact().is_some_and(|length| (1..=SMALL_BODY).contains(&length))
    {
        return Ok(request);
    }
    let (head, body) = request.into_parts();
    Ok(Request::from_parts(head, whole_body(body).await?.into()))
}

async fn converse(
    mut tcp: TcpStream,
    guest: Guest,
    host: Arc<HostCredential>,
    trust: Arc<Trust>,
    routes: Router,
    plain: Option<Router>,
    door: Option<Arc<dyn SideDoor>>,
) -> io::Result<()> {
    tune(&tcp)?;
    let mut first = [0];
    tokio::select! {
        peeked = timeout(HANDSHAKE_TIMEOUT, tcp.peek(&mut first)) => peeked??,
        evicted = guest.eviction() => return Err(evicted),
    };
    if let Some(pages) = plain.filter(|_| first.iter().all(u8::is_ascii_uppercase)) {
        return speak_http(guest.escort(tcp), guest, PresentedChain(Arc::new([])), pages).await;
    }
    if let Some(door) = door.clone().filter(|door| door.is_wrapped(first[0])) {
        let (tls, chain) = handshake(door.unwrapped(tcp), &guest, &host, &trust).await?;
        return door.receive(Visit::new(tls, chain.0, true)).await;
    }
    if first != [TLS_HANDSHAKE_RECORD] {
        // Closing with the request unread would reset the connection before the answer is read.
        let _ = tcp.read(&mut vec![0; 4096]).await?;
        return tcp.write_all(b"HTTP/1.0 400 Bad Request\r\n\r\nThis port speaks https.\n").await;
    }
    let (mut tls, chain) = handshake(tcp, &guest, &host, &trust).await?;
    if let Some(door) = door
        && timeout(IDLE_TIMEOUT, side_door::is_for(&*door, &mut tls)).await??
    {
        return door.receive(Visit::new(tls, chain.0, false)).await;
    }
    speak_http(tls, guest, chain, routes).await
}

async fn handshake<S: AsyncRead + AsyncWrite + Unpin>(
    stream: S,
    guest: &Guest,
    host: &HostCredential,
    trust: &Trust,
) -> io::Result<(SslStream<Escorted<S>>, PresentedChain)> {
    let mut tls = SslStream::new(Ssl::new(&host.context())?, guest.escort(stream))?;
    timeout(HANDSHAKE_TIMEOUT, Pin::new(&mut tls).accept()).await?.map_err(io::Error::other)?;
    // On a server, OpenSSL lists the client's chain without its leaf.
    let issuers = tls.ssl().peer_cert_chain().into_iter().flatten().map(ToOwned::to_owned);
    let chain: Arc<[X509]> = tls.ssl().peer_certificate().into_iter().chain(issuers).collect();
    let chain = PresentedChain(chain);
    if let Ok(peer) = chain.verify(trust) {
        guest.admit_user(&peer.subject);
    }
    Ok((tls, chain))
}

#[cfg(test)]
mod tests;
