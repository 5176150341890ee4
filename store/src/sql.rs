//! Statements that run on either kind of database.

use std::borrow::Cow;
use std::fmt::Display;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{AssertSqlSafe, FromRow, SqlSafeStr};

use crate::database::{Connection, Database, Kind};

pub(crate) enum Value<'a> {
    Text(Option<Cow<'a, str>>),
    Integer(Option<i64>),
    Truth(bool),
    Real(f64),
    Bytes(Cow<'a, [u8]>),
}

macro_rules! values {
    ($($kind:ty: $it:ident => $value:expr),* $(,)?) => {$(
        impl<'a> From<$kind> for Value<'a> {
            fn from($it: $kind) -> Self {
                $value
            }
        }
    )*};
}

values! {
    &'a str: it => Self::Text(Some(it.into())),
    &'a String: it => Self::Text(Some(it.into())),
    String: it => Self::Text(Some(it.into())),
    Option<&'a str>: it => Self::Text(it.map(Into::into)),
    i64: it => Self::Integer(Some(it)),
    Option<i64>: it => Self::Integer(it),
    bool: it => Self::Truth(it),
    f64: it => Self::Real(it),
    &'a Vec<u8>: it => Self::Bytes(it.into()),
}

/// A tuple that both databases can give.
pub(crate) trait Row:
    for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> + Send + Unpin + 'static
{
}

impl<T> Row for T where
    T: for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> + Send + Unpin + 'static
{
}

/// Nothing from outside goes into its text: that is what values are for.
pub(crate) struct Query<'a> {
    text: Cow<'static, str>,
    values: Vec<Value<'a>>,
}

pub(crate) fn query<'a>(text: impl Into<Cow<'static, str>>) -> Query<'a> {
    Query { text: text.into(), values: Vec::with_capacity(10) }
}

/// The query, as one driver takes it.
macro_rules! bound {
    ($query:expr, $make:path) => {{
        let Query { text, values } = $query;
        let text = match text {
            Cow::Borrowed(text) => text.into_sql_str(),
            Cow::Owned(text) => AssertSqlSafe(text).into_sql_str(),
        };
        values.into_iter().fold($make(text), |query, value| match value {
            Value::Text(it) => query.bind(it.map(without_nul)),
            Value::Integer(it) => query.bind(it),
            Value::Truth(it) => query.bind(it),
            Value::Real(it) => query.bind(it),
            Value::Bytes(it) => query.bind(it.into_owned()),
        })
    }};
}

/// PostgreSQL takes no NUL in text. Records escape it, so only what they are found by can have one.
fn without_nul(text: Cow<str>) -> String {
    if text.contains('\0') { text.replace('\0', "\u{fffd}") } else { text.into_owned() }
}

impl<'a> Query<'a> {
    /// Gives the next `$N` its value.
    pub fn bind(mut self, value: impl Into<Value<'a>>) -> Self {
        self.values.push(value.into());
        self
    }

    pub fn push(&mut self, text: impl Display) -> &mut Self {
        self.text.to_mut().push_str(&text.to_string());
        self
    }

    /// Writes a `$N`, and gives it its value.
    pub fn push_bind(&mut self, value: impl Into<Value<'a>>) -> &mut Self {
        self.values.push(value.into());
        let number = self.values.len();
        self.push(format_args!("${number}"))
    }

    /// Says how many rows it changed.
    pub async fn execute(self, connection: &mut Connection) -> sqlx::Result<u64> {
        Ok(match connection {
            Connection::Sqlite(it) => bound!(self, sqlx::query).execute(it).await?.rows_affected(),
            Connection::Postgres(it) => {
                bound!(self, sqlx::query).execute(it).await?.rows_affected()
            }
        })
    }

    pub async fn rows_on<T: Row>(self, connection: &mut Connection) -> sqlx::Result<Vec<T>> {
        match connection {
            Connection::Sqlite(it) => bound!(self, sqlx::query_as).fetch_all(it).await,
            Connection::Postgres(it) => bound!(self, sqlx::query_as).fetch_all(it).await,
        }
    }

    pub fn stream<T: Row>(self, database: &Database) -> BoxStream<'_, sqlx::Result<T>> {
        match &database.0 {
            Kind::Sqlite(pool) => bound!(self, sqlx::query_as).fetch(pool).boxed(),
            Kind::Postgres(pool) => bound!(self, sqlx::query_as).fetch(pool).boxed(),
        }
    }

    pub async fn rows<T: Row>(self, database: &Database) -> sqlx::Result<Vec<T>> {
        self.stream(database).try_collect().await
    }

    /// Of a query that selects one text.
    pub async fn texts(self, database: &Database) -> sqlx::Result<Vec<String>> {
        self.stream(database).map_ok(|(text,): (String,)| text).try_collect().await
    }
}
