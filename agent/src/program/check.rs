//! Finds out before the barrier that a program cannot start, so that no other part runs in vain.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use downbeat_schemas::{Command, Outcome};
use nix::unistd::{AccessFlags, access};

use crate::system::spawn::Environment;

pub const NOT_FOUND: u8 = 127;
pub const NOT_RUNNABLE: u8 = 126;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Linux reads this much of a file to tell how to run it.
const HEAD: u64 = 256;
/// Linkers put the names of the libraries that a program needs near its start.
const LIBRARY_NAMES: u64 = 4 << 20;

/// What `/bin/sh` may run without a file, be it dash, bash or BusyBox.
const SHELL_WORDS: &str = ". alias bg bind break builtin caller case cd chdir command compgen \
    complete compopt continue coproc declare dirs disown do done echo elif else enable esac eval \
    exec exit export false fc fg fi for function getopts hash help history if in jobs kill let \
    local logout mapfile popd printf pushd pwd read readarray readonly return select set shift \
    shopt source suspend test then time times trap true type typeset ulimit umask unalias unset \
    until wait while";

/// The file that `name` means, if the kernel can run it.
pub fn program(name: &OsStr, environment: &Environment) -> Result<PathBuf, Outcome> {
    let path = locate(name, environment)?;
    let head = head(&path);
    let shown = path.display();
    if head.starts_with("\u{feff}#!".as_bytes()) {
        let detail = format!("{shown} has a byte order mark before its `#!`; save it without one");
        return Err(refusal(NOT_RUNNABLE, detail));
    }
    if !head.is_empty() && !head.starts_with(b"#!") && !head.contains(&0) {
        let detail = format!("{shown} is text with no `#!` line; begin it with `#!/bin/sh`");
        return Err(refusal(NOT_RUNNABLE, detail));
    }
    interpreter(&path, &head, environment)?;
    Ok(path)
}

/// Open MPI does not speak PMI-1, and takes that for no launcher at all: each process would compute
/// alone as rank 0 of 1, and succeed.
pub fn mpi_library(command: &Command, environment: &Environment) -> Result<(), Outcome> {
    let name = match command {
        Command::Program(words) => words.first().map(OsString::from),
        Command::Shell(script) => decisive_command(script).map(OsString::from),
    };
    let Some(path) = name.and_then(|name| locate(&name, environment).ok()) else { return Ok(()) };
    let mut start = Vec::new();
    let _ = File::open(&path).and_then(|file| file.take(LIBRARY_NAMES).read_to_end(&mut start));
    let is_open_mpi = |name: &[u8]| name.starts_with(b"libmpi") && name.ends_with(b".so.40");
    if start.starts_with(b"\x7fELF") && start.split(|byte| *byte == 0).any(is_open_mpi) {
        let detail = format!(
            "{} is built with Open MPI, which `mpi: true` cannot join; build it with MPICH, or \
             at one site use `launch: once` and `mpirun`",
            path.display()
        );
        return Err(refusal(NOT_RUNNABLE, detail));
    }
    Ok(())
}

pub fn stdin(file: &downbeat_schemas::files::FilePath) -> Result<PathBuf, Outcome> {
    let unfit = |why: &dyn std::fmt::Display| refusal(1, format!("`stdin`: {file}: {why}"));
    let path = std::path::absolute(file).map_err(|error| unfit(&error))?;
    access(&path, AccessFlags::R_OK).map_err(|error| unfit(&error.desc()))?;
    if path.is_dir() { Err(unfit(&"it is a directory")) } else { Ok(path) }
}

/// Refuses only what the shell is certain to fail on.
pub fn shell_string(script: &str, environment: &Environment) -> Result<(), Outcome> {
    let Some(name) = decisive_command(script) else { return Ok(()) };
    // Where `/bin/sh` is bash, it takes functions from the environment.
    let function = format!("BASH_FUNC_{name}");
    if environment.keys().any(|key| key.as_bytes().starts_with(function.as_bytes())) {
        return Ok(());
    }
    let path = locate(name.as_ref(), environment)?;
    interpreter(&path, &head(&path), environment)
}

/// The first word, if it names a file to run and the script cannot go on without it.
fn decisive_command(script: &str) -> Option<&str> {
    let script = script.trim_matches([' ', '\t', '\n']);
    let script =
        script.strip_prefix("exec ").filter(|it| it.starts_with(['/', '.'])).unwrap_or(script);
    let may_go_on =
        script.replace("&&", "").replace(">&", "").contains([';', '|', '&', '\n', '(', '`']);
    let word = script.split([' ', '\t']).next()?;
    let is_plain = word.chars().all(|c| c.is_alphanumeric() || "/._-+".contains(c));
    let is_builtin = SHELL_WORDS.split(' ').any(|builtin| builtin == word);
    (!may_go_on && is_plain && !is_builtin && !word.is_empty()).then_some(word)
}

