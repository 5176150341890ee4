//! `https://` files, from a server of the test's own.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use openssl::ssl::{SslAcceptor, SslMethod};
use serde_json::json;

use super::one_site;
use crate::harness::Grid;

/// It breaks off the first answer for `/data`, and sends `/moved` on to `elsewhere`.
struct WebServer {
    host: String,
    /// Each request's line, with its range or its body.
    heard: Arc<Mutex<Vec<String>>>,
}

impl WebServer {
    fn start(grid: &Grid, elsewhere: String) -> Self {
        let (credential, mut tls) =
            (grid.certify("web"), SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap());
        tls.set_certificate(&credential.chain()[0]).unwrap();
        tls.set_private_key(credential.key()).unwrap();
        let (tls, listener) = (tls.build(), TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
        let server =
            Self { host: listener.local_addr().unwrap().to_string(), heard: Arc::default() };
        let heard = server.heard.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten().filter_map(|it| tls.accept(it).ok()) {
                let mut stream = BufReader::new(stream);
                let head: Vec<_> = (&mut stream)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|it| !it.is_empty())
                    .collect();
                let header = |name| head.iter().find_map(|line| line.strip_prefix(name));
                let mut body =
                    vec![0; header("content-length: ").map_or(0, |it| it.parse().unwrap())];
                stream.read_exact(&mut body).unwrap();
                let detail =
                    header("range: ").map_or_else(|| String::from_utf8(body).unwrap(), Into::into);
                let request = format!("{}{detail}", head[0].trim_end_matches("HTTP/1.1"));
                let (status, rest) = match request.as_str() {
                    "GET /data " => {
                        ("200 OK", "etag: \"1\"\r\ncontent-length: 10\r\n\r\n01234".into())
                    }
                    "GET /data bytes=5-" => (
                        "206 Part",
                        "content-range: bytes 5-9/10\r\ncontent-length: 5\r\n\r\n56789".into(),
                    ),
                    "GET /moved " => (
                        "302 Found",
                        format!("location: https://{elsewhere}/data\r\ncontent-length: 0\r\n\r\n"),
                    ),
                    put if put.starts_with("PUT") => {
                        ("201 Created", "content-length: 0\r\n\r\n".into())
                    }
                    _ => ("404 Not Found", "content-length: 0\r\n\r\n".into()),
                };
                heard.lock().unwrap().push(request);
                let _ =
                    write!(stream.get_mut(), "HTTP/1.1 {status}\r\nconnection: close\r\n{rest}");
                let _ = stream.get_mut().shutdown();
            }
        });
        server
    }

    fn heard(&self) -> Vec<String> {
        self.heard.lock().unwrap().clone()
    }
}

fn moved_by(mover: &str) {
    let mut grid = one_site();
    let unlisted = WebServer::start(&grid, String::new());
    let listed = WebServer::start(&grid, unlisted.host.clone());
    let trusted = fs::read_dir(&grid.user.trust_directory).unwrap().map(|it| it.unwrap().path());
    let authority =
        trusted.into_iter().find(|path| path.extension().is_some_and(|it| it == "0")).unwrap();
    let rules = format!(
        "\n[files]\nhosts = ['{}']\nauthorities = {authority:?}\nmoved_by = '{mover}'\n",
        listed.host
    );
    grid.reconfigure("north", |toml| toml + &rules);

    let url = |path| format!("https://{}/{path}", listed.host);
    grid.user.save("sent.txt", "as it came");
    let job = json!({
        "setup": "mkdir below; cd below",
        "command": "cd ..; cp fetched.txt copy; printf x > 'a b.txt'",
        "inputs": [{"from": url("data"), "to": "fetched.txt"}, "sent.txt"],
        "outputs": [url("copy"), {"from": "*.txt", "to": url("all/")}],
    });
    grid.user.submit(job).succeeds();
    assert_eq!(
        listed.heard(),
        ["GET /data ", "GET /data bytes=5-", "PUT /copy 0123456789", "PUT /all/a%20b.txt x"]
    );

    let is_fresh = json!({"command": "find data -mmin -5 | grep .", "inputs": url("data")});
    grid.user.submit(is_fresh).succeeds();

    let with = |input: String| grid.user.submit(json!({"command": "true", "inputs": input}));
    with(url("absent")).fails(&["/absent", "404"]);
    with(url("data") + "#sha256=" + &"0".repeat(64)).fails(&["its SHA-256 is 84d89877"]);
    with(url("moved")).fails(&["does not allow", &unlisted.host]);
    with(format!("https://{}/data", unlisted.host)).fails(&["does not allow", "[files] hosts"]);
    assert_eq!(unlisted.heard(), [""; 0]);
}

#[test]
fn the_worker_moves_urls_of_allowed_hosts() {
    moved_by("worker");
}

#[test]
fn the_agent_moves_urls_of_allowed_hosts() {
    moved_by("agent");
}
