//! Puts a gatekeeper together, and runs it.

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use downbeat_api::{
    ApiError, ConfigFile, FerryHost, HostCredential, Hosts, Link, LinkHost, Server, ServerUrl,
    Tokens, serve_monitor,
};
use downbeat_conductor::{
    Conductor, Configured, Holdings, Oversight, PostOffice, Settings, Signals,
};
use downbeat_identity::{Credential, CredentialError, random, subject_matches};
use downbeat_schemas::agent::Contact;
use downbeat_schemas::{Span, Subject, Ticket, limits};
use downbeat_store::Store;

use crate::admission::Gate;
use crate::config::own_url;
use crate::direct::Direct;
use crate::error::cannot;
use crate::files::Porter;
use crate::gram::Door;
use crate::privilege::{Account, LauncherLine};
use crate::relay::Relay;
use crate::reload::Rules;
use crate::site::{Backlog, Site, SiteHandle, Surroundings};
use crate::worker::{Worker, Workers};
use crate::{Config, LiveConfig, StartError, agent_key, dialling};

/// A gatekeeper that was just killed takes a moment to let go of its lock.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);
const RELINK_AFTER: Duration = Duration::from_millis(250);

pub struct Gatekeeper {
    live: Arc<LiveConfig>,
    host: Arc<HostCredential>,
    launcher: Option<Arc<LauncherLine>>,
}

/// The first step of the daemon that a [`Launcher`](crate::Launcher) starts: it gives up root for good. The
/// launcher reads the host's key for it. Call it before starting any thread.
pub fn become_daemon(live: LiveConfig) -> Result<Gatekeeper, StartError> {
    let config = live.current();
    Account::for_daemon(config.multi_user()?)?.assume()?;
    let launcher = Arc::new(LauncherLine::from_stdin()?);
    let line = launcher.clone();
    let reader = move |_: &Path, key: &Path| {
        let pem = line.request_credential();
        Credential::from_pem(
            &pem.map_err(|reason| CredentialError::Read { path: key.into(), reason })?,
        )
    };
    let host = HostCredential::read_by(&config.certificate, &config.key, Box::new(reader))?;
    Ok(Gatekeeper::new(live, host, Some(launcher)))
}

impl Gatekeeper {
    /// Runs every job as this process's own account.
    pub fn personal(file: ConfigFile<Config>) -> Result<Self, StartError> {
        let config = file.current();
        let host = HostCredential::load(&config.certificate, &config.key)?;
        Ok(Self::new(LiveConfig::own(file), host, None))
    }

    fn new(live: LiveConfig, host: HostCredential, launcher: Option<Arc<LauncherLine>>) -> Self {
        Self { live: Arc::new(live), host: Arc::new(host), launcher }
    }

