//! A CA, a broker, its sites and a user.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::ops::Index;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use downbeat_identity::{Authority, Credential};
use downbeat_schemas::{JobState, Moment, SiteStatus, Span, Subject, Ticket};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::accounts::Account;
use super::namespaces::Host;
use super::server::Server;
use super::user::Finished;
use super::{BROKER, Gate, SECOND_BROKER, Site, Trace, User, block_on, eventually, processes};

const DAY: Span = Span::from_hours(24);
const LOG_LINES: usize = 60;

/// A job with one process at each site of [`Grid::compass`].
pub fn on_compass(command: &str) -> Value {
    json!({"command": command, "subjobs": [{"site": "north"}, {"site": "south"}, {"site": "west"}]})
}

/// `grid["north"]` and `grid[BROKER]` are its servers.
pub struct Grid {
    /// The owner of personal sites. It talks to the broker.
    pub user: User,
    pub directory: PathBuf,
    pub authority: Authority,
    servers: BTreeMap<String, Server>,
    accounts: Vec<Account>,
    sandbox: TempDir,
}

impl Grid {
    /// With personal gatekeepers.
    pub fn of(sites: impl IntoIterator<Item = Site>) -> Self {
        let mut grid = Self::empty();
        grid.raise(sites, &format!("[personal]\nowner = '{}'", Self::subject("User")));
        grid
    }

    /// `grid[SECOND_BROKER]` has the same sites as the first.
    pub fn with_two_brokers(sites: impl IntoIterator<Item = Site>) -> Self {
        let mut grid = Self::of(sites.into_iter().map(|site| site.also_for(&[SECOND_BROKER])));
        let first = fs::read_to_string(grid[BROKER].config_file()).unwrap();
        grid.found(SECOND_BROKER, &first[first.find("[sites.").unwrap()..], None);
        let client = block_on(grid.user.at(&grid[SECOND_BROKER]).connect()).unwrap();
        eventually("it has reached the sites", || {
            block_on(client.sites()).unwrap().iter().all(|site| site.view.is_some())
        });
        grid
    }

    /// `north`, `south` and `west`, each a `fork` of this size.
    pub fn compass(cores: u32) -> Self {
        Self::of(["north", "south", "west"].map(|name| Site::fork(name, cores)))
    }

    /// The same, but `west` hides its load, so that no part is held back while `west` is busy.
    pub fn compass_with_quiet_west(cores: u32) -> Self {
        let west = Site::fork("west", cores).disclosing("level = 'static'");
        Self::of([Site::fork("north", cores), Site::fork("south", cores), west])
    }

    /// Needs root. Nobody can run a job before [`Self::map`].
    pub fn multi_user(sites: impl IntoIterator<Item = Site>) -> Self {
        let mut grid = Self::empty();
        // Every account can run this copy, and only root can change it.
        let program = grid.sandbox.path().join("downbeat");
        let install = Command::new("install").arg(&grid.user.program).arg(&program).status();
        assert!(install.unwrap().success());
        grid.user.program = program;
        let (daemon, gridmap) = (grid.account(&["--system"]), grid.directory.join("grid-mapfile"));
        grid.map(&[]);
        grid.raise(
            sites,
            &format!("[multi_user]\ndaemon_account = '{daemon}'\ngridmap = {gridmap:?}\ngridmapdir = '../../gridmapdir'"),
        );
        grid
    }

    /// Made by `downbeat demo up`, in a directory of this name.
    pub fn demo(name: &str, options: &[&str]) -> Self {
        let mut grid = Self::empty();
        fs::remove_dir_all(&grid.directory).unwrap();
        grid.directory = grid.sandbox.path().join(name);
        grid.demo_up(options);
        grid.authority = Authority::load(&grid.directory.join("ca")).unwrap();
        grid
    }

