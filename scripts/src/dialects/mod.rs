//! A module for each batch system: what its options mean, and what its scripts expect.

mod downbeat;
mod gridengine;
mod lsf;
pub mod oar;
pub mod pbs;
mod slurm;

pub use downbeat::DOWNBEAT;

use crate::options::{Options, Taken};
use crate::wishes::Wishes;

pub const DIALECTS: [&Dialect; 6] =
    [&pbs::PBS, &slurm::SLURM, &lsf::LSF, &oar::OAR, &gridengine::GRID_ENGINE, &DOWNBEAT];

/// Variables, each with shell text for its value, in the terms that the `wrapper` lists.
pub type Variables = &'static [(&'static str, &'static str)];

pub struct Dialect {
    pub system: &'static str,
    pub marker: &'static str,
    pub reach: Reach,
    /// White space may stand before the marker.
    pub is_indentable: bool,
    /// And after its `#`.
    pub is_spaceable: bool,
    /// A `\` at the end of a directive adds the next line to it.
    pub continues: bool,
    /// An option may have several letters after one dash.
    pub has_long_names: bool,
    pub take: fn(&mut Wishes, &str, &mut Options) -> Taken,
    /// Without a file of its own, standard error goes to standard output's.
    pub joins_streams: bool,
    /// In the names of files, each with the shell text that it stands for.
    pub placeholders: Variables,
    /// It is set inside a job of the real system, whose `allocation` and `misleading` then stay.
    pub sign: &'static str,
    pub always: Variables,
    pub allocation: Variables,
    /// These make an `mpirun` call on the real system, so only a script that uses one gets it.
    pub misleading: Variables,
    /// The real system's are right too, unless the job's processes are not the script's tasks.
    pub counts: Variables,
    pub array: Variables,
}

/// Where in a script its system looks for directives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Before the first command.
    Head,
    Whole,
}

impl PartialEq for Dialect {
    fn eq(&self, other: &Self) -> bool {
        self.marker == other.marker
    }
}
