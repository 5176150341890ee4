//! What a script or `-l` asks for, in batch systems' terms, and the subjob that this makes.

use downbeat_schemas::{Description, Flaw, Launch, Size, Span};

/// What an amount is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Per {
    Job,
    Node,
    Task,
    Core,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Resources {
    pub(crate) shape: Shape,
    pub(crate) memory: Option<(Size, Per)>,
    pub(crate) gpus: Option<(u32, Per)>,
    pub(crate) walltime: Option<Span>,
    pub(crate) cpu_time: Option<(Span, Per)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    pub nodes: Option<u32>,
    pub tasks: Option<u32>,
    pub tasks_per_node: Option<u32>,
    /// Of each task.
    pub cores: Option<u32>,
}

/// Tasks as a description's processes.
pub struct Layout {
    count: u32,
    nodes: Option<u32>,
    /// Tasks in each process: several where they share a GPU, or are one task of an array.
    pub fold: u32,
    task_cores: u32,
}

impl Resources {
    /// These, with their gaps filled from `below`.
    pub fn over(self, below: Self) -> Self {
        Self {
            shape: if self.shape == Shape::default() { below.shape } else { self.shape },
            memory: self.memory.or(below.memory),
            gpus: self.gpus.or(below.gpus),
            walltime: self.walltime.or(below.walltime),
            cpu_time: self.cpu_time.or(below.cpu_time),
        }
    }

    /// Overrules what `job` says. As in a batch system, a command that is given nodes or cores
    /// starts once, with all of them, unless Downbeat starts its MPI ranks.
    pub fn apply(&self, job: &mut Description) -> Result<(), Flaw> {
        if *self == Self::default() {
            return Ok(());
        }
        let flaw =
            |field: &str, problem: &str| Flaw { path: vec![field.into()], problem: problem.into() };
        let is_array = job.array.is_some();
        let [subjob] = job.subjobs.as_mut_slice() else {
            return Err(flaw("-l", "it describes one subjob, but this job has several, or steps"));
        };
        let layout = if self.shape == Shape::default() {
            Layout { count: subjob.count, nodes: subjob.nodes, fold: 1, task_cores: subjob.cores }
        } else {
            subjob.launch = if job.mpi { Launch::Each } else { Launch::Once };
            self.layout(is_array)
        };
        if is_array && layout.count > 1 {
            return Err(flaw("nodes", "each task of an array runs on one node"));
        }
        (subjob.count, subjob.nodes) = (layout.count, layout.nodes);
        subjob.cores = layout.task_cores.saturating_mul(layout.fold);
        if let Some((size, per)) = self.memory {
            let mebibytes = size.in_units_of(Size::from_mib(1));
            subjob.memory = Some(Size::from_mib(layout.share(mebibytes, per)));
        }
        if let Some((gpus, per)) = self.gpus {
            subjob.gpus = layout.share(gpus.into(), per).try_into().unwrap_or(u32::MAX);
        }
        if let Some((time, per)) = self.cpu_time {
            let seconds = layout.share(time.secs_rounded_up(), per);
            subjob.cpu_time = Some(Span::from_secs(seconds.try_into().unwrap_or(i64::MAX)));
        }
        subjob.walltime.take_if(|_| self.walltime.is_some());
        job.walltime = self.walltime.or(job.walltime);
        job.validate()
    }

    pub(crate) fn layout(&self, is_array: bool) -> Layout {
        let Shape { nodes, tasks, tasks_per_node, cores } = self.shape;
        let tasks = tasks.unwrap_or(nodes.unwrap_or(1).saturating_mul(tasks_per_node.unwrap_or(1)));
        let nodes =
            nodes.or(tasks_per_node.map(|each| tasks.div_ceil(each))).map(|it| it.min(tasks));
        let plain = Layout { count: tasks, nodes, fold: 1, task_cores: cores.unwrap_or(1) };
        let is_uneven = |(gpus, per): (u32, Per)| {
            plain.share(gpus.into(), per) * u64::from(tasks) != plain.total(gpus.into(), per)
        };
        if !is_array && !self.gpus.is_some_and(is_uneven) {
            return plain;
        }
        let count = nodes.unwrap_or(1);
        Layout { count, nodes: nodes.filter(|_| !is_array), fold: tasks.div_ceil(count), ..plain }
    }
}

impl Layout {
    pub fn tasks(&self) -> u64 {
        u64::from(self.count) * u64::from(self.fold)
    }

    fn total(&self, amount: u64, per: Per) -> u64 {
        let tasks = self.tasks();
        amount.saturating_mul(match per {
            Per::Job => 1,
            Per::Node => self.nodes.unwrap_or(1).into(),
            Per::Task => tasks,
            Per::Core => tasks.saturating_mul(self.task_cores.into()),
        })
    }

    /// One process's part of an amount, rounded up.
    fn share(&self, amount: u64, per: Per) -> u64 {
        self.total(amount, per).div_ceil(self.count.max(1).into())
    }
}
