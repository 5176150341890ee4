//! A subjob's own fields win over the job's, and the job's over the profile's.

use std::collections::BTreeMap;

use super::{Profile, files};
use crate::array::Array;
use crate::files::{InputFile, OutputFile};
use crate::live::TerminalSize;
use crate::{
    Command, Description, Flaw, Launch, Mail, Moment, OsText, PortName, Reserve, Role, SiteName,
    SiteOverride, Size, Span, Speed, Split, Subjob, SubjobName, limits,
};

/// What one layer says. The fields mean what they do in [`Description`] and [`Subjob`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub name: Option<String>,
    pub labels: crate::Labels,
    pub command: Option<Command>,
    pub count: Option<u32>,
    pub cores: Option<u32>,
    pub nodes: Option<u32>,
    pub memory: Option<Size>,
    pub gpus: Option<u32>,
    pub walltime: Option<Span>,
    pub cpu_time: Option<Span>,
    pub queue: Option<String>,
    pub project: Option<String>,
    pub env: BTreeMap<String, OsText>,
    pub directory: Option<String>,
    pub inputs: Vec<InputFile>,
    pub outputs: Option<Vec<OutputFile>>,
    pub stdin: Option<InputFile>,
    pub site: Option<SiteName>,
    pub launch: Option<Launch>,
    pub setup: Option<String>,
    pub native: Option<Vec<String>>,
    pub batch_reservation: Option<String>,
    pub arch: Option<String>,
    pub min_speed: Option<Speed>,
    pub software: Option<Vec<String>>,
    pub container: Option<String>,
    pub attributes: BTreeMap<String, String>,
    pub barrier: Option<Role>,
    pub split: Option<Split>,
    pub ports: Option<Vec<PortName>>,
    pub per_site: BTreeMap<SiteName, SiteOverride>,
    pub sites: Option<Vec<SiteName>>,
    pub retries: Option<u32>,
    pub barrier_timeout: Option<Span>,
    pub idle_budget: Option<Span>,
    pub grid_queue: Option<String>,
    pub array: Option<Array>,
    pub start_after: Option<Moment>,
    pub deadline: Option<Moment>,
    pub reserve: Reserve,
    pub hold_barrier: bool,
    pub mpi: bool,
    pub connected: bool,
    pub interactive: bool,
    pub least_loaded: bool,
    pub terminal: Option<TerminalSize>,
    pub mail: Option<Mail>,
}

/// The valid description of a job with these subjobs.
pub fn describe_parts(
    subjobs: Vec<Settings>,
    mut job: Settings,
    profile: &Profile,
) -> Result<Description, Flaw> {
    let defaults = &profile.defaults;
    let mut description = Description::new(vec![]);
    let (alone, mut bytes) = (subjobs.len() == 1, 0);
    if job.ports.is_some() && !alone {
        let problem = "a port belongs to one subjob; move this there".into();
        return Err(Flaw { path: vec!["ports".into()], problem });
    }
    if job.reserve == Reserve::Only {
        // Nothing runs, so the user need not say what.
        job.command.get_or_insert_with(|| Command::Shell(":".into()));
    }
    for (index, own) in subjobs.into_iter().enumerate() {
        let unnamed = if alone { "main".into() } else { format!("part{}", index + 1) };
        let inherited = job.clone().without_overrides_of(&own);
        let subjob = own.over(inherited).into_subjob(profile, &unnamed).map_err(|mut flaw| {
            flaw.path.splice(0..0, ["subjobs".into(), index.to_string()]);
            flaw
        })?;
        // Each subjob copies the defaults, so this cannot wait until all are made.
        bytes += json_size(&subjob);
        within_limit(bytes)?;
        description.subjobs.push(subjob);
    }
    description.name = job.name;
    description.labels = defaults.labels.clone().into_iter().chain(job.labels).collect();
    description.walltime = job.walltime.or(defaults.walltime);
    let usual_retries = defaults.retries.filter(|_| job.terminal.is_none());
    description.retries = job.retries.or(usual_retries).unwrap_or(description.retries);
    description.barrier_timeout = job.barrier_timeout.or(defaults.barrier_timeout);
    description.idle_budget = job.idle_budget.or(defaults.idle_budget);
    description.grid_queue = job.grid_queue.or_else(|| defaults.grid_queue.clone());
    description.array = job.array.map(|it| with_file(it, &mut description.subjobs)).transpose()?;
    description.start_after = job.start_after;
    description.deadline = job.deadline;
    description.reserve = job.reserve;
    description.hold_barrier = job.hold_barrier;
    description.mpi = job.mpi;
    description.connected = job.connected;
    description.interactive = job.interactive || job.terminal.is_some();
    description.terminal = job.terminal;
    description.least_loaded = job.least_loaded;
    description.mail = Mail::over(job.mail, defaults.mail.as_ref());
    description.sites = job.sites.unwrap_or_else(|| default_sites(defaults, &description.subjobs));
    description.validate()?;
    within_limit(json_size(&description))?;
    Ok(description)
}

