//! Something of every table is read back as it was written, from a copy too.

use downbeat_schemas::array::Tasks;
use downbeat_schemas::usage::UsageQuery;
use downbeat_schemas::{
    Blob, Envelope, JobId, JobState, Moment, Output, PlacementId, Stream, Subject, Ticket,
};
use downbeat_store::{
    AttemptKey, Change, Database, Forget, JobRow, PartRow, Record, Store, StoreError, StoredOutput,
    TaskChange,
};
use futures_util::TryStreamExt;

use crate::{note, notes, open};

crate::databases::on_both!(all_that_is_written_comes_back_from_a_backup);

fn ticket() -> Ticket {
    "the-ticket".parse().unwrap()
}

fn placement() -> PlacementId {
    PlacementId { ticket: ticket(), serial: 1 }
}

fn key() -> AttemptKey {
    let (owner, job) = ("/CN=User".parse().unwrap(), "a-job-z9".parse().unwrap());
    AttemptKey { owner, job, step: None, subjob: "main".parse().unwrap(), attempt: 1 }
}

fn chunk(position: u64) -> StoredOutput {
    let output = Output { rank: u32::MAX, stream: Stream::Stderr, data: Blob((0..=255).collect()) };
    let step = position.is_multiple_of(2).then(|| "even".parse().unwrap());
    StoredOutput { position, step, attempt: 1, output }
}

fn everything() -> Vec<Change> {
    let AttemptKey { owner, job: id, .. } = key();
    let (record, envelope) = (|text: &str| Record::of(&text).unwrap(), Envelope::new("signed"));
    let (submitted, state) = (Moment::from_secs(1), JobState::Waiting);
    let (revision, settled) = (1, false);
    let letter = |name: &str, due| Change::Letter { name: name.into(), due, record: record(name) };
    let mut changes = vec![
        Change::Job(JobRow {
            ticket: ticket(),
            owner,
            id,
            submitted,
            state,
            changed: 1 << 50,
            settled,
            revision,
            record: record("job"),
        }),
        Change::JobEnvelope { ticket: ticket(), revision, envelope: envelope.clone() },
        Change::Child {
            ticket: ticket(),
            root: ticket(),
            settled,
            revision,
            record: record("child"),
        },
        Change::Part(PartRow {
            placement: placement(),
            key: key(),
            revision,
            used: true,
            settled,
            record: record("part"),
        }),
        Change::PartEnvelope { placement: placement(), envelope },
        Change::Tasks(TaskChange::Used(key(), 0..10)),
        Change::Tasks(TaskChange::Unused(key(), 5..10)),
        letter("sent", Moment::from_secs(1)),
        letter("due", Moment::from_secs(2)),
        Change::LetterTried { name: "sent".into(), due: None },
        crate::usage::one_on(7),
        note("with\0nul"),
    ];
    changes.extend((1..=20).map(|it| Change::Output { ticket: ticket(), output: chunk(it) }));
    changes
}

async fn assert_has_everything(store: &Store) {
    let AttemptKey { owner, job, .. } = key();
    let (owner, job): (&Subject, &JobId) = (&owner, &job);
    let mut unsettled: Vec<String> = vec![];
    let take = |record, _| {
        unsettled.push(record);
        Ok(())
    };
    store.each_unsettled_job(take).await.unwrap();
    unsettled.sort();
    assert_eq!(unsettled, ["child", "job"]);
    assert_eq!(store.jobs_by_prefix::<String>(owner, "a-").await.unwrap(), ["job"]);
    assert_eq!(store.changed_jobs(owner, 0).await.unwrap(), [(1 << 50, "job".to_owned())]);
    assert_eq!(store.children::<String>(&ticket()).await.unwrap(), ["child"]);
    assert_eq!(store.envelope(&ticket(), 1).await.unwrap(), Some(Envelope::new("signed")));
    assert_eq!(store.output(&ticket(), 2, 32).await.unwrap(), Vec::from_iter((3..=20).map(chunk)));
    assert_eq!(store.unsettled_parts().try_collect::<Vec<String>>().await.unwrap(), ["part"]);
    assert_eq!(store.a_part_of_each_owner::<String>().await.unwrap(), ["part"]);
    assert_eq!(store.parts_of::<String>(owner, job).await.unwrap(), ["part"]);
    assert!(store.part_envelope(&placement()).await.unwrap().is_some());
    assert!(store.is_used(&key()).await.unwrap());
    for (run, is_used) in [(4..6, true), (5..9, false)] {
        let mut tasks = Tasks::default();
        tasks.extend([run]);
        assert_eq!(store.has_used(&key(), &tasks).await.unwrap(), is_used);
    }
    assert_eq!(store.failed_tasks(&ticket(), None).await.unwrap(), []);
    assert_eq!(store.reports(owner, 0).await.unwrap(), []);
    assert_eq!(store.next_letter().await.unwrap(), Some((Moment::from_secs(2), "due".to_owned())));
    assert_eq!(store.usage(&UsageQuery::default()).await.unwrap()[0].cpu_seconds, 1.5);
    assert_eq!(store.usage_of_job(None, &JobId::from_random([1; 16])).await.unwrap().len(), 1);
    assert_eq!(notes(store).await, ["with\0nul"]);
}

async fn all_that_is_written_comes_back_from_a_backup(database: Database) {
    let directory = tempfile::tempdir().unwrap();
    let [original, backup] =
        ["original", "backup"].map(|it| Database::sqlite(&directory.path().join(it)).unwrap());
    let first = open(&original).await;
    first.commit(&everything()).await.unwrap();
    original.copy_to(&database, Some(Moment::now())).await.unwrap();
    assert!(matches!(original.copy_to(&database, None).await, Err(StoreError::Occupied)));

    let restored = open(&database).await;
    assert_has_everything(&restored).await;
    assert!(restored.epoch().supersedes(open(&original).await.epoch()));
    // As when the answer to a commit was lost.
    restored.commit(&everything()).await.unwrap();
    database.copy_to(&backup, None).await.unwrap();
    restored.commit(&[note("not deposed")]).await.unwrap();
    assert_has_everything(&open(&backup).await).await;

    let AttemptKey { owner, job, .. } = key();
    let old = [
        Forget::Output(ticket(), 5),
        Forget::Ticket(ticket()),
        Forget::Usage(owner.clone(), job.clone()),
        Forget::Part(placement(), owner, job),
    ];
    restored.commit(&old.map(Change::Forget)).await.unwrap();
    assert_eq!(restored.output(&ticket(), 0, 32).await.unwrap(), []);
    assert!(!restored.is_used(&key()).await.unwrap());
    assert_eq!(restored.old_jobs::<String>(Moment::now(), None).await.unwrap(), [""; 0]);
    assert_eq!(restored.settled_parts::<String>(None).await.unwrap(), [""; 0]);
}
