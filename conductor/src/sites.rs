//! What a conductor knows of its sites.

use std::collections::BTreeMap;

use downbeat_api::LinkSender;
use downbeat_schemas::link::{Cursor, ToSite};
use downbeat_schemas::{Drain, Load, Moment, SiteName, SiteStatus, SiteView, Subject, Ticket};
use serde::{Deserialize, Serialize};

pub type Sites = BTreeMap<SiteName, Site>;

pub struct Site {
    pub(crate) known: Known,
    pub(crate) address: Option<String>,
    /// Stored apart, since it moves with every report.
    pub(crate) cursor: Option<Cursor>,
    /// The link, or why there is none.
    pub(crate) link: Result<OpenLink, String>,
    /// The cores that our parts hold there now.
    pub(crate) held: u32,
}

/// What outlives a restart.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Known {
    pub name: SiteName,
    pub subject: Option<Subject>,
    pub view: Option<(Moment, SiteView)>,
    pub silent_since: Option<Moment>,
    /// Those that our own admins have ordered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drains: Vec<Drain>,
}

impl Known {
    /// The load is large, and out of date after any restart.
    pub fn without_load(&self) -> Self {
        let mut known = self.clone();
        known.view.iter_mut().for_each(|(_, view)| view.load = None);
        known
    }
}

pub(crate) struct OpenLink {
    pub sender: LinkSender<ToSite>,
    /// Tells this connection's messages from those of one before it.
    pub number: u64,
    /// The last report that was made before this connection.
    pub backlog: u64,
    /// The jobs there that have yet to hear of this connection, oldest last.
    pub untold: Vec<Ticket>,
}

impl Site {
    pub(crate) fn new(known: Known, cursor: Option<Cursor>) -> Self {
        Self { known, address: None, cursor, link: Err("not reached yet".into()), held: 0 }
    }

    pub fn name(&self) -> &SiteName {
        &self.known.name
    }

    pub fn subject(&self) -> Option<&Subject> {
        self.known.subject.as_ref()
    }

    pub fn view(&self) -> Option<&SiteView> {
        self.known.view.as_ref().map(|(_, view)| view)
    }

    pub fn unreachable(&self) -> Option<&str> {
        self.link.as_ref().err().map(String::as_str)
    }

    /// How many of our orders wait for it to read them.
    pub fn unread_orders(&self) -> usize {
        self.link.as_ref().map_or(0, |link| link.sender.unwritten())
    }

    /// The most cores that we can have there at once, as far as it says.
    pub fn size(&self) -> u32 {
        let hardware = self.view().and_then(|view| view.hardware.as_ref());
        let bounds = [hardware.map(|it| it.cores), self.view().and_then(|view| view.cap)];
        bounds.into_iter().flatten().min().unwrap_or(u32::MAX)
    }

    /// Our admins', and its own.
    pub fn drains(&self) -> impl Iterator<Item = &Drain> {
        self.known.drains.iter().chain(self.view().into_iter().flat_map(|view| &view.drains))
    }

    pub fn why_drained(&self) -> Option<String> {
        self.drains()
            .map(|it| it.describe(self.name()))
            .reduce(|all, next| format!("{all}; {next}"))
    }

    pub fn reserves(&self) -> bool {
        self.view().is_some_and(|view| view.reserves)
    }

    /// The cores that nobody holds, if it says.
    pub fn free_cores(&self) -> Option<u32> {
        Some(self.view()?.load.as_ref()?.free_cores.saturating_sub(self.held))
    }

    pub(crate) fn status(&self) -> SiteStatus {
        let summary = |view: &SiteView| SiteView {
            hardware: view.hardware.clone(),
            load: view.load.as_ref().zip(self.free_cores()).map(|(load, free_cores)| Load {
                free_cores,
                jobs: None,
                ..*load
            }),
            trouble: view.trouble.clone(),
            drains: self.drains().cloned().collect(),
            ..*view
        };
        let seen = |(heard, view): &(Moment, SiteView)| {
            let is_live = self.link.is_ok() && view.trouble.is_none();
            let measured = view.load.as_ref().and_then(|load| load.measured);
            measured.unwrap_or(if is_live { Moment::now() } else { *heard })
        };
        SiteStatus {
            name: self.name().clone(),
            address: self.address.clone(),
            subject: self.subject().cloned(),
            unreachable: self.unreachable().map(Into::into),
            view: self.view().map(summary),
            seen: self.known.view.as_ref().map(seen),
        }
    }
}
