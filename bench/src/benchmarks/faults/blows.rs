//! The faults of a campaign: how each strikes, and how it passes.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fastrand::Rng;
use nix::sys::signal::{SIGCONT, SIGKILL, SIGSTOP, kill};
use nix::sys::statvfs::statvfs;
use nix::unistd::Pid;
use tokio::process::Command;

use super::ledger;
use super::stage::{CLOCKS, DISK_BYTES, NORTH, Process, SERVERS, SITES, SOUTH, Stage, WEST};
use crate::Result;
use crate::rig::{BROKER, output};

/// Longer than a link's silence, and than the broker's patience with a site.
const LONG: f64 = 24.0;
const FORGET: &str = "[jobs.pop(n) for n, job in list(jobs.items()) if not job.running]";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Victim {
    Client,
    Broker,
    Gatekeeper,
    Launcher,
    Daemon,
    Worker,
    /// The agent's outer process.
    Keeper,
    Agent,
    /// Both at once.
    KeeperAndAgent,
    Program,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill(Victim),
    Stop(Victim),
    SitePartition,
    ClientPartition,
    AgentPartition,
    FullBrokerState,
    FullSiteState,
    FullJobs,
    ClockJump,
    BatchHangs,
    BatchLies,
    BatchForgets,
    HalfWritten,
}

impl Fault {
    /// Every kind, and more than once those that have several places.
    pub fn deck() -> Vec<Self> {
        use {Fault::*, Victim::*};
        let victims = [Client, Broker, Gatekeeper, Launcher, Daemon, Worker];
        let victims = victims.into_iter().chain([Keeper, Agent, KeeperAndAgent, Program]);
        let once = [Kill(Gatekeeper), ClientPartition, FullBrokerState, FullSiteState];
        let batch = [BatchHangs, BatchLies, BatchForgets, AgentPartition];
        let often = [SitePartition, FullJobs, ClockJump, HalfWritten].repeat(3);
        victims.flat_map(|it| [Kill(it), Stop(it)]).chain(once).chain(batch).chain(often).collect()
    }
}

/// A fault that has struck.
#[derive(Clone, Debug)]
pub struct Blow {
    pub fault: Fault,
    /// A server, a file, or the id of a job.
    pub target: String,
    pub began: f64,
    pub ended: f64,
}

enum Cure {
    None,
    Restart,
    Continue(Vec<Pid>),
    Rewrite(PathBuf, Vec<u8>),
    Empty(PathBuf),
}

pub struct Striker {
    dice: Rng,
    allows_long: bool,
    open: Vec<(Blow, Cure)>,
    pub past: Vec<Blow>,
}

impl Striker {
    pub fn new(dice: Rng, allows_long: bool) -> Self {
        Self { dice, allows_long, open: vec![], past: vec![] }
    }

    pub fn count(&self) -> usize {
        self.open.len() + self.past.len()
    }

    pub fn is_calm(&self) -> bool {
        self.open.is_empty()
    }

    /// False if it finds nothing to strike just now.
    pub async fn strike(&mut self, fault: Fault, stage: &mut Stage) -> Result<bool> {
        let may_be_long = matches!(fault, Fault::SitePartition | Fault::Stop(Victim::Gatekeeper));
        let seconds = match fault {
            _ if may_be_long && self.allows_long && self.dice.u32(..16) == 0 => LONG,
            Fault::BatchHangs | Fault::BatchForgets => 1.0 + self.dice.f64() * 6.0,
            _ => 0.05 + self.dice.f64().powi(2) * 3.0,
        };
        let began = ledger::now();
        let Some((target, cure)) = self.inflict(fault, seconds, stage).await? else {
            return Ok(false);
        };
        self.open.push((Blow { fault, target, began, ended: began + seconds }, cure));
        Ok(true)
    }

