//! Brings a job's outputs and logs to a local directory.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use downbeat_api::{Follow, PartOutputs};
use downbeat_files::{Manifest, Pattern, unpack};
use downbeat_schemas::files::FilePath;
use downbeat_schemas::{Description, Envelope, JobId, JobStatus, Moment, Stream, Update};
use miette::{Result, miette};
use serde::Serialize;

use super::transfer::Transfer;
use super::{Follower, Session};
use crate::terminal::{failure, note, times};

#[derive(Default, Serialize)]
pub struct Fetched {
    /// Below the target.
    pub files: Vec<FilePath>,
    pub bytes: u64,
    /// The parts whose outputs could not be had, and why.
    pub failures: Vec<String>,
}

impl Session {
    /// With `wait`, it follows the job to its end first. It gives the last status.
    pub async fn fetch(
        &self,
        id: &JobId,
        signed: Option<&Envelope>,
        target: &Path,
        wait: bool,
    ) -> Result<(JobStatus, Fetched)> {
        let mut fetched = Fetched::default();
        let job = self.fetch_logs(id, target, wait, &mut fetched).await?;
        // Steps and allocations have outputs of their own.
        if job.results_until.is_some() || job.subjobs.is_empty() || job.array.is_some() {
            self.fetch_outputs(id, signed, target, &mut fetched).await?;
        }
        Ok((job, fetched))
    }

    async fn fetch_logs(
        &self,
        id: &JobId,
        target: &Path,
        wait: bool,
        fetched: &mut Fetched,
    ) -> Result<JobStatus> {
        let mut follower = Follower::new(
            &self.client,
            id.clone(),
            Follow { wait, output: true, ..Follow::default() },
        );
        let (mut logs, mut last) = ([None, None], None);
        while let Some(update) = follower.next().await? {
            let output = match update {
                Update::Output { output, .. } => output,
                Update::Status(job) => {
                    if wait {
                        follower.progress.show(&job);
                    }
                    last = Some(*job);
                    continue;
                }
            };
            let is_error = output.stream == Stream::Stderr;
            let name = || format!("downbeat-{id}.{}", if is_error { "err" } else { "out" });
            let log = logs[usize::from(is_error)].get_or_insert_with(|| {
                fetched.files.extend(name().parse().ok());
                create(target, &name())
            });
            fetched.bytes += output.data.0.len() as u64;
            if let Ok(Err(error)) = log.as_mut().map(|file| file.write_all(&output.data.0)) {
                *log = Err(error);
            }
        }
        let unwritten = logs.into_iter().flatten().filter_map(Result::err);
        fetched.failures.extend(
            unwritten.map(|it| format!("cannot write a log in {}: {it}", target.display())),
        );
        last.ok_or_else(|| miette!("the server did not say how job {id} stands"))
    }

