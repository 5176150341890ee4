//! What each of GRAM's and DUROC's attributes means for one part of a job.

use std::collections::HashMap;

use super::{Contact, Error, Fault, Program, Relation, Value};
use crate::jobfile::Settings;
use crate::{Launch, Role, Size, Span};

/// These add up when they are repeated.
const CUMULATIVE: [&str; 8] = [
    "environment",
    "librarypath",
    "stdout",
    "stderr",
    "filestagein",
    "filestageinshared",
    "filestageout",
    "filecleanup",
];

/// One subjob of a request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Part {
    pub contact: Option<Contact>,
    /// Its `site` is the contact's host, which may yet have to be looked up.
    pub settings: Settings,
    pub program: Program,
    pub door: Door,
    pub(super) title: Option<String>,
    pub(super) is_mpi: bool,
    pub(super) is_independent: bool,
    /// The first relation that made `door` need a GRAM client.
    pub(super) for_door: Option<Relation>,
}

/// What only a gatekeeper that speaks GRAM to the client can honour. No description holds it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Door {
    /// URLs to fetch first.
    pub executable: Option<String>,
    pub stdin: Option<String>,
    pub stdout: Vec<Destination>,
    pub stderr: Vec<Destination>,
    /// From a URL to a file.
    pub stage_in: Vec<(String, String)>,
    /// From a file to a URL.
    pub stage_out: Vec<(String, String)>,
    pub clean_up: Vec<String>,
    pub two_phase: Option<Span>,
    pub expiration: Option<Span>,
    pub dry_run: bool,
    pub username: Option<String>,
    pub remote_io_url: Option<String>,
    pub scratch_dir: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    pub url: String,
    /// For the GASS cache.
    pub tag: Option<String>,
}

impl Part {
    /// `shared` relations stand beside a `+`, and yield to the part's `own`.
    pub(super) fn of(shared: &[&Relation], own: &[&Relation]) -> Result<Self, Error> {
        let mut part = Self::default();
        for layer in [shared, own] {
            // Each of these has two attributes, which are weighed within one layer.
            let (walltime, memory) = (part.settings.walltime.take(), part.settings.memory.take());
            let mut seen = HashMap::new();
            for relation in layer {
                let name = relation.name();
                let earlier = seen.insert(name.clone(), &relation.values);
                if earlier.is_some_and(|it| *it != relation.values) && !CUMULATIVE.contains(&&*name)
                {
                    return Err(relation.refuse(Fault::Shape, "it is given twice; keep one"));
                }
                part.take(&name, relation)?;
            }
            part.settings.walltime = part.settings.walltime.or(walltime);
            part.settings.memory = part.settings.memory.or(memory);
        }
        for relation in shared.iter().chain(own).filter(|it| it.name() == "librarypath") {
            part.program.add_library_paths(relation.words()?);
        }
        part.fit_to_hosts();
        Ok(part)
    }

