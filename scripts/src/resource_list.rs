//! The value of `-l` on Downbeat's own command line.

use std::str::FromStr;

use downbeat_schemas::Span;

use crate::Resources;
use crate::dialects::{oar, pbs};
use crate::options::Objection;

/// As `oarsub` or as PBS's `qsub` takes it.
impl FromStr for Resources {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut resources, mut ignored) = (Self::default(), vec![]);
        let taken = if text.contains(['/', '{']) || text.contains("core=") {
            oar::resources(text, &mut resources, &mut ignored)
        } else {
            // Nothing says which system is meant, and they read `2:00` differently.
            for time in text.split(',').filter_map(|it| it.trim().strip_prefix("walltime=")) {
                time.parse::<Span>().map_err(|error| error.to_string())?;
            }
            pbs::resources(text, &mut resources, &mut ignored)
        };
        match (taken, ignored.first()) {
            (Err(Objection::Refused(why)), _) => Err(why),
            (Err(Objection::Ignored(why)), _) => Err(why.into()),
            (Ok(()), Some(item)) => Err(format!("Downbeat has nothing like `{item}`")),
            (Ok(()), None) => Ok(resources),
        }
    }
}
