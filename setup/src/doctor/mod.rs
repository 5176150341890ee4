//! `downbeat doctor`. It changes no configuration, and a fault stops only the checks that need what
//! is at fault.
//!
//! What a server will be able to do depends on its account. So root examines a `broker` as the
//! broker's account, and sends a `gatekeeper`'s accounts on an `errand` each. One of those submits
//! a `trial` job to each queue, which looks around on its `node`.

mod broker;
mod certificates;
mod clocks;
mod config;
mod errand;
mod files;
mod gatekeeper;
mod node;
mod peers;
mod report;
mod server;
mod trial;
mod user;

use std::path::PathBuf;

use downbeat_schemas::Span;
pub use errand::run_errand;
pub use node::look_around;
pub use report::{Check, Finding, Findings, Severity};
use serde::{Deserialize, Serialize};
pub use user::examine_user;

use self::config::Source;

#[derive(Clone, clap::Args, Serialize, Deserialize)]
pub struct TrialOptions {
    /// Send the trial jobs of a multi-user gatekeeper as this account [default: the first by name
    /// in the grid-mapfile]
    #[arg(long, value_name = "NAME", requires = "config")]
    account: Option<String>,
    /// Charge trial jobs to this project
    #[arg(long, value_name = "NAME")]
    project: Option<String>,
    /// How long a trial job may take to run, before it is cancelled
    #[arg(long, value_name = "TIME", default_value = "2m")]
    wait: Span,
    /// As a user, send a trial job through each queue of each of the server's sites
    #[arg(long, conflicts_with_all = ["config", "no_trial"])]
    trial: bool,
    /// At a gatekeeper, send no trial job
    #[arg(long, conflicts_with_all = ["account", "project"])]
    no_trial: bool,
}

/// Examines the gatekeeper or broker that `file` configures. Like those, it moves into the file's
/// directory. For a broker, root gives up its rights.
pub fn examine_server(file: PathBuf, trials: TrialOptions) -> Findings {
    Findings::of(trials.wait, async move |report| match Source::read(&file, report) {
        Some(source) if source.is_of_gatekeeper() => {
            gatekeeper::examine(&source, trials, report).await;
        }
        Some(source) => broker::examine(&source, report).await,
        None => {}
    })
}
