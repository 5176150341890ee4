//! The rules that a description's types do not express. Clients and servers both apply them.

use std::collections::HashSet;

use super::{Command, Description, Launch, Reserve, Role, SiteOverride, Subjob};
use crate::{Size, Span, limits};

/// A broken rule, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {problem}", path.join("."))]
pub struct Flaw {
    /// Keys and list positions in the full form, such as `["subjobs", "0", "count"]`.
    pub path: Vec<String>,
    pub problem: String,
}

pub(super) type Checked = Result<(), Flaw>;

pub(super) fn require(field: &str, holds: bool, problem: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err(Flaw { path: vec![field.into()], problem: problem() }) }
}

fn within(list: &str, key: impl ToString, checked: Checked) -> Checked {
    checked.map_err(|mut flaw| {
        flaw.path.splice(0..0, [list.into(), key.to_string()]);
        flaw
    })
}

impl Description {
    pub fn validate(&self) -> Checked {
        let is_title = |name: &String| name.len() <= 256 && !name.contains(char::is_control);
        require("name", self.name.as_ref().is_none_or(is_title), || {
            "a name is one line of at most 256 bytes".into()
        })?;
        require("labels", self.labels.len() <= limits::LABELS, || {
            format!("a job has at most {} labels", limits::LABELS)
        })?;
        for (key, value) in &self.labels {
            let path = || vec!["labels".into(), key.clone()];
            crate::Label::check(key, value).map_err(|problem| Flaw { path: path(), problem })?;
        }
        duration("walltime", self.walltime)?;
        duration("barrier_timeout", self.barrier_timeout)?;
        self.validate_timing()?;
        self.validate_array()?;
        self.validate_live_input()?;
        require("mail", self.mail.iter().all(|it| it.to.len() <= limits::MAIL_ADDRESSES), || {
            format!("it goes to at most {} addresses", limits::MAIL_ADDRESSES)
        })?;
        number("retries", self.retries, 0, limits::RETRIES)?;
        if self.is_workflow() {
            return self.validate_steps();
        }
        require("subjobs", (1..=limits::SUBJOBS).contains(&self.subjobs.len()), || {
            format!("a job has 1 to {} subjobs, not {}", limits::SUBJOBS, self.subjobs.len())
        })?;
        let mut names = HashSet::new();
        for (index, subjob) in self.subjobs.iter().enumerate() {
            let unique = require("name", names.insert(&subjob.name), || {
                format!("two subjobs are named `{}`; rename one", subjob.name)
            });
            within("subjobs", index, unique.and_then(|()| self.validate_subjob(subjob)))?;
        }
        require("subjobs", self.subjobs.iter().any(|it| it.barrier == Role::Required), || {
            "at least one subjob must have `barrier: required`".into()
        })?;
        let ports: Vec<_> = self.subjobs.iter().flat_map(|subjob| &subjob.ports).collect();
        require(
            "subjobs",
            ports.len() <= limits::PORTS && HashSet::<_>::from_iter(&ports).len() == ports.len(),
            || {
                format!(
                    "a job declares at most {} `ports`, each with a name of its own",
                    limits::PORTS
                )
            },
        )?;
        let processes: u32 = self.subjobs.iter().map(|subjob| subjob.count).sum();
        require("subjobs", processes <= limits::PROCESSES, || {
            format!("a job has at most {} processes, not {processes}", limits::PROCESSES)
        })
    }

    fn validate_live_input(&self) -> Checked {
        let has_file = self.subjobs.iter().any(|subjob| subjob.stdin.is_some());
        require("interactive", !(self.interactive && has_file), || {
            "the job reads a file as its `stdin`; leave one of the two out".into()
        })?;
        if self.terminal.is_none() {
            return Ok(());
        }
        require("terminal", self.interactive, || "it needs `interactive: true`".into())?;
        require("terminal", matches!(&*self.subjobs, [it] if it.ranks(it.count) == 1), || {
            "it serves one process; give one subjob, with `launch: once` if it has a `count`".into()
        })?;
        require("retries", self.retries == 0, || "a job in a `terminal` is not run again".into())
    }

    fn validate_timing(&self) -> Checked {
        batch_name("grid_queue", self.grid_queue.as_deref())?;
        require("idle_budget", self.idle_budget.is_none_or(|it| it >= Span::from_secs(1)), || {
            "it must be 1s or more".into()
        })?;
        let earliest_end = self.start_after.map(|start| start + self.length().unwrap_or_default());
        require(
            "deadline",
            earliest_end.zip(self.deadline).is_none_or(|(end, by)| end <= by),
            || "it leaves less than the walltime after `start_after`".into(),
        )?;
        let books = matches!(self.reserve, Reserve::Always | Reserve::Only);
        require("reserve", !books || self.length().is_some(), || {
            "a reservation needs a length; give a `walltime`".into()
        })?;
        require("reserve", !books || self.reservation.is_none(), || {
            "the job runs in a `reservation` already; leave one of the two out".into()
        })
    }

    fn validate_shape(&self, subjob: &Subjob) -> Checked {
        let is_once = subjob.launch == Launch::Once;
        require("launch", !(self.mpi && is_once), || {
            "with `mpi: true`, Downbeat starts the ranks itself; leave out `launch: once`".into()
        })?;
        let Some(split) = subjob.split else { return Ok(()) };
        number("split", split.max_sites, 1, limits::SUBJOBS as u32)?;
        require("split", !is_once && subjob.nodes.is_none() && subjob.site.is_none(), || {
            "a subjob with `site`, `nodes` or `launch: once` cannot be split".into()
        })
    }

