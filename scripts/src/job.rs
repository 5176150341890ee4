//! From a script to a valid job.

use std::collections::BTreeSet;
use std::ops::Range;

use downbeat_schemas::files::{InputFile, OutputFile};
use downbeat_schemas::jobfile::{self, Draft, Problem, Profile};
use downbeat_schemas::{Flaw, Launch, Mail, limits};

use crate::dialects::{DOWNBEAT, Dialect};
use crate::directives::{Directive, Scan, scan};
use crate::options::{Objection, Options, refuse};
use crate::wishes::{Joined, Wishes};
use crate::wrapper::{Piece, SCRIPT_VARIABLE, Wrapper, pieces};
use crate::{Submission, folder};

/// Reads a batch script, with `profile`'s defaults filled in.
pub fn draft(script: &str, submission: &Submission, profile: &Profile) -> Result<Draft, Problem> {
    if script.len() as u64 > limits::ARGUMENT.bytes() {
        let message = "a script must be under 128KiB; move its data to a file beside it".into();
        return Err(Problem { message, span: 0..0 });
    }
    // A file with no line feed at all ends its lines as an old Mac did.
    let line_end = if script.contains('\n') { "\n" } else { "\r" };
    let script = &format!("{}\n", script.trim_end().replace(line_end, "\n"));
    let Scan { dialect, directives, mut warnings } = scan(script);
    let (dialect, mut wishes) = (dialect.unwrap_or(&DOWNBEAT), Wishes::new(submission));
    for directive in &directives {
        take(directive, &mut wishes, &mut warnings)?;
    }
    let head = directives.first().map_or(0..0, |first| first.span.clone());
    let warn = |message| Problem { message, span: head.clone() };
    warnings.extend(wishes.settle_files(dialect, script).into_iter().map(warn));
    wishes.settle_the_rest();

    let resources = submission.resources.over(wishes.resources);
    let fold = resources.layout(wishes.settings.array.is_some()).fold;
    let wrapper = Wrapper { dialect, wishes: &wishes, script, fold };
    if wrapper.calls("srun") && resources.layout(false).tasks() > 1 {
        warnings.push(warn("its `srun` can start several tasks only at a Slurm site".into()));
    }
    wishes.settings.command = Some(wrapper.command());
    wishes.settings.env.insert(SCRIPT_VARIABLE.into(), script.as_str().into());
    let flawed = |flaw| locate(&flaw, head.clone());
    // All that is new in its directory comes back, so that must not be one with other work in it.
    let mut profile = profile.clone();
    profile.defaults.directory = None;
    let mut description = jobfile::describe(wishes.settings, &profile).map_err(flawed)?;
    resources.apply(&mut description).map_err(flawed)?;
    warnings.sort_by_key(|warning| warning.span.start);
    Ok(Draft { warnings, may_drop_queue: true, ..description.into() })
}

fn take(
    directive: &Directive,
    wishes: &mut Wishes,
    warnings: &mut Vec<Problem>,
) -> Result<(), Problem> {
    let Directive { dialect, text, span } = directive;
    let problem = |message| Problem { message, span: span.clone() };
    let mut words = Options::of(text).ok_or_else(|| problem("a quote is never closed".into()))?;
    while let Some(option) = words.advance(dialect.has_long_names) {
        let taken = match option.chars().next() {
            Some('-') => (dialect.take)(wishes, &option, &mut words),
            Some('–' | '—') => refuse("that is a typographic dash; type `-` or `--`"),
            _ => refuse(
                "it is no option; a comment starts with `#`, and a value with spaces needs quotes",
            ),
        };
        let (written, taken) = words.finish(taken);
        let written = format!("`{} {written}`", dialect.marker);
        let parts = wishes.ignored.drain(..);
        warnings
            .extend(parts.map(|part| problem(format!("`{part}` in {written} is not honoured"))));
        match taken {
            Ok(()) => {}
            Err(Objection::Ignored(why)) => {
                warnings.push(problem(format!("{written} is not honoured: {why}")))
            }
            Err(Objection::Refused(why)) => return Err(problem(format!("{written}: {why}"))),
        }
    }
    Ok(())
}

fn locate(flaw: &Flaw, span: Range<usize>) -> Problem {
    let field = flaw.path.last().map_or("", String::as_str);
    Problem { message: format!("the `{field}` that the script asks for: {}", flaw.problem), span }
}

