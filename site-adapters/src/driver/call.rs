//! A batch system's command, and the ids that it may be given.

use downbeat_schemas::batch::{BatchError, BatchId};

use super::Reply;

/// A command. No shell reads it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Call {
    pub program: String,
    pub arguments: Vec<String>,
    pub input: String,
    pub variables: Vec<(&'static str, String)>,
}

impl Call {
    pub fn new(program: &str) -> Self {
        Self { program: program.into(), ..Self::default() }
    }

    pub fn arg(mut self, word: impl ToString) -> Self {
        self.arguments.push(word.to_string());
        self
    }

    pub fn args(self, words: impl IntoIterator<Item: ToString>) -> Self {
        words.into_iter().fold(self, Self::arg)
    }

    pub fn option(self, name: &str, value: impl ToString) -> Self {
        self.arg(name).arg(value)
    }

    pub fn optional(self, name: &str, value: Option<impl ToString>) -> Self {
        value.into_iter().fold(self, |call, value| call.option(name, value))
    }

    pub fn input(self, input: String) -> Self {
        Self { input, ..self }
    }

    pub fn variable(mut self, name: &'static str, value: impl ToString) -> Self {
        self.variables.push((name, value.to_string()));
        self
    }

    /// Fixes the language and the zone of the times that it reads and prints.
    pub fn in_utc(self) -> Self {
        self.variable("LC_ALL", "C").variable("TZ", "UTC")
    }

    pub fn read_by<'a, T>(
        self,
        read: impl Fn(&Reply) -> Result<T, BatchError> + Send + Sync + 'a,
    ) -> Ask<'a, T> {
        Ask { call: self, read: Box::new(read) }
    }
}

/// A command, and the reader for its reply.
pub struct Ask<'a, T> {
    pub call: Call,
    pub read: Reader<'a, T>,
}

type Reader<'a, T> = Box<dyn Fn(&Reply) -> Result<T, BatchError> + Send + Sync + 'a>;

/// An id that no command can take for an option, a list or a pattern.
pub fn plain_id(text: &str) -> Option<BatchId> {
    let plain = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.len() <= 255
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-@;#".contains(c));
    plain.then(|| BatchId(text.into()))
}

/// An id without its server or cluster, which a system spells in more than one way.
pub fn serial(id: &BatchId) -> &str {
    id.0.split(['.', ';']).next().unwrap_or_default()
}

/// `12,15,18`. Anything but a number is left out.
pub fn numbers(ids: &[&BatchId]) -> String {
    let numbers = ids.iter().map(|id| serial(id)).filter(|text| text.parse::<u64>().is_ok());
    numbers.collect::<Vec<_>>().join(",")
}
