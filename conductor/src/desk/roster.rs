//! Sites that come and go while the server runs.

use std::collections::BTreeMap;

use downbeat_api::ApiError;
use downbeat_schemas::{Moment, SiteName, Subject};

use super::{Desk, load_sites};
use crate::{Conductor, Site, unavailable};

impl Conductor {
    /// Adds a site, or changes one that has no link. It goes on from what is stored under its name.
    pub async fn add_site(
        &self,
        name: &SiteName,
        subject: Option<Subject>,
        address: Option<String>,
    ) -> Result<(), ApiError> {
        let listed = [(name.clone(), subject.clone())];
        let loaded = load_sites(&self.store, &listed, |_| address.clone(), Moment::now()).await;
        let sites = loaded.map_err(unavailable)?.into_values();
        self.consult(move |desk| sites.for_each(|site| desk.enrol(site, subject.clone()))).await
    }

    /// For a site that has no link. Its parts and its cursor stay stored, should it come back.
    pub async fn remove_site(&self, name: &SiteName) -> Result<(), ApiError> {
        let (first, then) = (name.clone(), name.clone());
        // A round of its own, since a round stores nothing of a site that is gone by its end.
        self.consult(move |desk| {
            desk.sites.get_mut(&first).into_iter().for_each(|site| site.known.drains.clear());
            desk.round.changed_sites.insert(first);
        })
        .await?;
        self.consult(move |desk| {
            desk.sites.remove(&then);
            desk.dispatcher.forget_site(&then);
            desk.stop_awaiting(&then);
            desk.heed_drains(&then);
        })
        .await
    }

    /// For a gatekeeper with another store than the site's last. It knows none of the parts there,
    /// so they would be called lost, and run again, while they may well run on.
    pub(crate) async fn admit_successor(&self, name: &SiteName) -> Result<(), String> {
        let name = name.clone();
        let verdict = self.consult(move |desk| {
            let since = desk.sites.get(&name).and_then(|site| site.known.silent_since);
            let is_given_up = since.is_some_and(|since| Moment::now() - since >= desk.silence);
            if is_given_up || desk.present.get(&name).is_none_or(|jobs| jobs.is_empty()) {
                return Ok(());
            }
            Err(format!(
                "this gatekeeper has another `state` than the one where jobs still have parts; \
                 bring that one back, or this one takes its place after {} of silence",
                desk.silence
            ))
        });
        verdict.await.map_err(|error| error.to_string())?
    }
}

impl Desk {
    fn enrol(&mut self, mut loaded: Site, subject: Option<Subject>) {
        let name = loaded.name().clone();
        let there = self.present.get(&name).into_iter().flatten();
        let claims = there.filter_map(|it| self.jobs.get(it)).flat_map(|entry| &entry.claims);
        let held = claims.filter(|(site, _)| *site == name).map(|(_, cores)| *cores);
        loaded.held = held.fold(0, u32::saturating_add);
        let address = loaded.address.take();
        let site = self.sites.entry(name.clone()).or_insert(loaded);
        (site.address, site.known.subject) = (address, subject.or(site.known.subject.take()));
        self.dispatcher.observe_site(site);
        self.heed_drains(&name);
    }

    /// How many jobs, steps and allocations have a part at each site, listed or not.
    pub(crate) fn jobs_at_sites(&self) -> BTreeMap<SiteName, usize> {
        let busy = self.present.iter().filter(|(_, jobs)| !jobs.is_empty());
        busy.map(|(site, jobs)| (site.clone(), jobs.len())).collect()
    }
}
