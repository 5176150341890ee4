use std::io::ErrorKind;
use std::process::ExitCode;

use downbeat_api::Follow;
use downbeat_schemas::{StepName, Stream, Update};
use miette::{bail, ensure};

use crate::client::{Follower, Relay, Server, persist};
use crate::terminal::{Format, failure};

/// Print what a job's processes wrote to standard output
#[derive(clap::Args)]
pub struct Args {
    /// A job's id, a prefix of it, or `last`
    id: String,
    /// Go on until the job ends
    #[arg(short, long)]
    follow: bool,
    /// Print their standard error instead
    #[arg(long)]
    stderr: bool,
    /// Only the process with this rank or, in an array, the task with this index
    #[arg(long, visible_alias = "task", value_name = "N")]
    rank: Option<u32>,
    /// Only this step of a workflow
    #[arg(long, value_name = "NAME")]
    step: Option<StepName>,
    /// Delete all that an ended job has printed, to make room in your quota
    #[arg(long, conflicts_with_all = ["follow", "stderr", "rank", "step"])]
    discard: bool,
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> miette::Result<ExitCode> {
    let stream = if args.stderr { Stream::Stderr } else { Stream::Stdout };
    let is_wanted = |update: &Update| {
        matches!(update, Update::Output { step, output, .. }
            if (args.step.is_none() || args.step == *step) && output.stream == stream && args.rank.is_none_or(|rank| rank == output.rank))
    };
    args.server.session(async |session| {
        let job = session.job(&args.id).await?;
        if args.discard {
            let discard = async || session.client.discard_output(job.id.as_str()).await;
            return persist(discard).await.map(|()| ExitCode::SUCCESS).map_err(failure);
        }
        let ranks: u64 = job.subjobs.iter().map(|part| u64::from(part.count)).sum();
        ensure!(
            job.array.is_some()
                || job.progress.is_some()
                || args.rank.is_none_or(|rank| u64::from(rank) < ranks),
            "job {} has no such rank; its ranks count from 0, and are below {ranks}",
            job.id
        );
        if let Some(name) = &args.step {
            let step = job.steps.iter().find(|step| step.name == *name);
            let Some(step) = step else { bail!("job {} has no step `{name}`", job.id) };
            if let Some(earlier) = &step.done_in {
                bail!("`{name}` was done in job {earlier}, which has its output");
            }
        }
        let how = Follow { wait: args.follow, output: true, ..Follow::default() };
        let mut follower = Follower::new(&session.client, job.id, how);
        let mut relay = Relay::new(args.format);
        while let Some(update) = follower.next().await? {
            if is_wanted(&update) {
                match relay.write(&update, Stream::Stdout).await {
                    Ok(()) => {}
                    Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
                    Err(error) => bail!("cannot write to standard output: {error}"),
                }
            }
        }
        Ok(ExitCode::SUCCESS)
    })
}
