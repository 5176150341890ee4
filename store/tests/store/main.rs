//! The store, on SQLite and on PostgreSQL. A test with `real_postgres` in its name starts a server.

#![allow(clippy::unwrap_used)]

mod contents;
mod databases;
mod election;
mod guarantees;
mod search;
mod usage;

use downbeat_store::{Change, Database, Record, Store};

async fn open(database: &Database) -> Store {
    Store::seize(database, "the-store".parse().unwrap()).await.unwrap()
}

fn note(text: &str) -> Change {
    Change::Note { topic: "test", name: text.into(), record: Record::of(&text).unwrap() }
}

async fn notes(store: &Store) -> Vec<String> {
    let mut notes: Vec<String> = store.notes("test").await.unwrap();
    notes.sort();
    notes
}
