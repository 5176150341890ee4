//! A job's time with the conductor.

use std::future::pending;
use std::time::Duration;

use downbeat_api::{ApiError, Follow, JobApi, Unsigned};
use downbeat_schemas::gram::{Code, Failure, State};
use downbeat_schemas::{Blob, Control, Description, JobStatus, Output, Update};
use futures_util::StreamExt;
use tokio::time::{Instant, sleep, sleep_until};

use super::Manager;
use super::states::{end_of, refusal, state_of};
use crate::gram::plan::stream_code;
use crate::worker::errands::{Chore, Deed};

/// GRAM5's fork jobs are never pending, so ours are said to be only if they really wait.
const FORK_PATIENCE: Duration = Duration::from_secs(2);
/// `globusrun -b` leaves once it hears of `PENDING`, so the batch system first has time to refuse.
const BATCH_PATIENCE: Duration = Duration::from_secs(30);
/// Pieces of output in one upload.
const BATCH: usize = 32;

/// Why each of the plan's taps is no longer fed, if it is not.
type Blockages = [Option<Failure>; 2];

impl Manager {
    pub(super) async fn run_job(&self, description: Description) -> Result<(), Failure> {
        let (conductor, peer, id) = (&self.door.conductor, &self.peer(), self.id.as_str());
        if persist(|| conductor.status(peer, id)).await.is_err() {
            self.unless_cancelled_first(self.stage_in()).await?;
            if self.read(|it| it.is_cancelled) {
                return Err(Code::CANCELLED.into());
            }
            let job = || Unsigned::new(self.id.clone(), description.clone());
            let submitted = persist(|| conductor.attest(peer, job())).await;
            submitted.map_err(|why| refusal(why.to_string()))?;
        }
        let pass_on_cancel = async {
            self.until(|it| it.is_cancelled).await;
            let _ = persist(|| conductor.control(peer, id, Control::Cancel)).await;
            pending().await
        };
        let (job, mut blockages) = tokio::select! {
            followed = self.follow() => followed?,
            never = pass_on_cancel => never,
        };
        if blockages.iter().any(Option::is_some) {
            // The client may be back, or have said where else its output is to go.
            (_, blockages) = self.follow().await?;
        }
        let staged = if job.started.is_some() { self.stage_out().await } else { Ok(()) };
        end_of(&job).and(blockages.into_iter().flatten().next().map_or(staged, Err))
    }

    async fn stage_in(&self) -> Result<(), Failure> {
        let chores = self.read(|it| it.plan.before.clone());
        if chores.iter().any(Chore::is_transfer) {
            self.enter(State::StageIn).await;
        }
        self.have_done(chores).await.map(drop)
    }

    /// One file that fails does not cost the others.
    async fn stage_out(&self) -> Result<(), Failure> {
        let mut staged = Ok(());
        for chore in self.read(|it| it.plan.after.clone()) {
            self.enter(State::StageOut).await;
            staged = staged.and(self.insist(vec![chore]).await.map(drop));
        }
        if staged.is_err() {
            // What could not be delivered may be the only copy.
            self.change(|record| (record.plan.clean_up, record.plan.keeps_output) = (vec![], true));
        }
        staged
    }

    /// Passes on states and output until the job has ended.
    async fn follow(&self) -> Result<(JobStatus, Blockages), Failure> {
        let is_fork = self.door.config.is_local();
        let overdue = Instant::now() + if is_fork { FORK_PATIENCE } else { BATCH_PATIENCE };
        let (peer, mut blockages, mut is_pending) = (self.peer(), Blockages::default(), false);
        loop {
            let after = self.read(|it| it.plan.taps.iter().map(|tap| tap.cursor).min());
            let (output, after) = (after.is_some(), after.unwrap_or(0));
            let how = Follow { wait: true, output, after, ..Follow::default() };
            let updates =
                persist(|| self.door.conductor.follow(&peer, self.id.as_str(), how)).await;
            let mut updates = updates.map_err(|why| refusal(why.to_string()))?.ready_chunks(BATCH);
            loop {
                let batch = tokio::select! {
                    biased;
                    batch = updates.next() => batch,
                    () = sleep_until(overdue), if is_pending => {
                        is_pending = false;
                        self.enter(State::Pending).await;
                        continue;
                    }
                };
                let Some(batch) = batch else { break };
                let (mut printed, mut newest) = (vec![], None);
                for update in batch {
                    match update {
                        Update::Output { cursor, output, .. } => printed.push((cursor, output)),
                        Update::Status(job) => newest = Some(job),
                    }
                }
                self.feed_taps(&printed, &mut blockages).await;
                let Some(job) = newest else { continue };
                is_pending = self.pass_on(&job, is_fork).await;
                if job.state.is_final() {
                    return Ok((*job, blockages));
                }
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    /// True if the job is pending, and it is too early to say so.
    async fn pass_on(&self, job: &JobStatus, is_fork: bool) -> bool {
        let is_in_queue = !is_fork && job.subjobs.iter().any(|it| it.batch_id.is_some());
        if job.started.is_some() && self.read(|it| !it.has_started) {
            self.change(|record| record.has_started = true);
        }
        match state_of(job) {
            Some(State::Pending) if !is_in_queue => return true,
            Some(state) => self.enter(state).await,
            None => {}
        }
        false
    }

    async fn feed_taps(&self, printed: &[(u64, Output)], blockages: &mut Blockages) {
        let Some(&(last, _)) = printed.last() else { return };
        let taps = self.read(|it| it.plan.taps.clone());
        for (index, (tap, blockage)) in taps.into_iter().zip(blockages).enumerate() {
            if blockage.is_some() || tap.cursor >= last {
                continue;
            }
            let mut data = vec![];
            for (_, output) in printed.iter().filter(|it| it.0 > tap.cursor) {
                if output.stream == tap.stream {
                    data.extend_from_slice(&output.data.0);
                }
            }
            let (sent, code) = (tap.sent + data.len() as u64, stream_code(tap.stream));
            if !data.is_empty() {
                let chore = Chore::new(Deed::Print { url: tap.url, data: Blob(data) }, code);
                if let Err(Failure { detail, .. }) = self.have_done(vec![chore]).await {
                    *blockage = Some(Failure { code, detail });
                    continue;
                }
            }
            self.change(|record| {
                if let Some(tap) = record.plan.taps.get_mut(index) {
                    (tap.cursor, tap.sent) = (last, sent);
                }
            });
        }
    }
}

/// Asks until the conductor does it, or refuses.
async fn persist<T, F>(mut ask: impl FnMut() -> F) -> Result<T, ApiError>
where
    F: Future<Output = Result<T, ApiError>>,
{
    loop {
        match ask().await {
            Err(error) if !error.is_refusal() => {}
            settled => return settled,
        }
        sleep(Duration::from_secs(1)).await;
    }
}
