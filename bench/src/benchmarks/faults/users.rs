//! The campaign's user: submits with the real command, cancels, and looks on.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Duration;

use downbeat_api::{Client, JobQuery};
use downbeat_schemas::{Control, JobStatus, Moment, Span};
use fastrand::Rng;
use tokio::process::Child;
use tokio::time::{sleep, timeout};

use super::ledger;
use super::shapes::Spec;
use super::stage::{NORTH, SOUTH, Stage, WEST};
use crate::Result;
use crate::rig::BROKER;

const FILES_AT_ONCE: usize = 5;
const LOOK_EVERY: Duration = Duration::from_millis(300);
const LONGEST_WAIT: Span = Span::from_secs(20);
const LONGEST_LOOK: Duration = Duration::from_secs(5);

/// A job, as its user knows it. Its number is its name.
pub struct Order {
    pub spec: Spec,
    pub sent: f64,
    /// When it was first missed from the list of unfinished jobs.
    pub missed: Option<f64>,
    pub was_cancelled: bool,
}

struct Submission {
    client: Child,
    numbers: Vec<usize>,
    printed: PathBuf,
}

#[derive(Default)]
pub struct Orders {
    pub all: Vec<Order>,
    /// The ids that `submit` has printed.
    pub acknowledged: HashSet<String>,
    under_way: Vec<Submission>,
    /// Handed over, and not yet seen to have ended.
    awaited: BTreeSet<usize>,
}

impl Orders {
    pub fn being_submitted(&self) -> usize {
        self.under_way.len() * FILES_AT_ONCE
    }

    pub fn unfinished(&self) -> usize {
        self.being_submitted() + self.awaited.len()
    }

    pub fn submit_more(&mut self, dice: &mut Rng, stage: &Stage) -> Result {
        let direct = [NORTH, NORTH, NORTH, NORTH, SOUTH, SOUTH, SOUTH, SOUTH, WEST];
        let server = *direct.get(dice.usize(..40)).unwrap_or(&BROKER);
        let mut command = stage.users[server].command();
        if server == BROKER {
            command.env("DOWNBEAT_URL", format!("127.0.0.1:{}", stage.doorway.port));
        }
        command.arg("submit");
        let numbers = Vec::from_iter((self.all.len()..).take(FILES_AT_ONCE));
        for &number in &numbers {
            let spec = Spec::draw(dice, number, server, &stage.path("job.sh"));
            let file = stage.path(&format!("job{number}.json"));
            fs::write(&file, spec.description.to_string())?;
            command.arg(file);
            self.all.push(Order { spec, sent: ledger::now(), missed: None, was_cancelled: false });
        }
        let printed = stage.path(&format!("job{}.ids", numbers[0]));
        let log = File::options().append(true).create(true).open(stage.path("clients.log"))?;
        let client = command.stdout(File::create(&printed)?).stderr(log).spawn()?;
        self.under_way.push(Submission { client, numbers, printed });
        Ok(())
    }

    pub fn collect_answers(&mut self) -> Result {
        let has_ended = |it: &mut Submission| !matches!(it.client.try_wait(), Ok(None));
        for Submission { numbers, printed, .. } in self.under_way.extract_if(.., has_ended) {
            self.acknowledged.extend(fs::read_to_string(printed)?.lines().map(String::from));
            self.awaited.extend(numbers);
        }
        Ok(())
    }
}

pub fn number(job: &JobStatus) -> Option<usize> {
    job.name.as_ref()?.parse().ok()
}

/// Goes on for ever. A look that fails is as good as none.
pub async fn look_on(server: &str, client: Client, orders: &RefCell<Orders>) {
    loop {
        let _ = timeout(LONGEST_LOOK, look(server, &client, orders)).await;
        sleep(LOOK_EVERY).await;
    }
}

async fn look(server: &str, client: &Client, orders: &RefCell<Orders>) -> Result {
    let mut gone = orders.borrow().awaited.clone();
    gone.retain(|number| orders.borrow().all[*number].spec.server == server);
    let query = JobQuery { active: true, limit: Some(1000), ..JobQuery::default() };
    let mut to_cancel = vec![];
    let active = client.jobs(&query).await?;
    {
        let orders = &mut *orders.borrow_mut();
        for (job, number) in active.iter().filter_map(|job| Some((job, number(job)?))) {
            gone.remove(&number);
            orders.awaited.insert(number);
            let order = &mut orders.all[number];
            order.missed = None;
            // A busy site, or a clock that ran ahead, may have put its window beyond the campaign.
            let is_far_off = job.window.is_some_and(|it| it.start > Moment::now() + LONGEST_WAIT);
            if (order.spec.is_to_be_cancelled() || is_far_off) && !job.state.is_final() {
                order.was_cancelled = true;
                to_cancel.push(job.id.as_str());
            }
        }
        for number in gone {
            orders.awaited.remove(&number);
            orders.all[number].missed = Some(ledger::now());
        }
    }
    for job in to_cancel {
        let _ = client.control(job, Control::Cancel).await;
    }
    Ok(())
}
