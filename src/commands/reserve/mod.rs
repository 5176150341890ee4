//! Windows booked for later jobs.

mod wish;

use std::fmt::Display;
use std::process::ExitCode;

use downbeat_api::Follow;
use downbeat_schemas::{Control, JobState, JobStatus, Update};
use miette::{Result, bail};
use wish::Wish;

use super::control;
use crate::client::{Follower, Inquiry, Server};
use crate::job_files;
use crate::terminal::jobs::{self, or_blank};
use crate::terminal::{Format, Table, failure, note, times};

/// Book the earliest window that several sites have in common, for later jobs
///
/// Waits until every site has booked it, and prints its id. Ctrl-C before that cancels it.
#[derive(clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    after_help = "Example:\n  downbeat reserve --site north=16 --site south=8 --for 2h\n  \
                  downbeat run --reservation last -n 16 --walltime 10m -- ./model"
)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    wish: Wish,
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List your reservations, newest first
    List(Inquiry),
    /// Give reservations back
    Delete {
        /// Reservations' ids, prefixes of them, or `last`
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
        #[command(flatten)]
        inquiry: Inquiry,
    },
}

pub fn run(args: Args) -> Result<ExitCode> {
    match args.action {
        None => book(args.wish, args.server, args.format),
        Some(Action::List(inquiry)) => inquiry.session(async |session, format| {
            let reservations = session.reservations().await?;
            format.print(&reservations, || table(&reservations))?;
            Ok(ExitCode::SUCCESS)
        }),
        Some(Action::Delete { ids, inquiry }) => inquiry.session(async |session, format| {
            let mut whole_ids = vec![];
            for id in &ids {
                whole_ids.push(session.reservation(id).await?.id.to_string());
            }
            control::apply(session, &whole_ids, Control::Cancel, format).await
        }),
    }
}

fn book(wish: Wish, server: Server, format: Format) -> Result<ExitCode> {
    let profile = job_files::profile()?;
    let description = wish.into_description(&profile)?;
    server.session_with(&profile, async |session| {
        let signed = session.sign(description, &session.sites(&profile).await?)?;
        let how = Follow { wait: true, ..Follow::default() };
        let mut follower = Follower::new(&session.client, signed.job.clone(), how);
        let booked = session.attend(&signed, async |unwanted| {
            while let Some(update) = follower.next().await? {
                let Update::Status(job) = update else { continue };
                if job.state == JobState::Reserved && !unwanted.is_set() {
                    follower.progress.clear();
                    let window = or_blank(job.window.map(times::window));
                    note(format!("reserved {} {window}", shares(&job)));
                    return format.print(&job, || &job.id).map(|()| ExitCode::SUCCESS);
                } else if job.state.is_final() {
                    return Err(failure(format!("nothing is booked: {}", jobs::summary(&job))));
                }
                follower.progress.show(&job);
            }
            bail!("the server did not say what became of reservation {}", signed.job)
        });
        booked.await
    })
}

fn table(reservations: &[JobStatus]) -> impl Display + use<> {
    let row = |job: &JobStatus| {
        [
            job.id.to_string(),
            or_blank(job.name.as_ref()),
            job.state.to_string(),
            or_blank(job.window.map(|window| times::local(window.start))),
            or_blank(job.window.map(|window| window.end - window.start)),
            shares(job),
        ]
    };
    Table::new(["ID", "NAME", "STATE", "FROM", "FOR", "PROCESSES"], reservations.iter().map(row))
}

/// Such as `north=16 south=8`.
fn shares(job: &JobStatus) -> String {
    let placed = job.subjobs.iter().filter_map(|part| Some((part.site.as_ref()?, part.count)));
    placed.map(|(site, count)| format!("{site}={count}")).collect::<Vec<_>>().join(" ")
}
