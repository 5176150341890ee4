//! What is said between users, servers and agents. Nothing here does I/O.
//!
//! A user writes a [`Description`] and signs it into an [`Envelope`]. Its conductor sends
//! [`link`] messages to sites, which speak to their [`batch`] systems and [`agent`]s. What
//! comes back is an [`Outcome`] for each part, and a [`JobStatus`] for the user.

pub mod agent;
pub mod array;
pub mod batch;
mod bytes;
mod capacity;
mod description;
pub mod files;
pub mod gram;
mod gram_contact;
mod ids;
mod interner;
pub mod jobfile;
mod labels;
pub mod limits;
pub mod link;
pub mod live;
mod mail;
mod mandate;
mod outcome;
pub mod planning;
pub mod relay;
pub mod rsl;
mod signal;
mod status;
mod text_form;
mod units;
pub mod usage;
mod view;
pub mod workflow;

pub use bytes::{Blob, OsText};
pub use capacity::{Capacity, Mismatch, Queue};
pub use description::{
    Command, Description, Flaw, Launch, Needs, Reserve, Role, SiteOverride, Split, Subjob, Traits,
    Unmet, must_succeed,
};
pub use ids::{
    BadName, JobId, MailAddress, PlacementId, PortName, SiteName, StepName, Subject, SubjobName,
    Ticket,
};
pub use interner::Interner;
pub use labels::{Label, Labels};
pub use mail::{Mail, Occasion};
pub use mandate::{Attestation, Envelope, Mandate, Unreadable};
pub use outcome::{Ending, Outcome};
pub use signal::Signal;
pub use status::{
    Control, Forecast, JobState, JobStatus, Output, Stream, SubjobState, SubjobStatus, Update,
};
pub use units::{BadSize, BadSpan, Moment, Size, Span, Speed};
pub use view::{Disclosure, Drain, Hardware, Load, LocalJob, SiteStatus, SiteView};
