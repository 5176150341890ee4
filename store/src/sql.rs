//! Statements that run on either kind of database.

use std::borrow::Cow;
use std::fmt::Display;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, FromRow, SqlSafeStr};

use crate::database::{Connection, Database, Kind};
use crate::error::Failure;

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

impl Value<'_> {
    /// PostgreSQL takes no NUL in text. Records escape it, so only what they are found by can have one.
    fn without_nul(self) -> Self {
        match self {
            Self::Text(Some(it)) if it.contains('\0') => it.replace('\0', "\u{fffd}").into(),
            other => other,
        }
    }

    fn into_owned(self) -> Value<'static> {
        match self {
            Self::Text(it) => Value::Text(it.map(|it| it.into_owned().into())),
            Self::Integer(it) => Value::Integer(it),
            Self::Truth(it) => Value::Truth(it),
            Self::Real(it) => Value::Real(it),
            Self::Bytes(it) => Value::Bytes(it.into_owned().into()),
        }
    }
}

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

/// Nothing from outside goes into its text: that is what values are for.
pub(crate) struct Query<'a> {
    pub text: Cow<'static, str>,
    pub values: Vec<Value<'a>>,
}

pub(crate) fn query<'a>(text: impl Into<Cow<'static, str>>) -> Query<'a> {
    Query { text: text.into(), values: Vec::with_capacity(10) }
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

impl<'a> Query<'a> {
    /// Gives the next `$N` its value.
    pub fn bind(mut self, value: impl Into<Value<'a>>) -> Self {
        self.values.push(value.into().without_nul());
        self
    }

    pub fn push(&mut self, text: impl Display) -> &mut Self {
        self.text.to_mut().push_str(&text.to_string());
        self
    }

    /// Writes a `$N`, and gives it its value.
    pub fn push_bind(&mut self, value: impl Into<Value<'a>>) -> &mut Self {
        self.values.push(value.into().without_nul());
        let number = self.values.len();
        self.push(format_args!("${number}"))
    }

    pub fn into_owned(self) -> Query<'static> {
        Query { text: self.text, values: self.values.into_iter().map(Value::into_owned).collect() }
    }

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

    pub fn stream<T: Row>(self, database: &Database) -> BoxStream<'_, Result<T, Failure>> {
        match &database.0 {
            Kind::Sqlite(file) => file.stream(self, T::of_sqlite),
            Kind::Postgres(pool) => bound!(self, sqlx::query_as).fetch(pool).err_into().boxed(),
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
