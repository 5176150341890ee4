//! The broker: a conductor that follows many sites, and chooses among them.

mod config;
mod dispatch;
mod site_links;

use std::sync::Arc;

pub use config::Config;
use downbeat_api::{ApiError, HostCredential, Server, Tokens};
use downbeat_conductor::{Conductor, Doorman, PostOffice, Settings};
use downbeat_identity::{Attester, SubjectList, Trust, names_user, random};
use downbeat_schemas::Ticket;
use downbeat_store::Store;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Trust(#[from] downbeat_identity::TrustError),
    #[error(transparent)]
    List(#[from] downbeat_identity::ListError),
    #[error(transparent)]
    Server(#[from] downbeat_api::StartError),
    #[error(transparent)]
    Store(#[from] downbeat_store::StoreError),
    #[error(transparent)]
    Portal(#[from] downbeat_portal::BadConfig),
    #[error(transparent)]
    Mail(#[from] downbeat_conductor::BadMailConfig),
    #[error("in `[planning]`: {0}")]
    Planning(#[from] downbeat_planner::BadConfig),
    #[error("`[planning]` names the group `{0}`; list its members under `[groups]`")]
    UnknownGroup(String),
}

/// Ends only if the store fails for good.
pub async fn serve(config: Config) -> Result<(), StartError> {
    if let Some(group) = config.unknown_group() {
        return Err(StartError::UnknownGroup(group.clone()));
    }
    let mut dispatcher = Box::new(dispatch::Planned::new(&config)?);
    let host = Arc::new(HostCredential::load(&config.certificate, &config.key)?);
    let subject = host.credential().subject().clone();
    let trust = Trust::open(&config.trust)?.with_voms(&config.vomsdir, &subject);
    let trust = Arc::new(trust.with_attesters(vec![Attester::for_anybody(subject.clone())]));
    let settings = Settings {
        subject: subject.clone(),
        sites: config
            .sites
            .iter()
            .map(|(name, site)| (name.clone(), site.subject.clone()))
            .collect(),
        addresses: config
            .sites
            .iter()
            .map(|(name, it)| (name.clone(), it.url.authority()))
            .collect(),
        silence: config.silence,
        trust: trust.clone(),
        host: host.clone(),
        attestation_life: config.tokens.attestation_life,
        lookout: None,
        depot: downbeat_conductor::Depot::new(&config.state, config.files),
        doorman: doorman(&config)?,
        admins: config.admins.clone(),
        post_office: config.mail.as_ref().map(PostOffice::open).transpose()?.map(Arc::new),
    };
    // Before the store is opened, so that a second start by mistake does not depose the first.
    let server = Server::bind(config.listen, host.clone(), trust.clone())?;
    let server = server.with_tokens(Tokens::open(&config.tokens, &config.state)?);
    let store = Store::open(&config.state.join("store"), Ticket::from_random(random())).await?;
    dispatcher.recall(&store).await?;
    let (conductor, desk_at_work) = Conductor::open(store, settings, dispatcher).await?;
    tokio::spawn(conductor.clone().keep_sweeping());
    for (name, site) in config.sites {
        tokio::spawn(site_links::keep_linked(
            conductor.clone(),
            name,
            site,
            host.clone(),
            trust.clone(),
        ));
    }
    let pages =
        downbeat_portal::pages(&config.portal, Arc::new(conductor.clone()), server.tokens())?;
    tokio::spawn(server.serve(Arc::new(conductor), None, config.http, pages));
    tracing::info!(%subject, address = %config.listen, "broker is up");
    Err(desk_at_work.await.into())
}

fn doorman(config: &Config) -> Result<Doorman, StartError> {
    let bans = config.bans.as_deref().map(SubjectList::open).transpose()?;
    let users = config.users.clone();
    Ok(Arc::new(move |caller| {
        let user = &caller.subject;
        let is_banned = |it: &&_| bans.as_ref().is_some_and(|bans| bans.contains(it));
        if let Some(banned) = caller.portal.iter().chain([user]).find(is_banned) {
            return Err(ApiError::Forbidden(format!("{banned} is banned at this broker")));
        }
        if !users.iter().any(|pattern| names_user(pattern, user, &caller.groups)) {
            return Err(ApiError::Forbidden(format!("{user} is not among this broker's `users`")));
        }
        Ok(())
    }))
}
