//! What is kept in memory of what owners have signed. Jobs that are alike share it.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use downbeat_identity::sha256;
use downbeat_schemas::{
    Command, Description, Envelope, Interner, Mandate, Moment, SiteName, Subject, Unreadable,
};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

/// Lists of sites that are known by their text.
const SPELLINGS: usize = 64;

type Allowed = BTreeMap<SiteName, Subject>;

pub struct Signed {
    pub description: Arc<Outline>,
    pub sites: Arc<Allowed>,
    pub expires: Moment,
    /// Only a step of a workflow has these.
    pub leanings: Option<Box<Leanings>>,
}

/// What draws a step to one site more than to another.
#[derive(Default)]
pub struct Leanings {
    /// Where its workflow's plan wants it.
    pub planned: Option<SiteName>,
    /// The bytes that it reads of earlier steps' files, and where those were made.
    pub passed: Vec<(SiteName, u64)>,
}

impl Signed {
    /// Other work, under the same signature.
    pub(crate) fn like(other: &Self, description: Description) -> Self {
        let description = Arc::new(Outline::of(description));
        Self { description, sites: other.sites.clone(), expires: other.expires, leanings: None }
    }
}

/// A description with no name, labels, command, environment, set-up or directory. The job has the
/// first two, and sites read the others from the envelope. That of a parent is left whole.
pub struct Outline {
    digest: [u8; 32],
    description: Description,
}

impl Outline {
    fn of(mut description: Description) -> Self {
        if !description.delegates() {
            (description.name, description.labels) = Default::default();
            for subjob in &mut description.subjobs {
                subjob.command = Command::Program(vec![]);
                (subjob.env, subjob.setup, subjob.directory) = Default::default();
            }
        }
        description.subjobs.shrink_to_fit();
        let text = serde_json::to_vec(&description).expect("all its map keys are strings");
        Self { digest: sha256(&text), description }
    }
}

impl Deref for Outline {
    type Target = Description;

    fn deref(&self) -> &Description {
        &self.description
    }
}

impl PartialEq for Outline {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl Eq for Outline {}

impl PartialOrd for Outline {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Outline {
    fn cmp(&self, other: &Self) -> Ordering {
        self.digest.cmp(&other.digest)
    }
}

#[derive(Default)]
pub(crate) struct Commons {
    outlines: Interner<Outline>,
    site_lists: Interner<Allowed>,
    /// Comparing a long text is much quicker than hashing it.
    spellings: BTreeMap<Box<str>, Arc<Allowed>>,
}

/// A stored mandate, with its list of sites left unread: on a large grid that is most of the work.
#[derive(Deserialize)]
struct Skimmed<'a> {
    #[serde(borrow)]
    sites: &'a RawValue,
    expires: Moment,
    description: Description,
    step: Option<IgnoredAny>,
}

impl Commons {
    pub fn keep(&mut self, mandate: &Mandate) -> Signed {
        let sites = self.site_lists.find(&mandate.sites);
        Signed {
            description: self.outline(mandate.description.clone()),
            sites: sites.unwrap_or_else(|| self.site_lists.share(Arc::new(mandate.sites.clone()))),
            expires: mandate.expires,
            leanings: mandate.step.as_ref().map(|_| Box::default()),
        }
    }

    /// For a stored job, which goes by its `planned` description if it has one.
    pub fn recall(
        &mut self,
        envelope: &Envelope,
        planned: Option<&Description>,
    ) -> Result<Signed, Unreadable> {
        let signed = match self.skim(envelope) {
            Some(signed) => signed,
            None => self.keep(&envelope.unverified_mandate()?),
        };
        let description = planned.map_or(signed.description, |it| self.outline(it.clone()));
        Ok(Signed { description, ..signed })
    }

    /// `None` for a workflow or one of its steps, whose payload has another form.
    fn skim(&mut self, envelope: &Envelope) -> Option<Signed> {
        let (payload, _signature) = envelope.as_str().split_once('.')?.1.rsplit_once('.')?;
        let payload = BASE64_URL_SAFE_NO_PAD.decode(payload).ok()?;
        let Skimmed { sites, expires, description, step } =
            serde_json::from_slice(&payload).ok()?;
        let sites = match self.spellings.get(sites.get()) {
            Some(known) => known.clone(),
            None => {
                let read = self.site_lists.share(Arc::new(serde_json::from_str(sites.get()).ok()?));
                if self.spellings.len() == SPELLINGS {
                    self.spellings.clear();
                }
                self.spellings.insert(sites.get().into(), read.clone());
                read
            }
        };
        let leanings = step.map(|_| Box::default());
        Some(Signed { description: self.outline(description), sites, expires, leanings })
    }

    fn outline(&mut self, description: Description) -> Arc<Outline> {
        let outline = Arc::new(Outline::of(description));
        // A parent's may be very large, and should go as soon as the parent does.
        if outline.delegates() { outline } else { self.outlines.share(outline) }
    }
}

#[cfg(test)]
mod tests {
    use downbeat_schemas::JobId;
    use downbeat_schemas::jobfile::{self, Clock, Profile};

    use super::*;

    fn mandate(job: &str) -> Mandate {
        let clock = Clock::utc(Moment::EPOCH);
        Mandate {
            job: JobId::from_random([1; 16]),
            revision: 1,
            attestation: None,
            server: "/CN=broker".parse().unwrap(),
            sites: [("north".parse().unwrap(), "/CN=north".parse().unwrap())].into(),
            signed: Moment::EPOCH,
            expires: Moment::from_secs(60),
            description: jobfile::read(job, &Profile::default(), &clock).unwrap(),
            step: None,
        }
    }

    #[test]
    fn jobs_share_what_places_them_also_after_a_restart() {
        let mut commons = Commons::default();
        let first = commons.keep(&mandate("{name: a, command: one, env: {N: '1'}, cores: 2}"));
        let payload = serde_json::to_vec(&mandate("{name: b, command: two, cores: 2}")).unwrap();
        let stored = Envelope::new(format!("h.{}.s", BASE64_URL_SAFE_NO_PAD.encode(payload)));
        let second = commons.skim(&stored).unwrap();
        assert!(Arc::ptr_eq(&first.description, &second.description));
        assert!(Arc::ptr_eq(&first.sites, &second.sites) && first.expires == second.expires);
        assert_eq!(
            commons.keep(&mandate("{command: one, cores: 3}")).description.subjobs[0].cores,
            3
        );
    }
}
