//! A workflow's steps, in words.

use std::fmt::Display;

use downbeat_schemas::workflow::StepCounts;

const NAMES_SHOWN: usize = 4;

pub fn counts(StepCounts { total, running, done, failed }: StepCounts) -> String {
    let others =
        [(running, "running"), (failed, "failed")].into_iter().filter(|(count, _)| *count > 0);
    let others: String = others.map(|(count, word)| format!(", {count} {word}")).collect();
    format!("{done} of {total} steps done{others}")
}

pub fn some_names(names: impl ExactSizeIterator<Item = impl Display>) -> String {
    let more = names.len().checked_sub(NAMES_SHOWN).filter(|more| *more > 0);
    let shown: Vec<String> = names.take(NAMES_SHOWN).map(|name| name.to_string()).collect();
    shown.join(", ") + &more.map(|more| format!(" and {more} more")).unwrap_or_default()
}
