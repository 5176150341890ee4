//! Which step makes a file that another reads.

use std::collections::{BTreeSet, HashMap};

use super::Step;
use crate::array::outputs::for_task;
use crate::files::{FilePath, InputFile, Location};

/// The steps that list each output: by its path, or by the place that it is sent to.
pub(super) struct Makers<'a> {
    steps: &'a [Step],
    by_name: HashMap<String, BTreeSet<usize>>,
}

impl<'a> Makers<'a> {
    pub fn of(steps: &'a [Step]) -> Self {
        let mut by_name: HashMap<String, BTreeSet<usize>> = HashMap::new();
        for (index, step) in steps.iter().enumerate() {
            for output in step.description.subjobs.iter().flat_map(|subjob| &subjob.outputs) {
                let name = output.to.as_ref().map_or(output.from.to_string(), Location::to_string);
                by_name.entry(name).or_default().insert(index);
                if step.description.array.is_some() && output.to.is_none() {
                    by_name
                        .entry(for_task(&output.from, '*').to_string())
                        .or_default()
                        .insert(index);
                }
            }
        }
        Self { steps, by_name }
    }

    /// Of several steps that list the file, the reader must name one in `after`.
    pub fn find(
        &self,
        input: &InputFile,
        reader: usize,
        after: &[usize],
    ) -> Result<Option<usize>, String> {
        let is_another = |makers: &&BTreeSet<usize>| makers.iter().any(|maker| *maker != reader);
        let Some(makers) =
            names(input).iter().filter_map(|it| self.by_name.get(it)).find(is_another)
        else {
            return Ok(None);
        };
        let others: Vec<usize> =
            makers.iter().copied().filter(|it| *it != reader).take(2).collect();
        let named: BTreeSet<usize> =
            after.iter().copied().filter(|it| makers.contains(it)).collect();
        match (&others[..], named.len()) {
            ([one, other], 0 | 2..) => Err(format!(
                "`{}` is an output of both `{}` and `{}`; name just one of them in `after`, or give \
                 the files different names",
                input.from, self.steps[*one].name, self.steps[*other].name
            )),
            _ => Ok(named.first().or(others.first()).copied()),
        }
    }
}

/// What a step could list, to make `input`: the file, or a directory above it.
fn names(input: &InputFile) -> Vec<String> {
    match &input.from {
        Location::Local(_) if input.tree.is_some() => vec![],
        Location::Local(_) => {
            let path = input.local_path().as_ref().map(FilePath::to_string).unwrap_or_default();
            let above = path.rmatch_indices('/').map(|(end, _)| path[..end].to_owned());
            [path.clone()].into_iter().chain(above).collect()
        }
        elsewhere => vec![elsewhere.to_string()],
    }
}
