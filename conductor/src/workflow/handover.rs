//! Files that go from one step to another, and what is done when they are lost.

use std::collections::BTreeMap;

use downbeat_planner::workflow::Stand;
use downbeat_schemas::files::{FilePath, Passed, Results};
use downbeat_schemas::{Outcome, PlacementId, SiteName, Ticket};

use super::Workflow;
use crate::Signed;
use crate::record::{JobRecord, Lack};

/// No site that keeps saying that files are lost makes a step go round for ever.
const MOST_TAKES: u32 = 100;

impl Workflow {
    /// What the sites of a step need, to fetch the files that earlier steps made for it.
    pub fn passed(&self, step: usize) -> Vec<Passed> {
        let passed = self.handed(step).map(|(results, inputs)| results.pass(inputs));
        passed.collect()
    }

    pub fn draws_on(&self, step: usize, producer: &PlacementId) -> bool {
        self.handed(step).any(|(results, _)| results.receipt.placement == *producer)
    }

    /// How many bytes of them lie at which site.
    pub(super) fn whereabouts(&self, step: usize) -> Vec<(SiteName, u64)> {
        let bytes = |(results, inputs): (&Results, Vec<FilePath>)| {
            let wanted =
                results.sizes.iter().filter(|(it, _)| inputs.iter().any(|path| it.covers(path)));
            (
                results.receipt.site.clone(),
                wanted.fold(0, |sum, (_, size)| size.saturating_add(sum)),
            )
        };
        self.handed(step).map(bytes).collect()
    }

    /// If `child` failed for lack of an earlier step's files, makes it void and has that step done
    /// again. Where that is not allowed, and their site is not expected back, returns a new record of
    /// the earlier step, which says that it is lost.
    pub fn recover(
        &mut self,
        child: &mut JobRecord,
        signed: &Signed,
        is_expected: impl Fn(&SiteName) -> bool,
        new_ticket: impl FnOnce() -> Ticket,
    ) -> Option<JobRecord> {
        let Lack { producer, detail } = Lack::of(child).filter(|_| child.job.has_ended())?;
        if child.job.status().started.is_some() {
            return None;
        }
        let kin = child.kin.as_mut().filter(|kin| kin.take.number < MOST_TAKES)?;
        kin.take.is_void = true;
        let has_made_it = |step: &usize| {
            self.results(*step).any(|results| results.receipt.placement == producer)
                && matches!(self.course.stand(*step), Some(Stand::Done(_)))
        };
        let sources = self.graph.sources.get(kin.number as usize)?;
        let step = sources.values().copied().find(has_made_it)?;
        let (mut made, described) =
            (self.made.get(&step)?.clone(), &signed.description.steps[step]);
        let take = &mut made.kin.as_mut()?.take;
        take.number += 1;
        let is_repeatable = described.done_in.is_none() && !described.description.delegates();
        if is_repeatable && made.job.attempt() <= described.description.retries {
            self.again.insert(step, (take.number, made.job.attempt() + 1));
            self.set(step, Stand::Waiting);
            return None;
        }
        if made
            .results()
            .any(|it| it.receipt.placement == producer && is_expected(&it.receipt.site))
        {
            return None;
        }
        made.job.ticket = new_ticket();
        made.job.forfeit(format!(
            "its outputs are lost ({detail}); `downbeat resubmit` makes them again"
        ));
        self.hear(&made, signed);
        Some(made)
    }

    fn results(&self, step: usize) -> impl Iterator<Item = &Results> {
        self.made.get(&step).into_iter().flat_map(JobRecord::results)
    }

    /// Each part that has worked for `step`, with the inputs that it may serve.
    fn handed(&self, step: usize) -> impl Iterator<Item = (&Results, Vec<FilePath>)> {
        let mut by_maker: BTreeMap<usize, Vec<FilePath>> = BTreeMap::new();
        for (path, maker) in self.graph.sources.get(step).into_iter().flatten() {
            by_maker.entry(*maker).or_default().extend(path.parse::<FilePath>());
        }
        by_maker
            .into_iter()
            .flat_map(|(maker, inputs)| self.results(maker).map(move |it| (it, inputs.clone())))
    }
}

impl Lack {
    pub fn of(child: &JobRecord) -> Option<Self> {
        let mut parts = child.job.members().iter().filter_map(|member| member.part.as_ref());
        let own = parts.find_map(|part| match &part.ended.as_ref()?.1.outcome {
            Outcome::InputFailed { detail, producer } => {
                Some(Self { producer: producer.clone()?, detail: detail.clone() })
            }
            _ => None,
        });
        own.or_else(|| child.kin.as_ref()?.lack.clone())
    }
}
