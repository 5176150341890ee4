//! Statements, written once for both kinds of database.

use std::borrow::Cow;
use std::fmt::Display;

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

/// Nothing from outside goes into its text: that is what values are for.
pub(crate) struct Query<'a> {
    pub text: Cow<'static, str>,
    pub values: Vec<Value<'a>>,
}

pub(crate) fn query<'a>(text: impl Into<Cow<'static, str>>) -> Query<'a> {
    Query { text: text.into(), values: Vec::with_capacity(10) }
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
}
