//! Outgoing connections: TLS, who is at the other end, and upgrades to links and tunnels.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use downbeat_identity::{Credential, Peer, Rejection, Trust, key_digest, same_subject};
use downbeat_schemas::agent::{Contact, FromAgent, ToAgent};
use downbeat_schemas::link::{FromSite, PROTOCOL, ToSite};
use downbeat_schemas::{Blob, Moment, Subject, limits};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::header::{CONNECTION, HOST, UPGRADE};
use hyper::upgrade::Upgraded;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use nix::fcntl::OFlag;
use openssl::error::ErrorStack;
use openssl::ssl::{Ssl, SslContext, SslContextBuilder, SslMethod, SslVersion};
use openssl::x509::X509;
use rustix::net::sockopt;
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;
use tokio_openssl::SslStream;

use crate::{ApiError, Link, ServerUrl, Tunnel, protocol};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// The largest answer: a full page of jobs with many subjobs each.
const LARGEST_REPLY: usize = 256 << 20;
pub(crate) const LINK_PROTOCOL: &str = "downbeat";
/// The server name for which a gatekeeper shows the key that agents pin.
pub(crate) const AGENTS_NAME: &str = "agents.downbeat.invalid";
/// A quiet connection is probed this often, which also keeps it known to firewalls.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub(crate) type Requester = http1::SendRequest<Full<Bytes>>;

/// Nothing has been sent on it yet, so the caller can first judge `chain`.
pub(crate) struct Dialled {
    pub requester: Requester,
    pub chain: Vec<X509>,
    own_address: String,
}

impl Dialled {
    pub fn verify(&self, url: &ServerUrl, trust: &Trust) -> Result<Subject, ApiError> {
        subject_if_trusted(url, trust.verify_server(&self.chain, &url.host, Moment::now()))
    }

    pub async fn upgrade(
        &mut self,
        url: &ServerUrl,
        path: &str,
    ) -> Result<TokioIo<Upgraded>, ApiError> {
        upgrade(&mut self.requester, &url.authority(), url, path).await
    }
}

pub(crate) fn subject_if_trusted(
    url: &ServerUrl,
    verdict: Result<Peer, Rejection>,
) -> Result<Subject, ApiError> {
    let untrusted = |why| ApiError::Untrusted(format!("{url} cannot be trusted: {why}"));
    verdict.map(|server| server.subject).map_err(untrusted)
}

async fn upgrade(
    requester: &mut Requester,
    host: &str,
    place: &(dyn std::fmt::Display + Sync),
    path: &str,
) -> Result<TokioIo<Upgraded>, ApiError> {
    let request = Request::get(path)
        .header(HOST, host)
        .header(CONNECTION, "upgrade")
        .header(UPGRADE, LINK_PROTOCOL)
        .header(protocol::HEADER, PROTOCOL)
        .body(Full::default())
        .map_err(|error| unreachable(place, &error))?;
    let answer = async {
        let response = requester.send_request(request).await;
        let response = response.map_err(|error| unreachable(place, &error))?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Err(ApiError::from_reply(response.status(), &read_body(response).await?));
        }
        let upgraded = hyper::upgrade::on(response).await;
        upgraded.map(TokioIo::new).map_err(|error| unreachable(place, &error))
    };
    timeout(CONNECT_TIMEOUT, answer).await.map_err(|late| unreachable(place, &late))?
}

/// The same on a connection that `site` has dialled.
pub(crate) async fn upgrade_over(
    stream: Box<dyn crate::Duplex>,
    site: &str,
    path: &str,
) -> Result<Box<dyn crate::Duplex>, ApiError> {
    let mut requester = speak_http(stream).await.map_err(|error| unreachable(&site, &error))?;
    Ok(Box::new(upgrade(&mut requester, site, &site, path).await?))
}

async fn speak_http(stream: impl crate::Duplex + 'static) -> io::Result<Requester> {
    let (requester, connection) =
        http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    tokio::spawn(connection.with_upgrades());
    Ok(requester)
}

pub(crate) fn unreachable(
    place: &dyn std::fmt::Display,
    error: &dyn std::fmt::Display,
) -> ApiError {
    ApiError::Retry(format!("cannot reach {place}: {error}"))
}

