//! A batch system under a gatekeeper. A test is its operator, and can rig its commands.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use downbeat_schemas::Span;
use nix::sys::signal::{Signal, kill};
use tempfile::TempDir;
use toml::{Table, Value};

use super::systems::{Kind, System};
use super::{Grid, Job, Site, eventually, processes};

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
/// The account that the scripts in `.ci/batch` make.
const ACCOUNT: &str = "griduser";

pub struct Cluster {
    pub system: System,
    scratch: TempDir,
}

impl Cluster {
    pub fn new(system: System) -> Self {
        let scratch = tempfile::Builder::new().prefix("downbeat-batch-").tempdir().unwrap();
        fs::set_permissions(&scratch, Permissions::from_mode(0o1777)).unwrap();
        let cluster = Self { system, scratch };
        cluster.run("mkdir -m 755 bin rigs; mkdir -m 1777 \"$JOBS\"");
        cluster.run("install -m 666 /dev/null calls; install -m 666 /dev/null submissions");
        cluster
    }

    /// A grid of these clusters' sites, and others. The real systems will not run root's jobs.
    pub fn grid(clusters: &[&Self], sites: impl IntoIterator<Item = Site>) -> Grid {
        let is_real = clusters.iter().any(|it| matches!(it.system.kind, Kind::Real(_)));
        let grid = if is_real { Grid::multi_user(sites) } else { Grid::of(sites) };
        if is_real {
            grid.map(&[(&grid.user, ACCOUNT)]);
        }
        for cluster in clusters {
            symlink(&grid.user.program, cluster.file("downbeat")).unwrap();
        }
        grid
    }

    /// `more` holds further keys of `[batch]`.
    pub fn site(&self, name: &str, more: &str) -> Site {
        let System { kind, config, native, wait, .. } = self.system;
        let config: Table = config.parse().unwrap();
        let mut batch = config["batch"].as_table().unwrap().clone();
        batch.extend(more.parse::<Table>().unwrap());
        if kind != Kind::Fork {
            let native = [native, wait].map(|words| words.join(" "));
            batch.insert("native".into(), native.to_vec().into());
            batch.insert("commands".into(), self.wrap_commands().into());
            batch.insert("environment".into(), self.environment().into());
        }
        let batch = batch.iter().map(|(key, value)| format!("{key} = {value}\n"));
        let jobs = Value::from(format!("{}/{{account}}", self.jobs().display()));
        Site::new(name, &batch.collect::<String>())
            .with(&format!("poll_interval = '{}'\njobs = {jobs}", self.poll_interval()))
    }

    pub fn poll_interval(&self) -> Span {
        Span::from_millis(if matches!(self.system.kind, Kind::Real(_)) { 2000 } else { 500 })
    }

    fn environment(&self) -> Table {
        let is_needed = |name: &str| {
            ["SLURM_CONF", "CONDOR_CONFIG", "STAND_IN_STATE", "PATH"].contains(&name)
                || name.starts_with("SGE_")
        };
        let all = self.run("PATH=$PWD/bin:$PATH env");
        let variables = all.lines().filter_map(|line| line.split_once('='));
        variables.filter(|(name, _)| is_needed(name)).map(|(a, b)| (a.into(), b.into())).collect()
    }

    /// Each wrapper notes its call, and then runs the command's rig, if it has one.
    fn wrap_commands(&self) -> Table {
        let System { submit, list, launcher, .. } = self.system;
        let wrap = |name: &str| {
            let real = self.run(&format!("type -P {name}"));
            let input = match name == submit {
                true => "input=$(cat); echo \"$* $input\" >>$scratch/submissions; ",
                false => "",
            };
            let script = format!(
                "scratch={:?} words=(\"$@\")\necho {name} >>$scratch/calls\n{input}\n\
                 real() {{ {real:?} \"${{words[@]}}\" <<<\"$input\"; }}\n\
                 [ -e $scratch/rigs/{name} ] || [ -v input ] || exec {real:?} \"$@\"\n\
                 eval \"$(cat $scratch/rigs/{name} 2>/dev/null || echo real)\"",
                self.scratch.path(),
                real = real.trim(),
            );
            (name.into(), self.program(name, &script).to_str().unwrap().into())
        };
        [submit, list].into_iter().chain(launcher).map(wrap).collect()
    }

    /// Another process writes it, since a child of this one could hold it open as it is run.
    pub fn program(&self, name: &str, script: &str) -> PathBuf {
        fs::write(self.file("draft"), format!("#!/bin/bash\n{script}\n")).unwrap();
        self.run(&format!("install draft bin/{name}"));
        self.file("bin").join(name)
    }

