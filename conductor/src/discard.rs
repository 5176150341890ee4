//! Deletes what a job has printed, to give its owner room.

use downbeat_api::ApiError;
use downbeat_schemas::{Blob, Output, Stream};
use downbeat_store::{Change, Forget, StoreError, StoredOutput};

use crate::record::JobRecord;
use crate::{Conductor, forget_in_batches, unavailable};

/// It bounds how long one commit keeps the server's other writes waiting.
const CHUNKS_PER_COMMIT: usize = 256;
const NOTICE: &str = "downbeat: the owner has discarded what this job printed\n";

impl Conductor {
    pub(crate) async fn discard(&self, record: JobRecord) -> Result<(), ApiError> {
        if !record.job.has_ended() {
            return Err(ApiError::Conflict("the job has not ended; cancel it first".into()));
        }
        // It goes on if the caller hangs up, or the room would never be given back.
        let conductor = self.clone();
        let done = tokio::spawn(async move { conductor.replace_output(&record).await }).await;
        done.map_err(|error| ApiError::Unknown(error.to_string()))?.map_err(unavailable)
    }

    /// The notice takes the place of the last chunk, which is where followers stop.
    async fn replace_output(&self, record: &JobRecord) -> Result<(), StoreError> {
        let (JobRecord { job, printed: last @ 1.., .. }, _alone) =
            (record, self.discarding.lock().await)
        else {
            return Ok(());
        };
        let (ticket, before) = (&job.ticket, self.store.weigh_job(&job.ticket).await?);
        self.thin_output(record).await?;
        let output = Output { rank: 0, stream: Stream::Stderr, data: Blob(NOTICE.into()) };
        let output = StoredOutput { position: *last, step: None, attempt: job.attempt(), output };
        let rest = Change::Forget(Forget::Output(ticket.clone(), *last));
        self.store.commit(&[rest, Change::Output { ticket: ticket.clone(), output }]).await?;
        let freed = before.saturating_sub(self.store.weigh_job(ticket).await?);
        self.store.commit(self.holdings.remove(&job.owner, freed).as_slice()).await
    }

    /// Deletes all but the last few chunks.
    pub(crate) async fn thin_output(&self, record: &JobRecord) -> Result<(), StoreError> {
        for position in (0..record.printed).step_by(CHUNKS_PER_COMMIT).skip(1) {
            let chunks = Change::Forget(Forget::Output(record.job.ticket.clone(), position));
            forget_in_batches(&self.store, &[chunks]).await?;
        }
        Ok(())
    }
}
