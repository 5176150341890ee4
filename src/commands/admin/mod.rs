//! What a server's admins can do.

mod config_edit;
mod local;
mod peers;
mod tables;

use std::path::PathBuf;
use std::process::ExitCode;

use downbeat_api::Client;
use downbeat_api::admin::{Filter, JobAction, Order};
use downbeat_schemas::{SiteName, Subject};
use miette::{Result, miette};

use crate::client::{Server, block_on, exit_code};
use crate::terminal::{Format, escaped, failure, note, print};

/// Manage a broker or a gatekeeper, as one of its admins
#[derive(clap::Args)]
#[command(mut_arg("url", |it| it.global(true)), mut_arg("json", |it| it.global(true)))]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Call the server of this configuration file, on this machine, with its host certificate
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Command {
    #[command(flatten)]
    Call(Action),
    #[command(flatten)]
    Edit(peers::Change),
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show drains, bans and warnings
    Status,
    /// Give a site, or one of its queues, no new work
    Drain {
        #[command(flatten)]
        target: Target,
        /// What users are told
        #[arg(long)]
        reason: Option<String>,
    },
    /// End a drain
    Resume(Target),
    /// List everybody's unfinished jobs
    Jobs(Choice),
    /// Keep anybody's jobs from starting, until an admin releases them
    Hold(Jobs),
    /// Let held jobs start
    Release(Jobs),
    /// Stop anybody's jobs
    Cancel(Jobs),
    /// Refuse a user, a portal or a broker, and cancel their jobs that have not started
    Ban {
        subject: Subject,
        /// For other admins
        #[arg(long)]
        reason: Option<String>,
        /// Cancel their running jobs too
        #[arg(long)]
        cancel: bool,
    },
    /// Lift a ban
    Unban { subject: Subject },
    /// Have the server read its configuration file again
    Reload,
    /// Show the latest entries of the audit log
    Audit(Choice),
}

#[derive(clap::Args)]
struct Target {
    /// It may be left out at a gatekeeper
    site: Option<SiteName>,
    /// Only this queue of its batch system
    #[arg(long)]
    queue: Option<String>,
}

#[derive(clap::Args)]
struct Choice {
    /// A job's id, a prefix of one, or the batch system's id
    job: Option<String>,
    /// Only this subject's. It may hold `*` and `?`
    #[arg(long, value_name = "SUBJECT")]
    user: Option<String>,
    /// The most to show
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    limit: u32,
}

#[derive(clap::Args)]
struct Jobs {
    /// Jobs' ids, or prefixes of them
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
    /// Their owner, should two have chosen the same id
    #[arg(long, value_name = "SUBJECT")]
    user: Option<Subject>,
}

pub fn run(Args { command, config, server, format }: Args) -> Result<ExitCode> {
    let action = match command {
        Command::Call(action) => action,
        Command::Edit(change) => {
            let made =
                async { change.make(config.as_deref(), format).await.map(|()| ExitCode::SUCCESS) };
            return block_on(made);
        }
    };
    match config {
        Some(file) => block_on(async { action.take(&local::connect(&file).await?, format).await }),
        None => server.session(async |session| action.take(&session.client, format).await),
    }
}

impl Action {
    async fn take(self, client: &Client, format: Format) -> Result<ExitCode> {
        let orders = match self {
            Self::Drain { target: Target { site, queue }, reason } => {
                vec![Order::Drain { site, queue, reason }]
            }
            Self::Resume(Target { site, queue }) => vec![Order::Resume { site, queue }],
            Self::Hold(jobs) => jobs.orders(JobAction::Hold),
            Self::Release(jobs) => jobs.orders(JobAction::Release),
            Self::Cancel(jobs) => jobs.orders(JobAction::Cancel),
            Self::Ban { subject, reason, cancel } => vec![Order::Ban { subject, reason, cancel }],
            Self::Unban { subject } => vec![Order::Unban { subject }],
            Self::Reload => return reload(client, format).await.map(|()| ExitCode::SUCCESS),
            Self::Status => {
                let overview = client.overview().await.map_err(failure)?;
                format.print(&overview, || tables::overview(&overview))?;
                return Ok(ExitCode::SUCCESS);
            }
            Self::Jobs(choice) => {
                let jobs = client.all_jobs(&choice.filter()).await.map_err(failure)?;
                format.print(&jobs, || tables::jobs(&jobs))?;
                return Ok(choice.note_more(jobs.len()));
            }
            Self::Audit(choice) => {
                let entries = client.audit(&choice.filter()).await.map_err(failure)?;
                format.print(&entries, || tables::audit(&entries))?;
                return Ok(choice.note_more(entries.len()));
            }
        };
        let mut all_done = true;
        for order in orders {
            match client.order(&order).await {
                Ok(done) => format.print(&done, || escaped(&done))?,
                Err(error) => {
                    note(error);
                    all_done = false;
                }
            }
        }
        Ok(exit_code(all_done))
    }
}

impl Choice {
    fn filter(&self) -> Filter {
        Filter { user: self.user.clone(), job: self.job.clone(), limit: Some(self.limit) }
    }

    fn note_more(&self, shown: usize) -> ExitCode {
        if shown == self.limit as usize {
            note("there may be more; raise --limit");
        }
        ExitCode::SUCCESS
    }
}

impl Jobs {
    fn orders(self, action: JobAction) -> Vec<Order> {
        self.ids
            .into_iter()
            .map(|job| Order::Job { action, job, user: self.user.clone() })
            .collect()
    }
}

/// Fails unless all that the file says is in force.
async fn reload(client: &Client, format: Format) -> Result<()> {
    let done = client.reload().await.map_err(failure)?;
    let list = |keys: &[String]| escaped(format!("`{}`", keys.join("`, `")));
    match (format.json, done.applied.as_slice()) {
        (true, _) => format.print(&done, String::new)?,
        (false, []) => print("reloaded; nothing that can change while it runs has changed")?,
        (false, keys) => print(format!("reloaded {}", list(keys)))?,
    }
    match done.need_restart.as_slice() {
        [] => Ok(()),
        keys => Err(miette!("restart the server for the change to {} to take effect", list(keys))),
    }
}