    /// Gives the `export` lines.
    pub fn demo_up(&mut self, options: &[&str]) -> String {
        let exports = self.demo_command("up", options).text();
        let roster = self.roster();
        let sites = roster["sites"].as_object().unwrap().iter().map(|(it, site)| (&**it, site));
        for (name, entry) in sites.chain([(BROKER, &roster["broker"])]) {
            let url = entry["url"].as_str().unwrap().parse().unwrap();
            let mut server = Server::at(&self.directory, name, url);
            server.pid = Some(Pid::from_raw(entry["pid"].as_i64().unwrap().try_into().unwrap()));
            self.servers.insert(name.into(), server);
        }
        let words = shlex::split(&exports).unwrap();
        let exported = |name| words.iter().find_map(|word| word.strip_prefix(name)).unwrap();
        self.user.url = exported("DOWNBEAT_URL=").parse().unwrap();
        self.user.proxy_file = exported("X509_USER_PROXY=").into();
        self.user.trust_directory = exported("X509_CERT_DIR=").into();
        exports
    }

    /// A demo's `grid.json`.
    pub fn roster(&self) -> Value {
        serde_json::from_slice(&fs::read(self.directory.join("grid.json")).unwrap()).unwrap()
    }

    pub fn demo_command(&self, action: &str, options: &[&str]) -> Finished {
        let directory = self.directory.to_str().unwrap();
        self.user.downbeat(&[&["demo", action, "--dir", directory], options].concat())
    }

    /// A CA and a user, but no server.
    pub fn empty() -> Self {
        let temporary = std::env::temp_dir().canonicalize().unwrap();
        let sandbox = tempfile::Builder::new().prefix("downbeat-").tempdir_in(temporary).unwrap();
        fs::set_permissions(&sandbox, Permissions::from_mode(0o755)).unwrap();
        let directory = sandbox.path().join("grid");
        let user = User {
            home: sandbox.path().join("home"),
            proxy_file: sandbox.path().join("home/proxy.pem"),
            trust_directory: directory.join("certificates"),
            url: "127.0.0.1:1".parse().unwrap(),
            variables: vec![],
            program: env!("CARGO_BIN_EXE_downbeat").into(),
        };
        let authority = Authority::create(&Self::subject("Authority")).unwrap();
        authority.install(&user.trust_directory).unwrap();
        let (servers, accounts) = Default::default();
        let grid = Self { user, directory, authority, servers, accounts, sandbox };
        fs::create_dir(&grid.user.home).unwrap();
        grid.certify("User").save(&grid.user.proxy_file).unwrap();
        grid
    }

    fn raise(&mut self, sites: impl IntoIterator<Item = Site>, mode: &str) {
        let (broker, mut listed) = (Self::subject(BROKER), String::new());
        for Site { name, keys, batch, brokers, host } in sites {
            let more: String =
                brokers.iter().map(|it| format!(", '{}'", Self::subject(it))).collect();
            let config = format!(
                "name = '{name}'\nbrokers = ['{broker}'{more}]\n{keys}{mode}\n[batch]\n{batch}\n"
            );
            self.found(&name, &config, host);
            let (url, subject) = (&self[&name].url, Self::subject(&name));
            listed += &format!("[sites.{name}]\nurl = '{url}'\nsubject = '{subject}'\n");
        }
        self.found(BROKER, &listed, None);
        self.user.url = self[BROKER].url.clone();
        self.sites_until(|site| site.unreachable.is_none() && site.view.is_some());
    }

    /// Starts a personal gatekeeper that knows no broker, and that no broker knows.
    pub fn found_stranger(&mut self, Site { name, keys, batch, host, .. }: Site) {
        let owner = Self::subject("User");
        let config =
            format!("name = '{name}'\n{keys}[personal]\nowner = '{owner}'\n[batch]\n{batch}\n");
        self.found(&name, &config, host);
    }

    /// Starts `grid[SECOND_BROKER]`, with the certificate and the configuration of the first.
    pub fn twin_broker(&mut self) {
        let twin = Server::on_free_port(&self.directory, SECOND_BROKER);
        fs::copy(self[BROKER].credential_file(), twin.credential_file()).unwrap();
        let config = fs::read_to_string(self[BROKER].config_file()).unwrap();
        let config = config.replace(&self[BROKER].url.authority(), &twin.url.authority());
        fs::write(twin.config_file(), config).unwrap();
        self.servers.insert(SECOND_BROKER.into(), twin);
        self.start(SECOND_BROKER);
    }

