//! Arrays' tasks, a row for each run of them: those that a site has used, and those that failed.

use std::ops::Range;

use downbeat_schemas::array::{Attempted, FailedTasks, Tasks};
use downbeat_schemas::{PlacementId, Ticket};

use crate::sql::{Query, query};
use crate::{AttemptKey, Record, Store, StoreError, decode_all};

const FAILURES_PAGE: i64 = 1000;

/// Runs are of positions. In a key, `attempt` is that of the tasks.
pub enum TaskChange {
    Used(AttemptKey, Range<u32>),
    /// They were never started. A node runs its tasks in order, so these are the ends of leases.
    Unused(AttemptKey, Range<u32>),
    /// `last` is the highest index in the record, which is a [`FailedTasks`].
    Failed {
        ticket: Ticket,
        last: u32,
        record: Record,
    },
    /// Drops all of an array's `Failed`.
    Recounted(Ticket),
    /// A note, whose name begins with the placement and a space.
    Attempted {
        name: String,
        record: Record,
    },
}

fn about<'q>(sql: &'static str, key: &'q AttemptKey, run: &Range<u32>) -> Query<'q> {
    let query = query(sql).bind(key.owner.as_str()).bind(key.job.as_str());
    let query = query.bind(key.step_name()).bind(i64::from(key.attempt));
    query.bind(i64::from(run.start)).bind(i64::from(run.end))
}

impl TaskChange {
    pub fn attempted(part: &PlacementId, what: &Attempted) -> Result<Self, StoreError> {
        let name = format!("{part} {} {}", what.attempt, what.tasks.end());
        Ok(Self::Attempted { name, record: Record::of(what)? })
    }

    pub(crate) fn query(&self) -> Query<'_> {
        match self {
            Self::Used(key, run) => about(
                "INSERT INTO used_tasks VALUES ($1, $2, $3, $4, $5, $6)
                 ON CONFLICT (owner, job, step, attempt, start) DO UPDATE SET beyond = $6",
                key,
                run,
            ),
            Self::Unused(key, run) => about(
                "UPDATE used_tasks SET beyond = CASE WHEN start < $5 THEN $5 ELSE start END
                 WHERE owner = $1 AND job = $2 AND step = $3 AND attempt = $4
                 AND start < $6 AND beyond > $5 AND beyond <= $6",
                key,
                run,
            ),
            Self::Recounted(ticket) => {
                query("DELETE FROM failed_tasks WHERE ticket = $1").bind(ticket.as_str())
            }
            Self::Attempted { name, record } => {
                query("INSERT INTO notes VALUES ('attempted', $1, $2) ON CONFLICT DO NOTHING")
                    .bind(name)
                    .bind(&record.0)
            }
            Self::Failed { ticket, last, record } => {
                query("INSERT INTO failed_tasks VALUES ($1, $2, $3) ON CONFLICT DO NOTHING")
                    .bind(ticket.as_str())
                    .bind(i64::from(*last))
                    .bind(&record.0)
            }
        }
    }
}

impl Store {
    /// Whether this site has been given any of `tasks` before.
    pub async fn has_used(&self, key: &AttemptKey, tasks: &Tasks) -> Result<bool, StoreError> {
        for run in tasks.runs() {
            // Runs do not overlap, so only the last one to start before our end can reach us.
            let sql = "SELECT 'used' FROM (
                    SELECT beyond FROM used_tasks
                    WHERE owner = $1 AND job = $2 AND step = $3 AND attempt = $4
                    AND start < $6 AND start < beyond ORDER BY start DESC LIMIT 1
                ) AS latest WHERE beyond > $5";
            if about(sql, key, &run).look_up(&self.database).await?.pop().is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// How the tasks of one of a site's parts have ended.
    pub async fn attempted_tasks(&self, part: &PlacementId) -> Result<Vec<Attempted>, StoreError> {
        let query = query(
            "SELECT record FROM notes
             WHERE topic = 'attempted' AND name > $1 || ' ' AND name < $1 || '!'",
        );
        decode_all(query.bind(part.to_string()).texts(&self.database).await?)
    }

    /// The next page of an array's failures, in the order of their last indices.
    pub async fn failed_tasks(
        &self,
        ticket: &Ticket,
        after: Option<u32>,
    ) -> Result<Vec<FailedTasks>, StoreError> {
        let query = query(
            "SELECT record FROM failed_tasks WHERE ticket = $1 AND last > $2 ORDER BY last LIMIT $3",
        );
        let query = query.bind(ticket.as_str()).bind(after.map_or(-1, i64::from));
        decode_all(query.bind(FAILURES_PAGE).texts(&self.database).await?)
    }
}
