//! The grid's token issuer, and how the other servers are told of it.

use std::fs;

use miette::Result;
use serde::Serialize;

use super::credentials::{Issuer as Authority, USER};
use super::server::{Running, Server};
use super::{at, config, replace};
use crate::commands::demo::issuer::{
    AUDIENCE, Config, PERSON, PORTAL, PUBLIC_CLIENT, ROBOT, VO, secret,
};

const SUBJECT: &str = "/O=Downbeat Demo/CN=Issuer";

/// What `grid.json` says of it.
#[derive(Serialize)]
pub struct Entry {
    url: String,
    pid: i32,
    user: &'static str,
    password: String,
    client_id: &'static str,
    portal_client_id: &'static str,
    client_secret: String,
}

impl Entry {
    pub fn of(config: Config, running: &Running) -> Self {
        Self {
            url: config.url(),
            pid: running.pid.as_raw(),
            user: PERSON,
            password: config.password,
            client_id: ROBOT,
            portal_client_id: PORTAL,
            client_secret: config.client_secret,
        }
    }
}

/// Gives it keys, a port and secrets unless it has them. It is not started, so nothing waits for it.
pub fn configure(server: &Server, authority: &Authority) -> Result<Config> {
    let file = server.config_file();
    if !server.is_configured() {
        file.parent().map_or(Ok(()), fs::create_dir_all).map_err(at(&file))?;
        for name in ["host.pem", "signer.pem"] {
            authority.certify_host(SUBJECT, &file.with_file_name(name))?;
        }
        let (port, password, client_secret) = (config::free_port()?, secret(), secret());
        let text = format!(
            "listen = \"127.0.0.1:{port}\"\nhost = \"host.pem\"\nsigner = \"signer.pem\"\n\
             trust = \"../certificates\"\npassword = \"{password}\"\n\
             client_secret = \"{client_secret}\"\n"
        );
        replace(&file, &text)?;
    }
    toml::from_str(&server.config_text()?).map_err(at(&file))
}

/// For the server on `port`, from whose directory `grid` leads to the grid's.
pub fn table(issuer: &str, port: u16, grid: &str) -> String {
    format!(
        "\n[tokens]\naudiences = [\"https://127.0.0.1:{port}\", \"{AUDIENCE}\"]\n\n\
         [[tokens.issuers]]\nurl = \"{issuer}\"\nca = \"{grid}/certificates\"\nvo = \"{VO}\"\n\
         client_id = \"{PUBLIC_CLIENT}\"\nusers = {{ {PERSON} = \"{USER}\", {ROBOT} = \"{USER}\" }}\n\n\
         [[tokens.portals]]\nsubject = \"/iss={issuer}/sub={PORTAL}\"\nusers = [\"{USER}\"]\n"
    )
}

/// No browser trusts the grid's CA, so the pages are served without TLS too.
pub fn portal_table(issuer: &str) -> String {
    format!(
        "\n[portal]\nloopback_http = true\n\
         openid = {{ issuer = \"{issuer}\", client_id = \"{PUBLIC_CLIENT}\" }}\n"
    )
}
