//! Mail, as a mail server on loopback hears it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use downbeat_identity::Credential;
use openssl::base64::encode_block;
use openssl::ssl::{SslAcceptor, SslMethod};
use serde_json::json;

use crate::harness::{BROKER, Grid, Site, assert_says, eventually};

const GREETING: &[u8] = b"220 here\r\n";

struct Received {
    recipients: Vec<String>,
    headers: String,
    body: String,
}

struct MailServer {
    port: u16,
    is_busy: Arc<AtomicBool>,
    inbox: mpsc::Receiver<Received>,
}

impl MailServer {
    fn start() -> Self {
        Self::serving(|mut stream, busy, deliver| {
            stream.write_all(GREETING)?;
            converse(stream, None, busy, deliver)
        })
    }

    /// With TLS from the first byte, or after `STARTTLS`, and a log-in.
    fn secure(host: &Credential, is_implicit: bool) -> Self {
        let mut tls = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
        tls.set_certificate(&host.chain()[0]).unwrap();
        tls.set_private_key(host.key()).unwrap();
        let (tls, login) = (tls.build(), encode_block(b"\0grid\0hunter2"));
        Self::serving(move |mut stream, busy, deliver| {
            if !is_implicit {
                stream.write_all(GREETING)?;
                for reply in ["250-here\r\n250 STARTTLS\r\n", "220 go on\r\n"] {
                    next_line(&mut BufReader::new(&stream));
                    stream.write_all(reply.as_bytes())?;
                }
            }
            let mut stream = tls.accept(stream).map_err(io::Error::other)?;
            if is_implicit {
                stream.write_all(GREETING)?;
            }
            converse(stream, Some(&login), busy, deliver)
        })
    }

    fn serving(
        serve: impl Fn(TcpStream, &AtomicBool, &mpsc::Sender<Received>) -> io::Result<()>
        + Send
        + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, is_busy) = (listener.local_addr().unwrap().port(), Arc::<AtomicBool>::default());
        let ((deliver, inbox), busy) = (mpsc::channel(), is_busy.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let _ = serve(stream, &busy, &deliver);
            }
        });
        Self { port, is_busy, inbox }
    }

    /// The manual's example, pointed at this server.
    fn config(&self) -> String {
        let manual =
            include_str!("../../docs/broker.md").split_once("```toml\n[mail]\n").unwrap().1;
        let example =
            manual.split_once("```").unwrap().0.replace("/O=Grid/CN=Ada", "/O=Test/CN=User");
        let here = format!("host = '127.0.0.1'\nport = {}\ntls = 'none'", self.port);
        format!("[mail]\n{}", example.replace("host = \"smtp.example.org\"", &here))
    }

    fn grid(&self) -> Grid {
        let mut grid = Grid::of([Site::fork("north", 4)]);
        grid.reconfigure(BROKER, |config| config + &self.config());
        grid
    }

    #[track_caller]
    fn receives(&self, to: &str, subject: &str) -> Received {
        let mail = self.inbox.recv_timeout(Duration::from_secs(90)).unwrap();
        assert_eq!(mail.recipients, [to]);
        assert_says(&mail.headers, &format!("Subject: Downbeat job {subject}"));
        mail
    }
}

fn next_line(stream: &mut BufReader<impl Read>) -> Option<String> {
    stream.lines().next()?.ok()
}

/// After the greeting. `login` is the only one that it takes, and it wants that.
fn converse(
    stream: impl Read + Write,
    login: Option<&str>,
    is_busy: &AtomicBool,
    deliver: &mpsc::Sender<Received>,
) -> io::Result<()> {
    let (mut stream, mut recipients, mut is_known) =
        (BufReader::new(stream), vec![], login.is_none());
    while let Some(line) = next_line(&mut stream) {
        let reply = match (line.as_str(), line.strip_prefix("RCPT TO:<")) {
            (hello, _) if hello.starts_with("EHLO") && !is_known => "250-here\r\n250 AUTH PLAIN",
            (plain, _) if !is_known => {
                is_known = plain.strip_prefix("AUTH PLAIN ") == login;
                if is_known { "235 welcome" } else { "535 who?" }
            }
            (_, Some(_)) if is_busy.load(Ordering::Relaxed) => "451 later",
            (_, Some(address)) if address.starts_with("gone@") => "550 nobody",
            (_, Some(address)) => {
                recipients.push(address.trim_end_matches('>').into());
                "250 ok"
            }
            ("DATA", _) => {
                stream.get_mut().write_all(b"354 go on\r\n")?;
                let text = std::iter::from_fn(|| next_line(&mut stream))
                    .take_while(|line| line != ".")
                    .collect::<Vec<_>>()
                    .join("\n");
                let (headers, body) = text.split_once("\n\n").unwrap();
                let (recipients, headers, body) =
                    (std::mem::take(&mut recipients), headers.into(), body.into());
                let _ = deliver.send(Received { recipients, headers, body });
                "250 taken"
            }
            ("QUIT", _) => return stream.get_mut().write_all(b"221 bye\r\n"),
            _ => "250 ok",
        };
        stream.get_mut().write_all(format!("{reply}\r\n").as_bytes())?;
    }
    Ok(())
}

