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
    // A step that does not say `retries: 0` gets its workflow's.
    let is_inherited = |name: &str| name == "retries" && draft.description.retries > 0;
    let usual = Vec::from_iter(USUAL.into_iter().filter(|(name, _)| !is_inherited(name)));
    Ok(block(&tree::parse(&json)?, &usual).join("\n"))
}

fn block(node: &Node, usual: &[(&str, &str)]) -> Vec<String> {
    match &node.value {
        Value::Map(entries) => {
            let is_usual = |entry: &&Entry| match &entry.value.value {
                Value::Text { text, .. } => {
                    usual.iter().any(|it| *it.0 == *entry.name && *it.1 == **text)
                }
                _ => false,
            };
            let entries = entries.iter().filter(|entry| !is_usual(entry));
            entries.flat_map(|it| item(&format!("{}:", flow(&it.key)), &it.value, usual)).collect()
        }
        Value::List(items) => items.iter().flat_map(|it| item("-", it, usual)).collect(),
        _ => vec![],
    }
}

/// `node`, after the key or the dash that is its `head`.
fn item(head: &str, node: &Node, usual: &[(&str, &str)]) -> Vec<String> {
    let (opening, lines) = match &node.value {
        Value::Text { text, .. } if suits_block(text) => {
            let opening = if text.ends_with('\n') { " |" } else { " |-" };
            (opening, text.lines().map(String::from).collect())
        }
        Value::List(items) if items.iter().all(is_short) => ("", vec![]),
        _ if TABLES.contains(&head.trim_end_matches(':')) => ("", block(node, &[])),
        _ => ("", block(node, usual)),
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

#[cfg(test)]
mod tests {
    use crate::Moment;
    use crate::jobfile::{Clock, Profile, draft, to_yaml};

    #[test]
    fn a_step_that_must_not_run_again_stays_so() {
        let read =
            |text: &str| draft(text, &Profile::default(), &Clock::utc(Moment::EPOCH)).unwrap();
        let job = read("{retries: 2, steps: [{name: once, command: a, retries: 0}]}");
        assert_eq!(read(&to_yaml(&job).unwrap()).description, job.description);
    }
}
