//! Requests to the gatekeeper itself: ping, version and submit.

use std::io;
use std::net::Ipv6Addr;
use std::sync::Arc;

use downbeat_api::{JobApi, Unsigned};
use downbeat_identity::{Credential, Peer, Rejection, random, same_subject};
use downbeat_schemas::gram::{Callback, Code, Failure, Message};
use downbeat_schemas::{JobId, Moment};
use url::Url;

use super::connection::Connection;
use super::manager::{Manager, Record, refusal};
use super::plan::{Plan, Setting, Work};
use super::{CONTACTS, Door};
use crate::worker::errands::{Answer, Chore, Errand, Home};

const SERVICE: &str = "jobmanager";

/// Somebody who may submit here.
struct User {
    peer: Peer,
    account: Option<String>,
    home: Home,
}

impl Door {
    pub(super) async fn take_request(
        self: &Arc<Self>,
        mut connection: Connection,
        peer: Result<Peer, Rejection>,
    ) -> io::Result<()> {
        let target = connection.post.target.trim_start_matches('/').to_owned();
        let service = target.strip_prefix("ping/");
        let (is_ping, service) = (service.is_some(), service.unwrap_or(&target));
        let (service, login) =
            service.split_once('@').map_or((service, None), |(a, b)| (a, Some(b)));
        let Ok(message) = Message::parse(&connection.post.body) else {
            return connection.refuse("400 Bad Request").await;
        };
        let rsl = message.get("rsl").filter(|_| !is_ping);
        let user = match self.admit(peer, login).await {
            Ok(user) => user,
            Err(failure) => {
                tracing::info!(reason = failure.detail, "refused a GRAM client");
                // Only the answer to a submission can say why.
                return match rsl {
                    Some(_) => connection.reply(&Message::receipt(None, Some(&failure))).await,
                    None => connection.refuse("403 Forbidden").await,
                };
            }
        };
        if service != SERVICE && service != format!("{SERVICE}-{}", self.config.batch.name()) {
            return connection.refuse("404 Not Found").await;
        }
        let Some(rsl) = rsl else {
            return match is_ping || message.get("command") == Some("version") {
                true => connection.reply(&Message::versioned().with("status", 0).signed()).await,
                false => connection.refuse("400 Bad Request").await,
            };
        };
        let proxy = connection.delegated.take();
        match self.submit(user, proxy, &connection.post.host, &message, rsl).await {
            Err(failure) => connection.reply(&Message::receipt(None, Some(&failure))).await,
            Ok(manager) => {
                // No callback may come before the receipt.
                let replied = connection.reply(&manager.receipt()).await;
                tokio::spawn(manager.run());
                replied
            }
        }
    }

    async fn admit(
        &self,
        peer: Result<Peer, Rejection>,
        login: Option<&str>,
    ) -> Result<User, Failure> {
        let peer = peer.map_err(|why| Code::AUTHENTICATION.because(why))?;
        if peer.limited {
            let why = Rejection::LimitedProxy { subject: peer.subject };
            return Err(Code::AUTHENTICATION.because(why));
        }
        self.rates.count(&peer.subject).map_err(|why| Code::UNREACHABLE.because(why))?;
        let account = self.gate.admit_user(&peer.subject, &peer.groups);
        let account = account.map_err(|why| Code::AUTHENTICATION.because(why))?;
        let Answer::Home(home) = self.send(account.as_deref(), Errand::Survey).await? else {
            return Err(Code::IO.into());
        };
        if login.is_some_and(|wanted| wanted != home.login) {
            return Err(Code::AUTHENTICATION.into());
        }
        Ok(User { peer, account, home })
    }

    /// Returns once the job and its proxy are on disk.
    async fn submit(
        self: &Arc<Self>,
        User { peer, account, home }: User,
        proxy: Option<Credential>,
        dialled: &str,
        message: &Message,
        rsl: &str,
    ) -> Result<Arc<Manager>, Failure> {
        message.check_version()?;
        let proxy = proxy.filter(|it| same_subject(it.subject(), &peer.subject));
        let proxy = proxy.ok_or(Code::DELEGATION)?;
        let (id, host) = (JobId::made_at(Moment::now(), random()), self.host.credential());
        let dialled = dialled_name(dialled).ok_or(Code::BAD_MESSAGE)?;
        let certified = certified_name(&host, &dialled);
        // With this suffix a client expects the host's certificate, and not its own.
        let contact = format!("https://{dialled}:{}{CONTACTS}{id}/:{certified}", self.port);
        let setting = Setting {
            id: &id,
            contact: &contact,
            owner: &peer.subject,
            home: &home,
            gatekeeper: (&dialled, self.port, host.subject()),
            trust: &self.config.trust,
        };
        let mut plan = Plan::of(rsl, &setting)?;
        if plan.is_dry_run {
            if let Work::Run(description) = plan.work {
                let rehearsal = self.conductor.rehearse(&peer, Unsigned::new(id, *description));
                rehearsal.await.map_err(|why| refusal(why.to_string()))?;
            }
            return Err(Code::DRY_RUN.into());
        }
        let mut chores = vec![Chore::keep(&proxy)?];
        chores.append(&mut plan.at_once);
        let mut record = Record::new(id, contact, peer, account, plan);
        (record.callbacks, record.proxy_expires) =
            (Callback::of(message).into_iter().collect(), proxy.expires());
        let manager = Manager::enlist(self, record);
        // The record comes first, so that no crash can leave a proxy that nobody knows of.
        let settled = async {
            manager.save().await?;
            manager.have_done(chores).await
        };
        if let Err(failure) = settled.await {
            manager.abandon().await;
            return Err(failure);
        }
        Ok(manager)
    }
}

/// Our name as the client dialled it.
fn dialled_name(header: &str) -> Option<String> {
    let bracketed = header.parse::<Ipv6Addr>().map(|address| format!("[{address}]"));
    let url = Url::parse(&format!("https://{}", bracketed.as_deref().unwrap_or(header))).ok()?;
    url.host_str().map(Into::into)
}

/// A name for our certificate that Globus will match. It matches no address.
fn certified_name(host: &Credential, dialled: &str) -> String {
    let alternatives = host.chain().first().and_then(|leaf| leaf.subject_alt_names());
    let names = Vec::from_iter(alternatives.iter().flatten().filter_map(|name| name.dnsname()));
    let common = host.subject().as_str().rsplit(['/', '=']).next();
    if names.contains(&dialled) || (names.is_empty() && common == Some(dialled)) {
        return format!("host@{dialled}");
    }
    // A subject is the last resort, since its spaces would trip up scripts.
    let plain = names.iter().find(|name| !name.starts_with('*'));
    plain.map_or_else(|| host.subject().to_string(), |name| format!("host@{name}"))
}