    /// Ends when it is told to, if the store fails for good, or if the launcher is gone.
    pub async fn serve(self) -> Result<(), StartError> {
        let Self { live, host, launcher } = self;
        let mut signals = Signals::catch().map_err(cannot("catch signals"))?;
        let config = live.current();
        let subject = host.credential().subject().clone();
        let gate = Gate::open(&config, subject.clone())?.with_launcher(launcher.clone());
        let gate = Arc::new(gate.following(live.clone()));
        // Held until the process ends, since tasks keep the port and the store past this function.
        std::mem::forget(lock_state(&config.state).await?);
        let rules = Rules { live: live.clone(), gate: gate.clone(), launcher: launcher.clone() };
        let rules = Arc::new(rules);
        let oversight = Oversight::open(rules.clone(), host.clone(), gate.ordered_bans.clone())?;
        let server = Server::bind(config.listen, host.clone(), gate.trust())?;
        // An `add-broker` could ask for no reload before the port was open.
        if let Err(why) = rules.reload() {
            tracing::warn!(why, "the old settings stay in force");
        }
        let mut server = server.with_tokens(Tokens::open(&config.tokens, &config.state)?);
        let address = server.address().map_err(cannot("find the listening port"))?;
        let socket = config.agents_socket()?;
        let agents = server.bind_socket(&socket)?;
        let store = Store::open(&config.state.join("store"), Ticket::from_random(random())).await?;

        let workers = Arc::new(match &launcher {
            Some(launcher) => Workers::launched_by(launcher.clone()),
            None => Workers::Own(Worker::new(config.clone(), gate.clone(), None)?),
        });
        let own_url = own_url(address)?;
        let contact =
            contact(&config, &host, config.node_contact.as_ref().unwrap_or(&own_url), &socket)?;
        let url = config.public_url(address, &host.credential())?;
        let port = url.port;
        let (config, gate, store) = (&config, &gate, &store);
        let porter = Porter::new(
            config.clone(),
            gate.clone(),
            store.clone(),
            host.clone(),
            url.clone(),
            launcher.clone(),
        )?;
        let (site, site_at_work) = Site::open(Surroundings {
            oversight: oversight.clone(),
            porter: porter.clone(),
            config: config.clone(),
            gate: gate.clone(),
            store: store.clone(),
            workers: workers.clone(),
            contact,
            url,
            backlog: Arc::new(Backlog::new(config.state.clone())),
            holdings: Holdings::open(store, "placed", config.quota.stored, config.state.clone())
                .await?,
        })
        .await?;
        oversight.oversee(site.clone());
        tokio::spawn(site.clone().keep_weighing_scratch(porter.clone()));
        tokio::spawn(site.clone().keep_up(live.watch()));
        let settings = own_conductor(config, gate.clone(), host.clone(), oversight)?;
        let settings = Settings { lookout: Some(site.clone().lookout(config.clone())), ..settings };
        let (conductor, desk_at_work) =
            Conductor::open(store.clone(), settings, Box::<Direct>::default()).await?;
        tokio::spawn(link_to_self(
            conductor.clone(),
            site.clone(),
            config.clone(),
            subject.clone(),
        ));
        let (near, far) = tokio::io::duplex(256 << 10);
        porter.clone().take_ferry(subject.clone(), Box::new(far), Box::pin(std::future::pending()));
        let (own, name, us) = (conductor.clone(), config.name.clone(), subject.clone());
        tokio::spawn(async move { own.ferry_for(&name, us, Box::new(near)).await });
        tokio::spawn(porter.clone().keep_sweeping());
        tokio::spawn(conductor.clone().keep_sweeping());
        if config.has_gram() {
            let door = Door {
                config: config.clone(),
                host: host.clone(),
                port,
                gate: gate.clone(),
                store: store.clone(),
                conductor: conductor.clone(),
                workers,
                rates: config.http.rates(),
                managers: Default::default(),
            };
            server = server.with_side_door(door.open().await?);
        }
        let relay = Relay::new(config.clone(), host, gate.clone(), store.clone(), site.clone());
        let hosts = Hosts { links: site, tunnels: Arc::new(relay), ferries: porter };
        tokio::spawn(agents.serve(hosts.clone()));
        let pages =
            downbeat_portal::pages(&config.portal, Arc::new(conductor.clone()), server.tokens())?;
        if let Some(address) = config.monitor {
            serve_monitor(address, Arc::new(conductor.clone())).await?;
        }
        tokio::spawn(dialling::keep_dialling(server.dialler(config.name.clone()), live.watch()));
        tokio::spawn(server.serve(
            Arc::new(conductor.clone()),
            Some(hosts),
            config.http.clone(),
            pages,
        ));
        tracing::info!(site = %config.name, %subject, %address, adapter = config.batch.name(), "gatekeeper is up");

        let launcher_gone = async {
            match &launcher {
                Some(launcher) => launcher.closed().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            error = site_at_work => Err(error.into()),
            error = desk_at_work => Err(error.into()),
            () = conductor.operate(&mut signals) => Ok(()),
            () = launcher_gone => Ok(()),
        }
    }
}

/// Two gatekeepers on one state would each believe that the machine's cores are theirs.
async fn lock_state(state: &Path) -> Result<File, StartError> {
    let failed = || cannot(format!("use {} for state", state.display()));
    // Others may pass through it, to the agents' socket.
    DirBuilder::new().recursive(true).mode(0o711).create(state).map_err(failed())?;
    let lock = File::create(state.join("lock")).map_err(failed())?;
    let began = Instant::now();
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok(lock),
            Err(TryLockError::Error(error)) => return Err(failed()(error)),
            Err(TryLockError::WouldBlock) if began.elapsed() > LOCK_PATIENCE => {
                return Err(StartError::Config(format!(
                    "another gatekeeper is using {}",
                    state.display()
                )));
            }
            Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
}

/// How agents are to reach us.
fn contact(
    config: &Config,
    credential: &HostCredential,
    url: &ServerUrl,
    socket: &Path,
) -> Result<Contact, StartError> {
    let ServerUrl { host, port } = url.clone();
    if config.is_local() {
        return Ok(Contact::Socket { path: socket.into(), address: host });
    }
    let key = agent_key::load_or_create(&config.state, credential.credential().subject())?;
    Ok(Contact::Tls { host, port, key_digest: credential.show_agents(&key)? })
}

fn own_conductor(
    config: &Config,
    gate: Arc<Gate>,
    host: Arc<HostCredential>,
    oversight: Arc<Oversight>,
) -> Result<Settings, StartError> {
    let subject = host.credential().subject().clone();
    Ok(Settings {
        oversight,
        post_office: config.mail.as_ref().map(PostOffice::open).transpose()?.map(Arc::new),
        sites: vec![(config.name.clone(), Some(subject.clone()))],
        addresses: [].into(),
        subject,
        // It cannot lose touch with its own site for long, and has nowhere else to go.
        silence: Span::from_micros(i64::MAX),
        trust: gate.trust(),
        host,
        attestation_life: config.tokens.attestation_life,
        lookout: None,
        depot: downbeat_conductor::Depot::new(&config.state, config.files.for_conductor()),
        quota: config.quota,
        state: config.state.clone(),
        doorman: Arc::new(move |user| {
            let admitted = match gate
                .config()
                .admins
                .iter()
                .any(|pattern| subject_matches(pattern, &user.subject))
            {
                true => gate.check_callers_bans(user),
                false => gate.admit_caller(user),
            };
            admitted.map_err(|why| ApiError::Forbidden(why.to_string()))
        }),
    })
}

async fn link_to_self(
    conductor: Conductor,
    site: Arc<SiteHandle>,
    config: Arc<Config>,
    subject: Subject,
) {
    loop {
        let (near, far) = tokio::io::duplex(16 << 10);
        site.clone().take_broker(subject.clone(), Link::local(far, limits::MESSAGE));
        let link = Link::local(near, limits::MESSAGE);
        let reason = conductor.follow_site(&config.name, subject.clone(), link).await;
        conductor.lose_site(&config.name, reason).await;
        tokio::time::sleep(RELINK_AFTER).await;
    }
}
