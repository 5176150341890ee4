//! The front door for Globus GRAM clients. It translates, and leaves jobs to the conductor.
//!
//! ```text
//! client --> reception --RSL--> plan --> manager --attested job--> conductor
//!   ^           queries ------------------^ |
//!   '------ callbacks, GASS ------ errands <'   (in the account's worker, with its proxy)
//! ```

mod connection;
mod manager;
mod plan;
mod queries;
mod reception;

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use downbeat_api::{Duplex, HostCredential, SideDoor, Visit};
use downbeat_conductor::Conductor;
use downbeat_schemas::JobId;
use downbeat_schemas::gram::{Code, Failure};
use downbeat_store::{Store, StoreError};
use manager::Manager;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::Config;
use crate::admission::Gate;
use crate::gram_wire::Wire;
use crate::worker::errands::{Answer, Errand};
use crate::worker::{Reply, Request, Workers};

/// Every job contact's path begins so.
const CONTACTS: &str = "/gram/";
/// For one request and its answer.
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Door {
    pub config: Arc<Config>,
    pub host: Arc<HostCredential>,
    /// As clients know it.
    pub port: u16,
    pub gate: Arc<Gate>,
    pub store: Store,
    pub conductor: Conductor,
    pub workers: Arc<Workers>,
    pub rates: downbeat_api::Rates,
    pub managers: Managers,
}

/// One for each job that has a contact.
#[derive(Default)]
pub(crate) struct Managers(Mutex<HashMap<JobId, Arc<Manager>>>);

impl Managers {
    fn lock(&self) -> MutexGuard<'_, HashMap<JobId, Arc<Manager>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Door {
    /// Takes up the jobs of the last run.
    pub async fn open(self) -> Result<Arc<Self>, StoreError> {
        let door = Arc::new(self);
        for record in door.store.notes(manager::TOPIC).await? {
            tokio::spawn(Manager::enlist(&door, record).run());
        }
        Ok(door)
    }

    /// Has the account's worker do it, however long that takes.
    async fn send(&self, account: Option<&str>, errand: Errand) -> Result<Answer, Failure> {
        let call = |errand| self.workers.call(account, Request::Gram(errand));
        // A worker that says nothing for some minutes is let go.
        let keep_alive = async {
            loop {
                sleep(PATIENCE).await;
                let _ = call(Errand::Survey).await;
            }
        };
        let reply = tokio::select! {
            reply = call(errand) => reply,
            never = keep_alive => never,
        };
        match reply {
            Ok(Ok(Reply::Gram(answer))) => answer,
            _ => Err(Code::UNREACHABLE.because("the account's worker did not answer")),
        }
    }
}

/// Takes a contact, or its path.
fn job_at(contact: &str) -> Option<JobId> {
    contact.split_once(CONTACTS)?.1.split('/').next()?.parse().ok()
}

#[async_trait]
impl SideDoor for Door {
    fn is_wrapped(&self, first: u8) -> bool {
        first == 0
    }

    fn unwrapped(&self, tcp: TcpStream) -> Box<dyn Duplex> {
        Box::new(Wire::new(tcp))
    }

    fn is_addressed(&self, opening: &[u8]) -> bool {
        let target = opening.strip_prefix(b"POST ");
        target.is_some_and(|it| it.starts_with(CONTACTS.as_bytes()))
            || matches!(opening, b"0" | b"D")
    }

    async fn receive(self: Arc<Self>, visit: Visit) -> io::Result<()> {
        let connection = timeout(PATIENCE, connection::Connection::open(visit)).await??;
        let peer = self.gate.trust().verify(&connection.chain, downbeat_schemas::Moment::now());
        match connection.post.target.starts_with(CONTACTS) {
            true => self.take_query(connection, peer.ok()).await,
            false => self.take_request(connection, peer).await,
        }
    }
}
