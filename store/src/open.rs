//! Opening a store, and bringing its format up to date.

use std::path::Path;
use std::sync::Arc;

use downbeat_schemas::link::Epoch;
use downbeat_schemas::{BadName, Moment, Ticket};

use crate::database::Connection;
use crate::sql::query;
use crate::{Database, Store, StoreError, lease};

/// Format N is the first N of these. One that has been released never changes.
const MIGRATIONS: [&str; 1] = [include_str!("../migrations/001-first.sql")];

impl Store {
    /// Opens the SQLite store in `directory`.
    pub async fn open(directory: &Path, id_if_new: Ticket) -> Result<Self, StoreError> {
        Self::seize(&Database::sqlite(directory)?, id_if_new).await
    }

    /// Deposes whoever wrote to the database before. A new store is named `id_if_new`.
    pub async fn seize(database: &Database, id_if_new: Ticket) -> Result<Self, StoreError> {
        let mut writer = database.connect_up_to_date().await?;
        lease::evict(&mut writer).await?;
        query("INSERT INTO store SELECT $1, 0, NULL WHERE NOT EXISTS (SELECT 1 FROM store)")
            .bind(id_if_new.as_str())
            .execute(&mut writer)
            .await?;
        let raise = query("UPDATE store SET epoch = epoch + 1 RETURNING id, epoch, restored");
        let (id, number, restored): (String, i64, Option<i64>) = raise
            .rows_on(&mut writer)
            .await?
            .pop()
            .ok_or_else(|| StoreError::Corrupt("its epoch".into()))?;
        let epoch = Epoch {
            store: id.parse().map_err(|bad: BadName| StoreError::Corrupt(bad.to_string()))?,
            restored: restored.map(Moment::from_micros),
            number: number.unsigned_abs(),
        };
        Ok(Self { writer: Arc::new(Some(writer).into()), database: database.clone(), epoch })
    }
}

impl Database {
    /// Fails unless a server could use it. One that does is not disturbed.
    pub async fn try_out(&self) -> Result<(), StoreError> {
        pending(&mut self.connect().await?).await.map(drop)
    }

    pub(crate) async fn connect_up_to_date(&self) -> Result<Connection, StoreError> {
        let mut connection = self.connect().await?;
        if pending(&mut connection).await?.is_empty() {
            return Ok(connection);
        }
        let alone = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '3s';
                     SELECT pg_advisory_xact_lock(2119)";
        connection.script(self.says("BEGIN IMMEDIATE", alone).into()).await?;
        let (steps, known) = (pending(&mut connection).await?.concat(), MIGRATIONS.len());
        let script = match connection {
            Connection::Sqlite(_) => format!("{steps} PRAGMA user_version = {known}; COMMIT"),
            Connection::Postgres(_) => {
                // Text is ordered by its bytes, as in SQLite.
                let steps =
                    steps.replace(" TEXT", " TEXT COLLATE \"C\"").replace(" BLOB", " BYTEA");
                format!("{steps} {} COMMENT ON TABLE store IS '{known}'; COMMIT", lease::TABLE)
            }
        };
        connection.script(script).await?;
        Ok(connection)
    }
}

async fn pending(connection: &mut Connection) -> Result<&'static [&'static str], StoreError> {
    let format = query(match connection {
        Connection::Sqlite(_) => "PRAGMA user_version",
        Connection::Postgres(_) => {
            "SELECT CAST(obj_description(oid, 'pg_class') AS BIGINT) FROM pg_class
             WHERE relname = 'store' AND pg_table_is_visible(oid)"
        }
    });
    let (found,): (i64,) = format.rows_on(connection).await?.pop().unwrap_or_default();
    let pending = usize::try_from(found).ok().and_then(|done| MIGRATIONS.get(done..));
    pending.ok_or(StoreError::TooNew { found, known: MIGRATIONS.len() })
}

pub(crate) fn tables() -> impl Iterator<Item = &'static str> {
    let statements = MIGRATIONS.iter().flat_map(|step| step.split("CREATE TABLE ").skip(1));
    statements.filter_map(|statement| statement.split_whitespace().next())
}
