//! The commands.

use std::fs;

use downbeat_schemas::{JobState, JobStatus};
use serde_json::json;

use super::Timings;
use super::setting::{Setting, Sizes, parallel, workflow};
use crate::Result;
use crate::rig::{User, time, until};

/// They serve, set a machine up or sign a user in, and have no work that grows. `live` times the
/// two that are interactive, and `store move` needs a server to move to.
const LEFT_OUT: [&str; 11] = [
    "gatekeeper",
    "broker",
    "demo",
    "init",
    "doctor",
    "ca",
    "proxy",
    "login",
    "shell",
    "attach",
    "store move",
];
/// Their only work is what the grid has.
const OF_THE_GRID: [&str; 20] = [
    "whoami",
    "sites",
    "plan",
    "usage",
    "policy",
    "portal",
    "schema",
    "completions bash",
    "admin status",
    "admin jobs",
    "admin audit",
    "admin reload",
    "admin drain busy",
    "admin resume busy",
    "admin ban /CN=Somebody",
    "admin unban /CN=Somebody",
    "admin add-site extra --subject=/CN=Extra --config=broker/config.toml",
    "admin remove-site extra --config=broker/config.toml",
    "admin add-broker /CN=Extra --config=free/config.toml",
    "admin remove-broker /CN=Extra --config=free/config.toml",
];

/// Each command once.
struct Pass<'a> {
    setting: &'a Setting,
    user: &'a User,
    timings: &'a mut Timings,
}

pub async fn time_all(setting: &Setting, timings: &mut Timings) -> Result {
    let (sizes, mut pass) = (setting.sizes, Pass { setting, user: &setting.user, timings });
    pass.grid().await?;
    pass.ended_jobs().await?;
    pass.jobs(sizes.jobs).await?;
    pass.subjobs(sizes.subjobs).await?;
    pass.processes(sizes.processes).await?;
    pass.steps(sizes.steps).await?;
    pass.inputs(sizes.files).await?;
    pass.output(sizes.kilobytes).await?;
    pass.script(sizes.lines).await?;
    pass.simulation(5 * sizes.lines).await
}

pub async fn untimed(user: &User, timings: &Timings) -> Result<Vec<String>> {
    let (mut unread, mut untimed) = (vec![String::new()], vec![]);
    while let Some(parent) = unread.pop() {
        let help = user.downbeat(&Vec::from_iter(parent.split_whitespace().chain(["-h"]))).await?;
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
        let names = listed.map_while(|line| line.strip_prefix("  ")?.split(' ').next());
        let names = names.filter(|name| !["", "help"].contains(name));
        let commands = names.map(|name| format!("{parent} {name}").trim().to_owned());
        for command in commands.filter(|it| !LEFT_OUT.contains(&it.as_str())) {
            if timings.has(&command) { &mut unread } else { &mut untimed }.push(command);
        }
    }
    Ok(untimed)
}

