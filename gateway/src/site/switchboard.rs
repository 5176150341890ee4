//! Joins the agents of interactive jobs to their conductors. What it passes on goes by the site's
//! task and the store, so it waits for neither.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use downbeat_api::LinkSender;
use downbeat_schemas::agent::ToAgent;
use downbeat_schemas::link::FromSite;
use downbeat_schemas::live::Live;
use downbeat_schemas::{PlacementId, Subject};

#[derive(Clone, Default)]
pub(super) struct Switchboard(Arc<Mutex<Board>>);

/// Each end has the number of its connection.
#[derive(Default)]
struct Board {
    conductors: HashMap<Subject, (u64, LinkSender<FromSite>)>,
    /// With the one conductor that may speak to it.
    agents: HashMap<PlacementId, (u64, LinkSender<ToAgent>, Subject)>,
}

impl Switchboard {
    pub fn add_conductor(&self, conductor: &Subject, link: u64, sender: LinkSender<FromSite>) {
        self.board().conductors.insert(conductor.clone(), (link, sender));
    }

    pub fn drop_conductor(&self, link: u64) {
        self.board().conductors.retain(|_, (its, _)| *its != link);
    }

    /// For the first node of a part whose owner signed `interactive`.
    pub fn add_agent(
        &self,
        part: &PlacementId,
        link: u64,
        sender: LinkSender<ToAgent>,
        of: &Subject,
    ) {
        self.board().agents.insert(part.clone(), (link, sender, of.clone()));
    }

    pub fn drop_agent(&self, part: &PlacementId, link: u64) {
        let agents = &mut self.board().agents;
        if agents.get(part).is_some_and(|(its, ..)| *its == link) {
            agents.remove(part);
        }
    }

    pub fn hear_conductor(&self, link: u64, part: &PlacementId, message: Live) {
        if let Some(((_, agent), _)) = self.ends(part).filter(|(_, (its, _))| *its == link)
            && message.may_pass()
        {
            agent.offer(ToAgent::Live(message));
        }
    }

    pub async fn hear_agent(&self, link: u64, part: &PlacementId, message: Live) {
        if let Some((_, (_, conductor))) = self.ends(part).filter(|((its, _), _)| *its == link)
            && message.may_pass()
        {
            conductor.send(FromSite::Live { placement: part.clone(), message });
            // The link serves all jobs, so no agent may fill it.
            conductor.drained().await;
        }
    }

    fn ends(&self, part: &PlacementId) -> Option<(End<ToAgent>, End<FromSite>)> {
        let board = self.board();
        let (link, agent, conductor) = board.agents.get(part)?;
        Some(((*link, agent.clone()), board.conductors.get(conductor)?.clone()))
    }

    fn board(&self) -> MutexGuard<'_, Board> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

type End<Out> = (u64, LinkSender<Out>);
