//! Whom a server runs as, and where its files are.

use std::env;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use downbeat_api::{HostCredential, ServerUrl};
use downbeat_identity::{Credential, Mapping, Trust};
use downbeat_schemas::{Moment, Subject};
use nix::unistd::geteuid;

use super::{InitError, Options, Outcome, cannot, quoted};
use crate::mounts::Disk;
use crate::{host_name, word};

pub struct Role {
    /// As its command is called.
    pub name: &'static str,
    pub account: &'static str,
    pub port: u16,
}

pub enum Service {
    System { account: String },
    Personal { owner: Subject },
}

/// Its paths are absolute, and can be written in any file.
pub struct Layout {
    pub role: &'static str,
    pub service: Service,
    pub program: PathBuf,
    pub config: PathBuf,
    pub unit: PathBuf,
    pub state: PathBuf,
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub trust: PathBuf,
    pub host: Credential,
    pub listen: SocketAddr,
    /// How `systemctl enable` finds the unit.
    unit_name: String,
}

impl Layout {
    pub fn choose(role: &Role, options: &Options) -> Result<Self, InitError> {
        let service = service(role, options)?;
        let is_system = matches!(service, Service::System { .. });
        let [configs, units, state] = match &options.dir {
            Some(it) => [it.clone(), it.clone(), it.join("state").join(role.name)],
            None => usual_places(role, is_system)?,
        };
        let configs = plain(&configs)?;
        let [certificate, key] = match &options.certificate {
            Some(certificate) => {
                [certificate, options.key.as_ref().unwrap_or(certificate)].map(Into::into)
            }
            None => find_credential(&configs, is_system)?,
        };
        let host = Credential::load(&certificate, &key)?;
        let trust = plain(&options.trust.clone().unwrap_or_else(Trust::default_directory))?;
        Trust::open(&trust)?.verify(host.chain(), Moment::now())?;
        if host.host_names().is_empty() {
            return Err(InitError::Refused(format!(
                "{} names no host: a server needs a host certificate, as `downbeat ca issue \
                 --host` makes",
                certificate.display()
            )));
        }
        let program = plain(&env::current_exe().map_err(cannot("find this program"))?)?;
        if is_system {
            open_to_all(
                &program,
                "run `install -m 755` to copy it to /usr/local/bin, and use that",
            )?;
            open_to_all(&trust, "copy it to /etc/grid-security/certificates, or give --trust")?;
        }
        let name = format!("downbeat-{}", role.name);
        let unit = plain(&units.join(&name).with_extension("service"))?;
        Ok(Self {
            role: role.name,
            service,
            program,
            config: configs.join(role.name).with_extension("toml"),
            unit_name: if options.dir.is_some() { word(unit.display()) } else { name },
            unit,
            state: plain(options.state.as_ref().unwrap_or(&state))?,
            certificate: plain(&certificate)?,
            key: plain(&key)?,
            trust,
            host,
            listen: options.listen.unwrap_or((Ipv4Addr::UNSPECIFIED, role.port).into()),
        })
    }

    pub fn account(&self) -> Option<&str> {
        match &self.service {
            Service::System { account } => Some(account),
            Service::Personal { .. } => None,
        }
    }

    /// By a name that its certificate has.
    pub fn url(&self) -> ServerUrl {
        let host = self.host.host_names().into_iter().find(|name| !name.contains('*'));
        ServerUrl { host: host.unwrap_or_else(host_name), port: self.listen.port() }
    }

    /// The keys that both kinds of server begin with.
    pub fn common_keys(&self) -> String {
        let [state, certificate, key, trust] =
            [&self.state, &self.certificate, &self.key, &self.trust].map(|it| quoted(it.display()));
        format!(
            "listen = \"{}\"\n\
             # Keep it on a local disk.\n\
             state = {state}\n\
             \n\
             # A renewed certificate, and any change to the CAs, needs no restart.\n\
             certificate = {certificate}\n\
             key = {key}\n\
             trust = {trust}\n",
            self.listen
        )
    }

    pub fn outcome(&self) -> Outcome {
        let found = format!("found {} in {}", self.host.subject(), self.certificate.display());
        let mut outcome = Outcome { notes: vec![found], ..Outcome::default() };
        if let Some(Disk::Shared(kind)) = Disk::of(&self.state) {
            outcome.notes.push(format!(
                "warning: {} is on {kind}, where a database can be corrupted: run this again \
                 with --force, and with --state and a directory on a local disk",
                self.state.display()
            ));
        }
        outcome
    }

