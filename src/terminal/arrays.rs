//! An array's tasks, in words.

use downbeat_schemas::array::{ArrayStatus, FailureSummary};
use downbeat_schemas::{JobState, JobStatus};

use super::Table;

pub fn counts(array: &ArrayStatus) -> String {
    let others = [
        (u64::from(array.running), "running"),
        (array.failed.into(), "failed"),
        (array.retried, "retried"),
    ];
    let others = others.iter().filter(|(count, _)| *count > 0);
    let others: String = others.map(|(count, what)| format!(", {count} {what}")).collect();
    format!("{} of {} done{others}", array.done, array.total)
}

/// A table of why tasks failed, if any did, and what to do about it.
pub fn failures(job: &JobStatus) -> Option<String> {
    let array = job.array.as_ref().filter(|array| array.failed > 0)?;
    let row = |FailureSummary { reason, count, examples }: &FailureSummary| {
        let mut tasks: Vec<String> = examples.iter().map(u32::to_string).collect();
        tasks.extend((*count as usize > examples.len()).then(|| "...".into()));
        [count.to_string(), tasks.join(","), reason.clone()]
    };
    let listed = array.failures.iter().map(|it| it.count).fold(0, u32::saturating_add);
    let others = array.failed.checked_sub(listed).filter(|count| *count > 0);
    let others = others.map(|count| [count.to_string(), String::new(), "other reasons".into()]);
    let table =
        Table::new(["FAILED", "TASKS", "REASON"], array.failures.iter().map(row).chain(others));
    Some(match job.state {
        JobState::Failed | JobState::Lost | JobState::Cancelled => {
            format!("{table}\n`downbeat resubmit --failed {}` runs these again", job.id)
        }
        _ => table.to_string(),
    })
}
