//! Mail, as a mail server on loopback hears it.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use serde_json::json;

use crate::harness::{BROKER, Grid, Site, assert_says, eventually};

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
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, is_busy) = (listener.local_addr().unwrap().port(), Arc::<AtomicBool>::default());
        let ((deliver, inbox), busy) = (mpsc::channel(), is_busy.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let _ = converse(stream, &busy, &deliver);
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

fn converse(
    mut stream: TcpStream,
    is_busy: &AtomicBool,
    deliver: &mpsc::Sender<Received>,
) -> io::Result<()> {
    let mut lines = BufReader::new(stream.try_clone()?).lines().map_while(Result::ok);
    let mut recipients = vec![];
    stream.write_all(b"220 here\r\n")?;
    while let Some(line) = lines.next() {
        let reply = match (line.as_str(), line.strip_prefix("RCPT TO:<")) {
            (_, Some(_)) if is_busy.load(Ordering::Relaxed) => "451 later",
            (_, Some(address)) if address.starts_with("gone@") => "550 nobody",
            (_, Some(address)) => {
                recipients.push(address.trim_end_matches('>').into());
                "250 ok"
            }
            ("DATA", _) => {
                stream.write_all(b"354 go on\r\n")?;
                let text =
                    lines.by_ref().take_while(|line| line != ".").collect::<Vec<_>>().join("\n");
                let (headers, body) = text.split_once("\n\n").unwrap();
                let (recipients, headers, body) =
                    (std::mem::take(&mut recipients), headers.into(), body.into());
                let _ = deliver.send(Received { recipients, headers, body });
                "250 taken"
            }
            ("QUIT", _) => return stream.write_all(b"221 bye\r\n"),
            _ => "250 ok",
        };
        stream.write_all(format!("{reply}\r\n").as_bytes())?;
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