    fn found(&mut self, name: &str, config: &str, host: Option<Host>) {
        let server = match host {
            Some(host) => Server::on_host(&self.directory, name, host),
            None => Server::on_free_port(&self.directory, name),
        };
        self.certify_at(name, &server.url.host).save(&server.credential_file()).unwrap();
        server.configure(&self.directory, config);
        self.servers.insert(name.into(), server);
        self.start(name);
    }

    /// Returns once it answers.
    pub fn start(&mut self, name: &str) {
        self.servers.get_mut(name).unwrap().spawn(&self.user.program);
        let (user, pid) = (self.user.at(&self[name]), self[name].pid.unwrap());
        eventually("the server answers", || {
            assert!(processes::is_alive(pid), "{name} has died");
            block_on(user.connect()).is_ok()
        });
    }

    /// `kill -9`.
    pub fn kill(&mut self, name: &str) {
        self.servers.get_mut(name).unwrap().kill();
    }

    /// Restarts a server with a changed configuration.
    pub fn reconfigure(&mut self, name: &str, change: impl FnOnce(String) -> String) {
        self[name].edit_config(change);
        self.restart(name);
        for user in [&self.user, &self.user.at(&self[name])] {
            let client = block_on(user.connect()).unwrap();
            eventually("it has reached the sites", || {
                block_on(client.sites()).unwrap().iter().all(|site| site.unreachable.is_none())
            });
        }
    }

    /// Restarts a server with more tables in its configuration.
    pub fn add_tables(&mut self, name: &str, tables: &str) {
        self[name].edit_config(|config| format!("{config}\n{tables}\n"));
        self.restart_linked(name);
    }

    /// The same for top-level keys.
    pub fn add_keys(&mut self, name: &str, keys: &str) {
        self[name].edit_config(|config| format!("{keys}\n{config}"));
        self.restart_linked(name);
    }

    /// Returns once the broker reaches every site.
    pub fn restart_linked(&mut self, name: &str) {
        self.restart(name);
        self.sites_until(|site| site.unreachable.is_none());
    }

    pub fn restart(&mut self, name: &str) {
        self.kill(name);
        self.start(name);
    }

    /// Until the broker says this of every site.
    #[track_caller]
    pub fn sites_until(&self, is_so: impl Fn(&SiteStatus) -> bool) {
        let client = block_on(self.user.connect()).unwrap();
        eventually("the sites are so", || block_on(client.sites()).unwrap().iter().all(&is_so));
    }

    /// Until no core is held, no agent lives and no job directory is left.
    #[track_caller]
    pub fn becomes_idle(&self) {
        self.sites_until(|site| {
            let shown =
                site.view.as_ref().and_then(|it| it.load.as_ref().zip(it.hardware.as_ref()));
            let is_free = shown.is_none_or(|(load, hardware)| load.free_cores == hardware.cores);
            site.view.is_some() && is_free
        });
        eventually("the agents are gone", || self.processes("agent").is_empty());
        eventually("the job directories are gone", || self.job_directories().is_empty());
    }

    /// Those of personal sites.
    pub fn job_directories(&self) -> Vec<PathBuf> {
        let list = |server: &Server| fs::read_dir(server.directory.join("state/jobs")).ok();
        self.servers.values().filter_map(list).flatten().flatten().map(|it| it.path()).collect()
    }

    pub fn all_processes(&self) -> Vec<Pid> {
        processes::within(self.sandbox.path())
    }

    /// Those that have this argument, such as `agent`.
    pub fn processes(&self, argument: &str) -> Vec<Pid> {
        let has_it = |pid: &Pid| processes::command_line(*pid).iter().any(|it| it == argument);
        self.all_processes().into_iter().filter(has_it).collect()
    }

