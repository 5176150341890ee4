//! What the user wants booked, as a job that runs nothing.

use std::collections::HashSet;
use std::path::PathBuf;

use downbeat_schemas::jobfile::{self, Profile, Settings};
use downbeat_schemas::{Description, Moment, Reserve, SiteName, Span, Split};
use miette::{Result, bail, miette};

use crate::job_files;
use crate::requests::refusal;
use crate::terminal::times::moment;

/// Added to a job file's walltime, so that the job still fits if it starts a little late.
const MARGIN: Span = Span::from_minutes(5);

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("shape").required(true))]
pub struct Wish {
    /// Book what this job file needs
    #[arg(group = "shape")]
    file: Option<PathBuf>,
    /// Book cores at a site; may be repeated
    #[arg(long = "site", value_name = "NAME=CORES", value_parser = share, group = "shape")]
    sites: Vec<(SiteName, u32)>,
    /// Book cores wherever they are free first
    #[arg(long, value_name = "N", group = "shape")]
    cores: Option<u32>,
    /// Let the --cores lie at up to this many sites
    #[arg(long, value_name = "N", conflicts_with_all = ["file", "sites"])]
    split: Option<u32>,
    /// The window's length [default: the job file's walltime, and 5m]
    #[arg(long = "for", value_name = "DURATION", required_unless_present = "file")]
    length: Option<Span>,
    /// Begin no earlier: +2h, '2030-01-31 18:00' or RFC 3339
    #[arg(long, visible_alias = "start-after", value_name = "TIME", value_parser = moment)]
    start: Option<Moment>,
    /// End no later
    #[arg(long, value_name = "TIME", value_parser = moment)]
    deadline: Option<Moment>,
    /// The batch systems' queue or partition
    #[arg(long, conflicts_with = "file")]
    queue: Option<String>,
    /// The account to charge
    #[arg(long, conflicts_with = "file")]
    project: Option<String>,
    /// A title for the reservation
    #[arg(long)]
    name: Option<String>,
}

fn share(text: &str) -> Result<(SiteName, u32), String> {
    let share = text.split_once('=').and_then(|(site, cores)| Some((site, cores.parse().ok()?)));
    let (site, cores) = share.ok_or("write it as NAME=CORES, such as north=16")?;
    Ok((site.parse::<SiteName>().map_err(|error| error.to_string())?, cores))
}

impl Wish {
    pub fn into_description(self, profile: &Profile) -> Result<Description> {
        let mut job = match &self.file {
            Some(file) => job_files::draft(file, profile)?.description,
            None => self.bare_cores(profile)?,
        };
        let margin = if job.reserve == Reserve::Only { Span::ZERO } else { MARGIN };
        let length = self.length.or(job.length().map(|walltime| walltime + margin));
        let unknown = || miette!("the job file gives no `walltime`; say how long, with --for");
        job.walltime = Some(length.ok_or_else(unknown)?);
        job.subjobs.iter_mut().for_each(|subjob| subjob.walltime = None);
        job.name = self.name.or(job.name);
        job.start_after = self.start.or(job.start_after);
        job.deadline = self.deadline.or(job.deadline);
        (job.reserve, job.hold_barrier) = (Reserve::Only, false);
        job.validate().map_err(refusal)?;
        Ok(job)
    }

    fn bare_cores(&self, profile: &Profile) -> Result<Description> {
        let mut named = HashSet::new();
        if let Some((site, _)) = self.sites.iter().find(|(site, _)| !named.insert(site)) {
            bail!("--site names `{site}` twice; give its cores once");
        }
        let at_site = |(site, cores): &(SiteName, u32)| Settings {
            name: Some(site.to_string()),
            site: Some(site.clone()),
            count: Some(*cores),
            ..Settings::default()
        };
        let anywhere = self.cores.map(|cores| Settings {
            count: Some(cores),
            split: self.split.map(|max_sites| Split { max_sites }),
            ..Settings::default()
        });
        let job = Settings {
            reserve: Reserve::Only,
            walltime: self.length,
            queue: self.queue.clone(),
            project: self.project.clone(),
            ..Settings::default()
        };
        let subjobs = self.sites.iter().map(at_site).chain(anywhere).collect();
        jobfile::describe_parts(subjobs, job, profile).map_err(refusal)
    }
}
