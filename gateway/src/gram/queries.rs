//! Requests to a job's contact.

use std::io;

use downbeat_api::JobApi;
use downbeat_identity::{Peer, same_subject};
use downbeat_schemas::gram::{Callback, Code, Failure, Message, Query, State};
use downbeat_schemas::{Control, Stream};
use tokio::time::timeout;

use super::connection::Connection;
use super::manager::{Commit, Manager, Record};
use super::{Door, PATIENCE, job_at, plan};
use crate::worker::errands::{Answer, Chore, Deed};

/// That one job may have at once.
const CALLBACKS: usize = 16;

impl Door {
    pub(super) async fn take_query(
        &self,
        mut connection: Connection,
        peer: Option<Peer>,
    ) -> io::Result<()> {
        let Some(peer) = peer.filter(|peer| self.conductor.admit(peer).is_ok()) else {
            return connection.refuse("403 Forbidden").await;
        };
        let manager = job_at(&connection.post.target);
        let manager = manager.and_then(|id| self.managers.lock().get(&id).cloned());
        // Another's job is no different from none.
        let Some(manager) = manager.filter(|it| it.read(|it| it.owner == peer.subject)) else {
            return connection.reply(&Message::answer(None, Some(&Code::UNKNOWN_JOB.into()))).await;
        };
        let message = Message::parse(&connection.post.body).map_err(|_| Code::BAD_MESSAGE);
        let done = match message.and_then(|message| Query::of(&message)) {
            Ok(Query::Status) => Ok(()),
            Ok(_) if peer.limited => Err(Code::AUTHENTICATION.into()),
            Ok(Query::Renew) => manager.renew(&mut connection).await,
            Ok(query) => manager.obey(query).await,
            Err(code) => Err(code.into()),
        };
        let standing = manager.read(Record::standing);
        connection.reply(&Message::answer(Some(&standing), done.err().as_ref())).await
    }
}

impl Manager {
    /// What it changes is on disk when it returns.
    async fn obey(&self, query: Query) -> Result<(), Failure> {
        let is_waiting = self.read(|it| !it.has_started);
        match query {
            Query::Suspend if is_waiting => self.control(Control::Hold).await,
            Query::Suspend => self.control(Control::Suspend).await,
            Query::Resume if is_waiting => self.control(Control::Release).await,
            Query::Resume => self.control(Control::Resume).await,
            Query::CheckSizes(sizes) => self.check_sizes(sizes).await,
            Query::StopManager => {
                self.dismiss_callbacks(Code::MANAGER_STOPPED).await;
                self.save().await
            }
            query => {
                let mut obeyed = Ok(());
                self.change(|record| obeyed = record.obey(query));
                obeyed?;
                self.save().await
            }
        }
    }

    async fn control(&self, what: Control) -> Result<(), Failure> {
        let done = self.door.conductor.control(&self.peer(), self.id.as_str(), what).await;
        done.map(drop).map_err(|_| Code::SIGNAL_FAILED.into())
    }

    async fn renew(&self, connection: &mut Connection) -> Result<(), Failure> {
        let (standing, owner) = self.read(|it| (it.standing(), it.owner.clone()));
        let exchange = async {
            connection.reply(&Message::answer(Some(&standing), None)).await?;
            connection.take_renewal().await
        };
        let proxy = timeout(PATIENCE, exchange).await.ok().and_then(Result::ok);
        let proxy =
            proxy.filter(|it| same_subject(it.subject(), &owner)).ok_or(Code::DELEGATION)?;
        self.replace_proxy(&proxy).await
    }

    async fn check_sizes(&self, sizes: [Option<u64>; 2]) -> Result<(), Failure> {
        for (stream, wanted) in [Stream::Stdout, Stream::Stderr].into_iter().zip(sizes) {
            let Some(wanted) = wanted else { continue };
            let tap = self.read(|it| it.plan.taps.iter().find(|tap| tap.stream == stream).cloned());
            let measuring = Chore::new(Deed::Measure(self.id.clone(), stream), Code::IO);
            let size = match tap {
                Some(tap) => Answer::Length(tap.sent),
                None => self.have_done(vec![measuring]).await.unwrap_or(Answer::Length(0)),
            };
            if size != Answer::Length(wanted) {
                return Err(Code::OTHER_OUTPUT_SIZE.into());
            }
        }
        Ok(())
    }
}

impl Record {
    fn obey(&mut self, query: Query) -> Result<(), Code> {
        match (query, &mut self.commit) {
            (Query::Cancel, _) => self.is_cancelled = true,
            (Query::Register(callback), _) => return self.register(callback),
            (Query::Unregister(url), _) => {
                let known = self.callbacks.iter().position(|it| it.url == url);
                self.callbacks.remove(known.ok_or(Code::NO_SUCH_CALLBACK)?);
            }
            (Query::CommitStart, Commit::Start { .. }) => {
                (self.commit, self.state) = (Commit::None, State::Pending);
            }
            (Query::CommitEnd, Commit::End { .. }) => self.commit = Commit::None,
            (Query::ExtendCommit(longer), Commit::Start { by } | Commit::End { by }) => {
                *by = *by + longer;
            }
            (Query::Redirect(rsl), _) => plan::redirect(&mut self.plan.taps, &rsl)?,
            _ => return Err(Code::UNEXPECTED_COMMIT),
        }
        Ok(())
    }

    fn register(&mut self, callback: Callback) -> Result<(), Code> {
        self.callbacks.retain(|it| it.url != callback.url);
        if self.callbacks.len() >= CALLBACKS {
            return Err(Code::CALLBACK_REFUSED);
        }
        self.callbacks.push(callback);
        Ok(())
    }
}
