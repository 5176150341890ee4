//! Just enough of a gatekeeper, on a Unix socket.
#![allow(clippy::unwrap_used)]

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use downbeat_api::{Link, Tunnel};
use downbeat_schemas::agent::*;
use downbeat_schemas::link::{Grant, Node, PROTOCOL, Rendezvous};
use downbeat_schemas::{Blob, Command, Moment, Outcome, Span, Stream, Subjob, limits};
use nix::unistd::Pid;
use tempfile::TempDir;
use tokio::net::UnixListener;
use tokio::process::Child;

pub const DOWNBEAT: &str = env!("CARGO_BIN_EXE_downbeat");

pub struct Site {
    directory: TempDir,
    listener: UnixListener,
    pub orders: Orders,
}

pub struct Connection {
    pub link: Link<ToAgent, FromAgent>,
    pub node: u32,
    /// The journal's length, as far as it has been read.
    pub end: u64,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct End {
    pub outcome: Outcome,
    pub ran: bool,
    pub interrupted: bool,
}

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("it took too long")
}

pub fn grant(at: Option<Moment>, first_rank: u32, size: u32) -> ToAgent {
    let rendezvous = Rendezvous { address: "127.0.0.9".into(), port: 4711 };
    ToAgent::Start(Grant {
        at,
        membership: 1,
        first_rank,
        size,
        subjob_index: 0,
        first_node: None,
        world: [].into(),
        ports: [].into(),
        rendezvous,
    })
}

pub fn pid(child: &Child) -> Pid {
    Pid::from_raw(child.id().unwrap() as i32)
}

pub async fn exits_cleanly(mut agent: Child) {
    assert!(soon(agent.wait()).await.unwrap().success());
}

impl Site {
    pub fn shell(script: &str) -> Self {
        Self::new(Command::Shell(script.into()))
    }

    pub fn program(words: &[&str]) -> Self {
        Self::new(Command::Program(words.iter().map(|word| (*word).into()).collect()))
    }

    pub fn new(command: Command) -> Self {
        let directory = tempfile::Builder::new().prefix("it's a job").tempdir().unwrap();
        let path = directory.path().join("socket");
        let orders = Orders {
            array: None,
            live: None,
            mpi: false,
            connected: false,
            job: "job-00001".parse().unwrap(),
            site: "north".parse().unwrap(),
            placement: "ticket-0001-1".parse().unwrap(),
            subjob: Subjob::new("main".parse().unwrap(), command),
            walltime: Span::from_secs(60),
            hold: Span::from_secs(60),
            shell: "/bin/sh".into(),
            node_access: None,
            peer_command: [DOWNBEAT, "agent", directory.path().to_str().unwrap()]
                .map(Into::into)
                .into(),
            slots: None,
            web: None,
            gatekeeper: Contact::Socket { path: path.clone(), address: "127.0.0.1".into() },
            secret: Secret(Blob(vec![7; 32])),
        };
        Self { listener: UnixListener::bind(path).unwrap(), directory, orders }
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// Puts a file in the job's working directory.
    pub fn file(&self, name: &str, mode: u32, content: &str) -> PathBuf {
        let path = self.path().join(SCRATCH_DIRECTORY).join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        std::fs::set_permissions(&path, PermissionsExt::from_mode(mode)).unwrap();
        path
    }

    /// Starts an agent as a batch script would, after `prologue`.
    pub fn agent_after(&self, prologue: &str) -> Child {
        let orders = self.path().join(ORDERS_FILE);
        if !orders.exists() {
            std::fs::write(
                orders,
                serde_json::to_vec(&downbeat_api::Stamped::new(&self.orders)).unwrap(),
            )
            .unwrap();
        }
        tokio::process::Command::new("/bin/sh")
            .args(["-c", &format!("{prologue}\nexec \"$@\""), "job.sh"])
            .args(&self.orders.peer_command)
            .env("HOME", self.path())
            .kill_on_drop(true)
            .spawn()
            .unwrap()
    }

    pub fn agent(&self) -> Child {
        self.agent_after("")
    }

    pub async fn accept(&self, end: u64) -> Connection {
        let (stream, _) = soon(self.listener.accept()).await.unwrap();
        let mut stream = Tunnel::over(stream);
        assert_eq!(soon(stream.hear::<u32>()).await.unwrap(), PROTOCOL);
        stream.say(&Ok::<(), String>(())).await.unwrap();
        let mut link = Link::local(stream.into_stream(), limits::MESSAGE);
        let Some(FromAgent::Hello { node, secret, .. }) = soon(link.recv()).await else {
            panic!("no hello")
        };
        assert_eq!(secret, self.orders.secret);
        link.send(ToAgent::Stored { end });
        Connection { link, node, end, stdout: vec![], stderr: vec![] }
    }

    pub async fn start(&self) -> (Child, Connection) {
        let agent = self.agent();
        let mut connection = self.accept(0).await;
        connection.start(0, self.orders.subjob.ranks(self.orders.subjob.count)).await;
        (agent, connection)
    }

    /// Runs the job to its end, and gives its standard output.
    pub async fn run(&self) -> (End, String) {
        let (agent, mut connection) = self.start().await;
        let end = connection.ended().await;
        exits_cleanly(agent).await;
        (end, connection.text())
    }

    /// For a job that must end without checking in.
    pub async fn refusal(&self) -> Outcome {
        let agent = self.agent();
        let entry = self.accept(0).await.next().await;
        exits_cleanly(agent).await;
        match entry {
            Entry::Ended { ending, .. } if !ending.ran => ending.outcome,
            other => panic!("{other:?}"),
        }
    }

    pub fn journal(&self) -> Vec<Entry> {
        let text = std::fs::read_to_string(journal_path(self.path(), 0)).unwrap();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

impl Connection {
    pub async fn next(&mut self) -> Entry {
        let Some(FromAgent::Entry(Numbered { end, entry })) = soon(self.link.recv()).await else {
            panic!("the agent has gone")
        };
        self.end = end;
        self.link.send(ToAgent::Stored { end });
        if let Entry::Output(output) = &entry {
            assert!(output.data.0.len() as u64 <= limits::OUTPUT_CHUNK.bytes());
            match output.stream {
                Stream::Stdout => self.stdout.extend(&output.data.0),
                Stream::Stderr => self.stderr.extend(&output.data.0),
            }
        }
        entry
    }

    pub async fn checked_in(&mut self) -> (Node, u32) {
        match self.next().await {
            Entry::CheckedIn { node, of } => (node, of),
            other => panic!("{other:?}"),
        }
    }

    pub async fn start(&mut self, first_rank: u32, size: u32) {
        self.checked_in().await;
        self.link.send(grant(None, first_rank, size));
    }

    /// Waits until standard output has this many lines.
    pub async fn lines(&mut self, count: usize) -> Vec<String> {
        while self.text().matches('\n').count() < count {
            let entry = self.next().await;
            assert!(!matches!(entry, Entry::Ended { .. }), "{entry:?}");
        }
        self.text().lines().map(Into::into).collect()
    }

    pub async fn ended(&mut self) -> End {
        loop {
            match self.next().await {
                Entry::Ended { ending, interrupted } => {
                    return End { outcome: ending.outcome, ran: ending.ran, interrupted };
                }
                Entry::LauncherFailed { detail } => panic!("{detail}"),
                _ => {}
            }
        }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into()
    }
}

impl End {
    pub fn ran(outcome: Outcome) -> Self {
        Self { outcome, ran: true, interrupted: false }
    }

    pub fn unstarted(outcome: Outcome) -> Self {
        Self { outcome, ran: false, interrupted: false }
    }
}
