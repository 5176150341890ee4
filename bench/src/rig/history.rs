//! A broker's store, filled with copies of jobs that it has really run.

use downbeat_identity::random;
use downbeat_schemas::{JobId, JobStatus, Moment, Span, Ticket};
use downbeat_store::{Change, JobRow, Record, Store, Tag, TagRow};
use serde_json::{Value, json};

use super::Grid;
use crate::Result;

const PER_COMMIT: usize = 20_000;
/// In seconds. A broker keeps jobs for a little longer.
const PERIOD: i64 = 80 * 86_400;
/// Envelopes are most of a store's size, so only one copy in this many gets one.
const SIGNED_EVERY: usize = 10;

/// Restarts the broker with `count` more jobs, spread evenly over the last 80 days. Copy `n` is of
/// `ended[original(n)]`. Gives those with an envelope, oldest first.
pub async fn add_history(
    grid: &mut Grid,
    ended: &[JobStatus],
    count: usize,
    original: impl Fn(usize) -> usize,
) -> Result<Vec<JobId>> {
    grid.server("broker")?.kill().await?;
    let directory = grid.sandbox.path("broker/state/store");
    let store = Store::open(&directory, Ticket::from_random(random())).await?;
    let mut originals = vec![];
    for job in ended {
        let record: Value = store.job(&job.owner, &job.id).await?.ok_or("a job is not stored")?;
        let ticket: Ticket = serde_json::from_value(record["job"]["ticket"].clone())?;
        let envelope = store.envelope(&ticket, job.revision).await?.ok_or("a job is not signed")?;
        originals.push((job, record, envelope));
    }
    let (first, mut signed, mut changes) =
        (Moment::now() - Span::from_secs(PERIOD), vec![], vec![]);
    // In order, so that the store is filled in a minute.
    let mut tickets = Vec::from_iter((0..count).map(|_| Ticket::from_random(random())));
    tickets.sort();
    for (number, ticket) in tickets.into_iter().enumerate() {
        let (job, record, envelope) = &mut originals[original(number)];
        let id: JobId = ticket.as_str().parse()?;
        let submitted = first + Span::from_secs(PERIOD * number as i64 / count as i64);
        for (field, value) in
            [("ticket", json!(ticket)), ("id", json!(id)), ("submitted", json!(submitted))]
        {
            record["job"][field] = value;
        }
        let JobStatus { ref owner, ref name, ref labels, state, revision, .. } = **job;
        let tags = Tag::all(name.as_deref(), labels).into_iter();
        changes.extend(
            tags.map(|tag| Change::Tag(TagRow { owner: owner.clone(), submitted, state, tag })),
        );
        if number % SIGNED_EVERY == 0 {
            let (ticket, envelope) = (ticket.clone(), envelope.clone());
            changes.push(Change::JobEnvelope { ticket, revision, envelope });
            signed.push(id.clone());
        }
        changes.push(Change::Job(JobRow {
            ticket,
            owner: owner.clone(),
            id,
            submitted,
            state,
            changed: number as u64 + 1,
            settled: true,
            revision,
            record: Record::of(record)?,
        }));
        if (number + 1) % PER_COMMIT == 0 || number + 1 == count {
            store.commit(&std::mem::take(&mut changes)).await?;
        }
    }
    drop(store);
    grid.server("broker")?.start_again().await?;
    Ok(signed)
}
