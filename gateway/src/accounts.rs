//! Which account a user's jobs run as, on a multi-user site.

use std::sync::Arc;

use downbeat_identity::{Gridmap, Lease, Mapping, Pools};
use downbeat_schemas::Subject;

use crate::StartError;
use crate::admission::Refusal;
use crate::config::MultiUser;
use crate::privilege::{Account, LauncherLine};

pub(crate) struct Accounts {
    gridmap: Gridmap,
    pools: Pools,
    rules: MultiUser,
    /// Only root can lease. A worker has no line to it, and just reads the leases.
    pub launcher: Option<Arc<LauncherLine>>,
}

impl Accounts {
    pub fn open(rules: &MultiUser) -> Result<Self, StartError> {
        let (gridmap, pools) = (Gridmap::open(&rules.gridmap)?, Pools::at(&rules.gridmapdir));
        Ok(Self { gridmap, pools, rules: rules.clone(), launcher: None })
    }

    /// Whether the user could have an account. Just to look at jobs, nobody uses up a pool's.
    pub fn admit(&self, user: &Subject, groups: &[String]) -> Result<(), Refusal> {
        match self.gridmap.mapping(user, groups)? {
            Mapping::Account(name) => self.for_jobs(&name).map(drop),
            Mapping::Pool(_) => Ok(()),
        }
    }

    pub fn of(&self, user: &Subject, groups: &[String]) -> Result<String, Refusal> {
        match self.gridmap.mapping(user, groups)? {
            Mapping::Account(name) => self.for_jobs(&name),
            Mapping::Pool(pool) => self.for_jobs(&self.leased(&pool, user)?),
        }
    }

    fn leased(&self, pool: &str, user: &Subject) -> Result<String, Refusal> {
        let lease = Lease::new(pool, user);
        let found = match (self.pools.find(&lease), &self.launcher) {
            (Ok(None), Some(launcher)) => {
                launcher.request_lease(&lease).and_then(|()| self.pools.find(&lease))
            }
            (found, _) => found,
        };
        let directory = self.rules.gridmapdir.display();
        let found = found.map_err(|why| format!("cannot lease an account in {directory}: {why}"));
        let full = || format!("the pool .{pool} has no free account; ask the site to add some");
        found.and_then(|account| account.ok_or_else(full)).map_err(Refusal::Account)
    }

    fn for_jobs(&self, name: &str) -> Result<String, Refusal> {
        Ok(Account::for_jobs(name, &self.rules).map_err(Refusal::Account)?.name().into())
    }
}
