//! Files that give one subject a line.

mod gridmap;
mod pools;
mod subjects;

pub use gridmap::{Gridmap, Mapping};
pub use pools::{Lease, Pools};
pub use subjects::SubjectList;

use crate::subject::canonical;

/// Splits a line that starts with a quote into the quoted text and the rest.
fn quoted(line: &str) -> Option<Result<(&str, &str), &'static str>> {
    let inside = line.strip_prefix('"')?;
    let mut escaped = false;
    let parts = inside.split_once(|c| {
        let closes = c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
        closes
    });
    Some(parts.ok_or("the closing quote is missing"))
}

/// The text before a comment.
fn uncommented(text: &str) -> &str {
    let mut previous = ' ';
    let comment = |c| std::mem::replace(&mut previous, c).is_whitespace() && c == '#';
    text.split_once(comment).map_or(text, |(before, _)| before).trim()
}

/// The canonical form of a subject that is written with the file's backslash escapes.
fn key(written: &str) -> Result<String, &'static str> {
    if !written.starts_with('/') {
        return Err("write the subject in the form \"/O=Grid/CN=Name\"");
    }
    if written.contains(|c: char| c == char::REPLACEMENT_CHARACTER || c.is_control()) {
        return Err(
            "the subject has a control character or is not UTF-8: write such bytes as \\xHH",
        );
    }
    let mut subject = String::with_capacity(written.len());
    let mut chars = written.chars().peekable();
    while let Some(c) = chars.next() {
        // The other escapes are part of the slash form itself.
        let escaped = chars.next_if(|next| c == '\\' && !matches!(next, 'x' | 'X' | '/' | '+'));
        subject.push(escaped.unwrap_or(c));
    }
    Ok(canonical(&subject))
}
