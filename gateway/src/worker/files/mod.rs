//! An account's files: inputs staged, outputs gathered, and both swept away in time.
//!
//! In multi-user mode this is a worker of its own, so that no batch command waits behind bytes.

mod gather;
mod scratch;
mod stage;

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use async_trait::async_trait;
use bytes::Bytes;
use downbeat_files::errands::Wish;
use downbeat_files::{
    Answerer, Ferry, FileError, FileResult, ShelfRules, Shelves, WINDOW, at_site, blocking, to_json,
};
use downbeat_schemas::agent::SCRATCH_DIRECTORY;
use downbeat_schemas::files::{Digest, FilePath, Tree};
use downbeat_schemas::link::Placement;
use downbeat_schemas::{Moment, Outcome, PlacementId, Size, Span, Subject, Subjob, limits};
use rustix::net::{RecvFlags, recv};
use serde::{Deserialize, Serialize};
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_blocking;

use super::{JobDirectory, PartName, Worker};
use crate::admission::{Admitted, Refusal};

/// An output up to this size is copied to its conductor, and later steps take it from there.
pub(crate) const SMALL: Size = Size::from_mib(16);
/// The first byte that such a worker is sent. No message of the other kind begins with it.
const GREETING: u8 = b'F';
const CHORES_AT_ONCE: usize = 4096;
/// For all of an account's transfers together.
const PIECES_AT_ONCE: usize = 3 * WINDOW;

#[derive(Serialize, Deserialize)]
pub(crate) enum ToAccount {
    /// The answer is a `Result<(), Outcome>`.
    Stage(Box<Warrant>),
    /// The answer is [`Gathered`].
    Gather {
        warrant: Box<Warrant>,
        succeeded: bool,
    },
    Discard(PartName),
    Show {
        owner: Subject,
        name: PartName,
        wish: Wish,
    },
    Sweep,
    /// All its running parts, with their bytes at the last look. The answer is a [`Weight`] for each.
    Weigh(Vec<(PartName, u64)>),
}

/// The bytes in a part's directory, or why it must be stopped for them.
pub(crate) type Weight = Result<u64, String>;

/// All that a worker needs to admit a part for itself.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Warrant {
    pub name: PartName,
    pub sender: Subject,
    pub placement: Placement,
    pub arrived: Moment,
    /// Its inputs are kept at this gatekeeper already, so they need no cache.
    pub is_direct: bool,
}

