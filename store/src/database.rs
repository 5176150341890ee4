//! The two kinds of database, and the little in which they differ.

use std::fs::DirBuilder;
use std::net::IpAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgPoolOptions, PgSslMode};
use sqlx::{AssertSqlSafe, ConnectOptions, PgConnection, PgPool};
use tracing::subscriber::{NoSubscriber, with_default};

use crate::error::Failure;
use crate::sql::query;
use crate::{StoreError, sqlite};

const READERS: u32 = 4;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// For a statement or a row of PostgreSQL. A connection can be lost without a sign.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

const PARAMETERS: [&str; 11] = [
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "password",
    "options",
];

/// Where a store is. Nothing is read or written until it is used.
#[derive(Clone)]
pub struct Database(pub(crate) Kind);

/// Each with its readers.
#[derive(Clone)]
pub(crate) enum Kind {
    Sqlite(Arc<sqlite::File>),
    Postgres(PgPool),
}

/// Dropping it rolls back what it has begun.
pub(crate) enum Connection {
    Sqlite(sqlite::Connection),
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
        let file = sqlite::File::new(Self::file_in(directory), READERS as usize);
        Ok(Self(Kind::Sqlite(file.into())))
    }

    pub fn postgres(url: &str) -> Result<Self, StoreError> {
        if !["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme)) {
            return Err(StoreError::BadUrl("it has another beginning".into()));
        }
        let parameters = url.split_once('?').into_iter().flat_map(|(_, query)| query.split('&'));
        let names: Vec<&str> = parameters.filter_map(|it| it.split('=').next()).collect();
        // The driver would pass over a misspelt `sslmode`.
        if names.iter().any(|name| !PARAMETERS.contains(name)) {
            return Err(StoreError::BadUrl(format!(
                "after `?` it takes only {}",
                PARAMETERS.join(", ")
            )));
        }
        // It logs a line of `~/.pgpass` that it cannot read.
        let options = with_default(NoSubscriber::new(), || url.parse::<PgConnectOptions>());
        let mut options = options.map_err(|error| StoreError::BadUrl(error.to_string()))?;
        if matches!(options.get_ssl_mode(), PgSslMode::Prefer)
            && !names.contains(&"sslmode")
            && !is_local(&options)
        {
            options = options.ssl_mode(PgSslMode::VerifyFull);
        }
        // Whoever holds a lock for long has been stopped, and waiting would not help. A commit is on
        // disk when it is answered, whatever the server's own setting.
        let settings = [("lock_timeout", "1000"), ("synchronous_commit", "on")];
        let options = options.options(settings).disable_statement_logging();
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
    pub(crate) async fn connect(&self) -> Result<Connection, Failure> {
        Ok(match &self.0 {
            Kind::Sqlite(file) => Connection::Sqlite(file.writer().await?),
            Kind::Postgres(readers) => {
                let options = readers.connect_options();
                let connected = tokio::time::timeout(CONNECT_TIMEOUT, options.connect()).await;
                Connection::Postgres(connected.map_err(std::io::Error::from)??)
            }
        })
    }
}

pub(crate) async fn in_time<T, E: From<Failure>>(
    limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    tokio::time::timeout(limit, work).await.map_err(|late| Failure::Io(late.into()))?
}

fn is_local(options: &PgConnectOptions) -> bool {
    let host = options.get_host().trim_matches(['[', ']']);
    options.get_socket().is_some()
        || host.starts_with('/')
        || host == "localhost"
        || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

impl Connection {
    /// Runs any number of statements, which may take long.
    pub async fn script(&mut self, text: String) -> Result<(), Failure> {
        match self {
            Self::Sqlite(it) => it.script(text).await,
            Self::Postgres(it) => {
                Ok(sqlx::raw_sql(AssertSqlSafe(text)).execute(it).await.map(drop)?)
            }
        }
    }

    /// How long one step of a commit may take.
    pub fn patience(&self) -> Duration {
        match self {
            Self::Sqlite(_) => Duration::MAX,
            Self::Postgres(_) => PATIENCE,
        }
    }

    /// If the connection is lost without a sign, the server frees its locks.
    pub async fn begin(&mut self) -> Result<(), Failure> {
        match self {
            Self::Sqlite(_) => query("BEGIN IMMEDIATE").execute(self).await.map(drop),
            Self::Postgres(_) => {
                let begin = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '30s'";
                self.script(begin.into()).await
            }
        }
    }

    pub async fn commit(&mut self) -> Result<(), Failure> {
        self.script("COMMIT".into()).await
    }

    /// SQLite's last connection leaves everything in one file.
    pub async fn close(self) -> Result<(), Failure> {
        match self {
            Self::Sqlite(_) => Ok(()),
            Self::Postgres(it) => Ok(sqlx::Connection::close(it).await?),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_server_on_another_machine_is_verified_unless_the_url_says_otherwise() {
        let mode = |rest: &str| match Database::postgres(&format!("postgres://grid:secret@{rest}"))
        {
            Ok(Database(Kind::Postgres(it))) => {
                format!("{:?}", it.connect_options().get_ssl_mode())
            }
            other => other.err().unwrap().to_string(),
        };
        assert_eq!(mode("db.example.org/grid"), "VerifyFull");
        assert_eq!(mode("localhost/grid?host=db.example.org"), "VerifyFull");
        assert_eq!(mode("db.example.org/grid?sslmode=prefer"), "Prefer");
        assert_eq!([mode("127.0.0.1/grid"), mode("[::1]/grid")], ["Prefer"; 2]);
        for flawed in ["db/grid?sslMode=require", "db/grid?passwd=secret", "db:port/grid"] {
            let refusal = mode(flawed);
            assert!(refusal.starts_with("write `database`") && !refusal.contains("secret"));
        }
    }
}
