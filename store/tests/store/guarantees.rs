//! What servers rely on: formats, epochs and whole commits.

use std::time::Duration;

use downbeat_schemas::Moment;
use downbeat_store::{Change, Database, JobRow, Record, Store, StoreError};
use sqlx::{Connection, PgConnection};
use tokio::time::timeout;

use crate::databases::{Postgres, on_both};
use crate::{note, notes};

on_both!(a_deposed_writer_fails_and_its_successor_has_what_it_wrote, a_commit_is_all_or_nothing);

async fn open(database: &Database, id_if_new: &str) -> Result<Store, StoreError> {
    Store::seize(database, id_if_new.parse().unwrap()).await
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

#[tokio::test]
async fn a_newer_format_is_refused_and_left_as_it_is() {
    let directory = tempfile::tempdir().unwrap();
    let place = Database::sqlite(directory.path()).unwrap();
    let store = open(&place, "first-id").await.unwrap();
    let database = rusqlite::Connection::open(Database::file_in(directory.path())).unwrap();
    database.pragma_update(None, "user_version", 999).unwrap();

    let refusal = open(&place, "first-id").await.err();
    assert!(matches!(refusal, Some(StoreError::TooNew { found: 999, .. })), "{refusal:?}");
    assert_eq!(database.pragma_query_value(None, "user_version", |row| row.get(0)), Ok(999));
    store.commit(&[note("not deposed")]).await.unwrap();
}

async fn a_deposed_writer_fails_and_its_successor_has_what_it_wrote(place: Database) {
    let old = open(&place, "first-id").await.unwrap();
    old.commit(&[note("before")]).await.unwrap();
    let new = open(&place, "second-id").await.unwrap();
    assert_eq!(new.epoch().store, old.epoch().store);
    assert!(new.epoch().number > old.epoch().number);

    assert!(matches!(old.insist(&[note("too late")]).await, Err(StoreError::Deposed)));
    new.commit(&[note("after")]).await.unwrap();
    assert_eq!(notes(&new).await, ["after", "before"]);
}

async fn a_commit_is_all_or_nothing(place: Database) {
    let store = open(&place, "first-id").await.unwrap();
    let clash = [note("early"), job("ticket-one"), job("ticket-two"), note("late")];
    store.commit(&clash).await.unwrap_err();
    assert_eq!(notes(&store).await, [""; 0]);

    let (owner, id) = ("/CN=User".parse().unwrap(), "the-one-id".parse().unwrap());
    assert!(!store.has_job(&owner, &id).await.unwrap());
    store.commit(&[note("next"), job("ticket-two")]).await.unwrap();
    assert!(store.has_job(&owner, &id).await.unwrap());
    assert_eq!(notes(&store).await, ["next"]);
    let kept = store.job(&owner, &id).await;
    assert_eq!(kept.unwrap(), Some("ticket-two".to_owned()));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn real_postgres_refuses_a_newer_format() {
    let server = Postgres::new();
    let store = open(&server.database(), "first-id").await.unwrap();
    let mut admin = PgConnection::connect(&server.url()).await.unwrap();
    sqlx::raw_sql("COMMENT ON TABLE store IS '999'").execute(&mut admin).await.unwrap();
    let refusal = open(&server.database(), "first-id").await.err();
    assert!(matches!(refusal, Some(StoreError::TooNew { found: 999, .. })), "{refusal:?}");
    store.commit(&[note("not deposed")]).await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn real_postgres_that_does_not_answer_a_commit_is_given_up() {
    let server = Postgres::new();
    let store = open(&server.database(), "first-id").await.unwrap();
    store.commit(&[note("before")]).await.unwrap();
    let mut admin = PgConnection::connect(&server.url()).await.unwrap();
    let stall = "CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS
                 'BEGIN PERFORM pg_sleep(600); RETURN NEW; END';
                 CREATE TRIGGER stall BEFORE INSERT ON notes FOR EACH ROW
                 WHEN (NEW.name = 'stalled') EXECUTE FUNCTION stall()";
    sqlx::raw_sql(stall).execute(&mut admin).await.unwrap();
    tokio::time::pause();
    let stalled = timeout(Duration::from_secs(300), store.commit(&[note("stalled")])).await;
    assert!(stalled.unwrap().unwrap_err().is_passing());
    tokio::time::resume();
    store.commit(&[note("after")]).await.unwrap();
    assert_eq!(notes(&store).await, ["after", "before"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn real_postgres_that_does_not_answer_a_read_is_given_up() {
    let server = Postgres::new();
    let store = open(&server.database(), "first-id").await.unwrap();
    let mut admin = PgConnection::connect(&server.url()).await.unwrap();
    let stall = "ALTER TABLE notes RENAME TO kept;
                 CREATE VIEW notes AS SELECT * FROM kept WHERE (SELECT pg_sleep(600)) IS NOT NULL";
    sqlx::raw_sql(stall).execute(&mut admin).await.unwrap();
    let read = tokio::spawn(async move { store.notes::<String>("any").await });
    let asleep = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    while sqlx::query(asleep).fetch_optional(&mut admin).await.unwrap().is_none() {
        assert!(!read.is_finished());
    }
    tokio::time::pause();
    let stalled = timeout(Duration::from_secs(300), read).await;
    assert!(stalled.unwrap().unwrap().unwrap_err().is_passing());
}
