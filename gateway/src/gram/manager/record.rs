//! All that the door must know of a job after a restart. The job itself is the conductor's.

use downbeat_identity::Peer;
use downbeat_schemas::gram::{Callback, Code, Failure, Standing, State};
use downbeat_schemas::{JobId, Moment, Subject};
use serde::{Deserialize, Serialize};

use crate::gram::plan::Plan;

#[derive(Serialize, Deserialize)]
pub(in crate::gram) struct Record {
    pub id: JobId,
    pub contact: String,
    pub owner: Subject,
    pub groups: Vec<String>,
    pub account: Option<String>,
    pub plan: Plan,
    pub callbacks: Vec<Callback>,
    pub proxy_expires: Moment,
    pub commit: Commit,
    pub is_cancelled: bool,
    pub has_started: bool,
    /// Until its `end`.
    pub state: State,
    pub end: Option<Standing>,
    /// What the callbacks last heard.
    pub told: Option<State>,
}

/// Which signal of a two-phase commit is awaited.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::gram) enum Commit {
    None,
    Start { by: Moment },
    End { by: Moment },
}

impl Record {
    pub fn new(
        id: JobId,
        contact: String,
        peer: Peer,
        account: Option<String>,
        plan: Plan,
    ) -> Self {
        let (commit, state) = match plan.two_phase {
            Some(patience) => (Commit::Start { by: Moment::now() + patience }, State::Unsubmitted),
            None => (Commit::None, State::Pending),
        };
        Self {
            id,
            contact,
            owner: peer.subject,
            groups: peer.groups,
            account,
            plan,
            callbacks: vec![],
            proxy_expires: peer.expires,
            commit,
            is_cancelled: false,
            has_started: false,
            state,
            end: None,
            told: None,
        }
    }

    pub fn standing(&self) -> Standing {
        match &self.end {
            Some(end) => end.clone(),
            None if self.is_cancelled => Failure::from(Code::CANCELLED).into(),
            None => self.state.into(),
        }
    }
}
