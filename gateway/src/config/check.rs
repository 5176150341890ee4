//! What a gatekeeper refuses to start with.

use std::path::Path;
use std::sync::Arc;

use downbeat_identity::is_group;
use downbeat_schemas::Subject;
use downbeat_site_adapters::Adapter;

use super::{Config, Disclose};
use crate::StartError;

impl Config {
    /// Finds what would otherwise go wrong in silence.
    pub fn check(&self) -> Result<(), StartError> {
        let governs = |index: usize| {
            self.brokers.iter().any(|it| self.rule_for(it, &[]).is_some_and(|(at, _)| at == index))
        };
        let default = self.disclose.iter().position(Disclose::is_default);
        let mut rules = self.disclose.iter().enumerate();
        let is_idle = |(at, rule): &(usize, &Disclose)| match is_group(&rule.to) {
            true => default.is_some_and(|default| default < *at),
            false => Some(*at) != default && !governs(*at),
        };
        if let Some((_, idle)) = rules.find(is_idle) {
            return Err(StartError::Config(format!(
                "`[[disclose]]` to {:?} applies to none of `brokers`: correct it, remove it, or \
                 put it before a wider rule",
                idle.to
            )));
        }
        if let Some(broker) = self.dial.keys().find(|it| !self.lists_broker(it)) {
            let why = format!("`[dial]` has {broker}, which can send no jobs: add it to `brokers`");
            return Err(StartError::Config(why));
        }
        if let Some(commands) = &self.commands {
            commands.check().map_err(StartError::Config)?;
            if self.has_gram() {
                let why = "`[commands]` needs `gram = false`: GRAM clients can write any file of \
                           their account's, such as a login script";
                return Err(StartError::Config(why.into()));
            }
        }
        let program = self.multi_user.as_ref().and_then(|rules| rules.map_program.first());
        if let Some(program) = program.filter(|it| !it.starts_with('/') || !Path::new(it).is_file())
        {
            let why =
                format!("`map_program` starts with a program's absolute path, not {program:?}");
            return Err(StartError::Config(why));
        }
        let is_shared = |jobs: &String| !jobs.starts_with("~/") && !jobs.contains("{account}");
        if self.is_multi_user()? && self.jobs.as_ref().is_some_and(is_shared) {
            return Err(StartError::Config(
                "`jobs` is private to each account: start it with `~/`, or put `{account}` in it"
                    .into(),
            ));
        }
        Ok(())
    }

    /// Such a broker and the site's own conductor would keep taking each other's link.
    pub fn check_brokers(&self, site: &Subject) -> Result<(), StartError> {
        match self.lists_broker(site) {
            true => Err(StartError::Config(format!(
                "`brokers` has the gatekeeper's own subject, {site}: give the broker a \
                 certificate with another subject"
            ))),
            false => Ok(()),
        }
    }

    /// Refuses a batch system that cannot do what the site promises.
    pub(crate) fn open_batch(&self) -> Result<Arc<dyn Adapter>, StartError> {
        let adapter = self.batch.open()?;
        if self.reservations.is_some() && !self.is_local() && !adapter.can_reserve() {
            let why = format!("`[reservations]`: {} has none; remove the table", self.batch.name());
            return Err(StartError::Config(why));
        }
        Ok(adapter)
    }
}
