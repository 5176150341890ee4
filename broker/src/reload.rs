//! What a running broker takes from its configuration file anew.

use std::sync::Arc;

use downbeat_api::{ApiError, ConfigFile, Reloadable, Reloaded};
use downbeat_conductor::{Bans, Configured, Doorman, Terms};
use downbeat_identity::{SubjectList, names_user};
use downbeat_schemas::Subject;

use crate::dispatch::Planned;
use crate::{Config, StartError};

impl Reloadable for Config {
    const LIVE: &[&str] = &["admins", "retention", "sites", "users"];

    fn vet(&self) -> Result<(), String> {
        if let Some(group) = self.unknown_group() {
            return Err(StartError::UnknownGroup(group.clone()).to_string());
        }
        Planned::new(self).map(drop).map_err(|why| StartError::from(why).to_string())
    }
}

pub(crate) struct Rules {
    pub file: ConfigFile<Config>,
    bans: Option<SubjectList>,
}

impl Rules {
    pub fn open(file: ConfigFile<Config>) -> Result<Arc<Self>, StartError> {
        let bans = file.current().bans.as_deref().map(SubjectList::open).transpose()?;
        Ok(Arc::new(Self { file, bans }))
    }

    pub fn doorman(self: Arc<Self>, ordered: Arc<Bans>) -> Doorman {
        Arc::new(move |caller| {
            let user = &caller.subject;
            let is_banned = |it: &&Subject| self.bans(it) || ordered.contains(it);
            if let Some(banned) = caller.portal.iter().chain([user]).find(is_banned) {
                return Err(ApiError::Forbidden(format!("{banned} is banned at this broker")));
            }
            if !self.file.current().users.iter().any(|it| names_user(it, user, &caller.groups)) {
                let why = format!("{user} is not among this broker's `users`");
                return Err(ApiError::Forbidden(why));
            }
            Ok(())
        })
    }
}

impl Configured for Rules {
    fn terms(&self) -> Terms {
        let config = self.file.current();
        Terms {
            admins: config.admins.clone(),
            retention: config.retention,
            audit: config.audit.clone().unwrap_or_else(|| config.state.join("audit.log")),
            certificate: config.certificate.clone(),
            trust: config.trust.clone(),
        }
    }

    fn bans(&self, subject: &Subject) -> bool {
        self.bans.as_ref().is_some_and(|bans| bans.contains(subject))
    }

    fn reload(&self) -> Result<Reloaded, String> {
        self.file.reload()
    }
}
