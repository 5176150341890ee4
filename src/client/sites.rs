//! Which sites a signature names.

use std::collections::{BTreeMap, BTreeSet};

use downbeat_identity::same_subject;
use downbeat_schemas::jobfile::{Draft, Profile};
use downbeat_schemas::{Description, SiteName, SiteStatus, Subject};

use crate::terminal::note;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SiteError {
    #[error("there is no site named `{wanted}`; this server has: {known}")]
    Unknown { wanted: SiteName, known: String },
    #[error("the server has not yet reached a site that `{0}` may run at; see `downbeat sites`")]
    NoneReached(String),
    #[error("the server says that `{site}` is {reported}, but your profile pins it to {pinned}")]
    NotAsPinned { site: SiteName, reported: Subject, pinned: Subject },
}

/// A server's sites, as one user trusts them.
pub struct Sites<'profile> {
    pub listed: Vec<SiteStatus>,
    pub profile: &'profile Profile,
}

impl Sites<'_> {
    /// Those that may run some part of `job`, each with the subject of its certificate.
    pub fn allowed(&self, job: &Description) -> Result<BTreeMap<SiteName, Subject>, SiteError> {
        let mut allowed = BTreeMap::new();
        for part in job.parts() {
            allowed.extend(self.allowed_for(part)?);
        }
        Ok(allowed)
    }

    fn allowed_for(&self, job: &Description) -> Result<BTreeMap<SiteName, Subject>, SiteError> {
        let mut named = job.subjobs.iter().filter_map(|part| part.site.as_ref()).chain(&job.sites);
        if let Some(wanted) = named.find(|name| !self.has(name)) {
            let known: Vec<&str> = self.listed.iter().map(|site| site.name.as_str()).collect();
            return Err(SiteError::Unknown { wanted: wanted.clone(), known: known.join(", ") });
        }
        let mut allowed = BTreeMap::new();
        for site in &self.listed {
            if job.subjobs.iter().any(|part| job.allows(part, &site.name))
                && let Some(subject) = self.subject(site)?
            {
                allowed.insert(site.name.clone(), subject);
            }
        }
        match job.subjobs.iter().find(|part| !allowed.keys().any(|site| job.allows(part, site))) {
            Some(part) => Err(SiteError::NoneReached(part.name.to_string())),
            None => Ok(allowed),
        }
    }

    /// Names under the job's own `per_site` that match no site here, and so may be misspelt.
    pub fn unused_overrides<'job>(&self, job: &'job Description) -> BTreeSet<&'job SiteName> {
        let names = job.parts().flat_map(|job| &job.subjobs).flat_map(|part| part.per_site.keys());
        let in_profile = &self.profile.defaults.per_site;
        names.filter(|name| !self.has(name) && !in_profile.contains_key(name)).collect()
    }

    /// An old script names a queue of the cluster that it was written for.
    pub fn drop_foreign_queue(&self, draft: &mut Draft) {
        let job = &mut draft.description;
        let Some(part) = job.subjobs.first().filter(|_| draft.may_drop_queue) else { return };
        let Some(queue) = &part.queue else { return };
        let may_have = |site: &SiteStatus| {
            let hardware = site.view.as_ref().and_then(|view| view.hardware.as_ref());
            hardware.is_none_or(|it| it.queues.iter().any(|known| known.name == *queue))
        };
        if !self.listed.iter().any(|site| job.allows(part, &site.name) && may_have(site)) {
            note(format!(
                "warning: the queue `{queue}` is not honoured: no site for this job has it"
            ));
            job.subjobs.iter_mut().for_each(|part| part.queue = None);
        }
    }

    fn has(&self, name: &SiteName) -> bool {
        self.listed.iter().any(|site| site.name == *name)
    }

    fn subject(&self, site: &SiteStatus) -> Result<Option<Subject>, SiteError> {
        match (site.subject.clone(), self.profile.subjects.get(&site.name).cloned()) {
            (Some(reported), Some(pinned)) if !same_subject(&reported, &pinned) => {
                Err(SiteError::NotAsPinned { site: site.name.clone(), reported, pinned })
            }
            (reported, pinned) => Ok(reported.or(pinned)),
        }
    }
}

#[cfg(test)]
mod tests {
    use downbeat_schemas::jobfile;

    use super::*;

    /// On a grid whose `west` has never been reached.
    fn allowed(job: &str, profile: &str) -> Result<String, String> {
        let site = |name: &str| SiteStatus {
            name: name.parse().unwrap(),
            subject: (name != "west").then(|| format!("/CN={name}").parse().unwrap()),
            address: None,
            unreachable: None,
            view: None,
            seen: None,
        };
        let profile = &Profile::read(profile).unwrap();
        let sites = Sites { listed: ["north", "south", "west"].map(site).into(), profile };
        let allowed =
            sites.allowed(&jobfile::read(job, profile, &crate::terminal::times::clock()).unwrap());
        allowed.map(|it| it.values().map(Subject::as_str).collect()).map_err(|it| it.to_string())
    }

    #[test]
    fn only_sites_that_can_be_used_are_signed() {
        assert_eq!(allowed("command: a", "").unwrap(), "/CN=north/CN=south");
        assert_eq!(allowed("command: a\nsite: south", "").unwrap(), "/CN=south");
        assert!(allowed("command: a\nsite: west", "").unwrap_err().contains("not yet reached"));
        assert!(allowed("command: a\nsites: [nort]", "").unwrap_err().ends_with("south, west"));
    }

    #[test]
    fn a_pin_outranks_the_server() {
        let pins = "subjects: {north: /CN=other, west: /CN=w}";
        assert!(allowed("command: a", pins).unwrap_err().contains("pins it to /CN=other"));
        assert_eq!(allowed("command: a\nsite: west", pins).unwrap(), "/CN=w");
    }
}
