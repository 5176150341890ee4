//! Real grids in temporary directories, and the real binary run as their users.
//!
//! Every wait is bounded. A test that fails prints its servers' logs, and leaves no process behind.

mod accounts;
mod by_hand;
mod cluster;
mod detour;
mod grid;
mod job;
mod namespaces;
mod probes;
pub mod processes;
mod server;
pub mod systems;
mod terminal;
mod user;
mod wire;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use by_hand::{HandBroker, mandate};
pub use cluster::{Cluster, batch_id};
pub use detour::Detour;
pub use grid::{Grid, on_compass};
pub use job::Job;
pub use namespaces::Network;
pub use probes::{Gate, Trace};
pub use server::{BROKER, SECOND_BROKER, Site};
pub use terminal::Terminal;
use tokio::runtime::Runtime;
pub use user::{Finished, User};

/// Far more than anything takes, even on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Its threads keep connections alive while a test does something else.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

#[track_caller]
pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    within_patience(work).expect("there was no answer in time")
}

fn within_patience<T>(work: impl Future<Output = T>) -> Option<T> {
    RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, work).await.ok() })
}

/// For what sends no event, such as a file or another process's child.
#[track_caller]
pub fn eventually(what: &str, mut is_so: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_so() {
        assert!(began.elapsed() < PATIENCE, "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Runs cases that mostly wait, each on a thread of its name, and fails if any of them does.
#[track_caller]
pub fn side_by_side<'a>(cases: impl IntoIterator<Item = (&'a str, impl FnOnce() + Send)>) {
    let failed: Vec<&str> = std::thread::scope(|scope| {
        let start = |(name, case): (&'a str, _)| {
            (name, std::thread::Builder::new().name(name.into()).spawn_scoped(scope, case).unwrap())
        };
        let threads: Vec<_> = cases.into_iter().map(start).collect();
        threads.into_iter().filter_map(|(name, it)| it.join().is_err().then_some(name)).collect()
    });
    assert!(failed.is_empty(), "these failed: {failed:?}");
}

/// However the message was wrapped for the terminal.
#[track_caller]
pub fn assert_says(message: impl ToString, words: &str) {
    let unwrapped = |text: &str| text.replace(|c: char| c.is_whitespace() || c == '│', "");
    let message = message.to_string();
    assert!(unwrapped(&message).contains(&unwrapped(words)), "{words:?} is not in:\n{message}");
}
