//! The options with which `run`, `submit` and `modify` say what a job needs.

use downbeat_schemas::jobfile::Settings;
use downbeat_schemas::{Description, Flaw, SiteName, Size, Span, SubjobName};
use downbeat_scripts::tasks_share_processes;

use crate::terminal::failure;

#[derive(Default, PartialEq, clap::Args)]
pub struct Requests {
    /// How many processes
    #[arg(short = 'n', long)]
    count: Option<u32>,
    /// Run at this site
    #[arg(long)]
    pub site: Option<SiteName>,
    /// Cores of each process
    #[arg(long)]
    cores: Option<u32>,
    /// Spread the processes evenly over this many nodes
    #[arg(long)]
    nodes: Option<u32>,
    /// Memory of each process, such as 512MiB or 3G
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// GPUs of each process
    #[arg(long)]
    gpus: Option<u32>,
    /// Time limit, such as 90s, 1h30m or 2:00:00
    #[arg(long, value_name = "DURATION")]
    walltime: Option<Span>,
    /// CPU time of each process, with all that it starts
    #[arg(long, value_name = "DURATION")]
    cpu_time: Option<Span>,
    /// The batch system's queue or partition
    #[arg(long)]
    pub queue: Option<String>,
    /// The account to charge
    #[arg(long)]
    project: Option<String>,
}

impl Requests {
    pub fn into_settings(self) -> Settings {
        let Self { count, site, cores, nodes, memory, gpus, walltime, cpu_time, queue, project } =
            self;
        let rest = Settings::default();
        Settings {
            count,
            site,
            cores,
            nodes,
            memory,
            gpus,
            walltime,
            cpu_time,
            queue,
            project,
            ..rest
        }
    }

    /// Overrules what `job` says, for the subjob named `only` or else for all.
    pub fn apply(&self, job: &mut Description, only: Option<&SubjobName>) -> miette::Result<()> {
        self.overrule(job, only)?;
        job.validate().map_err(failure)
    }

    fn overrule(&self, job: &mut Description, only: Option<&SubjobName>) -> miette::Result<()> {
        allow_site(job, self.site.as_ref());
        job.steps.iter_mut().try_for_each(|step| self.overrule(&mut step.description, only))?;
        for part in job.subjobs.iter_mut().filter(|part| only.is_none_or(|it| *it == part.name)) {
            miette::ensure!(
                self.count.or(self.cores).is_none() || !tasks_share_processes(&part.command),
                "-n and --cores do not fit a script whose tasks share GPUs, or an array's index; \
                 change its directives, or submit it with -l"
            );
            part.count = self.count.unwrap_or(part.count);
            part.cores = self.cores.unwrap_or(part.cores);
            part.gpus = self.gpus.unwrap_or(part.gpus);
            part.nodes = self.nodes.or(part.nodes);
            part.memory = self.memory.or(part.memory);
            part.walltime = self.walltime.or(part.walltime);
            part.cpu_time = self.cpu_time.or(part.cpu_time);
            part.site = self.site.clone().or(part.site.take());
            part.queue = self.queue.clone().or(part.queue.take());
            part.project = self.project.clone().or(part.project.take());
            for here in part.per_site.values_mut() {
                here.queue.take_if(|_| self.queue.is_some());
                here.project.take_if(|_| self.project.is_some());
            }
        }
        Ok(())
    }
}

/// A site that the user names now is not forbidden by the `sites` that the job had.
pub fn allow_site(job: &mut Description, site: Option<&SiteName>) {
    let is_forbidden = |site: &&SiteName| !job.sites.is_empty() && !job.sites.contains(site);
    job.sites.extend(site.filter(is_forbidden).cloned());
}

/// A flaw in a job that options describe, where a path into the full form would not help.
pub fn refusal(flaw: Flaw) -> miette::Report {
    failure(format!("`{}`: {}", flaw.path.last().map_or("", String::as_str), flaw.problem))
}

#[cfg(test)]
mod tests {
    use downbeat_schemas::jobfile::{self, Profile};

    use super::*;

    #[test]
    fn an_option_overrules_per_site_and_sites_for_its_subjob_alone() {
        let text = "sites: [a]\nper_site: {b: {queue: old}}\ncommand: x\nsubjobs: [{}, {}]";
        let mut job =
            jobfile::read(text, &Profile::default(), &crate::terminal::times::clock()).unwrap();
        let (site, before) = ("b".parse::<SiteName>().unwrap(), job.subjobs[0].clone());
        let requests =
            Requests { queue: Some("new".into()), site: Some(site.clone()), ..Requests::default() };
        requests.apply(&mut job, Some(&"part2".parse().unwrap())).unwrap();
        assert_eq!(job.needs(&job.subjobs[1], &site).queue.unwrap(), "new");
        assert_eq!(job.subjobs[0], before);
    }
}
