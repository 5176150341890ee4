use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;

use clap::builder::{OsStringValueParser, TypedValueParser};
use downbeat_api::Client;
use downbeat_schemas::files::{InputFile, Location, OutputFile};
use downbeat_schemas::jobfile::{self, Draft, Settings};
use downbeat_schemas::{Command, JobId, Launch, Moment, OsText, Split};
use miette::Result;

use crate::additions::ResourceLists;
use crate::arrays::{self, ArrayOptions};
use crate::client::{Fetched, Parting, Server, Terms, Unwanted, forward_input, has_input, stream};
use crate::job_files;
use crate::requests::{Requests, refusal};
use crate::terminal::times::moment;
use crate::terminal::{Format, note};

/// Run a command on the grid, stream its output, and exit with its status
///
/// Standard input goes to rank 0. Ctrl-C cancels the job and waits until it has stopped; a second Ctrl-C leaves at once.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  downbeat run -n 4 --walltime 5m -- sh -c 'echo $DOWNBEAT_RANK'"
)]
pub struct Args {
    #[command(flatten)]
    requests: Requests,
    #[command(flatten)]
    resources: ResourceLists,
    #[command(flatten)]
    array: ArrayOptions,
    /// Set a variable; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = OsStringValueParser::new().try_map(variable))]
    env: Vec<(String, OsText)>,
    /// Where the processes start, at the site [default: a fresh scratch directory]
    #[arg(long)]
    directory: Option<String>,
    /// A file, directory, pattern or URL to put where the processes start; may be repeated
    #[arg(long = "input", value_name = "PATH")]
    inputs: Vec<Location>,
    /// A file, directory or pattern to bring back here; may be repeated
    #[arg(long = "output", value_name = "PATH")]
    outputs: Vec<OutputFile>,
    /// A title for the job
    #[arg(long)]
    name: Option<String>,
    /// Start the command once, with the whole allocation
    #[arg(long)]
    once: bool,
    /// Make all processes one MPI_COMM_WORLD
    #[arg(long)]
    mpi: bool,
    /// Leave standard input alone; the command reads /dev/null
    #[arg(long)]
    no_input: bool,
    /// Software that the site must offer, and set up; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    software: Option<Vec<String>>,
    /// Run the command in this image, through the site's Apptainer
    #[arg(long, value_name = "IMAGE")]
    container: Option<String>,
    /// Let the broker divide the processes between up to this many sites
    #[arg(long, value_name = "N")]
    split: Option<u32>,
    /// The broker's queue
    #[arg(long, value_name = "QUEUE")]
    grid_queue: Option<String>,
    /// Start no earlier: +2h, '2030-01-31 18:00' or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = moment)]
    start_after: Option<Moment>,
    /// Fail rather than start too late to end by then
    #[arg(long, value_name = "TIME", value_parser = moment)]
    deadline: Option<Moment>,
    /// Run inside a reservation: its id, a prefix of that, or `last`
    #[arg(long, value_name = "ID")]
    reservation: Option<String>,
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    format: Format,
    /// The program and its arguments, which no shell reads
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn variable(text: OsString) -> Result<(String, OsText), &'static str> {
    let mut halves = text.as_bytes().splitn(2, |byte| *byte == b'=');
    let (name, value) = halves.next().zip(halves.next()).ok_or("write it as NAME=VALUE")?;
    let name = str::from_utf8(name).map_err(|_| "its name is not UTF-8")?;
    Ok((name.into(), OsStr::from_bytes(value).into()))
}

pub fn run(args: Args) -> Result<ExitCode> {
    let profile = job_files::profile()?;
    let words = args.command.iter().map(|word| word.as_os_str().into());
    let array = args.array.into_array();
    let settings = Settings {
        command: Some(Command::Program(words.collect())),
        env: args.env.into_iter().collect(),
        directory: args.directory,
        inputs: args.inputs.into_iter().map(InputFile::new).collect(),
        outputs: Some(args.outputs),
        name: args.name,
        launch: args.once.then_some(Launch::Once),
        mpi: args.mpi,
        interactive: !args.no_input && array.is_none() && has_input(),
        least_loaded: true,
        array,
        software: args.software,
        container: args.container,
        split: args.split.map(|max_sites| Split { max_sites }),
        grid_queue: args.grid_queue,
        start_after: args.start_after,
        deadline: args.deadline,
        ..args.requests.into_settings()
    };
    let mut description = jobfile::describe(settings, &profile).map_err(refusal)?;
    arrays::count_tasks(&mut description, "".as_ref())?;
    args.resources.merged().apply(&mut description).map_err(refusal)?;
    let is_fed = description.interactive;
    args.server.session_with(&profile, async |session| {
        let mut description =
            session.complete(Draft { reservation: args.reservation, ..description.into() }).await?;
        let here = Path::new(".");
        session.send_inputs(&mut description, here).await?;
        let has_outputs = description.subjobs.iter().any(|subjob| !subjob.outputs.is_empty());
        let signed = session.sign(description, &session.sites(&profile).await?)?;
        session.warn_if_short_lived();
        let (client, id) = (&session.client, &signed.job);
        let follow = async |unwanted: &_| {
            tokio::select! {
                code = stream(client, id, args.format, unwanted) => code,
                code = feed(client, id, unwanted), if is_fed => code,
            }
        };
        let fetch = async |code| {
            let (terms, mut fetched) = (Terms::Signed(&signed.envelope), Fetched::default());
            if has_outputs {
                session.fetch_outputs(id, terms, here, &mut fetched).await?;
            }
            Ok(if fetched.tell(here) { code } else { ExitCode::FAILURE })
        };
        session.attend_then(&signed, follow, fetch).await
    })
}

/// Never returns. A job whose input breaks off is `unwanted`: it must not take that for the end.
async fn feed(client: &Client, id: &JobId, unwanted: &Unwanted) -> Result<ExitCode> {
    let parting = forward_input(client, id).await;
    note(&parting);
    if !matches!(parting, Parting::Replaced) {
        unwanted.set();
    }
    std::future::pending().await
}
