//! Turns RSL into a job's description, and the chores around it. Nothing here does I/O.

mod codes;
mod setting;
mod staging;
mod tools;

use downbeat_schemas::gram::{Code, Failure};
use downbeat_schemas::jobfile::Profile;
use downbeat_schemas::rsl::{self, Variables};
use downbeat_schemas::{Description, Span, Stream};
use serde::{Deserialize, Serialize};
pub(super) use setting::Setting;
pub(super) use tools::Tool;

use crate::worker::errands::Chore;

/// How long a two-phase job's end waits to be acknowledged, as in GRAM5.
const EXPIRATION: Span = Span::from_hours(4);

#[derive(Serialize, Deserialize)]
pub(super) struct Plan {
    pub work: Work,
    /// If one of these fails, so does the submission.
    pub at_once: Vec<Chore>,
    pub before: Vec<Chore>,
    pub after: Vec<Chore>,
    pub clean_up: Vec<Chore>,
    /// The streams that go to the client while the job runs.
    pub taps: Vec<Tap>,
    /// For `globus-job-get-output`.
    pub keeps_output: bool,
    pub two_phase: Option<Span>,
    pub expiration: Span,
    pub is_dry_run: bool,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Work {
    Run(Box<Description>),
    Tool(Tool),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Tap {
    pub stream: Stream,
    pub url: String,
    /// How far it has got in the job's log.
    pub cursor: u64,
    pub sent: u64,
}

impl Plan {
    pub fn of(text: &str, setting: &Setting) -> Result<Self, Failure> {
        let (mut request, scratch) = setting.read(text)?;
        let [part] = request.parts.as_mut_slice() else {
            let why = "a gatekeeper runs one part; give a `+` request to `downbeat submit`";
            return Err(Code::BAD_RSL.because(why));
        };
        if part.door.username.as_ref().is_some_and(|wanted| *wanted != setting.home.login) {
            return Err(Code::AUTHENTICATION.into());
        }
        let mut plan = Self {
            work: Work::Run(Box::default()),
            at_once: vec![],
            before: vec![],
            after: vec![],
            clean_up: vec![],
            taps: vec![],
            keeps_output: false,
            two_phase: part.door.two_phase,
            expiration: part.door.expiration.unwrap_or(EXPIRATION),
            is_dry_run: part.door.dry_run,
        };
        if let Some(tool) = Tool::recognise(part, setting) {
            return Ok(Self { work: Work::Tool(tool), ..plan });
        }
        // The client chose the site when it dialled.
        part.settings.site = None;
        plan.stage(part, scratch, setting)?;
        setting.furnish(&mut part.program);
        let description = request.describe(&Profile::default()).map_err(codes::failure)?;
        Ok(Self { work: Work::Run(description.into()), ..plan })
    }
}

/// Sends what is yet to be sent of the tapped streams where this RSL says.
pub(super) fn redirect(taps: &mut [Tap], text: &str) -> Result<(), Code> {
    let request = rsl::read(&format!("&(executable=-)({text})"), &Variables::default());
    let part = request.ok().and_then(|mut it| it.parts.pop()).ok_or(Code::BAD_STDIO_UPDATE)?;
    let mut changed = taps.to_vec();
    for (stream, places) in [(Stream::Stdout, part.door.stdout), (Stream::Stderr, part.door.stderr)]
    {
        match (places.as_slice(), changed.iter_mut().find(|tap| tap.stream == stream)) {
            ([], _) => {}
            ([place], Some(tap)) if staging::is_live(&place.url) => tap.url = place.url.clone(),
            _ => return Err(Code::BAD_STDIO_UPDATE),
        }
    }
    if part.program.stdout.is_some() || part.program.stderr.is_some() {
        return Err(Code::BAD_STDIO_UPDATE);
    }
    taps.clone_from_slice(&changed);
    Ok(())
}

pub(super) fn stream_code(stream: Stream) -> Code {
    if stream == Stream::Stdout { Code::STDOUT } else { Code::STDERR }
}
