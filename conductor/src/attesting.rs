//! Signing a job for a user who cannot.

use downbeat_api::{ApiError, JobApi, Unsigned};
use downbeat_coalloc::job::Job;
use downbeat_identity::{Peer, Rejection, read_unsigned, sha256, sign};
use downbeat_schemas::{Attestation, Blob, Envelope, Mandate, Moment, Span};

use crate::Conductor;

/// How long an attested job may wait for its sites. Its token need not last so long.
const LIFE: Span = Span::from_hours(7 * 24);

impl Conductor {
    /// Lets any site that is known here run the job, as far as its description does.
    pub(crate) async fn attest_job(
        &self,
        caller: &Peer,
        job: Unsigned,
    ) -> Result<Envelope, ApiError> {
        let Unsigned { id, description, source } = job;
        let request =
            source.unwrap_or_else(|| sha256(&serde_json::to_vec(&description).unwrap_or_default()));
        let sites = self.sites(caller).await?.into_iter();
        let mandate = Mandate {
            job: id,
            revision: 1,
            attestation: None,
            server: self.settings.subject.clone(),
            sites: sites.filter_map(|site| Some((site.name, site.subject?))).collect(),
            signed: Moment::now(),
            expires: Moment::now(),
            description,
            step: None,
        };
        self.attest_mandate(caller, mandate, request)
    }

    /// A signed envelope comes back as it is.
    pub(crate) fn attest_if_unsigned(
        &self,
        caller: &Peer,
        envelope: Envelope,
    ) -> Result<Envelope, ApiError> {
        let Some(mandate) = read_unsigned(&envelope) else { return Ok(envelope) };
        let mandate = mandate.map_err(|why| ApiError::Invalid(why.to_string()))?;
        self.attest_mandate(caller, mandate, sha256(envelope.as_str().as_bytes()))
    }

    fn attest_mandate(
        &self,
        caller: &Peer,
        mandate: Mandate,
        request: [u8; 32],
    ) -> Result<Envelope, ApiError> {
        let Peer { subject: user, portal, groups, limited, .. } = caller.clone();
        if limited {
            return Err(Rejection::LimitedProxy { subject: user }.into());
        }
        mandate.description.validate().map_err(|flaw| ApiError::Invalid(flaw.to_string()))?;
        let (host, now) = (self.settings.host.credential(), Moment::now());
        let due = mandate.description.start_after.unwrap_or(now).max(now);
        let attestation = Attestation { user, portal, groups, request: Blob(request.into()) };
        let mandate = Mandate {
            attestation: Some(attestation.into()),
            signed: now,
            expires: due.min(host.expires() - LIFE) + LIFE,
            ..mandate
        };
        sign(&mandate, &host)
            .map_err(|why| ApiError::Retry(format!("cannot attest the job: {why}")))
    }
}

/// A signature differs each time that it is made, so a repeated request is known by its digest.
pub(crate) fn repeats(kept: &Envelope, new: &Mandate) -> bool {
    new.attestation.as_ref().is_some_and(|new| {
        let kept = kept.unverified_mandate().ok().and_then(|mandate| mandate.attestation);
        kept.is_some_and(|kept| kept.request == new.request)
    })
}

/// The owner of a waiting job, as they were when they submitted it.
pub(crate) fn submitter(job: &Job) -> Peer {
    let (groups, portal) = (job.groups.to_vec(), job.portal().cloned());
    Peer { groups, portal, ..Peer::new(job.owner.clone(), job.submitted) }
}