    /// `by_hand` comes before the command that starts it without systemd.
    pub fn starting_steps(&self, by_hand: &str) -> Vec<(String, String)> {
        let Self { role, unit_name, .. } = self;
        let config = word(self.config.display());
        let (linger, systemctl) = match self.service {
            Service::System { .. } => ("", "systemctl"),
            Service::Personal { .. } => ("loginctl enable-linger; ", "systemctl --user"),
        };
        let start =
            format!("{linger}{systemctl} daemon-reload; {systemctl} enable --now {unit_name}");
        let port = self.listen.port();
        vec![
            (format!("Start it, and let its callers through to port {port}"), start),
            ("Or, without systemd".into(), format!("{by_hand}downbeat {role} --config {config}")),
            ("Check it".into(), format!("downbeat doctor --config {config}")),
        ]
    }
}

fn service(role: &Role, options: &Options) -> Result<Service, InitError> {
    if geteuid().is_root() && !options.personal && options.owner.is_none() {
        let account = options.account.clone().unwrap_or(role.account.into());
        return match Mapping::parse(&account) {
            Some(Mapping::Account(account)) if !account.is_empty() => {
                Ok(Service::System { account })
            }
            _ => Err(InitError::Refused(format!("{account:?} cannot be an account's name"))),
        };
    }
    if options.account.is_some() {
        return Err(InitError::Refused(
            "--account needs root; without it, the server is yours".into(),
        ));
    }
    let own = || Credential::find_user().map(|credential| credential.subject().clone());
    let owner = options.owner.clone().map_or_else(own, Ok).map_err(|why| {
        InitError::Refused(format!("cannot tell whose server this is, so give --owner: {why}"))
    })?;
    Ok(Service::Personal { owner })
}

/// The directories of configurations and of units, and the server's state.
fn usual_places(role: &Role, is_system: bool) -> Result<[PathBuf; 3], InitError> {
    let own = |variable: &str, usual: &str| {
        let named = env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
        let place = named.or_else(|| Some(env::home_dir()?.join(usual)));
        place.ok_or_else(|| InitError::Refused("you have no home directory: give --dir".into()))
    };
    let (config, units, state): (PathBuf, _, PathBuf) = match is_system {
        true => ("/etc".into(), "systemd/system", "/var/lib".into()),
        false => (
            own("XDG_CONFIG_HOME", ".config")?,
            "systemd/user",
            own("XDG_STATE_HOME", ".local/state")?,
        ),
    };
    Ok([config.join("downbeat"), config.join(units), state.join("downbeat").join(role.name)])
}

fn find_credential(configs: &Path, is_system: bool) -> Result<[PathBuf; 2], InitError> {
    let within = |directory: &Path| ["hostcert.pem", "hostkey.pem"].map(|it| directory.join(it));
    let other = match is_system {
        true => [HostCredential::usual_certificate(), HostCredential::usual_key()],
        false => within(&env::home_dir().unwrap_or_default().join(".globus")),
    };
    let missing = InitError::Refused(format!(
        "there is no host certificate: put it in {} and its key in {}, or give --certificate and \
         --key. With no grid CA, `downbeat ca --help` shows how to issue one",
        other[0].display(),
        other[1].display()
    ));
    [within(configs), other]
        .into_iter()
        .find(|[certificate, _]| certificate.exists())
        .ok_or(missing)
}

fn plain(path: &Path) -> Result<PathBuf, InitError> {
    let path = std::path::absolute(path).map_err(cannot(format!("find {}", path.display())))?;
    match path.to_str().is_some_and(|text| !text.contains(char::is_control)) {
        true => Ok(path.components().collect()),
        false => Err(InitError::Refused(format!("{path:?} has a name that is not printable text"))),
    }
}

/// The service's account, and those of jobs, must get at it.
pub fn open_to_all(path: &Path, remedy: &str) -> Result<(), InitError> {
    let is_closed = |step: &&Path| step.metadata().is_ok_and(|it| it.mode() & 0o001 == 0);
    path.ancestors().find(is_closed).map_or(Ok(()), |closed| {
        let (path, closed) = (path.display(), closed.display());
        Err(InitError::Refused(format!(
            "other accounts must be able to use {path}, but {closed} is closed to them: {remedy}"
        )))
    })
}
