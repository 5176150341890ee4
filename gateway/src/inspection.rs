//! A gatekeeper's own checks, for whoever sets one up. They change nothing, and stop at no fault.

use std::path::Path;

use downbeat_api::ServerUrl;
use downbeat_identity::{Gridmap, Mapping, Pools, key_digest};
use downbeat_schemas::Subject;
use downbeat_schemas::agent::Contact;

use crate::admission::Accounts;
use crate::config::own_url;
use crate::error::cannot;
use crate::privilege::{only_root_can_change, trusted_paths};
use crate::{Account, Config, StartError, agent_key};

impl Config {
    /// What is wrong with the keys that only a gatekeeper has. `site` is its certificate's subject.
    pub fn flaws(&self, site: Option<&Subject>) -> Vec<StartError> {
        let verdicts = [
            self.check(),
            site.map_or(Ok(()), |site| self.check_brokers(site)),
            site.map_or(Ok(()), |site| self.all_attesters(site).map(drop)),
            self.multi_user().map_or(Ok(()), |rules| Accounts::open(rules).map(drop)),
            self.open_batch().map(drop),
        ];
        verdicts.into_iter().filter_map(Result::err).collect()
    }

    /// What a launcher would refuse to trust. `source` is this configuration's file.
    pub fn exposures(&self, source: &Path, program: &Path) -> Vec<StartError> {
        let Ok(rules) = self.multi_user() else { return vec![] };
        let mut paths = trusted_paths(self, rules, source, program);
        paths.extend(self.state.parent().map(Into::into));
        paths.iter().filter_map(|path| only_root_can_change(path).err()).collect()
    }

    pub fn daemon_account(&self) -> Result<Account, StartError> {
        Account::for_daemon(self.multi_user()?)
    }

    /// The error says why no job would run as `name`. It needs root.
    pub fn job_account(&self, name: &str) -> Result<Account, String> {
        let account = Account::for_jobs(name, self.multi_user().map_err(|why| why.to_string())?)?;
        account.check_unlocked_as_root().map(|()| account)
    }

    /// The accounts that the grid-mapfile leads to, or why a pool has none. `None` without the
    /// file.
    pub fn mapped_accounts(&self) -> Option<Vec<Result<String, String>>> {
        let rules = self.multi_user().ok()?;
        let accounts = |mapping| match mapping {
            Mapping::Account(name) => vec![Ok(name)],
            Mapping::Pool(pool) => match Pools::at(&rules.gridmapdir).accounts(&pool) {
                Ok(all) if !all.is_empty() => all.into_iter().map(|(name, _)| Ok(name)).collect(),
                _ => {
                    let directory = rules.gridmapdir.display();
                    vec![Err(format!("the pool .{pool} has no account in {directory}"))]
                }
            },
        };
        Some(
            Gridmap::open(&rules.gridmap).ok()?.mappings().into_iter().flat_map(accounts).collect(),
        )
    }

    /// How agents are told to reach it. It must have run once.
    pub fn agents_contact(&self) -> Result<Contact, StartError> {
        let url = self.node_contact.clone().map_or_else(|| own_url(self.listen), Ok);
        let ServerUrl { host, port } = url?;
        if self.is_local() {
            return Ok(Contact::Socket { path: self.agents_socket()?, address: host });
        }
        let digest = agent_key::load(&self.state)?.chain().first().map(|leaf| key_digest(leaf));
        let digest = digest.transpose().map_err(cannot("read the agents' key"))?;
        Ok(Contact::Tls { host, port, key_digest: digest.unwrap_or_default() })
    }
}
