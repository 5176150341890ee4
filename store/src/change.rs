//! Everything that can be written.

use downbeat_schemas::usage::UsageRecord;
use downbeat_schemas::{
    Envelope, JobId, JobState, Moment, PlacementId, StepName, Stream, Subject, Ticket,
};

use crate::database::Connection;
use crate::search::ending;
use crate::sql::{Query, query};
use crate::{AttemptKey, Record, StoreError, StoredOutput, Tag, signed};

pub enum Change {
    Job(JobRow),
    Tag(TagRow),
    Untag(TagRow),
    Child {
        ticket: Ticket,
        root: Ticket,
        settled: bool,
        revision: u32,
        record: Record,
    },
    JobEnvelope {
        ticket: Ticket,
        revision: u32,
        envelope: Envelope,
    },
    Output {
        ticket: Ticket,
        output: StoredOutput,
    },
    Usage {
        placement: PlacementId,
        record: Box<UsageRecord>,
    },
    /// One with a name that the outbox has had is ignored.
    Letter {
        name: String,
        due: Moment,
        record: Record,
    },
    /// `None` if it is not to be tried again.
    LetterTried {
        name: String,
        due: Option<Moment>,
    },
    Forget(crate::Forget),
    Part(PartRow),
    Tasks(crate::TaskChange),
    PartEnvelope {
        placement: PlacementId,
        envelope: Envelope,
    },
    Report {
        conductor: Subject,
        sequence: u64,
        event: Record,
    },
    /// Drops a conductor's reports, up to and including this one.
    Acknowledged {
        conductor: Subject,
        sequence: u64,
    },
    Note {
        topic: &'static str,
        name: String,
        record: Record,
    },
    NoteRemoved {
        topic: &'static str,
        name: String,
    },
}

pub struct JobRow {
    pub ticket: Ticket,
    pub owner: Subject,
    pub id: JobId,
    pub submitted: Moment,
    pub state: JobState,
    /// Grows with every change to any job.
    pub changed: u64,
    /// It need not be loaded after a restart.
    pub settled: bool,
    pub revision: u32,
    pub record: Record,
}

pub struct TagRow {
    pub owner: Subject,
    pub submitted: Moment,
    pub state: JobState,
    pub tag: Tag,
}

impl TagRow {
    fn bind<'q>(&'q self, query: Query<'q>) -> Query<'q> {
        query.bind(self.owner.as_str()).bind(self.tag.as_str()).bind(self.submitted.micros())
    }
}

pub struct PartRow {
    pub placement: PlacementId,
    pub key: AttemptKey,
    pub revision: u32,
    /// Its processes have started, or may have.
    pub used: bool,
    pub settled: bool,
    pub record: Record,
}

impl Change {
    pub(crate) async fn apply(&self, connection: &mut Connection) -> Result<(), StoreError> {
        let query = match self {
            Self::Usage { placement, record } => {
                return crate::usage::add(connection, placement, record).await;
            }
            Self::Forget(what) => return what.apply(connection).await,
            Self::Letter { name, due, record } => {
                query("INSERT INTO outbox VALUES ($1, $2, $3) ON CONFLICT DO NOTHING")
                    .bind(name)
                    .bind(due.micros())
                    .bind(&record.0)
            }
            Self::LetterTried { name, due } => query("UPDATE outbox SET due = $2 WHERE name = $1")
                .bind(name)
                .bind(due.map(Moment::micros)),
            Self::Job(row) => query(
                "INSERT INTO jobs VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) ON CONFLICT (ticket)
                 DO UPDATE SET ended = $5, settled = $6, revision = $7, record = $8, state = $9, changed = $10",
            )
            .bind(row.ticket.as_str())
            .bind(row.owner.as_str())
            .bind(row.id.as_str())
            .bind(row.submitted.micros())
            .bind(row.state.is_final())
            .bind(row.settled)
            .bind(i64::from(row.revision))
            .bind(&row.record.0)
            .bind(row.state.to_string())
            .bind(signed(row.changed)),
            Self::Tag(row) => row.bind(query(
                "INSERT INTO tags VALUES ($1, $2, $3, $4)
                 ON CONFLICT (owner, tag, submitted) DO UPDATE SET ending = $4",
            ))
            .bind(ending(row.state)),
            Self::Untag(row) => row.bind(query("DELETE FROM tags WHERE owner = $1 AND tag = $2 AND submitted = $3")),
            Self::Child { ticket, root, settled, revision, record } => query(
                "INSERT INTO children VALUES ($1, $2, $3, $4, $5) ON CONFLICT (ticket)
                 DO UPDATE SET settled = $3, revision = $4, record = $5",
            )
            .bind(ticket.as_str())
            .bind(root.as_str())
            .bind(*settled)
            .bind(i64::from(*revision))
            .bind(&record.0),
            Self::JobEnvelope { ticket, revision, envelope } => {
                query("INSERT INTO envelopes VALUES ($1, $2, $3) ON CONFLICT DO NOTHING")
                    .bind(ticket.as_str())
                    .bind(i64::from(*revision))
                    .bind(envelope.as_str())
            }
            Self::Output { ticket, output: StoredOutput { position, step, attempt, output } } => {
                query("INSERT INTO output VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING")
                    .bind(ticket.as_str())
                    .bind(signed(*position))
                    .bind(i64::from(*attempt))
                    .bind(i64::from(output.rank))
                    .bind(output.stream == Stream::Stderr)
                    .bind(&output.data.0)
                    .bind(step.as_ref().map(StepName::as_str))
            }
            Self::Part(row) => query(
                "INSERT INTO parts (placement, owner, job, revision, subjob, attempt, used, settled, record, step)
                 VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) ON CONFLICT (placement)
                 DO UPDATE SET used = $7, settled = $8, record = $9",
            )
            .bind(row.placement.to_string())
            .bind(row.key.owner.as_str())
            .bind(row.key.job.as_str())
            .bind(i64::from(row.revision))
            .bind(row.key.subjob.as_str())
            .bind(i64::from(row.key.attempt))
            .bind(row.used)
            .bind(row.settled)
            .bind(&row.record.0)
            .bind(row.key.step_name()),
            Self::Tasks(change) => change.query(),
            Self::PartEnvelope { placement, envelope } => {
                query("INSERT INTO part_envelopes VALUES ($1, $2) ON CONFLICT DO NOTHING")
                    .bind(placement.to_string())
                    .bind(envelope.as_str())
            }
            Self::Report { conductor, sequence, event } => {
                query("INSERT INTO reports VALUES ($1, $2, $3) ON CONFLICT DO NOTHING")
                    .bind(conductor.as_str())
                    .bind(signed(*sequence))
                    .bind(&event.0)
            }
            Self::Acknowledged { conductor, sequence } => {
                query("DELETE FROM reports WHERE conductor = $1 AND sequence <= $2")
                    .bind(conductor.as_str())
                    .bind(signed(*sequence))
            }
            Self::Note { topic, name, record } => query(
                "INSERT INTO notes VALUES ($1, $2, $3) ON CONFLICT (topic, name) DO UPDATE SET record = $3",
            )
            .bind(*topic)
            .bind(name)
            .bind(&record.0),
            Self::NoteRemoved { topic, name } => {
                query("DELETE FROM notes WHERE topic = $1 AND name = $2").bind(*topic).bind(name)
            }
        };
        query.execute(connection).await?;
        Ok(())
    }
}
