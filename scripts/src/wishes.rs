//! What a script's directives ask for, whatever their dialect.

use std::collections::BTreeSet;

use downbeat_schemas::jobfile::Settings;
use downbeat_schemas::{MailAddress, Occasion};

use crate::options::{Objection, Taken, refuse};
use crate::{Resources, Submission};

pub const NEEDS_ANOTHER_JOB: &str =
    "it names jobs of another system; make the jobs `steps` of a workflow, with `after`";
pub const IS_HELD: &str = "a job cannot be submitted on hold; remove this, and use `downbeat hold`";
pub const IS_INTERACTIVE: &str = "a script has no terminal; use `downbeat shell`";
pub const STAGES_FILES: &str = "name the files with `#DOWNBEAT --input` and `--output`";
pub const UNLIKE_NODES: &str =
    "a script's nodes are all alike; unlike ones are `subjobs` of a job file";
pub const WHOLE_ENVIRONMENT: Objection =
    Objection::Ignored("your own variables stay here; the job has the site's, and those it names");
pub const RERUN: Objection =
    Objection::Ignored("a job is started again only within the `retries` of your profile");

pub struct Wishes<'a> {
    pub submission: &'a Submission,
    pub settings: Settings,
    pub resources: Resources,
    /// As written, with the dialect's placeholders.
    pub stdout: Option<String>,
    pub stderr: Option<String>,
    pub stdin: Option<String>,
    pub joined: Option<Joined>,
    pub directory: Option<String>,
    /// For a script with no `#!` line.
    pub shell: Option<String>,
    pub overrules_shebang: bool,
    pub mail_to: Vec<MailAddress>,
    pub mail_on: Option<BTreeSet<Occasion>>,
    pub max_running: Option<u32>,
    /// Parts of the present option that the job will do without.
    pub ignored: Vec<String>,
}

/// The stream that also takes the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Joined {
    Stdout,
    Stderr,
}

impl<'a> Wishes<'a> {
    pub fn new(submission: &'a Submission) -> Self {
        Self {
            submission,
            settings: Settings::default(),
            resources: Resources::default(),
            stdout: None,
            stderr: None,
            stdin: None,
            joined: None,
            directory: None,
            shell: None,
            overrules_shebang: false,
            mail_to: vec![],
            mail_on: None,
            max_running: None,
            ignored: vec![],
        }
    }

    /// Ranges such as `1-9:2,20%4`.
    pub fn array(&mut self, text: &str) -> Taken {
        // To every batch system, a lone number is one task.
        let (range, most) = text.split_at(text.find('%').unwrap_or(text.len()));
        let range = range.parse::<u32>().map_or(range.into(), |only| format!("{only}-{only}"));
        self.settings.array = Some(format!("{range}{most}").parse().or_else(refuse)?);
        Ok(())
    }

    /// `A=1,B`, where `B` has the submitter's value.
    pub fn variables(&mut self, list: &str) -> Taken {
        for item in list.split(',').map(str::trim_start) {
            let own = || Some((item, self.submission.environment.get(item)?.as_str()));
            let Some((name, value)) = item.split_once('=').or_else(own) else {
                return refuse(format!(
                    "`{item}` is not set here; write `NAME=value`, with no comma in it"
                ));
            };
            self.settings.env.insert(name.into(), value.into());
        }
        Ok(())
    }

    /// A bare account's name means nothing elsewhere.
    pub fn mail_to(&mut self, list: &str) {
        for address in list.split(',') {
            match address.trim().parse() {
                Ok(address) => self.mail_to.push(address),
                Err(_) => self.ignored.push(address.into()),
            }
        }
    }

    pub fn mail_on(&mut self, occasion: Occasion) {
        self.mail_on.get_or_insert_default().insert(occasion);
    }

    /// The letters of `qsub -m`.
    pub fn mail_letters(&mut self, letters: &str) {
        self.mail_on = Some(BTreeSet::new());
        for letter in letters.chars() {
            match letter {
                'b' => self.mail_on(Occasion::Start),
                'e' => self.mail_on(Occasion::End),
                'a' | 'f' => self.mail_on(Occasion::Failure),
                'n' | ',' => {}
                other => self.ignored.push(other.into()),
            }
        }
    }
}

/// `qsub` takes a file as `[host:]path`.
pub fn without_host(path: String) -> Option<String> {
    let bare = path.split_once(':').filter(|(host, _)| !host.contains(['/', '$']));
    Some(bare.map_or(path.as_str(), |(_, path)| path).into())
}

/// For an option that says whether the job may be run again, which by default it is not.
pub fn rerun(answer: &str) -> Taken {
    if answer.starts_with(['n', 'N']) { Ok(()) } else { Err(RERUN) }
}
