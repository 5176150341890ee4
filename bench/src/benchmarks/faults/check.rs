//! Holds what Downbeat says of a job against what its processes wrote down. No I/O.

#[cfg(test)]
mod tests;

use downbeat_schemas::JobState;

use super::blows::{Blow, Fault, Victim};
use super::ledger::Run;
use super::shapes::{Shape, Spec};
use super::stage::{INPUT, WEST};
use super::users::Order;

/// A part may start 2 s late, and a process may then be stopped before its first line.
const WIDEST_SPREAD: f64 = 15.0;
/// How long after a fault a site may still act on what it saw then.
const AFTERMATH: f64 = 10.0;
/// A roll call is never older than this when the first process has written its first line.
const OLDEST_ROLL_CALL: f64 = 8.0;

/// What the server says.
#[derive(Debug)]
pub struct Told {
    pub state: JobState,
    /// Name, state, reason and attempt.
    pub steps: Vec<(String, JobState, String, u32)>,
    pub failed_tasks: Vec<(u32, String)>,
    pub log: String,
    /// The last step's file.
    pub output: String,
}

impl Told {
    /// The state, and why a job has failed.
    pub fn gist(&self) -> String {
        let mut reasons = self.steps.iter().map(|(_, _, reason, _)| reason);
        let reason = reasons.find(|it| self.state == JobState::Failed && !it.is_empty());
        let gists = ["exited with code", "killed", "too late", "before the start", "vanished"];
        let gist = gists.into_iter().find(|gist| reason.is_some_and(|it| it.contains(gist)));
        format!("{}{}", self.state, gist.map(|it| format!(" ({it})")).unwrap_or_default())
    }
}

pub struct Case<'a> {
    pub id: &'a str,
    pub order: &'a Order,
    pub told: &'a Told,
    pub runs: &'a [Run],
    pub blows: &'a [Blow],
}

type Verdict = Result<(), String>;

fn require(is_so: bool, otherwise: impl Into<String>) -> Verdict {
    if is_so { Ok(()) } else { Err(otherwise.into()) }
}

