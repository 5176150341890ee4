//! What processes are told of the job's other processes.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::IntoRawFd;
use std::path::{Path, PathBuf};

use downbeat_schemas::link::{Grant, Host};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::journal::is_full;

pub const HOST_FILE_VARIABLE: &str = "DOWNBEAT_HOSTFILE";

/// With [`PLACE_VARIABLES`], what `torch.distributed` reads.
const RENDEZVOUS_VARIABLES: [&str; 2] = ["MASTER_ADDR", "MASTER_PORT"];
const PLACE_VARIABLES: [&str; 6] =
    ["RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK", "NODE_RANK"];

/// Where this node stands among those behind the barrier.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub node: u32,
    pub first_rank: u32,
    /// Processes on this node.
    pub local_size: u32,
    /// Processes behind the barrier, which may be fewer than the job has.
    pub size: u32,
}

impl Place {
    /// `None` for a part outside the barrier.
    pub fn of(grant: &Grant, local_size: u32) -> Option<Self> {
        let size = grant.world.iter().map(|host| host.processes).fold(0, u32::saturating_add);
        Some(Self { node: grant.first_node?, first_rank: grant.first_rank, local_size, size })
    }

    pub fn rank(self, local_rank: u32) -> u32 {
        self.first_rank.saturating_add(local_rank)
    }
}

/// Variables whose names are not ours, so that a value of the user's goes first.
pub fn conventions(
    grant: &Grant,
    place: Option<Place>,
    local_rank: u32,
) -> Vec<(&'static str, String)> {
    if grant.size < 2 {
        return vec![];
    }
    let rendezvous = [grant.rendezvous.address.clone(), grant.rendezvous.port.to_string()];
    let mut variables: Vec<_> = RENDEZVOUS_VARIABLES.into_iter().zip(rendezvous).collect();
    if let Some(it) = place {
        let values = [it.rank(local_rank), it.size, local_rank, it.local_size, it.node, it.node];
        variables.extend(PLACE_VARIABLES.into_iter().zip(values.map(|value| value.to_string())));
    }
    variables
}

/// Whether an inherited variable describes another world: that of the launcher which started the
/// agent, or of a job that the gatekeeper runs in.
pub fn is_foreign(name: &OsStr) -> bool {
    let name = name.to_str().unwrap_or_default();
    let is_pmi = ["PMI_", "PMI2_", "PMIX_"].iter().any(|prefix| name.starts_with(prefix));
    // These tune the library, and are the site's to set.
    let is_setting = name.starts_with("PMIX_MCA_");
    (is_pmi && !is_setting)
        || [HOST_FILE_VARIABLE, "PRTE_LAUNCHED"].contains(&name)
        || RENDEZVOUS_VARIABLES.contains(&name)
        || PLACE_VARIABLES.contains(&name)
}

/// Each node writes its own, since a shared file system may show it another's too late.
///
/// Only the grant says what is in it, and by then the other parts are starting. So what a full disk
/// does not take is kept in memory, for as long as the agent lives.
pub fn write_host_file(directory: &Path, node: u32, world: &[Host]) -> io::Result<PathBuf> {
    let path = directory.join(format!("node-{node}.hosts"));
    let line = |host: &Host| format!("{}:{}\n", host.address, host.processes);
    let lines = String::from_iter(world.iter().map(line));
    match std::fs::write(&path, &lines) {
        Err(error) if is_full(&error) => {
            let mut file = File::from(memfd_create("hosts", MFdFlags::MFD_CLOEXEC)?);
            file.write_all(lines.as_bytes())?;
            Ok(format!("/proc/{}/fd/{}", std::process::id(), file.into_raw_fd()).into())
        }
        written => written.map(|()| path),
    }
}
