//! Roughly what a job takes on a disk, for its owner's quota.

use downbeat_schemas::{Envelope, Output, PlacementId, Ticket};

use crate::sql::query;
use crate::{Change, Store, StoreError, TaskChange};

/// For all that comes with an envelope: the record, its indexes, its usage, and lines in the logs.
const JOB: u64 = 2048;
const ROW: u64 = 128;

pub fn weigh_envelope(envelope: &Envelope) -> u64 {
    JOB + envelope.as_str().len() as u64
}

pub fn weigh_output(output: &Output) -> u64 {
    ROW + output.data.0.len() as u64
}

impl Change {
    /// What it adds for good, and to which of a conductor's jobs.
    pub fn weight(&self) -> Option<(&Ticket, u64)> {
        Some(match self {
            Self::JobEnvelope { ticket, envelope, .. } => (ticket, weigh_envelope(envelope)),
            Self::Output { ticket, output } => (ticket, weigh_output(&output.output)),
            Self::Tasks(TaskChange::Failed { ticket, record, .. }) => {
                (ticket, ROW + record.0.len() as u64)
            }
            _ => return None,
        })
    }
}

impl Store {
    /// The sum of the weights of what a job and its children still have here.
    pub async fn weigh_job(&self, ticket: &Ticket) -> Result<u64, StoreError> {
        let rows = format!(
            "SELECT {JOB} + octet_length(envelope) AS weight FROM envelopes WHERE ticket = $1
             UNION ALL SELECT {JOB} + octet_length(envelope)
                 FROM children JOIN envelopes USING (ticket) WHERE root = $1
             UNION ALL SELECT {ROW} + octet_length(data) FROM output WHERE ticket = $1
             UNION ALL SELECT {ROW} + octet_length(record) FROM failed_tasks WHERE ticket = $1"
        );
        self.sum(&rows, ticket.as_str()).await
    }

    pub async fn weigh_part(&self, placement: &PlacementId) -> Result<u64, StoreError> {
        let rows = format!(
            "SELECT {JOB} + octet_length(envelope) AS weight FROM part_envelopes WHERE placement = $1"
        );
        self.sum(&rows, &placement.to_string()).await
    }

    async fn sum(&self, rows: &str, key: &str) -> Result<u64, StoreError> {
        let sum = format!("SELECT CAST(COALESCE(SUM(weight), 0) AS BIGINT) FROM ({rows}) AS kept");
        let sum: Vec<(i64,)> = query(sum).bind(key).rows(&self.database).await?;
        Ok(sum.first().map_or(0, |(bytes,)| bytes.unsigned_abs()))
    }
}
