//! What servers rely on: formats, epochs and whole commits.

#![allow(clippy::unwrap_used)]

use std::path::Path;

use downbeat_schemas::Moment;
use downbeat_store::{Change, JobRow, Record, Store, StoreError};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, SqliteConnection};

async fn open(directory: &Path, id_if_new: &str) -> Result<Store, StoreError> {
    Store::open(directory, id_if_new.parse().unwrap()).await
}

fn note(text: &str) -> Change {
    Change::Note { topic: "test", name: text.into(), record: Record::of(&text).unwrap() }
}

async fn notes(store: &Store) -> Vec<String> {
    let mut notes: Vec<String> = store.notes("test").await.unwrap();
    notes.sort();
    notes
}

/// All have the same owner and id, so a store takes only one.
fn job(ticket: &str) -> Change {
    Change::Job(JobRow {
        ticket: ticket.parse().unwrap(),
        owner: "/CN=User".parse().unwrap(),
        id: "the-one-id".parse().unwrap(),
        submitted: Moment::EPOCH,
        state: downbeat_schemas::JobState::Waiting,
        changed: 0,
        settled: false,
        revision: 1,
        record: Record::of(&ticket).unwrap(),
    })
}

async fn format(database: &mut SqliteConnection) -> i64 {
    sqlx::query_scalar("PRAGMA user_version").fetch_one(database).await.unwrap()
}

#[tokio::test]
async fn a_newer_format_is_refused_and_left_as_it_is() {
    let directory = tempfile::tempdir().unwrap();
    let store = open(directory.path(), "first-id").await.unwrap();
    let file = SqliteConnectOptions::new().filename(directory.path().join("downbeat.db"));
    let mut database = file.connect().await.unwrap();
    sqlx::raw_sql("PRAGMA user_version = 999").execute(&mut database).await.unwrap();

    let refusal = open(directory.path(), "first-id").await.err();
    assert!(matches!(refusal, Some(StoreError::TooNew { found: 999, .. })), "{refusal:?}");
    assert_eq!(format(&mut database).await, 999);
    store.commit(&[note("not deposed")]).await.unwrap();
}

#[tokio::test]
async fn a_deposed_writer_fails_and_its_successor_has_what_it_wrote() {
    let directory = tempfile::tempdir().unwrap();
    let old = open(directory.path(), "first-id").await.unwrap();
    old.commit(&[note("before")]).await.unwrap();
    let new = open(directory.path(), "second-id").await.unwrap();
    assert_eq!(new.epoch().store, old.epoch().store);
    assert!(new.epoch().number > old.epoch().number);

    assert!(matches!(old.insist(&[note("too late")]).await, Err(StoreError::Deposed)));
    new.commit(&[note("after")]).await.unwrap();
    assert_eq!(notes(&new).await, ["after", "before"]);
}

#[tokio::test]
async fn a_commit_is_all_or_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let store = open(directory.path(), "first-id").await.unwrap();
    let clash = [note("early"), job("ticket-one"), job("ticket-two"), note("late")];
    store.commit(&clash).await.unwrap_err();
    assert_eq!(notes(&store).await, [""; 0]);

    store.commit(&[note("next"), job("ticket-two")]).await.unwrap();
    assert_eq!(notes(&store).await, ["next"]);
    let kept = store.job(&"/CN=User".parse().unwrap(), &"the-one-id".parse().unwrap()).await;
    assert_eq!(kept.unwrap(), Some("ticket-two".to_owned()));
}
