use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot use {} for state: {error}", path.display())]
    Directory { path: PathBuf, error: std::io::Error },
    #[error("the store has format {found}, and this release knows only up to {known}; upgrade it")]
    TooNew { found: i64, known: usize },
    #[error("another server has opened this store, so this one must stop")]
    Deposed,
    #[error("the store holds a record that cannot be read: {0}")]
    Corrupt(String),
    #[error("write `database` like `postgres://user@host/name`: {0}")]
    BadUrl(String),
    #[error(
        "there is a store there already; use an empty database, or move `store` in the state directory aside"
    )]
    Occupied,
    /// It may work later.
    #[error("the store failed: {0}")]
    Unavailable(#[from] Failure),
}

/// What a database's driver said.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Postgres(#[from] sqlx::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl StoreError {
    /// The database is away or busy, as opposed to refusing this user or lacking this name.
    pub fn is_passing(&self) -> bool {
        let error = match self {
            Self::Unavailable(Failure::Postgres(error)) => error,
            other => return matches!(other, Self::Unavailable(Failure::Io(_))),
        };
        // SQLSTATEs of a connection, of resources, of a lock, and of a shutdown or a start.
        let passing = |code: &str| ["08", "53", "55", "57"].iter().any(|it| code.starts_with(it));
        match error {
            sqlx::Error::Database(error) => error.code().is_some_and(|code| passing(&code)),
            error => matches!(error, sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut),
        }
    }
}
