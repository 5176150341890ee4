//! Two of the Globus commands submit a script that needs the toolkit at the site. The door knows
//! both, and does their work itself.

use std::path::PathBuf;

use downbeat_schemas::rsl::Part;
use downbeat_schemas::{JobId, Stream};
use serde::{Deserialize, Serialize};

use super::Setting;
use super::staging::text;
use crate::gram::job_at;
use crate::worker::errands::{Locker, Start};

/// `stdout` and `stderr` are the command's own, as URLs.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::gram) enum Tool {
    GetOutput {
        job: JobId,
        stream: Stream,
        file: PathBuf,
        from: Start,
        follows: bool,
        stdout: String,
        stderr: String,
        /// What it says if there is no such file.
        complaint: String,
    },
    Clean {
        job: JobId,
        stdout: String,
    },
}

impl Tool {
    /// With a contact that GRAM5 gave, it is an ordinary job, and may find that output yet.
    pub(super) fn recognise(Part { program, door, .. }: &Part, setting: &Setting) -> Option<Self> {
        let arguments: Vec<&str> = program.arguments.iter().map(text).collect();
        let (stdout, stderr) = (door.stdout.first()?.url.clone(), door.stderr.first()?.url.clone());
        match (text(&program.executable).rsplit('/').next()?, arguments.as_slice()) {
            ("globus-job-get-output-helper", [_tag, contact, name, tail, follow, _url]) => {
                let job = job_at(contact)?;
                let stream = if *name == "stderr" { Stream::Stderr } else { Stream::Stdout };
                let lines = tail.parse().or(follow.parse());
                Some(Self::GetOutput {
                    file: Locker::of(&setting.home.jobs, &job).output(stream),
                    job,
                    stream,
                    from: lines.map_or(Start::After(0), Start::LastLines),
                    follows: *follow != "no",
                    stdout,
                    stderr,
                    complaint: format!("Error locating {name} for job {contact}\n"),
                })
            }
            ("globus-sh-exec", ["-exec", script]) if script.starts_with("bad=0;") => {
                let (_, cached) = script.split_once("globus-gass-cache -cleanup-url ")?;
                Some(Self::Clean { job: job_at(cached)?, stdout })
            }
            _ => None,
        }
    }
}
