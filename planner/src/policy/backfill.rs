//! `fifo`, `easy` and `fair-share`, and the scan for jobs that fit into gaps.

use downbeat_schemas::Span;

use super::pass::Pass;
use crate::board::When;
use crate::index::JobIndex;
use crate::line::{Class, Line, Skim};
use crate::{Policy, seconds};

/// Under `fair-share`, the heaviest user's jobs count as this much younger than they are.
const HANDICAP: Span = Span::from_hours(48);

/// A job that cannot start keeps all its sites from those behind it.
pub fn fifo(pass: &mut Pass, line: &Line) {
    let (mut open, mut walk) = (pass.open_sites(), line.walk());
    pass.state.ledger.next_round();
    while !open.is_empty()
        && !pass.is_spent()
        && let Some(job) = pass.next_eligible(&mut walk, open)
    {
        if !pass.try_start(job) && pass.seek(job, When::Soonest).is_some() {
            pass.closed.extend(pass.state.jobs[job].choices().map(|choice| choice.site));
            open = pass.open_sites();
        }
    }
}

pub fn easy(pass: &mut Pass, line: &Line) {
    if !pass.openings().is_empty() {
        start_then_book(pass, line.walk());
        fill_gaps(pass, line.walk());
    }
}

pub fn fair_share(pass: &mut Pass, line: &Line) {
    if pass.openings().is_empty() {
        return;
    }
    let mut order = pass.contenders(line, pass.open_sites(), 32, |class| class.user);
    order.sort_by_cached_key(|entry| {
        let job = &pass.state.jobs[entry.job];
        job.rank.0 + seconds(HANDICAP.secs_f64() * pass.state.burden(job, pass.now))
    });
    start_then_book(pass, order.iter());
    fill_gaps(pass, order.iter());
    if order.len() < line.entries().len() {
        fill_gaps(pass, line.walk());
    }
}

/// Starts jobs in order until one cannot start, and books that one.
fn start_then_book(pass: &mut Pass, mut entries: impl Skim) {
    let open = pass.open_sites();
    pass.state.ledger.next_round();
    while !pass.is_spent()
        && let Some(job) = pass.next_eligible(&mut entries, open)
    {
        if !pass.try_start(job)
            && let Some(slot) = pass.seek(job, When::Soonest)
        {
            return pass.book(&slot);
        }
    }
}

/// Starts, in order, every job that fits beside what is booked.
pub fn fill_gaps(pass: &mut Pass, mut entries: impl Skim) {
    let (open, mut openings) = (pass.open_sites(), pass.openings());
    pass.state.ledger.next_round();
    while !openings.is_empty()
        && !pass.is_spent()
        && let Some(entry) =
            entries.next_wanted(|class| pass.is_eligible(class, open) && class.fits(&openings))
    {
        if pass.try_start(entry.job) {
            openings = pass.openings();
        }
    }
}

/// Gives new jobs their chance when the step ran out of effort before it came to them.
pub fn latecomers(pass: &mut Pass, fresh: &[JobIndex]) {
    if !pass.is_spent() {
        return;
    }
    for &job in fresh {
        let Class { account, cores, .. } = Class::of(&pass.state.jobs[job]);
        let may_pass = pass.state.jobs[job].policy != Policy::Fifo;
        if may_pass && pass.state.ledger.lets_by(account, cores) {
            pass.try_start(job);
        }
    }
}
