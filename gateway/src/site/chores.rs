//! Starts a part's chore with its files, and brings the answer back.

use downbeat_coalloc::part::{Chore, Event};
use downbeat_schemas::PlacementId;

use super::{Input, Site};
use crate::files::Task;

impl Site {
    pub(super) fn start_chore(&mut self, id: &PlacementId, chore: Chore) {
        let Some(entry) = self.parts.get_mut(id) else { return };
        let record = &entry.record;
        let task = Task {
            name: record.name(),
            key: record.key.clone(),
            account: record.account.clone(),
            conductor: record.conductor.clone(),
            share: record.share.clone(),
            arrived: record.arrived,
        };
        let (porter, inbox, placement) =
            (self.around.porter.clone(), self.inbox.clone(), id.clone());
        let at_work = tokio::spawn(async move {
            let events = vec![Event::ChoreDone(porter.carry_out(task, chore).await)];
            let _ = inbox.send(Input::Answered { placement, events }).await;
        });
        entry.chore.replace(at_work.abort_handle()).inspect(|before| before.abort());
    }
}
