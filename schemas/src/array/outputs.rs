//! Where tasks' outputs lie in their allocation's directory, and so in what `get` fetches.

use crate::Subjob;
use crate::files::{FilePath, OutputFile};

const INDEX: &str = "{task}";
/// With an index, the directory for the files of a task whose names are not their own.
pub const DONE_PREFIX: &str = "task-";
/// The same for all that a failed task has left.
pub const FAILED_PREFIX: &str = "failed-";

/// An output's path with `index`, or any other text, in place of `{task}`.
pub fn for_task(output: &FilePath, index: impl ToString) -> FilePath {
    output.as_str().replace(INDEX, &index.to_string()).parse().unwrap_or_else(|_| output.clone())
}

/// The path of a file as its task wrote it, if it was put into that task's directory.
pub fn as_written(path: &FilePath) -> Option<FilePath> {
    let (index, inside) = path.as_str().strip_prefix(DONE_PREFIX)?.split_once('/')?;
    index.parse::<u32>().ok().and(inside.parse().ok())
}

/// What an allocation gathers. Its agents have seen to it that each task left what it had to.
pub(crate) fn of_allocation(task: &Subjob) -> Vec<OutputFile> {
    let may_share_directory = task.directory.is_some() || task.setup.is_some();
    let places = |(output, any): (&OutputFile, FilePath)| {
        let apart = |prefix| format!("{prefix}*/{any}").parse().ok();
        let on_top = (output.from.is_pattern() || may_share_directory).then(|| any.clone());
        let done = [on_top, apart(DONE_PREFIX)].map(|from| (from, output.to.clone()));
        let all = done.into_iter().chain([(apart(FAILED_PREFIX), None)]);
        all.filter_map(|(from, to)| Some(OutputFile { from: from?, to, optional: true }))
    };
    let spellings = task.outputs.iter().flat_map(|output| {
        let any = for_task(&output.from, '*');
        let literal = with_plain_brackets(&any).filter(|it| *it != any);
        [Some(any), literal].into_iter().flatten().map(move |any| (output, any))
    });
    spellings.flat_map(places).collect()
}

/// A name such as `r[1].txt` also stands for itself, and must still do so inside a pattern.
fn with_plain_brackets(name: &FilePath) -> Option<FilePath> {
    name.as_str().replace('[', "[[]").replace('{', "[{]").replace('}', "[}]").parse().ok()
}
