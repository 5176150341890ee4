//! Sites as hosts of their own: a network namespace each, joined by a bridge. It needs root.
//!
//! The bridge is in a namespace that the test's thread enters, and with it the broker and the
//! user's commands. So nothing leaves the test, and tests side by side cannot meet.

use std::collections::BTreeMap;
use std::fs::File;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use downbeat_api::GATEKEEPER_PORT;
use downbeat_schemas::Ticket;
use nix::sched::{CloneFlags, setns, unshare};
use serde_json::Value;

use super::{Grid, RUNTIME, Site};

/// Make it before the grid, on the same thread: `Grid::of([network.host(Site::fork(..))])`.
pub struct Network {
    hosts: BTreeMap<String, Host>,
    outside: File,
}

#[derive(Clone)]
pub struct Host {
    pub address: Ipv4Addr,
    namespace: String,
}

impl Network {
    /// Where the hosts find the test, and the broker.
    pub const HUB: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

    pub fn new() -> Self {
        // Its threads serve other tests too, so they must be born outside.
        LazyLock::force(&RUNTIME);
        let outside = File::open("/proc/thread-self/ns/net").unwrap();
        unshare(CloneFlags::CLONE_NEWNET).expect("this needs root");
        ip("link set lo up");
        ip("link add name hub type bridge");
        ip(&format!("address add {}/24 dev hub", Self::HUB));
        ip("link set dev hub up");
        Self { hosts: BTreeMap::new(), outside }
    }

    /// [`Grid::compass`], with a host for each site.
    pub fn compass(cores: u32) -> (Self, Grid) {
        let mut network = Self::new();
        let sites = ["north", "south", "west"].map(|name| network.host(Site::fork(name, cores)));
        (network, Grid::of(sites))
    }

    /// Gives a site a host, whose one interface is `eth0`. Its gatekeeper and jobs run there.
    pub fn host(&mut self, site: Site) -> Site {
        let number = u8::try_from(self.hosts.len() + 2).unwrap();
        let namespace = format!("downbeat-{}", Ticket::from_random(downbeat_identity::random()));
        ip(&format!("netns add {namespace}"));
        let host = Host { address: Ipv4Addr::new(192, 0, 2, number), namespace };
        self.hosts.insert(site.name.clone(), host.clone());
        let (cable, namespace) = (format!("cable{number}"), &host.namespace);
        ip(&format!("link add name {cable} type veth peer name eth0 netns {namespace}"));
        ip(&format!("link set dev {cable} master hub up"));
        host.ip(&format!("address add {}/24 dev eth0", host.address));
        host.ip("link set dev eth0 up");
        host.ip("link set dev lo up");
        Site { host: Some(host), ..site }
    }

    pub fn address(&self, site: &str) -> Ipv4Addr {
        self.hosts[site].address
    }

    /// The bytes that a site's interface has received.
    pub fn received(&self, site: &str) -> u64 {
        let shown = self.hosts[site].ip("-json -statistics link show dev eth0");
        let shown: Value = serde_json::from_slice(&shown).unwrap();
        shown[0]["stats64"]["rx"]["bytes"].as_u64().unwrap()
    }

    /// Lets nothing out of a site but TCP to this port of the hub, so it can answer no caller.
    pub fn wall_in(&self, site: &str, port: u16) {
        let (host, hub) = (&self.hosts[site], Self::HUB);
        host.ip(&format!("rule add priority 1 to {hub} ipproto tcp dport {port} table main"));
        host.ip("rule add priority 2 blackhole");
    }

    /// Leaves only the gatekeepers' port open between two sites. `site` then finds no route to
    /// `other`, which in turn gets no answer, as from a firewall that drops.
    pub fn cut(&self, site: &str, other: &str) {
        let (host, other) = (&self.hosts[site], self.address(other));
        for end in ["sport", "dport"] {
            host.ip(&format!("rule add priority 1 to {other} {end} {GATEKEEPER_PORT} table main"));
        }
        host.ip(&format!("rule add priority 2 to {other} ipproto tcp unreachable"));
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        for host in self.hosts.values() {
            let _ = Command::new("ip").args(["netns", "delete", &host.namespace]).status();
        }
        let _ = setns(&self.outside, CloneFlags::CLONE_NEWNET);
    }
}

impl Host {
    /// A command that becomes `program`, on this host.
    pub(super) fn command(&self, program: &Path) -> Command {
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &self.namespace]).arg(program);
        command
    }

    fn ip(&self, words: &str) -> Vec<u8> {
        ip(&format!("-netns {} {words}", self.namespace))
    }
}

fn ip(words: &str) -> Vec<u8> {
    let output = Command::new("ip").args(words.split(' ')).output().expect("this needs iproute2");
    assert!(output.status.success(), "ip {words}: {output:?}");
    output.stdout
}