    async fn inflict(
        &mut self,
        fault: Fault,
        seconds: f64,
        stage: &mut Stage,
    ) -> Result<Option<(String, Cure)>> {
        let (length, number) = (Duration::from_secs_f64(seconds), self.dice.usize(..SITES.len()));
        let site = SITES[number];
        Ok(match fault {
            Fault::Kill(victim) | Fault::Stop(victim) => {
                let Some((target, pids)) = self.find(victim, stage)? else { return Ok(None) };
                let signal = if fault == Fault::Kill(victim) { SIGKILL } else { SIGSTOP };
                let hit = Vec::from_iter(pids.into_iter().filter(|pid| kill(*pid, signal).is_ok()));
                (!hit.is_empty()).then_some(match victim {
                    _ if signal == SIGSTOP => (target, Cure::Continue(hit)),
                    Victim::Worker => (target, Cure::None),
                    _ => (target, Cure::Restart),
                })
            }
            Fault::SitePartition => {
                stage.grid.relays[number].cut(length, self.dice.bool());
                Some((site.into(), Cure::None))
            }
            Fault::ClientPartition => {
                stage.doorway.cut(length, self.dice.bool());
                Some((BROKER.into(), Cure::None))
            }
            Fault::AgentPartition => {
                stage.grid.agents_relays[WEST].cut(length, self.dice.bool());
                Some((WEST.into(), Cure::None))
            }
            Fault::FullBrokerState => self.fill(BROKER, stage.path(BROKER).join("state")).await?,
            Fault::FullSiteState => self.fill(site, stage.path(site).join("state")).await?,
            Fault::FullJobs => self.fill(site, stage.path(site).join("jobs")).await?,
            Fault::ClockJump => {
                // Further back, the user's proxy would not be valid yet.
                let jump = [-200, -30, -3, 3, 30, 200, 7200][self.dice.usize(..7)];
                let clock = CLOCKS[self.dice.usize(..CLOCKS.len())];
                let file = stage.path(&format!("{clock}.clock"));
                let cure = self.replace(file, |_| format!("{jump:+}").into())?;
                cure.map(|cure| (format!("{clock} by {jump} s"), cure))
            }
            Fault::BatchHangs | Fault::BatchLies | Fault::BatchForgets => {
                let mood = format!("{fault:?}\n").replace("Batch", "").to_lowercase();
                let cure = self.replace(stage.path("pbs/mood"), |_| mood.into())?;
                if cure.is_some() && fault == Fault::BatchForgets {
                    stage.with_batch_jobs(FORGET).await?;
                }
                cure.map(|cure| (WEST.into(), cure))
            }
            Fault::HalfWritten => {
                let trusted = fs::read_dir(stage.path("certificates"))?.flatten();
                let mut files = Vec::from_iter(trusted.map(|entry| entry.path()));
                files.sort();
                files.extend([stage.path(site).join("host.pem"), stage.path("south.gridmap")]);
                let file = files.swap_remove(self.dice.usize(..files.len()));
                let (share, name) = (self.dice.usize(..4), file.display().to_string());
                let cure = self.replace(file, |whole| whole[..whole.len() * share / 4].into())?;
                cure.map(|cure| (format!("{share}/4 of {name}"), cure))
            }
        })
    }

    fn find(&mut self, victim: Victim, stage: &mut Stage) -> Result<Option<(String, Vec<Pid>)>> {
        let server = match victim {
            Victim::Broker => Some(BROKER),
            Victim::Gatekeeper => Some([NORTH, WEST][self.dice.usize(..2)]),
            Victim::Launcher => Some(SOUTH),
            _ => None,
        };
        if let Some(name) = server {
            let pid = stage.grid.server(name)?.pid()?;
            return Ok((!self.keeps_down(name)).then(|| (name.into(), vec![pid])));
        }
        let all = Process::all();
        let agent = |pid: Pid| all.iter().find(|it| it.pid == pid && it.is("agent"));
        // What an agent has only just forked looks like an agent too.
        let is_inner = |it: &Process| {
            it.is("agent") && agent(it.parent).is_some_and(|keeper| agent(keeper.parent).is_none())
        };
        let fitting = all.iter().filter(|it| match victim {
            Victim::Client => it.is("submit"),
            Victim::Daemon => it.words.iter().any(|word| word == "--daemon"),
            Victim::Worker => it.is("worker"),
            Victim::Program => it.is("job.sh"),
            // Unlike a real PBS, the stand-in would not clear up after both.
            Victim::KeeperAndAgent => is_inner(it) && !it.words[2].contains("/west/"),
            _ => is_inner(it),
        });
        let Some(found) = self.dice.choice(Vec::from_iter(fitting)) else { return Ok(None) };
        let pids = match victim {
            Victim::Keeper => vec![found.parent],
            Victim::KeeperAndAgent => vec![found.parent, found.pid],
            _ => vec![found.pid],
        };
        let target = match victim {
            Victim::Client => Some("a client".into()),
            Victim::Daemon | Victim::Worker => Some(SOUTH.into()),
            _ => found.job(),
        };
        Ok(target.map(|target| (target, pids)))
    }

