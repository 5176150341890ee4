//! Inside an allocation: check in, start, watch and report.
//!
//! An agent works out its share of the subjob (`nodes`), claims its `journal`, and splits in two
//! so that nothing outlives the job (`keeper`). Then the `supervisor` decides, and the `session`
//! does as it says: it prepares and starts the `program`, and writes what happens to the journal,
//! which the `uplink` forwards to the gatekeeper. A job of several nodes may also have its `paths`
//! checked, is told of its `world`, and can start MPI through `pmi`. An array's allocation
//! runs leased `tasks` instead.

mod clock;
mod console;
mod journal;
mod keeper;
mod nodes;
mod output;
mod paths;
mod pmi;
mod program;
mod relay;
mod session;
mod supervisor;
mod system;
mod tasks;
mod uplink;
mod world;

use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use downbeat_api::Stamped;
use downbeat_schemas::agent::{ORDERS_FILE, Orders};

use crate::journal::Journal;
use crate::keeper::Side;
use crate::nodes::Role;

/// An agent's command line.
#[derive(Clone, Debug, clap::Args)]
pub struct Invocation {
    /// The job's directory
    directory: PathBuf,
    #[command(flatten)]
    role: Role,
}

/// Runs one node's part of a job, and returns when no process of it is left.
///
/// It forks, so the caller must have started no thread, and must exit afterwards. Faults go to
/// the journal or else to standard error, never to the exit status: some batch systems requeue
/// or hold a job that exits with the wrong one.
pub fn run(invocation: &Invocation) {
    if let Err(error) = try_run(invocation) {
        complain(format_args!("{}: {error}", invocation.directory.display()));
    }
}

fn try_run(invocation: &Invocation) -> io::Result<()> {
    let clock = clock::Stopwatch::start();
    system::raw::shed_inheritance()?;
    let directory = std::path::absolute(&invocation.directory)?;
    let Some(orders) = read_orders(&directory)? else { return Ok(()) };
    let Some(assignment) = invocation.role.assignment(&orders) else { return Ok(()) };
    let Some(journal) = Journal::claim(&directory, assignment.node)? else { return Ok(()) };
    let Side::Agent { keeper } = keeper::split()? else { return Ok(()) };

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let job = session::Job { directory, orders, assignment };
    let result = runtime.block_on(session::run(job, journal, keeper, clock));
    // A name lookup may still hang on one of its threads.
    runtime.shutdown_background();
    system::family::sweep();
    result
}

/// `None` if the job is over, and its directory cleared.
fn read_orders(directory: &Path) -> io::Result<Option<Orders>> {
    match std::fs::read(directory.join(ORDERS_FILE)) {
        Ok(bytes) => Ok(Some(Stamped::read(&bytes)?)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// Unlike `eprintln!`, this does not panic when the disk is full.
fn complain(message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "downbeat agent: {message}");
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(2119);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
