//! Follows one site over one connection, whichever end dialled it.

use std::sync::atomic::{AtomicU64, Ordering};

use downbeat_api::{Link, LinkSender, PeerClock};
use downbeat_identity::{Signed, recheck_as_signed};
use downbeat_schemas::link::{FromSite, PROTOCOL, Placement, ToSite};
use downbeat_schemas::{SiteName, SiteView, Subject, Ticket};

use crate::Conductor;
use crate::desk::{Input, SiteNews, Submission};
use crate::sites::OpenLink;

static CONNECTIONS: AtomicU64 = AtomicU64::new(0);

impl Conductor {
    /// Runs until the link is lost, and says why it was. `subject` is that of the peer's certificate.
    pub async fn follow_site(
        &self,
        name: &SiteName,
        subject: Subject,
        mut link: Link<ToSite, FromSite>,
    ) -> String {
        let cursor = match self.ask(|reply| Input::Cursor { site: name.clone(), reply }).await {
            Ok(cursor) => cursor,
            Err(error) => return error.to_string(),
        };
        let known_store = cursor.as_ref().map(|it| it.store.clone());
        link.send(ToSite::Hello { protocol: PROTOCOL, epoch: self.store.epoch().clone(), cursor });
        let number = CONNECTIONS.fetch_add(1, Ordering::Relaxed);
        match link.recv().await {
            Some(FromSite::Welcome { name: given, store, backlog, view }) if given == *name => {
                if known_store.is_some_and(|known| known != store)
                    && let Err(reason) = self.admit_successor(name).await
                {
                    return reason;
                }
                let view = on_our_clock(view, link.clock());
                self.switchboard.link_site(name, Some(link.sender().clone()));
                let link =
                    OpenLink { sender: link.sender().clone(), number, backlog, untold: vec![] };
                let announcing = self.clone().announce_link(name.clone(), link.sender.clone());
                self.tell(name, SiteNews::Up { subject, store, view, link }).await;
                tokio::spawn(announcing);
            }
            Some(FromSite::Welcome { name: given, .. }) => {
                return format!("it calls itself `{given}`; use the same name at both ends");
            }
            Some(FromSite::Rejected { reason }) => return reason,
            _ => return "it closed the link without a greeting".into(),
        }
        loop {
            let news = match link.recv().await {
                Some(FromSite::Event(event)) => SiteNews::Event { number, event },
                Some(FromSite::View(view)) => SiteNews::View(on_our_clock(view, link.clock())),
                Some(FromSite::Trace(mut trace)) => {
                    let times = trace.ended.iter_mut().map(|(at, _)| at).chain(&mut trace.started);
                    times.for_each(|time| *time = link.clock().to_ours(*time));
                    SiteNews::Trace(trace)
                }
                Some(FromSite::Recounted { jobs, restored }) => {
                    SiteNews::Recounted { jobs, restored }
                }
                Some(FromSite::Placed { ticket, placement }) => {
                    self.hand_back(name, ticket, *placement).await;
                    continue;
                }
                Some(FromSite::Recalled) => SiteNews::Recalled,
                Some(FromSite::Live { placement, message }) => {
                    self.switchboard.hear_site(name, &placement, message);
                    continue;
                }
                Some(FromSite::Rejected { reason }) => return reason,
                Some(FromSite::Welcome { .. }) | None => return "the link was lost".into(),
            };
            self.tell(name, news).await;
        }
    }

    /// Call this whenever a link has ended, or could not be opened.
    pub async fn lose_site(&self, name: &SiteName, reason: String) {
        self.switchboard.link_site(name, None);
        self.tell(name, SiteNews::Down { reason }).await;
    }

    /// Only the owner's signature shows that the job was ever this server's.
    async fn hand_back(&self, site: &SiteName, ticket: Ticket, placement: Placement) {
        let Placement { envelope, share } = placement;
        match recheck_as_signed(&envelope, &self.settings.trust) {
            Ok(Signed { owner, groups, mandate }) if mandate.server == self.settings.subject => {
                let submission = Submission { owner, groups, mandate, envelope }.into();
                let (site, part) = (site.clone(), (ticket, share.age));
                let _ = self.inbox.send(Input::Orphan { site, part, submission }).await;
            }
            Ok(_) => tracing::warn!(%site, %ticket, "handed back another server's job"),
            Err(why) => tracing::warn!(%site, %ticket, %why, "cannot take a job back"),
        }
    }

    /// Each job that hears of a link repeats its orders, so they hear no faster than the site reads.
    async fn announce_link(self, name: SiteName, sender: LinkSender<ToSite>) {
        while !self.inbox.is_closed() {
            sender.drained().await;
            let name = name.clone();
            if let Ok(false) = self.consult(move |desk| desk.announce_link(&name)).await {
                return;
            }
        }
    }

    async fn tell(&self, site: &SiteName, news: SiteNews) {
        let _ = self.inbox.send(Input::Site { site: site.clone(), news }).await;
    }
}

fn on_our_clock(mut view: SiteView, clock: PeerClock) -> Box<SiteView> {
    if let Some(load) = &mut view.load {
        let jobs = load.jobs.iter_mut().flatten().map(|job| &mut job.since);
        jobs.chain(&mut load.measured).for_each(|time| *time = clock.to_ours(*time));
    }
    Box::new(view)
}
