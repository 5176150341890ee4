//! The grid that a campaign strikes, with a handle on everything that can go wrong.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::Pid;
use tokio::process::Command;

use crate::rig::{BROKER, Grid, Relay, Site, User, checkout, faked_clock, family, field, output};
use crate::{Options, Result};

/// Personal, on `fork`.
pub const NORTH: &str = "north";
/// Multi-user, on `fork`.
pub const SOUTH: &str = "south";
/// Personal, on the stand-in for PBS.
pub const WEST: &str = "west";
pub const SITES: [&str; 3] = [NORTH, SOUTH, WEST];
pub const SERVERS: [&str; 4] = [NORTH, SOUTH, WEST, BROKER];
/// The nodes of `west` have a clock of their own. A multi-user daemon inherits no variable.
pub const CLOCKS: [&str; 4] = [BROKER, NORTH, WEST, "nodes"];
pub const INPUT: &str = "what the user sent\n";
pub const DISK_BYTES: u64 = 2 << 30;
pub const FORK_CORES: usize = 48;

pub struct Stage {
    pub grid: Grid,
    /// One user, at each server.
    pub users: BTreeMap<&'static str, User>,
    /// Between the commands and the broker.
    pub doorway: Relay,
}

impl Stage {
    pub async fn raise(options: &Options) -> Result<Self> {
        let mut grid = Grid::new(options).await?;
        // Orphans go to the namespace's first process, which collects them.
        nix::sys::prctl::set_child_subreaper(false)?;
        let account = grid.sandbox.account().await?;
        let sandbox = &grid.sandbox;
        // libfaketime names its files there by pid.
        mount(Path::new("/dev/shm"), "1777").await?;
        mount(&sandbox.path("marks"), "1777").await?;
        for name in SERVERS {
            mount(&sandbox.path(name).join("state"), "755").await?;
        }
        for name in SITES {
            mount(&sandbox.path(name).join("jobs"), "1777").await?;
        }
        sandbox.write("ledger", "", 0o666)?;
        sandbox.write("input.txt", INPUT, 0o644)?;
        sandbox.write("job.sh", include_str!("job.sh"), 0o755)?;
        for name in CLOCKS {
            sandbox.write(&format!("{name}.clock"), "+0", 0o644)?;
        }
        let (pbs, stand_in) = (sandbox.path("pbs"), checkout("site-adapters/tests/stand-ins"));
        fs::create_dir(&pbs)?;
        symlink(stand_in.join("bin/pbs"), pbs.join("real"))?;
        sandbox.write("pbs/mood", "calm\n", 0o644)?;
        for command in fs::read_dir(pbs.join("real"))? {
            let name = format!("pbs/{}", command?.file_name().display());
            sandbox.write(&name, include_str!("batch.sh"), 0o755)?;
        }

        let clock = |name: &str| {
            let file = sandbox.path(&format!("{name}.clock")).display().to_string();
            faked_clock([("FAKETIME_TIMESTAMP_FILE", file), ("FAKETIME_NO_CACHE", "1".into())])
        };
        let fitted = |site: Site| {
            let jobs = sandbox.path(&site.name).join("jobs/{account}");
            let keys = format!("{}\njobs = {jobs:?}\nreservations.per_user = 1000", site.keys);
            Site { keys, environment: clock(&site.name).0, delay: Some(Duration::ZERO), ..site }
        };
        let batch = format!(
            "adapter = 'pbs'\nbin = {pbs:?}\ntimeout = '3s'\nprologue = {:?}\n\
             environment = {{STAND_IN_STATE = {pbs:?}, PATH = '/usr/bin:/bin'}}",
            clock("nodes").1,
        );
        let [north, south] = [NORTH, SOUTH].map(|name| fitted(Site::fork(name, FORK_CORES)));
        let sites = [
            Site { batch: format!("{}prologue = {:?}", north.batch, clock(NORTH).1), ..north },
            Site { accounts: vec![account], environment: vec![], ..south },
            fitted(Site {
                keys: "poll_interval = '2s'\nrecord_delay = '5s'".into(),
                relays_agents: true,
                ..Site::new(WEST, &batch)
            }),
        ];
        grid.broker_environment = clock(BROKER).0;
        grid.broker_keys = "silence = '15s'".into();
        let doorway = Relay::to(grid.raise(sites).await?.client.url().port, Duration::ZERO).await?;
        let mut users = BTreeMap::new();
        for name in SERVERS {
            users.insert(name, grid.user(0, name).await?);
        }
        Ok(Self { grid, users, doorway })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.grid.sandbox.path(name)
    }

    /// Runs Python on the stand-in's table of `jobs`, and gives what it printed.
    pub async fn with_batch_jobs(&self, code: &str) -> Result<String> {
        let mut python = Command::new("python3");
        python.args([
            "-BSc",
            &format!("import cluster, diary\nwith cluster.opened() as jobs: {code}"),
        ]);
        python.env("PYTHONPATH", checkout("site-adapters/tests/stand-ins"));
        output(python.env("STAND_IN_STATE", self.path("pbs")).env("PATH", "/usr/bin:/bin")).await
    }
}

async fn mount(place: &Path, mode: &str) -> Result {
    fs::create_dir_all(place)?;
    let options = format!("size={DISK_BYTES},mode={mode}");
    output(Command::new("mount").args(["-t", "tmpfs", "-o", &options, "tmpfs"]).arg(place)).await?;
    Ok(())
}

pub struct Process {
    pub pid: Pid,
    pub parent: Pid,
    pub words: Vec<String>,
}

impl Process {
    /// Those that live in the campaign's namespace, which has no others.
    pub fn all() -> Vec<Self> {
        let read = |pid: Pid| {
            let words = fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
            let words = Vec::from_iter(words.split_terminator('\0').map(String::from));
            let parent = Pid::from_raw(field(pid, "status", "PPid:")?.parse().ok()?);
            (!words.is_empty() && pid != Pid::this()).then_some(Self { pid, parent, words })
        };
        family(Pid::from_raw(1)).into_iter().skip(1).filter_map(read).collect()
    }

    /// By its first argument, such as `agent`.
    pub fn is(&self, role: &str) -> bool {
        self.words.get(1).is_some_and(|word| word.ends_with(role))
    }

    /// Of an agent, or of a job's own process.
    pub fn job(&self) -> Option<String> {
        if self.is("agent") {
            let directory = Path::new(self.words.get(2)?).file_name()?.to_str()?;
            return directory.split('.').next().map(Into::into);
        }
        let variables = fs::read_to_string(format!("/proc/{}/environ", self.pid)).ok()?;
        variables.split('\0').find_map(|it| it.strip_prefix("DOWNBEAT_JOB=")).map(Into::into)
    }
}
