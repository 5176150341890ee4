//! Runs a statement on either kind of database.

use std::borrow::Cow;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, FromRow, SqlSafeStr};

use crate::database::{Connection, Database, Kind, PATIENCE, in_time};
use crate::error::Failure;
use crate::sql::{Query, Value};

/// A tuple that both databases can give.
pub(crate) trait Row: for<'r> FromRow<'r, PgRow> + Send + Unpin + 'static {
    fn of_sqlite(row: &rusqlite::Row) -> rusqlite::Result<Self>;
}

impl<T> Row for T
where
    T: for<'r> FromRow<'r, PgRow> + Send + Unpin + 'static,
    T: for<'r> TryFrom<&'r rusqlite::Row<'r>, Error = rusqlite::Error>,
{
    fn of_sqlite(row: &rusqlite::Row) -> rusqlite::Result<Self> {
        row.try_into()
    }
}

/// The query, as PostgreSQL's driver takes it.
macro_rules! bound {
    ($query:expr, $make:path) => {{
        let Query { text, values } = $query;
        let text = match text {
            Cow::Borrowed(text) => text.into_sql_str(),
            Cow::Owned(text) => AssertSqlSafe(text).into_sql_str(),
        };
        values.into_iter().fold($make(text), |query, value| match value {
            Value::Text(it) => query.bind(it.map(Cow::into_owned)),
            Value::Integer(it) => query.bind(it),
            Value::Truth(it) => query.bind(it),
            Value::Real(it) => query.bind(it),
            Value::Bytes(it) => query.bind(it.into_owned()),
        })
    }};
}

impl Query<'_> {
    /// Says how many rows it changed.
    pub async fn execute(self, connection: &mut Connection) -> Result<u64, Failure> {
        match connection {
            Connection::Sqlite(it) => it.execute(&self),
            Connection::Postgres(it) => {
                Ok(bound!(self, sqlx::query).execute(it).await?.rows_affected())
            }
        }
    }

    pub async fn rows_on<T: Row>(self, connection: &mut Connection) -> Result<Vec<T>, Failure> {
        match connection {
            Connection::Sqlite(it) => it.rows(&self, T::of_sqlite),
            Connection::Postgres(it) => Ok(bound!(self, sqlx::query_as).fetch_all(it).await?),
        }
    }

    pub fn stream<'d, T: Row>(self, database: &'d Database) -> BoxStream<'d, Result<T, Failure>> {
        match &database.0 {
            Kind::Sqlite(file) => file.stream(self, T::of_sqlite),
            Kind::Postgres(pool) => {
                let rows = bound!(self, sqlx::query_as).fetch(pool).err_into::<Failure>();
                let next = |mut rows: BoxStream<'d, _>| {
                    in_time(
                        PATIENCE,
                        async move { Ok(rows.try_next().await?.map(|it| (it, rows))) },
                    )
                };
                stream::try_unfold(rows.boxed(), next).boxed()
            }
        }
    }

    pub async fn rows<T: Row>(self, database: &Database) -> Result<Vec<T>, Failure> {
        self.stream(database).try_collect().await
    }

    /// Of a query that selects one text.
    pub async fn texts(self, database: &Database) -> Result<Vec<String>, Failure> {
        self.stream(database).map_ok(|(text,): (String,)| text).try_collect().await
    }

    /// The same, sooner, where an index leads straight to a few rows. It holds up its thread.
    pub async fn look_up(self, database: &Database) -> Result<Vec<String>, Failure> {
        match &database.0 {
            Kind::Sqlite(file) => file.rows(&self, |row| row.get(0)),
            Kind::Postgres(_) => self.texts(database).await,
        }
    }
}
