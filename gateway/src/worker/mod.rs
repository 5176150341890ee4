//! Everything that touches an account's files or runs its batch commands.
//!
//! In multi-user mode a worker is a process of that account, and takes nothing from the daemon on
//! trust: what it runs comes from the signed job, and from files that only root can change.

pub(crate) mod errands;
pub(crate) mod files;
mod job_directory;
mod messages;
mod pool;
mod program;
mod serve;

use std::path::PathBuf;
use std::sync::Arc;

use downbeat_identity::Rejection;
use downbeat_schemas::Needs;
use downbeat_schemas::agent::{ArrayOrders, Orders};
use downbeat_schemas::array::Array;
use downbeat_schemas::batch::{
    BatchError, BatchId, BatchRequest, ReservationRequest, Reserving, Tag,
};
use downbeat_schemas::link::{Purpose, Window};
use downbeat_site_adapters::{Adapter, not_started};
use errands::Runner;
use job_directory::JobDirectory;
pub(crate) use job_directory::PartName;
pub use job_directory::make_private;
pub(crate) use messages::{Booking, Reply, Request, Submission};
pub(crate) use pool::Workers;
pub use serve::serve_account;

use crate::admission::{Admitted, Gate, Refusal};
use crate::disk::{on_disk, own_name};
use crate::error::cannot;
use crate::{Config, StartError};

pub(crate) struct Worker {
    config: Arc<Config>,
    gate: Arc<Gate>,
    /// `None` in personal mode.
    account: Option<String>,
    adapter: Arc<dyn Adapter>,
    jobs: PathBuf,
    this_program: PathBuf,
    gram: Runner,
}

impl Worker {
    pub fn new(
        config: Arc<Config>,
        gate: Arc<Gate>,
        account: Option<String>,
    ) -> Result<Self, StartError> {
        let jobs = config.jobs_directory(account.as_deref())?;
        let this_program = std::env::current_exe().map_err(cannot("find this program"))?;
        let gram = Runner::new(gate.clone(), account.clone(), jobs.clone());
        Ok(Self { adapter: config.batch.open()?, config, gate, account, jobs, this_program, gram })
    }

    pub async fn handle(&self, request: Request) -> Result<Reply, BatchError> {
        match request {
            Request::Submit(submission) => {
                let admitted = self.gate.admit_start(
                    &submission.sender,
                    &submission.placement,
                    submission.arrived,
                );
                let admitted = admitted.map_err(|refusal| match refusal {
                    Refusal::Doubt(why) => BatchError::Retry(why),
                    refusal => BatchError::Refused(refusal.to_string()),
                })?;
                let queue = admitted.needs.queue.as_ref().unwrap_or(&submission.booking.queue);
                if !self.gate.config().is_open_to(queue, &admitted.groups) {
                    return Err(BatchError::Refused(Refusal::Queue(queue.clone()).to_string()));
                }
                self.check_delegation(&admitted).await?;
                match submission.placement.share.purpose {
                    Purpose::Reserve(window) => self.reserve(*submission, admitted, window).await,
                    _ => self.submit(*submission, admitted).await.map(Reply::Submitted),
                }
            }
            Request::Gram(errand) if self.config.has_gram() => {
                Ok(Reply::Gram(self.gram.run(errand).await))
            }
            Request::Gram(_) => Err(BatchError::Refused("this site has GRAM off".into())),
            Request::FindReservation(tag) => {
                self.adapter.find_reservation(&tag).await.map(Reply::Found)
            }
            Request::Unreserve(it) => self.adapter.unreserve(&it).await.map(|()| Reply::Done),
            Request::Find { tag, since } => self.adapter.find(&tag, since).await.map(Reply::Found),
            Request::Poll(jobs) => self.adapter.status(&jobs).await.map(Reply::Polled),
            Request::Act(job, action) => self.adapter.act(&job, action).await.map(|()| Reply::Done),
            Request::Collect(name, positions) => {
                let directory = JobDirectory::new(&self.jobs, &name);
                let collect =
                    move || Ok((directory.read_journals(&positions)?, directory.last_words()));
                let (entries, log) = on_disk(collect).await.map_err(later)?;
                Ok(Reply::Collected { entries, log })
            }
            Request::Clean(name) => {
                let directory = JobDirectory::new(&self.jobs, &name);
                on_disk(move || directory.remove()).await.map_err(later)?;
                Ok(Reply::Done)
            }
        }
    }

