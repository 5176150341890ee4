//! Instructions that the gate cannot judge just now. A refusal would end an accepted job for good,
//! so they wait, with all that follows them for the same placement.

use std::collections::HashMap;

use downbeat_schemas::link::Instruction;
use downbeat_schemas::{Moment, Outcome, PlacementId, Span, Subject};

use super::{Input, Site};
use crate::admission::SECOND_LOOK;

/// A disk that something else is filling looks at first as if its users had taken too much of it.
const PATIENCE_FOR_ROOM: Span = Span::from_minutes(1);

/// By conductor and placement, each with the link that brought it. A new link repeats them anyway.
pub(super) type Doubts = HashMap<(Subject, PlacementId), Vec<(u64, Instruction)>>;

impl Site {
    /// Whether the store has room for one more of `owner`'s parts. `None` if it is too soon to say.
    pub(super) fn room_for(&mut self, owner: &Subject) -> Option<Result<(), Outcome>> {
        let Some(ceiling) = self.around.holdings.reached_by(owner) else {
            self.short_of_room.remove(owner);
            return Some(Ok(()));
        };
        let now = Moment::now();
        let since = *self.short_of_room.entry(owner.clone()).or_insert(now);
        let detail = format!("the records of your jobs take all of {ceiling} here");
        (ceiling.is_quota() || now - since > PATIENCE_FOR_ROOM)
            .then_some(Err(Outcome::Refused { detail }))
    }

    pub(super) fn is_in_doubt(&self, conductor: &Subject, id: &PlacementId) -> bool {
        !self.doubts.is_empty() && self.doubts.contains_key(&(conductor.clone(), id.clone()))
    }

    pub(super) fn put_off(&mut self, conductor: Subject, id: PlacementId, what: Instruction) {
        let Some(link) = self.followers.get(&conductor).map(|it| it.link()) else { return };
        let line = self.doubts.entry((conductor.clone(), id.clone())).or_default();
        if line.is_empty() {
            tracing::debug!(placement = %id, "put off");
            let inbox = self.inbox.clone();
            tokio::spawn(async move {
                tokio::time::sleep(SECOND_LOOK).await;
                let _ = inbox.send(Input::SecondLook { conductor, placement: id }).await;
            });
        }
        line.push((link, what));
    }

    pub(super) async fn look_again(&mut self, conductor: Subject, id: PlacementId) {
        let line = self.doubts.remove(&(conductor.clone(), id.clone()));
        for (link, instruction) in line.into_iter().flatten() {
            if self.followers.get(&conductor).is_some_and(|it| it.link() == link) {
                let admission = self.around.judge(&conductor, &instruction);
                self.obey(conductor.clone(), id.clone(), instruction, admission).await;
            }
        }
    }
}
