//! The worker's side of the GRAM door: all that touches an account's files, or uses its proxy.
//!
//! Beyond a job's own directory, nothing is done for a job whose owner has delegated no proxy.

mod gass;
mod local;

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use downbeat_identity::{Credential, Peer};
use downbeat_schemas::agent::Secret;
use downbeat_schemas::gram::{Code, Failure};
use downbeat_schemas::{Blob, JobId, Moment, Stream};
use gass::Courier;
use serde::{Deserialize, Serialize};

use crate::admission::Gate;
use crate::disk::on_disk;

/// Proxies that are kept in memory, since reading one costs as much as a handshake.
const REMEMBERED: usize = 128;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Errand {
    Survey,
    /// Done in order, until one fails. The answer is the last one's.
    Chores(JobId, Vec<Chore>),
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Answer {
    Home(Home),
    Length(u64),
    Done,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Home {
    pub login: String,
    pub directory: PathBuf,
    pub jobs: PathBuf,
    /// Its release.
    pub kernel: String,
}

/// A deed, and the code that the client gets if it fails.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Chore {
    deed: Deed,
    code: Code,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Deed {
    /// A proxy, in PEM.
    Keep(Secret),
    Forget {
        keeps_output: bool,
    },
    /// Deletes the output that was kept of this job.
    Clean(JobId),
    /// Answers with the length of that output.
    Measure(JobId, Stream),
    MakeDirectory(PathBuf),
    /// Makes the file if there is none.
    Append(PathBuf, String),
    Copy {
        from: PathBuf,
        to: PathBuf,
    },
    Remove(PathBuf),
    RemoveDirectory(PathBuf),
    RequireDirectory(PathBuf),
    RequireFile(PathBuf),
    RequireRunnable(PathBuf),
    Download {
        url: String,
        file: PathBuf,
        is_program: bool,
    },
    /// Answers with the file's length.
    Upload {
        file: PathBuf,
        from: Start,
        url: String,
    },
    Print {
        url: String,
        data: Blob,
    },
    Call {
        url: String,
        message: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Start {
    Beginning,
    /// This many bytes have been sent before.
    After(u64),
    LastLines(u64),
}

impl Chore {
    pub fn new(deed: Deed, code: Code) -> Self {
        Self { deed, code }
    }

    pub fn keep(proxy: &Credential) -> Result<Self, Failure> {
        let pem = proxy.to_pem().map_err(|why| Code::DELEGATION.because(why))?;
        Ok(Self::new(Deed::Keep(Secret(Blob(pem))), Code::DELEGATION))
    }

    pub fn is_of_scratch(&self) -> bool {
        matches!(self.deed, Deed::RemoveDirectory(_))
    }

    pub fn is_transfer(&self) -> bool {
        matches!(self.deed, Deed::Download { .. } | Deed::Copy { .. })
    }
}

/// A job's private directory, which lies beside those of its parts.
#[derive(Clone)]
pub(crate) struct Locker(PathBuf);

impl Locker {
    pub fn of(jobs: &Path, job: &JobId) -> Self {
        Self(jobs.join(format!("{job}.gram")))
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn proxy(&self) -> PathBuf {
        self.file("x509_user_proxy")
    }

    pub fn output(&self, stream: Stream) -> PathBuf {
        self.file(if stream == Stream::Stdout { "stdout" } else { "stderr" })
    }
}

pub(crate) struct Runner {
    gate: Arc<Gate>,
    account: Option<String>,
    jobs: PathBuf,
    proxies: Mutex<HashMap<JobId, Credential>>,
}

impl Runner {
    pub fn new(gate: Arc<Gate>, account: Option<String>, jobs: PathBuf) -> Self {
        Self { gate, account, jobs, proxies: Mutex::default() }
    }

    pub async fn run(&self, errand: Errand) -> Result<Answer, Failure> {
        let Errand::Chores(job, chores) = errand else {
            return Ok(Answer::Home(local::home(self.account.as_deref(), &self.jobs)));
        };
        let mut answer = Answer::Done;
        for Chore { deed, code } in chores {
            // These codes say it all, and scripts may compare what clients print.
            let is_plain = matches!(
                code,
                Code::BAD_DIRECTORY
                    | Code::NO_SUCH_EXECUTABLE
                    | Code::NOT_EXECUTABLE
                    | Code::NO_SUCH_STDIN
            ) || matches!(deed, Deed::Append(..));
            answer = self.perform(&job, deed).await.map_err(|error| match error.kind() {
                _ if is_plain => code.into(),
                kind if gass::may_pass(kind) => Code::UNREACHABLE.because(error),
                _ => code.because(error),
            })?;
        }
        Ok(answer)
    }

    async fn perform(&self, job: &JobId, deed: Deed) -> io::Result<Answer> {
        let locker = Locker::of(&self.jobs, job);
        match deed {
            Deed::Keep(Secret(pem)) => {
                let proxy = self.vet(&pem.0)?;
                let copy = proxy.clone();
                on_disk(move || local::keep(&locker, &copy)).await?;
                self.remember(job, proxy);
            }
            Deed::Forget { keeps_output } => {
                self.proxies().remove(job);
                on_disk(move || local::forget(&locker, keeps_output)).await?;
            }
            Deed::Clean(other) => {
                let locker = Locker::of(&self.jobs, &other);
                on_disk(move || local::clean(&locker)).await?;
            }
            Deed::Measure(other, stream) => {
                let file = Locker::of(&self.jobs, &other).output(stream);
                return on_disk(move || Ok(Answer::Length(file.metadata()?.len()))).await;
            }
            Deed::Download { url, file, is_program } => {
                self.courier(job).await?.download(&url, &file, is_program).await?;
            }
            Deed::Upload { file, from, url } => {
                let courier = self.courier(job).await?;
                let range = on_disk(move || local::range(&file, from)).await?;
                let length = range.1.end;
                if from == Start::Beginning || !range.1.is_empty() {
                    courier.upload(&url, range).await?;
                }
                return Ok(Answer::Length(length));
            }
            Deed::Print { url, data } => self.courier(job).await?.print(&url, data.0).await?,
            Deed::Call { url, message } => self.courier(job).await?.call(&url, message).await?,
            deed => {
                self.courier(job).await?;
                on_disk(move || local::perform(deed)).await?;
            }
        }
        Ok(Answer::Done)
    }

    /// The user who has delegated a proxy for this job, while that proxy is valid.
    pub async fn delegator(&self, job: &JobId) -> Option<Peer> {
        let Courier { proxy, trust } = self.courier(job).await.ok()?;
        trust.verify(proxy.chain(), Moment::now()).ok()
    }

    /// Takes only a trusted proxy of one of this account's own users.
    fn vet(&self, pem: &[u8]) -> io::Result<Credential> {
        let proxy = Credential::from_pem(pem).map_err(io::Error::other)?;
        // The daemon sees the chain of everybody who calls, or signs a job.
        if !proxy.proves_its_key() {
            return Err(io::Error::other("the proxy's key is not that of its certificate"));
        }
        let user =
            self.gate.trust().verify(proxy.chain(), Moment::now()).map_err(io::Error::other)?;
        match self.gate.admit_user(&user.subject, &user.groups).map_err(io::Error::other)?
            == self.account
        {
            true => Ok(proxy),
            false => Err(io::Error::other(format!("{} has another account", user.subject))),
        }
    }

    async fn courier(&self, job: &JobId) -> io::Result<Courier> {
        let known = self.proxies().get(job).cloned();
        let proxy = match known {
            Some(proxy) => proxy,
            None => {
                let file = Locker::of(&self.jobs, job).proxy();
                let load = move || Credential::load(&file, &file).map_err(io::Error::other);
                let proxy = on_disk(load).await?;
                self.remember(job, proxy.clone());
                proxy
            }
        };
        Ok(Courier { proxy, trust: self.gate.trust() })
    }

    fn remember(&self, job: &JobId, proxy: Credential) {
        let mut proxies = self.proxies();
        if proxies.len() >= REMEMBERED {
            proxies.clear();
        }
        proxies.insert(job.clone(), proxy);
    }

    fn proxies(&self) -> MutexGuard<'_, HashMap<JobId, Credential>> {
        self.proxies.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
