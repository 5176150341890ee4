//! Reading a conductor's side.

use downbeat_schemas::{Blob, Envelope, JobId, Output, StepName, Stream, Subject, Ticket};
use futures_util::TryStreamExt;
use serde::de::DeserializeOwned;

use crate::{Store, StoreError, decode, decode_all, signed};

/// Chunks in one read, which bounds the memory that a follower takes.
const OUTPUT_PAGE: i64 = 32;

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
    pub async fn each_unsettled_job<T: DeserializeOwned>(
        &self,
        mut take: impl FnMut(T, Envelope) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let mut rows = sqlx::query_as::<_, (String, String)>(
            "SELECT record, envelope FROM jobs JOIN envelopes USING (ticket, revision) WHERE NOT settled
             UNION ALL
             SELECT record, envelope FROM children JOIN envelopes USING (ticket, revision) WHERE NOT settled",
        )
        .fetch(&self.readers);
        while let Some((record, envelope)) = rows.try_next().await? {
            take(decode(&record)?, Envelope::new(envelope))?;
        }
        Ok(())
    }

    pub async fn job<T: DeserializeOwned>(
        &self,
        owner: &Subject,
        id: &JobId,
    ) -> Result<Option<T>, StoreError> {
        let query = sqlx::query_scalar("SELECT record FROM jobs WHERE owner = $1 AND id = $2");
        let query = query.bind(owner.as_str()).bind(id.as_str());
        query.fetch_optional(&self.readers).await?.map(|record: String| decode(&record)).transpose()
    }

    /// All that have worked for a job, and for those in turn, in no order.
    pub async fn children<T: DeserializeOwned>(&self, root: &Ticket) -> Result<Vec<T>, StoreError> {
        let query = sqlx::query_scalar("SELECT record FROM children WHERE root = $1");
        decode_all(query.bind(root.as_str()).fetch_all(&self.readers).await?)
    }

    /// The first two by id, which is enough to tell whether the prefix names one job.
    pub async fn jobs_by_prefix<T: DeserializeOwned>(
        &self,
        owner: &Subject,
        prefix: &str,
    ) -> Result<Vec<T>, StoreError> {
        let query = sqlx::query_scalar(
            "SELECT record FROM jobs WHERE owner = $1 AND id >= $2 AND id < $3 ORDER BY id LIMIT 2",
        );
        let query = query.bind(owner.as_str()).bind(prefix).bind(format!("{prefix}~"));
        decode_all(query.fetch_all(&self.readers).await?)
    }

    pub async fn envelope(
        &self,
        ticket: &Ticket,
        revision: u32,
    ) -> Result<Option<Envelope>, StoreError> {
        let query = sqlx::query_scalar(
            "SELECT envelope FROM envelopes WHERE ticket = $1 AND revision = $2",
        );
        let query = query.bind(ticket.as_str()).bind(i64::from(revision));
        Ok(query.fetch_optional(&self.readers).await?.map(|text: String| Envelope::new(text)))
    }

    /// The next page of a job's output.
    pub async fn output(
        &self,
        ticket: &Ticket,
        after: u64,
    ) -> Result<Vec<StoredOutput>, StoreError> {
        let query = sqlx::query_as(
            "SELECT position, attempt, rank, is_stderr, data, step FROM output
             WHERE ticket = $1 AND position > $2 ORDER BY position LIMIT $3",
        );
        let query = query.bind(ticket.as_str()).bind(signed(after)).bind(OUTPUT_PAGE);
        let chunk =
            |(position, attempt, rank, is_stderr, data, step): (_, _, _, _, _, Option<String>)| {
                let step = step.and_then(|name| name.parse().ok());
                let stream = if is_stderr { Stream::Stderr } else { Stream::Stdout };
                StoredOutput {
                    position,
                    step,
                    attempt,
                    output: Output { rank, stream, data: Blob(data) },
                }
            };
        Ok(query.fetch_all(&self.readers).await?.into_iter().map(chunk).collect())
    }
}