impl Pass<'_> {
    async fn grid(&mut self) -> Result {
        let (load, listed) = (self.setting.load(), self.setting.sizes.waiting / 5);
        self.time(&format!("{listed} listed"), "status", &["--limit", &listed.to_string()]).await?;
        for command in OF_THE_GRID {
            self.time(&load, command, &[]).await?;
        }
        let window = self.time(&load, "reserve", &["--site=free=1", "--for=1h"]).await?;
        self.time(&load, "reserve list", &[]).await?;
        self.time(&load, "reserve delete", &[window.trim()]).await?;
        self.time(&load, "store backup", &["--config=broker/config.toml", "backup"]).await?;
        let sandbox = &self.setting.grid.sandbox;
        let config = fs::read_to_string(sandbox.path("broker/config.toml"))?;
        sandbox.write("broker/other.toml", &config.replace("'state'", "'restored'"), 0o644)?;
        self.time(&load, "store restore", &["--config=broker/other.toml", "backup"]).await?;
        self.remove("broker/restored");
        self.remove("backup");
        Ok(())
    }

    async fn ended_jobs(&mut self) -> Result {
        let Sizes { files, kilobytes, tasks, steps, .. } = self.setting.sizes;
        let Setting { ended, array, workflow, .. } = self.setting;
        let [ended, array, workflow] = [ended, array, workflow].map(|job| job.as_str());
        self.time(&format!("{files} files"), "ls", &[ended]).await?;
        self.time(&format!("{files} files"), "get", &[ended, "--to=got"]).await?;
        self.remove("got");
        self.time(&format!("{kilobytes} kB"), "cat", &[ended, "large"]).await?;
        self.time(&format!("{tasks} tasks"), "status", &[array]).await?;
        let again = self.time(&format!("{tasks} tasks"), "resubmit --failed", &[array]).await?;
        self.time(&format!("{tasks} tasks"), "cancel", &[again.trim()]).await?;
        for command in ["status", "graph", "usage", "resubmit --all --wait"] {
            self.time(&format!("{steps} steps"), command, &[workflow]).await?;
        }
        Ok(())
    }

    async fn jobs(&mut self, count: usize) -> Result {
        let work = format!("{count} jobs");
        self.write(json!({"command": ["/bin/true"], "site": "busy"}))?;
        let printed = self.time(&work, "submit", &vec!["job.json"; count]).await?;
        for command in ["hold", "renew", "release", "admin hold", "admin release", "cancel"] {
            self.time(&work, command, &Vec::from_iter(printed.lines())).await?;
        }
        self.write(json!({"command": ["/bin/true"], "site": "free"}))?;
        self.time(&work, "submit --wait", &vec!["job.json"; count]).await?;
        let ended =
            self.user.downbeat(&["status", "--json", "--limit", &count.to_string()]).await?;
        let ended: Vec<JobStatus> = serde_json::from_str(&ended)?;
        let ids = Vec::from_iter(ended.iter().map(|job| job.id.as_str()));
        self.time(&format!("{count} ended jobs"), "wait", &ids).await.map(drop)
    }

    async fn subjobs(&mut self, count: usize) -> Result {
        let work = format!("{count} subjobs");
        self.write(parallel(count, "busy"))?;
        self.time(&work, "check", &["job.json"]).await?;
        self.time(&work, "submit", &["job.json"]).await?;
        for command in ["status", "explain", "barrier hold", "barrier release"] {
            self.time(&work, command, &["last"]).await?;
        }
        self.time(&work, "submit --dry-run", &["job.json"]).await?;
        self.time(&work, "modify", &["last", "--walltime=5m"]).await?;
        let job = self.user.client.status("last").await?.id;
        self.time(&work, "admin cancel", &[job.as_str()]).await?;
        self.write(parallel(count, "free"))?;
        self.time(&work, "submit --wait", &["job.json"]).await.map(drop)
    }

    async fn processes(&mut self, count: usize) -> Result {
        let work = format!("{count} processes");
        self.time(&work, "run", &["--site=free", "-n", &count.to_string(), "--", "/bin/true"])
            .await?;
        let job = self.user.occupy("free", count).await?;
        for (command, state) in [
            ("signal WINCH", JobState::Running),
            ("suspend", JobState::Suspended),
            ("resume", JobState::Running),
            ("cancel", JobState::Cancelled),
        ] {
            self.time(&work, command, &[job.as_str()]).await?;
            until(async || self.user.check_state(&job, state).await).await?;
        }
        Ok(())
    }

    async fn steps(&mut self, count: usize) -> Result {
        self.write(workflow(count))?;
        for command in ["check", "submit --wait"] {
            self.time(&format!("{count} steps"), command, &["job.json"]).await?;
        }
        Ok(())
    }

    /// Each task works in an input directory of its own.
    async fn inputs(&mut self, count: usize) -> Result {
        for number in 1..=count {
            fs::create_dir_all(self.setting.grid.sandbox.path(&format!("case-{number}")))?;
            self.setting.grid.sandbox.write(&format!("case-{number}/in"), "data", 0o644)?;
        }
        self.write(json!({
            "command": "cp case-$DOWNBEAT_TASK/in case-$DOWNBEAT_TASK/out",
            "site": "free",
            "array": {"range": format!("1-{count}"), "max_running": 4},
            "inputs": ["case-*"],
            "outputs": ["case-{task}/out"],
        }))?;
        let work = format!("{count} tasks with a directory each");
        self.time(&work, "submit --wait", &["job.json"]).await.map(drop)
    }

    async fn script(&mut self, lines: usize) -> Result {
        let script = format!("#!/bin/sh\n#SBATCH -n 2\n{}", "echo a line\n".repeat(lines));
        self.setting.grid.sandbox.write("job.sh", &script, 0o644)?;
        self.time(&format!("{lines} lines"), "convert", &["job.sh"]).await.map(drop)
    }

    async fn output(&mut self, kilobytes: usize) -> Result {
        let (work, bytes) = (format!("{kilobytes} kB of output"), kilobytes * 1000);
        let script = format!("seq 1000000000 2000000000 | head -c {bytes}");
        let live = self.time(&work, "run", &["--site=free", "--", "sh", "-c", &script]).await?;
        let kept = self.time(&work, "logs", &["last"]).await?;
        if live.len() != bytes || kept != live {
            return Err("the job's output did not arrive whole".into());
        }
        Ok(())
    }

    /// A log in SWF, which keeps 64 cores about four fifths busy.
    async fn simulation(&mut self, jobs: usize) -> Result {
        let record = |id: usize| {
            let (submitted, runtime, cores) = (id * 100, 60 + id * 7919 % 1200, 1 + id * 31 % 14);
            format!(
                "{id} {submitted} 0 {runtime} {cores} -1 -1 {cores} 1800 -1 1 1 1 -1 1 -1 -1 -1\n"
            )
        };
        let log = format!("; MaxProcs: 64\n{}", String::from_iter((1..=jobs).map(record)));
        self.setting.grid.sandbox.write("log.swf", &log, 0o644)?;
        self.time(&format!("{jobs} jobs"), "simulate", &["log.swf", "--policy=easy"])
            .await
            .map(drop)
    }

    fn remove(&self, directory: &str) {
        let _ = fs::remove_dir_all(self.setting.grid.sandbox.path(directory));
    }

    fn write(&self, job: serde_json::Value) -> Result {
        self.setting.grid.sandbox.write("job.json", &job.to_string(), 0o644).map(drop)
    }

    /// Gives what the command printed.
    async fn time(&mut self, work: &str, command: &str, rest: &[&str]) -> Result<String> {
        let arguments = Vec::from_iter(command.split(' ').chain(rest.iter().copied()));
        let mut printed = String::new();
        let took =
            time(async { self.user.downbeat(&arguments).await.map(|it| printed = it) }).await;
        self.timings.note(command, work, took);
        Ok(printed)
    }
}