    fn take(&mut self, name: &str, relation: &Relation) -> Result<(), Error> {
        let minutes = || relation.limit(|number| Span::from_minutes(number.into()));
        let megabytes = || relation.limit(|number| Size::from_mib(number.into()));
        let settings = &mut self.settings;
        match name {
            "count" => settings.count = Some(relation.number()?),
            "hostcount" => settings.nodes = relation.limit(|number| number)?,
            "queue" => settings.queue = Some(relation.text()?),
            "project" => settings.project = Some(relation.text()?),
            "maxwalltime" => settings.walltime = minutes()?.or(settings.walltime),
            "maxtime" => settings.walltime = settings.walltime.or(minutes()?),
            "maxcputime" => settings.cpu_time = minutes()?,
            "minmemory" | "maxmemory" => settings.memory = settings.memory.max(megabytes()?),
            "name" => self.title = Some(relation.text()?),
            "label" => {
                settings.name = Some(subjob_name(&relation.text()?)).filter(|it| !it.is_empty())
            }
            "jobtype" => self.take_job_type(relation)?,
            "resourcemanagercontact" => {
                let contact = relation.text()?.parse::<Contact>();
                let contact = contact.map_err(|why| relation.refuse(Fault::Value, why))?;
                settings.site = contact.host.parse().ok();
                self.contact = Some(contact);
            }
            "subjobstarttype" => {
                settings.barrier = Some(relation.choice(&[
                    ("strict-barrier", Role::Required),
                    ("loose-barrier", Role::Optional),
                    ("no-barrier", Role::Outside),
                ])?);
            }
            "subjobcommstype" => {
                let choices = [("blocking-join", false), ("independent", true)];
                self.is_independent = relation.choice(&choices)?;
            }
            // GRAM5 itself ignores the first two, and a job's state is always saved.
            "grammyjob" => relation.choice(&[("collective", ()), ("independent", ())])?,
            "proxytimeout" => relation.number().map(drop)?,
            "savestate" => relation.flag().map(drop)?,
            "savejobdescription" if !relation.flag()? => {}
            "savejobdescription" | "gasscache" | "loglevel" | "logpattern" | "restart"
            | "restartcontacts" | "stdoutposition" | "stderrposition" => {
                return Err(relation.refuse(Fault::Unsupported, "Downbeat cannot honour it"));
            }
            _ => return self.take_program(name, relation),
        }
        Ok(())
    }

    fn take_job_type(&mut self, relation: &Relation) -> Result<(), Error> {
        let kind = relation.choice(&["multiple", "single", "mpi", "condor"].map(|it| (it, it)))?;
        if kind == "condor" {
            return Err(relation.refuse(Fault::Unsupported, "Downbeat has no `condor` universe"));
        }
        self.settings.launch = (kind == "single").then_some(Launch::Once);
        self.is_mpi = kind == "mpi";
        Ok(())
    }

    fn take_program(&mut self, name: &str, relation: &Relation) -> Result<(), Error> {
        let (program, door) = (&mut self.program, &mut self.door);
        let was_plain = self.for_door.is_none();
        match name {
            "arguments" => program.arguments = relation.words()?.into(),
            "directory" => program.directory = Some(relation.word()?.clone()),
            "environment" => {
                for (name, value) in relation.pairs()? {
                    program.environment.insert(relation.known(name)?, value.clone());
                }
            }
            // It adds to `environment`, wherever that stands.
            "librarypath" => {}
            "executable" => match place(relation, relation.word()?)? {
                Place::File(path) => (program.executable, door.executable) = (path, None),
                Place::Url(url) => {
                    (program.executable, door.executable) = (url.as_str().into(), Some(url));
                }
            },
            "stdin" => match place(relation, relation.word()?)? {
                Place::File(path) => (program.stdin, door.stdin) = (Some(path), None),
                Place::Url(url) => (program.stdin, door.stdin) = (None, Some(url)),
            },
            "stdout" => destinations(relation, &mut program.stdout, &mut door.stdout)?,
            "stderr" => destinations(relation, &mut program.stderr, &mut door.stderr)?,
            _ => door.take(name, relation)?,
        }
        if was_plain && door.needs_client() {
            self.for_door = Some(relation.clone());
        }
        Ok(())
    }

    /// GRAM lets `host_count` exceed `count`: to a lone process, that gives the other hosts too.
    fn fit_to_hosts(&mut self) {
        let settings = &mut self.settings;
        let count = settings.count.unwrap_or(1);
        if count > 0 && settings.nodes > Some(count) {
            match settings.launch {
                Some(Launch::Once) => settings.count = settings.nodes,
                _ => settings.nodes = Some(count),
            }
        }
    }
}