/// Asks for a piece of an input.
#[derive(Serialize, Deserialize)]
pub(crate) struct ToDaemon {
    pub placement: PlacementId,
    pub digest: Digest,
    /// An index in the share's `passed`, for what an earlier step made.
    pub passed: Option<usize>,
    pub is_large: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Gathered {
    pub kept: Option<Kept>,
    pub failure: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Kept {
    pub tree: Tree,
    pub sizes: BTreeMap<FilePath, u64>,
}

pub(crate) struct AccountFiles {
    worker: Worker,
    daemon: Arc<dyn Answerer<ToDaemon>>,
    cache: Shelves,
    results: Shelves,
    /// By the conductor that the bytes come from, since one may be away for long. Outputs have none.
    in_flight: Mutex<HashMap<Option<Subject>, Arc<Semaphore>>>,
    /// Jobs that arrive together fetch a piece once.
    fetching: Mutex<HashMap<Digest, Weak<tokio::sync::Mutex<()>>>>,
}

impl AccountFiles {
    pub fn new(worker: Worker, daemon: Arc<dyn Answerer<ToDaemon>>) -> Self {
        let (cache, results) = (worker.config.files.cache, worker.config.files.results);
        let cache = ShelfRules { quota: cache.quota, keep: cache.keep, is_durable: false };
        // Results are pinned for as long as they are kept.
        let keep = results.keep.min(Span::from_hours(24));
        let results = ShelfRules { quota: results.quota, keep, is_durable: true };
        Self {
            cache: Shelves::new(worker.jobs.join(".cache"), cache),
            results: Shelves::new(worker.jobs.join(".results"), results),
            worker,
            daemon,
            in_flight: Mutex::default(),
            fetching: Mutex::default(),
        }
    }

    fn admit(&self, warrant: &Warrant) -> FileResult<Admitted> {
        let admitted =
            self.worker.gate.admit_afterwards(&warrant.sender, &warrant.placement, warrant.arrived);
        let admitted = admitted.map_err(|refusal| match refusal {
            Refusal::Doubt(why) => FileError::Retry(why),
            refusal => FileError::refused(refusal),
        })?;
        self.worker
            .check_account(admitted.account.clone(), &admitted)
            .map_err(FileError::refused)?;
        // No GRAM job lists files, so no proxy could back the daemon's word for this one.
        let has_files = !admitted.subjob.inputs.is_empty() || !admitted.subjob.outputs.is_empty();
        if has_files && self.worker.needs_delegation(&admitted) {
            return Err(FileError::refused(
                "the gatekeeper's word is not taken for this user's files",
            ));
        }
        Ok(admitted)
    }

    fn directory(&self, name: &PartName) -> JobDirectory {
        JobDirectory::new(&self.worker.jobs, name)
    }

    fn scratch(&self, name: &PartName) -> PathBuf {
        self.directory(name).path().join(SCRATCH_DIRECTORY)
    }

    /// Where the processes start.
    fn working_directory(&self, name: &PartName, subjob: &Subjob) -> FileResult<PathBuf> {
        subjob.directory.as_deref().map_or_else(|| Ok(self.scratch(name)), at_site)
    }

    /// Bounds the memory of all transfers. One of less than a piece waits for none.
    async fn turn(&self, from: Option<&Subject>, bytes: u64) -> Option<OwnedSemaphorePermit> {
        let pieces = (bytes / limits::PIECE.bytes()).min(WINDOW as u64) as u32;
        let lane = {
            let mut lanes = self.in_flight.lock().unwrap_or_else(PoisonError::into_inner);
            let new = || Semaphore::new(PIECES_AT_ONCE).into();
            lanes.entry(from.cloned()).or_insert_with(new).clone()
        };
        lane.acquire_many_owned(pieces).await.ok()
    }

    async fn sweep(&self) -> FileResult<()> {
        let (jobs, rules) = (self.worker.jobs.clone(), self.worker.config.files.scratch);
        let _ = spawn_blocking(move || scratch::sweep(&jobs, rules.quota, rules.keep)).await;
        for shelf in [self.cache.all().await, self.results.all().await].concat() {
            shelf.sweep().await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Answerer<ToAccount> for AccountFiles {
    async fn answer(&self, request: ToAccount) -> FileResult<Bytes> {
        match request {
            ToAccount::Stage(warrant) => match self.stage(&warrant).await {
                Err(Outcome::SiteFailure { detail }) => Err(FileError::Retry(detail)),
                staged => to_json(&staged),
            },
            ToAccount::Gather { warrant, succeeded } => {
                to_json(&self.gather(&warrant, succeeded).await?)
            }
            ToAccount::Discard(name) => {
                let directory = self.directory(&name);
                blocking(move || to_json(&scratch::discard(directory.path()))).await
            }
            ToAccount::Show { owner, name, wish } => {
                let root = self.scratch(&name);
                match wish {
                    Wish::Result(digest) => {
                        self.results
                            .of(&owner)
                            .read_pinned(name.placement.to_string(), digest)
                            .await
                    }
                    Wish::List(wanted) => {
                        blocking(move || to_json(&scratch::list(&root, wanted)?)).await
                    }
                    Wish::Read { path, offset, length } => {
                        blocking(move || scratch::read(&root, &path, offset, length)).await
                    }
                }
            }
            ToAccount::Weigh(running) => {
                let place = |(part, before)| (self.directory(&part).path().into(), before);
                let running = running.into_iter().map(place).collect();
                let (jobs, rules) = (self.worker.jobs.clone(), self.worker.config.files.scratch);
                blocking(move || {
                    to_json(&scratch::weigh_running(&jobs, running, rules.quota, rules.keep))
                })
                .await
            }
            ToAccount::Sweep => to_json(&self.sweep().await?),
        }
    }
}

/// Tells a new worker that it is there for files.
pub(crate) fn greet(mut socket: UnixStream) -> io::Result<tokio::net::UnixStream> {
    socket.write_all(&[GREETING])?;
    super::pool::asynchronous(socket)
}

/// Waits for the daemon's first byte, and takes it only if it is the greeting.
pub(super) fn is_greeted(daemon: &UnixStream) -> bool {
    let mut first = [0];
    let mut read =
        |flags| rustix::io::retry_on_intr(|| recv(daemon, &mut first, flags)).map(|_| first[0]);
    read(RecvFlags::PEEK) == Ok(GREETING) && read(RecvFlags::empty()).is_ok()
}

pub(super) async fn serve(worker: Worker, daemon: tokio::net::UnixStream) {
    let line = Arc::new(Line::default());
    let files = Arc::new(AccountFiles::new(worker, line.clone()));
    let (ferry, at_work) = Ferry::open::<ToAccount>(daemon, files, CHORES_AT_ONCE);
    let _ = line.0.set(ferry);
    at_work.await;
}

/// The ferry needs its answerer, which needs the ferry.
#[derive(Default)]
struct Line(OnceCell<Ferry<ToDaemon>>);

#[async_trait]
impl Answerer<ToDaemon> for Line {
    async fn answer(&self, question: ToDaemon) -> FileResult<Bytes> {
        self.0.get().ok_or_else(|| FileError::Retry("not yet".into()))?.answer(question).await
    }
}