/// Makes an array's file an input, and names it by its path in the job's directory.
fn with_file(mut array: Array, subjobs: &mut [Subjob]) -> Result<Array, Flaw> {
    let flaw = |problem| Flaw { path: vec!["array".into()], problem };
    for (path, subjob) in array.lines.iter_mut().chain(&mut array.table).zip(subjobs) {
        let input = InputFile::new(path.parse().map_err(|bad| flaw(format!("{bad}")))?);
        let name = files::standard_input(&mut subjob.inputs, input);
        *path = name.ok_or_else(|| flaw(format!("{path:?} names no file")))?.to_string();
    }
    Ok(array)
}

/// The profile's `sites`, which do not forbid one that the job names.
fn default_sites(defaults: &Settings, subjobs: &[Subjob]) -> Vec<SiteName> {
    let mut sites = defaults.sites.clone().unwrap_or_default();
    for named in subjobs.iter().flat_map(|subjob| subjob.data_sites().chain(&subjob.site)) {
        if !sites.is_empty() && !sites.contains(named) {
            sites.push(named.clone());
        }
    }
    sites
}

pub(super) fn json_size(value: &impl serde::Serialize) -> u64 {
    serde_json::to_vec(value).map_or(0, |json| json.len() as u64)
}

fn within_limit(bytes: u64) -> Result<(), Flaw> {
    if bytes < limits::DESCRIPTION.bytes() {
        return Ok(());
    }
    let problem = format!("spelt out in full, the job is larger than {}", limits::DESCRIPTION);
    Err(Flaw { path: vec!["subjobs".into()], problem })
}

impl Settings {
    /// Fills a subjob's gaps from `below`. A job's name and walltime stay with the job.
    fn over(self, mut below: Self) -> Self {
        below.env.extend(self.env);
        // Longer lists are refused later, and would take long to compare.
        if below.inputs.len().max(self.inputs.len()) <= limits::DECLARED_FILES {
            below.inputs.retain(|shared| !self.inputs.contains(shared));
        }
        below.inputs.extend(self.inputs);
        below.attributes.extend(self.attributes);
        let is_whole =
            self.site.is_some() || self.nodes.is_some() || self.launch == Some(Launch::Once);
        for (site, own) in self.per_site {
            let other = below.per_site.remove(&site).unwrap_or_default();
            let merged = SiteOverride {
                project: own.project.or(other.project),
                queue: own.queue.or(other.queue),
                command: own.command.or(other.command),
                setup: own.setup.or(other.setup),
                native: own.native.or(other.native),
                batch_reservation: own.batch_reservation.or(other.batch_reservation),
            };
            below.per_site.insert(site, merged);
        }
        Self {
            command: self.command.or(below.command),
            count: self.count.or(below.count),
            cores: self.cores.or(below.cores),
            nodes: self.nodes.or(below.nodes),
            memory: self.memory.or(below.memory),
            gpus: self.gpus.or(below.gpus),
            cpu_time: self.cpu_time.or(below.cpu_time),
            queue: self.queue.or(below.queue),
            project: self.project.or(below.project),
            env: below.env,
            directory: self.directory.or(below.directory),
            inputs: below.inputs,
            outputs: self.outputs.or(below.outputs),
            stdin: self.stdin.or(below.stdin),
            site: self.site.or(below.site),
            launch: self.launch.or(below.launch),
            setup: self.setup.or(below.setup),
            native: self.native.or(below.native),
            batch_reservation: self.batch_reservation.or(below.batch_reservation),
            arch: self.arch.or(below.arch),
            min_speed: self.min_speed.or(below.min_speed),
            software: self.software.or(below.software),
            container: self.container.or(below.container),
            attributes: below.attributes,
            barrier: self.barrier.or(below.barrier),
            split: self.split.or(below.split.filter(|_| !is_whole)),
            ports: self.ports.or(below.ports),
            per_site: below.per_site,
            ..self
        }
    }

