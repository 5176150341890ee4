//! Dials the brokers that `[dial]` lists, as that changes.

use std::sync::Arc;

use downbeat_api::Dialler;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::Config;

/// A change costs only the spare connections. Those that a broker uses stay as they are.
pub(crate) async fn keep_dialling(dialler: Dialler, mut config: watch::Receiver<Arc<Config>>) {
    loop {
        let (brokers, mut calls) = (config.borrow_and_update().dial.clone(), JoinSet::new());
        for (broker, addresses) in brokers.clone() {
            calls.spawn(dialler.clone().keep_dialling(broker, addresses));
        }
        if config.wait_for(|now| now.dial != brokers).await.is_err() {
            return;
        }
    }
}
