//! Stops running parts whose directories take more than their account may.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use downbeat_coalloc::part::Event;
use downbeat_schemas::Outcome;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::{Site, SiteHandle};
use crate::files::Porter;
use crate::worker::PartName;

const SHORTEST_REST: Duration = Duration::from_secs(3);
const LONGEST_REST: Duration = Duration::from_secs(600);
/// An account rests this many times as long as it took to weigh, to spare a shared file system.
const REST_PER_EFFORT: u32 = 50;

type Account = Option<String>;

impl SiteHandle {
    /// Each account is seen to by itself, since its user can stop its worker.
    pub async fn keep_weighing_scratch(self: Arc<Self>, porter: Arc<Porter>) -> Option<()> {
        let (mut under_way, mut busy) = (JoinSet::new(), HashSet::new());
        loop {
            sleep(SHORTEST_REST).await;
            while let Some(Ok(account)) = under_way.try_join_next() {
                busy.remove(&account);
            }
            for (account, parts) in self.consult(Site::running_parts).await.ok()? {
                if busy.insert(account.clone()) {
                    under_way.spawn(self.clone().weigh(porter.clone(), account, parts));
                }
            }
        }
    }

    async fn weigh(
        self: Arc<Self>,
        porter: Arc<Porter>,
        account: Account,
        parts: Vec<PartName>,
    ) -> Account {
        let began = Instant::now();
        let overgrown = porter.overgrown(account.as_ref(), parts).await;
        let rest = sleep((began.elapsed() * REST_PER_EFFORT).min(LONGEST_REST));
        for (id, detail) in overgrown {
            let account = account.clone();
            let stop = move |site: &mut Site| {
                // A worker's word counts only for its own account.
                if site.parts.get(&id).is_some_and(|it| it.record.account == account) {
                    site.step(&id, Event::Stop(Outcome::Refused { detail }));
                }
            };
            let _ = self.consult(stop).await;
        }
        rest.await;
        account
    }
}

impl Site {
    fn running_parts(&mut self) -> HashMap<Account, Vec<PartName>> {
        let mut running = HashMap::<_, Vec<_>>::new();
        for record in self.parts.values().map(|entry| &entry.record) {
            if record.holds_cores() && record.part.ending().is_none() {
                running.entry(record.account.clone()).or_default().push(record.name());
            }
        }
        running
    }
}
