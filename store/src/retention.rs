//! Finding old records a page at a time, and deleting them.

use downbeat_schemas::{JobId, Moment, PlacementId, Subject, Ticket};
use serde::de::DeserializeOwned;

use crate::database::Connection;
use crate::sql::query;
use crate::{Store, StoreError, decode_all, signed};

const PAGE: i64 = 100;

/// Something to delete. Sums of usage stay.
pub enum Forget {
    /// A job's output, up to and including this chunk.
    Output(Ticket, u64),
    /// What is kept under the ticket of a job or of a child.
    Ticket(Ticket),
    Usage(Subject, JobId),
    /// An array's used tasks go with the last of its parts that ran.
    Part(PlacementId, Subject, JobId),
}

impl Forget {
    pub(crate) async fn apply(&self, connection: &mut Connection) -> Result<(), StoreError> {
        let queries = match self {
            Self::Output(ticket, position) => vec![
                query("DELETE FROM output WHERE ticket = $1 AND position <= $2")
                    .bind(ticket.as_str())
                    .bind(signed(*position)),
            ],
            Self::Ticket(ticket) => [
                "DELETE FROM output WHERE ticket = $1",
                "DELETE FROM envelopes WHERE ticket = $1",
                "DELETE FROM failed_tasks WHERE ticket = $1",
                "DELETE FROM outbox WHERE name > $1 || '.' AND name < $1 || '/' AND due IS NULL",
                "DELETE FROM children WHERE ticket = $1",
                "DELETE FROM jobs WHERE ticket = $1",
            ]
            .map(|sql| query(sql).bind(ticket.as_str()))
            .into(),
            Self::Usage(owner, job) => vec![
                query("DELETE FROM usage WHERE owner = $1 AND job = $2")
                    .bind(owner.as_str())
                    .bind(job.as_str()),
            ],
            Self::Part(placement, owner, job) => vec![
                query("DELETE FROM parts WHERE placement = $1").bind(placement.to_string()),
                query("DELETE FROM part_envelopes WHERE placement = $1")
                    .bind(placement.to_string()),
                query(
                    "DELETE FROM notes
                     WHERE topic = 'attempted' AND name > $1 || ' ' AND name < $1 || '!'",
                )
                .bind(placement.to_string()),
                query("DELETE FROM usage WHERE job = $1 AND placement = $2")
                    .bind(job.as_str())
                    .bind(placement.to_string()),
                query(
                    "DELETE FROM used_tasks WHERE owner = $1 AND job = $2
                     AND NOT EXISTS (SELECT 1 FROM parts WHERE owner = $1 AND job = $2 AND used)",
                )
                .bind(owner.as_str())
                .bind(job.as_str()),
            ],
        };
        for query in queries {
            query.execute(connection).await?;
        }
        Ok(())
    }
}

impl Store {
    /// The next page of settled jobs that were submitted `before`, by owner and then by age.
    pub async fn old_jobs<T: DeserializeOwned>(
        &self,
        before: Moment,
        after: Option<(Subject, Moment)>,
    ) -> Result<Vec<T>, StoreError> {
        let (owner, submitted) =
            after.map_or((String::new(), 0), |(owner, at)| (owner.to_string(), at.micros()));
        let query = query(
            "SELECT record FROM jobs WHERE (owner, submitted) > ($1, $2) AND submitted < $3
             AND settled ORDER BY owner, submitted LIMIT $4",
        );
        let query = query.bind(owner).bind(submitted).bind(before.micros()).bind(PAGE);
        decode_all(query.texts(&self.database).await?)
    }

    /// The next page of settled parts.
    pub async fn settled_parts<T: DeserializeOwned>(
        &self,
        after: Option<PlacementId>,
    ) -> Result<Vec<T>, StoreError> {
        let query = query(
            "SELECT record FROM parts WHERE placement > $1 AND settled ORDER BY placement LIMIT $2",
        );
        let query = query.bind(after.map(|it| it.to_string()).unwrap_or_default()).bind(PAGE);
        decode_all(query.texts(&self.database).await?)
    }
}
