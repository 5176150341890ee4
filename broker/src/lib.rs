//! The broker: a conductor that follows many sites, and chooses among them.

mod config;
mod dispatch;
mod office;
mod reload;
mod site_links;
mod site_path;
mod storage;

use std::sync::Arc;

pub use config::Config;
use downbeat_api::{ConfigFile, HostCredential, Server, Tokens, serve_monitor};
use downbeat_conductor::{Bans, Conductor, Oversight, PostOffice, Settings, Signals};
use downbeat_identity::{Attester, Trust};
use office::Office;
use site_links::SiteLinks;
pub use storage::StoreConfig;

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
    #[error(transparent)]
    Audit(#[from] downbeat_conductor::UnusableLog),
    #[error("cannot catch signals: {0}")]
    Signals(std::io::Error),
    #[error(transparent)]
    Files(#[from] downbeat_files::FileError),
    #[error("in `[store]`: {0}")]
    Storage(String),
    /// It should start again, to stand by.
    #[error("this broker no longer plans: {0}")]
    OutOfOffice(downbeat_store::StoreError),
    #[error("in `[planning]`: {0}")]
    Planning(#[from] downbeat_planner::BadConfig),
    #[error("`[planning]` names the group `{0}`; list its members under `[groups]`")]
    UnknownGroup(String),
}

/// Ends when it is told to, or if the store fails for good.
pub async fn serve(file: ConfigFile<Config>) -> Result<(), StartError> {
    let mut signals = Signals::catch().map_err(StartError::Signals)?;
    let config = Config::clone(&file.current());
    if let Some(group) = config.unknown_group() {
        return Err(StartError::UnknownGroup(group.clone()));
    }
    let mut dispatcher = Box::new(dispatch::Planned::new(&config)?);
    let host = Arc::new(HostCredential::load(&config.certificate, &config.key)?);
    let subject = host.credential().subject().clone();
    let trust = Trust::open(&config.trust)?.with_voms(&config.vomsdir, &subject);
    let trust = Arc::new(trust.with_attesters(vec![Attester::for_anybody(subject.clone())]));
    let (rules, bans) = (reload::Rules::open(file)?, Arc::<Bans>::default());
    let mut settings = Settings {
        subject: subject.clone(),
        sites: vec![],
        addresses: [].into(),
        silence: config.silence,
        trust: trust.clone(),
        host: host.clone(),
        attestation_life: config.tokens.attestation_life,
        lookout: None,
        depot: downbeat_conductor::Depot::within(&config.store.files(&config.state)?, config.files),
        quota: config.quota,
        state: config.state.clone(),
        doorman: rules.clone().doorman(bans.clone()),
        oversight: Oversight::open(rules.clone(), host.clone(), bans)?,
        post_office: config.mail.as_ref().map(PostOffice::open).transpose()?.map(Arc::new),
    };
    // Before the store is opened, so that a second start by mistake does not depose the first.
    let server = Server::bind(config.listen, host.clone(), trust.clone())?;
    let server = server.with_tokens(Tokens::open(&config.tokens, &config.state)?);
    let office = tokio::select! {
        office = Office::take(&config, &subject, &server) => office?,
        () = settings.oversight.attend(&mut signals), if config.store.database.is_some() => return Ok(()),
    };
    // An `add-site` could ask for no reload here while this broker was starting, or standing by.
    if let Err(why) = rules.file.reload() {
        tracing::warn!(why, "the old settings stay in force");
    }
    let sites = &rules.file.current().sites;
    for (name, site) in sites {
        settings.sites.push((name.clone(), site.subject.clone()));
        settings.addresses.extend(site.address().map(|address| (name.clone(), address)));
    }
    let store = office.store.clone();
    let planning = async {
        dispatcher.recall(&store).await?;
        let (conductor, desk_at_work) = Conductor::open(store, settings, dispatcher).await?;
        tokio::spawn(conductor.clone().keep_sweeping());
        let links = SiteLinks::open(conductor.clone(), sites, host, trust);
        let server = server.with_parking(links.parking.clone());
        tokio::spawn(links.follow(rules.file.watch()));
        let pages =
            downbeat_portal::pages(&config.portal, Arc::new(conductor.clone()), server.tokens())?;
        if let Some(address) = config.monitor {
            serve_monitor(address, Arc::new(conductor.clone())).await?;
        }
        tokio::spawn(server.serve(Arc::new(conductor.clone()), None, config.http, pages));
        tracing::info!(%subject, address = %config.listen, "broker is up");
        tokio::select! {
            error = desk_at_work => Err(error.into()),
            () = conductor.operate(&mut signals) => Ok(()),
        }
    };
    office.during(planning).await
}
