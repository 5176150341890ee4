//! Copying a whole store, as it is at one moment, between databases of any kind.

use downbeat_schemas::Moment;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Column, Row, TypeInfo};

use crate::database::Connection;
use crate::error::Failure;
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
        to.commit().await?;
        Ok(to.close().await.and(from.close().await)?)
    }
}

async fn has_store(connection: &mut Connection) -> Result<bool, Failure> {
    Ok(!query("SELECT id FROM store").rows_on::<(String,)>(connection).await?.is_empty())
}

type Values = Vec<Value<'static>>;

fn rows<'c>(from: &'c mut Connection, table: &str) -> BoxStream<'c, Result<Values, Failure>> {
    let all = format!("SELECT * FROM {table}");
    match from {
        Connection::Sqlite(it) => it.stream(query(all), values_in_sqlite),
        Connection::Postgres(it) => {
            let rows = sqlx::query(AssertSqlSafe(all)).fetch(it);
            rows.map(|row| Ok(values_in_postgres(&row?)?)).boxed()
        }
    }
}

/// By the types that were declared, since SQLite keeps a boolean as an integer.
fn values_in_sqlite(row: &rusqlite::Row) -> rusqlite::Result<Values> {
    let value = |(index, column): (usize, rusqlite::Column)| {
        Ok(match column.decl_type() {
            Some("BOOLEAN") => Value::Truth(row.get(index)?),
            Some("BIGINT") => Value::Integer(row.get(index)?),
            Some("FLOAT") => Value::Real(row.get(index)?),
            Some("BLOB") => Value::Bytes(row.get::<_, Vec<u8>>(index)?.into()),
            _ => Value::Text(row.get::<_, Option<String>>(index)?.map(Into::into)),
        })
    };
    row.as_ref().columns().enumerate().map(value).collect()
}

fn values_in_postgres(row: &PgRow) -> sqlx::Result<Values> {
    let value = |index: usize| {
        Ok(match row.column(index).type_info().name() {
            "BOOL" => Value::Truth(row.try_get(index)?),
            "INT8" => Value::Integer(row.try_get(index)?),
            "FLOAT8" => Value::Real(row.try_get(index)?),
            "BYTEA" => Value::Bytes(row.try_get::<Vec<u8>, _>(index)?.into()),
            _ => Value::Text(row.try_get::<Option<String>, _>(index)?.map(Into::into)),
        })
    };
    (0..row.len()).map(value).collect()
}

async fn insert(to: &mut Connection, table: &str, rows: Vec<Values>) -> Result<u64, Failure> {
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
