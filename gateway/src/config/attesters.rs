//! Whose word a site takes that a user asked for a job.

use downbeat_identity::{Attester, group_matches, same_subject, subject_matches};
use downbeat_schemas::Subject;

use crate::config::Mode;
use crate::{Config, StartError};

impl Config {
    /// `site` is the subject of our own certificate. Listing it replaces the default for it.
    pub(crate) fn all_attesters(&self, site: &Subject) -> Result<Vec<Attester>, StartError> {
        let mut attesters = self.attesters.clone();
        let is_own = |it: &Attester| same_subject(&it.subject, site);
        if let Some(idle) =
            attesters.iter().find(|it| !is_own(it) && !self.lists_broker(&it.subject))
        {
            return Err(StartError::Config(format!(
                "`[[attesters]]` has {}, which can send no jobs: add it to `brokers`",
                idle.subject
            )));
        }
        if !attesters.iter().any(is_own) {
            attesters.push(self.own_attester(site.clone())?);
        }
        Ok(attesters)
    }

    /// The daemon that faces the network holds the host's key, so whoever breaks into it can
    /// attest. Workers therefore believe it only of users who have no other way to submit:
    /// those with tokens and, if they have delegated a proxy, those of GRAM.
    fn own_attester(&self, site: Subject) -> Result<Attester, StartError> {
        Ok(match self.mode()? {
            Mode::Personal(_) => Attester::for_anybody(site),
            Mode::MultiUser(_) if self.has_gram() => Attester::for_anybody(site),
            Mode::MultiUser(_) => self.tokens.attester(site),
        })
    }

    /// Whether our own word for this user passes only because GRAM is on.
    pub(crate) fn needs_delegation(
        &self,
        site: &Subject,
        user: &Subject,
        groups: &[String],
    ) -> bool {
        let is_listed = self.attesters.iter().any(|it| same_subject(&it.subject, site));
        let tokens = self.tokens.attester(site.clone());
        let has_token = tokens.users.iter().any(|pattern| subject_matches(pattern, user))
            && groups.iter().all(|group| tokens.groups.iter().any(|it| group_matches(it, group)));
        matches!(self.mode(), Ok(Mode::MultiUser(_))) && !is_listed && !has_token
    }
}