pub(crate) async fn read_body(response: Response<Incoming>) -> Result<Bytes, ApiError> {
    let body = Limited::new(response.into_body(), LARGEST_REPLY).collect().await;
    body.map(|body| body.to_bytes())
        .map_err(|error| ApiError::Unknown(format!("the server's answer was cut short: {error}")))
}

/// OpenSSL proves that a peer holds its certificate's key. `Trust` judges the chain afterwards.
pub(crate) fn tls_context(
    method: SslMethod,
    credential: Option<&Credential>,
) -> Result<SslContextBuilder, ErrorStack> {
    let mut context = SslContext::builder(method)?;
    context.set_min_proto_version(Some(SslVersion::TLS1_2))?;
    context.set_cipher_list("ECDHE+AESGCM:ECDHE+CHACHA20")?;
    context.set_mode(openssl::ssl::SslMode::ACCEPT_MOVING_WRITE_BUFFER);
    context.set_mode(openssl::ssl::SslMode::ENABLE_PARTIAL_WRITE);
    context.set_read_ahead(true);
    if let Some((credential, [leaf, issuers @ ..])) = credential.map(|it| (it, it.chain())) {
        context.set_certificate(leaf)?;
        context.set_private_key(credential.key())?;
        for issuer in issuers {
            context.add_extra_chain_cert(issuer.clone())?;
        }
    }
    Ok(context)
}

pub(crate) fn client_context(credential: Option<&Credential>) -> Result<SslContext, ApiError> {
    tls_context(SslMethod::tls_client(), credential)
        .map(SslContextBuilder::build)
        .map_err(|error| ApiError::Invalid(format!("the credential is unfit for TLS: {error}")))
}

pub(crate) async fn dial(url: &ServerUrl, context: &SslContext) -> Result<Dialled, ApiError> {
    dial_name(url, &url.host, context).await
}

async fn dial_name(url: &ServerUrl, name: &str, context: &SslContext) -> Result<Dialled, ApiError> {
    let attempt = async {
        let tcp = TcpStream::connect((url.host.as_str(), url.port)).await?;
        tune(&tcp)?;
        let own_address = tcp.local_addr()?.ip().to_string();
        let mut ssl = Ssl::new(context)?;
        if name.parse::<std::net::IpAddr>().is_err() {
            ssl.set_hostname(name)?;
        }
        let mut tls = SslStream::new(ssl, tcp)?;
        Pin::new(&mut tls).connect().await.map_err(io::Error::other)?;
        let chain = tls.ssl().peer_cert_chain().into_iter().flatten().map(ToOwned::to_owned);
        let chain = chain.collect();
        let requester = speak_http(tls).await?;
        io::Result::Ok(Dialled { requester, chain, own_address })
    };
    let attempt = timeout(CONNECT_TIMEOUT, attempt).await.unwrap_or_else(|late| Err(late.into()));
    attempt.map_err(|error| unreachable(url, &error))
}

pub(crate) fn tune(tcp: &TcpStream) -> io::Result<()> {
    sockopt::set_socket_keepalive(tcp, true)?;
    sockopt::set_tcp_keepidle(tcp, KEEP_ALIVE)?;
    sockopt::set_tcp_keepintvl(tcp, KEEP_ALIVE)?;
    tcp.set_nodelay(true)
}

/// Opens a conductor's link to a site, and says whose certificate answered.
pub async fn connect_site(
    url: &ServerUrl,
    credential: &Credential,
    trust: Arc<Trust>,
) -> Result<(Link<ToSite, FromSite>, Subject), ApiError> {
    let mut dialled = dial(url, &client_context(Some(credential))?).await?;
    let subject = dialled.verify(url, &trust)?;
    let stream = dialled.upgrade(url, "/v1/link").await?;
    let url = url.clone();
    let chain = dialled.chain;
    let still_trusted = move || trust.verify_server(&chain, &url.host, Moment::now()).is_ok();
    Ok((Link::remote(stream, limits::MESSAGE, Box::new(still_trusted)), subject))
}

