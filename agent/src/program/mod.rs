//! From a subjob's description to running processes.

mod binding;
mod check;
mod setup;
mod start;

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

pub use binding::{Binding, GPU_VARIABLE, THIS_THREAD};
use downbeat_schemas::agent::{Orders, SCRATCH_DIRECTORY};
use downbeat_schemas::{Command, Outcome};
pub use setup::Setup;
pub use start::{Launched, raise_descriptor_limit};

use crate::journal::is_full;
use crate::system::spawn::{Environment, Input};
use crate::world;

/// A command that, as far as can be told without running it, will start.
pub struct Program {
    path: PathBuf,
    arguments: Vec<OsString>,
    environment: Environment,
    stdin: Option<PathBuf>,
    /// One for each process of an MPI job.
    pub pmi_sockets: Vec<OwnedFd>,
    /// For rank 0 of an interactive job.
    pub live_input: Option<Input>,
}

impl Program {
    /// `environment` is the one that the set-up left, if there is one.
    pub fn prepare(orders: &Orders, mut environment: Environment) -> Result<Self, Outcome> {
        add_job_variables(&mut environment, orders, orders.subjob.setup.is_some());
        let (path, arguments) = match &orders.subjob.command {
            Command::Program(words) => {
                let words: Vec<OsString> = words.iter().map(Into::into).collect();
                let name = words.first().cloned().unwrap_or_default();
                (check::program(&name, &environment)?, words)
            }
            Command::Shell(script) => {
                check::shell_string(script, &environment)?;
                // After `--`, a string that begins with a dash is still a command.
                ("/bin/sh".into(), ["/bin/sh", "-c", "--", script].map(Into::into).into())
            }
        };
        if orders.mpi {
            check::mpi_library(&orders.subjob.command, &environment)?;
        }
        let stdin = orders.subjob.stdin.as_ref().map(check::stdin).transpose()?;
        Ok(Self { stdin, path, arguments, environment, pmi_sockets: vec![], live_input: None })
    }

    /// Gives every process a variable.
    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.environment.insert(name.into(), value.into());
    }
}

/// Where the inputs and outputs lie, even if the set-up goes elsewhere.
pub fn working_directory(orders: &Orders, job_directory: &Path) -> Result<PathBuf, Outcome> {
    match orders.subjob.directory.as_deref() {
        None => scratch(job_directory),
        Some(named) => downbeat_files::at_site(named)
            .map_err(|why| Outcome::SiteFailure { detail: why.to_string() }),
    }
}

/// Moves the agent to where the processes start, and gives the environment to set up from.
pub fn enter_directory(orders: &Orders, job_directory: &Path) -> Result<Environment, Outcome> {
    let directory = working_directory(orders, job_directory)?;
    change_directory(&directory)?;
    let mut environment: Environment = std::env::vars_os().collect();
    environment.retain(|name, _| !world::is_foreign(name));
    environment.insert("PWD".into(), directory.into());
    Ok(environment)
}

fn change_directory(directory: &Path) -> Result<(), Outcome> {
    std::env::set_current_dir(directory).map_err(|error| Outcome::CannotStart {
        detail: format!("cannot enter the directory {}: {error}", directory.display()),
        code: 1,
    })
}

/// The nodes share it, so another may have made it.
fn scratch(job_directory: &Path) -> Result<PathBuf, Outcome> {
    let path = job_directory.join(SCRATCH_DIRECTORY);
    match std::fs::DirBuilder::new().mode(0o700).create(&path) {
        Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => {
            let detail = format!("cannot create {}: {error}", path.display());
            // That costs no attempt, and the next placement waits for room.
            Err(match is_full(&error) {
                true => Outcome::NodeFailure { detail },
                false => Outcome::SiteFailure { detail },
            })
        }
        _ => Ok(path),
    }
}

/// The user's variables, and those of ours that are known before the grant.
fn add_job_variables(environment: &mut Environment, orders: &Orders, is_set_up: bool) {
    let subjob = &orders.subjob;
    for (name, value) in &subjob.env {
        let is_extended = is_set_up
            && environment.get(OsStr::new(name)).is_some_and(|it| extends(it, value.as_bytes()));
        if !is_extended {
            environment.insert(name.into(), value.into());
        }
    }
    let ours = [
        ("DOWNBEAT_JOB", orders.job.to_string()),
        ("DOWNBEAT_SITE", orders.site.to_string()),
        ("DOWNBEAT_SUBJOB", subjob.name.to_string()),
        ("DOWNBEAT_CORES", subjob.cores.to_string()),
    ];
    environment.extend(ours.map(|(name, value)| (name.into(), value.into())));
}

/// As `module load` leaves a list of directories that the user has begun.
fn extends(list: &OsStr, begun: &[u8]) -> bool {
    let [list, begun] = [list.as_bytes(), begun].map(|it| [b":", it, b":"].concat());
    list.windows(begun.len()).any(|it| it == begun)
}
