//! Small values, as people read them.

use std::fmt::Display;

use downbeat_schemas::{JobStatus, Moment, Span, Subject};
use maud::{Markup, html};

pub fn state(state: impl Display) -> Markup {
    let state = state.to_string();
    html! { span.state data-state=(state) { (state) } }
}

pub fn job_name(job: &JobStatus) -> &str {
    job.name.as_deref().filter(|name| !name.trim().is_empty()).unwrap_or(job.id.as_str())
}

/// The last part of a subject, which names the person.
pub fn short_name(subject: &Subject) -> &str {
    let whole = subject.as_str();
    ["/CN=", "/sub="].iter().find_map(|key| whole.rsplit_once(key)).map_or(whole, |(_, name)| name)
}

/// The two largest units, such as `3m 20s`.
pub fn span(span: Span) -> String {
    if (1..10).contains(&span.secs()) && span.micros() % 1_000_000 != 0 {
        return format!("{:.1}s", span.secs_f64());
    }
    let text = span.rough().to_string().replace("us", "µs");
    let mut spaced = String::new();
    for c in text.chars() {
        if c.is_ascii_digit() && spaced.ends_with(char::is_alphabetic) {
            spaced.push('\u{a0}');
        }
        spaced.push(c);
    }
    spaced
}

pub fn when(moment: Moment, now: Moment) -> Markup {
    let coarse = |distance: Span| match distance.secs() {
        secs @ ..60 => span(Span::from_secs(secs)),
        secs => span(Span::from_minutes(secs / 60)),
    };
    html! {
        time datetime=(moment) title=(moment.timestamp().strftime("%F %T UTC")) {
            @if (now - moment).secs() > 0 { (coarse(now - moment)) " ago" }
            @else if (moment - now).secs() > 0 { "in " (coarse(moment - now)) }
            @else { "now" }
        }
    }
}

/// With its thousands apart.
pub fn number(number: impl Display) -> String {
    let digits = number.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// `1 core`, `2 cores`.
pub fn count(how_many: impl Display, one: &str, several: &str) -> String {
    let number = number(how_many);
    format!("{number} {}", if number == "1" { one } else { several })
}

pub fn bytes(bytes: u64) -> String {
    let power = (bytes.max(1).ilog10() / 3).min(4);
    let unit = ["B", "kB", "MB", "GB", "TB"].get(power as usize).unwrap_or(&"");
    let decimals = usize::from(power > 0);
    format!("{:.decimals$} {unit}", bytes as f64 / 1000_f64.powf(power.into()))
}

/// At most `most` characters, and an ellipsis if there were more.
pub fn clipped(text: &str, most: usize) -> String {
    match text.char_indices().nth(most).and_then(|(end, _)| text.get(..end)) {
        Some(start) => format!("{start}…"),
        None => text.into(),
    }
}

/// A server's message, with what stands in backticks set as code.
pub fn message(text: &str) -> Markup {
    let mut letters = text.chars();
    let first = letters.next().into_iter().flat_map(char::to_uppercase);
    prose(&first.chain(letters).collect::<String>())
}

/// The same, for a message that may begin with a name.
pub fn prose(text: &str) -> Markup {
    let is_paired = text.matches('`').count().is_multiple_of(2);
    html! {
        @if is_paired {
            @for (index, piece) in text.split('`').enumerate() {
                @if index % 2 == 1 { code { (piece) } } @else { (piece) }
            }
        } @else { (text) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_read_naturally() {
        assert_eq!(span(Span::from_secs(200)), "3m\u{a0}20s");
        assert_eq!(count(1_234_567, "core", "cores"), "1,234,567 cores");
        assert_eq!([0, 999, 1500, 2_000_000].map(bytes), ["0 B", "999 B", "1.5 kB", "2.0 MB"]);
        assert_eq!(clipped("ééé", 2), "éé…");
    }

    #[test]
    fn markup_in_a_message_stays_text() {
        assert_eq!(message("no `<b>` <i>").0, "No <code>&lt;b&gt;</code> &lt;i&gt;");
        assert_eq!(prose("one ` <b>").0, "one ` &lt;b&gt;");
    }
}
