//! Joins users to the sites of their interactive jobs. What it passes on goes by the desk and the
//! store, so it waits for neither.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use downbeat_api::{ApiError, Attachment, LinkSender, LiveLink};
use downbeat_coalloc::job::{Job, Placed};
use downbeat_schemas::link::ToSite;
use downbeat_schemas::live::Live;
use downbeat_schemas::{PlacementId, Role, SiteName, Ticket};
use tokio::sync::oneshot;

use crate::Case;

#[derive(Clone, Default)]
pub(crate) struct Switchboard(Arc<Mutex<Board>>);

#[derive(Default)]
struct Board {
    sites: HashMap<SiteName, LinkSender<ToSite>>,
    /// One for each interactive job that has not ended.
    lines: HashMap<Ticket, Line>,
}

#[derive(Default)]
struct Line {
    /// The part with rank 0. No other site is told or heard.
    part: Option<(SiteName, u32)>,
    user: Option<User>,
}

struct User {
    sender: LinkSender<Live>,
    /// Dropping it ends the connection.
    held: oneshot::Sender<()>,
}

impl Switchboard {
    /// Called after each change to a job.
    pub fn observe(&self, case: Case) {
        let (job, mut board) = (case.job, self.board());
        if case.description().interactive && !job.has_ended() {
            let part = first_part(job).map(|part| (part.site.clone(), part.serial));
            board.lines.entry(job.ticket.clone()).or_default().part = part;
        } else {
            board.lines.remove(&job.ticket);
        }
    }

    /// `None` once the link is lost.
    pub fn link_site(&self, site: &SiteName, sender: Option<LinkSender<ToSite>>) {
        let sites = &mut self.board().sites;
        sites.remove(site);
        sites.extend(sender.map(|sender| (site.clone(), sender)));
    }

    pub fn hear_site(&self, site: &SiteName, placement: &PlacementId, message: Live) {
        let is_its = |(at, serial): &(SiteName, u32)| at == site && *serial == placement.serial;
        let user = self.board().lines.get(&placement.ticket).and_then(|line| {
            line.part.as_ref().filter(|part| is_its(part) && message.may_pass())?;
            Some(line.user.as_ref()?.sender.clone())
        });
        if let Some(user) = user {
            user.offer(message);
        }
    }

    pub fn attach(&self, job: &Job) -> Result<Attachment, ApiError> {
        if !self.board().lines.contains_key(&job.ticket) {
            return Err(ApiError::Conflict(match job.has_ended() {
                true => "the job has ended".into(),
                false => {
                    "the job takes no live input: it was not signed `interactive: true`".into()
                }
            }));
        }
        let (board, ticket) = (self.clone(), job.ticket.clone());
        Ok(Box::new(|link| drop(tokio::spawn(board.serve(ticket, link)))))
    }

    async fn serve(self, ticket: Ticket, mut link: LiveLink) -> Option<()> {
        let (held, released) = oneshot::channel();
        let user = User { sender: link.sender().clone(), held };
        let older = self.board().lines.get_mut(&ticket)?.user.replace(user);
        older.into_iter().for_each(|older| older.sender.send(Live::Replaced));
        let passing = async {
            while let Some(message) = link.recv().await {
                if let Some((site, placement)) = self.route(&ticket).filter(|_| message.may_pass())
                {
                    site.send(ToSite::Live { placement, message });
                    // The link serves all jobs, so no user may fill it.
                    site.drained().await;
                }
            }
        };
        tokio::select! {
            biased;
            _ = released => {}
            () = passing => {}
        }
        self.board().lines.get_mut(&ticket)?.user.take_if(|user| user.held.is_closed()).map(drop)
    }

    fn route(&self, ticket: &Ticket) -> Option<(LinkSender<ToSite>, PlacementId)> {
        let board = self.board();
        let (site, serial) = board.lines.get(ticket)?.part.as_ref()?;
        Some((
            board.sites.get(site)?.clone(),
            PlacementId { ticket: ticket.clone(), serial: *serial },
        ))
    }

    fn board(&self) -> MutexGuard<'_, Board> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn first_part(job: &Job) -> Option<&Placed> {
    let behind_barrier = job.members().iter().filter(|member| member.role != Role::Outside);
    let mut parts = behind_barrier.filter_map(|member| member.part.as_ref());
    parts.find(|part| part.ended.as_deref().is_none_or(|(_, ending)| ending.ran))
}
