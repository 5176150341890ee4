//! A client's server for callbacks and GASS. Every file that it is asked for is [`SCRIPT`].

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};

use downbeat_identity::Credential;
use downbeat_schemas::gram::{Message, State};

use super::client::{number, tls};
use crate::harness::PATIENCE;

pub const SCRIPT: &str = "#!/bin/sh\necho staged \"$@\"\n";

#[derive(Debug, PartialEq, Eq)]
pub enum Heard {
    /// With its failure code.
    State(u8, u8),
    Put(String, String),
    Get(String),
    /// A connection that ended with its handshake.
    Nothing,
}

pub struct Listener {
    pub url: String,
    heard: Receiver<Heard>,
}

impl Listener {
    pub fn of(credential: &Credential) -> Self {
        let (socket, (tell, heard)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
        let (url, own) = (format!("https://{}", socket.local_addr().unwrap()), credential.clone());
        std::thread::spawn(move || {
            let mut heard = socket.incoming().flatten().map(|tcp| serve(tcp, &own));
            heard.try_for_each(|heard| tell.send(heard.unwrap_or(Heard::Nothing)))
        });
        Self { url, heard }
    }

    #[track_caller]
    pub fn next(&self) -> Heard {
        loop {
            match self.heard.recv_timeout(PATIENCE).unwrap() {
                // Whether a job waits long enough for this depends on the machine.
                Heard::State(state, _) if state == State::Pending as u8 => {}
                heard => return heard,
            }
        }
    }

    #[track_caller]
    pub fn hears(&self, state: State, code: u8) {
        assert_eq!(self.next(), Heard::State(state as u8, code));
    }

    /// All up to the job's last state.
    pub fn rest(&self) -> Vec<Heard> {
        let mut rest = vec![];
        while !matches!(rest.last(), Some(Heard::State(4 | 8, _))) {
            rest.push(self.next());
        }
        rest
    }
}

fn serve(tcp: TcpStream, own: &Credential) -> Option<Heard> {
    let mut stream = BufReader::new(tls(own).accept(tcp).ok()?);
    let lines = stream.by_ref().lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    stream.read_exact(&mut body).ok()?;
    let (heard, answer) = match head.first()?.split(' ').collect::<Vec<_>>()[..] {
        ["GET", path, _] => (Heard::Get(path.into()), SCRIPT),
        ["PUT", path, _] => (Heard::Put(path.into(), String::from_utf8(body).unwrap()), ""),
        _ => {
            let call = Message::parse(&body).unwrap();
            (Heard::State(number(&call, "status"), number(&call, "failure-code")), "")
        }
    };
    let _ = write!(
        stream.get_mut(),
        "HTTP/1.0 200 Ok\r\nContent-Length: {}\r\n\r\n{answer}",
        answer.len()
    );
    Some(heard)
}