    fn keeps_down(&self, server: &str) -> bool {
        self.open.iter().any(|(blow, cure)| matches!(cure, Cure::Restart) && blow.target == server)
    }

    fn is_struck(&self, path: &Path) -> bool {
        let is_it =
            |cure: &Cure| matches!(cure, Cure::Rewrite(it, _) | Cure::Empty(it) if it == path);
        self.open.iter().any(|(_, cure)| is_it(cure))
    }

    fn replace(&self, file: PathBuf, with: impl FnOnce(&[u8]) -> Vec<u8>) -> Result<Option<Cure>> {
        if self.is_struck(&file) {
            return Ok(None);
        }
        let whole = fs::read(&file)?;
        rewrite(&file, &with(&whole))?;
        Ok(Some(Cure::Rewrite(file, whole)))
    }

    /// Shrinks the disk first, so that little has to be written.
    async fn fill(&self, server: &str, disk: PathBuf) -> Result<Option<(String, Cure)>> {
        if self.is_struck(&disk) {
            return Ok(None);
        }
        let usage = statvfs(&disk)?;
        let used = (usage.blocks() - usage.blocks_free()) * usage.block_size();
        resize(&disk, used + (16 << 20)).await?;
        top_up(&disk)?;
        Ok(Some((server.into(), Cure::Empty(disk))))
    }

    /// Ends the faults whose time is up, and starts the servers that have ended.
    pub async fn mend(&mut self, stage: &mut Stage) -> Result {
        let now = ledger::now();
        for (blow, cure) in Vec::from_iter(self.open.extract_if(.., |(it, _)| it.ended <= now)) {
            match cure {
                Cure::None | Cure::Restart => {}
                Cure::Continue(pids) => pids.into_iter().for_each(|pid| _ = kill(pid, SIGCONT)),
                Cure::Rewrite(file, whole) => rewrite(&file, &whole)?,
                Cure::Empty(disk) => {
                    resize(&disk, DISK_BYTES).await?;
                    fs::remove_file(disk.join("ballast"))?;
                }
            }
            self.past.push(Blow { ended: ledger::now(), ..blow });
        }
        for (_, cure) in &self.open {
            if let Cure::Empty(disk) = cure {
                top_up(disk)?;
            }
        }
        for name in SERVERS.into_iter().filter(|name| !self.keeps_down(name)) {
            stage.grid.server(name)?.revive()?;
        }
        Ok(())
    }
}

/// Trust files are written in place, as `cp` does. The campaign's own are never seen in half.
fn rewrite(file: &Path, bytes: &[u8]) -> Result {
    if !file.ends_with("mood") && file.extension().is_none_or(|it| it != "clock") {
        return Ok(fs::write(file, bytes)?);
    }
    fs::write(file.with_extension("new"), bytes)?;
    Ok(fs::rename(file.with_extension("new"), file)?)
}

async fn resize(disk: &Path, bytes: u64) -> Result {
    let options = format!("remount,size={bytes}");
    output(Command::new("mount").args(["-o", &options]).arg(disk)).await.map(drop)
}

fn top_up(disk: &Path) -> Result {
    let mut ballast = File::options().append(true).create(true).open(disk.join("ballast"))?;
    while ballast.write_all(&[0; 1 << 16]).is_ok() {}
    Ok(())
}
