//! Globus's Resource Specification Language, RSL 1.0, read into a [`Description`](crate::Description).
//!
//! The `grammar` makes a `tree` of the text, and `substitution` replaces its variables. The `request`
//! then divides it into parts, whose `attributes` say what `program` each runs, and at which contact.

mod attributes;
mod grammar;
mod program;
mod relations;
mod request;
mod substitution;
#[cfg(test)]
mod tests;
mod tree;

use std::ops::Range;

pub use attributes::{Destination, Door, Part};
pub use grammar::parse;
pub use program::Program;
pub use request::{Request, draft, read};
pub use substitution::Variables;
pub use tree::{Connective, Relation, Spec, Value};

pub use crate::gram_contact::Contact;
use crate::jobfile::Problem;

/// What is wrong with a request, and at which of its bytes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub fault: Fault,
    pub message: String,
    pub span: Range<usize>,
}

/// The kinds of error that GRAM tells apart. An attribute is named as [`Relation::name`] gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    Syntax,
    /// A variable could not be defined or replaced.
    Evaluation,
    /// It is RSL, but no job: it has alternatives, say, or a comparison.
    Structure,
    Unknown(String),
    Missing(String),
    /// The attribute has too many values, or values of the wrong kind.
    Shape(String),
    Value(String),
    /// GRAM knows the attribute, but Downbeat cannot honour it.
    Unsupported(String),
}

impl Fault {
    fn at(self, span: Range<usize>, message: impl Into<String>) -> Error {
        Error { fault: self, message: message.into(), span }
    }
}

impl From<Error> for Problem {
    fn from(Error { message, span, .. }: Error) -> Self {
        Self { message, span }
    }
}

/// Enough of a user's text to recognise it by.
fn excerpt(text: &str) -> String {
    text.chars().take(60).collect()
}
