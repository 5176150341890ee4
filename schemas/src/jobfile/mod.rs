//! Job files and profiles, as people write them in YAML or JSON, read into a [`Description`].
//!
//! Text becomes a `tree` that remembers where everything stood. Each mapping of `fields` in it
//! becomes one layer of [`Settings`], and the `layers` are stacked: subjob, job, [`Profile`].

mod clock;
mod fields;
mod files;
mod json_schema;
mod layers;
mod profile;
mod steps;
#[cfg(test)]
mod tests;
mod tree;
mod values;
mod vocabulary;
mod yaml;

use std::ops::Range;

pub use clock::Clock;
use fields::{Fields, Level};
pub use json_schema::json_schema;
pub use layers::{Settings, describe_parts};
pub use profile::Profile;
use tree::Node;
pub use yaml::to_yaml;

use crate::gram_contact::Contact;
use crate::{Description, Flaw, Reserve, Subjob, limits};

/// What is wrong with a file, and at which of its bytes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub message: String,
    pub span: Range<usize>,
}

/// The line and the column, from 1, of the byte at `offset`.
pub fn position(text: &str, offset: usize) -> (usize, usize) {
    let before = text.get(..offset).unwrap_or(text);
    (before.matches('\n').count() + 1, before.chars().rev().take_while(|c| *c != '\n').count() + 1)
}

type Read<T> = Result<T, Problem>;

/// A valid job, whose reservation and sites the server has yet to find. It serializes as a job file.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Draft {
    #[serde(flatten)]
    pub description: Description,
    /// As written: an id, a prefix of one, or `last`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reservation: Option<String>,
    /// The subjobs, by position, whose sites RSL named.
    #[serde(skip)]
    pub contacts: Vec<(usize, Contact)>,
    /// What the file asks for and the job will not do, none of which changes its result.
    #[serde(skip)]
    pub warnings: Vec<Problem>,
    /// Its queue is one of the cluster that it was written for, which no site need have.
    #[serde(skip)]
    pub may_drop_queue: bool,
}

impl From<Description> for Draft {
    fn from(description: Description) -> Self {
        Self {
            description,
            reservation: None,
            contacts: vec![],
            warnings: vec![],
            may_drop_queue: false,
        }
    }
}

/// Reads a job file that needs no server to be understood: any `reservation` is a whole id.
pub fn read(text: &str, profile: &Profile, clock: &Clock) -> Result<Description, Problem> {
    let root = tree::parse(text)?;
    let description = draft_of(&root, profile, clock)?.description;
    let reservation = Fields::of(&root, Level::Job)?.get("reservation", values::parsed)?;
    Ok(Description { reservation, ..description })
}

/// Reads a job file, with `profile`'s defaults filled in.
pub fn draft(text: &str, profile: &Profile, clock: &Clock) -> Result<Draft, Problem> {
    draft_of(&tree::parse(text)?, profile, clock)
}

/// Reads a file that holds the fields of one subjob.
pub fn subjob(text: &str, profile: &Profile, unnamed: &str) -> Result<Subjob, Problem> {
    let root = tree::parse(text)?;
    let own = Fields::of(&root, Level::Subjob)?.settings()?;
    let subjob = own.into_subjob(profile, unnamed);
    subjob
        .and_then(|subjob| Description::default().validate_subjob(&subjob).map(|()| subjob))
        .map_err(|flaw| locate(&flaw, &root, None))
}

fn draft_of(root: &Node, profile: &Profile, clock: &Clock) -> Read<Draft> {
    let fields = Fields::of(root, Level::Job)?;
    let Some(nodes) = fields.get("steps", steps::list)? else {
        return job_of(root, &fields, profile, clock);
    };
    steps::workflow(root, nodes, profile, clock).map(Draft::from)
}

/// A job, or a step, that has subjobs.
fn job_of(root: &Node, fields: &Fields, profile: &Profile, clock: &Clock) -> Read<Draft> {
    let job = fields.job_settings(clock)?;
    let nodes = fields.get("subjobs", subjob_list)?;
    let subjobs = match nodes {
        Some(nodes) => nodes
            .iter()
            .map(|node| Fields::of(node, Level::Subjob)?.settings())
            .collect::<Read<_>>()?,
        None => vec![Settings::default()],
    };
    let reservation = fields.get("reservation", |node| match job.reserve {
        Reserve::Auto | Reserve::Never => values::job_reference(node),
        _ => Err(node.problem("the job books a window of its own; leave this or `reserve` out")),
    })?;
    let description = describe_parts(subjobs, job, profile);
    Ok(Draft { reservation, ..description.map_err(|flaw| locate(&flaw, root, nodes))?.into() })
}

/// The valid description of a job of one subjob, such as a command line gives.
pub fn describe(job: Settings, profile: &Profile) -> Result<Description, Flaw> {
    describe_parts(vec![Settings::default()], job, profile)
}

/// One line of JSON that is also YAML, which takes no raw control character or non-character.
pub fn to_json(value: &impl serde::Serialize) -> serde_json::Result<String> {
    let mut json = String::new();
    for c in serde_json::to_string(value)?.chars() {
        if c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}') {
            json += &format!("\\u{:04x}", u32::from(c));
        } else {
            json.push(c);
        }
    }
    Ok(json)
}

fn subjob_list(node: &Node) -> Read<&[Node]> {
    let nodes = node.list("a list of subjobs, each starting with `- `")?;
    match nodes.get(limits::SUBJOBS) {
        Some(extra) => Err(extra.problem(format!("a job has at most {} subjobs", limits::SUBJOBS))),
        None => Ok(nodes),
    }
}

/// Finds where the value with a flaw was written: in its subjob, or else at the top level.
fn locate(flaw: &Flaw, root: &Node, subjobs: Option<&[Node]>) -> Problem {
    let (subjob, path) = match flaw.path.as_slice() {
        [_subjobs, index, path @ ..] => {
            (index.parse().ok().and_then(|index: usize| subjobs?.get(index)), path)
        }
        path => (None, path),
    };
    let written = subjob.into_iter().chain([root]).find_map(|layer| layer.find(path));
    written.or(subjob).unwrap_or(root).problem(format!("`{}`: {}", path.join("."), flaw.problem))
}
