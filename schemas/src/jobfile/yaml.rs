//! A job written out as a job file that people can read and change.

use super::tree::{self, Entry, Node, Value};
use super::{Draft, Problem, to_json};

/// Fields that the full form spells out even where they have these, their usual values.
const USUAL: [(&str, &str); 5] =
    [("count", "1"), ("cores", "1"), ("gpus", "0"), ("launch", "each"), ("retries", "0")];
/// Their keys are the user's, and may be any of those.
const TABLES: [&str; 3] = ["env", "attributes", "labels"];
/// Other YAML readers take these for something else than text.
const KEYWORDS: [&str; 9] = ["null", "true", "false", "yes", "no", "on", "off", "y", "n"];

pub fn to_yaml(draft: &Draft) -> Result<String, Problem> {
    let json = to_json(draft).map_err(|it| Problem { message: it.to_string(), span: 0..0 })?;
    // Unlike JSON's own tree, this one keeps the order of the fields.
    Ok(block(&tree::parse(&json)?, false).join("\n"))
}

fn block(node: &Node, is_table: bool) -> Vec<String> {
    match &node.value {
        Value::Map(entries) => {
            let is_usual = |entry: &&Entry| match &entry.value.value {
                Value::Text { text, .. } => !is_table && USUAL.contains(&(&*entry.name, &**text)),
                _ => false,
            };
            let entries = entries.iter().filter(|entry| !is_usual(entry));
            entries.flat_map(|it| item(&format!("{}:", flow(&it.key)), &it.value)).collect()
        }
        Value::List(items) => items.iter().flat_map(|it| item("-", it)).collect(),
        _ => vec![],
    }
}

/// `node`, after the key or the dash that is its `head`.
fn item(head: &str, node: &Node) -> Vec<String> {
    let (opening, lines) = match &node.value {
        Value::Text { text, .. } if suits_block(text) => {
            let opening = if text.ends_with('\n') { " |" } else { " |-" };
            (opening, text.lines().map(String::from).collect())
        }
        Value::List(items) if items.iter().all(is_short) => ("", vec![]),
        _ => ("", block(node, TABLES.contains(&head.trim_end_matches(':')))),
    };
    let mut lines = lines.into_iter();
    let first = match lines.len() {
        0 => format!("{head} {}", flow(node)),
        _ if head == "-" && opening.is_empty() => format!("- {}", lines.next().unwrap_or_default()),
        _ => format!("{head}{opening}"),
    };
    let indented = lines.map(|line| if line.is_empty() { line } else { format!("  {line}") });
    std::iter::once(first).chain(indented).collect()
}

fn is_short(node: &Node) -> bool {
    matches!(&node.value, Value::Text { text, .. } if !suits_block(text))
}

fn suits_block(text: &str) -> bool {
    let is_plain = |c: char| matches!(c, '\n' | '\t') || (!c.is_control() && c < '\u{2028}');
    text.contains('\n')
        && !text.starts_with(char::is_whitespace)
        && text.trim_end().len() + usize::from(text.ends_with('\n')) == text.len()
        && text.chars().all(is_plain)
}

fn flow(node: &Node) -> String {
    match &node.value {
        Value::Empty => "null".into(),
        Value::Text { text, quoted } if !quoted || is_word(text) => text.to_string(),
        Value::Text { text, .. } => to_json(text).unwrap_or_default(),
        Value::List(items) => {
            format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", "))
        }
        Value::Map(_) => "{}".into(),
    }
}

fn is_word(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || "._/-".contains(c))
        && text.contains(|c: char| c.is_ascii_alphabetic())
        && !KEYWORDS.contains(&text.to_ascii_lowercase().as_str())
}
