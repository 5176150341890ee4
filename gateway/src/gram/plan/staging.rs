//! The files that a request moves, checks or deletes, and where its output goes.

use std::path::{Path, PathBuf};

use downbeat_schemas::Stream;
use downbeat_schemas::gram::{Code, Failure};
use downbeat_schemas::rsl::{Destination, Part, Value};

use super::setting::value;
use super::{Plan, Setting, Tap, stream_code};
use crate::worker::errands::{Chore, Deed, Start};

impl Plan {
    /// Leaves `part` naming only files at the site.
    pub(super) fn stage(
        &mut self,
        part: &mut Part,
        scratch: Option<PathBuf>,
        setting: &Setting,
    ) -> Result<(), Failure> {
        let (Part { program, door, .. }, locker) = (part, setting.locker());
        let named = program.directory.as_ref().map_or("~", text);
        let within = named.strip_prefix("~/").unwrap_or(if named == "~" { "" } else { named });
        let directory: PathBuf = setting.home.directory.join(within).components().collect();
        program.directory = Some(value(&directory));
        if let Some(scratch) = &scratch {
            self.at_once.push(Chore::new(Deed::MakeDirectory(scratch.clone()), Code::SCRATCH));
        }
        if let Some(url) = &door.remote_io_url {
            let file = locker.file("remote_io_url");
            program.environment.insert("GLOBUS_REMOTE_IO_URL".into(), value(&file));
            self.at_once.push(Chore::new(Deed::Append(file, format!("{url}\n")), Code::IO));
        }
        self.route(Stream::Stdout, &mut program.stdout, &door.stdout, &directory, setting)?;
        self.route(Stream::Stderr, &mut program.stderr, &door.stderr, &directory, setting)?;

        self.check(Deed::RequireDirectory(directory.clone()), Code::BAD_DIRECTORY);
        if let Some(url) = &door.executable {
            let (url, file) = (https("executable", url)?, locker.file("executable"));
            program.executable = value(&file);
            self.check(Deed::Download { url, file, is_program: true }, Code::STAGING_EXECUTABLE);
        }
        if let Some(url) = &door.stdin {
            let (url, file) = (https("stdin", url)?, locker.file("stdin"));
            program.stdin = Some(value(&file));
            self.check(Deed::Download { url, file, is_program: false }, Code::STAGING_STDIN);
        }
        let executable = directory.join(text(&program.executable));
        let local = |place: &str| match place.strip_prefix("file://") {
            None if place.contains("://") => None,
            path => Some(directory.join(path.unwrap_or(place))),
        };
        let at_site = |attribute, place: &str| {
            local(place).ok_or_else(|| unsupported(attribute, "one end must be a file at the site"))
        };
        for (source, file) in &door.stage_in {
            let file = at_site("file_stage_in", file)?;
            let is_program = file == executable;
            let deed = match local(source) {
                Some(from) => Deed::Copy { from, to: file },
                None => Deed::Download { url: https("file_stage_in", source)?, file, is_program },
            };
            self.check(deed, Code::STAGE_IN);
        }
        self.check(Deed::RequireFile(executable.clone()), Code::NO_SUCH_EXECUTABLE);
        self.check(Deed::RequireRunnable(executable), Code::NOT_EXECUTABLE);
        if let Some(stdin) = &program.stdin {
            self.check(Deed::RequireFile(directory.join(text(stdin))), Code::NO_SUCH_STDIN);
        }
        for (file, target) in &door.stage_out {
            let file = at_site("file_stage_out", file)?;
            let deed = match local(target) {
                Some(to) => Deed::Copy { from: file, to },
                None => upload(file, https("file_stage_out", target)?),
            };
            self.after.push(Chore::new(deed, Code::STAGE_OUT));
        }
        for file in &door.clean_up {
            self.clean_up.push(Chore::new(Deed::Remove(at_site("file_clean_up", file)?), Code::IO));
        }
        self.clean_up.extend(scratch.map(|it| Chore::new(Deed::RemoveDirectory(it), Code::IO)));
        Ok(())
    }

    fn check(&mut self, deed: Deed, code: Code) {
        self.before.push(Chore::new(deed, code));
    }

    fn route(
        &mut self,
        stream: Stream,
        file: &mut Option<Value>,
        urls: &[Destination],
        directory: &Path,
        setting: &Setting,
    ) -> Result<(), Failure> {
        let attribute = if stream == Stream::Stdout { "stdout" } else { "stderr" };
        let (spool, code) = (setting.locker().output(stream), stream_code(stream));
        let mut is_spooled = false;
        for Destination { url, .. } in urls {
            if is_live(url) && urls.len() == 1 {
                self.taps.push(Tap { stream, url: url.clone(), cursor: 0, sent: 0 });
                return Ok(());
            }
            is_spooled = true;
            match url.starts_with("x-gass-cache://") {
                true => self.keeps_output = true,
                false => {
                    self.after.push(Chore::new(upload(spool.clone(), https(attribute, url)?), code))
                }
            }
        }
        let path = match file {
            _ if is_spooled => spool,
            Some(named) => directory.join(text(named)),
            None => {
                *file = Some("/dev/null".into());
                return Ok(());
            }
        };
        *file = Some(value(&path));
        self.at_once.push(Chore::new(Deed::Append(path, String::new()), code));
        Ok(())
    }
}

/// Whether it is a client's own stream. A file would be replaced by each piece.
pub(super) fn is_live(url: &str) -> bool {
    url.starts_with("https://") && (url.ends_with("/dev/stdout") || url.ends_with("/dev/stderr"))
}

/// The door defines every variable, so every word is plain text.
pub(super) fn text(word: &Value) -> &str {
    word.text().unwrap_or_default()
}

fn upload(file: PathBuf, url: String) -> Deed {
    Deed::Upload { file, from: Start::Beginning, url }
}

fn https(attribute: &str, url: &str) -> Result<String, Failure> {
    let refusal = || unsupported(attribute, "the only URLs that work are a GASS server's https://");
    url.starts_with("https://").then(|| url.into()).ok_or_else(refusal)
}

fn unsupported(attribute: &str, why: &str) -> Failure {
    Code::UNSUPPORTED_ATTRIBUTE.because(format!("`{attribute}`: {why}"))
}
