//! A task for each connection of a conductor or an agent.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use downbeat_api::{ApiError, Guest, Link, LinkHost, LinkSender};
use downbeat_coalloc::part::Event;
use downbeat_identity::sha256;
use downbeat_schemas::agent::{Entry, FromAgent, Numbered, Secret, ToAgent};
use downbeat_schemas::link::{FromSite, PROTOCOL, ToSite};
use downbeat_schemas::{PlacementId, Subject};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use super::{AgentLink, Feed, Input, LivePart, Surroundings, Switchboard};

const HELLO_TIMEOUT: Duration = Duration::from_secs(30);

/// The way in to the site's task.
pub(crate) struct SiteHandle {
    around: Arc<Surroundings>,
    pub(super) inbox: mpsc::Sender<Input>,
    links: AtomicU64,
    switchboard: Switchboard,
}

impl LinkHost for SiteHandle {
    fn admit_broker(&self, broker: &Subject) -> Result<(), ApiError> {
        self.around.gate.admit_broker(broker).map_err(|why| ApiError::Forbidden(why.to_string()))
    }

    fn take_broker(self: Arc<Self>, broker: Subject, link: Link<FromSite, ToSite>) {
        tokio::spawn(async move { self.serve_conductor(broker, link).await });
    }

    fn take_agent(self: Arc<Self>, link: Link<ToAgent, FromAgent>, guest: Guest) {
        tokio::spawn(async move { self.serve_agent(link, guest).await });
    }
}

/// Digests are compared, so that the time taken tells nothing of the secret.
pub(crate) fn is_same_secret(one: &Secret, other: &Secret) -> bool {
    sha256(&one.0.0) == sha256(&other.0.0)
}

impl SiteHandle {
    pub(super) fn new(
        around: Arc<Surroundings>,
        inbox: mpsc::Sender<Input>,
        switchboard: Switchboard,
    ) -> Self {
        Self { around, inbox, switchboard, links: AtomicU64::new(1) }
    }

    /// `None` unless it is here, is not over, and belongs to a job with ports.
    pub async fn live_part(&self, placement: &PlacementId) -> Option<LivePart> {
        let (reply, part) = oneshot::channel();
        self.inbox.send(Input::LivePart { placement: placement.clone(), reply }).await.ok()?;
        part.await.ok()
    }

    async fn serve_conductor(
        &self,
        conductor: Subject,
        mut link: Link<FromSite, ToSite>,
    ) -> Option<()> {
        let ToSite::Hello { protocol, epoch, cursor } =
            timeout(HELLO_TIMEOUT, link.recv()).await.ok()??
        else {
            return None;
        };
        let number = self.links.fetch_add(1, Ordering::Relaxed);
        let store = &self.around.store.epoch().store;
        let cursor = cursor.filter(|cursor| cursor.store == *store);
        let sent = cursor.as_ref().map_or(0, |cursor| cursor.sequence);
        let feed = if protocol == PROTOCOL {
            let (reply, feed) = oneshot::channel();
            let conductor = conductor.clone();
            self.inbox
                .send(Input::ConductorHello { conductor, link: number, epoch, cursor, reply })
                .await
                .ok()?;
            feed.await.ok()?
        } else {
            Err(format!("it speaks protocol {PROTOCOL}, not {protocol}; upgrade the older side"))
        };
        let feed = feed.map_err(|reason| link.send(FromSite::Rejected { reason })).ok()?;
        let (sender, _linked) = (link.sender().clone(), self.around.backlog.link(&conductor));
        tokio::select! {
            _ = self.send_reports(&conductor, number, sender, feed, sent) => {}
            _ = self.pass_on_instructions(&conductor, number, link) => {}
        }
        self.switchboard.drop_conductor(number);
        None
    }

