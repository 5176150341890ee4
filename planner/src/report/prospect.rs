//! Sizes up one job. Its `index` is `None` in a dry run.

use downbeat_schemas::Span;

use super::{Explanation, PartExplanation, Reason, Stage};
use crate::board::When;
use crate::choices::Choice;
use crate::index::JobIndex;
use crate::learn::{Omens, Prospect};
use crate::line::Lines;
use crate::policy::merit;
use crate::record::{PartRecord, Phase, Record};
use crate::site::FEW;
use crate::state::State;
use crate::verdict::Verdict;
use crate::{Forecast, Policy, seconds};

/// The jobs read from each end of a line. Those between are taken to be like them.
const SAMPLE: usize = 64;

/// The waiting jobs that want the same sites: their work in core-seconds, and who goes first.
#[derive(Default)]
struct Rivals {
    work: f64,
    work_ahead: f64,
    jobs_ahead: f64,
}

fn rivals(state: &State, lines: &Lines, job: &Record) -> Rivals {
    let sites = job.reach();
    let mut rivals = Rivals::default();
    for line in Policy::ALL.map(|policy| lines.of(policy).entries()) {
        let back = line.len().saturating_sub(SAMPLE).min(SAMPLE);
        let scale = (line.len() as f64 / (2 * SAMPLE) as f64).max(1.0);
        for (rank, entry) in line.iter().take(SAMPLE).chain(line.iter().rev().take(back)) {
            if *rank == job.rank || !entry.class.sites.meets(sites) {
                continue;
            }
            let rival = &state.jobs[entry.job];
            let by_merit = job.policy == Policy::Plan && rival.priority == job.priority;
            let is_ahead =
                if by_merit { merit(rival) >= 0.7 * merit(job) } else { *rank < job.rank };
            rivals.work += scale * rival.work();
            if is_ahead {
                rivals.work_ahead += scale * rival.work();
                rivals.jobs_ahead += scale;
            }
        }
    }
    rivals
}

/// Many sites are judged by an even sample.
fn cores_among(state: &State, choices: &[Choice]) -> f64 {
    let sample = choices.iter().step_by(choices.len().div_ceil(FEW).max(1));
    let scale = choices.len() as f64 / sample.len().max(1) as f64;
    scale * sample.map(|it| f64::from(state.sites[it.site].size())).sum::<f64>()
}

fn prospect(
    state: &State,
    lines: &Lines,
    job: &Record,
    index: Option<JobIndex>,
) -> Option<Prospect> {
    let now = state.base.now;
    let cores = cores_among(state, &job.parts[0].choices).max(1.0);
    let (alone, rivals) = if job.is_waiting() {
        let slot = state.base.seek(&state.sites, job, When::Soonest)?;
        (slot.expected - now, rivals(state, lines, job))
    } else {
        let remaining = |(number, part): (usize, &PartRecord)| {
            let Phase::Queued(site) = part.phase else { return None };
            Some(state.sites[site].hold_of(index?, number)?.remaining_wait(now))
        };
        (job.parts.iter().enumerate().filter_map(remaining).max()?, Rivals::default())
    };
    Some(Prospect {
        alone,
        ahead: seconds(rivals.work_ahead / cores),
        backlog: seconds(rivals.work / cores),
        run: job.estimate.run,
        typical_run: state.predictor.typical_run(),
        breadth: f64::from(job.shape.cores) / cores,
    })
}

pub fn omens(state: &State, lines: &Lines, job: &Record, index: Option<JobIndex>) -> Option<Omens> {
    // A part that is expected to start at once is only on its way.
    let prospect = prospect(state, lines, job, index);
    let waits = prospect.filter(|it| job.is_waiting() || it.alone > Span::ZERO)?;
    Some(state.forecaster.read(&waits, state.base.now))
}

pub fn forecast(
    state: &State,
    lines: &Lines,
    job: &Record,
    index: Option<JobIndex>,
) -> Option<Forecast> {
    let (prospect, now) = (prospect(state, lines, job, index)?, state.base.now);
    let is_limited = state.ledger.obstacle(job.account, job.charged).is_some();
    if index.is_none() && prospect.alone + prospect.ahead == Span::ZERO && !is_limited {
        return Some(Forecast::at(now));
    }
    Some(state.forecaster.read(&prospect, now).forecast())
}

pub fn explain(state: &State, lines: &Lines, job: &Record, index: Option<JobIndex>) -> Explanation {
    let slot =
        job.is_waiting().then(|| state.base.seek(&state.sites, job, When::Soonest)).flatten();
    let explain_part = |(number, part): (usize, &PartRecord)| {
        let at = part.phase.site();
        let judge = |it: &Choice| (it.site, state.base.verdict(&state.sites, job, part, it));
        let verdicts = match part.phase {
            Phase::Waiting => part.choices.iter().map(judge).collect(),
            _ => part.verdicts.clone(),
        };
        let named = |(site, verdict): (usize, _)| (state.sites[site].name.clone(), verdict);
        let mut sites: Vec<(_, Verdict)> = verdicts.into_iter().map(named).collect();
        sites.sort_by_key(|(_, verdict)| (verdict.finish().is_none(), verdict.finish()));
        let site = at.map(|site| state.sites[site].name.clone());
        let favourite = slot.as_ref().map(|it| state.sites[it.seats[number].site].name.clone());
        PartExplanation { width: part.width, stage: Stage::of(part.phase), site, favourite, sites }
    };
    Explanation {
        queue: state.config.queues[job.account.queue as usize].name.clone(),
        policy: job.policy,
        reason: reason(state, lines, job),
        predicted_run: job.estimate.run,
        forecast: forecast(state, lines, job, index),
        moves: job.moves,
        parts: job.parts.iter().enumerate().map(explain_part).collect(),
    }
}

pub fn reason(state: &State, lines: &Lines, job: &Record) -> Reason {
    if !job.is_waiting() {
        return if job.has_started() { Reason::Started } else { Reason::InSiteQueue };
    }
    if let Some(holder) = state.ledger.obstacle(job.account, job.charged) {
        return if holder == "user" { Reason::UserLimit } else { Reason::GroupLimit };
    }
    let Some(slot) = state.base.seek(&state.sites, job, When::Soonest) else {
        return Reason::NoUsableSite;
    };
    let ahead = rivals(state, lines, job).jobs_ahead.round() as u64;
    match ahead {
        _ if slot.expected > state.base.now => Reason::NoFreeCores { ahead },
        0 if lines.of(job.policy).entries().contains_key(&job.rank) => Reason::CoresKept { ahead },
        0 => Reason::Ready,
        _ => Reason::CoresKept { ahead },
    }
}

impl Verdict {
    /// How long until the part would be done there, if it can go there.
    pub fn finish(&self) -> Option<Span> {
        let Self::Possible { wait, transfer, run } = *self else { return None };
        Some(wait + transfer + run)
    }
}
