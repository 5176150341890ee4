//! Which step makes a file that another reads.

use std::collections::{BTreeSet, HashMap};

use super::Step;
use crate::array::outputs::for_task;
use crate::files::{InputFile, Location, OutputFile};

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
                for name in listed_as(output, step.description.array.is_some()) {
                    by_name.entry(name).or_default().insert(index);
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

fn listed_as(output: &OutputFile, is_of_array: bool) -> Vec<String> {
    let from = &output.from;
    match output.to.as_ref().map(Location::to_string) {
        None if is_of_array => vec![from.to_string(), for_task(from, '*').to_string()],
        None => vec![from.to_string()],
        Some(to) if !to.ends_with('/') => vec![to],
        // Only the run will tell which files come, so any in that directory may be this step's.
        Some(to) if is_of_array || from.is_pattern() => vec![to.trim_end_matches('/').into()],
        Some(to) => vec![format!("{to}{from}"), to],
    }
}

/// What a step could list, to make `input`: the file, or a directory above it.
fn names(input: &InputFile) -> Vec<String> {
    let path = match &input.from {
        Location::Local(_) if input.tree.is_some() => return vec![],
        Location::Local(_) => input.local_path().map(|it| it.to_string()).unwrap_or_default(),
        elsewhere => elsewhere.to_string().trim_end_matches('/').into(),
    };
    let above = path.rmatch_indices('/').map(|(end, _)| path[..end].to_owned());
    [path.clone(), format!("{path}/")].into_iter().chain(above).collect()
}
