//! What the commands that talk to a server share.

mod attend;
mod contacts;
mod follow;
mod input;
mod inputs;
mod interrupts;
mod live;
mod receipts;
mod relay;
mod reservations;
mod results;
mod retry;
mod returned;
mod shell;
mod signing;
mod sites;
mod stream;
mod transfer;

use std::process::ExitCode;
use std::sync::Arc;

pub use attend::Unwanted;
use downbeat_api::{Addresses, Client, JobQuery};
use downbeat_identity::{Proof, Trust};
use downbeat_schemas::jobfile::Profile;
use downbeat_schemas::{Description, JobId, JobState, JobStatus};
pub use follow::Follower;
pub use input::has_input;
pub use inputs::{Inputs, base_of};
pub use interrupts::Interrupts;
pub use live::{Parting, forward_input};
use miette::{IntoDiagnostic, Result, ensure, miette};
pub use relay::Relay;
pub use results::{Fetched, Terms};
pub use retry::persist;
pub use shell::join_terminal;
pub use signing::Signed;
pub use stream::stream;

use crate::job_files;
use crate::terminal::{Format, failure};

#[derive(clap::Args)]
pub struct Server {
    /// The broker or gatekeeper; commas between several addresses of one [default: `url` in your profile]
    #[arg(long, env = "DOWNBEAT_URL", hide_env_values = true)]
    url: Option<String>,
}

/// Whom a command asks, and how it prints the answer.
#[derive(clap::Args)]
pub struct Inquiry {
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    format: Format,
}

impl Inquiry {
    pub fn session<T>(self, command: impl AsyncFnOnce(&Session, Format) -> Result<T>) -> Result<T> {
        self.server.session(async |session| command(session, self.format).await)
    }
}

/// A user, connected to a server.
pub struct Session {
    pub client: Client,
    proof: Proof,
    trust: Arc<Trust>,
}

impl Server {
    /// Connects, and runs `command` on this thread.
    pub fn session<T>(self, command: impl AsyncFnOnce(&Session) -> Result<T>) -> Result<T> {
        self.session_with(&job_files::profile()?, command)
    }

    /// The same, for a command that has read the profile already.
    pub fn session_with<T>(
        self,
        profile: &Profile,
        command: impl AsyncFnOnce(&Session) -> Result<T>,
    ) -> Result<T> {
        let url = self.url(profile)?;
        block_on(async { command(&Session::open(&url).await?).await })
    }

    pub fn url(&self, profile: &Profile) -> Result<Addresses> {
        let url = self.url.as_ref().filter(|url| !url.is_empty()).or(profile.url.as_ref());
        let url = url.ok_or_else(|| {
            miette!(
                help = "`downbeat demo up --dir grid` starts a grid to try",
                "no server is named; give --url, set DOWNBEAT_URL, or put `url:` in your profile"
            )
        })?;
        url.parse().map_err(failure)
    }
}

pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().into_diagnostic()?;
    let result = runtime.block_on(work);
    // A write to a pipe that nobody reads must not keep the user from leaving.
    runtime.shutdown_background();
    result
}

impl Session {
    async fn open(url: &Addresses) -> Result<Self> {
        let proof = Proof::find().map_err(failure)?;
        let trust = Arc::new(Trust::open(&Trust::default_directory()).map_err(failure)?);
        let client = Client::connect_by(url, &proof, trust.clone()).await;
        Ok(Self { client: client.map_err(failure)?, proof, trust })
    }

    /// The job that an id, a prefix or `last` stands for at present.
    pub async fn job(&self, id: &str) -> Result<JobStatus> {
        let job = persist(async || self.client.status(id).await).await.map_err(failure)?;
        let (asked, got) = (id.to_ascii_lowercase(), job.id.as_str());
        ensure!(asked == "last" || got.starts_with(&asked), "the server sent job {got} for {id}");
        Ok(job)
    }

    /// A job's description, unchecked: nothing may be signed on the strength of it.
    pub async fn as_the_server_has_it(&self, id: &JobId) -> Result<Description> {
        let envelope = self.client.envelope(id.as_str()).await.map_err(failure)?;
        Ok(envelope.unverified_mandate().map_err(failure)?.description)
    }

    pub async fn resolve(&self, ids: &[String]) -> Result<Vec<JobStatus>> {
        let mut jobs = vec![];
        for id in ids {
            jobs.push(self.job(id).await?);
        }
        Ok(jobs)
    }

    /// Up to `most` of the user's jobs, newest first.
    pub async fn jobs(&self, filter: &JobQuery, most: u32) -> Result<Vec<JobStatus>> {
        let (mut jobs, mut wanted) = (Vec::<JobStatus>::new(), most);
        while wanted > 0 {
            let size = wanted.min(JobQuery::MOST);
            let before = jobs.last().map(|job| job.id.to_string());
            let query = JobQuery { limit: Some(size), before, ..filter.clone() };
            let page = self.client.jobs(&query).await.map_err(failure)?;
            wanted = if page.len() < size as usize { 0 } else { wanted - size };
            jobs.extend(page);
        }
        Ok(jobs)
    }
}

pub fn is_unstarted(job: &JobStatus) -> bool {
    use JobState::{Booking, Held, Queued, Reserved, Waiting};
    matches!(job.state, Waiting | Held | Booking | Reserved | Queued)
}

/// How a command exits that acts on several jobs, and goes on when one fails.
pub fn exit_code(all_succeeded: bool) -> ExitCode {
    if all_succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// How a command exits that stands in for a job.
fn exit_like(job: &JobStatus) -> ExitCode {
    job.exit_code.unwrap_or((job.state != JobState::Done).into()).into()
}
