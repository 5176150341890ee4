//! HTTP as it is on the wire, for headers and streams that the client hides.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use openssl::ssl::{SslConnector, SslFiletype, SslMethod, SslStream};
use serde_json::Value;

use super::{PATIENCE, User};

pub struct Reply {
    pub status: u16,
    headers: Vec<String>,
    body: BufReader<SslStream<TcpStream>>,
}

impl User {
    /// Makes the handshake with the user's proxy.
    pub fn dial(&self) -> SslStream<TcpStream> {
        let mut tls = SslConnector::builder(SslMethod::tls()).unwrap();
        tls.load_verify_locations(None, Some(&self.trust_directory)).unwrap();
        tls.set_certificate_chain_file(&self.proxy_file).unwrap();
        tls.set_private_key_file(&self.proxy_file, SslFiletype::PEM).unwrap();
        let tcp = TcpStream::connect(self.url.authority()).unwrap();
        tcp.set_read_timeout(Some(PATIENCE)).unwrap();
        tls.build().connect(&self.url.host, tcp).unwrap()
    }

    /// Sends `request`, such as `GET /v1/jobs`.
    pub fn ask(&self, request: &str, headers: &[&str]) -> Reply {
        self.send(request, headers, &[])
    }

    /// The server may answer, and hang up, before it has read it all.
    pub fn send(&self, request: &str, headers: &[&str], body: &[u8]) -> Reply {
        let (mut tls, address) = (self.dial(), self.url.authority());
        // With version 1.0, a body comes unframed.
        let headers: String = headers.iter().map(|it| format!("{it}\r\n")).collect();
        let head = format!("{request} HTTP/1.0\r\nHost: {address}\r\n{headers}\r\n");
        let _ = tls.write_all(&[head.as_bytes(), body].concat());
        let mut body = BufReader::new(tls);
        let headers = paragraph(&mut body);
        Reply { status: headers[0][9..12].parse().unwrap(), headers, body }
    }
}

fn paragraph(from: &mut impl BufRead) -> Vec<String> {
    from.lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect()
}

fn field(lines: &[String], name: &str) -> Option<String> {
    lines.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).map(Into::into)
}

impl Reply {
    pub fn header(&self, lower_case_name: &str) -> Option<String> {
        field(&self.headers, lower_case_name)
    }

    pub fn json(self) -> Value {
        let length = self.header("content-length").unwrap().parse().unwrap();
        serde_json::from_reader(self.body.take(length)).unwrap()
    }

    /// The id and data of the next server-sent event.
    pub fn event(&mut self) -> (String, Value) {
        loop {
            let lines = paragraph(&mut self.body);
            assert!(!lines.is_empty(), "the stream has ended");
            if let Some((id, data)) = field(&lines, "id").zip(field(&lines, "data")) {
                return (id, serde_json::from_str(&data).unwrap());
            }
        }
    }
}
