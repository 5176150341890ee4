//! Somebody who uses one server, through its API or the commands.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use downbeat_api::{Client, Follow, ServerUrl};
use downbeat_identity::{Credential, Trust, random, sign};
use downbeat_schemas::jobfile::{self, Clock, Profile};
use downbeat_schemas::{
    Envelope, JobId, JobState, JobStatus, Mandate, Moment, SiteName, Subject, Update,
};
use serde_json::{Value, json};
use tokio::process::Command;

use super::{output, rate, until};
use crate::Result;

/// What the commands need.
#[derive(Clone)]
pub(super) struct Login {
    pub program: PathBuf,
    pub home: PathBuf,
    pub proxy: PathBuf,
    pub trust: PathBuf,
    pub url: ServerUrl,
}

pub struct User {
    pub client: Client,
    login: Login,
    credential: Credential,
    sites: BTreeMap<SiteName, Subject>,
}

impl Login {
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.env_clear().current_dir(&self.home).env("HOME", &self.home);
        command.env("X509_USER_PROXY", &self.proxy).env("X509_CERT_DIR", &self.trust);
        command.env("DOWNBEAT_URL", self.url.to_string()).stdin(std::process::Stdio::null());
        command
    }

    /// Returns once the server is in touch with all its sites.
    pub async fn connect(self) -> Result<User> {
        let credential = Credential::load(&self.proxy, &self.proxy)?;
        let trust = Arc::new(Trust::open(&self.trust)?);
        let client =
            until(async || Ok(Client::connect(&self.url, &credential, trust.clone()).await?));
        let client = client.await?;
        let sites = until(async || {
            let listed = client.sites().await?.into_iter();
            listed
                .map(|site| match (site.subject, site.view, site.unreachable) {
                    (Some(subject), Some(_), None) => Ok((site.name, subject)),
                    (.., why) => Err(format!("{}: {}", site.name, why.unwrap_or_default()).into()),
                })
                .collect()
        });
        Ok(User { sites: sites.await?, client, login: self, credential })
    }
}

impl User {
    pub fn command(&self) -> Command {
        self.login.command()
    }

    pub fn credential(&self) -> &Credential {
        &self.credential
    }

    pub(super) fn trust_directory(&self) -> &Path {
        &self.login.trust
    }

    /// Runs a command that must succeed, and gives what it printed.
    pub async fn downbeat(&self, arguments: &[&str]) -> Result<String> {
        output(self.login.command().args(arguments)).await
    }

    /// Signs a new job, and hands it over.
    pub async fn submit(&self, description: &Value) -> Result<JobStatus> {
        Ok(self.client.submit(&self.sign(description)?).await?)
    }

    pub fn sign(&self, description: &Value) -> Result<Envelope> {
        let now = Moment::now();
        let job = jobfile::read(&description.to_string(), &Profile::default(), &Clock::utc(now))?;
        // As the commands do.
        let mut sites = self.sites.clone();
        sites.retain(|site, _| {
            job.parts().any(|part| part.subjobs.iter().any(|subjob| part.allows(subjob, site)))
        });
        let mandate = Mandate {
            job: JobId::made_at(now, random()),
            revision: 1,
            step: None,
            attestation: None,
            server: self.client.server().clone(),
            sites,
            signed: now,
            expires: self.credential.expires(),
            description: job,
        };
        Ok(sign(&mandate, &self.credential)?)
    }

    /// Submits `/bin/true`.
    pub async fn submit_trivial(&self, site: &str) -> Result<JobId> {
        Ok(self.submit(&trivial(site)).await?.id)
    }

    /// Jobs a second that the server takes, of those that were signed beforehand.
    pub async fn acceptance_rate(&self, site: &str, jobs: usize) -> Result<f64> {
        let signed = (0..jobs).map(|_| self.sign(&trivial(site))).collect::<Result<Vec<_>>>()?;
        rate(jobs, async |index| Ok(self.client.submit(&signed[index]).await?)).await
    }

    /// Submits `/bin/true`, and waits for its end.
    pub async fn run_trivial(&self, site: &str) -> Result {
        self.finish(&self.submit_trivial(site).await?).await.map(drop)
    }

    /// Waits for a job that must succeed, and gives what it printed.
    pub async fn finish(&self, job: &JobId) -> Result<String> {
        let how = Follow { wait: true, output: true, ..Follow::default() };
        let mut updates = self.client.follow(job.as_str(), &how).await?;
        let (mut printed, mut last) = (vec![], None);
        while let Some(update) = updates.next().await? {
            match update {
                Update::Output { output, .. } => printed.extend_from_slice(&output.data.0),
                Update::Status(status) => last = Some(status),
            }
        }
        expect(&*last.ok_or("the job's updates were cut")?, JobState::Done)?;
        Ok(String::from_utf8(printed)?)
    }

    pub async fn check_state(&self, job: &JobId, state: JobState) -> Result {
        expect(&self.client.status(job.as_str()).await?, state)
    }

    /// Runs one process that holds so many cores, until it is cancelled.
    pub async fn fill(&self, site: &str, cores: usize) -> Result {
        let job = json!({"command": ["/bin/sleep", "1h"], "site": site, "cores": cores});
        let job = self.submit(&job).await?.id;
        until(async || self.check_state(&job, JobState::Running).await).await
    }

    /// Runs processes that hold a core each, until they are cancelled.
    pub async fn occupy(&self, site: &str, count: usize) -> Result<JobId> {
        let job = json!({"command": ["/bin/sleep", "1h"], "site": site, "count": count});
        let job = self.submit(&job).await?.id;
        until(async || self.check_state(&job, JobState::Running).await).await?;
        Ok(job)
    }
}

fn trivial(site: &str) -> Value {
    json!({"command": ["/bin/true"], "site": site})
}

fn expect(job: &JobStatus, wanted: JobState) -> Result {
    let JobStatus { id, state, reason, .. } = job;
    if *state != wanted {
        let reason = reason.as_deref().unwrap_or_default();
        return Err(format!("job {id} is {state}, not {wanted}: {reason}").into());
    }
    Ok(())
}
