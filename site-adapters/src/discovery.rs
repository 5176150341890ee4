//! Finds the batch systems that this machine can submit to.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use downbeat_schemas::Capacity;
use futures_util::future::join_all;
use serde_json::json;

use crate::BatchConfig;
use crate::dialects::{GridEngine, HtCondor, Lsf, Oar, Pbs, Slurm, Torque};
use crate::driver::Dialect;

/// Each adapter, a command that tells its system from those after it, and its variables.
const SYSTEMS: [(&str, &str, &[&str]); 7] = [
    ("slurm", "sbatch", Slurm::INHERITED),
    ("lsf", "bsub", Lsf::INHERITED),
    ("oar", "oarsub", Oar::INHERITED),
    ("gridengine", "qconf", GridEngine::INHERITED),
    ("pbs", "pbs_rstat", Pbs::INHERITED),
    ("torque", "pbsnodes", Torque::INHERITED),
    ("htcondor", "condor_submit", HtCondor::INHERITED),
];
/// `sudo` takes these off the `PATH`.
const USUAL_PLACES: [&str; 3] = ["/opt/slurm/bin", "/opt/pbs/bin", "/opt/torque/bin"];

/// What a `[batch]` table must say for a service, which has no login environment, to use a system.
#[derive(Clone, Debug)]
pub struct Installation {
    pub adapter: &'static str,
    pub bin: PathBuf,
    pub environment: BTreeMap<&'static str, String>,
    /// Its answer, or why it gave none.
    pub capacity: Result<Capacity, String>,
}

impl Installation {
    pub fn adapters() -> impl Iterator<Item = &'static str> {
        SYSTEMS.into_iter().map(|(adapter, ..)| adapter)
    }

    /// Those whose commands are here, or just the `wanted` one. Those that answer come first.
    pub async fn find(wanted: Option<&str>) -> Vec<Self> {
        let path = env::var_os("PATH").unwrap_or_default();
        let places = env::split_paths(&path).chain(USUAL_PLACES.map(PathBuf::from));
        let places: Vec<PathBuf> = places.filter(|place| place.is_absolute()).collect();
        let holds = |place: &Path, adapter: &str, command: &str| {
            let is_other_pbs = adapter == "torque" && place.join("pbs_rstat").exists();
            place.join(command).is_file() && !is_other_pbs
        };
        let systems = SYSTEMS.into_iter().filter(|it| wanted.is_none_or(|wanted| wanted == it.0));
        let installed = systems.filter_map(|(adapter, command, variables)| {
            let bin = places.iter().find(|place| holds(place, adapter, command))?;
            Some(Self::ask(adapter, bin.clone(), variables))
        });
        let mut found = join_all(installed).await;
        found.sort_by_key(|it| it.capacity.is_err());
        found
    }

    async fn ask(adapter: &'static str, bin: PathBuf, variables: &[&'static str]) -> Self {
        let set = variables.iter().filter_map(|&name| Some((name, env::var(name).ok()?)));
        let table = json!({"adapter": adapter, "bin": bin.to_string_lossy(), "timeout": "10s"});
        let asking = async {
            let config: BatchConfig = serde_json::from_value(table)?;
            Ok::<_, Box<dyn std::error::Error>>(config.open()?.capacity().await?)
        };
        let capacity = asking.await.map_err(|why| why.to_string());
        Self { adapter, bin, environment: set.collect(), capacity }
    }
}
