//! NorduGrid ARC CE with its fork back end, through its REST interface. Needs root.

use std::fs;
use std::time::Duration;

use nix::sys::prctl::set_child_subreaper;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Certificate, Client, Identity, RequestBuilder};
use serde_json::Value;
use tokio::time::sleep;

use super::Sandbox;
use super::peer::Peer;
use crate::Result;

/// ARC tells of no end by itself. Asking more often takes its time from the jobs.
const ASK_EVERY: Duration = Duration::from_millis(50);

pub struct ArcCe {
    client: Client,
    jobs: String,
}

impl ArcCe {
    pub async fn start(sandbox: &Sandbox) -> Result<Self> {
        let peer = Peer::start("arc", sandbox).await?;
        let read = |name| -> Result<_> { Ok(fs::read(peer.variable(name)?)?) };
        let user = Identity::from_pkcs8_pem(&read("X509_USER_CERT")?, &read("X509_USER_KEY")?)?;
        let authority = Certificate::from_pem(&read("ARC_CA")?)?;
        let client = Client::builder().no_proxy().identity(user).tls_certs_only([authority]);
        // ARC's jobs detach, and it takes one for running until somebody has collected it.
        set_child_subreaper(false)?;
        Ok(Self { client: client.build()?, jobs: format!("{}/jobs", peer.variable("ARC_REST")?) })
    }

    /// Submits `/bin/true`.
    pub async fn submit(&self) -> Result {
        let request = self.client.post(format!("{}?action=new", self.jobs));
        let request = request.header(CONTENT_TYPE, "application/rsl");
        match jobs_in(request.body("&(executable=\"/bin/true\")")).await?.as_slice() {
            [job] if job["status-code"] == "201" => Ok(()),
            other => Err(format!("ARC did not take the job: {other:?}").into()),
        }
    }

    /// Waits until so many jobs have succeeded since its start.
    pub async fn finish(&self, count: usize) -> Result {
        loop {
            let url = format!("{}?state=FINISHED,FAILED,KILLED", self.jobs);
            let ended = jobs_in(self.client.get(url)).await?;
            if let Some(job) = ended.iter().find(|job| job["state"] != "FINISHED") {
                return Err(format!("a job of ARC's failed: {job}").into());
            }
            if ended.len() >= count {
                return Ok(());
            }
            sleep(ASK_EVERY.max(Duration::from_millis(count as u64))).await;
        }
    }
}

impl Drop for ArcCe {
    fn drop(&mut self) {
        let _ = set_child_subreaper(true);
    }
}

/// No job is an empty answer, and one job is not a list.
async fn jobs_in(request: RequestBuilder) -> Result<Vec<Value>> {
    let answer = request.header(ACCEPT, "application/json").send().await?.error_for_status()?;
    let answer = answer.bytes().await?;
    if answer.is_empty() {
        return Ok(vec![]);
    }
    Ok(match serde_json::from_slice::<Value>(&answer)?["job"].take() {
        Value::Null => vec![],
        Value::Array(jobs) => jobs,
        job => vec![job],
    })
}
