//! Brings a job's outputs and logs to a local directory.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use downbeat_api::{Follow, PartOutputs};
use downbeat_files::{Manifest, Pattern, unpack};
use downbeat_schemas::files::FilePath;
use downbeat_schemas::{
    Description, Envelope, JobId, JobStatus, Mandate, Moment, Stream, Subject, Update,
};
use miette::{Result, miette};
use serde::Serialize;

use super::returned::Expected;
use super::transfer::Transfer;
use super::{Follower, Proof, Session, receipts};
use crate::terminal::{failure, note, times};

const REGARDLESS: &str = "`downbeat get --unverified` takes the server's word";

#[derive(Default, Serialize)]
pub struct Fetched {
    /// Below the target.
    pub files: Vec<FilePath>,
    pub bytes: u64,
    /// The parts whose outputs could not be had, and why.
    pub failures: Vec<String>,
}

/// Which copy of a job says what its outputs may be called, and which sites may sign for them.
#[derive(Clone, Copy)]
pub enum Terms<'a> {
    /// This command has submitted it.
    Signed(&'a Envelope),
    /// The server's copy, if the user has signed that.
    Returned,
    /// The server's copy, and no signature is checked.
    Unverified,
}

impl Session {
    /// With `wait`, it follows the job to its end first. It gives the last status.
    pub async fn fetch(
        &self,
        id: &JobId,
        terms: Terms<'_>,
        target: &Path,
        wait: bool,
    ) -> Result<(JobStatus, Fetched)> {
        let mut fetched = Fetched::default();
        let job = self.fetch_logs(id, target, wait, &mut fetched).await?;
        // Steps and allocations have outputs of their own.
        if job.results_until.is_some() || job.subjobs.is_empty() || job.array.is_some() {
            self.fetch_outputs(id, terms, target, &mut fetched).await?;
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

    /// It writes only what the job lists as outputs, and what one of its sites has signed for.
    pub async fn fetch_outputs(
        &self,
        id: &JobId,
        terms: Terms<'_>,
        target: &Path,
        fetched: &mut Fetched,
    ) -> Result<()> {
        let parts = super::persist(async || self.client.results(id.as_str()).await)
            .await
            .map_err(failure)?;
        let mandate = match terms {
            _ if parts.is_empty() => return Ok(()),
            Terms::Signed(envelope) => envelope.unverified_mandate().map_err(failure)?,
            _ => self.returned(id, terms).await?,
        };
        let (job, mut copies) = (&mandate.description, HashMap::new());
        let owner = self.owner(id).await?;
        let steps: HashMap<_, _> = job.steps.iter().map(|it| (&it.name, &it.description)).collect();
        let bytes = parts.iter().fold(0u64, |sum, part| sum.saturating_add(part.tree.bytes));
        let transfer = Transfer::new(&self.client, "fetching", bytes);
        let mut readable = vec![];
        for (part, label) in parts.iter().zip(labels(&parts)) {
            let check = |job: &Mandate| receipts::check(part, &owner, job, &self.trust);
            let mut proof =
                if matches!(terms, Terms::Unverified) { Ok(()) } else { check(&mandate) };
            // An earlier workflow, or a later revision, may have named other sites.
            if proof.is_err() {
                let maker = receipts::done_in(part, &mandate).unwrap_or(id);
                if !copies.contains_key(maker) {
                    copies.insert(maker, self.returned(maker, terms).await?);
                }
                proof = copies.get(maker).map_or(proof, check);
            }
            let manifest = match (part.kept_until < Moment::now(), proof) {
                (true, _) => Err(format!("they were kept until {}", times::local(part.kept_until))),
                (_, Err(why)) => Err(format!("{why}; {REGARDLESS}")),
                (_, Ok(())) => Manifest::read(&part.tree, &transfer.from(&part.origin))
                    .await
                    .map_err(|it| it.to_string()),
            };
            let maker = part.step.as_ref().and_then(|step| steps.get(step).copied());
            match manifest.and_then(|manifest| as_declared(manifest, maker.unwrap_or(job))) {
                Ok(manifest) => readable.push((part, label, manifest)),
                Err(why) => fetched.failures.push(format!("the outputs of `{label}`: {why}")),
            }
        }
        let labelled = Vec::from_iter(readable.iter().map(|(_, label, it)| (label.as_str(), it)));
        for ((part, label, _), manifest) in readable.iter().zip(kept_apart(&labelled)) {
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

    async fn owner(&self, id: &JobId) -> Result<Subject> {
        match &self.proof {
            Proof::Certificate(credential) => Ok(credential.subject().clone()),
            Proof::Token(_) => Ok(self.job(id.as_str()).await?.owner),
        }
    }

    /// The server's copy of a job.
    async fn returned(&self, id: &JobId, terms: Terms<'_>) -> Result<Mandate> {
        let envelope = super::persist(async || self.client.envelope(id.as_str()).await)
            .await
            .map_err(failure)?;
        let copy = envelope.unverified_mandate().map_err(failure)?;
        let owner = match (&self.proof, terms) {
            (Proof::Token(_), _) | (_, Terms::Unverified) => return Ok(copy),
            (_, Terms::Returned) if copy.attestation.is_some() => {
                note(format!(
                    "warning: the server signed job {id}, so only its word names the job's sites and outputs"
                ));
                return Ok(copy);
            }
            (Proof::Certificate(credential), _) => credential.subject(),
        };
        let expected = Expected { owner, server: self.client.server(), job: id, revision: 1 };
        let wrong =
            |why| failure(format!("the server's copy of job {id} is wrong: {why}; {REGARDLESS}"));
        expected.check(&envelope, &self.trust).map_err(wrong)
    }
}

/// Files that several parts have go under their labels. If another is there already, all do.
fn kept_apart(parts: &[(&str, &Manifest)]) -> Vec<Manifest> {
    let rename = |is_moved: &dyn Fn(&FilePath) -> bool| -> Vec<Manifest> {
        let moved = |label, path: &FilePath| match is_moved(path) {
            true => format!("{label}/{path}").parse().ok(),
            false => Some(path.clone()),
        };
        parts.iter().map(|(label, manifest)| manifest.select(|path| moved(label, path))).collect()
    };
    let clashing = repeated(parts.iter().map(|(_, manifest)| *manifest));
    let renamed = rename(&|path| clashing.contains(path));
    let files = || renamed.iter().flat_map(Manifest::files).map(|file| file.path.as_ref());
    let directories: HashSet<&Path> = files().flat_map(|it| it.ancestors().skip(1)).collect();
    let fit = repeated(&renamed).is_empty() && !files().any(|it| directories.contains(it));
    if fit { renamed } else { rename(&|_| true) }
}

fn repeated<'a>(manifests: impl IntoIterator<Item = &'a Manifest>) -> HashSet<&'a FilePath> {
    let (files, mut seen) = (manifests.into_iter().flat_map(Manifest::files), HashSet::new());
    files.map(|file| &file.path).filter(|path| !seen.insert(*path)).collect()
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
