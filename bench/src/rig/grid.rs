//! A CA, its users, some sites and a broker, all on loopback and with default settings.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use downbeat_identity::Authority;
use downbeat_schemas::{JobStatus, Moment, Span};
use tokio::process::Command;

use super::gram5::{self, Gram5};
use super::relay::Relay;
use super::server::Server;
use super::user::Login;
use super::{Sandbox, User, free_ports, output};
use crate::{Options, Result};

pub const BROKER: &str = "broker";
const DAY: Span = Span::from_hours(24);

#[derive(Default)]
pub struct Site {
    pub name: String,
    /// Top-level keys of its configuration.
    pub keys: String,
    /// The body of `[batch]`.
    pub batch: String,
    /// With these the site is a multi-user one, and user `i` has the `i`th.
    pub accounts: Vec<String>,
    pub environment: Vec<(&'static str, String)>,
    /// Of each direction of the broker's link.
    pub delay: Option<Duration>,
    /// Its agents reach it through a relay.
    pub relays_agents: bool,
}

impl Site {
    pub fn new(name: &str, batch: &str) -> Self {
        Self { name: name.into(), batch: batch.into(), ..Self::default() }
    }

    pub fn fork(name: &str, cores: usize) -> Self {
        Self::new(name, &format!("adapter = 'fork'\ncores = {cores}\n"))
    }
}

pub struct Grid {
    /// The broker has a batch system that outlasts the sandbox, so its jobs must be withdrawn.
    pub uses_shared_system: bool,
    pub broker_environment: Vec<(&'static str, String)>,
    /// Top-level keys of the broker's configuration.
    pub broker_keys: String,
    program: PathBuf,
    authority: Authority,
    servers: BTreeMap<String, Server>,
    /// The broker's list of sites.
    listed: String,
    /// Of the sites that have a `delay`, in their order.
    pub relays: Vec<Relay>,
    /// By site.
    pub agents_relays: BTreeMap<String, Relay>,
    pub sandbox: Sandbox,
}

impl Grid {
    /// With no server yet.
    pub async fn new(options: &Options) -> Result<Self> {
        let (program, sandbox) = (options.binary()?, Sandbox::new()?);
        // For the sites: every account can run this copy, and no broker or client shares its pages.
        output(Command::new("install").arg(&program).arg(sandbox.path("downbeat"))).await?;
        // Or the first of the servers' own syncs would write it.
        fs::File::open(sandbox.path("downbeat"))?.sync_all()?;
        let authority = Authority::create(&subject("Authority").parse()?)?;
        authority.install(&sandbox.path("certificates"))?;
        let (servers, listed, relays, uses_shared_system) = Default::default();
        let (broker_environment, broker_keys, agents_relays) = Default::default();
        Ok(Self {
            uses_shared_system,
            broker_environment,
            broker_keys,
            program,
            authority,
            servers,
            listed,
            relays,
            agents_relays,
            sandbox,
        })
    }

    /// Starts these sites and then the broker, and gives its first user.
    pub async fn raise(&mut self, sites: impl IntoIterator<Item = Site>) -> Result<User> {
        for site in sites {
            self.add_site(site).await?;
        }
        let mut broker = Command::new(&self.program);
        broker.arg("broker").envs(self.broker_environment.clone());
        let config = format!("{}\n{}", self.broker_keys, self.listed);
        self.start(BROKER, broker, free_ports(1)?, &config).await?;
        self.user(0, BROKER).await
    }

    pub async fn add_site(&mut self, site: Site) -> Result {
        let Site { name, mut keys, batch, accounts, environment, delay, relays_agents } = site;
        let mut port = free_ports(1)?;
        if relays_agents {
            let relay = Relay::to(port, Duration::ZERO).await?;
            keys += &format!("\nnode_contact = '127.0.0.1:{}'", relay.port);
            self.agents_relays.insert(name.clone(), relay);
        }
        let (mode, broker) = (self.mode(&name, &accounts).await?, subject(BROKER));
        let config =
            format!("name = '{name}'\nbrokers = ['{broker}']\n{keys}\n{mode}\n[batch]\n{batch}");
        let mut gatekeeper = Command::new(self.sandbox.path("downbeat"));
        gatekeeper.arg("gatekeeper").envs(environment);
        self.start(&name, gatekeeper, port, &config).await?;
        if let Some(delay) = delay {
            port = self.relays.push_mut(Relay::to(port, delay).await?).port;
        }
        let subject = subject(&name);
        self.listed +=
            &format!("[sites.{name}]\nurl = '127.0.0.1:{port}'\nsubject = '{subject}'\n");
        Ok(())
    }

