//! Paces each user's output by how fast their conductor takes it. The rest waits in the journals.
//!
//! Reports go in one line, so output that piled up in it would hold back other users' starts.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use downbeat_files::Ceiling;
use downbeat_schemas::{PlacementId, Size, Subject};
use tokio::sync::Notify;

/// One user's output that a conductor has yet to acknowledge.
const WINDOW: u64 = 8 << 20;
/// The same while the conductor is away, when parts should still end and give their cores back.
const WINDOW_UNLINKED: Size = Size::from_gib(1);
/// Small reports are remembered together.
const BUNDLE: u64 = 64 << 10;

/// A conductor, and one of its users.
type Key = Arc<(Subject, Subject)>;

pub(crate) struct Backlog {
    /// On the store's disk.
    directory: PathBuf,
    books: Mutex<Books>,
    eased: Notify,
}

#[derive(Default)]
struct Books {
    /// The parts that have printed.
    parts: HashMap<PlacementId, Key>,
    debts: HashMap<Key, Debt>,
    links: HashMap<Subject, usize>,
}

#[derive(Default)]
struct Debt {
    bytes: u64,
    /// The last report of each bundle, and its bytes.
    bundles: VecDeque<(u64, u64)>,
    /// The user's parts wait in line.
    line: Arc<tokio::sync::Mutex<()>>,
}

pub(super) struct Linked<'a>(&'a Backlog, &'a Subject);

impl Backlog {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, books: Mutex::default(), eased: Notify::new() }
    }

    pub(super) fn add(&self, part: &super::PartRecord, sequence: u64, bytes: u64) {
        let mut books = self.books();
        let new = || Arc::new((part.conductor.clone(), part.key.owner.clone()));
        let key = books.parts.entry(part.id.clone()).or_insert_with(new).clone();
        let debt = books.debts.entry(key).or_default();
        debt.bytes += bytes;
        match debt.bundles.back_mut().filter(|(_, sum)| *sum < BUNDLE) {
            Some(bundle) => *bundle = (sequence, bundle.1 + bytes),
            None => debt.bundles.push_back((sequence, bytes)),
        }
    }

    pub(super) fn acknowledge(&self, conductor: &Subject, sequence: u64) {
        self.books().debts.retain(|key, debt| {
            let is_paid = |(last, _): &mut (u64, u64)| key.0 == *conductor && *last <= sequence;
            while let Some((_, bytes)) = debt.bundles.pop_front_if(is_paid) {
                debt.bytes -= bytes;
            }
            debt.bytes > 0
        });
        self.eased.notify_waiters();
    }

    pub(super) fn forget(&self, part: &PlacementId) {
        self.books().parts.remove(part);
    }

    pub(super) fn link<'a>(&'a self, conductor: &'a Subject) -> Linked<'a> {
        *self.books().links.entry(conductor.clone()).or_default() += 1;
        Linked(self, conductor)
    }

    /// Waits until more may be taken from the part's journals.
    pub(super) async fn room_for(&self, part: &PlacementId) {
        let Some(line) = self.line_for(part) else { return };
        let _first = line.lock().await;
        loop {
            let eased = pin!(self.eased.notified());
            if self.line_for(part).is_none() {
                return;
            }
            eased.await;
        }
    }

    /// `None` if it need not wait.
    fn line_for(&self, part: &PlacementId) -> Option<Arc<tokio::sync::Mutex<()>>> {
        let books = self.books();
        let key = books.parts.get(part)?;
        let debt = books.debts.get(key).filter(|debt| debt.bytes >= WINDOW)?;
        let is_linked = books.links.get(&key.0).is_some_and(|links| *links > 0);
        // In a report, output takes a third more.
        let stored = debt.bytes / 3 * 4;
        let is_full = || stored >= Ceiling::at(&self.directory, WINDOW_UNLINKED, stored).bytes();
        (is_linked || is_full()).then(|| debt.line.clone())
    }

    fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Linked<'_> {
    fn drop(&mut self) {
        self.0.books().links.entry(self.1.clone()).and_modify(|links| *links -= 1);
        self.0.eased.notify_waiters();
    }
}
