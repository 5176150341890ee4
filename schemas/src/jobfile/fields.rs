//! Which fields may stand where, and how each is read.

use std::collections::HashMap;

use super::tree::{Entry, Node, Value};
use super::vocabulary::{fold, meant};
use super::{Clock, Problem, Read, Settings, files, values};
use crate::array::Array;
use crate::live::TerminalSize;
use crate::{Mail, SiteOverride, Split};

const NAME_AND_SHAPE: &[&str] = &[
    "name", "command", "count", "cores", "nodes", "gpus", "site", "launch", "barrier", "split",
    "ports",
];
const SURROUNDINGS: &[&str] = &["memory", "walltime", "cpu_time", "env", "directory", "per_site"];
const FILES: &[&str] = &["inputs", "outputs", "stdin"];
const REQUIREMENTS: &[&str] = &["arch", "min_speed", "software", "container", "attributes"];
const SITE_SPECIFIC: &[&str] = &["queue", "project", "setup", "native", "batch_reservation"];
/// About a whole job, and the same for many jobs.
const HABITS: &[&str] =
    &["sites", "retries", "barrier_timeout", "idle_budget", "grid_queue", "mail", "labels"];
/// About one whole job.
const OCCASION: &[&str] = &[
    "array",
    "start_after",
    "deadline",
    "reserve",
    "reservation",
    "hold_barrier",
    "mpi",
    "connected",
    "interactive",
    "terminal",
    "least_loaded",
];
/// About a step's place in its workflow.
const OF_A_STEP: &[&str] = &["after", "estimate", "output_sizes", "done_in"];

#[derive(Clone, Copy, Debug)]
pub enum Level {
    Job,
    Step,
    Subjob,
    Site,
    Profile,
    ProfileSite,
    Mail,
    Split,
    Input,
    Output,
    Tree,
    Array,
}

impl Level {
    pub(super) fn fields(self) -> Vec<&'static str> {
        match self {
            Self::Job => [&Self::Subjob.fields(), HABITS, OCCASION, &["subjobs", "steps"]].concat(),
            Self::Step => {
                let of_a_job = Self::Job.fields().into_iter().filter(|field| *field != "steps");
                of_a_job.chain(OF_A_STEP.iter().copied()).collect()
            }
            Self::Subjob => {
                [NAME_AND_SHAPE, SURROUNDINGS, FILES, REQUIREMENTS, SITE_SPECIFIC].concat()
            }
            Self::Site => [&["command"], SITE_SPECIFIC].concat(),
            Self::Profile => {
                [&["url", "subjects"], SURROUNDINGS, REQUIREMENTS, SITE_SPECIFIC, HABITS].concat()
            }
            Self::ProfileSite => SITE_SPECIFIC.into(),
            Self::Mail => vec!["to", "on"],
            Self::Split => vec!["max_sites"],
            Self::Input => vec!["from", "to", "tree"],
            Self::Output => vec!["from", "to", "optional"],
            Self::Tree => vec!["manifest", "files", "bytes"],
            Self::Array => vec!["range", "lines", "table", "max_running"],
        }
    }

    fn noun(self) -> &'static str {
        match self {
            Self::Job => "a job",
            Self::Step => "a step",
            Self::Subjob => "a subjob",
            Self::Site => "a site under `per_site`",
            Self::Profile => "a profile",
            Self::Mail => "`mail`",
            Self::ProfileSite => "a site under a profile's `per_site`",
            Self::Split => "`split`",
            Self::Input => "an input",
            Self::Output => "an output",
            Self::Tree => "`tree`",
            Self::Array => "`array`",
        }
    }

    fn refuse(self, entry: &Entry) -> Problem {
        let (word, here) = (fold(&entry.name), self.fields());
        let written: String = entry.name.chars().take(40).collect();
        let anywhere = [&Self::Job.fields(), &Self::Profile.fields(), OF_A_STEP].concat();
        let exists = anywhere.contains(&word.as_str());
        let guess = if exists { None } else { meant(&word, &here) };
        let known = format!("{} has the fields {}", self.noun(), here.join(", "));
        entry.key.problem(match (guess, meant(&word, &anywhere)) {
            (Some(field), _) => format!("unknown field `{written}`; did you mean `{field}`?"),
            (_, Some(field))
                if matches!(self, Self::Subjob) && [HABITS, OCCASION].concat().contains(&field) =>
            {
                format!("`{field}` is about the whole job; move it to the top level")
            }
            (_, Some(_)) => format!("`{written}` cannot stand here; {known}"),
            (_, None) => format!("unknown field `{written}`; {known}"),
        })
    }
}

/// A mapping that holds only fields of its level, each once.
pub struct Fields<'tree> {
    level: Level,
    nodes: HashMap<String, &'tree Node>,
}

impl<'tree> Fields<'tree> {
    pub fn of(node: &'tree Node, level: Level) -> Read<Self> {
        let entries = match node.value {
            Value::Empty => &[],
            _ => node.map(&format!("the fields of {}, written `field: value`", level.noun()))?,
        };
        let (allowed, mut nodes) = (level.fields(), HashMap::new());
        for entry in entries {
            let field = fold(&entry.name);
            if !allowed.contains(&field.as_str()) {
                return Err(level.refuse(entry));
            }
            if nodes.insert(field, &entry.value).is_some() {
                return Err(entry
                    .key
                    .problem(format!("`{}` is given twice; keep one", entry.name)));
            }
        }
        Ok(Self { level, nodes })
    }

