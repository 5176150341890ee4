//! A worker as a process of its own.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use downbeat_api::Link;
use downbeat_schemas::Subject;

use super::Worker;
use super::pool::{LARGEST, NumberedReply, NumberedRequest};
use crate::admission::Gate;
use crate::error::cannot;
use crate::privilege::Account;
use crate::{LiveConfig, StartError};

/// Becomes `account`, and answers the daemon on standard input until it hangs up. Call it before
/// starting any thread.
pub fn serve_account(live: LiveConfig, account: &str, site: Subject) -> Result<(), StartError> {
    let config = live.current();
    Account::for_jobs(account, config.multi_user()?).map_err(StartError::Config)?.assume()?;
    let gate = Arc::new(Gate::open(&config, site)?.following(Arc::new(live)));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(cannot("start a runtime"))?.block_on(async {
        let worker = Worker::new(config, gate, Some(account.into()))?;
        let daemon = std::io::stdin().as_fd().try_clone_to_owned().map(UnixStream::from);
        let is_for_files = daemon.as_ref().is_ok_and(super::files::is_greeted);
        let daemon =
            daemon.and_then(super::pool::asynchronous).map_err(cannot("reach the daemon"))?;
        if is_for_files {
            super::files::serve(worker, daemon).await;
            return Ok(());
        }
        let worker = Arc::new(worker);
        let mut link = Link::<NumberedReply, NumberedRequest>::local(daemon, LARGEST);
        while let Some((number, request)) = link.recv().await {
            let (worker, replies) = (worker.clone(), link.sender().clone());
            tokio::spawn(async move { replies.send((number, worker.handle(request).await)) });
        }
        Ok(())
    })
}
