//! A signed job that a server hands back. To sign it again unchecked would be to sign anything.

use downbeat_identity::{Rejection, Signed, Trust, recheck_as_signed};
use downbeat_schemas::{Envelope, JobId, Mandate, Subject};

pub struct Expected<'a> {
    pub owner: &'a Subject,
    pub server: &'a Subject,
    pub job: &'a JobId,
    pub revision: u32,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum WrongCopy {
    #[error(transparent)]
    Invalid(#[from] Rejection),
    #[error("it is signed by {0}")]
    Owner(Subject),
    #[error("it is signed for the server {0}")]
    Server(Subject),
    #[error("it is job {0}")]
    Job(JobId),
    #[error("it is the earlier revision {0}")]
    Revision(u32),
}

impl Expected<'_> {
    /// The signature may have lapsed since it was made.
    pub fn check(&self, envelope: &Envelope, trust: &Trust) -> Result<Mandate, WrongCopy> {
        let Signed { owner, mandate, .. } = recheck_as_signed(envelope, trust)?;
        if owner != *self.owner {
            Err(WrongCopy::Owner(owner))
        } else if mandate.server != *self.server {
            Err(WrongCopy::Server(mandate.server))
        } else if mandate.job != *self.job {
            Err(WrongCopy::Job(mandate.job))
        } else if mandate.revision < self.revision {
            Err(WrongCopy::Revision(mandate.revision))
        } else {
            Ok(mandate)
        }
    }
}

#[cfg(test)]
mod tests {
    use downbeat_identity::{Authority, sign};
    use downbeat_schemas::jobfile::{self, Profile};
    use downbeat_schemas::{Moment, Span};

    use super::*;

    #[test]
    fn only_the_users_own_copy_passes_even_after_it_has_lapsed() {
        let [ca, user, server, other] =
            ["ca", "user", "server", "other"].map(|cn| format!("/O=Grid/CN={cn}").parse().unwrap());
        let (authority, directory) =
            (Authority::create(&ca).unwrap(), tempfile::tempdir().unwrap());
        authority.install(directory.path()).unwrap();
        let trust = Trust::open(directory.path()).unwrap();
        let [signed, expires] = [3, 2].map(|hours| Moment::now() - Span::from_hours(hours));
        let [job, another] = [1, 2].map(|byte| JobId::from_random([byte; 16]));
        let mandate = Mandate {
            job: job.clone(),
            revision: 2,
            step: None,
            attestation: None,
            server: server.clone(),
            sites: [].into(),
            signed,
            expires,
            description: jobfile::read(
                "command: a",
                &Profile::default(),
                &crate::terminal::times::clock(),
            )
            .unwrap(),
        };
        let credential =
            authority.issue_user(&user, signed - Span::from_hours(1), expires).unwrap();
        let envelope = sign(&mandate, &credential).unwrap();

        let right = Expected { owner: &user, server: &server, job: &job, revision: 2 };
        assert_eq!(right.check(&envelope, &trust), Ok(mandate));
        for (expected, why) in [
            (Expected { owner: &other, ..right }, WrongCopy::Owner(user.clone())),
            (Expected { server: &other, ..right }, WrongCopy::Server(server.clone())),
            (Expected { job: &another, ..right }, WrongCopy::Job(job.clone())),
            (Expected { revision: 3, ..right }, WrongCopy::Revision(2)),
        ] {
            assert_eq!(expected.check(&envelope, &trust), Err(why));
        }
        let unsigned = Envelope::new(envelope.as_str().trim_end_matches(|c| c != '.'));
        assert!(matches!(right.check(&unsigned, &trust), Err(WrongCopy::Invalid(_))));
    }
}