    pub fn subject(name: &str) -> Subject {
        format!("/O=Test/CN={name}").parse().unwrap()
    }

    /// Good for a user, or for a server on loopback.
    pub fn certify(&self, name: &str) -> Credential {
        self.certify_at(name, "127.0.0.1")
    }

    fn certify_at(&self, name: &str, address: &str) -> Credential {
        let (subject, now) = (Self::subject(name), Moment::now());
        self.authority.issue_host(&subject, &[address], now - DAY, now + DAY).unwrap()
    }

    pub fn user_with(&self, credential: &Credential) -> User {
        let proxy_file = self.fresh_path();
        credential.save(&proxy_file).unwrap();
        User { proxy_file, ..self.user.clone() }
    }

    /// The authority's certificate.
    pub fn ca_file(&self) -> PathBuf {
        let mut files =
            fs::read_dir(&self.user.trust_directory).unwrap().map(|it| it.unwrap().path());
        files.find(|file| file.extension().is_some_and(|it| it == "0")).unwrap()
    }

    /// Publishes a new CRL.
    pub fn revoke(&mut self, credential: &Credential) {
        self.authority.revoke(credential);
        self.authority.install(&self.user.trust_directory).unwrap();
    }

    /// Makes a local account with these options of `useradd`, and gives its name.
    pub fn account(&mut self, options: &[&str]) -> String {
        let account = Account::create(Account::fresh_name(), self.sandbox.path(), options);
        let name = account.0.clone();
        self.accounts.push(account);
        name
    }

    /// Makes this many accounts and their files in the gridmapdir, and gives the pool's name.
    pub fn pool(&mut self, size: u32) -> String {
        let (pool, gridmapdir) = (Account::fresh_name(), self.directory.join("gridmapdir"));
        fs::create_dir_all(&gridmapdir).unwrap();
        for name in (1..=size).map(|number| format!("{pool}{number:03}")) {
            fs::write(gridmapdir.join(&name), "").unwrap();
            self.accounts.push(Account::create(name, self.sandbox.path(), &[]));
        }
        pool
    }

    /// Replaces the grid-mapfile.
    pub fn map(&self, accounts: &[(&User, &str)]) {
        let line = |(user, account): &(&User, &str)| format!("\"{}\" {account}\n", user.subject());
        let lines: String = accounts.iter().map(line).collect();
        fs::write(self.directory.join("grid-mapfile"), lines).unwrap();
    }

    /// Runs a job that holds these cores until its gate opens.
    pub fn occupy(&self, user: &User, site: &str, cores: u32) -> Gate {
        let gate = self.gate();
        let job = user.submit(json!({"command": gate.wait(), "site": site, "cores": cores}));
        job.reaches(JobState::Running);
        gate
    }

    /// The same behind the broker's back, so that its parts queue at the site.
    pub fn occupy_locally(&self, site: &str, cores: u32) -> Gate {
        self.occupy(&self.user.at(&self[site]), site, cores)
    }

    pub fn gate(&self) -> Gate {
        Gate::at(self.fresh_path())
    }

    pub fn trace(&self) -> Trace {
        Trace::at(self.fresh_path())
    }

    fn fresh_path(&self) -> PathBuf {
        self.sandbox.path().join(Ticket::from_random(downbeat_identity::random()).as_str())
    }
}

impl Index<&str> for Grid {
    type Output = Server;

    fn index(&self, name: &str) -> &Server {
        &self.servers[name]
    }
}

impl Drop for Grid {
    fn drop(&mut self) {
        for (name, server) in self.servers.iter().filter(|_| std::thread::panicking()) {
            let log = server.log();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!("--- {name}\n{}", lines[lines.len().saturating_sub(LOG_LINES)..].join("\n"));
        }
        eventually("the grid's processes are gone", || {
            let left = self.all_processes();
            left.iter().for_each(|pid| _ = kill(*pid, Signal::SIGKILL));
            left.is_empty()
        });
        self.servers.values_mut().for_each(Server::reap);
    }
}
