//! Why a placement, or a caller, is turned away.

use std::time::Duration;

use downbeat_identity::Rejection;
use downbeat_schemas::{Outcome, Subject, SubjobName, Unmet};

/// How soon to ask again after a [`Refusal::Doubt`].
pub(crate) const SECOND_LOOK: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error(transparent)]
    Identity(#[from] Rejection),
    /// No refusal yet: asking again soon will tell.
    #[error("{0}")]
    Doubt(String),
    #[error(transparent)]
    Unmet(#[from] Unmet),
    #[error("this site does not consent to {0}")]
    NoConsent(&'static str),
    #[error("this site runs only certain commands: {0}")]
    Command(String),
    #[error("{0} is banned at this site")]
    Banned(Subject),
    #[error("this gatekeeper is personal, and {0} is not its owner")]
    NotTheOwner(Subject),
    #[error("{0}")]
    Account(String),
    #[error("{0} is not one of this site's `brokers`")]
    UnlistedBroker(Subject),
    #[error("the job was signed for {signed_for}, but comes from {sender}")]
    WrongSender { signed_for: Subject, sender: Subject },
    #[error("the owner did not allow this site")]
    SiteNotAllowed,
    #[error("the placement goes beyond what was signed: {0}")]
    BeyondMandate(String),
    #[error("attempt {attempt} of `{subjob}` has been started here before")]
    Replayed { subjob: SubjobName, attempt: u32 },
    #[error("attempt {attempt} of a task has been leased here before")]
    ReplayedTask { attempt: u32 },
    #[error("`{0}` is a reservation of the grid's; use `reservation` with the id of its job")]
    GridReservation(String),
    #[error("queue `{0}` is not open to the owner's groups")]
    Queue(String),
    #[error("project `{wanted}` is not yours here; use {}", allowed.join(" or "))]
    Project { wanted: String, allowed: Vec<String> },
}

impl From<Refusal> for Outcome {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Identity(rejection) if rejection.is_lapse() => Self::SignatureLapsed,
            Refusal::Doubt(detail) => Self::SiteFailure { detail },
            refusal => Self::Refused { detail: refusal.to_string() },
        }
    }
}
