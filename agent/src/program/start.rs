//! The downbeat: all of a node's processes start at one instant.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::thread;

use downbeat_schemas::agent::Orders;
use downbeat_schemas::link::{Grant, START_TOLERANCE};
use downbeat_schemas::{Moment, Outcome, Stream};
use nix::errno::Errno;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::prctl::set_timerslack;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::Pid;

use super::Program;
use super::binding::{Binding, GPU_VARIABLE, THIS_THREAD};
use super::check::{NOT_FOUND, NOT_RUNNABLE};
use crate::clock::Stopwatch;
use crate::output::Source;
use crate::pmi;
use crate::system::spawn::{Environment, Spawn, pipes};
use crate::world::{self, Place};

/// Past this many processes, a thread starts several in turn.
const THREADS: usize = 128;

#[derive(Default)]
pub struct Launched {
    /// Each with its rank in the job.
    pub processes: Vec<(Pid, u32)>,
    /// When the first was started, on this host's wall clock.
    pub at: Option<Moment>,
    pub sources: Vec<Source>,
    /// Why some, or all, are missing.
    pub failure: Option<Outcome>,
}

/// One process, ready to start.
struct Player<'a> {
    rank: u32,
    variables: Environment,
    cpus: Option<CpuSet>,
    pipes: [OwnedFd; 2],
    pmi: Option<&'a OwnedFd>,
}

type Started = Result<(Pid, u32, Moment), Outcome>;

impl Program {
    /// Blocks until the grant's instant, which is on `clock`.
    pub fn start(
        &self,
        orders: &Orders,
        processes: u32,
        grant: &Grant,
        clock: Stopwatch,
    ) -> Launched {
        let mut launched = Launched::default();
        let results = match self.seat(orders, processes, grant, &mut launched.sources) {
            Ok(players) => self.conduct(&players, grant.at, clock),
            Err(error) => vec![Err(self.explain(&error))],
        };
        for result in results {
            match result {
                Ok((pid, rank, at)) => {
                    launched.processes.push((pid, rank));
                    launched.at = Some(launched.at.map_or(at, |first| first.min(at)));
                }
                Err(outcome) => launched.failure = launched.failure.or(Some(outcome)),
            }
        }
        launched
    }

