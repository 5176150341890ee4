//! What a trial job does on its node.

use downbeat_api::{ServerUrl, connect_agent, sound};
use downbeat_schemas::agent::Contact;
use serde::{Deserialize, Serialize};

pub(super) const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Serialize, Deserialize)]
pub(super) struct Sighting {
    pub host: String,
    pub version: String,
    /// Why an agent here would not reach its gatekeeper.
    pub cut_off: Option<String>,
    /// How far its clock is ahead of the gatekeeper's.
    pub seconds_ahead: Option<i64>,
}

/// `contact` is the value of `--on-node`. Gives the line to print.
pub async fn look_around(contact: &str) -> serde_json::Result<String> {
    let contact: Option<Contact> = serde_json::from_str(contact)?;
    let mut sighting = Sighting {
        host: crate::host_name(),
        version: VERSION.into(),
        cut_off: None,
        seconds_ahead: None,
    };
    if let Some(contact) = contact {
        sighting.cut_off = connect_agent(&contact).await.err().map(|why| why.to_string());
        if let (Contact::Tls { host, port, .. }, None) = (contact, &sighting.cut_off) {
            let sounding = sound(&ServerUrl { host, port }).await;
            sighting.seconds_ahead = sounding.ok().map(|it| -it.seconds_ahead);
        }
    }
    serde_json::to_string(&sighting)
}