    /// A workflow's top level, as the defaults of its steps.
    pub(super) fn for_steps(self, profile: &Profile) -> Self {
        let below = profile.defaults.clone().without_overrides_of(&self);
        Self {
            walltime: self.walltime.or(below.walltime),
            retries: self.retries.or(below.retries),
            barrier_timeout: self.barrier_timeout.or(below.barrier_timeout),
            idle_budget: self.idle_budget.or(below.idle_budget),
            grid_queue: self.grid_queue.clone().or_else(|| below.grid_queue.clone()),
            sites: self.sites.clone().or_else(|| below.sites.clone()),
            ..self.over(below)
        }
    }

    /// Drops the parts of these defaults' `per_site` that would overrule what `job` itself says.
    fn without_overrides_of(mut self, job: &Self) -> Self {
        self.per_site.retain(|_, here| {
            here.command.take_if(|_| job.command.is_some());
            here.project.take_if(|_| job.project.is_some());
            here.queue.take_if(|_| job.queue.is_some());
            here.setup.take_if(|_| job.setup.is_some());
            here.native.take_if(|_| job.native.is_some());
            here.batch_reservation.take_if(|_| job.batch_reservation.is_some());
            *here != SiteOverride::default()
        });
        self
    }

    pub(super) fn into_subjob(self, profile: &Profile, unnamed: &str) -> Result<Subjob, Flaw> {
        let defaults = profile.defaults.clone().without_overrides_of(&self);
        let all = self.over(defaults);
        let flaw = |field: &str, problem| Flaw { path: vec![field.into()], problem };
        let name = all.name.as_deref().unwrap_or(unnamed).parse::<SubjobName>();
        let name = name.map_err(|error| flaw("name", error.to_string()))?;
        let missing = || flaw("command", "it is missing; say what to run".into());
        let plain = Subjob::new(name, all.command.ok_or_else(missing)?);
        let (mut inputs, unnamed) = (all.inputs, || flaw("stdin", "name one file".into()));
        let stdin = all.stdin.map(|it| files::standard_input(&mut inputs, it).ok_or_else(unnamed));
        Ok(Subjob {
            name: plain.name,
            command: plain.command,
            count: all.count.unwrap_or(plain.count),
            cores: all.cores.unwrap_or(plain.cores),
            nodes: all.nodes,
            memory: all.memory,
            gpus: all.gpus.unwrap_or(plain.gpus),
            walltime: all.walltime,
            cpu_time: all.cpu_time,
            queue: all.queue,
            project: all.project,
            env: all.env,
            directory: all.directory,
            inputs,
            outputs: all.outputs.unwrap_or_default(),
            stdin: stdin.transpose()?,
            site: all.site,
            launch: all.launch.unwrap_or(plain.launch),
            setup: all.setup,
            native: all.native.unwrap_or_default(),
            batch_reservation: all.batch_reservation,
            arch: all.arch,
            min_speed: all.min_speed,
            software: all.software.unwrap_or_default(),
            container: all.container,
            attributes: all.attributes,
            barrier: all.barrier.unwrap_or(plain.barrier),
            split: all.split,
            ports: all.ports.unwrap_or_default(),
            per_site: all.per_site,
        })
    }
}