    /// A multi-user `fork` site with GRAM5's certificates and user. Gives its resource for `globusrun`.
    pub async fn add_site_like(&mut self, gram5: &Gram5, cores: usize) -> Result<String> {
        let (daemon, account) = (self.sandbox.account().await?, self.sandbox.account().await?);
        let mapping = format!("\"{}\" {account}\n", gram5::USER);
        let (gridmap, port) =
            (self.sandbox.write("gram.gridmap", &mapping, 0o644)?, free_ports(1)?);
        let [certificate, key, trust] =
            ["hostcert.pem", "hostkey.pem", "certificates"].map(|it| gram5.0.directory.join(it));
        let config = format!(
            "name = 'gram'\nlisten = '127.0.0.1:{port}'\nstate = 'gram-state'\ngram = true\n\
             certificate = {certificate:?}\nkey = {key:?}\ntrust = {trust:?}\n\
             [multi_user]\ndaemon_account = '{daemon}'\ngridmap = {gridmap:?}\n\
             [batch]\nadapter = 'fork'\ncores = {cores}\n"
        );
        let mut gatekeeper = Command::new(self.sandbox.path("downbeat"));
        gatekeeper.args(["gatekeeper", "--config"]);
        gatekeeper.arg(self.sandbox.write("gram.toml", &config, 0o644)?);
        let server = Server::start(gatekeeper, port, self.sandbox.path("gram.log")).await?;
        self.servers.insert("gram".into(), server);
        Ok(format!("localhost:{port}/jobmanager-fork"))
    }

    /// The user of this number, at a site or at the broker. The first owns the personal sites.
    pub async fn user(&self, number: usize, server: &str) -> Result<User> {
        let (login, now) = (self.login(number, server)?, Moment::now());
        if !login.proxy.exists() {
            let own = self.authority.issue_user(&user(number).parse()?, now - DAY, now + DAY)?;
            own.make_proxy(DAY / 2)?.save(&login.proxy)?;
        }
        login.connect().await.map_err(|error| {
            let log = fs::read_to_string(self.sandbox.path(server).join("log")).unwrap_or_default();
            format!("{error}; the log of {server} ends: {}", log.lines().last().unwrap_or_default())
                .into()
        })
    }

    pub fn server(&mut self, name: &str) -> Result<&mut Server> {
        Ok(self.servers.get_mut(name).ok_or("there is no such server")?)
    }

    fn login(&self, number: usize, server: &str) -> Result<Login> {
        let port = self.servers.get(server).ok_or("there is no such server")?.port;
        Ok(Login {
            program: self.program.clone(),
            home: self.sandbox.path(""),
            proxy: self.sandbox.path(&format!("proxy{number}.pem")),
            trust: self.sandbox.path("certificates"),
            url: format!("127.0.0.1:{port}").parse()?,
        })
    }

    async fn mode(&mut self, site: &str, accounts: &[String]) -> Result<String> {
        if accounts.is_empty() {
            return Ok(format!("[personal]\nowner = '{}'", user(0)));
        }
        let line = |(number, account)| format!("\"{}\" {account}\n", user(number));
        let lines: String = accounts.iter().enumerate().map(line).collect();
        let gridmap = self.sandbox.write(&format!("{site}.gridmap"), &lines, 0o644)?;
        let daemon = self.sandbox.account().await?;
        Ok(format!("[multi_user]\ndaemon_account = '{daemon}'\ngridmap = {gridmap:?}"))
    }

    async fn start(&mut self, name: &str, mut command: Command, port: u16, config: &str) -> Result {
        let (home, now) = (self.sandbox.path(name), Moment::now());
        fs::create_dir_all(&home)?;
        let subject = subject(name).parse()?;
        let host = self.authority.issue_host(&subject, &["127.0.0.1"], now - DAY, now + DAY)?;
        host.save(&home.join("host.pem"))?;
        let trust = self.sandbox.path("certificates");
        let config = format!(
            "listen = '127.0.0.1:{port}'\nstate = 'state'\ncertificate = 'host.pem'\n\
             key = 'host.pem'\ntrust = {trust:?}\n{config}"
        );
        let file = self.sandbox.write(&format!("{name}/config.toml"), &config, 0o644)?;
        command.arg("--config").arg(file);
        self.servers.insert(name.into(), Server::start(command, port, home.join("log")).await?);
        Ok(())
    }

    fn withdraw_jobs(&self) -> Result {
        let login = self.login(0, BROKER)?;
        let listing = login.command().into_std().args(["status", "--active", "--json"]).output()?;
        for job in serde_json::from_slice::<Vec<JobStatus>>(&listing.stdout)? {
            login.command().into_std().args(["cancel", job.id.as_str()]).output()?;
        }
        Ok(())
    }
}

impl Drop for Grid {
    fn drop(&mut self) {
        if self.uses_shared_system
            && let Err(error) = self.withdraw_jobs()
        {
            eprintln!("warning: a job may be left in the batch system: {error}");
        }
    }
}

fn subject(name: &str) -> String {
    format!("/O=Bench/CN={name}")
}

fn user(number: usize) -> String {
    subject(&format!("User {number}"))
}
