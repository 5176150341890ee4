//! Enough of a GRAM client to test the door without the toolkit.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use downbeat_identity::Credential;
use downbeat_schemas::gram::{CONTENT_TYPE, Message};
use openssl::asn1::{Asn1Object, Asn1OctetString, Asn1Time};
use openssl::hash::MessageDigest;
use openssl::ssl::{Ssl, SslContext, SslMethod, SslStream, SslVerifyMode};
use openssl::x509::{X509, X509Extension, X509Name, X509Req};

use super::listener::Listener;
use crate::harness::{PATIENCE, User};

/// A ProxyCertInfo with Globus's policy for limited proxies.
const LIMITED: &[u8] = &[0x30, 15, 0x30, 13, 6, 11, 0x2b, 6, 1, 4, 1, 0x9b, 0x50, 1, 1, 1, 9];

/// Puts a length before each write, for as long as it `frames`.
#[derive(Debug)]
struct Framed {
    tcp: TcpStream,
    frames: bool,
}

impl Read for Framed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.tcp.read(buffer)
    }
}

impl Write for Framed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let framed = if self.frames { token(bytes) } else { bytes.into() };
        self.tcp.write_all(&framed).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn token(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

pub fn tls(credential: &Credential) -> Ssl {
    let mut context = SslContext::builder(SslMethod::tls()).unwrap();
    context.set_certificate(&credential.chain()[0]).unwrap();
    context.set_private_key(credential.key()).unwrap();
    for issuer in &credential.chain()[1..] {
        context.add_extra_chain_cert(issuer.clone()).unwrap();
    }
    context.set_verify_callback(SslVerifyMode::PEER, |_, _| true);
    Ssl::new(&context.build()).unwrap()
}

/// Talks to the server that its user does.
pub struct Client(pub User);

struct Call(SslStream<Framed>);

impl Client {
    fn dial(&self, frames: bool) -> Option<Call> {
        let tcp = TcpStream::connect((self.0.url.host.as_str(), self.0.url.port)).unwrap();
        tcp.set_read_timeout(Some(PATIENCE)).unwrap();
        tls(&self.0.credential()).connect(Framed { tcp, frames }).ok().map(Call)
    }

    fn gatekeeper(&self, flag: &[u8]) -> Option<Call> {
        let mut call = self.dial(true)?;
        assert_eq!(call.record(), [0]);
        call.0.write_all(flag).unwrap();
        Some(call)
    }

    /// HTTP's status, or `None` if the server does not speak GRAM.
    pub fn ping(&self, service: &str) -> Option<String> {
        let mut call = self.gatekeeper(b"0")?;
        call.post(&format!("ping/{service}"), &Message::default());
        Some(call.reply().0)
    }

    pub fn submit(&self, rsl: &str, listener: &Listener) -> Message {
        let mut call = self.gatekeeper(b"D").unwrap();
        let proxy = self.certify(&call.record(), 1);
        call.0.write_all(&proxy).unwrap();
        let request = Message::versioned().with("job-state-mask", 1048575);
        call.post("/jobmanager", &request.with("callback-url", &listener.url).with("rsl", rsl));
        call.reply().1
    }

    /// Gives the contact.
    #[track_caller]
    pub fn start(&self, rsl: &str, listener: &Listener) -> String {
        let receipt = self.submit(rsl, listener);
        receipt.get("job-manager-url").unwrap_or_else(|| panic!("{receipt}")).into()
    }

    fn contact(&self, contact: &str, line: &str) -> Call {
        let mut call = self.dial(false).unwrap();
        let path = &contact[contact.find("/gram/").unwrap()..contact.rfind(':').unwrap()];
        call.post(path, &Message::versioned().with("", line));
        call
    }

    /// The job's state, and the query's own failure code.
    pub fn ask(&self, contact: &str, line: &str) -> (u8, u8) {
        self.contact(contact, line).answer()
    }

    pub fn renew(&self, contact: &str, days: u32) -> (u8, u8) {
        let mut call = self.contact(contact, "renew");
        call.answer();
        call.0.write_all(&token(b"D")).unwrap();
        let mut chain = self.certify(&call.record()[4..], days);
        chain.extend(self.0.credential().chain().iter().flat_map(|it| it.to_der().unwrap()));
        call.0.write_all(&token(&chain)).unwrap();
        call.answer()
    }

    /// Makes a limited proxy for a request, in DER.
    pub fn certify(&self, request: &[u8], days: u32) -> Vec<u8> {
        let (own, mut proxy) = (self.0.credential(), X509::builder().unwrap());
        let (issuer, mut name) = (own.chain()[0].subject_name(), X509Name::builder().unwrap());
        issuer.entries().for_each(|entry| name.append_entry(entry).unwrap());
        name.append_entry_by_text("CN", "2119").unwrap();
        proxy.set_version(2).unwrap();
        proxy.set_issuer_name(issuer).unwrap();
        proxy.set_subject_name(&name.build()).unwrap();
        proxy.set_pubkey(&X509Req::from_der(request).unwrap().public_key().unwrap()).unwrap();
        proxy.set_not_before(own.chain()[0].not_before()).unwrap();
        proxy.set_not_after(&Asn1Time::days_from_now(days).unwrap()).unwrap();
        let oid = Asn1Object::from_str("proxyCertInfo").unwrap();
        let info = Asn1OctetString::new_from_bytes(LIMITED).unwrap();
        proxy.append_extension(X509Extension::new_from_der(&oid, true, &info).unwrap()).unwrap();
        proxy.sign(own.key(), MessageDigest::sha256()).unwrap();
        proxy.build().to_der().unwrap()
    }
}

impl Call {
    fn record(&mut self) -> Vec<u8> {
        let mut record = vec![0; 16 << 10];
        let length = self.0.read(&mut record).unwrap();
        record[..length].into()
    }

    fn post(&mut self, target: &str, message: &Message) {
        let body = format!("{message}\0");
        let length = body.len();
        let head = format!("Content-Type: {CONTENT_TYPE}\r\nContent-Length: {length}");
        let post = format!("POST {target} HTTP/1.1\r\nHost: 127.0.0.1\r\n{head}\r\n\r\n{body}");
        self.0.get_mut().frames = false;
        self.0.write_all(post.as_bytes()).unwrap();
    }

    /// It has to be one record.
    fn reply(&mut self) -> (String, Message) {
        let reply = String::from_utf8(self.record()).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        (head[9..12].into(), Message::parse(body.as_bytes()).unwrap())
    }

    fn answer(&mut self) -> (u8, u8) {
        let (status, answer) = self.reply();
        assert_eq!(status, "200");
        (number(&answer, "status"), number(&answer, "failure-code"))
    }
}

pub fn number(message: &Message, name: &str) -> u8 {
    message.get(name).unwrap().parse().unwrap()
}
