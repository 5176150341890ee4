//! Copying a whole store, as it is at one moment, between databases of any kind.

use downbeat_schemas::Moment;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use sqlx::{AssertSqlSafe, Column, Row, TypeInfo};

use crate::database::Connection;
use crate::sql::{Value, query};
use crate::{Database, StoreError};

/// A conductor that finds a note with this topic and name has yet to ask its sites what it missed.
pub const RESTORED: &str = "restored";
/// In one statement. A row may be a few MiB.
const ROWS: usize = 16;

impl Database {
    /// Whether a server has ever opened it.
    pub async fn has_store(&self) -> Result<bool, StoreError> {
        Ok(has_store(&mut self.connect_up_to_date().await?).await?)
    }

    /// Holds up no server that is using `self`. `target` must have no store, and gets all or nothing.
    /// A copy that is `restored` comes after every epoch that the original has had.
    pub async fn copy_to(&self, target: &Self, restored: Option<Moment>) -> Result<(), StoreError> {
        let mut from = self.connect_up_to_date().await?;
        let mut to = target.connect_up_to_date().await?;
        from.script(self.says("BEGIN", "BEGIN ISOLATION LEVEL REPEATABLE READ").into()).await?;
        to.script(target.says("BEGIN IMMEDIATE", "BEGIN; LOCK TABLE store").into()).await?;
        if has_store(&mut to).await? {
            return Err(StoreError::Occupied);
        }
        for table in crate::open::tables() {
            let mut batches = rows(&mut from, table).try_chunks(ROWS);
            while let Some(batch) = batches.try_next().await.map_err(|it| it.1)? {
                insert(&mut to, table, batch).await?;
            }
        }
        if let Some(now) = restored {
            // Changes are numbered by epoch, and clients may have seen numbers of the lost ones.
            let later = "UPDATE store SET epoch = epoch + 1000,
                         restored = CASE WHEN restored >= $1 THEN restored + 1 ELSE $1 END";
            query(later).bind(now.micros()).execute(&mut to).await?;
            let note = "INSERT INTO notes VALUES ($1, $1, 'null') ON CONFLICT DO NOTHING";
            query(note).bind(RESTORED).execute(&mut to).await?;
        }
        query("COMMIT").execute(&mut to).await?;
        Ok(to.close().await.and(from.close().await)?)
    }
}

async fn has_store(connection: &mut Connection) -> sqlx::Result<bool> {
    Ok(!query("SELECT id FROM store").rows_on::<(String,)>(connection).await?.is_empty())
}

macro_rules! values_of {
    ($row:ident) => {{
        let value = |index: usize| {
            // SQLite has only integers where it has declared booleans, and names them as declared.
            Ok(match $row.column(index).type_info().name() {
                "BOOL" | "BOOLEAN" => Value::Truth($row.try_get(index)?),
                "INT8" | "INTEGER" => Value::Integer($row.try_get(index)?),
                "FLOAT8" | "REAL" => Value::Real($row.try_get(index)?),
                "BYTEA" | "BLOB" => Value::Bytes($row.try_get::<Vec<u8>, _>(index)?.into()),
                _ => Value::Text($row.try_get::<Option<String>, _>(index)?.map(Into::into)),
            })
        };
        (0..$row.len()).map(value).collect::<sqlx::Result<Vec<Value<'static>>>>()
    }};
}

fn rows<'c>(
    from: &'c mut Connection,
    table: &str,
) -> BoxStream<'c, sqlx::Result<Vec<Value<'static>>>> {
    let all = AssertSqlSafe(format!("SELECT * FROM {table}"));
    match from {
        Connection::Sqlite(it) => {
            sqlx::query(all).fetch(it).map(|row| row.and_then(|row| values_of!(row))).boxed()
        }
        Connection::Postgres(it) => {
            sqlx::query(all).fetch(it).map(|row| row.and_then(|row| values_of!(row))).boxed()
        }
    }
}

async fn insert(
    to: &mut Connection,
    table: &str,
    rows: Vec<Vec<Value<'static>>>,
) -> sqlx::Result<u64> {
    let mut insert = query(format!("INSERT INTO {table} VALUES"));
    for (number, row) in rows.into_iter().enumerate() {
        insert.push(if number == 0 { " (" } else { ", (" });
        for (number, value) in row.into_iter().enumerate() {
            insert.push(if number == 0 { "" } else { ", " }).push_bind(value);
        }
        insert.push(")");
    }
    insert.execute(to).await
}
