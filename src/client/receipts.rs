//! Outputs come through a server, which could swap them. Their site's signature shows that it has not.

use downbeat_api::PartOutputs;
use downbeat_identity::{Rejection, Trust, lists_site, verify_receipt};
use downbeat_schemas::{JobId, Mandate, Subject};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unproven {
    #[error("their site's signature cannot be checked: {0}")]
    Invalid(#[from] Rejection),
    #[error("they are signed by {0}, which is no site of this job")]
    Signer(Subject),
    #[error("their site has signed for other files, or for another job or step")]
    Other,
}

/// `job` is the owner's signed copy of the job that made them.
pub fn check(
    part: &PartOutputs,
    owner: &Subject,
    job: &Mandate,
    trust: &Trust,
) -> Result<(), Unproven> {
    let (signer, receipt) = verify_receipt(&part.receipt, trust)?;
    if !lists_site(&job.sites, &receipt.site, &signer) {
        return Err(Unproven::Signer(signer));
    }
    let is_theirs = (&receipt.owner, &receipt.job) == (owner, &job.job)
        && receipt.step.as_deref() == part.step.as_ref().map(|step| step.as_str())
        && (&receipt.site, &receipt.placement) == (&part.origin.site, &part.origin.part)
        && receipt.tree == part.tree;
    is_theirs.then_some(()).ok_or(Unproven::Other)
}

/// The earlier workflow that did the part's step, if `job` did not.
pub fn done_in<'a>(part: &PartOutputs, job: &'a Mandate) -> Option<&'a JobId> {
    let name = part.step.as_ref()?;
    job.description.steps.iter().find(|step| step.name == *name)?.done_in.as_ref()
}

#[cfg(test)]
mod tests {
    use downbeat_api::Origin;
    use downbeat_identity::{Authority, sign_receipt};
    use downbeat_schemas::files::{Receipt, Tree};
    use downbeat_schemas::jobfile::{self, Profile};
    use downbeat_schemas::{Moment, PlacementId, Span, Ticket};

    use super::*;

    #[test]
    fn only_what_a_site_of_the_job_has_signed_passes_even_after_its_certificate_has_expired() {
        let [ca, owner, north, broker]: [Subject; 4] =
            ["ca", "user", "north", "broker"].map(|cn| format!("/O=Grid/CN={cn}").parse().unwrap());
        let (authority, directory) =
            (Authority::create(&ca).unwrap(), tempfile::tempdir().unwrap());
        authority.install(directory.path()).unwrap();
        let trust = Trust::open(directory.path()).unwrap();
        let [signed, expires] = [3, 2].map(|hours| Moment::now() - Span::from_hours(hours));
        let description =
            jobfile::read("command: a", &Profile::default(), &crate::terminal::times::clock());
        let job = Mandate {
            job: JobId::from_random([1; 16]),
            revision: 1,
            step: None,
            attestation: None,
            server: broker.clone(),
            sites: [("north".parse().unwrap(), north.clone())].into(),
            signed,
            expires,
            description: description.unwrap(),
        };
        let tree = |bytes| Tree { manifest: vec![], files: 1, bytes };
        let honest = Receipt {
            owner: owner.clone(),
            job: job.job.clone(),
            step: None,
            site: "north".parse().unwrap(),
            placement: PlacementId { ticket: Ticket::from_random([2; 16]), serial: 1 },
            tree: tree(1),
        };
        let offer = |signer, receipt: Receipt| {
            let host = authority.issue_host(signer, &["localhost"], signed, expires).unwrap();
            let part = PartOutputs {
                origin: Origin { site: honest.site.clone(), part: honest.placement.clone() },
                step: None,
                subjob: "main".parse().unwrap(),
                tree: tree(1),
                receipt: sign_receipt(&receipt, &host).unwrap(),
                kept_until: expires,
            };
            check(&part, &owner, &job, &trust)
        };

        assert_eq!(offer(&north, honest.clone()), Ok(()));
        assert_eq!(offer(&broker, honest.clone()), Err(Unproven::Signer(broker.clone())));
        for other in [
            Receipt { tree: tree(2), ..honest.clone() },
            Receipt { job: JobId::from_random([3; 16]), ..honest.clone() },
            Receipt { owner: broker.clone(), ..honest.clone() },
            Receipt { step: Some("other".into()), ..honest.clone() },
        ] {
            assert_eq!(offer(&north, other), Err(Unproven::Other));
        }
    }
}