    async fn send_reports(
        &self,
        conductor: &Subject,
        link: u64,
        sender: LinkSender<FromSite>,
        mut feed: watch::Receiver<Feed>,
        mut sent: u64,
    ) -> Option<()> {
        let Surroundings { config, store, .. } = &*self.around;
        let Feed { sequence: backlog, view, .. } = feed.borrow().clone();
        let (name, view, mut shown) = (config.name.clone(), (*view).clone(), view);
        sender.send(FromSite::Welcome { name, store: store.epoch().store.clone(), backlog, view });
        self.switchboard.add_conductor(conductor, link, sender.clone());
        loop {
            let latest = Some(feed.borrow_and_update().clone()).filter(|feed| feed.link == link)?;
            if !Arc::ptr_eq(&latest.view, &shown) {
                shown = latest.view;
                sender.send(FromSite::View((*shown).clone()));
            }
            while sent < latest.sequence {
                let page = store.reports(conductor, sent).await;
                let page = page
                    .inspect_err(|error| tracing::error!(%error, "cannot read reports"))
                    .ok()?;
                sent = page.last().map_or(latest.sequence, |event| event.sequence);
                page.into_iter().for_each(|event| sender.send(FromSite::Event(event)));
                sender.drained().await;
            }
            feed.changed().await.ok()?;
        }
    }

    async fn pass_on_instructions(
        &self,
        conductor: &Subject,
        number: u64,
        mut link: Link<FromSite, ToSite>,
    ) -> Option<()> {
        loop {
            let conductor = conductor.clone();
            let input = match link.recv().await? {
                ToSite::Hello { .. } => return None,
                ToSite::Live { placement, message } => {
                    self.switchboard.hear_conductor(number, &placement, message);
                    continue;
                }
                ToSite::Recount { jobs } => {
                    super::recount::answer(&self.around, &conductor, jobs, link.sender()).await?;
                    continue;
                }
                ToSite::Recall { after } => {
                    let (around, link) = (self.around.clone(), link.sender().clone());
                    tokio::spawn(super::recount::recall(around, conductor, after, link));
                    continue;
                }
                ToSite::Acknowledge { sequence } => Input::Acknowledged { conductor, sequence },
                ToSite::Instruction { placement, instruction } => {
                    let admission = self.around.judge(&conductor, &instruction);
                    Input::Instruction {
                        conductor,
                        link: number,
                        placement,
                        instruction,
                        admission,
                    }
                }
            };
            self.inbox.send(input).await.ok()?;
        }
    }

    async fn serve_agent(
        &self,
        mut connection: Link<ToAgent, FromAgent>,
        guest: Guest,
    ) -> Option<()> {
        let hello = timeout(HELLO_TIMEOUT, connection.recv()).await.ok()??;
        let FromAgent::Hello { placement, node, secret } = hello else { return None };
        let link = self.links.fetch_add(1, Ordering::Relaxed);
        let (held, mut released) = oneshot::channel();
        let agent = AgentLink { link, sender: connection.sender().clone(), _held: held };
        self.inbox
            .send(Input::AgentHello { placement: placement.clone(), node, secret, agent, guest })
            .await
            .ok()?;
        loop {
            let next = async {
                let message = connection.recv().await;
                if let Some(FromAgent::Entry(Numbered { entry: Entry::Output(_), .. })) = message {
                    self.around.backlog.room_for(&placement).await;
                }
                message
            };
            let message = tokio::select! {
                message = next => message,
                _ = &mut released => break,
            };
            let event = match message {
                Some(FromAgent::Entry(entry)) => Some(Event::Journal(node, entry)),
                Some(FromAgent::Live(message)) => {
                    self.switchboard.hear_agent(link, &placement, message).await;
                    continue;
                }
                Some(FromAgent::Hello { .. }) | None => None,
            };
            let has_ended = event.is_none();
            self.inbox
                .send(Input::Agent { placement: placement.clone(), node, link, event })
                .await
                .ok()?;
            if has_ended {
                break;
            }
        }
        // Its hello may still be on its way to the site's task, which lets go only after that.
        if !released.is_terminated() {
            let _ = released.await;
        }
        self.switchboard.drop_agent(&placement, link);
        None
    }
}
