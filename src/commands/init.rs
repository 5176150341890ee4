use std::io::{self, Write};
use std::process::ExitCode;

use downbeat_setup::init::{self, BrokerOptions, GatekeeperOptions, Outcome};
use miette::Result;

use crate::client::block_on;
use crate::terminal::{escaped, failure, note, print};

/// Write a server's configuration and its systemd unit
#[derive(clap::Subcommand)]
pub enum Server {
    /// Set up a site, in front of the batch system that is found here. As root it serves many users, and otherwise you alone
    Gatekeeper(GatekeeperOptions),
    /// Set up a broker, with no sites yet. As root it serves many users, and otherwise you alone
    Broker(BrokerOptions),
}

pub fn run(server: Server) -> Result<ExitCode> {
    let Outcome { files, notes, steps } = match server {
        Server::Gatekeeper(it) => block_on(async { init::gatekeeper(&it).await.map_err(failure) })?,
        Server::Broker(options) => init::broker(&options).map_err(failure)?,
    };
    notes.iter().for_each(note);
    files.iter().try_for_each(|file| print(file.display()))?;
    for (step, command) in steps {
        let _ = write!(io::stderr(), "\n{step}:\n    {}\n", escaped(command));
    }
    Ok(ExitCode::SUCCESS)
}
