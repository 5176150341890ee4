use axum::routing::any;
use downbeat_identity::{Authority, Credential};
use downbeat_schemas::{Moment, Span};
use tempfile::TempDir;

use super::*;
use crate::dial::client_context;
use crate::server::conversation::LARGEST_HEAD;

const HEAD: &str = "POST / HTTP/1.1\r\nHost: test\r\n";

struct Fixture {
    address: SocketAddr,
    credential: Credential,
    _files: TempDir,
}

impl Fixture {
    fn with_lobby(places: usize) -> Self {
        let (files, now, day) = (TempDir::new().unwrap(), Moment::now(), Span::from_hours(24));
        let authority = Authority::create(&"/O=Test/CN=CA".parse().unwrap()).unwrap();
        let (trusted, pem) = (files.path().join("trust"), files.path().join("host.pem"));
        authority.install(&trusted).unwrap();
        let subject = "/O=Test/CN=host".parse().unwrap();
        let credential = authority.issue_user(&subject, now - day, now + day).unwrap();
        credential.save(&pem).unwrap();
        let (host, trust) = (HostCredential::load(&pem, &pem).unwrap(), Trust::open(&trusted));
        let bound = Server::bind(([127, 0, 0, 1], 0).into(), host.into(), trust.unwrap().into());
        let server = Server { lobby: Lobby::new(places * 4), ..bound.unwrap() };
        let address = server.address().unwrap();
        tokio::spawn(server.accept(Router::new().route("/", any(async || "served")), None));
        Self { address, credential, _files: files }
    }

    async fn handshake(&self, credential: Option<&Credential>) -> SslStream<TcpStream> {
        let ssl = Ssl::new(&client_context(credential).unwrap()).unwrap();
        let mut tls = SslStream::new(ssl, TcpStream::connect(self.address).await.unwrap()).unwrap();
        Pin::new(&mut tls).connect().await.unwrap();
        tls
    }
}

/// Empty if the server has hung up.
async fn ask(tls: &mut SslStream<TcpStream>, request: &str) -> String {
    let mut answer = vec![0; 4096];
    let _ = tls.write_all(request.as_bytes()).await;
    let length = tls.read(&mut answer).await.unwrap_or(0);
    String::from_utf8_lossy(&answer[..length]).into()
}

#[tokio::test]
async fn silent_and_slow_connections_displace_only_each_other() {
    let (server, request) = (Fixture::with_lobby(8), format!("{HEAD}\r\n"));
    let mut user = server.handshake(Some(&server.credential)).await;
    assert!(ask(&mut user, &request).await.ends_with("served"));
    let mut silent = TcpStream::connect(server.address).await.unwrap();
    let mut slow = vec![];
    for _ in 0..20 {
        let mut stranger = server.handshake(None).await;
        stranger.write_all(HEAD.as_bytes()).await.unwrap();
        slow.push(stranger);
    }
    let mut newcomer = server.handshake(Some(&server.credential)).await;
    for known in [&mut user, &mut newcomer] {
        assert!(ask(known, &request).await.ends_with("served"));
    }
    let mut survivors = vec![];
    for stranger in &mut slow {
        survivors.push(ask(stranger, "\r\n").await.ends_with("served"));
    }
    assert_eq!(survivors, [[false; 17].as_slice(), &[true; 3]].concat());
    // It was closed before any of those, and not by its timeout.
    assert_eq!(timeout(HANDSHAKE_TIMEOUT / 2, silent.read(&mut [0])).await.unwrap().unwrap(), 0);
}

#[tokio::test]
async fn an_oversized_head_or_body_is_refused_before_it_has_all_come() {
    let server = Fixture::with_lobby(8);
    let head = format!("{HEAD}Padding: {}", "x".repeat(LARGEST_HEAD));
    let answer = ask(&mut server.handshake(None).await, &head).await;
    assert!(answer.starts_with("HTTP/1.1 431 Request Header Fields Too Large"), "{answer}");

    let body = format!("{HEAD}Content-Length: {}\r\n\r\n", limits::MESSAGE.bytes() + 1);
    let answer = ask(&mut server.handshake(None).await, &body).await;
    assert!(answer.starts_with("HTTP/1.1 413") && answer.contains("send at most 4"), "{answer}");
}

#[tokio::test]
async fn a_connection_outlasts_a_request_whose_body_is_of_no_interest() {
    let server = Fixture::with_lobby(8);
    let mut user = server.handshake(Some(&server.credential)).await;
    let head = format!("{HEAD}Content-Length: 2\r\nExpect: 100-continue\r\n\r\n");
    assert!(ask(&mut user, &head).await.starts_with("HTTP/1.1 100"));
    assert!(ask(&mut user, "{}").await.ends_with("served"));
    assert!(ask(&mut user, &format!("{HEAD}\r\n")).await.ends_with("served"));
}
