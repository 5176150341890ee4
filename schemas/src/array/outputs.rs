//! Where tasks' outputs lie in their allocation's directory, and so in what `get` fetches.

use crate::files::FilePath;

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
