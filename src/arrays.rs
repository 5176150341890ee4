//! What the command line does for an array before it is signed.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use downbeat_files::{Kind, find_local};
use downbeat_schemas::array::{Array, Indices, Table, placeholder};
use downbeat_schemas::files::{FilePath, InputFile};
use downbeat_schemas::workflow::Graph;
use downbeat_schemas::{Command, Description, Subjob, limits};
use miette::{Result, ensure, miette};

use crate::terminal::{escaped, failure, note};

#[derive(clap::Args)]
pub struct ArrayOptions {
    /// Run the command once for each index: 1-100, 0-90:10 or 1,4,7-9
    #[arg(long, value_name = "RANGE")]
    array: Option<Array>,
    /// Run the command once for each line of this file, which is {line} and $line
    #[arg(long, value_name = "FILE", conflicts_with = "table")]
    lines: Option<String>,
    /// Run the command once for each row of this CSV file; a column is {name} and $name
    #[arg(long, value_name = "FILE")]
    table: Option<String>,
    /// The most tasks of an array that run at once
    #[arg(long, value_name = "N")]
    max_running: Option<u32>,
}

impl ArrayOptions {
    pub fn into_array(self) -> Option<Array> {
        let Self { array, lines, table, max_running } = self;
        let array = array.unwrap_or_default();
        let max_running = max_running.or(array.max_running);
        Some(Array { lines, table, max_running, ..array }).filter(|it| *it != Array::default())
    }
}

/// Reads the file of each array in `job`, which lies relative to `base`, and fills in its range.
pub fn count_tasks(job: &mut Description, base: &Path) -> Result<()> {
    let graph = Graph::of(&job.steps).unwrap_or_default();
    for (step, sources) in job.steps.iter_mut().zip(graph.sources) {
        let counted = count_rows(&mut step.description, base, |path| sources.contains_key(path));
        counted.map_err(|error| miette!("step `{}`: {error}", step.name))?;
    }
    count_rows(job, base, |_| false)
}

fn count_rows(job: &mut Description, base: &Path, is_made: impl Fn(&str) -> bool) -> Result<()> {
    let Some((array, subjob)) = job.array.as_mut().zip(job.subjobs.first()) else { return Ok(()) };
    let Some((name, layout)) = array.file() else {
        return check_commands(subjob, &[]);
    };
    let path: FilePath = name.parse().map_err(failure)?;
    let is_local = |input: &&InputFile| {
        input.is_unread()
            && input.name().is_some_and(|name| name.covers(&path))
            && !input.local_path().is_some_and(|it| is_made(it.as_str()))
    };
    let locate = |input: &InputFile| {
        let found = find_local(base, input).map_err(|why| failure(format!("`array`: {why}")))?;
        let file = found.into_iter().find(|it| it.path == path && it.kind != Kind::Directory);
        file.map(|it| it.source).ok_or_else(|| failure(format!("`array`: there is no file {path}")))
    };
    let local = subjob.inputs.iter().rfind(is_local).map(locate).transpose()?;
    let Some(local) = local else {
        ensure!(
            array.range.is_some(),
            "{} is read only at the site, so give the array a `range`, such as 1-100",
            escaped(path)
        );
        return Ok(());
    };
    let bad = |problem: &dyn std::fmt::Display| failure(format!("{path}: {problem}"));
    let table =
        Table::read(contents(&local).map_err(|it| bad(&it))?, layout).map_err(|it| bad(&it))?;
    check_commands(subjob, table.columns())?;
    let all = Indices::up_to(table.rows()).map_err(|it| bad(&it))?;
    match array.range.get_or_insert(all).last() {
        last if last > table.rows() => {
            Err(bad(&format!("it has {} tasks, and the range goes to {last}", table.rows())))
        }
        _ => Ok(()),
    }
}

fn contents(path: &Path) -> io::Result<Vec<u8>> {
    let (file, most, mut bytes) = (File::open(path)?, limits::TABLE.bytes(), vec![]);
    match file.metadata()?.len() > most
        || file.take(most + 1).read_to_end(&mut bytes)? as u64 > most
    {
        true => Err(io::Error::other(format!("it is larger than {}", limits::TABLE))),
        false => Ok(bytes),
    }
}

fn check_commands(subjob: &Subjob, columns: &[String]) -> Result<()> {
    let at_sites = subjob.per_site.values().filter_map(|it| it.command.as_ref());
    at_sites.chain([&subjob.command]).try_for_each(|it| check_placeholders(it, columns))
}

/// Braces are common in programs' own arguments, so only a likely slip in a column's name is refused.
fn check_placeholders(command: &Command, columns: &[String]) -> Result<()> {
    let mut names: Vec<String> = columns.iter().map(|it| it.to_ascii_lowercase()).collect();
    names.push("task".into());
    let (words, is_line) = match command {
        Command::Shell(line) => (vec![line.into()], true),
        Command::Program(words) => (words.iter().map(|word| word.lossy()).collect(), false),
    };
    let is_plain =
        |word: &str| word.chars().filter(|c| !c.is_alphanumeric() && *c != '_').count() == 2;
    for word in words {
        let is_meant =
            |name: &String| names.contains(name) || (!name.is_empty() && is_plain(&word));
        if let Some(name) = placeholder(&word).filter(|name| !is_line && is_meant(name)) {
            ensure!(
                columns.is_empty() || names.contains(&name),
                "the command has {word}, but a task has only {}; if the braces are the program's \
                 own, put a space inside them",
                names.join(", ")
            );
            continue;
        }
        let text = word.to_ascii_lowercase().replace("${", "");
        for name in names.iter().filter(|name| text.contains(&format!("{{{name}}}"))) {
            let variable = if name == "task" { "DOWNBEAT_TASK" } else { name };
            note(format!(
                "warning: {{{name}}} is replaced only as a whole argument of a list; in a shell \
                 line, write \"${variable}\""
            ));
        }
    }
    Ok(())
}
