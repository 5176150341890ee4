//! What an owner signs.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Description, JobId, Moment, SiteName, StepName, Subject};

/// The owner's permission for one server to run one job. No site runs anything beyond it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mandate {
    pub job: JobId,
    /// Starts at 1, and grows each time that the owner signs the job again.
    pub revision: u32,
    /// Present if `server` signed it, for an owner who cannot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attestation: Option<Box<Attestation>>,
    /// The broker, or the gatekeeper that the job is handed to directly.
    pub server: Subject,
    /// The sites that may run it, each with the subject of its certificate.
    pub sites: BTreeMap<SiteName, Subject>,
    pub signed: Moment,
    /// No site admits the job after this.
    pub expires: Moment,
    pub description: Description,
    /// Set where this is one step of a workflow, which `description` then describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<StepTerms>,
}

impl Mandate {
    /// How often each allowed site may start each subjob.
    pub fn attempts(&self) -> u32 {
        self.description.retries.saturating_add(1)
    }
}

/// A server's word that it authenticated a user, who asked for the job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Attestation {
    pub user: Subject,
    /// The portal that asked in the user's name.
    pub portal: Option<Subject>,
    pub groups: Vec<String>,
    /// A digest of what was asked, by which a repeated request is known.
    pub request: crate::Blob,
}

/// A signed [`Mandate`]: a compact JWS that carries its certificate chain. It is stored and
/// forwarded untouched.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Envelope(Arc<str>);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the signed job cannot be read: {0}")]
pub struct Unreadable(String);

impl Envelope {
    pub fn new(compact_jws: impl Into<Arc<str>>) -> Self {
        Self(compact_jws.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Reads the mandate **without** checking the signature.
    pub fn unverified_mandate(&self) -> Result<Mandate, Unreadable> {
        let pieces = self.pieces();
        if pieces.sheets.is_empty() { decode(pieces.payload()?) } else { pieces.mandate() }
    }
}

impl Unreadable {
    pub(crate) fn because(error: impl ToString) -> Self {
        Self(error.to_string())
    }
}

pub(crate) fn decode<T: DeserializeOwned>(base64: &str) -> Result<T, Unreadable> {
    let json = BASE64_URL_SAFE_NO_PAD.decode(base64).map_err(Unreadable::because)?;
    serde_json::from_slice(&json).map_err(Unreadable::because)
}

/// What the mandate of one step has, beyond that of any job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StepTerms {
    pub name: StepName,
    /// The inputs that other steps make.
    pub sources: BTreeMap<String, Source>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Source {
    /// The workflow itself, or the one that it continues.
    pub job: JobId,
    pub step: StepName,
}
