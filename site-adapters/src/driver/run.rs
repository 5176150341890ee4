//! Runs a batch system's commands.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use downbeat_schemas::batch::BatchError;
use downbeat_schemas::{Moment, Span};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::{Call, Reply};
use crate::script::not_started;

const LARGEST_OUTPUT: u64 = 1 << 30;
/// How long to wait for a command's pipes once it has exited. A daemon that it left may hold them.
const DRAIN: Duration = Duration::from_secs(1);

/// Where a site keeps its commands.
#[derive(Clone, Debug, Default)]
pub struct Programs {
    pub directory: Option<PathBuf>,
    pub named: BTreeMap<String, PathBuf>,
}

impl Programs {
    /// The bare name, for `PATH` to resolve, unless the site has said more.
    pub fn path(&self, name: &str) -> String {
        let in_directory = || Some(self.directory.as_ref()?.join(name));
        let path = self.named.get(name).cloned().or_else(in_directory);
        path.map_or_else(|| name.into(), |path| path.to_string_lossy().into_owned())
    }

    /// [`path`](Self::path), as a word of a shell script.
    pub fn word(&self, name: &str) -> String {
        shlex::try_quote(&self.path(name)).map_or_else(|_| name.into(), Into::into)
    }
}

pub struct Runner {
    pub programs: Programs,
    /// With no locale in it, so that commands speak English.
    pub environment: Vec<(String, OsString)>,
    pub timeout: Span,
}

impl Runner {
    /// Returns within the timeout. `turn` is kept until the command is really dead, which for a
    /// set-user-id command that this account cannot kill may be much later.
    pub async fn run(&self, call: &Call, turn: impl Send + 'static) -> Result<Reply, BatchError> {
        let program = self.programs.path(&call.program);
        tracing::debug!(program, arguments = ?call.arguments, "running a batch command");
        let mut child = Command::new(&program)
            .args(&call.arguments)
            .env_clear()
            .envs(self.environment.iter().cloned())
            .envs(call.variables.iter().cloned())
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()
            .map_err(|error| not_started(&format!("cannot run {program}"), &error))?;
        let (input, limit) = (call.input.clone(), self.timeout);
        let (sender, receiver) = oneshot::channel();
        // A task of its own, so that the child is reaped even if the caller stops waiting.
        tokio::spawn(async move {
            let conversation = timeout(limit.duration(), converse(&mut child, input)).await;
            let reply = conversation
                .unwrap_or_else(|_| Err(io::Error::other(format!("no answer within {limit}"))));
            let Some(group) = child.id().and_then(|pid| pid.try_into().ok()) else {
                drop(turn);
                return drop(sender.send(reply));
            };
            killpg(Pid::from_raw(group), Signal::SIGKILL).ok();
            if timeout(DRAIN, child.wait()).await.is_ok() {
                drop(turn);
            }
            sender.send(reply).ok();
            child.wait().await.ok();
        });
        let reply = receiver.await.unwrap_or_else(|lost| Err(io::Error::other(lost)));
        reply.map_err(|error| BatchError::Unknown(format!("{}: {error}", call.program)))
    }
}

async fn converse(child: &mut Child, input: String) -> io::Result<Reply> {
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (mut output, mut errors) = (Vec::new(), Vec::new());
    let write = async {
        if let Some(mut stdin) = stdin {
            // A command that refuses its arguments exits without reading.
            stdin.write_all(input.as_bytes()).await.ok();
        }
        Ok(())
    };
    let pipes = async {
        tokio::try_join!(write, collect(stdout, &mut output), collect(stderr, &mut errors))
    };
    let exited = async {
        child.wait().await.ok();
        sleep(DRAIN).await;
    };
    tokio::select! {
        biased;
        result = pipes => result.map(drop)?,
        () = exited => {}
    }
    let status = child.wait().await?;
    Ok(Reply {
        status: status.code().ok_or_else(|| io::Error::other(status.to_string()))?,
        output: text(output),
        errors: text(errors),
        at: Moment::now(),
    })
}

/// Without a copy if it can be, since a listing may be very long.
fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_else(|bad| String::from_utf8_lossy(bad.as_bytes()).into())
}

async fn collect(pipe: Option<impl AsyncRead + Unpin>, bytes: &mut Vec<u8>) -> io::Result<()> {
    let Some(mut pipe) = pipe.map(|pipe| pipe.take(LARGEST_OUTPUT)) else { return Ok(()) };
    while pipe.read_buf(bytes).await? > 0 {}
    if pipe.limit() == 0 { Err(io::Error::other("printed more than 1 GiB")) } else { Ok(()) }
}
