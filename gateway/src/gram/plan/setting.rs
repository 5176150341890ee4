//! What GRAM tells a request, and its program, about where they are.

use std::path::{Path, PathBuf};

use downbeat_schemas::gram::Failure;
use downbeat_schemas::rsl::{self, Fault, Program, Request, Value, Variables};
use downbeat_schemas::{JobId, Stream, Subject};

use super::codes;
use crate::worker::errands::{Home, Locker};

/// Where the distributions' packages put the toolkit.
const GLOBUS_LOCATION: &str = "/usr";

pub(in crate::gram) struct Setting<'a> {
    pub id: &'a JobId,
    pub contact: &'a str,
    pub owner: &'a Subject,
    pub home: &'a Home,
    /// Its host, port and subject.
    pub gatekeeper: (&'a str, u16, &'a Subject),
    pub trust: &'a Path,
}

impl Setting<'_> {
    pub(super) fn locker(&self) -> Locker {
        Locker::of(&self.home.jobs, self.id)
    }

    /// Also gives the job's scratch directory, if it asks for one.
    pub(super) fn read(&self, text: &str) -> Result<(Request, Option<PathBuf>), Failure> {
        const SCRATCH: &str = "SCRATCH_DIRECTORY";
        let plain = rsl::read(text, &self.variables());
        // The variable depends on an attribute, so a request that uses it is read again.
        let draft = match &plain {
            Err(error) if error.fault == Fault::Evaluation => {
                rsl::read(text, &self.variables().with(SCRATCH, "."))
            }
            plain => plain.clone(),
        };
        let draft = draft.map_err(codes::failure)?;
        let Some(base) = draft.parts.first().and_then(|part| part.door.scratch_dir.as_ref()) else {
            return Ok((plain.map_err(codes::failure)?, None));
        };
        let scratch = self.home.directory.join(base).join(format!("gram_scratch_{}", self.id));
        let request = rsl::read(text, &self.variables().with(SCRATCH, scratch.to_string_lossy()));
        let mut request = request.map_err(codes::failure)?;
        for part in &mut request.parts {
            part.program.environment.entry(SCRATCH.into()).or_insert(value(&scratch));
        }
        Ok((request, Some(scratch)))
    }

    fn variables(&self) -> Variables {
        let ((host, port, subject), locker) = (self.gatekeeper, self.locker());
        Variables::default()
            .with("HOME", self.home.directory.to_string_lossy())
            .with("LOGNAME", &self.home.login)
            .with("GLOBUS_ID", self.owner.as_str())
            .with("GLOBUS_LOCATION", GLOBUS_LOCATION)
            .with("GLOBUS_GRAM_JOB_CONTACT", self.contact)
            .with("GLOBUS_GRAM_JOB_ID", self.id.as_str())
            .with("GLOBUS_CACHED_STDOUT", locker.output(Stream::Stdout).to_string_lossy())
            .with("GLOBUS_CACHED_STDERR", locker.output(Stream::Stderr).to_string_lossy())
            .with("GLOBUS_HOST_MANUFACTURER", "unknown")
            .with("GLOBUS_HOST_CPUTYPE", std::env::consts::ARCH)
            .with("GLOBUS_HOST_OSNAME", "Linux")
            .with("GLOBUS_HOST_OSVERSION", &self.home.kernel)
            .with("GLOBUS_GATEKEEPER_HOST", host)
            .with("GLOBUS_GATEKEEPER_PORT", port.to_string())
            .with("GLOBUS_GATEKEEPER_SUBJECT", subject.as_str())
    }

    /// Adds GRAM's variables to the program's own.
    pub(super) fn furnish(&self, program: &mut Program) {
        let trust = std::path::absolute(self.trust).unwrap_or_else(|_| self.trust.into());
        for (name, value) in [
            ("X509_USER_PROXY", value(&self.locker().proxy())),
            ("X509_CERT_DIR", value(&trust)),
            ("GLOBUS_GRAM_JOB_CONTACT", self.contact.into()),
            ("GLOBUS_LOCATION", GLOBUS_LOCATION.into()),
            ("HOME", value(&self.home.directory)),
            ("LOGNAME", self.home.login.as_str().into()),
        ] {
            program.environment.entry(name.into()).or_insert(value);
        }
    }
}

pub(super) fn value(path: &Path) -> Value {
    Value::Literal(path.to_string_lossy().into())
}
