//! One node read as one type. Only the field decides the type, so `007` and `no` stay as typed.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use super::tree::{Entry, Node, Value};
use super::{Clock, Problem, Read};
use crate::description::must_succeed;
use crate::{Command, Launch, Moment, OsText, Reserve, Role};

impl Node {
    pub fn list(&self, wanted: &str) -> Read<&[Node]> {
        match &self.value {
            Value::List(items) => Ok(items),
            _ => Err(self.is_not(wanted)),
        }
    }

    pub fn map(&self, wanted: &str) -> Read<&[Entry]> {
        match &self.value {
            Value::Map(entries) => Ok(entries),
            _ => Err(self.is_not(wanted)),
        }
    }

    fn text(&self) -> Read<&str> {
        match &self.value {
            Value::Text { text, .. } => Ok(text),
            Value::Empty => Err(self.problem("there is no value here; write \"\" for empty text")),
            _ => Err(self.is_not("one value (in quotes, if it holds `: `, `[` or `{`)")),
        }
    }

    fn is_not(&self, wanted: &str) -> Problem {
        let found = match &self.value {
            Value::Empty => "nothing".into(),
            Value::Text { text, .. } => format!("`{}`", text.chars().take(40).collect::<String>()),
            Value::List(_) => "a list".into(),
            Value::Map(_) => "a mapping".into(),
        };
        self.problem(format!("expected {wanted}, not {found}"))
    }
}

/// Text, a name, a duration or a size.
pub fn parsed<T: FromStr<Err: Display>>(node: &Node) -> Read<T> {
    node.text()?.parse().map_err(|error| node.problem(error))
}

pub fn number(node: &Node) -> Read<u32> {
    let number = node.text().ok().and_then(|text| text.trim().parse().ok());
    number.ok_or_else(|| node.is_not(&format!("a whole number from 0 to {}", u32::MAX)))
}

/// A job's id, a prefix of one, or `last`.
pub fn job_reference(node: &Node) -> Read<String> {
    let text = node.text()?.trim();
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    match is_plain && (1..=40).contains(&text.len()) {
        true => Ok(text.to_ascii_lowercase()),
        false => {
            Err(node.is_not("a reservation's id or `last` (a site's own is a `batch_reservation`)"))
        }
    }
}

pub fn moment(node: &Node, clock: &Clock) -> Read<Moment> {
    clock.read(node.text()?).map_err(|error| node.problem(error))
}

/// One of a few words, in any letter case.
fn choice<T: Copy>(node: &Node, choices: &[(&str, T)]) -> Read<T> {
    let text = node.text().unwrap_or_default().trim();
    let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
    chosen.map(|(_, value)| *value).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|(word, _)| format!("`{word}`")).collect();
        node.is_not(&format!("one of {}", words.join(", ")))
    })
}

pub fn flag(node: &Node) -> Read<bool> {
    choice(
        node,
        &[
            ("true", true),
            ("false", false),
            ("yes", true),
            ("no", false),
            ("on", true),
            ("off", false),
        ],
    )
}

pub fn launch(node: &Node) -> Read<Launch> {
    choice(node, &[("each", Launch::Each), ("once", Launch::Once)])
}

pub fn role(node: &Node) -> Read<Role> {
    use Role::{Optional, Outside, Required};
    choice(node, &[("required", Required), ("optional", Optional), ("outside", Outside)])
}

pub fn reserve(node: &Node) -> Read<Reserve> {
    use Reserve::{Always, Auto, Never, Only};
    choice(node, &[("auto", Auto), ("never", Never), ("always", Always), ("only", Only)])
}

pub fn command(node: &Node) -> Read<Command> {
    match &node.value {
        Value::List(words) => words.iter().map(os_text).collect::<Read<_>>().map(Command::Program),
        _ => parsed(node).map(Command::Shell),
    }
}

/// Shell lines, in one text or in a list. A list stops at the first item that fails.
pub fn script(node: &Node) -> Read<String> {
    let mut items = one_or_more::<String>(node)?;
    let last = items.pop();
    Ok(items.iter().filter_map(|it| must_succeed(it)).chain(last).collect::<Vec<_>>().join("\n"))
}

/// A list, whose brackets may be left out around one item.
pub fn one_or_more<T: FromStr<Err: Display>>(node: &Node) -> Read<Vec<T>> {
    match &node.value {
        Value::List(items) => items.iter().map(parsed).collect(),
        _ => Ok(vec![parsed(node)?]),
    }
}

/// A mapping whose keys the user chooses.
pub fn table<K: FromStr<Err: Display> + Ord, V>(
    node: &Node,
    wanted: &str,
    value: impl Fn(&Node) -> Read<V>,
) -> Read<BTreeMap<K, V>> {
    let entries = node.map(wanted)?.iter();
    entries.map(|entry| Ok((parsed(&entry.key)?, value(&entry.value)?))).collect()
}

pub fn env(node: &Node) -> Read<BTreeMap<String, OsText>> {
    table(node, "variables, written `NAME: value`", os_text)
}

pub fn attributes(node: &Node) -> Read<BTreeMap<String, String>> {
    table(node, "attributes, written `name: value`", parsed)
}

pub fn labels(node: &Node) -> Read<crate::Labels> {
    table(node, "labels, written `key: value`", parsed)
}

fn os_text(node: &Node) -> Read<OsText> {
    if let Value::Map(entries) = &node.value
        && let [only] = &**entries
        && &*only.name == "base64"
    {
        return Ok(OsText::Raw { base64: parsed(&only.value)? });
    }
    node.text().map(OsText::from)
}