impl Wishes<'_> {
    /// Decides what goes to the site and what comes back, and tells what differs from the script.
    fn settle_files(&mut self, dialect: &Dialect, script: &str) -> Vec<String> {
        if self.stdout.is_some() && self.stderr.is_none() && dialect.joins_streams {
            self.joined = Some(Joined::Stdout);
        }
        match self.joined {
            Some(Joined::Stdout) => self.stderr = None,
            Some(Joined::Stderr) => self.stdout = None,
            None => {}
        }
        let submission = self.submission;
        self.settings.inputs.extend(submission.inputs.iter().cloned());
        let mut outputs =
            [self.settings.outputs.take().unwrap_or_default(), submission.outputs.clone()].concat();
        let mut warnings = vec![];
        if let Some(directory) = self.directory.take_if(|it| is_elsewhere(it)) {
            warnings.push(format!("it runs in {directory} at the site, and its files stay there"));
            self.settings.directory = Some(directory.replacen("$HOME", "~", 1));
        } else {
            for file in [&mut self.stdout, &mut self.stderr].into_iter().flatten() {
                if is_elsewhere(file) && file != "/dev/null" {
                    let name = file
                        .rsplit('/')
                        .next()
                        .filter(|it| !it.is_empty())
                        .unwrap_or(".")
                        .to_owned();
                    warnings.push(format!("what would go to {file} comes back in `{name}`"));
                    *file = name;
                }
            }
            self.add_named_inputs(script);
            let patterns = match outputs.is_empty() {
                true => BTreeSet::from(["*".into()]),
                false => [&self.stdout, &self.stderr]
                    .into_iter()
                    .flatten()
                    .map(|it| self.pattern(dialect, it))
                    .collect(),
            };
            let paths = patterns.iter().filter_map(|pattern| pattern.parse().ok());
            outputs
                .extend(paths.map(|path| OutputFile { optional: true, ..OutputFile::new(path) }));
        }
        self.settings.outputs = Some(outputs);
        warnings
    }

    fn add_named_inputs(&mut self, script: &str) {
        let inputs = &mut self.settings.inputs;
        // A directory with no name of its own brings the whole folder.
        if inputs.iter().any(|input| input.name().is_none()) {
            return;
        }
        let paths = self.stdin.iter().chain(&self.directory).map(|path| path.replace('%', "$"));
        let text = paths.fold(script.to_owned(), |text, path| text + "\n" + &path);
        // Whoever lists a part of a directory does not want all of it.
        let given = inputs.iter().filter_map(InputFile::name);
        let mut names: BTreeSet<String> =
            given.filter_map(|it| it.as_str().split('/').next().map(Into::into)).collect();
        for file in folder::named_in(&text, &self.submission.folder) {
            if file.name().is_some_and(|name| names.insert(name.to_string())) {
                inputs.push(file);
            }
        }
    }

    /// What matches the file, or the files in the directory, that a directive names.
    fn pattern(&self, dialect: &Dialect, file: &str) -> String {
        let pieces = pieces(dialect, file).into_iter().map(|piece| match piece {
            Piece::Text(text) => text.replace(['*', '[', ']', '{', '}'], "?"),
            Piece::Placeholder(".") => ".".into(),
            Piece::Placeholder(_) => "*".into(),
        });
        let directory = self.directory.as_deref().unwrap_or(".");
        let tasks = if self.settings.array.is_some() && !file.ends_with('/') { "*" } else { "" };
        match pieces.collect::<String>() {
            path if path.starts_with('/') => path,
            path if path == "." => format!("{directory}/*.[oe]*"),
            path => format!("{directory}/{path}{tasks}").replace("**", "*"),
        }
    }

    fn settle_the_rest(&mut self) {
        let settings = &mut self.settings;
        settings.launch = Some(Launch::Once);
        settings.name.get_or_insert_with(|| self.submission.file_name.clone());
        settings.mail = self.mail_on.take().map(|on| Mail { to: self.mail_to.clone(), on });
        if let Some(array) = &mut settings.array {
            array.max_running = self.max_running.or(array.max_running);
        }
    }
}

/// It lies outside the folder that the script is submitted from.
fn is_elsewhere(path: &str) -> bool {
    path.starts_with(['/', '~'])
        || path.starts_with("$HOME")
        || path.split('/').any(|name| name == "..")
}
