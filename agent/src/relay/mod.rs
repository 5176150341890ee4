//! This node's end of the job's declared ports.
//!
//! For a port that is served elsewhere, it listens on loopback and opens a tunnel for each
//! connection (`calling`). For one that is served here, it keeps tunnels standing by at the
//! gatekeeper, and joins each to the program when it is called (`serving`).

mod calling;
mod carry;
mod owner;
mod serving;

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::Range;
use std::sync::{Arc, Mutex, Once, PoisonError};
use std::time::Duration;

use downbeat_schemas::agent::{Contact, Orders, Secret};
use downbeat_schemas::link::Grant;
use downbeat_schemas::relay::Denial;
use downbeat_schemas::{Blob, Output, PlacementId, PortName, Stream, limits};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::net::TcpSocket;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};

/// How long a connection waits for the other end to be ready, and last words for a reader.
const PATIENCE: Duration = Duration::from_secs(120);
const FIRST_RETRY: Duration = Duration::from_millis(5);
const SLOWEST_RETRY: Duration = Duration::from_millis(500);
/// Below Linux's ephemeral range, so no outgoing connection takes one before the program does.
const FREE_PORTS: Range<u16> = 10_000..32_000;
const PORT_TRIES: usize = 1000;
const BACKLOG: u32 = 4096;

pub struct Ports {
    /// For each of the node's processes.
    pub variables: Vec<(String, String)>,
    pub complaints: mpsc::UnboundedReceiver<Complaint>,
    deserted: watch::Sender<bool>,
}

pub enum Complaint {
    /// Why a connection was reset, for the job's standard error. Each reason comes once.
    Reset(Output),
    /// Why bytes were dropped that their sender takes for delivered.
    Loss(String),
}

/// What all of a node's relaying tasks share.
struct Switchboard {
    gatekeeper: Contact,
    placement: PlacementId,
    secret: Secret,
    complain: mpsc::UnboundedSender<Complaint>,
    first_rank: u32,
    said: Mutex<Vec<String>>,
}

/// Held by each task that may still have bytes to deliver.
#[derive(Clone)]
struct Duty(watch::Receiver<bool>);

/// Starts relaying. For a job without ports, it does nothing.
pub fn open(orders: &Orders, grant: &Grant, node: u32) -> io::Result<Option<Ports>> {
    if grant.ports.is_empty() {
        return Ok(None);
    }
    let ((complain, complaints), (deserted, duty)) =
        (mpsc::unbounded_channel(), watch::channel(false));
    let board = Arc::new(Switchboard {
        gatekeeper: orders.gatekeeper.clone(),
        placement: orders.placement.clone(),
        secret: orders.secret.clone(),
        complain,
        first_rank: grant.first_rank,
        said: Default::default(),
    });
    let (mut variables, mut served, mut taken) = (vec![], HashMap::new(), vec![]);
    for route in grant.ports.iter().take(limits::PORTS) {
        let (socket, address) = bind_free_port()?;
        let variable = format!("DOWNBEAT_PORT_{}", route.name.as_str().to_ascii_uppercase());
        variables.push((variable, address.port().to_string()));
        if node == 0 && route.placement == orders.placement {
            served.insert(route.name.clone(), address);
            taken.push(socket);
        } else {
            let (listener, port) = (socket.listen(BACKLOG)?, route.name.clone());
            tokio::spawn(calling::listen(board.clone(), listener, port, Duty(duty.clone())));
        }
    }
    if !served.is_empty() {
        serving::start(&board, served, &Duty(duty));
    }
    Ok(Some(Ports { variables, complaints, deserted }))
}

impl Ports {
    /// Delivers what the processes wrote before they exited, as the kernel would have.
    pub fn drain(&self) -> impl Future<Output = ()> + use<> {
        self.deserted.send_replace(true);
        let duties = self.deserted.clone();
        async move { drop(timeout(PATIENCE, duties.closed()).await) }
    }
}

impl Switchboard {
    fn complain(&self, port: &PortName, why: impl std::fmt::Display) {
        const MOST: usize = 32;
        let line = format!("downbeat: a connection to port `{port}` was reset: {why}\n");
        let mut said = self.said.lock().unwrap_or_else(PoisonError::into_inner);
        if said.len() < MOST && !said.contains(&line) {
            said.push(line.clone());
            let (rank, data) = (self.first_rank, Blob(line.into()));
            let _ =
                self.complain.send(Complaint::Reset(Output { rank, stream: Stream::Stderr, data }));
        }
    }

    fn report_loss(&self, port: &PortName, why: &str) {
        let detail = format!("what a connection wrote to port `{port}` was dropped: {why}");
        let _ = self.complain.send(Complaint::Loss(detail));
    }
}

impl Duty {
    async fn deserted(&self) {
        let _ = self.0.clone().wait_for(|deserted| *deserted).await;
    }
}

/// Tries again while it is told to, within [`PATIENCE`].
async fn insist<T, F: Future<Output = Result<T, Denial>>>(
    attempt: impl Fn() -> F,
) -> Result<T, Denial> {
    let (give_up, mut pause) = (Instant::now() + PATIENCE, FIRST_RETRY);
    loop {
        match attempt().await {
            Err(Denial::Later(_)) if Instant::now() < give_up => sleep(pause).await,
            result => return result,
        }
        pause = SLOWEST_RETRY.min(pause * 2);
    }
}

fn bind_free_port() -> io::Result<(TcpSocket, SocketAddrV4)> {
    let (socket, random) = (TcpSocket::new_v4()?, RandomState::new());
    let port = |n| FREE_PORTS.start + (random.hash_one(n) % FREE_PORTS.len() as u64) as u16;
    let mut addresses = (0..PORT_TRIES).map(|n| SocketAddrV4::new(Ipv4Addr::LOCALHOST, port(n)));
    let address = addresses.find(|address| socket.bind((*address).into()).is_ok());
    Ok((socket, address.ok_or(io::ErrorKind::AddrNotAvailable)?))
}

/// It waits for the first connection, so that the processes do not inherit the limit.
fn make_room_for_connections() {
    static RAISED: Once = Once::new();
    RAISED.call_once(|| {
        if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
            let needed = soft.saturating_add(4 * limits::RELAYED as u64);
            let _ = setrlimit(Resource::RLIMIT_NOFILE, needed.min(hard), hard);
        }
    });
}
