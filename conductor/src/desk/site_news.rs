//! What sites tell the desk.

use downbeat_api::admin::AuditEntry;
use downbeat_coalloc::job::{self, Heard};
use downbeat_schemas::link::{Cursor, Event, Report, Trace};
use downbeat_schemas::usage::UsageRecord;
use downbeat_schemas::{
    Ending, JobId, Moment, Outcome, PlacementId, SiteName, SiteView, Subject, Ticket,
};
use downbeat_store::Change;

use super::Desk;
use crate::sites::OpenLink;

const TOLD_AT_ONCE: usize = 256;

pub(crate) enum SiteNews {
    Up { subject: Subject, store: Ticket, view: Box<SiteView>, link: OpenLink },
    Down { reason: String },
    View(Box<SiteView>),
    Event { number: u64, event: Event },
    Trace(Box<Trace>),
    Recounted { jobs: Vec<(Subject, JobId)>, restored: Option<Moment> },
    Recalled,
}

impl Desk {
    pub(super) fn hear(&mut self, name: &SiteName, news: SiteNews) {
        let Some(site) = self.sites.get_mut(name) else { return };
        let now = Moment::now();
        let drains_changed = match &news {
            SiteNews::Up { view, .. } | SiteNews::View(view) => {
                site.view().is_some_and(|old| old.drains != view.drains)
            }
            _ => false,
        };
        match news {
            SiteNews::Up { subject, store, view, link } => {
                tracing::info!(site = %name, %subject, "linked");
                let known = &mut site.known;
                site.cursor.take_if(|cursor| cursor.store != store);
                site.cursor.get_or_insert(Cursor { store, sequence: 0 });
                self.round.heard_sites.insert(name.clone());
                (known.subject, known.view, known.silent_since) =
                    (Some(subject), Some((now, *view)), None);
                site.link = Ok(link);
                let untold = self.tickets_at(name).into_iter().rev().collect();
                if let Some(Ok(link)) = self.sites.get_mut(name).map(|site| &mut site.link) {
                    link.untold = untold;
                }
                self.announce_link(name);
                self.question(name);
                self.rouse_arrays(Some(name));
                self.rouse_workflows();
            }
            SiteNews::Down { reason } => {
                if site.unreachable() != Some(&reason) {
                    tracing::warn!(site = %name, reason, "out of reach");
                }
                site.known.silent_since.get_or_insert(now);
                if std::mem::replace(&mut site.link, Err(reason)).is_err() {
                    return;
                }
                let in_order = site.known.view.iter_mut().filter(|(_, it)| it.trouble.is_none());
                in_order.for_each(|(seen, _)| *seen = now);
                self.tell_jobs(self.tickets_at(name), job::Event::LinkDown, name);
                self.rouse_workflows();
            }
            SiteNews::Trace(trace) => return self.take_trace(name, *trace),
            SiteNews::Recounted { jobs, restored } => {
                return self.take_recount(name, &jobs, restored);
            }
            SiteNews::Recalled => return self.finish_recall(name),
            SiteNews::View(view) => site.known.view = Some((now, *view)),
            SiteNews::Event { number, event } => {
                let (Ok(link), Some(cursor)) = (&site.link, &mut site.cursor) else { return };
                if link.number != number || event.sequence <= cursor.sequence {
                    return;
                }
                cursor.sequence = event.sequence;
                let clock = link.sender.clock();
                let Event { sequence, placement, at, mut report } = event;
                if let Report::Queued { estimate: Some(time), .. }
                | Report::Ended(Ending {
                    outcome: Outcome::Busy { earliest: Some(time) },
                    ..
                }) = &mut report
                {
                    *time = clock.to_ours(*time);
                }
                let round_trip = (sequence > link.backlog).then_some(clock.round_trip);
                let (site, serial, at) = (name.clone(), placement.serial, clock.to_ours(at));
                self.take_report(placement.ticket, Heard { site, serial, at, report, round_trip });
                self.round.heard_sites.insert(name.clone());
                return;
            }
        }
        if let Some(site) = self.sites.get(name) {
            self.dispatcher.observe_site(site);
        }
        self.round.changed_sites.insert(name.clone());
        if drains_changed {
            self.heed_drains(name);
        }
    }