    async fn reserve(
        &self,
        submission: Submission,
        admitted: Admitted,
        window: Window,
    ) -> Result<Reply, BatchError> {
        self.check_account(self.config.reserver_for(admitted.account.as_ref()), &admitted)?;
        let user = admitted.account.or_else(own_name);
        let directory = JobDirectory::new(&self.jobs, &submission.name);
        let request = ReservationRequest {
            tag: Tag::new(submission.name.placement),
            needs: Needs {
                queue: admitted.needs.queue.clone().or(Some(submission.booking.queue)),
                ..admitted.needs
            },
            window,
            user: user.ok_or_else(|| BatchError::Refused("this account has no name".into()))?,
            project: admitted.subjob.project,
            directory: directory.path().into(),
        };
        on_disk(move || directory.make()).await.map_err(|why| self.unwritable(why))?;
        Ok(match self.adapter.reserve(&request).await? {
            Reserving::Made(id) => Reply::Submitted(id),
            Reserving::Busy { earliest } => Reply::Busy(earliest),
        })
    }

    fn needs_delegation(&self, Admitted { owner, groups, mandate, .. }: &Admitted) -> bool {
        let is_own_word = mandate.attestation.is_some() && mandate.server == *self.gate.subject();
        is_own_word && self.config.needs_delegation(&mandate.server, owner, groups)
    }

    /// The daemon's word for a GRAM user counts only beside that user's proxy for the job.
    async fn check_delegation(&self, admitted: &Admitted) -> Result<(), BatchError> {
        let Admitted { owner, groups, mandate, .. } = admitted;
        if !self.needs_delegation(admitted) {
            return Ok(());
        }
        let delegator = self.gram.delegator(&mandate.job).await.filter(|it| it.subject == *owner);
        if delegator.is_some_and(|it| groups.iter().all(|group| it.groups.contains(group))) {
            return Ok(());
        }
        let (attester, user) = (mandate.server.clone(), owner.clone());
        let why = Rejection::UnlistedAttester { attester, user };
        Err(BatchError::Refused(format!("{why}, and the job has no valid proxy from GRAM")))
    }

    fn check_account(
        &self,
        expected: Option<String>,
        admitted: &Admitted,
    ) -> Result<(), BatchError> {
        let remapped = || {
            BatchError::Refused(format!("{} is no longer mapped to this account", admitted.owner))
        };
        (expected == self.account).then_some(()).ok_or_else(remapped)
    }

    fn unwritable(&self, why: std::io::Error) -> BatchError {
        not_started(&format!("cannot write to {}", self.jobs.display()), &why)
    }

    async fn submit(
        &self,
        submission: Submission,
        admitted: Admitted,
    ) -> Result<BatchId, BatchError> {
        let Submission { name, booking, slots, gatekeeper, secret, .. } = submission;
        self.check_account(admitted.account.clone(), &admitted)?;
        let config = self.gate.config();
        let queue = admitted.needs.queue.clone().unwrap_or(booking.queue);
        let agent = config.agent_for(&queue).unwrap_or(&self.this_program);
        let directory = JobDirectory::new(&self.jobs, &name);
        let command = [agent, "agent".as_ref(), directory.path()];
        let request = BatchRequest {
            tag: Tag::new(name.placement.clone()),
            needs: Needs { queue: Some(queue), ..admitted.needs },
            walltime: booking.limit,
            project: admitted.subjob.project.clone(),
            qos: admitted.qos,
            reservation: booking.reservation.or(admitted
                .subjob
                .batch_reservation
                .clone()
                .map(BatchId)),
            native: admitted.subjob.native.clone(),
            directory: directory.path().into(),
            command: command.map(|word| word.to_string_lossy().into()).into(),
        };
        let usual = config.default_walltime.min(booking.walltime / 2);
        let walltime = admitted.subjob.walltime.unwrap_or(usual);
        let job = &admitted.mandate.description;
        let array = job.array.clone().zip(job.subjobs.first()).map(|(array, task)| ArrayOrders {
            array,
            walltime,
            processes: task.ranks(task.count),
            outputs: task.outputs.clone(),
        });
        let web = self.config.files.web_for_agent(&admitted.subjob);
        let orders = Orders {
            mpi: admitted.mandate.description.mpi,
            connected: admitted.mandate.description.needs_direct_paths(),
            live: program::connection(&admitted.mandate.description, &config),
            job: admitted.mandate.job,
            site: self.config.name.clone(),
            placement: name.placement,
            walltime: match &array {
                Some(_) => booking.walltime.min(Array::longest_allocation(walltime)),
                None => admitted.subjob.walltime.unwrap_or(booking.walltime),
            },
            array,
            subjob: program::as_run_here(admitted.subjob, &config),
            hold: booking.hold,
            shell: self.config.batch.shell().into(),
            node_access: self.adapter.node_access(),
            peer_command: self.adapter.peer_command(&request),
            slots,
            web,
            gatekeeper,
            secret,
        };
        on_disk(move || directory.create(&orders)).await.map_err(|why| self.unwritable(why))?;
        self.adapter.submit(&request).await
    }
}

fn later(error: std::io::Error) -> BatchError {
    BatchError::Retry(error.to_string())
}