/// Opens an agent's link to its gatekeeper, and says at what address others may reach this node.
pub async fn connect_agent(
    contact: &Contact,
) -> Result<(Link<FromAgent, ToAgent>, String), ApiError> {
    match contact {
        Contact::Socket { path, address } => Ok((
            Link::local(dial_socket(path).await?.into_stream(), limits::MESSAGE),
            address.clone(),
        )),
        Contact::Tls { host, port, key_digest } => {
            let (stream, address) = dial_pinned(host, *port, key_digest, "/v1/agent").await?;
            Ok((Link::remote(stream, limits::MESSAGE, Box::new(|| true)), address))
        }
    }
}

/// Opens a tunnel from an agent to its gatekeeper.
pub async fn tunnel_to_gatekeeper(contact: &Contact) -> Result<Tunnel, ApiError> {
    Ok(match contact {
        Contact::Socket { path, .. } => dial_socket(&tunnel_socket(path)).await?,
        Contact::Tls { host, port, key_digest } => {
            Tunnel::over(dial_pinned(host, *port, key_digest, "/v1/relay").await?.0)
        }
    })
}

/// Opens a tunnel to the gatekeeper at `url`, if its certificate has the subject `site`.
pub async fn tunnel_to_site(
    url: &ServerUrl,
    site: &Subject,
    credential: &Credential,
    trust: &Trust,
) -> Result<Tunnel, ApiError> {
    let mut dialled = dial(url, &client_context(Some(credential))?).await?;
    let found = dialled.verify(url, trust)?;
    if !same_subject(&found, site) {
        return Err(ApiError::Untrusted(format!("{url} is {found}, and not {site}")));
    }
    Ok(Tunnel::over(dialled.upgrade(url, "/v1/relay").await?))
}

/// Opens a connection for files to the gatekeeper at `url`, if it has the subject `site`.
pub async fn ferry_to_site(
    url: &ServerUrl,
    site: &Subject,
    credential: &Credential,
    trust: &Trust,
) -> Result<Box<dyn crate::Duplex>, ApiError> {
    let mut dialled = dial(url, &client_context(Some(credential))?).await?;
    let found = dialled.verify(url, trust)?;
    if !same_subject(&found, site) {
        return Err(ApiError::Untrusted(format!("{url} is {found}, and not {site}")));
    }
    Ok(Box::new(dialled.upgrade(url, "/v1/ferry").await?))
}

/// Also gives this end's address.
async fn dial_pinned(
    host: &str,
    port: u16,
    pinned: &Blob,
    path: &str,
) -> Result<(TokioIo<Upgraded>, String), ApiError> {
    let url = ServerUrl { host: host.into(), port };
    let mut dialled = dial_name(&url, AGENTS_NAME, &client_context(None)?).await?;
    if dialled.chain.first().and_then(|leaf| key_digest(leaf).ok()).as_ref() != Some(pinned) {
        return Err(ApiError::Untrusted(format!("{url} does not hold the gatekeeper's key")));
    }
    Ok((dialled.upgrade(&url, path).await?, dialled.own_address))
}

async fn dial_socket(path: &Path) -> Result<Tunnel, ApiError> {
    let connect = async { UnixStream::connect(ShortPath::to(path)?.path()).await };
    let stream = connect.await.map_err(|error| unreachable(&path.display(), &error))?;
    protocol::introduce(stream).await
}

/// It lies beside the socket for links.
pub(crate) fn tunnel_socket(links: &Path) -> PathBuf {
    links.with_file_name("relay.socket")
}

/// A socket's address holds only 107 bytes, so it is reached through its open directory.
pub(crate) struct ShortPath {
    directory: File,
    name: PathBuf,
}

impl ShortPath {
    pub fn to(socket: &Path) -> io::Result<Self> {
        let (parent, name) =
            socket.parent().zip(socket.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        // Other accounts may pass through the directory, but not read it.
        let directory =
            File::options().read(true).custom_flags(OFlag::O_PATH.bits()).open(parent)?;
        Ok(Self { directory, name: name.into() })
    }

    pub fn path(&self) -> PathBuf {
        Path::new("/proc/self/fd").join(self.directory.as_raw_fd().to_string()).join(&self.name)
    }
}