impl Door {
    /// Staging alone can also be done by a job's `inputs` and `outputs`.
    fn needs_client(&self) -> bool {
        let texts =
            [&self.executable, &self.stdin, &self.username, &self.remote_io_url, &self.scratch_dir];
        texts.iter().any(|text| text.is_some())
            || self.two_phase.or(self.expiration).is_some()
            || self.dry_run
            || !(self.stdout.is_empty() && self.stderr.is_empty() && self.clean_up.is_empty())
    }

    fn take(&mut self, name: &str, relation: &Relation) -> Result<(), Error> {
        let seconds = || relation.limit(|number| Span::from_secs(number.into()));
        let pairs = || -> Result<Vec<_>, Error> {
            let known = |(from, to)| Ok((relation.known(from)?, relation.known(to)?));
            relation.pairs()?.into_iter().map(known).collect()
        };
        match name {
            "filestagein" | "filestageinshared" => self.stage_in.extend(pairs()?),
            "filestageout" => self.stage_out.extend(pairs()?),
            "filecleanup" => {
                for file in relation.words()? {
                    self.clean_up.push(relation.known(file)?);
                }
            }
            "twophase" => {
                self.two_phase = match relation.flag() {
                    Ok(wanted) => wanted.then_some(Span::from_minutes(1)),
                    Err(_) => seconds()?,
                }
            }
            "expiration" => self.expiration = seconds()?,
            "dryrun" => self.dry_run = relation.flag()?,
            "username" => self.username = Some(relation.text()?),
            "remoteiourl" => self.remote_io_url = Some(relation.text()?),
            "scratchdir" => self.scratch_dir = Some(relation.text()?),
            _ => return Err(relation.refuse(Fault::Unknown, "there is no such attribute")),
        }
        Ok(())
    }
}

enum Place {
    File(Value),
    Url(String),
}

fn place(relation: &Relation, word: &Value) -> Result<Place, Error> {
    let start = word.pieces().first().and_then(Value::text).unwrap_or_default();
    let is_scheme = |it: &str| it.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    match start.split_once("://").filter(|(scheme, _)| is_scheme(scheme)) {
        _ if word.text() == Some("") => Err(relation.refuse(Fault::Value, "it is empty")),
        None => Ok(Place::File(word.clone())),
        Some(("file", path)) => {
            let rest = word.pieces().iter().skip(1);
            Ok(Place::File(Value::join([&Value::from(path)].into_iter().chain(rest))))
        }
        Some(_) => relation.known(word).map(Place::Url),
    }
}

/// Written `place`, `place tag`, or as several of those, each in brackets.
fn destinations(
    relation: &Relation,
    file: &mut Option<Value>,
    urls: &mut Vec<Destination>,
) -> Result<(), Error> {
    let listed = relation.values.iter().map(|value| match value {
        Value::Sequence(entry) => entry.as_slice(),
        word => std::slice::from_ref(word),
    });
    for entry in relation.words().map_or_else(|_| listed.collect(), |words| vec![words]) {
        let unclear = || relation.refuse(Fault::Shape, "it takes a file or a URL");
        let (word, tag) = match entry {
            [Value::Sequence(_), ..] => return Err(unclear()),
            [word] => (word, None),
            [word, Value::Literal(tag)] => (word, Some(tag.clone())),
            _ => return Err(unclear()),
        };
        let mut other = None;
        match place(relation, word)? {
            Place::Url(url) => urls.push(Destination { url, tag }),
            Place::File(_) if tag.is_some() => return Err(unclear()),
            Place::File(path) => other = file.replace(path.clone()).filter(|it| *it != path),
        }
        if other.is_some() || (file.is_some() && !urls.is_empty()) {
            return Err(relation.refuse(Fault::Unsupported, "a file must be its only destination"));
        }
    }
    Ok(())
}

/// A label may be any text, such as `subjob 0`.
fn subjob_name(label: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let words: Vec<_> = label.split(|c| !is_plain(c)).filter(|word| !word.is_empty()).collect();
    words.join("-").trim_start_matches(['.', '_', '-']).chars().take(64).collect()
}
