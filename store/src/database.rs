//! The two kinds of database, and the little in which they differ.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{AssertSqlSafe, ConnectOptions, PgConnection, PgPool, SqliteConnection, SqlitePool};

use crate::StoreError;

const READERS: u32 = 4;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Where a store is. Nothing is read or written until it is used.
#[derive(Clone)]
pub struct Database(pub(crate) Kind);

/// Each with its readers.
#[derive(Clone)]
pub(crate) enum Kind {
    Sqlite(SqlitePool),
    Postgres(PgPool),
}

/// Dropping it rolls back what it has begun.
pub(crate) enum Connection {
    Sqlite(SqliteConnection),
    Postgres(PgConnection),
}

impl Database {
    pub fn file_in(directory: &Path) -> PathBuf {
        directory.join("downbeat.db")
    }

    /// A new directory is private to this account.
    pub fn sqlite(directory: &Path) -> Result<Self, StoreError> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(directory);
        made.map_err(|error| StoreError::Directory { path: directory.into(), error })?;
        let options = SqliteConnectOptions::new()
            .filename(Self::file_in(directory))
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            .read_only(true)
            .disable_statement_logging();
        let readers = SqlitePoolOptions::new().max_connections(READERS).test_before_acquire(false);
        Ok(Self(Kind::Sqlite(readers.connect_lazy_with(options))))
    }

    pub fn postgres(url: &str) -> Result<Self, StoreError> {
        if !["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme)) {
            return Err(StoreError::BadUrl("it has another beginning".into()));
        }
        let options = url.parse::<PgConnectOptions>();
        let options = options.map_err(|error| StoreError::BadUrl(error.to_string()))?;
        // Whoever holds a lock for long has been stopped, and waiting would not help.
        let options = options.options([("lock_timeout", "1000")]).disable_statement_logging();
        let readers =
            PgPoolOptions::new().max_connections(READERS).acquire_timeout(CONNECT_TIMEOUT);
        Ok(Self(Kind::Postgres(readers.connect_lazy_with(options.application_name("downbeat")))))
    }

    /// The words for SQLite, or those for PostgreSQL.
    pub(crate) fn says(&self, sqlite: &'static str, postgres: &'static str) -> &'static str {
        match self.0 {
            Kind::Sqlite(_) => sqlite,
            Kind::Postgres(_) => postgres,
        }
    }

    /// One that may write.
    pub(crate) async fn connect(&self) -> sqlx::Result<Connection> {
        Ok(match &self.0 {
            Kind::Sqlite(readers) => {
                let options = (*readers.connect_options()).clone();
                let options = options.read_only(false).create_if_missing(true);
                Connection::Sqlite(options.connect().await?)
            }
            Kind::Postgres(readers) => {
                let options = readers.connect_options();
                let connected = tokio::time::timeout(CONNECT_TIMEOUT, options.connect()).await;
                Connection::Postgres(connected.map_err(std::io::Error::from)??)
            }
        })
    }
}

impl Connection {
    /// SQLite's last connection leaves everything in one file.
    pub async fn close(self) -> sqlx::Result<()> {
        match self {
            Self::Sqlite(it) => sqlx::Connection::close(it).await,
            Self::Postgres(it) => sqlx::Connection::close(it).await,
        }
    }

    /// Runs any number of statements.
    pub async fn script(&mut self, text: String) -> sqlx::Result<()> {
        let script = sqlx::raw_sql(AssertSqlSafe(text));
        match self {
            Self::Sqlite(it) => script.execute(it).await.map(drop),
            Self::Postgres(it) => script.execute(it).await.map(drop),
        }
    }
}
