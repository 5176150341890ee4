use std::path::{Path, PathBuf};
use std::process::ExitCode;

use downbeat_schemas::jobfile::Profile;
use downbeat_schemas::{Description, SubjobName};
use miette::{Result, ensure, miette};

use crate::client::{Server, Session, base_of};
use crate::job_files;
use crate::requests::{Requests, allow_site};
use crate::terminal::{Format, jobs};

/// Change a job that has not started, by signing a new revision
///
/// Give a job file to replace the whole description, or options to change parts of it. Subjobs
/// that stay as they were keep their places in their sites' queues.
#[derive(clap::Args)]
pub struct Args {
    /// A job's id, a prefix of it, or `last`
    id: String,
    /// The new description
    #[arg(conflicts_with_all = ["Requests", "Membership", "subjob"])]
    file: Option<PathBuf>,
    #[command(flatten)]
    membership: Membership,
    #[command(flatten)]
    requests: Requests,
    /// Change only this subjob [default: all]
    #[arg(long, value_name = "NAME")]
    subjob: Option<SubjobName>,
    /// Only let it use the sites that the server has gained, as any other change does too
    #[arg(long)]
    new_sites: bool,
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    format: Format,
}

#[derive(Default, PartialEq, clap::Args)]
struct Membership {
    /// Add the subjob whose fields are in this file; may be repeated
    #[arg(long, value_name = "FILE")]
    add: Vec<PathBuf>,
    /// Remove a subjob; may be repeated
    #[arg(long, value_name = "SUBJOB")]
    remove: Vec<String>,
    /// Put the subjob in this file in another's place; may be repeated
    #[arg(long, num_args = 2, value_names = ["SUBJOB", "FILE"])]
    replace: Vec<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    ensure!(
        args.file.is_some()
            || args.new_sites
            || args.requests != Requests::default()
            || args.membership != Membership::default(),
        "say what to change: a job file, or an option such as --walltime or --add"
    );
    let profile = job_files::profile()?;
    let replacement =
        args.file.as_ref().map(|file| job_files::draft(file, &profile)).transpose()?;
    args.server.session_with(&profile, async |session| {
        let job = session.job(&args.id).await?;
        let sites = session.sites(&profile).await?;
        let mut description = match replacement {
            Some(mut draft) => {
                sites.drop_foreign_queue(&mut draft);
                session.complete(draft).await?
            }
            None => session.signed_before(&job).await?.description,
        };
        if let Some(file) = &args.file {
            session.send_inputs(&mut description, base_of(file)).await?;
        }
        args.membership.apply(session, &mut description, &profile).await?;
        if let Some(name) = &args.subjob {
            position(&description, name.as_str())?;
        }
        args.requests.apply(&mut description, args.subjob.as_ref())?;
        let job =
            session.revise(session.mandate(job.id, job.revision, description, &sites)?).await?;
        session.warn_if_short_lived();
        args.format.print(&job, || jobs::revision(&job))?;
        Ok(ExitCode::SUCCESS)
    })
}

impl Membership {
    async fn apply(
        &self,
        session: &Session,
        job: &mut Description,
        profile: &Profile,
    ) -> Result<()> {
        let read = async |file: &Path, unnamed: &str, job: &mut Description| {
            let mut alone = Description::new(vec![job_files::subjob(file, profile, unnamed)?]);
            session.send_inputs(&mut alone, base_of(file)).await?;
            let subjob = alone.subjobs.remove(0);
            allow_site(job, subjob.data_sites().chain(&subjob.site).next());
            Ok::<_, miette::Report>(subjob)
        };
        for [name, file] in self.replace.as_chunks().0 {
            let name = name.to_string_lossy();
            let index = position(job, &name)?;
            job.subjobs[index] = read(file, &name, job).await?;
        }
        for name in &self.remove {
            job.subjobs.remove(position(job, name)?);
        }
        for file in &self.add {
            let mut names = (job.subjobs.len() + 1..).map(|number| format!("part{number}"));
            let unused = names.find(|name| position(job, name).is_err()).unwrap_or_default();
            let subjob = read(file, &unused, job).await?;
            job.subjobs.push(subjob);
        }
        Ok(())
    }
}

fn position(job: &Description, subjob: &str) -> Result<usize> {
    let names: Vec<&str> = job.subjobs.iter().map(|it| it.name.as_str()).collect();
    let unknown = || miette!("the job has no subjob {subjob:?}; it has: {}", names.join(", "));
    names.iter().position(|name| *name == subjob).ok_or_else(unknown)
}
