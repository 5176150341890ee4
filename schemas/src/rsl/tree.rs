//! A request as it was written. It prints as the Globus library prints it.

use std::fmt;
use std::ops::Range;

use serde_json::json;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Spec {
    Compound { connective: Connective, operands: Vec<Spec>, span: Range<usize> },
    Relation(Relation),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Connective {
    /// `&`
    All,
    /// `|`
    Any,
    /// `+`
    Together,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Relation {
    pub attribute: String,
    /// One of `=`, `!=`, `<`, `<=`, `>` and `>=`.
    pub operator: &'static str,
    pub values: Vec<Value>,
    pub span: Range<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Literal(String),
    Sequence(Vec<Value>),
    /// What stands in `$(...)`. After substitution, only a variable of the job's own environment.
    Variable(Vec<Value>),
    /// Literals and variables that make one word.
    Joined(Vec<Value>),
}

impl Spec {
    /// The tree, for a program to read. A variable that is left stands as it prints.
    pub fn to_json(&self) -> serde_json::Value {
        match self {
            Self::Compound { connective, operands, .. } => {
                let operands: Vec<_> = operands.iter().map(Self::to_json).collect();
                json!({"op": connective.to_string(), "of": operands})
            }
            Self::Relation(relation) => {
                let values: Vec<_> = relation.values.iter().map(Value::to_json).collect();
                json!({"attr": relation.name(), "op": relation.operator, "values": values})
            }
        }
    }
}

impl Relation {
    /// The attribute in lower case and without underscores, neither of which counts.
    pub fn name(&self) -> String {
        self.attribute.replace('_', "").to_ascii_lowercase()
    }

    pub(super) fn defines_variables(&self) -> bool {
        self.name() == "rslsubstitution"
    }
}

impl Value {
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Literal(text) => Some(text),
            _ => None,
        }
    }

    /// The name, if this is a variable that has one and nothing more.
    pub(super) fn variable(&self) -> Option<&str> {
        match self {
            Self::Variable(inside) if inside.len() == 1 => inside.first()?.text(),
            _ => None,
        }
    }

    pub(super) fn pieces(&self) -> &[Self] {
        match self {
            Self::Joined(pieces) => pieces,
            whole => std::slice::from_ref(whole),
        }
    }

    /// One word of `words`, with neighbouring literals made one.
    pub(super) fn join<'a>(words: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut pieces: Vec<Self> = vec![];
        for piece in words.into_iter().flat_map(Self::pieces) {
            match (pieces.last_mut(), piece) {
                (Some(Self::Literal(text)), Self::Literal(more)) => text.push_str(more),
                _ => pieces.push(piece.clone()),
            }
        }
        <[Self; 1]>::try_from(pieces).map_or_else(Self::Joined, |[only]| only)
    }

    fn to_json(&self) -> serde_json::Value {
        match self {
            Self::Literal(text) => text.as_str().into(),
            Self::Sequence(values) => values.iter().map(Self::to_json).collect(),
            open => open.to_string().into(),
        }
    }

    /// Its bytes and its nodes.
    pub(super) fn weight(&self) -> usize {
        1 + match self {
            Self::Literal(text) => text.len(),
            Self::Sequence(inside) | Self::Variable(inside) | Self::Joined(inside) => {
                inside.iter().map(Self::weight).sum()
            }
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Literal(text.into())
    }
}

impl fmt::Display for Connective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::All => "&",
            Self::Any => "|",
            Self::Together => "+",
        })
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Compound { connective, operands, .. } => {
                write!(f, "{connective}")?;
                operands.iter().try_for_each(|operand| write!(f, "({operand})"))
            }
            Self::Relation(Relation { attribute, operator, values, .. }) => {
                write!(f, "{} {operator} ", Value::from(attribute.as_str()))?;
                values.iter().try_for_each(|value| write!(f, "{value} "))
            }
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let listed = |values: &[Self], separator| {
            values.iter().map(Self::to_string).collect::<Vec<_>>().join(separator)
        };
        match self {
            Self::Literal(text) => write!(f, "\"{}\"", text.replace('"', "\"\"")),
            Self::Sequence(values) => write!(f, "({} )", listed(values, " ")),
            Self::Variable(values) => write!(f, "$({})", listed(values, " ")),
            Self::Joined(pieces) => f.write_str(&listed(pieces, " # ")),
        }
    }
}
