//! Signing a job for a user who cannot.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use downbeat_api::{ApiError, JobApi, Unsigned};
use downbeat_identity::{Peer, Rejection, read_unsigned, recheck_as_signed, sha256, sign};
use downbeat_schemas::{
    Attestation, Blob, Description, Envelope, Mandate, Moment, SiteStatus, Span, Subject, Ticket,
};

use crate::{Conductor, unavailable};

/// Bounds the pause between two looks for signatures to renew, should the clock be set.
const LONGEST_PAUSE: Span = Span::from_minutes(10);

/// Until when each user's latest proof of each group holds. Only an issuer knows who is still in one.
#[derive(Default)]
pub(crate) struct Memberships(Mutex<HashMap<(Subject, String), Moment>>);

impl Memberships {
    pub fn note(&self, caller: &Peer) {
        for group in &caller.groups {
            let mut all = self.all();
            let until =
                all.entry((caller.subject.clone(), group.clone())).or_insert(caller.expires);
            *until = caller.expires.max(*until);
        }
    }

    fn all(&self) -> MutexGuard<'_, HashMap<(Subject, String), Moment>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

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
        let sites = self.sites(caller).await?;
        check_names(&description, &sites)?;
        let mandate = Mandate {
            job: id,
            revision: 1,
            attestation: None,
            server: self.settings.subject.clone(),
            sites: sites.into_iter().filter_map(|site| Some((site.name, site.subject?))).collect(),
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
        let attestation = Attestation { user, portal, groups, request: Blob(request.into()) };
        self.seal(Mandate { attestation: Some(attestation.into()), ..mandate })
    }

    fn seal(&self, mandate: Mandate) -> Result<Envelope, ApiError> {
        let (host, signed) = (self.settings.host.credential(), Moment::now());
        let expires = host.expires().min(signed + self.settings.attestation_life);
        sign(&Mandate { signed, expires, ..mandate }, &host)
            .map_err(|why| ApiError::Retry(format!("cannot attest the job: {why}")))
    }

    /// A queue may outlast any signature. It never returns.
    pub(crate) async fn keep_attesting(self) {
        let life = self.settings.attestation_life;
        loop {
            self.memberships.all().retain(|_, until| Moment::now() - *until < life);
            // Nothing is gained past the end of the host's certificate.
            let before = (Moment::now() + life / 2).min(self.settings.host.credential().expires());
            let due = self.consult(move |desk| desk.attestations_lapsing(before)).await;
            for (ticket, revision) in due.unwrap_or_default() {
                if let Err(why) = self.attest_again(&ticket, revision).await {
                    tracing::debug!(%ticket, %why, "a job's attestation was not renewed");
                }
            }
            tokio::time::sleep((life / 8).min(LONGEST_PAUSE).duration()).await;
        }
    }

    async fn attest_again(&self, ticket: &Ticket, revision: u32) -> Result<(), ApiError> {
        let kept = self.store.envelope(ticket, revision).await.map_err(unavailable)?;
        // Whoever can write to the database must not get the host's key to sign for them.
        let kept = kept.map(|it| recheck_as_signed(&it, &self.settings.trust)).transpose()?;
        let Some(old) = kept.map(|it| it.mandate).filter(|it| it.server == self.settings.subject)
        else {
            return Ok(());
        };
        let Some(word) = old.attestation.clone() else { return Ok(()) };
        let Attestation { user, portal, groups, .. } = *word;
        let is_shown = |group: &&String| {
            self.memberships
                .all()
                .get(&(user.clone(), group.to_string()))
                .is_some_and(|until| *until > old.signed)
        };
        // The first signature was made on such a proof, though a restart has forgotten that.
        if let Some(group) = groups.iter().find(|group| revision > 1 && !is_shown(group)) {
            return Err(ApiError::Forbidden(format!(
                "{user} has not shown {group} since the last signature"
            )));
        }
        let owner = Peer { groups, portal, ..Peer::new(user, old.expires) };
        (self.settings.doorman)(&owner)?;
        let renewed = self.seal(Mandate { revision: revision.saturating_add(1), ..old })?;
        self.revise(&owner, renewed).await.map(drop)
    }
}

fn check_names(job: &Description, sites: &[SiteStatus]) -> Result<(), ApiError> {
    let mut named = job.parts().flat_map(|part| {
        part.subjobs.iter().filter_map(|subjob| subjob.site.as_ref()).chain(&part.sites)
    });
    let Some(wanted) = named.find(|name| sites.iter().all(|site| site.name != **name)) else {
        return Ok(());
    };
    let known = sites.iter().map(|site| site.name.as_str()).collect::<Vec<_>>().join(", ");
    Err(ApiError::Invalid(format!("there is no site named `{wanted}`; this server has: {known}")))
}

/// A signature differs each time that it is made, so a repeated request is known by its digest.
pub(crate) fn repeats(kept: &Envelope, new: &Mandate) -> bool {
    new.attestation.as_ref().is_some_and(|new| {
        let kept = kept.unverified_mandate().ok().and_then(|mandate| mandate.attestation);
        kept.is_some_and(|kept| kept.request == new.request)
    })
}
