//! The daemon's share in moving files. It passes pieces between conductors, other sites and the
//! accounts' workers, and never opens an account's file or a job's URL itself.

mod chores;
mod pool;
mod supply;
mod visitors;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
pub(crate) use chores::Task;
use downbeat_api::{HostCredential, ServerUrl};
use downbeat_files::{Answerer, FileError, FileResult};
use downbeat_schemas::Subject;
use downbeat_store::{AttemptKey, Store};
use pool::Pool;
use serde::Deserialize;
use supply::{ForAccount, Supply};

use crate::admission::Gate;
use crate::privilege::LauncherLine;
use crate::worker::files::{AccountFiles, ToAccount, ToDaemon, Weight, greet};
use crate::worker::{PartName, Worker};
use crate::{Config, StartError};

/// Pieces that one account's worker may ask for at once.
const AT_ONCE: usize = 64;
const LONGEST_SWEEP: Duration = Duration::from_secs(600);

pub(crate) struct Porter {
    config: Arc<Config>,
    gate: Arc<Gate>,
    store: Store,
    host: Arc<HostCredential>,
    /// Where other gatekeepers reach this one.
    url: ServerUrl,
    supply: Arc<Supply>,
    accounts: Accounts,
}

enum Accounts {
    Own(Box<AccountFiles>),
    Launched(Arc<LauncherLine>, Pool<String, ToAccount>),
}

/// What is needed here of a part's stored record.
#[derive(Deserialize)]
struct Placed {
    conductor: Subject,
    key: AttemptKey,
    account: Option<String>,
}

impl Porter {
    pub fn new(
        config: Arc<Config>,
        gate: Arc<Gate>,
        store: Store,
        host: Arc<HostCredential>,
        url: ServerUrl,
        launcher: Option<Arc<LauncherLine>>,
    ) -> Result<Arc<Self>, StartError> {
        let supply = Arc::new(Supply::new(host.clone(), gate.trust()));
        let accounts = match launcher {
            Some(launcher) => Accounts::Launched(launcher, Pool::default()),
            None => Accounts::Own(Box::new(AccountFiles::new(
                Worker::new(config.clone(), gate.clone(), None)?,
                Arc::new(ForAccount(supply.clone(), None)),
            ))),
        };
        Ok(Arc::new(Self { config, gate, store, host, url, supply, accounts }))
    }

    fn is_own(&self, conductor: &Subject) -> bool {
        self.host.credential().subject() == conductor
    }

    async fn ask(&self, account: Option<&String>, request: ToAccount) -> FileResult<Bytes> {
        let (launcher, pool) = match &self.accounts {
            Accounts::Own(own) => return own.answer(request).await,
            Accounts::Launched(launcher, pool) => (launcher, pool),
        };
        let account = account.ok_or_else(|| FileError::refused("it belongs to no account"))?;
        let launch = async {
            let socket = launcher.request_worker(account).and_then(greet);
            let socket =
                socket.map_err(|it| FileError::Retry(format!("no worker starts: {it}")))?;
            let ours = Arc::new(ForAccount(self.supply.clone(), Some(account.clone())));
            Ok(downbeat_files::Ferry::open::<ToDaemon>(socket, ours, AT_ONCE))
        };
        pool.get(account, launch).await?.answer(request).await
    }

    /// For each of an account's running parts, or for none.
    pub async fn weigh(
        &self,
        account: Option<&String>,
        running: Vec<(PartName, u64)>,
    ) -> Vec<Weight> {
        let answer = self.ask(account, ToAccount::Weigh(running)).await;
        let parts = answer.and_then(|json| downbeat_files::from_json(&json));
        parts
            .inspect_err(|error| tracing::warn!(account, %error, "cannot weigh"))
            .unwrap_or_default()
    }

    /// Has each account that has had a job remove what is too old, or over its quotas.
    pub async fn keep_sweeping(self: Arc<Self>) {
        let mut rounds = downbeat_files::sweep_times(self.config.files.shortest_keep());
        loop {
            rounds.tick().await;
            let accounts = match self.accounts {
                Accounts::Own(_) => [None].into(),
                Accounts::Launched(..) => self.accounts_in_use().await,
            };
            for account in accounts {
                let swept = self.ask(account.as_ref(), ToAccount::Sweep);
                // A user who stops their worker must not keep the others' files from going.
                match tokio::time::timeout(LONGEST_SWEEP, swept).await {
                    Ok(Ok(_)) => {}
                    Ok(Err(error)) => tracing::warn!(account, %error, "cannot sweep"),
                    Err(_) => tracing::warn!(account, "a sweep takes too long"),
                }
            }
        }
    }

    async fn accounts_in_use(&self) -> BTreeSet<Option<String>> {
        let parts = self.store.a_part_of_each_owner::<Placed>().await;
        let parts = parts.inspect_err(|error| tracing::error!(%error, "cannot read the store"));
        parts.into_iter().flatten().map(|part| part.account).collect()
    }
}
