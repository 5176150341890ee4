//! Plain `downbeat demo`: one job on a grid that lasts only as long.

pub mod pi;
mod timeline;

use std::f64::consts::PI;
use std::process::ExitCode;

use downbeat_api::{Client, Follow};
use downbeat_schemas::{
    Command, Description, JobId, JobState, JobStatus, Mandate, Moment, Span, Stream, Subjob, Update,
};
use miette::{IntoDiagnostic, Result, bail, ensure};
use pi::Finding;
use serde::Serialize;

use super::grid::{Grid, SiteSpec, User};
use crate::client::{Follower, Interrupts, persist};
use crate::terminal::{Format, failure, jobs, note};

const PARTS: [&str; 3] = ["strings", "winds", "brass"];
/// Of a part. Each site has as many cores, so the broker must use all three.
const PROCESSES: u32 = 2;
const TOLERANCE: f64 = 1e-9;
/// What a shell reports for a command that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

#[derive(Serialize)]
struct Performance {
    job: JobStatus,
    /// By rank.
    processes: Vec<Finding>,
    pi: f64,
    /// From the first process's first reading of the clock to the last one's.
    spread_ms: f64,
}

pub async fn run(format: Format) -> Result<ExitCode> {
    let mut interrupts = Interrupts::catch().into_diagnostic()?;
    let directory =
        tempfile::Builder::new().prefix("downbeat-demo-").tempdir().into_diagnostic()?;
    let grid = Grid::create(directory.path())?;
    let performance = tokio::select! {
        performance = perform(&grid) => Some(performance),
        () = interrupts.any() => None,
    };
    // Its only batch system is `fork`, so nothing of it exists but processes and the directory.
    grid.stop_processes().await;
    let Some(performance) = performance.transpose()? else { return Ok(INTERRUPTED.into()) };
    format.print(&performance, || timeline::draw(&performance))?;
    Ok(ExitCode::SUCCESS)
}

async fn perform(grid: &Grid) -> Result<Performance> {
    note("starting a CA, a broker and three sites");
    grid.up(&SiteSpec::compass(PROCESSES)).await?;
    let (user, client) = grid.log_in().await?;
    note("submitting one signed job of three parts");
    let (job, printed) = follow(&client, submit(&user, &client).await?).await?;
    ensure!(job.state == JobState::Done, "job {}", jobs::summary(&job));
    let findings = serde_json::Deserializer::from_slice(&printed).into_iter();
    review(job, findings.collect::<Result<_, _>>().into_diagnostic()?)
}

async fn submit(user: &User, client: &Client) -> Result<JobId> {
    let program = std::env::current_exe().into_diagnostic()?;
    let command = Command::Program(vec![program.as_os_str().into(), "demo".into(), "pi".into()]);
    let part = |name: &str| {
        let name = name.parse().into_diagnostic()?;
        Ok(Subjob { count: PROCESSES, ..Subjob::new(name, command.clone()) })
    };
    let description = Description {
        name: Some("pi".into()),
        walltime: Some(Span::from_minutes(1)),
        ..Description::new(PARTS.into_iter().map(part).collect::<Result<_>>()?)
    };
    let sites = client.sites().await.map_err(failure)?;
    let mandate = Mandate {
        job: JobId::from_random(downbeat_identity::random()),
        revision: 1,
        step: None,
        attestation: None,
        server: client.server().clone(),
        sites: sites.into_iter().filter_map(|site| Some((site.name, site.subject?))).collect(),
        signed: Moment::now(),
        expires: user.proxy.expires(),
        description,
    };
    let envelope = downbeat_identity::sign(&mandate, &user.proxy).map_err(failure)?;
    persist(async || client.submit(&envelope).await).await.map_err(failure)?;
    Ok(mandate.job)
}

/// The job's final status, and its standard output.
async fn follow(client: &Client, job: JobId) -> Result<(JobStatus, Vec<u8>)> {
    let mut follower =
        Follower::new(client, job, Follow { wait: true, output: true, ..Follow::default() });
    let mut printed = vec![];
    while let Some(update) = follower.next().await? {
        match update {
            Update::Status(job) if job.state.is_final() => return Ok((*job, printed)),
            Update::Status(job) => follower.progress.show(&job),
            Update::Output { output, .. } => match output.stream {
                Stream::Stdout => printed.extend(output.data.0),
                Stream::Stderr => follower.progress.note(String::from_utf8_lossy(&output.data.0)),
            },
        }
    }
    bail!("the broker did not say how the job ended")
}

/// No rank can know pi without the others' parts, so this proves that they exchanged them.
fn review(job: JobStatus, mut processes: Vec<Finding>) -> Result<Performance> {
    processes.sort_by_key(|process| process.rank);
    let expected = PARTS.len() as u32 * PROCESSES;
    let ranks: Vec<u32> = processes.iter().map(|process| process.rank).collect();
    ensure!(
        ranks.iter().copied().eq(0..expected),
        "of {expected} ranks, these answered: {ranks:?}"
    );
    for Finding { rank, sum, .. } in &processes {
        ensure!((sum - PI).abs() < TOLERANCE, "rank {rank} took {sum} for pi");
    }
    let starts = || processes.iter().map(|process| process.started);
    let spread = starts().max().unwrap_or_default() - starts().min().unwrap_or_default();
    Ok(Performance { job, pi: processes[0].sum, spread_ms: milliseconds(spread), processes })
}

fn milliseconds(span: Span) -> f64 {
    span.micros() as f64 / 1000.0
}