    /// Replaces a command with a script, in which `real` runs the true one as it was asked.
    pub fn rig(&self, command: &str, script: &str) {
        fs::write(self.file("rig"), script).unwrap();
        fs::rename(self.file("rig"), self.file("rigs").join(command)).unwrap();
    }

    pub fn unrig(&self, command: &str) {
        fs::remove_file(self.file("rigs").join(command)).unwrap();
    }

    pub fn calls(&self, command: &str) -> usize {
        self.read("calls").lines().filter(|line| *line == command).count()
    }

    /// `$scratch/NAME` to a rig.
    pub fn file(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.file(name)).unwrap()
    }

    /// Its name is a trap for a batch system's patterns and for a shell.
    fn jobs(&self) -> PathBuf {
        self.file("it's 50%j (v2)")
    }

    pub fn job_directories(&self, job: &Job) -> Vec<PathBuf> {
        let list = |directory: &Path| directory.read_dir().into_iter().flatten().flatten();
        let all = list(&self.jobs()).flat_map(|account| list(&account.path()));
        let is_its = |it: &fs::DirEntry| it.file_name().to_string_lossy().starts_with(&job.id);
        all.filter(is_its).map(|it| it.path()).collect()
    }

    pub fn has_processes(&self) -> bool {
        !processes::within(&self.jobs()).is_empty()
    }

    /// As the operator. With a stand-in, `with_jobs PYTHON` can change its table of `jobs`.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        let output = self.try_run(script);
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8_lossy(&output.stdout).into()
    }

    /// The same, with the job's `$id`.
    #[track_caller]
    pub fn run_on(&self, job: &Job, script: &str) -> String {
        self.run(&format!("id={}\n{script}", batch_id(job)))
    }

    fn try_run(&self, script: &str) -> Output {
        let setting = match self.system.kind {
            Kind::Real(name) => format!("eval \"$(\"$CHECKOUT/.ci/batch/{name}.sh\" env)\""),
            Kind::Fork | Kind::StandIn => format!(
                r#"export PYTHONPATH=$CHECKOUT/site-adapters/tests/stand-ins STAND_IN_STATE=$PWD
                PATH=$PYTHONPATH/bin/{}:$PYTHONPATH:$PATH
                with_jobs() {{ python3 -BSc $'import cluster\nwith cluster.opened() as jobs: '"$1"; }}"#,
                self.system.name
            ),
        };
        let mut shell = Command::new("bash");
        shell.args(["-o", "pipefail", "-c", &format!("{setting}\n{script}")]);
        // The system's Python starts much sooner than one behind a version manager.
        shell.env("PATH", format!("/usr/bin:/bin:/usr/sbin:{}", std::env::var("PATH").unwrap()));
        shell.env("CHECKOUT", CHECKOUT).env("JOBS", self.jobs()).current_dir(&self.scratch);
        shell.output().unwrap()
    }

    /// The ids of those that this site submitted. A real system has others' jobs too.
    pub fn unfinished(&self) -> Vec<String> {
        let (listing, submissions) = (self.run(self.system.unfinished), self.read("submissions"));
        let jobs = listing.lines().filter_map(|line| line.split_once(' '));
        let ours = jobs.filter(|(_, name)| name.starts_with("db-") && submissions.contains(name));
        ours.map(|(id, _)| id.into()).collect()
    }

    #[track_caller]
    pub fn becomes_empty(&self) {
        eventually("the batch system has none of our jobs", || {
            std::thread::sleep(self.poll_interval().duration() / 4);
            self.unfinished().is_empty()
        });
        eventually("the jobs' processes are gone", || !self.has_processes());
        eventually("the job directories are gone", || {
            self.run("find \"$JOBS\" -mindepth 2 || echo changing").is_empty()
        });
    }
}

/// Waits until the batch system has the job's first part.
#[track_caller]
pub fn batch_id(job: &Job) -> String {
    job.until(|it| it.subjobs[0].batch_id.is_some()).subjobs.remove(0).batch_id.unwrap()
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if matches!(self.system.kind, Kind::Real(_)) {
            for id in self.unfinished() {
                self.try_run(&format!("id={id}; {}", self.system.cancel));
            }
        }
        for pid in processes::within(self.scratch.path()) {
            let _ = kill(pid, Signal::SIGKILL);
        }
    }
}
