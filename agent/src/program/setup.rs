//! Runs a subjob's `setup`, and takes over what it leaves: variables, directory, umask and limits.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitStatus;

use downbeat_schemas::Outcome;
use downbeat_schemas::agent::Orders;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};
use nix::sys::stat::{Mode, umask};
use nix::unistd::Pid;

use crate::system::helper::Helper;
use crate::system::spawn::Environment;

/// The report goes to standard output, and all that the user's lines print to standard error.
/// Redirecting a group, rather than with `exec`, leaves the user every descriptor.
const SCRIPT: &str = r#"{ eval "$downbeat_setup"; } >&2
downbeat_status=$?
[ $downbeat_status = 0 ] || exit $downbeat_status
unset downbeat_setup downbeat_status
printf 'report\0%s\0' "$PWD"; umask; ulimit -Ss; ulimit -Sl; ulimit -Sn; printf '\0'
exec /usr/bin/env -0"#;

/// In the script's order, with the unit that `ulimit` prints.
const LIMITS: [(Resource, u64); 3] = [
    (Resource::RLIMIT_STACK, 1024),
    (Resource::RLIMIT_MEMLOCK, 1024),
    (Resource::RLIMIT_NOFILE, 1),
];

/// More than Linux lets an environment be.
const LONGEST_REPORT: usize = 8 << 20;

pub struct Setup(Helper);

impl Setup {
    pub fn start(
        orders: &Orders,
        lines: &str,
        mut inherited: Environment,
    ) -> Result<Self, Outcome> {
        super::add_job_variables(&mut inherited, orders, false);
        // Every account on the node can read a process's arguments.
        inherited.insert("downbeat_setup".into(), lines.into());
        let login = needs_login(lines, &inherited).then_some("-l");
        let words = login.into_iter().chain(["-c", SCRIPT, "setup"]).map(OsStr::new);
        let command = Vec::from_iter([orders.shell.as_os_str()].into_iter().chain(words));
        Helper::start(&command, &inherited, LONGEST_REPORT).map(Self).map_err(|error| {
            let detail = format!("cannot run `setup` with {}: {error}", orders.shell.display());
            Outcome::SiteFailure { detail }
        })
    }

    pub fn pid(&self) -> Pid {
        self.0.pid
    }

    pub fn finish(self, status: ExitStatus) -> Result<Environment, Outcome> {
        if !status.success() {
            let code = status.code().and_then(|code| code.try_into().ok()).unwrap_or(1);
            let detail = format!("`setup` failed with {}", self.0.epitaph(status));
            return Err(Outcome::CannotStart { detail, code });
        }
        let report = self.0.stdout();
        // A shell's own start-up files may have printed something first.
        let mut fields =
            report.split(|byte| *byte == 0).skip_while(|field| !field.ends_with(b"report")).skip(1);
        let (Some(directory), Some(settings)) = (fields.next(), fields.next()) else {
            let detail = "`setup` ended its shell; take out its `exit` or `exec`";
            return Err(Outcome::CannotStart { detail: detail.into(), code: 1 });
        };
        super::change_directory(Path::new(OsStr::from_bytes(directory)))?;
        adopt(&String::from_utf8_lossy(settings));
        let variables = fields.filter_map(|field| {
            let mut halves = field.splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
            Some((halves.next()?.into(), halves.next()?.into()))
        });
        Ok(variables.collect())
    }
}

/// Sites define `module` for login shells, unless a `prologue` has exported it.
fn needs_login(lines: &str, inherited: &Environment) -> bool {
    let mut words = lines.split(|c: char| c.is_whitespace() || ";&|(`".contains(c));
    words.any(|word| matches!(word, "module" | "ml"))
        && !inherited.keys().any(|name| name.as_bytes().starts_with(b"BASH_FUNC_module"))
}

/// The processes inherit these from the agent.
fn adopt(settings: &str) {
    let mut lines = settings.lines();
    if let Some(mask) = lines.next().and_then(|octal| u32::from_str_radix(octal, 8).ok()) {
        umask(Mode::from_bits_truncate(mask));
    }
    for ((resource, unit), line) in LIMITS.into_iter().zip(lines) {
        let soft = line.parse().map_or(RLIM_INFINITY, |units: u64| units.saturating_mul(unit));
        let _ = getrlimit(resource).and_then(|(_, hard)| setrlimit(resource, soft.min(hard), hard));
    }
}
