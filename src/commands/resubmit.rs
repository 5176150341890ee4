use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::process::ExitCode;

use downbeat_schemas::array::Indices;
use downbeat_schemas::workflow::{Graph, Step, layers};
use downbeat_schemas::{Description, JobId, JobState, JobStatus, Moment};
use miette::{Result, ensure, miette};
use serde_json::json;

use crate::client::{Server, Session, Terms, base_of, exit_code};
use crate::job_files;
use crate::terminal::{Format, failure, note, note_end};

/// Submit a job that has ended again, and print the new id
///
/// A workflow goes on from where it stopped: its finished steps do not run again.
#[derive(clap::Args)]
pub struct Args {
    /// A job's id, a prefix of it, or `last`
    id: String,
    /// The mended workflow. Steps that it changes run again, and so do all after them
    file: Option<PathBuf>,
    /// Run a workflow's finished steps again too
    #[arg(long)]
    all: bool,
    /// Run only those tasks of an array that did not succeed
    #[arg(long, conflicts_with = "all")]
    failed: bool,
    /// Wait for the new job to end, and exit with 0 only if it is done
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let profile = job_files::profile()?;
    let mended = args.file.as_deref().map(|file| job_files::draft(file, &profile)).transpose()?;
    args.server.session_with(&profile, async |session| {
        let old = session.job(&args.id).await?;
        ensure!(old.state.is_final(), "job {} is {}; wait for it, or cancel it", old.id, old.state);
        let before = session.signed_before(&old).await?.description;
        ensure!(!before.interactive, "job {} took live input; start it as you did before", old.id);
        let sites = session.sites(&profile).await?;
        let mut description = match mended {
            Some(mut draft) => {
                sites.drop_foreign_queue(&mut draft);
                session.complete(draft).await?
            }
            None => without_past_deadlines(before.clone()),
        };
        if let Some(file) = &args.file {
            session.send_inputs(&mut description, base_of(file)).await?;
        }
        if args.failed && !description.is_workflow() {
            keep_failed(session, &old.id, &mut description).await?;
        }
        description.steps.iter_mut().for_each(|step| step.done_in = None);
        if description.is_workflow() && !args.all {
            let (kept, all) =
                (keep_done(&mut description.steps, &before.steps, &old)?, description.steps.len());
            ensure!(
                kept < all,
                "every step of job {} is done; give --all to run them again",
                old.id
            );
            note(format!("{kept} of {all} steps are done, and will not run again"));
        }
        let signed = session.sign(description, &sites)?;
        session.warn_if_short_lived();
        let job = session.submit(&signed).await.map_err(failure)?;
        args.format.print(&json!({"id": job.id}), || &job.id)?;
        if !args.wait {
            return Ok(ExitCode::SUCCESS);
        }
        let (job, fetched) =
            session.fetch(&job.id, Terms::Signed(&signed.envelope), ".".as_ref(), true).await?;
        let has_all = fetched.tell(".".as_ref());
        note_end(&job);
        Ok(exit_code(has_all && job.state == JobState::Done))
    })
}

fn without_past_deadlines(mut job: Description) -> Description {
    if job.deadline.take_if(|deadline| *deadline <= Moment::now()).is_some()
        && !job.subjobs.is_empty()
    {
        note("a `deadline` that has passed is left out");
    }
    for step in &mut job.steps {
        step.description = without_past_deadlines(std::mem::take(&mut step.description));
    }
    job
}

/// Marks the steps that `old` has done, unless they or any before them have changed, and counts them.
fn keep_done(steps: &mut [Step], earlier: &[Step], old: &JobStatus) -> Result<usize> {
    let (graph, mut is_same) = (Graph::of(steps).map_err(failure)?, vec![false; steps.len()]);
    let earlier: HashMap<_, _> =
        earlier.iter().zip(&old.steps).map(|(step, status)| (&step.name, (step, status))).collect();
    for index in layers(&graph.before).concat() {
        let Some((step, status)) = earlier.get(&steps[index].name) else { continue };
        let (now, then) = (&graph.before[index], HashSet::<_>::from_iter(&status.after));
        is_same[index] = work(&step.description) == work(&steps[index].description)
            && now.len() == then.len()
            && now.iter().all(|it| is_same[*it] && then.contains(&steps[*it].name));
        if is_same[index] && status.state == JobState::Done {
            steps[index].done_in = Some(step.done_in.as_ref().unwrap_or(&old.id).clone());
        }
    }
    Ok(steps.iter().filter(|step| step.done_in.is_some()).count())
}

/// Without what only says when, where and for how long it may run.
fn work(step: &Description) -> Description {
    let mut work = step.clone();
    (work.walltime, work.start_after, work.deadline, work.retries) = (None, None, None, 0);
    work.sites.clear();
    work.subjobs.iter_mut().for_each(|it| (it.walltime, it.memory, it.site) = (None, None, None));
    work
}

/// Narrows `job`, which ran as `id`, to the tasks that did not succeed there.
async fn keep_failed(session: &Session, id: &JobId, job: &mut Description) -> Result<()> {
    let array =
        job.array.as_mut().ok_or_else(|| miette!("job {id} is no array; leave out --failed"))?;
    let (mut failed, mut after) = (vec![], None);
    loop {
        let page = session.client.failed_tasks(id.as_str(), after).await.map_err(failure)?;
        let Some(last) = page.last().map(|it| it.indices.last()).filter(|it| Some(*it) > after)
        else {
            break;
        };
        after = Some(last);
        failed.extend(page.into_iter().map(|it| it.indices));
    }
    ensure!(!failed.is_empty(), "no task of job {id} has failed");
    let failed = Indices::union(failed).map_err(failure)?;
    // The server's word decides what is signed, so it must not add a task.
    let is_within = array.range.as_ref().is_some_and(|range| range.covers(&failed));
    ensure!(is_within, "some of the failed tasks of job {id} are not in this array");
    note(format!("{} of {} tasks will run again", failed.count(), array.tasks()));
    array.range = Some(failed);
    Ok(())
}
