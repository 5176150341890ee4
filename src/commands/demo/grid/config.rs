//! The servers' first configurations. After that they are the user's to edit.

use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::str::FromStr;

use downbeat_api::ServerUrl;
use downbeat_schemas::SiteName;
use miette::{Result, miette};

use super::credentials::{BROKER, USER, site_subject};

const ADAPTERS: [&str; 9] =
    ["fork", "pbs", "torque", "lsf", "oar", "slurm", "gridengine", "htcondor", "command"];
/// Below Linux's ephemeral range, so no outgoing connection takes one while its server is down.
const PORTS: Range<u16> = 10_000..32_000;
const PORT_TRIES: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SiteSpec {
    pub name: SiteName,
    adapter: &'static str,
    cores: u32,
}

impl SiteSpec {
    /// `north`, `south` and `west`.
    pub fn compass(cores: u32) -> Vec<Self> {
        let names = ["north", "south", "west"].into_iter().filter_map(|name| name.parse().ok());
        names.map(|name| Self { name, adapter: "fork", cores }).collect()
    }

    pub fn gatekeeper(&self, port: u16) -> String {
        let Self { name, adapter, cores } = self;
        // Any other batch system reports its own size, and has its own rules on who may reserve.
        let fork = match *adapter {
            "fork" => format!("cores = {cores}\n\n[reservations]\n"),
            _ => String::new(),
        };
        format!(
            "name = \"{name}\"\n{}brokers = [\"{BROKER}\"]\nrelay = true\n\n\
             [personal]\nowner = \"{USER}\"\n\n\
             [[attesters]]\nsubject = \"{BROKER}\"\nusers = [\"{USER}\"]\ngroups = [\"/demo\"]\n\n\
             [batch]\nadapter = \"{adapter}\"\n{fork}",
            common(port, "../..")
        )
    }

    pub fn agrees_with(&self, config: &toml::Table) -> bool {
        let batch = |key| config.get("batch")?.get(key);
        batch("adapter").and_then(toml::Value::as_str) == Some(self.adapter)
            && batch("cores").is_none_or(|cores| cores.as_integer() == Some(self.cores.into()))
    }
}

impl FromStr for SiteSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts =
            text.split_once('=').and_then(|(name, rest)| Some((name, rest.split_once(':')?)));
        let (name, (adapter, cores)) = parts.ok_or("write it like `north=fork:8`")?;
        let known = ADAPTERS.into_iter().find(|known| known.eq_ignore_ascii_case(adapter));
        Ok(Self {
            name: name.parse::<SiteName>().map_err(|error| error.to_string())?,
            adapter: known.ok_or_else(|| format!("the adapters are {}", ADAPTERS.join(", ")))?,
            cores: cores
                .parse()
                .ok()
                .filter(|cores| *cores > 0)
                .ok_or("CORES is a number from 1")?,
        })
    }
}

pub fn broker(port: u16, sites: &str) -> String {
    format!("{}admins = [\"{USER}\"]\n{sites}", common(port, ".."))
}

pub fn broker_entry(name: &SiteName, url: &ServerUrl) -> String {
    // With a dot in it, a bare name would be two keys.
    let key = if name.as_str().contains('.') { format!("\"{name}\"") } else { name.to_string() };
    format!("\n[sites.{key}]\nurl = \"{url}\"\nsubject = \"{}\"\n", site_subject(name))
}

fn common(port: u16, grid: &str) -> String {
    format!(
        "listen = \"127.0.0.1:{port}\"\nstate = \"state\"\ncertificate = \"host.pem\"\n\
         key = \"host.pem\"\ntrust = \"{grid}/certificates\"\nbans = \"bans\"\n"
    )
}

/// Chosen at random, so that grids that start together seldom choose the same.
pub fn free_port() -> Result<u16> {
    let random = || {
        let [high, low, ..]: [u8; 16] = downbeat_identity::random();
        PORTS.start + u16::from_be_bytes([high, low]) % (PORTS.end - PORTS.start)
    };
    let free = std::iter::repeat_with(random).take(PORT_TRIES).find(|port| is_free(*port));
    free.ok_or_else(|| {
        miette!("no port from {} to {} is free on 127.0.0.1", PORTS.start, PORTS.end)
    })
}

pub fn is_free(port: u16) -> bool {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_agrees_with_the_configuration_that_it_gives() {
        let site: SiteSpec = "lab.2=Fork:3".parse().unwrap();
        let config = site.gatekeeper(1).parse().unwrap();
        assert!(site.agrees_with(&config));
        assert!(!"lab.2=fork:4".parse::<SiteSpec>().unwrap().agrees_with(&config));
        let entry = broker_entry(&site.name, &"localhost".parse().unwrap());
        assert!(broker(2, &entry).parse::<toml::Table>().unwrap()["sites"].get("lab.2").is_some());
    }

    #[test]
    fn a_malformed_site_is_refused() {
        for text in ["north", "north=fork", "../x=fork:1", "north=slrum:1", "north=fork:0"] {
            assert!(text.parse::<SiteSpec>().is_err(), "{text}");
        }
    }
}
