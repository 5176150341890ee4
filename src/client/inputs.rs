//! Reads a job's local inputs, sends what the server lacks, and puts their digests in the job.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::Path;

use async_trait::async_trait;
use downbeat_files::{FileResult, Found, Kind, Pattern, Piece, Sink, find_local, pack};
use downbeat_schemas::files::{FilePath, InputFile, Location, Tree};
use downbeat_schemas::workflow::Graph;
use downbeat_schemas::{Command, Description, OsText, Subjob};
use futures_util::{StreamExt, TryStreamExt, stream};
use indicatif::BinaryBytes;
use miette::Result;

use super::Session;
use super::transfer::Transfer;
use crate::terminal::failure;

type Key = (Location, Option<FilePath>);

/// Small inputs that are sent together, so that many do not cost a round trip each.
const AT_ONCE: usize = 8;
const SMALL: u64 = 1 << 20;

/// The local files of one job.
pub struct Inputs(Vec<(Key, Vec<Found>)>);

impl Inputs {
    /// Finds them, relative to `base`. A program that is among them is added to its subjob's inputs.
    pub fn find(job: &mut Description, base: &Path) -> Result<Self> {
        let in_steps = job.steps.iter_mut().flat_map(|step| &mut step.description.subjobs);
        job.subjobs.iter_mut().chain(in_steps).for_each(|subjob| add_program(subjob, base));
        let mut all = HashMap::new();
        for input in unread(job)? {
            if let Entry::Vacant(place) = all.entry(key(input)) {
                let unreadable = |why| failure(format!("input `{}`: {why}", input.from));
                place.insert(find_local(base, input).map_err(unreadable)?);
            }
        }
        Ok(Self(all.into_iter().collect()))
    }

    fn all(&self) -> impl Iterator<Item = &Found> {
        self.0.iter().flat_map(|(_, found)| found)
    }

    /// Fills in the digests, and sends nothing.
    pub async fn rehearse(self, job: &mut Description) -> Result<()> {
        self.pack(job, &Nowhere).await
    }

    /// It says what was sent, if there was anything to send.
    pub async fn send(self, session: &Session, job: &mut Description) -> Result<Option<String>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let (files, bytes) =
            (self.all().filter(|it| it.kind != Kind::Directory).count(), total(self.all()));
        let transfer = Transfer::new(&session.client, "sending", bytes);
        self.pack(job, &transfer).await?;
        let files = format!(
            "{files} input file{} ({})",
            if files == 1 { "" } else { "s" },
            BinaryBytes(bytes)
        );
        Ok(Some(match transfer.moved() {
            0 => format!("the server has the {files} already"),
            moved if moved < bytes => {
                format!("sent the {} that the server lacked of {files}", BinaryBytes(moved))
            }
            _ => format!("sent {files}"),
        }))
    }

    async fn pack(self, job: &mut Description, sink: &dyn Sink) -> Result<()> {
        let (small, large): (Vec<_>, Vec<_>) =
            self.0.into_iter().partition(|(_, it)| total(it.iter()) <= SMALL);
        let mut trees = HashMap::<Key, Tree>::new();
        for (inputs, at_once) in [(small, AT_ONCE), (large, 1)] {
            let packing = stream::iter(inputs).map(async |(key, found): (Key, _)| {
                match pack(found, sink).await {
                    Ok(tree) => Ok((key, tree)),
                    Err(why) => Err(failure(format!("input `{}`: {why}", key.0))),
                }
            });
            trees.extend(packing.buffer_unordered(at_once).try_collect::<Vec<_>>().await?);
        }
        unread(job)?.into_iter().for_each(|input| input.tree = trees.get(&key(input)).cloned());
        Ok(())
    }
}

impl Session {
    /// Paths are relative to `base`.
    pub async fn send_inputs(&self, job: &mut Description, base: &Path) -> Result<()> {
        Inputs::find(job, base)?.send(self, job).await.map(drop)
    }
}

/// The directory that a job file's paths are relative to.
pub fn base_of(job_file: &Path) -> &Path {
    job_file.parent().unwrap_or(Path::new(""))
}

fn key(input: &InputFile) -> Key {
    (input.from.clone(), input.to.clone())
}

/// The local inputs that have no digests yet, and that no step makes.
fn unread(job: &mut Description) -> Result<Vec<&mut InputFile>> {
    let sources = Graph::of(&job.steps).map_err(failure)?.sources;
    let mut inputs: Vec<_> = job.subjobs.iter_mut().flat_map(|it| &mut it.inputs).collect();
    for (step, made) in job.steps.iter_mut().zip(sources).filter(|(it, _)| it.done_in.is_none()) {
        let is_made = |path: FilePath| made.contains_key(path.as_str());
        let own = step.description.subjobs.iter_mut().flat_map(|it| &mut it.inputs);
        inputs.extend(own.filter(|input| !input.local_path().is_some_and(is_made)));
    }
    inputs.retain(|input| input.is_unread());
    Ok(inputs)
}

fn total<'a>(found: impl Iterator<Item = &'a Found>) -> u64 {
    found.map(Found::bytes).fold(0, u64::saturating_add)
}

/// A relative path to a program can mean nothing else in a fresh directory.
fn add_program(subjob: &mut Subjob, base: &Path) {
    let word = match &subjob.command {
        Command::Program(words) => words.first().map(|word| word.lossy().into_owned()),
        Command::Shell(line) => {
            line.split([' ', '\t', '\n', ';']).find(|it| !it.is_empty()).map(Into::into)
        }
    };
    let is_local =
        |word: &String| word.contains('/') && !word.starts_with('/') && base.join(word).is_file();
    let Some(word) = word.filter(is_local).filter(|_| subjob.directory.is_none()) else { return };
    let program = InputFile::new(Location::Local(word));
    let Some(name) = program.name() else { return };
    match (&mut subjob.command, program.local_path()) {
        (_, Some(_)) => {}
        (Command::Program(words), None) => words[0] = OsText::Utf8(format!("./{name}")),
        (Command::Shell(_), None) => return,
    }
    // What a pattern from outside the folder matches is not known from its name.
    let brings_it = |input: &InputFile| match (input.name(), input.local_path()) {
        (Some(own), Some(_)) => Pattern::new(&own).holds(&name),
        (own, _) => own.is_some_and(|it| it.covers(&name)),
    };
    if !subjob.inputs.iter().any(brings_it) {
        subjob.inputs.insert(0, program);
    }
}

struct Nowhere;

#[async_trait]
impl Sink for Nowhere {
    async fn put(&self, _: Piece) -> FileResult<()> {
        Ok(())
    }
}
