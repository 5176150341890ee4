//! Job files and the profile, read from disk. A problem is shown on its line.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::{env, fmt};

use downbeat_schemas::jobfile::{self, Draft, Problem, Profile};
use downbeat_schemas::{Subjob, limits, rsl};
use miette::{LabeledSpan, NamedSource, Report, Result, miette};

use crate::additions::Additions;
use crate::language::Language;
use crate::requests::refusal;
use crate::terminal::{escaped, note, times};

/// Lines around a problem are shown if none is longer than this.
const READABLE_LINE: usize = 400;

/// The user's profile. Only one that `$DOWNBEAT_PROFILE` names has to exist.
pub fn profile() -> Result<Profile> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let usual = || {
        let config =
            variable("XDG_CONFIG_HOME").or_else(|| Some(variable("HOME")?.join(".config")));
        Some(config?.join("downbeat/profile.yaml")).filter(|path| path.exists())
    };
    match variable("DOWNBEAT_PROFILE").or_else(usual) {
        Some(path) => read(&path, Profile::read),
        None => Ok(Profile::default()),
    }
}

/// The job in the file at `path`, where `-` is standard input.
pub fn draft(path: &Path, profile: &Profile) -> Result<Draft> {
    Ok(draft_with(path, profile, &Additions::default())?.0)
}

/// The same, with what the command line adds. The user is told what the job will do without.
pub fn draft_with(
    path: &Path,
    profile: &Profile,
    additions: &Additions,
) -> Result<(Draft, Language)> {
    let (mut draft, language) = read(path, |text| {
        let language = Language::of(path, text);
        let draft = match language {
            Language::Yaml => jobfile::draft(text, profile, &times::clock()),
            Language::Rsl => rsl::draft(text, profile),
            Language::Script => downbeat_scripts::draft(text, &additions.submission(path), profile),
        }?;
        for Problem { message, span } in &draft.warnings {
            note(format!(
                "warning: {}:{}: {message}",
                name_of(path),
                Place::of(text, span.start).line
            ));
        }
        Ok((draft, language))
    })?;
    crate::arrays::count_tasks(&mut draft.description, path.parent().unwrap_or(Path::new("")))?;
    match language {
        Language::Script => note_inputs(&draft),
        _ => additions.apply(&mut draft.description, path).map_err(refusal)?,
    }
    Ok((draft, language))
}

/// They were inferred, so the user should see them.
fn note_inputs(draft: &Draft) {
    const SHOWN: usize = 8;
    let inputs = draft.description.subjobs.iter().flat_map(|subjob| &subjob.inputs);
    let names: Vec<_> =
        inputs.map(|it| it.name().map_or(".".into(), |it| it.to_string())).collect();
    let listed = match names.split_at_checked(SHOWN) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ if names.is_empty() => return,
        _ => names.join(", "),
    };
    note(format!("the script takes along {listed}; `--input` adds others"));
}

pub fn subjob(path: &Path, profile: &Profile, unnamed: &str) -> Result<Subjob> {
    read(path, |text| jobfile::subjob(text, profile, unnamed))
}

pub fn read<T>(path: &Path, parse: impl Fn(&str) -> Result<T, Problem>) -> Result<T> {
    let name = name_of(path);
    let text = text_of(path).map_err(|error| miette!("cannot read {name}: {error}"))?;
    // Editors do not count a byte order mark as a column.
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    parse(&text).map_err(|problem| report(&name, &text, &problem))
}

fn name_of(path: &Path) -> String {
    if is_stdin(path) { "stdin".into() } else { escaped(path.display()) }
}

pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

fn text_of(path: &Path) -> io::Result<String> {
    let source: Box<dyn Read> =
        if is_stdin(path) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = vec![];
    if source.take(limits::DESCRIPTION.bytes() + 1).read_to_end(&mut bytes)? as u64
        > limits::DESCRIPTION.bytes()
    {
        return Err(io::Error::other(format!("it is larger than {}", limits::DESCRIPTION)));
    }
    String::from_utf8(bytes).map_err(|error| {
        let before = error.as_bytes().iter().take(error.utf8_error().valid_up_to());
        let line = before.filter(|byte| **byte == b'\n').count() + 1;
        io::Error::other(format!("line {line} is not UTF-8 text; save the file as UTF-8"))
    })
}

fn report(name: &str, text: &str, problem: &Problem) -> Report {
    let place = Place::of(text, problem.span.start);
    let message = format!("{name}:{place}: {}", escaped(&problem.message));
    let mut nearby = text.lines().skip(place.line.saturating_sub(2)).take(3);
    if text.is_empty() || nearby.any(|line| line.len() > READABLE_LINE) {
        return miette!("{message}");
    }
    let culprit = text.get(problem.span.clone()).and_then(|it| it.lines().next());
    let label = LabeledSpan::underline((problem.span.start, culprit.map_or(0, str::len)));
    miette!(labels = vec![label], "{message}")
        .with_source_code(NamedSource::new(name, without_controls(text)))
}

/// Text that is safe on a terminal, with every byte still at its offset.
fn without_controls(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' | '\r' | '\t' => safe.push(c),
            _ if c.is_control() => safe.extend(std::iter::repeat_n('?', c.len_utf8())),
            _ => safe.push(c),
        }
    }
    safe
}

/// Both count from 1.
struct Place {
    line: usize,
    column: usize,
}

impl Place {
    fn of(text: &str, offset: usize) -> Self {
        let (line, column) = jobfile::position(text, offset);
        Self { line, column }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.line, self.column)
    }
}