    pub(crate) fn validate_subjob(&self, subjob: &Subjob) -> Checked {
        number("count", subjob.count, 1, limits::PROCESSES)?;
        number("cores", subjob.cores, 1, limits::PER_PROCESS)?;
        number("gpus", subjob.gpus, 0, limits::PER_PROCESS)?;
        if let Some(nodes) = subjob.nodes {
            number("nodes", nodes, 1, limits::NODES)?;
            require("nodes", nodes <= subjob.count, || {
                format!("each node needs a process, so set `count` to {nodes} or more")
            })?;
        }
        require("memory", subjob.memory.is_none_or(|size| size >= Size::from_mib(1)), || {
            "no process runs in less than 1MiB".into()
        })?;
        duration("walltime", subjob.walltime)?;
        duration("cpu_time", subjob.cpu_time)?;
        self.validate_shape(subjob)?;
        requirements(subjob)?;
        subjob.validate_files()?;
        require("stdin", subjob.stdin.is_none() || !self.interactive, || {
            "an `interactive` job reads live input; leave one of the two out".into()
        })?;
        if let Some(site) = &subjob.site {
            require("site", self.allows(subjob, site), || {
                format!("`{site}` is not in the job's `sites`; add it there")
            })?;
        }
        if let Some(directory) = &subjob.directory {
            require("directory", !directory.is_empty(), || "it is empty; leave it out".into())?;
            argument("directory", directory.as_bytes())?;
        }
        for (name, value) in &subjob.env {
            variable(name, value.as_bytes()).map_err(|mut flaw| {
                flaw.path.insert(0, "env".into());
                flaw
            })?;
        }
        site_specific(&SiteOverride {
            project: subjob.project.clone(),
            queue: subjob.queue.clone(),
            command: Some(subjob.command.clone()),
            setup: subjob.setup.clone(),
            native: Some(subjob.native.clone()),
            batch_reservation: subjob.batch_reservation.clone(),
        })?;
        subjob
            .per_site
            .iter()
            .try_for_each(|(site, it)| within("per_site", site, site_specific(it)))
    }
}

fn requirements(subjob: &Subjob) -> Checked {
    batch_name("arch", subjob.arch.as_deref())?;
    subjob.software.iter().try_for_each(|name| batch_name("software", Some(name)))?;
    let is_line =
        |text: &String| (1..=1024).contains(&text.len()) && !text.contains(char::is_control);
    require(
        "attributes",
        subjob.attributes.iter().all(|(name, value)| is_line(name) && is_line(value)),
        || "each name and value is one line of 1 to 1024 bytes".into(),
    )?;
    require(
        "container",
        subjob.container.as_ref().is_none_or(|it| is_line(it) && !it.starts_with('-')),
        || "name an image by its path or URI".into(),
    )
}

fn site_specific(fields: &SiteOverride) -> Checked {
    batch_name("project", fields.project.as_deref())?;
    batch_name("queue", fields.queue.as_deref())?;
    // LSF numbers its reservations after a `#`.
    let reservation = fields.batch_reservation.as_ref().map(|name| name.replace('#', "_"));
    batch_name("batch_reservation", reservation.as_deref())?;
    if let Some(setup) = &fields.setup {
        argument("setup", setup.as_bytes())?;
    }
    for option in fields.native.iter().flatten() {
        require("native", option.len() <= 1024 && !option.contains(char::is_control), || {
            "an option is one line of at most 1024 bytes".into()
        })?;
    }
    let words: Vec<&[u8]> = match &fields.command {
        None => return Ok(()),
        Some(Command::Shell(line)) => vec![line.as_bytes()],
        Some(Command::Program(words)) => words.iter().map(|word| word.as_bytes()).collect(),
    };
    require("command", words.first().is_some_and(|first| !first.trim_ascii().is_empty()), || {
        "it is empty; name a program to run".into()
    })?;
    words.iter().try_for_each(|word| argument("command", word))
}

fn number(field: &str, value: u32, least: u32, most: u32) -> Checked {
    require(field, (least..=most).contains(&value), || {
        format!("it must be from {least} to {most}, not {value}")
    })
}

fn duration(field: &str, span: Option<Span>) -> Checked {
    let allowed = Span::from_secs(1)..=limits::WALLTIME;
    require(field, span.is_none_or(|span| allowed.contains(&span)), || {
        format!("it must be from 1s to {}", limits::WALLTIME)
    })
}

/// These reach a batch system's own parser, so they hold nothing that one treats specially.
fn batch_name(field: &str, name: Option<&str>) -> Checked {
    let is_plain = |name: &str| {
        name.len() <= 128
            && name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-@+/".contains(c))
    };
    require(field, name.is_none_or(is_plain), || {
        "use up to 128 letters, digits and `._-@+/`, starting with a letter or digit".into()
    })
}

fn argument(field: &str, bytes: &[u8]) -> Checked {
    require(field, !bytes.contains(&0), || "no program can be given a NUL byte".into())?;
    require(field, bytes.len() as u64 <= limits::ARGUMENT.bytes(), || {
        "Linux passes no text of 128KiB or more to a program; put it in a file".into()
    })
}

fn variable(name: &str, value: &[u8]) -> Checked {
    require(name, !name.is_empty() && !name.contains('='), || {
        "a variable's name cannot be empty or hold `=`".into()
    })?;
    let ours = ["JOB", "SITE", "STEP", "SUBJOB", "RANK", "SIZE", "TASK"];
    require(
        name,
        !name.strip_prefix("DOWNBEAT_").is_some_and(|rest| ours.contains(&rest)),
        || "Downbeat sets this variable itself; choose another name".into(),
    )?;
    argument(name, &[name.as_bytes(), b"=", value].concat())
}
