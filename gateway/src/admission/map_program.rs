//! A site's own program that says which account an identity has.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use downbeat_identity::Mapping;
use downbeat_schemas::Subject;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use rustix::fs::{MemfdFlags, memfd_create};
use tokio::runtime::{Handle, RuntimeFlavor};

const PATIENCE: Duration = Duration::from_secs(5);
/// A job is judged several times in a row, and a user brings many.
const REMEMBERED_FOR: Duration = Duration::from_secs(10);
const LONGEST_ANSWER: u64 = 256;

/// `None` leaves it to the grid-mapfile.
type Answer = Result<Option<Mapping>, String>;

pub(crate) struct MapProgram {
    words: Vec<String>,
    /// By the program's arguments.
    answers: Mutex<HashMap<Vec<String>, (Instant, Answer)>>,
}

impl MapProgram {
    pub fn new(words: &[String]) -> Option<Self> {
        (!words.is_empty()).then(|| Self { words: words.into(), answers: Mutex::default() })
    }

    pub fn ask(&self, user: &Subject, groups: &[String]) -> Answer {
        let question = [&[user.to_string()], groups].concat();
        let answers = || self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        let is_fresh = |at: &Instant| at.elapsed() < REMEMBERED_FOR;
        if let Some((_, answer)) = answers().get(&question).filter(|(at, _)| is_fresh(at)) {
            return answer.clone();
        }
        let answer = match aside(|| self.run(&question)) {
            Ok(Some(line)) if line.is_empty() => Ok(None),
            Ok(Some(line)) => Mapping::parse(&line).map(Some).ok_or_else(|| {
                tracing::warn!(line, "`map_program` printed no account's name");
                "the site's mapping program has failed".into()
            }),
            Ok(None) => Err(format!("the site's mapping program refuses {user}")),
            Err(error) => {
                tracing::warn!(%error, "`map_program` has failed");
                Err("the site's mapping program has failed".into())
            }
        };
        let mut answers = answers();
        answers.retain(|_, (at, _)| is_fresh(at));
        answers.insert(question, (Instant::now(), answer.clone()));
        answer
    }

    /// What it printed, if it succeeded.
    fn run(&self, question: &[String]) -> io::Result<Option<String>> {
        let Some((program, arguments)) = self.words.split_first() else { return Ok(None) };
        // Unlike a pipe, a file cannot be held open against us by something that it leaves behind.
        let mut output = File::from(memfd_create("mapping", MemfdFlags::CLOEXEC)?);
        let mut command = Command::new(program);
        command.args(arguments).args(question).env_clear().env("PATH", "/usr/bin:/bin");
        command.current_dir("/").process_group(0).stdin(Stdio::null()).stdout(output.try_clone()?);
        let (mut child, began) = (command.spawn()?, Instant::now());
        let status = loop {
            match child.try_wait()? {
                Some(status) => break status,
                None if began.elapsed() < PATIENCE => std::thread::sleep(Duration::from_millis(2)),
                None => {
                    killpg(Pid::from_raw(child.id().cast_signed()), Signal::SIGKILL)?;
                    child.wait()?;
                    return Err(io::ErrorKind::TimedOut.into());
                }
            }
        };
        let mut printed = String::new();
        output.rewind()?;
        output.take(LONGEST_ANSWER).read_to_string(&mut printed)?;
        Ok(status.success().then(|| printed.trim().into()))
    }
}

/// Lets the daemon's other tasks go on meanwhile.
fn aside<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}