    pub(super) fn take_report(&mut self, ticket: Ticket, heard: Heard) {
        let Some(heard) = self.defer(&ticket, heard) else { return };
        let Some(entry) = self.jobs.get_mut(&ticket) else {
            return self.round.actions.extend(heard.unwanted(ticket));
        };
        if let Report::Ended(ending) = &heard.report
            && entry.record.job.listens_to(&heard.site, heard.serial)
        {
            self.dispatcher.part_ended(entry.case(), heard.serial, ending, Moment::now());
        }
        let (job, attempt) = (&entry.record.job, entry.record.job.attempt());
        if let Report::Started = heard.report {
            let mut parts = job.members().iter().filter_map(|member| member.live_part());
            let part = parts.find(|part| part.site == heard.site && part.serial == heard.serial);
            self.round.audit.extend(part.map(|part| AuditEntry {
                site: Some(heard.site.clone()),
                batch_id: part.batch_id.clone(),
                placement: Some(
                    PlacementId { ticket: ticket.clone(), serial: heard.serial }.to_string(),
                ),
                ..super::admin::about(job, "ran")
            }));
        }
        match heard.report {
            Report::Output(output) if job.listens_to(&heard.site, heard.serial) => {
                self.print(&ticket, attempt, output)
            }
            Report::Tally(tally) if job.listens_to(&heard.site, heard.serial) => {
                self.take_tally(&ticket, &tally);
            }
            // A part that the job has given up counts too.
            Report::Used(_) if job.sites().any(|site| *site == heard.site) => {
                self.round.changes.extend(usage(&job.owner, &job.id, &ticket, &heard));
            }
            _ => self.step(&ticket, job::Event::Reported(heard)),
        }
    }

    /// Tells some more jobs that their site is in reach. Says whether any are left.
    pub(crate) fn announce_link(&mut self, site: &SiteName) -> bool {
        let Some(Ok(link)) = self.sites.get_mut(site).map(|it| &mut it.link) else { return false };
        let left = link.untold.len().saturating_sub(TOLD_AT_ONCE);
        let next = link.untold.drain(left..).rev().collect();
        self.tell_jobs(next, job::Event::LinkUp, site);
        left > 0
    }

    fn tickets_at(&self, site: &SiteName) -> Vec<Ticket> {
        self.jobs_at(site).iter().map(|job| job.ticket.clone()).collect()
    }

    /// The state of a link is not stored, so these events need no write.
    fn tell_jobs(&mut self, jobs: Vec<Ticket>, event: fn(SiteName) -> job::Event, site: &SiteName) {
        let now = Moment::now();
        for ticket in jobs {
            let Some(entry) = self.jobs.get_mut(&ticket) else { continue };
            self.round.actions.extend(entry.record.job.on(event(site.clone()), now));
            self.reindex(&ticket);
        }
    }

    /// A site that was taken out of the configuration is silent too.
    pub(super) fn sweep_silent_sites(&mut self, now: Moment) {
        let is_silent = |name: &&SiteName| {
            let since =
                self.sites.get(*name).map_or(Some(Moment::EPOCH), |it| it.known.silent_since);
            since.is_some_and(|since| now - since >= self.silence)
        };
        let stranded = self.present.keys().filter(is_silent).flat_map(|site| {
            let jobs =
                self.jobs_at(site).into_iter().filter(|job| job.can_go_on_without(site, now));
            jobs.map(|job| (job.ticket.clone(), site.clone()))
        });
        for (ticket, site) in stranded.collect::<Vec<_>>() {
            self.step(&ticket, job::Event::Silent(site));
        }
    }
}

/// What to store, if the report is a part's bill.
pub(super) fn usage(user: &Subject, job: &JobId, ticket: &Ticket, heard: &Heard) -> Option<Change> {
    let Report::Used(bill) = &heard.report else { return None };
    let record = UsageRecord {
        user: user.clone(),
        job: job.clone(),
        site: heard.site.clone(),
        ended: heard.at.min(Moment::now()),
        bill: bill.clone(),
    };
    let placement = PlacementId { ticket: ticket.clone(), serial: heard.serial };
    Some(Change::Usage { placement, record: record.into() })
}
