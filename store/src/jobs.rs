//! Reading a conductor's side.

use downbeat_schemas::{Blob, Envelope, JobId, Moment, Output, StepName, Stream, Subject, Ticket};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use tokio::task::spawn_blocking;

use crate::database::Connection;
use crate::error::Failure;
use crate::sql::query;
use crate::{Store, StoreError, decode, decode_all, signed};

const DECODED_TOGETHER: usize = 64;

type Chunk = (i64, i64, i64, bool, Vec<u8>, Option<String>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredOutput {
    /// Counts a job's chunks from 1.
    pub position: u64,
    pub step: Option<StepName>,
    pub attempt: u32,
    pub output: Output,
}

impl Store {
    /// Hands over each unsettled job, or child, with its newest envelope, in no order.
    pub async fn each_unsettled_job<T: DeserializeOwned + Send + 'static>(
        &self,
        mut take: impl FnMut(T, Envelope) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let rows = query(
            "SELECT record, envelope FROM jobs JOIN envelopes USING (ticket, revision) WHERE NOT settled
             UNION ALL
             SELECT record, envelope FROM children JOIN envelopes USING (ticket, revision) WHERE NOT settled",
        )
        .stream::<(String, String)>(&self.database);
        // Reading, decoding and taking each have a thread, since a restart waits for them.
        let read = |(record, envelope): (String, String)| {
            Ok::<_, StoreError>((decode::<T>(&record)?, Envelope::new(envelope)))
        };
        let read_all = |batch: Vec<Result<_, Failure>>| {
            spawn_blocking(move || Vec::from_iter(batch.into_iter().map(|row| read(row?))))
        };
        let mut batches = rows.chunks(DECODED_TOGETHER).map(read_all).buffered(2);
        while let Some(batch) = batches.next().await {
            for job in batch.map_err(|died| Failure::Io(died.into()))? {
                let (record, envelope) = job?;
                take(record, envelope)?;
            }
        }
        Ok(())
    }

    pub async fn job<T: DeserializeOwned>(
        &self,
        owner: &Subject,
        id: &JobId,
    ) -> Result<Option<T>, StoreError> {
        let query = query("SELECT record FROM jobs WHERE owner = $1 AND id = $2");
        let query = query.bind(owner.as_str()).bind(id.as_str());
        query.look_up(&self.database).await?.pop().map(|record: String| decode(&record)).transpose()
    }

    /// For the task that commits. Each commit empties the readers' caches, but not the writer's.
    pub async fn has_job(&self, owner: &Subject, id: &JobId) -> Result<bool, StoreError> {
        let query = query("SELECT id FROM jobs WHERE owner = $1 AND id = $2");
        let query = query.bind(owner.as_str()).bind(id.as_str());
        Ok(match &mut *self.writer.lock().await {
            Some(writer @ Connection::Sqlite(_)) => {
                !query.rows_on::<(String,)>(writer).await?.is_empty()
            }
            _ => !query.look_up(&self.database).await?.is_empty(),
        })
    }

    /// Whether a job or a child has it.
    pub async fn has_ticket(&self, ticket: &Ticket) -> Result<bool, StoreError> {
        let query = query(
            "SELECT ticket FROM jobs WHERE ticket = $1
             UNION ALL SELECT ticket FROM children WHERE ticket = $1",
        );
        Ok(!query.bind(ticket.as_str()).texts(&self.database).await?.is_empty())
    }

    /// When the newest job was submitted.
    pub async fn last_submission(&self) -> Result<Option<Moment>, StoreError> {
        let rows: Vec<(Option<i64>,)> =
            query("SELECT MAX(submitted) FROM jobs").rows(&self.database).await?;
        Ok(rows.first().and_then(|(micros,)| *micros).map(Moment::from_micros))
    }

    /// All that have worked for a job, and for those in turn, in no order.
    pub async fn children<T: DeserializeOwned>(&self, root: &Ticket) -> Result<Vec<T>, StoreError> {
        let query = query("SELECT record FROM children WHERE root = $1");
        decode_all(query.bind(root.as_str()).texts(&self.database).await?)
    }

    /// The first two by id, which is enough to tell whether the prefix names one job.
    pub async fn jobs_by_prefix<T: DeserializeOwned>(
        &self,
        owner: &Subject,
        prefix: &str,
    ) -> Result<Vec<T>, StoreError> {
        let query = query(
            "SELECT record FROM jobs WHERE owner = $1 AND id >= $2 AND id < $3 ORDER BY id LIMIT 2",
        );
        let query = query.bind(owner.as_str()).bind(prefix).bind(format!("{prefix}~"));
        decode_all(query.look_up(&self.database).await?)
    }

    pub async fn envelope(
        &self,
        ticket: &Ticket,
        revision: u32,
    ) -> Result<Option<Envelope>, StoreError> {
        let query = query("SELECT envelope FROM envelopes WHERE ticket = $1 AND revision = $2");
        let query = query.bind(ticket.as_str()).bind(i64::from(revision));
        Ok(query.look_up(&self.database).await?.pop().map(|text: String| Envelope::new(text)))
    }

    /// The next `chunks` of a job's output.
    pub async fn output(
        &self,
        ticket: &Ticket,
        after: u64,
        chunks: u32,
    ) -> Result<Vec<StoredOutput>, StoreError> {
        let query = query(
            "SELECT position, attempt, rank, is_stderr, data, step FROM output
             WHERE ticket = $1 AND position > $2 ORDER BY position LIMIT $3",
        );
        let query = query.bind(ticket.as_str()).bind(signed(after)).bind(i64::from(chunks));
        let chunk = |(position, attempt, rank, is_stderr, data, step): Chunk| {
            let (position, attempt, rank) = (position as u64, attempt as u32, rank as u32);
            let step = step.and_then(|name| name.parse().ok());
            let stream = if is_stderr { Stream::Stderr } else { Stream::Stdout };
            StoredOutput {
                position,
                step,
                attempt,
                output: Output { rank, stream, data: Blob(data) },
            }
        };
        Ok(query.rows(&self.database).await?.into_iter().map(chunk).collect())
    }
}
