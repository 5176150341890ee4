//! One client's one request: GSI's prelude and delegation, the request, and its reply.

use std::io;
use std::sync::Arc;

use downbeat_api::{Duplex, Visit};
use downbeat_identity::{Credential, ProxyRequest};
use downbeat_schemas::gram::{Message, Post, Split, split_certificate, split_token};
use openssl::x509::X509;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const DELEGATES: u8 = b'D';
const DOES_NOT_DELEGATE: u8 = b'0';

pub(super) struct Connection {
    line: Line,
    /// Not yet judged, and nor is `delegated`.
    pub chain: Arc<[X509]>,
    pub delegated: Option<Credential>,
    pub post: Post,
}

struct Line {
    stream: Box<dyn Duplex>,
    unread: Vec<u8>,
}

impl Connection {
    pub async fn open(Visit { stream, chain, was_wrapped, is_tls13 }: Visit) -> io::Result<Self> {
        let mut line = Line { stream, unread: vec![] };
        if was_wrapped && is_tls13 {
            // Only this tells the client that its certificate has been seen.
            line.stream.write_all(&[0]).await?;
        }
        let delegated = match line.next(split_flag).await? {
            DELEGATES => {
                let (request, der) = ProxyRequest::new().map_err(io::Error::other)?;
                line.stream.write_all(&der).await?;
                let mut certificates = vec![X509::from_der(&line.next(split_certificate).await?)?];
                certificates.extend_from_slice(&chain);
                request.complete(certificates).ok()
            }
            _ => None,
        };
        let post = line.next(Post::split).await?;
        Ok(Self { line, chain, delegated, post })
    }

    pub async fn reply(&mut self, message: &Message) -> io::Result<()> {
        self.line.stream.write_all(message.to_reply().as_bytes()).await
    }

    /// `status` is HTTP's, such as `404 Not Found`.
    pub async fn refuse(&mut self, status: &str) -> io::Result<()> {
        let head = format!("HTTP/1.1 {status}\r\nConnection: close\r\n\r\n");
        self.line.stream.write_all(head.as_bytes()).await
    }

    /// The exchange between the two replies to `renew`.
    pub async fn take_renewal(&mut self) -> io::Result<Credential> {
        self.line.next(split_token).await?;
        let (request, der) = ProxyRequest::new().map_err(io::Error::other)?;
        self.line.stream.write_all(&[&(der.len() as u32).to_be_bytes()[..], &der].concat()).await?;
        let token = self.line.next(split_token).await?;
        let (mut rest, mut certificates) = (token.as_slice(), vec![]);
        while let Some((der, used)) = split_certificate(rest).map_err(io::Error::other)? {
            certificates.push(X509::from_der(&der)?);
            rest = &rest[used..];
        }
        request.complete(certificates).map_err(io::Error::other)
    }
}

/// A job contact gets no flag, so anything else is left where it is.
fn split_flag(bytes: &[u8]) -> Split<u8> {
    Ok(bytes.first().map(|&byte| (byte, matches!(byte, DELEGATES | DOES_NOT_DELEGATE).into())))
}

impl Line {
    async fn next<T>(&mut self, split: fn(&[u8]) -> Split<T>) -> io::Result<T> {
        loop {
            if let Some((piece, used)) = split(&self.unread).map_err(io::Error::other)? {
                self.unread.drain(..used);
                return Ok(piece);
            }
            self.unread.reserve(4 << 10);
            if self.stream.read_buf(&mut self.unread).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }
}
