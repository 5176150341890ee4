//! SQLite from asynchronous code.
//!
//! Handing a statement to another thread costs more than most statements do. So only what may take
//! long goes there: a flush to disk, a script, and a read of many rows.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{CachedStatement, OpenFlags, Row, ToSql};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::spawn_blocking;

use crate::error::Failure;
use crate::sql::{Query, Value};

/// Above the number of statements that a server repeats.
const STATEMENTS_KEPT: usize = 64;
/// Rows that pass between threads together.
const BATCH: usize = 32;

pub(crate) type Convert<T> = fn(&Row) -> rusqlite::Result<T>;

#[derive(Clone)]
pub(crate) struct Connection(Arc<Mutex<rusqlite::Connection>>);

impl Connection {
    fn open(file: &Path, flags: OpenFlags) -> Result<Self, Failure> {
        let flags = flags | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = rusqlite::Connection::open_with_flags(file, flags)?;
        connection.set_prepared_statement_cache_capacity(STATEMENTS_KEPT);
        Ok(Self(Arc::new(Mutex::new(connection))))
    }

    pub fn execute(&self, query: &Query) -> Result<u64, Failure> {
        let connection = lock(&self.0);
        let mut statement = prepare(&connection, query)?;
        Ok(statement.raw_execute()? as u64)
    }

    pub fn rows<T>(&self, query: &Query, convert: Convert<T>) -> Result<Vec<T>, Failure> {
        let connection = lock(&self.0);
        let mut statement = prepare(&connection, query)?;
        Ok(statement.raw_query().mapped(convert).collect::<Result<_, _>>()?)
    }

    pub async fn script(&self, text: String) -> Result<(), Failure> {
        let connection = self.clone();
        let ran = spawn_blocking(move || lock(&connection.0).execute_batch(&text));
        Ok(ran.await.map_err(std::io::Error::from)??)
    }

    pub fn stream<T: Send + 'static>(
        &self,
        query: Query,
        convert: Convert<T>,
    ) -> BoxStream<'static, Result<T, Failure>> {
        let (connection, query) = (self.clone(), query.into_owned());
        from_thread(move |batches| connection.send_rows(&query, convert, batches))
    }

    /// Stops when nobody listens.
    fn send_rows<T>(
        &self,
        query: &Query,
        convert: Convert<T>,
        batches: &Batches<T>,
    ) -> Result<(), Failure> {
        let connection = lock(&self.0);
        let mut statement = prepare(&connection, query)?;
        let mut rows = statement.raw_query().mapped(convert);
        loop {
            let batch: Vec<T> = rows.by_ref().take(BATCH).collect::<Result<_, _>>()?;
            let is_last = batch.len() < BATCH;
            if batches.blocking_send(batch).is_err() || is_last {
                return Ok(());
            }
        }
    }
}

/// A database file, and the connections that read it.
pub(crate) struct File {
    path: PathBuf,
    idle: Mutex<Vec<Connection>>,
    /// For long reads.
    turns: Arc<Semaphore>,
}

impl File {
    pub fn new(path: PathBuf, readers: usize) -> Self {
        Self { path, idle: Mutex::default(), turns: Arc::new(Semaphore::new(readers)) }
    }

    pub async fn writer(&self) -> Result<Connection, Failure> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE;
        let writer = Connection::open(&self.path, flags)?;
        writer.script("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL".into()).await?;
        Ok(writer)
    }

    pub fn rows<T>(&self, query: &Query, convert: Convert<T>) -> Result<Vec<T>, Failure> {
        self.read(|reader| reader.rows(query, convert))
    }

    pub fn stream<T: Send + 'static>(
        self: &Arc<Self>,
        query: Query,
        convert: Convert<T>,
    ) -> BoxStream<'static, Result<T, Failure>> {
        let (file, query) = (self.clone(), query.into_owned());
        let rows = async move {
            let turn = file.turns.clone().acquire_owned().await;
            from_thread(move |batches| {
                let _turn = turn;
                file.read(|reader| reader.send_rows(&query, convert, batches))
            })
        };
        stream::once(rows).flatten().boxed()
    }

    /// A connection that has failed is not used again.
    fn read<T>(&self, work: impl FnOnce(&Connection) -> Result<T, Failure>) -> Result<T, Failure> {
        let idle = lock(&self.idle).pop();
        let new = || Connection::open(&self.path, OpenFlags::SQLITE_OPEN_READ_ONLY);
        let reader = idle.map_or_else(new, Ok)?;
        work(&reader).inspect(|_| lock(&self.idle).push(reader))
    }
}

type Batches<T> = mpsc::Sender<Vec<T>>;

fn from_thread<T: Send + 'static>(
    produce: impl FnOnce(&Batches<T>) -> Result<(), Failure> + Send + 'static,
) -> BoxStream<'static, Result<T, Failure>> {
    let (sender, mut batches) = mpsc::channel(4);
    let producer = spawn_blocking(move || produce(&sender));
    // A thread that was never run, or that died, must not look like the last row.
    let ending = async { producer.await.map_err(std::io::Error::from)?.map(|()| vec![]) };
    let batches = stream::poll_fn(move |context| batches.poll_recv(context)).map(Ok);
    let rows = |batch: Vec<T>| stream::iter(batch).map(Ok);
    batches.chain(stream::once(ending)).map_ok(rows).try_flatten().boxed()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn prepare<'c>(
    connection: &'c rusqlite::Connection,
    query: &Query,
) -> rusqlite::Result<CachedStatement<'c>> {
    // To SQLite `$2` is a name, and `?2` a position.
    let mut statement = connection.prepare_cached(&query.text.replace('$', "?"))?;
    for (position, value) in (1..=statement.parameter_count()).zip(&query.values) {
        statement.raw_bind_parameter(position, value)?;
    }
    Ok(statement)
}

impl ToSql for Value<'_> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(ToSqlOutput::Borrowed(match self {
            Self::Text(None) | Self::Integer(None) => ValueRef::Null,
            Self::Text(Some(it)) => ValueRef::Text(it.as_bytes()),
            Self::Integer(Some(it)) => ValueRef::Integer(*it),
            Self::Truth(it) => ValueRef::Integer((*it).into()),
            Self::Real(it) => ValueRef::Real(*it),
            Self::Bytes(it) => ValueRef::Blob(it),
        }))
    }
}