    pub fn get<T>(&self, field: &str, read: impl Fn(&'tree Node) -> Read<T>) -> Read<Option<T>> {
        let node = self.nodes.get(field).filter(|node| !is_null(field, node));
        node.map(|node| read(node))
            .transpose()
            .map_err(|it| Problem { message: format!("`{field}`: {}", it.message), ..it })
    }

    pub fn settings(&self) -> Read<Settings> {
        let per_site = |node| {
            values::table(node, "sites, each with its fields", |site| self.site_override(site))
        };
        Ok(Settings {
            name: self.get("name", values::parsed)?,
            labels: self.get("labels", values::labels)?.unwrap_or_default(),
            command: self.get("command", values::command)?,
            count: self.get("count", values::number)?,
            cores: self.get("cores", values::number)?,
            nodes: self.get("nodes", values::number)?,
            memory: self.get("memory", values::parsed)?,
            gpus: self.get("gpus", values::number)?,
            walltime: self.get("walltime", values::parsed)?,
            cpu_time: self.get("cpu_time", values::parsed)?,
            queue: self.get("queue", values::parsed)?,
            project: self.get("project", values::parsed)?,
            env: self.get("env", values::env)?.unwrap_or_default(),
            directory: self.get("directory", values::parsed)?,
            inputs: self.get("inputs", files::inputs)?.unwrap_or_default(),
            outputs: self.get("outputs", files::outputs)?,
            stdin: self.get("stdin", files::input)?,
            site: self.get("site", values::parsed)?,
            launch: self.get("launch", values::launch)?,
            setup: self.get("setup", values::script)?,
            native: self.get("native", values::one_or_more)?,
            batch_reservation: self.get("batch_reservation", values::parsed)?,
            arch: self.get("arch", values::parsed)?,
            min_speed: self.get("min_speed", values::parsed)?,
            software: self.get("software", values::one_or_more)?,
            container: self.get("container", values::parsed)?,
            attributes: self.get("attributes", values::attributes)?.unwrap_or_default(),
            barrier: self.get("barrier", values::role)?,
            split: self.get("split", split)?,
            ports: self.get("ports", values::one_or_more)?,
            per_site: self.get("per_site", per_site)?.unwrap_or_default(),
            sites: self.get("sites", values::one_or_more)?,
            retries: self.get("retries", values::number)?,
            barrier_timeout: self.get("barrier_timeout", values::parsed)?,
            idle_budget: self.get("idle_budget", values::parsed)?,
            grid_queue: self.get("grid_queue", values::parsed)?,
            mail: self.get("mail", mail)?,
            ..Settings::default()
        })
    }

    /// The settings of a job's top level, which alone may speak of the present.
    pub fn job_settings(&self, clock: &Clock) -> Read<Settings> {
        let moment = |node| values::moment(node, clock);
        Ok(Settings {
            array: self.get("array", array)?,
            start_after: self.get("start_after", moment)?,
            deadline: self.get("deadline", moment)?,
            reserve: self.get("reserve", values::reserve)?.unwrap_or_default(),
            hold_barrier: self.get("hold_barrier", values::flag)?.unwrap_or_default(),
            mpi: self.get("mpi", values::flag)?.unwrap_or_default(),
            connected: self.get("connected", values::flag)?.unwrap_or_default(),
            interactive: self.get("interactive", values::flag)?.unwrap_or_default(),
            least_loaded: self.get("least_loaded", values::flag)?.unwrap_or_default(),
            terminal: self.get("terminal", terminal)?.flatten(),
            ..self.settings()?
        })
    }

    fn site_override(&self, node: &Node) -> Read<SiteOverride> {
        let level = match self.level {
            Level::Profile => Level::ProfileSite,
            _ => Level::Site,
        };
        let Settings { project, queue, command, setup, native, batch_reservation, .. } =
            Fields::of(node, level)?.settings()?;
        Ok(SiteOverride { project, queue, command, setup, native, batch_reservation })
    }
}

/// Its fields, or its range alone.
fn array(node: &Node) -> Read<Array> {
    let Value::Map(_) = node.value else { return values::parsed(node) };
    let fields = Fields::of(node, Level::Array)?;
    Ok(Array {
        range: fields.get("range", values::parsed)?,
        lines: fields.get("lines", values::parsed)?,
        table: fields.get("table", values::parsed)?,
        max_running: fields.get("max_running", values::number)?,
    })
}

/// `{max_sites: 3}`, or the number alone.
fn split(node: &Node) -> Read<Split> {
    let max_sites = match node.value {
        Value::Map(_) => Fields::of(node, Level::Split)?.get("max_sites", values::number)?,
        _ => values::number(node).ok(),
    };
    let unclear = || node.problem("say over how many sites, as in `{max_sites: 3}`");
    max_sites.map(|max_sites| Split { max_sites }).ok_or_else(unclear)
}

/// `{to: ..., on: ...}`, or the addresses alone.
fn mail(node: &Node) -> Read<Mail> {
    let Value::Map(_) = node.value else { return Ok(Mail::new(values::one_or_more(node)?, None)) };
    let fields = Fields::of(node, Level::Mail)?;
    let to = fields.get("to", values::one_or_more)?.unwrap_or_default();
    Ok(Mail::new(to, fields.get("on", values::one_or_more)?))
}

/// A size, or whether to have one of the usual size.
fn terminal(node: &Node) -> Read<Option<TerminalSize>> {
    let usual = values::flag(node).map(|is_wanted| is_wanted.then_some(TerminalSize::USUAL));
    usual.or_else(|_| values::parsed(node).map(Some))
}

/// YAML's words for nothing leave a field out, except where they make sense as text.
fn is_null(field: &str, node: &Node) -> bool {
    match (field, node.unquoted()) {
        ("name" | "command" | "from", Some(_)) | ("directory", Some("~")) => false,
        (_, Some(word)) => matches!(word, "~" | "null" | "Null" | "NULL"),
        (_, None) => matches!(node.value, Value::Empty),
    }
}
