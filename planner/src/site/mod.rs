//! What the planner believes of one site and, in [`Sites`], of all.

mod census;
mod experience;
mod health;
mod ranking;
mod set;
mod sites;
mod survey;

pub use census::Openings;
use downbeat_schemas::{Moment, SiteName, Span};
pub use experience::Experience;
pub use health::Health;
use set::Roll;
pub use set::SiteSet;
pub use sites::{FEW, Sites};
pub use survey::Basis;
use survey::{Outlook, Sight};

use crate::index::{JobIndex, UserIndex};
use crate::learn::Shape;
use crate::profile::Profile;
use crate::{Load, Reserved, View, seconds};

/// A part that starts within this time did not wait in the site's queue.
const PROMPT: Span = Span::from_secs(2);

/// One of our parts, queued or running at the site.
#[derive(Clone, Debug)]
pub struct Hold {
    pub job: JobIndex,
    pub part: usize,
    pub shape: Shape,
    pub width: u32,
    pub delay: Span,
    pub placed: Moment,
    /// The wait that the site's view implied when the part was placed, and the wait we expected.
    pub implied: Span,
    pub expected: Span,
    pub started: Option<Moment>,
    /// Its expected end, which stands until `review`.
    pub until: Moment,
    pub review: Moment,
}

impl Hold {
    /// For a queued part. One that is late is expected to wait as long again.
    pub fn remaining_wait(&self, now: Moment) -> Span {
        let waited = now - self.placed;
        (self.expected - waited).max(waited)
    }
}

#[derive(Debug)]
pub struct Site {
    pub name: SiteName,
    view: View,
    /// False until the first view, too.
    pub reachable: bool,
    pub health: Health,
    pub experience: Experience,
    holds: Vec<Hold>,
    reserved: Vec<Reserved>,
    /// Cores of the holds, and of those among them that have not started.
    held: u64,
    queued: u64,
    /// Cores of jobs with several parts, not all of which have started.
    pub assembling: u64,
    outlook: Outlook,
    /// As last surveyed, with no waiting job booked.
    pub profile: Profile,
}

impl Site {
    pub fn new(name: SiteName) -> Self {
        Self {
            name,
            view: View::new(Moment::EPOCH, Load::None),
            reachable: false,
            health: Health::default(),
            experience: Experience::default(),
            holds: Vec::new(),
            reserved: Vec::new(),
            held: 0,
            queued: 0,
            assembling: 0,
            outlook: Outlook::default(),
            profile: Profile::flat(Moment::EPOCH, 0),
        }
    }

    pub fn observe(&mut self, view: View) {
        let speed = if view.speed > 0.0 { view.speed.clamp(1e-3, 1e3) } else { 1.0 };
        self.view = View { speed, ..view };
        self.reachable = true;
        self.outlook.expire();
    }

    pub fn set_reserved(&mut self, reserved: Vec<Reserved>) {
        self.reserved = reserved;
        self.outlook.expire();
    }

    pub fn speed(&self) -> f64 {
        self.view.speed
    }

    pub fn is_pool(&self) -> bool {
        matches!(self.view.load, Load::Pool { .. })
    }

    /// The most that we could ever have at once, if that is known.
    pub fn ceiling(&self) -> Option<u32> {
        self.view.load.cores().into_iter().chain(self.view.cap).min()
    }

    /// The cores that we plan with. Where the site does not say, twice the most that we have had.
    pub fn size(&self) -> u32 {
        self.ceiling().unwrap_or_else(|| self.experience.peak.saturating_mul(2).max(16))
    }

    /// In millionths. A site that hides its load counts as full.
    pub fn busy_share(&self, profile: &Profile) -> i64 {
        let free = if matches!(self.outlook.sight, Sight::Blind) { 0 } else { profile.free_now() };
        1_000_000 - free.saturating_mul(1_000_000) / i64::from(self.size().max(1))
    }

    pub fn could_hold(&self, cores: u64) -> bool {
        self.ceiling().is_none_or(|ceiling| cores <= ceiling.into())
    }

    pub fn surely_holds(&self, cores: u64) -> bool {
        cores <= self.ceiling().unwrap_or(self.experience.peak).into()
    }

    pub fn is_under_cap(&self, more: u64) -> bool {
        self.view.cap.is_none_or(|cap| self.held + more <= cap.into())
    }

    pub fn is_open(&self, now: Moment) -> bool {
        self.reachable && self.health.is_open(now)
    }

    /// Jobs that wait for their other parts cannot block each other here if they all fit at once.
    pub fn can_assemble(&self, more: u64) -> bool {
        self.assembling == 0 || self.ceiling().is_some_and(|it| self.assembling + more <= it.into())
    }

