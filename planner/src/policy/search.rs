//! Local search over the order in which jobs are given their slots.

use downbeat_schemas::Moment;

use super::pass::Pass;
use crate::board::{Board, Quotes, When};
use crate::line::Entry;
use crate::record::Seat;
use crate::state::State;

/// Orders tried in one step, and the most tries of a part at a site that they may take.
const MOVES: usize = 20;
const EFFORT: usize = 8000;

/// What waiting costs one job: each second, `weight`, plus `ageing` times its age.
#[derive(Clone, Copy, Debug)]
pub struct Stake {
    pub entry: Entry,
    pub weight: f64,
    /// In seconds.
    pub age: f64,
    pub ageing: f64,
    /// The present cost of a second, for the work that the job brings.
    pub merit: f64,
}

impl Stake {
    fn cost(&self, wait: f64) -> f64 {
        wait * (self.weight + self.ageing * (self.age + wait / 2.0))
    }
}

/// A job's place in an order.
#[derive(Clone, Copy)]
struct Turn<'a> {
    stake: usize,
    quotes: Option<&'a Quotes>,
    /// Set if it can only go to one site, which is ours alone. Then no offers need comparing.
    seat: Option<Seat>,
    start: Moment,
    /// Of this turn and all before it.
    cost: f64,
}

/// Gives each job its slot, the first `known` as before. Returns the cost, if it is under `bound`.
fn play(
    turns: &mut [Turn],
    known: usize,
    bound: f64,
    (state, stakes): (&State, &[Stake]),
    board: &mut Board,
) -> Option<f64> {
    let mut cost = 0.0;
    for (place, turn) in turns.iter_mut().enumerate() {
        let stake = &stakes[turn.stake];
        if let Some(Seat { site, width, length }) = turn.seat {
            let profile = board.profile_mut(&state.sites, site);
            if place < known {
                profile.take(turn.start, width, length);
                cost = turn.cost;
                continue;
            }
            turn.start = profile.take_earliest(width, length)?;
        } else {
            let (sites, job) = (&state.sites, &state.jobs[stake.entry.job]);
            let slot = match turn.quotes {
                Some(quotes) => board.seek_quoted(sites, job, quotes),
                None => board.seek(sites, job, When::Soonest),
            };
            slot.iter().for_each(|slot| board.book(&state.sites, slot));
            turn.start = slot.map_or(board.now, |slot| slot.expected);
        }
        cost += stake.cost((turn.start - board.now).secs_f64());
        turn.cost = cost;
        if cost >= bound {
            return None;
        }
    }
    Some(cost)
}

/// Starts from the better of the given order and the last plan's, and moves one job at a time.
pub fn improve(pass: &mut Pass, stakes: &mut Vec<Stake>) {
    let jobs = stakes.len();
    if jobs < 2 {
        return;
    }
    let effort: usize = stakes.iter().map(|it| pass.state.jobs[it.entry.job].effort()).sum();
    let moves = (EFFORT / effort.max(1)).min(MOVES).min(jobs * (jobs - 1) / 2);
    pass.spend(effort * moves / 2);
    let quote = |it: &Stake| {
        let job = &pass.state.jobs[it.entry.job];
        (job.effort() > 1).then(|| pass.board.quotes(&pass.state.sites, job)).flatten()
    };
    let quotes = Vec::from_iter(stakes.iter().map(quote));
    let turn = |(stake, it): (usize, &Stake)| {
        let (sites, job) = (&pass.state.sites, &pass.state.jobs[it.entry.job]);
        let is_bound = job.effort() == 1 && job.choices().all(|it| !sites[it.site].is_contested());
        let slot = is_bound.then(|| pass.board.seek(sites, job, When::Soonest)).flatten();
        let (quotes, seat) = (quotes[stake].as_ref(), slot.map(|slot| slot.seats[0]));
        Turn { stake, quotes, seat, start: pass.now, cost: 0.0 }
    };
    let mut best: Vec<Turn> = stakes.iter().enumerate().map(turn).collect();
    let (mut trial, mut board, mut least) = (Vec::new(), Board::default(), f64::INFINITY);
    for round in 0..moves + 2 {
        trial.clone_from(&best);
        let known = match round {
            0 => 0,
            1 => {
                trial.sort_by_key(|turn| pass.state.jobs[stakes[turn.stake].entry.job].planned);
                0
            }
            _ => shuffle(&mut trial, &mut pass.state.random),
        };
        board.clone_from(&pass.board);
        if let Some(cost) = play(&mut trial, known, least, (pass.state, stakes), &mut board) {
            least = cost;
            std::mem::swap(&mut best, &mut trial);
        }
        if least == 0.0 {
            break;
        }
    }
    *stakes = best.iter().map(|turn| stakes[turn.stake]).collect();
}

/// Moves one job, more often near the front, and returns how many turns before it are untouched.
fn shuffle(turns: &mut [Turn], random: &mut fastrand::Rng) -> usize {
    let late = random.usize(1..turns.len());
    let early = random.usize(..late).min(random.usize(..late));
    let between = &mut turns[early..=late];
    if random.bool() {
        between.rotate_right(1)
    } else {
        between.rotate_left(1)
    }
    early
}
