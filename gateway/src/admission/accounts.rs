//! Which account a user's jobs run as, on a multi-user site.

use std::sync::Arc;

use downbeat_identity::{Gridmap, Lease, Mapping, Pools};
use downbeat_schemas::Subject;

use super::Refusal;
use super::map_program::MapProgram;
use crate::StartError;
use crate::config::MultiUser;
use crate::privilege::{Account, LauncherLine};

pub(crate) struct Accounts {
    program: Option<MapProgram>,
    /// A site with a program needs none.
    gridmap: Option<Gridmap>,
    pools: Pools,
    rules: MultiUser,
    /// Only root can lease. A worker has no line to it, and just reads the leases.
    pub launcher: Option<Arc<LauncherLine>>,
}

impl Accounts {
    pub fn open(rules: &MultiUser) -> Result<Self, StartError> {
        let (program, pools) = (MapProgram::new(&rules.map_program), Pools::at(&rules.gridmapdir));
        let has_gridmap = program.is_none() || rules.gridmap.exists();
        let gridmap = has_gridmap.then(|| Gridmap::open(&rules.gridmap)).transpose()?;
        Ok(Self { program, gridmap, pools, rules: rules.clone(), launcher: None })
    }

    /// Whether the user could have an account. Just to look at jobs, nobody uses up a pool's.
    pub fn admit(&self, user: &Subject, groups: &[String]) -> Result<(), Refusal> {
        match self.mapping(user, groups)? {
            Mapping::Account(name) => self.check_unlocked(&self.for_jobs(&name)?),
            Mapping::Pool(_) => Ok(()),
        }
    }

    pub fn of(&self, user: &Subject, groups: &[String]) -> Result<String, Refusal> {
        let mapping = self.mapping(user, groups)?;
        // Half of an account's name may be another's. Asked second, this covers what was just read.
        if self.gridmap.as_ref().is_some_and(Gridmap::may_be_cut) {
            return Err(Refusal::Doubt("the grid-mapfile is being written".into()));
        }
        match mapping {
            Mapping::Account(name) => self.for_jobs(&name),
            Mapping::Pool(pool) => self.for_jobs(&self.leased(&pool, user)?),
        }
    }

    pub fn is_changing(&self) -> bool {
        self.gridmap.as_ref().is_some_and(Gridmap::is_changing)
    }

    fn mapping(&self, user: &Subject, groups: &[String]) -> Result<Mapping, Refusal> {
        let said = self.program.as_ref().map_or(Ok(None), |program| program.ask(user, groups));
        match (said.map_err(Refusal::Account)?, &self.gridmap) {
            (Some(mapping), _) => Ok(mapping),
            (None, Some(gridmap)) => Ok(gridmap.mapping(user, groups)?),
            (None, None) => Err(Refusal::Account(format!("{user} has no account at this site"))),
        }
    }

    pub fn check_unlocked(&self, name: &str) -> Result<(), Refusal> {
        let account = Account::for_jobs(name, &self.rules);
        account.and_then(|it| it.check_shell()).map_err(Refusal::Account)?;
        // Without a line to the launcher, only the shell can be seen.
        let Some(launcher) = &self.launcher else { return Ok(()) };
        launcher.request_lock_check(name).map_err(Refusal::Doubt)?.map_err(Refusal::Account)
    }

    fn leased(&self, pool: &str, user: &Subject) -> Result<String, Refusal> {
        let lease = Lease::new(pool, user);
        let found = match (self.pools.find(&lease), &self.launcher) {
            (Ok(None), Some(launcher)) => {
                let silent = |why| Refusal::Doubt(format!("the launcher does not answer: {why}"));
                launcher.request_lease(&lease).map_err(silent)?;
                self.pools.find(&lease)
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
