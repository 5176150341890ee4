//! The rules for a subjob's files.

use std::collections::HashSet;

use super::{Flaw, Subjob};
use crate::files::Location;
use crate::{SiteName, limits};

impl Subjob {
    /// The sites that its `site://` files are at. It can run only there.
    pub fn data_sites(&self) -> impl Iterator<Item = &SiteName> {
        let inputs = self.inputs.iter().map(|input| &input.from);
        let outputs = self.outputs.iter().filter_map(|output| output.to.as_ref());
        inputs.chain(outputs).filter_map(Location::site)
    }

    pub(super) fn validate_files(&self) -> Result<(), Flaw> {
        let flaw = |field: &str, problem: String| Err(Flaw { path: vec![field.into()], problem });
        for (field, count) in [("inputs", self.inputs.len()), ("outputs", self.outputs.len())] {
            if count > limits::DECLARED_FILES {
                let most = limits::DECLARED_FILES;
                return flaw(field, format!("list at most {most}; name a directory or a pattern"));
            }
        }
        let mut names = HashSet::new();
        for input in &self.inputs {
            let (from, is_local) = (&input.from, matches!(input.from, Location::Local(_)));
            match input.name() {
                _ if !is_local && input.tree.is_some() => {
                    return flaw("inputs", format!("`{from}` is not local, so it has no `tree`"));
                }
                None if !is_local => {
                    return flaw("inputs", format!("`{from}` ends in no name; give one as `to`"));
                }
                Some(name) if !name.is_pattern() && !names.insert(name.clone()) => {
                    return flaw("inputs", format!("two would be `{name}`; give one another `to`"));
                }
                _ => {}
            }
        }
        for output in &self.outputs {
            match &output.to {
                Some(Location::Local(to)) => {
                    let problem = format!("`to` is an `https://` or `site://` place, not `{to}`");
                    return flaw("outputs", problem);
                }
                Some(to) if output.from.is_pattern() && !to.to_string().ends_with('/') => {
                    let from = &output.from;
                    return flaw("outputs", format!("`{from}` is many files; end `{to}` with `/`"));
                }
                _ => {}
            }
        }
        let mut sites = self.data_sites().chain(&self.site);
        match sites.next().and_then(|first| Some((first, sites.find(|it| *it != first)?))) {
            Some((one, other)) => flaw(
                if self.inputs.is_empty() { "outputs" } else { "inputs" },
                format!("a `site://` file keeps it at `{one}`, so it cannot also be at `{other}`"),
            ),
            None => Ok(()),
        }
    }
}
