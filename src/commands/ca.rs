use std::path::PathBuf;
use std::process::ExitCode;

use downbeat_identity::{Holder, Issued, Registry, signing_request};
use downbeat_schemas::Span;
use miette::Result;

use crate::terminal::{Format, Table, failure, note, print, times};

/// Run a certificate authority, for a group that has none
#[derive(clap::Subcommand)]
pub enum Action {
    /// Make the authority
    Init {
        /// The group's name, which every subject will start with
        group: String,
        #[command(flatten)]
        home: Home,
    },
    /// Print a signing request, as the user or host that wants a certificate
    Request {
        /// The private key, which is made if it does not exist. It never leaves this machine
        key: PathBuf,
    },
    /// Print a certificate for a request. A request with the same key renews it
    Issue {
        request: PathBuf,
        /// The person that it is for
        #[arg(
            long,
            value_name = "NAME",
            required_unless_present = "host",
            conflicts_with = "host"
        )]
        user: Option<String>,
        /// A name or address of the server that it is for; repeat it for more
        #[arg(long, value_name = "NAME")]
        host: Vec<String>,
        #[arg(long, value_name = "DURATION", default_value = "400d")]
        lifetime: Span,
        #[command(flatten)]
        home: Home,
    },
    /// Revoke certificates
    Revoke {
        /// A user's or host's name, a subject, or a serial number
        which: String,
        #[command(flatten)]
        home: Home,
    },
    /// List what has been issued
    List {
        #[command(flatten)]
        home: Home,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(clap::Args)]
pub struct Home {
    /// The authority's directory
    #[arg(long, env = "DOWNBEAT_CA", default_value = "ca")]
    dir: PathBuf,
}

impl Home {
    fn open(&self) -> Result<Registry> {
        Registry::open(&self.dir).map_err(failure)
    }
}

pub fn run(action: Action) -> Result<ExitCode> {
    match action {
        Action::Init { group, home } => {
            ask_to_publish(&Registry::create(&home.dir, &group).map_err(failure)?);
        }
        Action::Request { key } => print_pem(&signing_request(&key).map_err(failure)?)?,
        Action::Issue { request, user, host, lifetime, home } => {
            let holder = user.map_or(Holder::Host(host), Holder::User);
            let (issued, pem) = home.open()?.issue(&request, &holder, lifetime).map_err(failure)?;
            print_pem(&pem)?;
            note(format!("issued to {}, until {}", issued.subject, times::local(issued.expires)));
        }
        Action::Revoke { which, home } => {
            let mut registry = home.open()?;
            print(table(&registry.revoke(&which).map_err(failure)?))?;
            ask_to_publish(&registry);
        }
        Action::List { home, format } => {
            let issued = home.open()?.list().map_err(failure)?;
            format.print(&issued, || table(&issued))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn print_pem(pem: &[u8]) -> Result<()> {
    print(String::from_utf8_lossy(pem).trim_end())
}

fn ask_to_publish(registry: &Registry) {
    let published = registry.trust_directory();
    note(format!(
        "copy the files in {} to each server's and user's CA directory",
        published.display()
    ));
}

fn table(issued: &[Issued]) -> impl std::fmt::Display {
    let row = |it: &Issued| {
        let until = if it.revoked { "revoked".into() } else { times::local(it.expires) };
        [it.subject.to_string(), it.serial.clone(), until]
    };
    Table::new(["SUBJECT", "SERIAL", "VALID UNTIL"], issued.iter().map(row))
}
