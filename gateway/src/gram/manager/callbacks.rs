//! Telling clients of a job's states.

use downbeat_schemas::gram::{Callback, Code, Failure, Message, Standing, State};
use downbeat_schemas::{Moment, Span};
use futures_util::future::join_all;
use tokio::time::sleep;

use super::{Manager, Record};
use crate::worker::errands::{Chore, Deed};

/// Clients hear this long before the proxy expires, since nothing can reach them afterwards.
const LAST_CALL: Span = Span::from_secs(30);

impl Manager {
    pub(super) async fn enter(&self, state: State) {
        if self.read(|it| it.state != state) {
            self.change(|record| record.state = state);
        }
        self.announce().await;
    }

    pub(super) async fn announce(&self) {
        let (standing, told, callbacks) =
            self.read(|Record { end, state, told, callbacks, .. }| {
                (end.clone().unwrap_or((*state).into()), *told, callbacks.clone())
            });
        if told != Some(standing.state) {
            self.call(callbacks, &standing).await;
            self.change(|record| record.told = Some(standing.state));
        }
    }

    /// As GRAM5's job manager does when it leaves. The job goes on.
    pub async fn dismiss_callbacks(&self, why: Code) {
        let mut callbacks = vec![];
        self.change(|record| callbacks = std::mem::take(&mut record.callbacks));
        self.call(callbacks, &Failure::from(why).into()).await;
    }

    pub(super) async fn watch_proxy(&self) {
        loop {
            let expires = self.read(|it| it.proxy_expires);
            let last_call = async {
                sleep((expires - LAST_CALL - Moment::now()).duration()).await;
                self.dismiss_callbacks(Code::PROXY_EXPIRED).await;
                std::future::pending().await
            };
            tokio::select! {
                () = last_call => {}
                () = self.until(|it| it.proxy_expires != expires) => {}
            }
        }
    }

    async fn call(&self, callbacks: Vec<Callback>, standing: &Standing) {
        let message = self.read(|it| Message::callback(&it.contact, standing).to_string());
        let call = async |Callback { url, .. }| {
            let chores = vec![Chore::new(Deed::Call { url, message: message.clone() }, Code::IO)];
            // A client that misses the end waits for ever.
            let called = match standing.state {
                State::Done | State::Failed => self.insist(chores).await,
                _ => self.have_done(chores).await,
            };
            if let Err(Failure { detail, .. }) = called {
                tracing::debug!(job = %self.id, detail, "a GRAM callback failed");
            }
        };
        let mut calls = vec![];
        for callback in callbacks {
            if callback.wants(standing.state) {
                calls.push(call(callback));
            }
        }
        join_all(calls).await;
    }
}