#[test]
fn mail_comes_once_for_each_occasion_that_was_asked_for() {
    let server = MailServer::start();
    let grid = server.grid();
    let run = |job| {
        let job = grid.user.submit(job);
        job.until(|status| status.state.is_final());
        job.id
    };
    let all = json!({"to": "bo@Example.org", "on": ["start", "end", "failure"]});
    let id = run(json!({"command": "echo a; sleep 1; echo b; exit 3", "retries": 1, "mail": all}));
    server.receives("bo@Example.org", &format!("{id} started"));
    assert_says(
        server.receives("bo@Example.org", &format!("{id} failed")).body,
        "exited with code 3",
    );

    run(json!({"command": "true", "mail": {"on": "failure"}}));
    let id = run(
        json!({"command": "true", "name": "Grüße\u{2028}Bcc: x@example.com", "mail": {"on": "end"}}),
    );
    let mail = server.receives("ada@example.org", &format!("{id} done"));
    assert!(mail.headers.is_ascii() && !mail.headers.contains("\nBcc:"), "{}", mail.headers);
}

#[test]
fn an_array_or_a_workflow_is_one_job_to_mail() {
    let server = MailServer::start();
    let (grid, mail) = (server.grid(), json!({"on": ["start", "end"]}));
    let steps =
        json!([{"name": "a", "command": "true"}, {"name": "b", "command": "true", "after": "a"}]);
    for job in [
        json!({"command": "true", "array": "1-20", "mail": mail}),
        json!({"steps": steps, "mail": mail}),
    ] {
        let id = grid.user.submit(job).succeeds().id;
        server.receives("ada@example.org", &format!("{id} started"));
        server.receives("ada@example.org", &format!("{id} done"));
    }
    let last = grid.user.submit(json!({"command": "true", "mail": {"on": "end"}}));
    server.receives("ada@example.org", &format!("{} done", last.id));
}

#[test]
fn an_address_outside_the_policy_is_refused_by_name() {
    let server = MailServer::start();
    let grid = server.grid();
    let to = |address: &str| grid.user.try_submit(json!({"command": "true", "mail": address}));
    for address in ["bo@example.com", "bo@notexample.org", "bo@example.org.example.com"] {
        to(address).is_refused(&format!(
            "may not write to {address}; use ada@example.org or *@example.org"
        ));
    }
    to("bo@example.org\r\nBcc: bo@example.com").is_refused("cannot be a mail address");
    assert_eq!(grid.user.downbeat(&["status", "--json"]).text().matches("\"id\"").count(), 0);
}

#[test]
fn mail_outlasts_a_busy_mail_server_and_a_crash() {
    let server = MailServer::start();
    let mut grid = server.grid();
    server.is_busy.store(true, Ordering::Relaxed);
    let job = grid
        .user
        .submit(json!({"command": "true", "mail": ["gone@example.org", "bo@example.org"]}));
    job.succeeds();
    eventually("it has been tried", || grid[BROKER].log().contains("cannot mail yet"));
    grid.kill(BROKER);
    server.is_busy.store(false, Ordering::Relaxed);
    grid.start(BROKER);
    server.receives("bo@example.org", &format!("{} done", job.id));
    eventually("the other is given up", || grid[BROKER].log().contains("gave up a mail"));
}

#[test]
fn a_server_without_mail_says_so_and_a_gatekeeper_sends_its_own() {
    let server = MailServer::start();
    let mut grid = Grid::of([Site::fork("north", 4)]);
    grid.reconfigure("north", |config| config + &server.config());
    let job = json!({"command": "true", "mail": "bo@example.org"});
    let submitted = grid.user.downbeat(&["submit", "--wait", &grid.user.write(&job)]);
    submitted.exits(0);
    assert_says(submitted.stderr(), "asks for mail, but none will be sent");
    let direct = grid.user.at(&grid["north"]).submit(job);
    server.receives("bo@example.org", &format!("{} done", direct.id));
}

#[test]
fn the_password_goes_only_to_a_server_that_is_verified_and_into_no_log() {
    let mut grid = Grid::of([Site::fork("north", 1)]);
    let (file, host) = (grid[BROKER].config_file(), grid.certify("Mail"));
    let config = std::fs::read_to_string(&file).unwrap();
    std::fs::write(file.with_file_name("password"), "\u{feff}hunter2\r\n").unwrap();
    for tls in ["starttls", "implicit"] {
        let server = MailServer::secure(&host, tls == "implicit");
        let keys = format!("'{tls}'\nuser = 'grid'\npassword_file = 'password'");
        std::fs::write(&file, config.clone() + &server.config().replace("'none'", &keys)).unwrap();
        let failures =
            |grid: &Grid| grid[BROKER].log().matches("certificate verify failed").count();
        let before = failures(&grid);
        grid.restart(BROKER);
        let job = grid.user.submit(json!({"command": "true", "mail": "bo@example.org"}));
        eventually("an unknown authority is refused", || failures(&grid) > before);
        grid.kill(BROKER);

        let mut admin = grid.user.clone();
        admin.variables.push(("SSL_CERT_FILE", grid.ca_file().display().to_string()));
        let broker = admin.start(&["broker", "--log=debug", "--config", file.to_str().unwrap()]);
        // The mail before may come again, since its broker was stopped as it went.
        while !server.receives("bo@example.org", "").headers.contains(&job.id) {}
        broker.signal(nix::sys::signal::Signal::SIGTERM);
        let log = broker.finish().stderr() + &grid[BROKER].log();
        assert!(!log.contains("hunter2") && !log.contains(&encode_block(b"\0grid\0hunter2")));
    }
}