impl Case<'_> {
    pub fn check(&self) -> Verdict {
        let (spec, told) = (&self.order.spec, self.told);
        require(told.state.is_final(), format!("it is still {}", told.state))?;
        for run in self.runs {
            let times = self.runs_of(&run.step, run.task).filter(|it| it.rank == run.rank).count();
            require(times <= spec.retries as usize + 1, format!("{} ran too often", run.line))?;
            let is_asked_for = run.rank < spec.ranks
                && run.task <= spec.tasks
                && spec.steps().contains(&run.step.as_str());
            require(is_asked_for, format!("nobody asked for {}", run.line))?;
        }
        for line in told.log.lines() {
            let is_real = self.runs.iter().any(|run| run.line == line);
            require(is_real && self.times_logged(line) == 1, format!("the log misquotes {line}"))?;
        }
        let is_cancelled = told.state == JobState::Cancelled;
        match spec.shape {
            _ if is_cancelled => require(self.order.was_cancelled, "nobody cancelled it"),
            Shape::Array => self.check_tasks(),
            _ => self.check_steps(),
        }
    }

    /// Those that struck while it was under way, and were not aimed at another job.
    pub fn blows(&self) -> impl Iterator<Item = &Blow> {
        self.blows.iter().filter(|blow| {
            let is_at_a_job =
                matches!(blow.fault, Fault::Kill(it) | Fault::Stop(it) if it >= Victim::Keeper);
            (!is_at_a_job || blow.target == self.id)
                && blow.ended + AFTERMATH >= self.order.sent
                && self.order.missed.is_none_or(|missed| blow.began <= missed)
        })
    }

    fn runs_of(&self, step: &str, task: u32) -> impl Iterator<Item = &Run> {
        self.runs.iter().filter(move |run| run.step == step && run.task == task)
    }

    fn times_logged(&self, line: &str) -> usize {
        self.told.log.lines().filter(|it| *it == line).count()
    }

    fn check_tasks(&self) -> Verdict {
        let is_done = self.told.state == JobState::Done;
        require(is_done == self.told.failed_tasks.is_empty(), "its state belies its tasks")?;
        (1..=self.order.spec.tasks).try_for_each(|task| {
            match self.told.failed_tasks.iter().find(|(it, _)| *it == task) {
                Some((_, reason)) => self.check_failure("", task, reason),
                None => self.check_success("", task).map(drop),
            }
        })
    }

    fn check_steps(&self) -> Verdict {
        let (spec, told) = (&self.order.spec, self.told);
        let mut file = String::from(INPUT);
        for (index, (step, state, reason, attempt)) in told.steps.iter().enumerate() {
            if *state == JobState::Done {
                let runs = self.check_success(step, 0)?;
                file.extend(runs.iter().map(|run| format!("{}\n", run.line)));
                continue;
            }
            require(
                told.state == if spec.shape == Shape::Workflow { JobState::Failed } else { *state },
                format!("it is {}, but {step:?} is {state}", told.state),
            )?;
            let mut later = told.steps[index + 1..].iter();
            let is_last = later.all(|(later, ..)| self.runs_of(later, 0).next().is_none());
            require(is_last, format!("a step ran after {step:?}, which is {state}"))?;
            require(*attempt > spec.retries || self.order.was_cancelled, "it has retries left")?;
            require(
                (*state == JobState::Lost) == reason.contains("lost: "),
                format!("{state} does not go with: {reason}"),
            )?;
            return self.check_failure(step, 0, reason);
        }
        require(told.state == JobState::Done, format!("it is {} for no reason", told.state))?;
        require(!spec.has_files() || told.output == file, "its output is not what it wrote")
    }

    /// Gives the runs that count.
    fn check_success(&self, step: &str, task: u32) -> Result<Vec<&Run>, String> {
        let run_of = |rank| {
            let runs =
                self.runs_of(step, task).filter(|it| it.rank == rank && it.code() == Some(0));
            let logged = runs.filter(|run| self.times_logged(&run.line) > 0).last();
            logged.ok_or(format!("{step:?}, task {task}, rank {rank} has no success in the log"))
        };
        let runs: Vec<&Run> = (0..self.order.spec.ranks).map(run_of).collect::<Result<_, _>>()?;
        let are_together =
            runs.iter().all(|one| runs.iter().all(|other| one.began - other.began < WIDEST_SPREAD));
        require(are_together, "its ranks did not start together").map(|()| runs)
    }

    /// A reason must be true. Most faults are no reason at all: a job has to outlive them.
    fn check_failure(&self, step: &str, task: u32, reason: &str) -> Verdict {
        use {Fault::*, Victim::*};
        let runs = Vec::from_iter(self.runs_of(step, task));
        let struck = |faults: &[Fault]| self.blows().any(|blow| faults.contains(&blow.fault));
        let says = |words: &[&str]| words.iter().any(|words| reason.contains(words));
        // A batch system kills all that is left of a job whose keeper has died.
        let lost_its_agent = struck(&[Kill(Keeper), Kill(Agent), Kill(KeeperAndAgent)]);
        let is_true = if says(&["killed by signal 9", "exited with code 137"]) {
            struck(&[Kill(Program), Kill(Keeper), Kill(KeeperAndAgent)])
        } else if let Some((_, code)) = reason.split_once("exited with code ") {
            let code =
                code.split(|c: char| !c.is_ascii_digit()).next().and_then(|it| it.parse().ok());
            runs.iter().any(|run| code.is_some() && run.code() == code)
        } else if says(&["too late"]) {
            let Spec { ranks, retries, .. } = self.order.spec;
            let start = runs.iter().map(|run| run.began).fold(0.0, f64::max);
            // A stopped gatekeeper that is killed is replaced by one that answers.
            let was_cut_short = |stop: &Blow| {
                let mut kills = self.blows().filter(|it| it.fault == Kill(Gatekeeper));
                let is_within = |kill: &Blow| (stop.began..start).contains(&kill.began);
                stop.fault == Stop(Gatekeeper)
                    && kills.any(|kill| kill.target == stop.target && is_within(kill))
            };
            let was_long_silent = self.blows().any(|blow| {
                matches!(blow.fault, SitePartition | Stop(Gatekeeper))
                    && says(&[&format!("at {}:", blow.target)])
                    && (blow.began + OLDEST_ROLL_CALL..blow.ended).contains(&start)
                    && !was_cut_short(blow)
            });
            ranks > 1 && runs.len() < (ranks * (retries + 1)) as usize && !was_long_silent
        } else if says(&["no exit record", "ended before the job did"]) {
            lost_its_agent
        } else if says(&["ended before the start", "vanished from the queue"]) {
            lost_its_agent || (says(&[WEST]) && struck(&[BatchLies, BatchForgets]))
        } else if says(&["PBS gives no exit status"]) {
            struck(&[BatchLies])
        } else if says(&["clock is ahead"]) {
            struck(&[ClockJump])
        } else if says(&["the agent was killed"]) {
            struck(&[Kill(Keeper), Kill(KeeperAndAgent)])
        } else {
            false
        };
        require(is_true, format!("nothing bears out the reason: {reason}"))
    }
}
