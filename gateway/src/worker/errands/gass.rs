//! Connections to a client's own servers, for callbacks and GASS. Only the job's owner is spoken to.

use std::fs::Permissions;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use downbeat_identity::{Credential, Trust, same_subject};
use downbeat_schemas::Moment;
use downbeat_schemas::gram::CONTENT_TYPE;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::client::conn::http1;
use hyper::{Method, Request, header};
use hyper_util::rt::TokioIo;
use openssl::error::ErrorStack;
use openssl::ssl::{Ssl, SslContext, SslMethod, SslMode, SslVersion};
use openssl::x509::X509;
use rustix::net::sockopt;
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_openssl::SslStream;
use tokio_util::io::ReaderStream;
use url::{Position, Url};

use super::local::named;
use crate::gram_wire::Wire;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// For a callback's answer, and for the next piece of a download.
const SILENCE: Duration = Duration::from_secs(60);
const PIECE: usize = 64 << 10;
const BYTES: &str = "application/octet-stream";

static CONTEXT: LazyLock<Result<SslContext, ErrorStack>> = LazyLock::new(|| {
    let mut context = SslContext::builder(SslMethod::tls_client())?;
    context.set_min_proto_version(Some(SslVersion::TLS1_2))?;
    context.set_groups_list("X25519:P-256:P-384")?;
    context.set_mode(SslMode::ACCEPT_MOVING_WRITE_BUFFER | SslMode::ENABLE_PARTIAL_WRITE);
    context.set_read_ahead(true);
    Ok(context.build())
});

/// Whether trying again may help. A client that refuses the connection has gone for good.
pub(super) fn may_pass(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::TimedOut | ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable)
}

pub(super) struct Courier {
    pub proxy: Credential,
    pub trust: Arc<Trust>,
}

struct Parcel {
    kind: &'static str,
    length: u64,
    bytes: BoxStream<'static, io::Result<Bytes>>,
}

impl Parcel {
    fn whole(kind: &'static str, bytes: Vec<u8>) -> Self {
        Self { kind, length: bytes.len() as u64, bytes: stream::iter([Ok(bytes.into())]).boxed() }
    }
}

impl Courier {
    pub async fn call(&self, url: &str, message: String) -> io::Result<()> {
        let parcel = Parcel::whole(CONTENT_TYPE, message.into());
        timeout(SILENCE, self.ask(Method::POST, url, Some(parcel))).await?.map(drop)
    }

    pub async fn print(&self, url: &str, data: Vec<u8>) -> io::Result<()> {
        self.ask(Method::PUT, url, Some(Parcel::whole(BYTES, data))).await.map(drop)
    }

    pub async fn upload(&self, url: &str, part: (std::fs::File, Range<u64>)) -> io::Result<()> {
        let (file, length) = (File::from_std(part.0), part.1.end - part.1.start);
        let bytes = ReaderStream::with_capacity(file.take(length), PIECE).boxed();
        self.ask(Method::PUT, url, Some(Parcel { kind: BYTES, length, bytes })).await.map(drop)
    }

    pub async fn download(&self, url: &str, path: &Path, is_program: bool) -> io::Result<()> {
        let mut body = self.ask(Method::GET, url, None).await?;
        let mut file = named(path, File::create(path).await)?;
        while let Some(frame) = timeout(SILENCE, body.frame()).await? {
            let data = frame.map_err(io::Error::other)?.into_data().unwrap_or_default();
            named(path, file.write_all(&data).await)?;
        }
        if is_program {
            file.set_permissions(Permissions::from_mode(0o700)).await?;
        }
        named(path, file.flush().await)
    }

    async fn ask(&self, method: Method, url: &str, parcel: Option<Parcel>) -> io::Result<Incoming> {
        let exchange = async {
            let url = Url::parse(url).map_err(io::Error::other)?;
            let tls = timeout(CONNECT_TIMEOUT, self.dial(&url)).await??;
            // Globus reads only these headers, in this order and with these capitals.
            let mut request = Request::builder().method(method).uri(&url[Position::BeforePath..]);
            request = request.header(header::HOST, url.host_str().unwrap_or_default());
            if let Some(Parcel { kind, length, .. }) = &parcel {
                request = request.header(header::CONTENT_TYPE, *kind);
                // GASS hangs up at a length of 0. Without one, the body is sent in chunks.
                if *length > 0 {
                    request = request.header(header::CONTENT_LENGTH, *length);
                }
            }
            let bytes = parcel.map(|parcel| StreamBody::new(parcel.bytes.map_ok(Frame::data)));
            let body = bytes.map_or_else(Default::default, BodyExt::boxed_unsync);
            let request = request.body(body).map_err(io::Error::other)?;
            let handshake =
                http1::Builder::new().title_case_headers(true).handshake(TokioIo::new(tls));
            let (mut sender, connection) = handshake.await.map_err(io::Error::other)?;
            tokio::spawn(connection);
            let response = sender.send_request(request).await.map_err(io::Error::other)?;
            match response.status() {
                status if status.is_success() => Ok(response.into_body()),
                status => Err(io::Error::other(format!("the client answered {status}"))),
            }
        };
        exchange.await.map_err(|error| io::Error::new(error.kind(), format!("{url}: {error}")))
    }

    async fn dial(&self, url: &Url) -> io::Result<SslStream<Wire>> {
        let host = url.host_str().filter(|_| url.scheme() == "https");
        let host =
            host.ok_or_else(|| io::Error::other("it is not https"))?.trim_matches(['[', ']']);
        let tcp = TcpStream::connect((host, url.port().unwrap_or(443))).await?;
        tcp.set_nodelay(true)?;
        // An upload has no time limit, since its reader may be a pager.
        sockopt::set_socket_keepalive(&tcp, true)?;
        sockopt::set_tcp_keepidle(&tcp, SILENCE)?;
        let mut tls = SslStream::new(self.identify()?, Wire::new(tcp))?;
        Pin::new(&mut tls).connect().await.map_err(io::Error::other)?;
        let chain = tls.ssl().peer_cert_chain().into_iter().flatten().map(ToOwned::to_owned);
        let chain: Vec<X509> = chain.collect();
        let peer = self.trust.verify(&chain, Moment::now()).map_err(io::Error::other)?;
        match same_subject(&peer.subject, self.proxy.subject()) {
            true => Ok(tls),
            false => Err(io::Error::other(format!("it is {}, and not the owner", peer.subject))),
        }
    }

    fn identify(&self) -> Result<Ssl, ErrorStack> {
        let mut ssl = Ssl::new(CONTEXT.as_ref().map_err(Clone::clone)?)?;
        if let [leaf, issuers @ ..] = self.proxy.chain() {
            ssl.set_certificate(leaf)?;
            ssl.set_private_key(self.proxy.key())?;
            issuers.iter().try_for_each(|issuer| ssl.add_chain_cert(issuer.clone()))?;
        }
        Ok(ssl)
    }
}