fn locate(name: &OsStr, environment: &Environment) -> Result<PathBuf, Outcome> {
    if name.as_bytes().contains(&b'/') {
        return runnable(name.into());
    }
    let search = environment.get(OsStr::new("PATH")).map_or(DEFAULT_PATH.as_ref(), AsRef::as_ref);
    let mut first_refusal = None;
    // Joined to `.`, an empty or relative entry still gives a path with a slash.
    for path in
        std::env::split_paths::<OsStr>(search).map(|entry| Path::new(".").join(entry).join(name))
    {
        if path.is_file() {
            match runnable(path) {
                Ok(path) => return Ok(path),
                Err(refused) => first_refusal = first_refusal.or(Some(refused)),
            }
        }
    }
    Err(first_refusal.unwrap_or_else(|| {
        let (shown, is_here) = (name.display(), Path::new(name).is_file());
        let hint = match shown.to_string() {
            name if is_here => format!("; write ./{name}"),
            line if line.contains(' ') => {
                "; no shell reads it, so put `sh -c` before a line".into()
            }
            _ => String::new(),
        };
        refusal(NOT_FOUND, format!("{shown}: command not found in PATH={}{hint}", search.display()))
    }))
}

fn runnable(path: PathBuf) -> Result<PathBuf, Outcome> {
    let (code, fault) = match path.metadata() {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            let place = std::env::current_dir().ok().filter(|_| path.is_relative());
            let place = place.map(|directory| format!(" in {}", directory.display()));
            (NOT_FOUND, format!("no such file{}", place.unwrap_or_default()))
        }
        Err(error) => (NOT_RUNNABLE, error.to_string()),
        Ok(metadata) if !metadata.is_file() => (NOT_RUNNABLE, "not a regular file".into()),
        Ok(_) if access(&path, AccessFlags::X_OK).is_err() => {
            (NOT_RUNNABLE, "not executable; try `chmod +x`".into())
        }
        Ok(_) => return Ok(path),
    };
    Err(refusal(code, format!("{}: {fault}", path.display())))
}

/// Empty for a file that can be run but not read.
fn head(path: &Path) -> Vec<u8> {
    let mut head = Vec::new();
    let _ = File::open(path).and_then(|file| file.take(HEAD).read_to_end(&mut head));
    head
}

fn interpreter(script: &Path, head: &[u8], environment: &Environment) -> Result<(), Outcome> {
    let line = head.strip_prefix(b"#!").and_then(|rest| rest.split(|byte| *byte == b'\n').next());
    let line = line.unwrap_or_default();
    let words = line.split(|byte| b" \t".contains(byte)).filter(|word| !word.is_empty());
    let found = match words.map(OsStr::from_bytes).collect::<Vec<_>>()[..] {
        [] => return Ok(()),
        [env, name] if Path::new(env).ends_with("env") && is_name(name) => {
            runnable(env.into()).and_then(|_| locate(name, environment))
        }
        [interpreter, ..] => runnable(interpreter.into()),
    };
    let Err(Outcome::CannotStart { detail, code }) = found else { return Ok(()) };
    let fault = if line.ends_with(b"\r") {
        "has Windows (CRLF) line ends, so its `#!` line names no program; try `dos2unix`".into()
    } else {
        format!("needs the interpreter {detail}")
    };
    Err(refusal(code, format!("{} {fault}", script.display())))
}

/// To `env`, anything else is an option or a variable.
fn is_name(word: &OsStr) -> bool {
    !word.as_bytes().starts_with(b"-") && !word.as_bytes().contains(&b'=')
}

fn refusal(code: u8, detail: String) -> Outcome {
    Outcome::CannotStart { detail, code }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_command_that_the_script_depends_on_is_checked() {
        for script in ["./air > air.log", " ./air 2>&1\n", "./air \"$X\" && echo done"] {
            assert_eq!(decisive_command(script), Some("./air"), "{script}");
        }
        let unsure = [
            "",
            "x || true",
            "x; true",
            "x | cat",
            "x &",
            "x\ntrue",
            "A=1 x",
            "$X",
            "~/x",
            "'x'",
            "cd /tmp && x",
            "exit 3",
            "f () { true }",
            "./x $(make x)",
            "x*",
            "! x",
            "# x",
            ": x",
        ];
        for script in unsure {
            assert_eq!(decisive_command(script), None, "{script}");
        }
    }
}
