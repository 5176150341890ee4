//! Signing a job, signing it again, and handing it over.

use downbeat_api::ApiError;
use downbeat_identity::Proof;
use downbeat_schemas::jobfile::Profile;
use downbeat_schemas::{Description, Envelope, JobId, JobStatus, Mandate, Moment, Reserve, Span};
use miette::Result;

use super::returned::Expected;
use super::sites::Sites;
use super::{Session, persist};
use crate::terminal::{failure, note, times};

/// A signature with less time than this may well lapse in a queue.
const SHORT_LIFE: Span = Span::from_hours(1);
/// The server chooses when an attestation lapses, whatever the token's own life.
const AS_THE_SERVER_SAYS: Moment = Moment::from_secs(1 << 36);

pub struct Signed {
    pub job: JobId,
    pub envelope: Envelope,
}

impl Session {
    pub async fn sites<'a>(&self, profile: &'a Profile) -> Result<Sites<'a>> {
        Ok(Sites {
            listed: super::persist(async || self.client.sites().await).await.map_err(failure)?,
            profile,
        })
    }

    /// Signs `description` as a new job.
    pub fn sign(&self, description: Description, sites: &Sites) -> Result<Signed> {
        let job = JobId::made_at(Moment::now(), downbeat_identity::random());
        self.seal(&self.mandate(job, 1, description, sites)?)
    }

    pub fn mandate(
        &self,
        job: JobId,
        revision: u32,
        description: Description,
        sites: &Sites,
    ) -> Result<Mandate> {
        for name in sites.unused_overrides(&description) {
            note(format!("warning: `per_site` names `{name}`, which is no site of this server"));
        }
        Ok(Mandate {
            job,
            revision,
            step: None,
            attestation: None,
            server: self.client.server().clone(),
            sites: sites.allowed(&description).map_err(failure)?,
            signed: Moment::now(),
            expires: self.expires(),
            description,
        })
    }

    fn seal(&self, mandate: &Mandate) -> Result<Signed> {
        warn_if_start_is_too_late(mandate);
        let envelope = match &self.proof {
            Proof::Certificate(credential) => {
                downbeat_identity::sign(mandate, credential).map_err(failure)?
            }
            Proof::Token(_) => downbeat_identity::unsigned(mandate),
        };
        Ok(Signed { job: mandate.job.clone(), envelope })
    }

    pub fn expires(&self) -> Moment {
        match &self.proof {
            Proof::Certificate(credential) => credential.expires(),
            Proof::Token(_) => AS_THE_SERVER_SAYS,
        }
    }

    /// Whether a new signature would be of the same kind as the present one.
    pub fn signs_like(&self, job: &JobStatus) -> bool {
        job.attester.is_some() == matches!(self.proof, Proof::Token(_))
    }

    pub fn warn_if_short_lived(&self) {
        let left = self.expires() - Moment::now();
        if left < SHORT_LIFE {
            note(format!(
                "warning: your signature lapses in {}; a job that no site has taken by then \
                 waits for `downbeat proxy` and `downbeat renew`",
                left.rough()
            ));
        }
    }

    /// Where the outcome stays unknown, the error names the id to ask for.
    pub async fn submit(&self, signed: &Signed) -> Result<JobStatus, ApiError> {
        let answer = persist(async || self.client.submit(&signed.envelope).await).await;
        answer.iter().flat_map(|job| &job.warnings).for_each(|it| note(format!("warning: {it}")));
        answer.map_err(|error| {
            let ApiError::Unknown(why) = error else { return error };
            let id = &signed.job;
            ApiError::Unknown(format!(
                "job {id} may or may not have been accepted ({why}); \
                 ask `downbeat status {id}` before you submit it again"
            ))
        })
    }

    /// What the user signed for `job`.
    pub async fn signed_before(&self, job: &JobStatus) -> Result<Mandate> {
        let envelope = self.client.envelope(job.id.as_str()).await.map_err(failure)?;
        let Proof::Certificate(credential) = &self.proof else {
            // The server will sign it, and could as well sign anything else.
            return envelope.unverified_mandate().map_err(failure);
        };
        miette::ensure!(
            job.attester.is_none(),
            "the server signed job {}, so you cannot check its copy; use a token, or a job file",
            job.id
        );
        let expected = Expected {
            owner: credential.subject(),
            server: self.client.server(),
            job: &job.id,
            revision: job.revision,
        };
        expected.check(&envelope, &self.trust).map_err(|why| {
            failure(format!(
                "nothing was signed, since the server's copy of the job is wrong: {why}"
            ))
        })
    }

    /// Signs `mandate` afresh, as the revision after the one that it names.
    pub async fn revise(&self, mandate: Mandate) -> Result<JobStatus> {
        let revision = mandate.revision.saturating_add(1);
        let next = Mandate { revision, signed: Moment::now(), expires: self.expires(), ..mandate };
        let Signed { envelope, .. } = self.seal(&next)?;
        persist(async || self.client.revise(&envelope).await).await.map_err(failure)
    }
}

/// A reservation is booked at once, but a job goes to its sites only when it may start.
fn warn_if_start_is_too_late(mandate: &Mandate) {
    let job = &mandate.description;
    let start = job.start_after.filter(|_| job.reserve != Reserve::Only);
    if let Some(start) = start.filter(|start| *start >= mandate.expires) {
        note(format!(
            "warning: job {} may not start before {}, but your signature lapses at {}; \
             it will need `downbeat proxy` and `downbeat renew`",
            mandate.job,
            times::local(start),
            times::local(mandate.expires),
        ));
    }
}
