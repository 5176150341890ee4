use std::path::PathBuf;
use std::process::ExitCode;

use downbeat_schemas::JobState;
use miette::{Result, WrapErr, bail};
use serde_json::json;

use crate::additions::Additions;
use crate::client::{Inputs, Server, Session, Signed, Terms, base_of, exit_code};
use crate::job_files;
use crate::requests::Requests;
use crate::terminal::{Format, escaped, failure, jobs, note, note_end, planning};

/// Sign and submit job files, and print their ids
///
/// Each file is a job of its own. Nothing is sent unless all of them are valid. An option
/// overrules what the files say, for every subjob.
#[derive(clap::Args)]
pub struct Args {
    /// Job files in YAML, JSON or RSL, batch scripts, or `-` for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Wait for the jobs to end, fetch their outputs and logs, and exit with 0 only if all are done
    #[arg(long)]
    wait: bool,
    /// Where --wait puts them; each of several jobs gets a directory there, named by its id
    #[arg(long, value_name = "DIR", default_value = ".", requires = "wait")]
    to: PathBuf,
    /// Submit nothing: say where and when each job would start, or why it would be refused
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    #[command(flatten)]
    requests: Requests,
    #[command(flatten)]
    additions: Additions,
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let profile = job_files::profile()?;
    let requests = args.requests;
    let mut drafts = vec![];
    for file in &args.files {
        if !job_files::is_stdin(file) && matches!(file.try_exists(), Ok(false)) {
            let file = escaped(file.display());
            bail!(help = "to run a command, use `downbeat run`", "there is no job file {file}");
        }
        let (mut draft, _) = job_files::draft_with(file, &profile, &args.additions)?;
        let name = escaped(file.display());
        draft.contacts.retain(|_| requests.site.is_none());
        draft.may_drop_queue &= requests.queue.is_none();
        requests.apply(&mut draft.description, None).wrap_err(name.clone())?;
        let inputs = Inputs::find(&mut draft.description, base_of(file)).wrap_err(name.clone())?;
        drafts.push((name, draft, inputs));
    }
    args.server.session_with(&profile, async |session| {
        let sites = session.sites(&profile).await?;
        let mut signed = vec![];
        for (file, mut draft, inputs) in drafts {
            sites.drop_foreign_queue(&mut draft);
            let mut description = session.complete(draft).await.wrap_err(file.clone())?;
            if args.dry_run {
                inputs.rehearse(&mut description).await.wrap_err(file.clone())?;
            } else {
                let sent = inputs.send(session, &mut description).await.wrap_err(file.clone())?;
                sent.iter().for_each(note);
            }
            signed.push((session.sign(description, &sites).wrap_err(file.clone())?, file));
        }
        if args.dry_run {
            return rehearse(session, &signed, args.format).await;
        }
        session.warn_if_short_lived();

        let accepted = hand_over(session, &signed, args.format).await?;
        let mut succeeded = accepted.len() == signed.len();
        if args.wait {
            for job in accepted {
                let target =
                    if signed.len() > 1 { args.to.join(job.job.as_str()) } else { args.to.clone() };
                let (job, fetched) =
                    session.fetch(&job.job, Terms::Signed(&job.envelope), &target, true).await?;
                succeeded &= fetched.tell(&target);
                note_end(&job);
                succeeded &= job.state == JobState::Done;
            }
        }
        Ok(exit_code(succeeded))
    })
}

/// Each job comes with the name of its file.
async fn rehearse(
    session: &Session,
    signed: &[(Signed, String)],
    format: Format,
) -> Result<ExitCode> {
    let mut succeeded = true;
    for (job, file) in signed {
        match session.client.dry_run(&job.envelope).await {
            Ok(told) => format.print(&told, || {
                format!(
                    "{}\n{}",
                    jobs::facts([("file", file.clone())]),
                    planning::explanation(&told)
                )
            })?,
            Err(error) if error.is_refusal() => {
                note(format!("{file} would be refused: {error}"));
                succeeded = false;
            }
            Err(error) => return Err(failure(error)),
        }
    }
    Ok(exit_code(succeeded))
}

/// Gives those that were accepted. A refusal does not keep the others back.
async fn hand_over<'a>(
    session: &Session,
    signed: &'a [(Signed, String)],
    format: Format,
) -> Result<Vec<&'a Signed>> {
    let mut accepted = vec![];
    for (index, (job, file)) in signed.iter().enumerate() {
        match session.submit(job).await {
            Ok(status) => {
                format.print(&json!({"id": status.id}), || &status.id)?;
                accepted.push(job);
            }
            Err(error) if error.is_refusal() => note(format!("{file} was refused: {error}")),
            Err(error) => {
                signed[index + 1..].iter().for_each(|(_, it)| note(format!("{it} was not sent")));
                return Err(failure(format!("{file}: {error}")));
            }
        }
    }
    Ok(accepted)
}
