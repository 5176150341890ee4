//! Stops running parts whose directories take more than their account may.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use downbeat_coalloc::part::Event;
use downbeat_schemas::{Outcome, PlacementId};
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
/// In bytes. They are kept here, since an account's worker comes and goes.
type Weights = HashMap<PlacementId, u64>;

impl SiteHandle {
    /// Each account is seen to by itself, since its user can stop its worker.
    pub async fn keep_weighing_scratch(self: Arc<Self>, porter: Arc<Porter>) -> Option<()> {
        let (mut under_way, mut busy) = (JoinSet::new(), HashSet::new());
        // Those that ran before a restart have not grown, for all that is known.
        let found = self.consult(Site::running_parts).await.ok()?.into_values().flatten();
        let mut weights: Weights = found.map(|part| (part.placement, u64::MAX)).collect();
        loop {
            sleep(SHORTEST_REST).await;
            while let Some(Ok((account, weighed))) = under_way.try_join_next() {
                busy.remove(&account);
                weights.extend::<Weights>(weighed);
            }
            let before = std::mem::take(&mut weights);
            for (account, parts) in self.consult(Site::running_parts).await.ok()? {
                let parts = Vec::from_iter(parts.into_iter().map(|part| {
                    let bytes = before.get(&part.placement).copied().unwrap_or_default();
                    weights.insert(part.placement.clone(), bytes);
                    (part, bytes)
                }));
                if busy.insert(account.clone()) {
                    under_way.spawn(self.clone().weigh(porter.clone(), account, parts));
                }
            }
        }
    }

    /// Gives the weights of those that may go on.
    async fn weigh(
        self: Arc<Self>,
        porter: Arc<Porter>,
        account: Account,
        parts: Vec<(PartName, u64)>,
    ) -> (Account, Weights) {
        let (began, mut allowed) = (Instant::now(), Weights::new());
        let ids = Vec::from_iter(parts.iter().map(|(part, _)| part.placement.clone()));
        let weights = porter.weigh(account.as_ref(), parts).await;
        let rest = sleep((began.elapsed() * REST_PER_EFFORT).min(LONGEST_REST));
        for (id, weight) in ids.into_iter().zip(weights) {
            match weight {
                Ok(bytes) => _ = allowed.insert(id, bytes),
                Err(detail) => {
                    let stop = Event::Stop(Outcome::Refused { detail });
                    let _ = self.consult(move |site| site.step(&id, stop)).await;
                }
            }
        }
        rest.await;
        (account, allowed)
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
