//! Which node of the allocation this is, and what it runs.

mod launch;
mod spread;

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use downbeat_schemas::agent::Orders;
use downbeat_schemas::batch::{Launcher, NodeAccess};
use downbeat_schemas::{Launch, Subjob};
pub use launch::Launchers;
use spread::{Host, Share};

use crate::system::helper::epitaph;
use crate::system::spawn::Environment;

/// What the first node's agent tells the others. It has none of these itself.
#[derive(Clone, Debug, clap::Args)]
pub struct Role {
    /// This node's number, from 0
    #[arg(long, requires_all = ["of", "share"], conflicts_with = "node_from_environment")]
    node: Option<u32>,
    /// The number of nodes that run processes
    #[arg(long)]
    of: Option<u32>,
    /// The variable that holds this node's name, to look for among the shares
    #[arg(long, value_name = "VARIABLE")]
    node_from_environment: Option<String>,
    /// HOST=PROCESSES, for this node or else for every node in order
    #[arg(long, num_args = 1..)]
    share: Vec<Share>,
}

pub struct Assignment {
    pub node: u32,
    /// An error is the site's fault.
    pub plan: Result<Plan, String>,
}

#[derive(Default)]
pub struct Plan {
    pub here: Share,
    pub of: u32,
    /// Nodes 1 and up, if it is for this agent to start theirs.
    peers: Vec<Share>,
}

impl Role {
    /// `None` if this copy of the agent has nothing to run.
    pub fn assignment(&self, orders: &Orders) -> Option<Assignment> {
        if let (Some(node), Some(of)) = (self.node, self.of) {
            return Some(Assignment::of_peer(node, of, self.share.first()?));
        }
        if let Some(variable) = &self.node_from_environment {
            let host = std::env::var(variable).unwrap_or_default();
            let (node, share) = (0..).zip(&self.share).find(|(_, share)| share.host == host)?;
            // The first node has its agent already: the one that started this copy.
            return (node > 0).then(|| Assignment::of_peer(node, self.share.len() as u32, share));
        }
        let subjob = &orders.subjob;
        let slot = orders.node_access.as_ref().map_or(0, slot_index);
        match &orders.node_access {
            Some(access) if subjob.launch == Launch::Each && subjob.count > 1 => {
                match shares(access, subjob) {
                    Ok(shares) => Assignment::of_slot(slot, shares, &access.launcher),
                    Err(fault) => (slot == 0).then_some(Assignment { node: 0, plan: Err(fault) }),
                }
            }
            _ => (slot == 0).then(|| {
                let here = Share { host: host_name(), processes: subjob.ranks(subjob.count) };
                Assignment { node: 0, plan: Ok(Plan { here, of: 1, peers: vec![] }) }
            }),
        }
    }
}

impl Assignment {
    fn of_peer(node: u32, of: u32, share: &Share) -> Self {
        Self { node, plan: Ok(Plan { here: share.clone(), of, peers: vec![] }) }
    }

    fn of_slot(slot: usize, mut shares: Vec<Share>, launcher: &Launcher) -> Option<Self> {
        let is_used = |share: &Share| share.processes > 0;
        let here = shares.get(slot).cloned().filter(is_used)?;
        let node = shares.iter().take(slot).filter(|share| is_used(share)).count() as u32;
        shares.retain(is_used);
        let of = shares.len() as u32;
        let peers = match launcher {
            Launcher::BatchSystem { .. } => vec![],
            Launcher::EachNode { .. } | Launcher::AllNodes { .. } => shares.split_off(1),
        };
        Some(Self { node, plan: Ok(Plan { here, of, peers }) })
    }
}

/// Tells a command that is started once where its processes have room: a host on a line for each.
pub fn offer_node_file(orders: &Orders, directory: &Path, environment: &mut Environment) {
    const VARIABLE: &str = "DOWNBEAT_NODEFILE";
    let (subjob, path) = (&orders.subjob, directory.join("nodefile"));
    environment.remove(OsStr::new(VARIABLE));
    if subjob.launch != Launch::Once {
        return;
    }
    let shares = match &orders.node_access {
        Some(access) if subjob.count > 1 => shares(access, subjob),
        _ => Ok(vec![Share { host: host_name(), processes: subjob.count }]),
    };
    let lines = |share: &Share| format!("{}\n", share.host).repeat(share.processes as usize);
    let written = shares.and_then(|shares| {
        fs::write(&path, shares.iter().map(lines).collect::<String>()).map_err(|it| it.to_string())
    });
    // Most commands never look, so only those that do should fail.
    match written {
        Ok(()) => drop(environment.insert(VARIABLE.into(), path.into())),
        Err(why) => crate::complain(why),
    }
}

fn host_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().display().to_string()
}

/// Which line of the list of nodes is ours, for an agent that the batch system started.
fn slot_index(access: &NodeAccess) -> usize {
    let Launcher::BatchSystem { index_variable } = &access.launcher else { return 0 };
    std::env::var(index_variable).ok().and_then(|index| index.parse().ok()).unwrap_or(0)
}

/// One for every node of the allocation, even those left idle.
fn shares(access: &NodeAccess, subjob: &Subjob) -> Result<Vec<Share>, String> {
    let lines = spread::parse(&list_nodes(&access.list)?).map_err(|misfit| misfit.to_string())?;
    let hosts = match access.launcher {
        Launcher::BatchSystem { .. } => lines,
        Launcher::EachNode { .. } | Launcher::AllNodes { .. } => spread::merge(lines),
    };
    let counts = spread::spread(&hosts, subjob.count, subjob.cores, subjob.nodes)
        .map_err(|misfit| misfit.to_string())?;
    let share = |(Host { name, .. }, processes)| Share { host: name, processes };
    Ok(hosts.into_iter().zip(counts).map(share).collect())
}

fn list_nodes(script: &str) -> Result<String, String> {
    let reason = match Command::new("/bin/sh").args(["-c", script]).stdin(Stdio::null()).output() {
        Ok(listed) if listed.status.success() => {
            return Ok(String::from_utf8_lossy(&listed.stdout).into_owned());
        }
        Ok(failed) => epitaph(failed.status, &failed.stderr),
        Err(error) => error.to_string(),
    };
    Err(format!("cannot list the allocation's nodes: {reason}"))
}
