//! A job that is cancelled while in doubt may still run at a site that has not answered.

use std::collections::BTreeSet;

use downbeat_schemas::SiteName;
use downbeat_store::{Change, Record, StoreError};

use super::{Doubt, Name};
use crate::desk::Desk;

const TOPIC: &str = "cancelled";

impl Desk {
    pub(super) async fn load_cancelled(&mut self) -> Result<(), StoreError> {
        for (name, mut awaited) in self.store.notes::<(Name, BTreeSet<SiteName>)>(TOPIC).await? {
            awaited.retain(|site| self.sites.contains_key(site));
            self.inquest.open.insert(name, doubt(awaited));
        }
        Ok(())
    }

    pub(super) fn await_cancelled(&mut self, name: Name, awaited: BTreeSet<SiteName>) {
        if !awaited.is_empty() {
            let record = Record::of(&(&name, &awaited)).expect("it is a list of names");
            self.round.changes.push(Change::Note { topic: TOPIC, name: key(&name), record });
            self.inquest.open.insert(name, doubt(awaited));
        }
    }
}

pub(super) fn forget(name: &Name) -> Change {
    Change::NoteRemoved { topic: TOPIC, name: key(name) }
}

fn key((owner, job): &Name) -> String {
    format!("{job} {owner}")
}

fn doubt(awaited: BTreeSet<SiteName>) -> Doubt {
    Doubt { awaited, is_cancelled: true, ..Doubt::default() }
}