    fn seat(
        &self,
        orders: &Orders,
        processes: u32,
        grant: &Grant,
        sources: &mut Vec<Source>,
    ) -> io::Result<Vec<Player<'_>>> {
        let place = Place::of(grant, processes);
        let is_unset = |name: &str| !self.environment.contains_key(OsStr::new(name));
        let binding = Binding::new(orders, processes);
        let seat = |local_rank: u32| {
            let rank = grant.first_rank.saturating_add(local_rank);
            let (readers, pipes) = pipes()?;
            for (pipe, stream) in readers.into_iter().zip([Stream::Stdout, Stream::Stderr]) {
                sources.push(Source { pipe, rank, stream, whole_lines: grant.size > 1 });
            }
            let mut variables = vec![
                ("DOWNBEAT_RANK", rank.to_string()),
                ("DOWNBEAT_SIZE", grant.size.to_string()),
                ("DOWNBEAT_LOCAL_RANK", local_rank.to_string()),
            ];
            variables.extend(binding.gpus(local_rank as usize).map(|gpus| (GPU_VARIABLE, gpus)));
            let pmi = self.pmi_sockets.get(local_rank as usize);
            variables.extend(pmi.map(|_| ("PMI_RANK", rank.to_string())));
            let conventions = world::conventions(grant, place, local_rank).into_iter();
            variables.extend(conventions.filter(|(name, _)| is_unset(name)));
            let variables = variables.into_iter().map(|(name, value)| (name.into(), value.into()));
            let cpus = binding.cpus(local_rank as usize);
            Ok(Player { rank, variables: variables.collect(), cpus, pipes, pmi })
        };
        (0..processes).map(seat).collect()
    }

    fn conduct(&self, players: &[Player], at: Option<Moment>, clock: Stopwatch) -> Vec<Started> {
        let mut sections = players.chunks(players.len().div_ceil(THREADS).max(1));
        let ours = sections.next().unwrap_or_default();
        thread::scope(|scope| {
            let hire = |section| {
                thread::Builder::new().spawn_scoped(scope, move || self.play(section, at, clock))
            };
            let threads: Vec<_> = sections.map(hire).collect();
            let unbound = sched_getaffinity(THIS_THREAD);
            let mut results = self.play(ours, at, clock);
            if let Ok(cpus) = unbound {
                let _ = sched_setaffinity(THIS_THREAD, &cpus);
            }
            for thread in threads {
                let joined = thread.and_then(|it| it.join().map_err(|_| ErrorKind::Other.into()));
                results.extend(joined.unwrap_or_else(|error| vec![Err(self.explain(&error))]));
            }
            results
        })
    }

    fn play(&self, section: &[Player], at: Option<Moment>, clock: Stopwatch) -> Vec<Started> {
        let play = |player: &Player| {
            let mut spawn = self
                .variant(|_| None, &player.variables, &player.pipes)
                .map_err(|error| self.explain(&error))?;
            if let Some(input) = self.live_input.as_ref().filter(|_| player.rank == 0) {
                spawn.connect(input).map_err(|error| self.explain(&error))?;
            }
            if let Some(socket) = player.pmi {
                spawn.hand_down(socket, pmi::DESCRIPTOR).map_err(|error| self.explain(&error))?;
            }
            if let Some(cpus) = &player.cpus {
                sched_setaffinity(THIS_THREAD, cpus).map_err(|error| Outcome::SiteFailure {
                    detail: format!("cannot bind rank {} to its cores: {error}", player.rank),
                })?;
            }
            if let Some(at) = at {
                sleep_precisely(at, clock);
                if clock.now() > at + START_TOLERANCE {
                    return Err(Outcome::GrantTooLate);
                }
            }
            let now = Moment::now();
            Ok((spawn.start().map_err(|error| self.explain(&error))?, player.rank, now))
        };
        section.iter().map(play).collect()
    }

    /// The command with more `variables`, and with the arguments that `filled` replaces.
    pub fn variant(
        &self,
        filled: impl Fn(&OsString) -> Option<OsString>,
        variables: &Environment,
        pipes: &[OwnedFd; 2],
    ) -> io::Result<Spawn> {
        let fill = |word| filled(word).map_or(Cow::Borrowed(OsStr::new(word)), Cow::Owned);
        let arguments: Vec<_> = self.arguments.iter().map(fill).collect();
        let shared = self.environment.iter().filter(|(name, _)| !variables.contains_key(*name));
        let mut spawn = Spawn::new(self.path.as_ref(), &arguments, shared.chain(variables), pipes)?;
        if let Some(file) = &self.stdin {
            spawn.read_from(file)?;
        }
        Ok(spawn)
    }

    pub fn explain(&self, error: &io::Error) -> Outcome {
        let detail = format!("{}: {error}", self.path.display());
        match error.raw_os_error().map(Errno::from_raw) {
            Some(Errno::EAGAIN | Errno::ENOMEM | Errno::EMFILE | Errno::ENFILE) => {
                Outcome::SiteFailure { detail }
            }
            Some(Errno::ENOENT) => Outcome::CannotStart { detail, code: NOT_FOUND },
            _ => Outcome::CannotStart { detail, code: NOT_RUNNABLE },
        }
    }
}

fn sleep_precisely(until: Moment, clock: Stopwatch) {
    let _ = set_timerslack(1);
    thread::sleep(clock.until(until).duration());
    // Zero restores the default, which the process must inherit.
    let _ = set_timerslack(0);
}

/// Each child takes two pipes, and maybe a pair of sockets. The limit is otherwise left alone,
/// since the job inherits it.
pub fn raise_descriptor_limit(children: u32) {
    let needed = 6 * u64::from(children) + 64;
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE)
        && soft < needed
    {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, needed.min(hard), hard);
    }
}