    /// It writes only what the job lists as outputs: as it was `signed` or, failing that, as the
    /// server has it.
    pub async fn fetch_outputs(
        &self,
        id: &JobId,
        signed: Option<&Envelope>,
        target: &Path,
        fetched: &mut Fetched,
    ) -> Result<()> {
        let parts = super::persist(async || self.client.results(id.as_str()).await)
            .await
            .map_err(failure)?;
        let envelope = match signed {
            _ if parts.is_empty() => return Ok(()),
            Some(envelope) => envelope,
            None => &super::persist(async || self.client.envelope(id.as_str()).await)
                .await
                .map_err(failure)?,
        };
        let job = envelope.unverified_mandate().map_err(failure)?.description;
        let steps: HashMap<_, _> = job.steps.iter().map(|it| (&it.name, &it.description)).collect();
        let bytes = parts.iter().fold(0u64, |sum, part| sum.saturating_add(part.tree.bytes));
        let transfer = Transfer::new(&self.client, "fetching", bytes);
        let mut readable = vec![];
        for (part, label) in parts.iter().zip(labels(&parts)) {
            let manifest = match part.kept_until < Moment::now() {
                true => Err(format!("they were kept until {}", times::local(part.kept_until))),
                false => Manifest::read(&part.tree, &transfer.from(&part.origin))
                    .await
                    .map_err(|it| it.to_string()),
            };
            let maker = part.step.as_ref().and_then(|step| steps.get(step).copied());
            match manifest.and_then(|manifest| as_declared(manifest, maker.unwrap_or(&job))) {
                Ok(manifest) => readable.push((part, label, manifest)),
                Err(why) => fetched.failures.push(format!("the outputs of `{label}`: {why}")),
            }
        }
        let mut makers = HashMap::<&FilePath, u32>::new();
        for file in readable.iter().flat_map(|(.., manifest)| manifest.files()) {
            *makers.entry(&file.path).or_default() += 1;
        }
        for (part, label, manifest) in &readable {
            let manifest = manifest.select(|path| match makers.get(path) {
                Some(2..) => format!("{label}/{path}").parse().ok(),
                _ => Some(path.clone()),
            });
            fs::create_dir_all(target)
                .map_err(|it| failure(format!("cannot create {}: {it}", target.display())))?;
            match unpack(&manifest, &transfer.from(&part.origin), target).await {
                Ok(()) => {
                    fetched.files.extend(manifest.files().iter().map(|file| file.path.clone()));
                    fetched.bytes = fetched.bytes.saturating_add(manifest.bytes());
                }
                Err(why) => fetched.failures.push(format!("the outputs of `{label}`: {why}")),
            }
        }
        Ok(())
    }
}

/// A server must not choose which of the user's files are replaced.
fn as_declared(manifest: Manifest, job: &Description) -> Result<Manifest, String> {
    let outputs = job.subjobs.iter().flat_map(|subjob| match job.array {
        Some(_) => subjob.as_slot().outputs,
        None => subjob.outputs.clone(),
    });
    let patterns: Vec<_> = outputs.map(|output| Pattern::new(&output.from)).collect();
    let stray = manifest.paths().find(|path| !patterns.iter().any(|it| it.holds(path))).cloned();
    stray.map_or(Ok(manifest), |path| {
        Err(format!("they hold `{path}`, which the job did not ask for"))
    })
}

/// It does not write through a link of that name.
fn create(target: &Path, name: &str) -> std::io::Result<File> {
    fs::create_dir_all(target)?;
    let _ = fs::remove_file(target.join(name));
    File::create_new(target.join(name))
}

/// The shortest names that tell the parts apart.
fn labels(parts: &[PartOutputs]) -> Vec<String> {
    let name = |part: &PartOutputs| {
        part.step.as_ref().map_or(part.subjob.to_string(), ToString::to_string)
    };
    let forms: [&dyn Fn(&PartOutputs) -> String; 4] = [
        &name,
        &|part| format!("{}.{}", name(part), part.subjob),
        &|part| format!("{}.{}", name(part), part.origin.site),
        &|part| format!("{}.{}", name(part), part.origin.part),
    ];
    let mut spellings = forms.iter().map(|form| parts.iter().map(form).collect::<Vec<_>>());
    let are_distinct =
        |names: &Vec<String>| names.iter().collect::<HashSet<_>>().len() == names.len();
    spellings.find(are_distinct).unwrap_or_else(|| parts.iter().map(name).collect())
}

impl Fetched {
    /// Notes what came and what did not, and says whether all did.
    pub fn tell(&self, target: &Path) -> bool {
        if !self.files.is_empty() {
            note(self.summary(target));
        }
        self.failures.iter().for_each(note);
        self.failures.is_empty()
    }

    pub fn summary(&self, target: &Path) -> String {
        let (target, bytes) = (target.display(), indicatif::BinaryBytes(self.bytes));
        match &self.files[..] {
            [] => "it has no outputs, and printed nothing".into(),
            files @ ([_] | [_, _] | [_, _, _]) => {
                let names: Vec<&str> = files.iter().map(FilePath::as_str).collect();
                format!("fetched {} ({bytes}) to {target}", names.join(", "))
            }
            files => format!("fetched {} files ({bytes}) to {target}", files.len()),
        }
    }
}