    /// Whether others compete for the site, so that cores go only to those who queue for them.
    pub fn is_contested(&self) -> bool {
        self.outlook.sight != Sight::Alone || !self.outlook.stuck.is_empty()
    }

    /// Whether anybody's jobs go to wait in its own queue.
    pub fn takes_queueing(&self, now: Moment) -> bool {
        self.takes_queueing_from(None, now)
    }

    /// Parts that lack something else than cores fill the queue only for their own user.
    pub fn takes_queueing_from(&self, user: Option<UserIndex>, now: Moment) -> bool {
        let others = self.outlook.lacking.iter().filter(|(whose, _)| Some(**whose) != user);
        let queued = self.queued.saturating_sub(others.map(|(_, cores)| cores).sum());
        self.is_contested() && queued < self.size().into() && self.is_open(now)
    }

    /// The widest part that could start, if it is open. An idle site of unknown size may take any.
    pub fn room(&self, profile: &Profile, now: Moment) -> Option<i64> {
        let is_boundless = self.ceiling().is_none() && profile.free_now() >= self.size().into();
        self.is_open(now).then_some(if is_boundless { i64::MAX } else { profile.free_now() })
    }

    pub fn run_time(&self, at_speed_one: Span, limit: Span) -> Span {
        seconds(at_speed_one.secs_f64() / self.view.speed).min(limit).max(Span::from_micros(1))
    }

    /// The wait that the view implies, for a part whose cores are free after `gap`.
    pub fn implied_wait(&self, gap: Span) -> Span {
        gap + seconds(self.outlook.backlog / f64::from(self.size().max(1)))
    }

    /// The wait to expect for a part whose cores seem free after `gap`.
    pub fn wait(&self, width: u32, limit: Span, gap: Span, now: Moment) -> Span {
        if !self.is_contested() {
            return gap;
        }
        // What keeps a smaller part waiting keeps this one waiting too.
        let mut stuck = self.outlook.stuck.iter();
        let behind = stuck.find(|stuck| stuck.width <= width && stuck.limit <= limit);
        let stuck_for = behind.map_or(Span::ZERO, |stuck| now - stuck.since);
        match self.outlook.sight {
            Sight::Alone => gap.max(stuck_for),
            Sight::Shared if gap == Span::ZERO && behind.is_none() => Span::ZERO,
            Sight::Shared => self.experience.discount(self.implied_wait(gap)).max(PROMPT),
            Sight::Blind => {
                let usual = self.experience.usual_wait(width, now);
                let seen = self.experience.discount(self.implied_wait(gap));
                let wait = usual.max(stuck_for).max(seen);
                if wait < PROMPT && gap == Span::ZERO { Span::ZERO } else { wait.max(PROMPT) }
            }
        }
    }

    pub fn holds(&self) -> &[Hold] {
        &self.holds
    }

    pub fn hold_of(&self, job: JobIndex, part: usize) -> Option<&Hold> {
        self.position(job, part).map(|index| &self.holds[index])
    }

    pub fn add(&mut self, hold: Hold, now: Moment) {
        self.held += u64::from(hold.width);
        self.queued += u64::from(hold.width);
        if hold.expected > Span::ZERO {
            self.outlook.backlog += f64::from(hold.width) * hold.shape.limit.secs_f64();
        }
        self.health.placed((hold.job, hold.part), now);
        self.holds.push(hold);
        self.outlook.expire();
    }

    pub fn start(&mut self, job: JobIndex, part: usize, now: Moment) {
        let Some(index) = self.position(job, part) else { return };
        let hold = &mut self.holds[index];
        (hold.started, hold.review) = (Some(now), Moment::from_micros(i64::MIN));
        self.queued -= u64::from(hold.width);
        self.experience.waited(hold, now);
        let running = u32::try_from(self.held - self.queued).unwrap_or(u32::MAX);
        self.experience.peak = self.experience.peak.max(running);
        self.health.started((job, part), now);
        self.outlook.expire();
    }

    pub fn remove(&mut self, job: JobIndex, part: usize, now: Moment) -> Option<Hold> {
        let hold = self.holds.remove(self.position(job, part)?);
        self.held -= u64::from(hold.width);
        if hold.started.is_none() {
            self.queued -= u64::from(hold.width);
            // A wait that was cut short tells something only if it was already too long.
            if now - hold.placed > hold.expected {
                self.experience.waited(&hold, now);
            }
        }
        self.health.left((job, part));
        self.outlook.expire();
        Some(hold)
    }

    fn position(&self, job: JobIndex, part: usize) -> Option<usize> {
        self.holds.iter().rposition(|hold| hold.job == job && hold.part == part)
    }
}
