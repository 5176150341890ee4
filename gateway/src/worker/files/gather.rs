//! Takes a part's outputs from where its processes left them. One that fails spoils no other.

use std::cmp::Reverse;
use std::fs;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use downbeat_files::web::{Web, below_destination};
use downbeat_files::{
    FileError, FileResult, Found, Kind, Piece, Shelf, Sink, Staged, at_site, blocking, pack,
};
use downbeat_schemas::files::{Digest, InputFile, Location, OutputFile, Tree};
use downbeat_schemas::{Moment, Span, Subject, Subjob};
use tokio::task::spawn_blocking;

use super::{AccountFiles, Gathered, Kept, Warrant, scratch};

const LOOK_AGAIN: Duration = Duration::from_secs(1);
/// Failures that are spelt out.
const NAMED: usize = 5;
/// When outputs do not fit, one in so many is left out of the next try.
const LEFT_OUT_AT_ONCE: usize = 8;

/// What there is of one declared output.
struct Sighting {
    output: OutputFile,
    found: Vec<Found>,
    fault: Option<String>,
}

impl Sighting {
    fn is_missing(&self) -> bool {
        self.found.is_empty() && self.fault.is_none() && !self.output.optional
    }

    fn bytes(&self) -> u64 {
        self.found.iter().fold(0, |sum, it| sum.saturating_add(it.bytes()))
    }
}

impl AccountFiles {
    /// Unless all is safe elsewhere in the end, the scratch directory is spared the quota.
    pub(super) async fn gather(&self, warrant: &Warrant, succeeded: bool) -> FileResult<Gathered> {
        let gathered = self.take_outputs(warrant, succeeded).await;
        let (directory, is_safe) =
            (self.directory(&warrant.name), matches!(gathered, Ok((_, true))));
        let _ = spawn_blocking(move || scratch::spare(directory.path(), !is_safe)).await;
        gathered.map(|(gathered, _)| gathered)
    }

    /// Also says whether nothing was left behind.
    async fn take_outputs(
        &self,
        warrant: &Warrant,
        succeeded: bool,
    ) -> FileResult<(Gathered, bool)> {
        let admitted = self.admit(warrant)?;
        let (subjob, quota) = (&admitted.subjob, self.worker.config.files.results.quota);
        let (mut wanted, mut faults, mut missing) = (vec![], vec![], 0);
        let mut room = quota.bytes();
        for mut sighting in self.look_patiently(warrant, subjob, succeeded).await? {
            let (is_missing, bytes) = (sighting.is_missing(), sighting.bytes());
            let (mut fault, Sighting { output, found, .. }) = (sighting.fault.take(), &sighting);
            // What a failed job wrote must not replace anything. It is kept to be looked at.
            if succeeded && output.to.is_some() && fault.is_none() && !found.is_empty() {
                match self.deliver(subjob, output, found).await {
                    Ok(()) => continue,
                    Err(why) => fault = Some(format!("could not be delivered: {why}")),
                }
            }
            if is_missing {
                (fault, missing) = (Some("is missing".into()), missing + 1);
            } else if bytes > room {
                fault = Some(format!("is over the quota of {quota} for results"));
            }
            faults.extend(fault.map(|fault| format!("output `{}` {fault}", output.from)));
            if !found.is_empty() && bytes <= room {
                room -= bytes;
                wanted.push(sighting);
            }
        }
        let _turn = self.turn(None, quota.bytes() - room).await;
        let kept = self.keep_what_fits(warrant, &admitted.owner, wanted, &mut faults).await?;
        let (is_all, more) = (faults.len() == missing, faults.len().saturating_sub(NAMED));
        faults.truncate(NAMED);
        faults.extend((more > 0).then(|| format!("and so on for {more} more")));
        faults.extend((!is_all).then(|| "what was not taken stays at the site".into()));
        let failure = (!faults.is_empty()).then(|| faults.join("; "));
        Ok((Gathered { kept, failure }, is_all))
    }

    /// Other jobs' results, or a full disk, may leave room for only some. The largest go without.
    async fn keep_what_fits(
        &self,
        warrant: &Warrant,
        owner: &Subject,
        mut wanted: Vec<Sighting>,
        faults: &mut Vec<String>,
    ) -> FileResult<Option<Kept>> {
        wanted.sort_by_cached_key(|it| Reverse(it.bytes()));
        while !wanted.is_empty() {
            let found = wanted.iter().flat_map(|it| &it.found).cloned().collect();
            match self.keep(warrant, owner, found).await {
                Ok(tree) => {
                    let sizes = wanted.iter().map(|it| (it.output.from.clone(), it.bytes()));
                    return Ok(Some(Kept { tree, sizes: sizes.collect() }));
                }
                Err(later @ FileError::Retry(_)) => return Err(later),
                // If not even the smallest fits, the disk is full, which may pass.
                Err(later @ FileError::Full(_)) if wanted.len() == 1 => return Err(later),
                Err(why) => {
                    let left_out = wanted.drain(..wanted.len().div_ceil(LEFT_OUT_AT_ONCE));
                    let fault =
                        |it: Sighting| format!("output `{}` cannot be kept: {why}", it.output.from);
                    faults.extend(left_out.map(fault));
                }
            }
        }
        Ok(None)
    }

    /// What a node wrote can take a while to show on a shared file system.
    async fn look_patiently(
        &self,
        warrant: &Warrant,
        subjob: &Subjob,
        succeeded: bool,
    ) -> FileResult<Vec<Sighting>> {
        let config = &self.worker.config;
        let patience =
            if succeeded && !config.is_local() { config.record_delay() } else { Span::ZERO };
        let give_up = tokio::time::Instant::now() + patience.duration();
        loop {
            let root = self.working_directory(&warrant.name, subjob)?;
            let (directory, outputs) = (self.directory(&warrant.name), subjob.outputs.clone());
            let inputs = subjob.inputs.clone();
            let sightings = blocking(move || {
                let staged = Staged::read(directory.path());
                Ok(outputs
                    .into_iter()
                    .map(|it| look(&root, it, &staged, &inputs))
                    .collect::<Vec<_>>())
            });
            let sightings = sightings.await?;
            if tokio::time::Instant::now() >= give_up || !sightings.iter().any(Sighting::is_missing)
            {
                return Ok(sightings);
            }
            tokio::time::sleep(LOOK_AGAIN).await;
        }
    }

    async fn deliver(
        &self,
        subjob: &Subjob,
        output: &OutputFile,
        found: &[Found],
    ) -> FileResult<()> {
        let rules = &self.worker.config.files;
        match &output.to {
            Some(Location::Site { path, .. }) => {
                let (to, is_directory) = (at_site(path)?, path.ends_with('/'));
                let (output, found) = (output.clone(), found.to_vec());
                let place = move |file: &Found| match below_destination(
                    &output,
                    &file.path,
                    is_directory,
                ) {
                    Some(below) => put_in_place(file, &to.join(below)),
                    None => put_in_place(file, &to),
                };
                blocking(move || found.iter().try_for_each(place)).await
            }
            _ if rules.web_for_agent(subjob).is_some() => Ok(()),
            _ => Web::new(&rules.web())?.deliver(output, found).await,
        }
    }

    async fn keep(
        &self,
        warrant: &Warrant,
        owner: &Subject,
        found: Vec<Found>,
    ) -> FileResult<Tree> {
        let noting = Noting(self.results.of(owner), Mutex::default());
        let tree = pack(found, &noting).await?;
        let Noting(shelf, pieces) = noting;
        let pieces = pieces.into_inner().unwrap_or_else(PoisonError::into_inner);
        // The date that users are told is set a moment later.
        let until = Moment::now() + self.worker.config.files.results.keep + Span::from_secs(1);
        shelf.pin(warrant.name.placement.to_string(), pieces, Some(until)).await?;
        Ok(tree)
    }
}

fn look(root: &Path, output: OutputFile, staged: &Staged, inputs: &[InputFile]) -> Sighting {
    let (fault, found) = match staged.survey(root, &output.from, inputs) {
        Ok(survey) => (survey.fault(&output, &output.from), survey.found),
        Err(why) => (Some(format!("fails: {why}")), vec![]),
    };
    Sighting { output, found, fault }
}

/// Nobody sees half a file under its name.
fn put_in_place(file: &Found, to: &Path) -> FileResult<()> {
    let place = || {
        if file.kind == Kind::Directory {
            return fs::create_dir_all(to);
        }
        let parent = to.parent().unwrap_or(to);
        fs::create_dir_all(parent)?;
        let draft = tempfile::NamedTempFile::new_in(parent)?;
        fs::copy(&file.source, draft.path())?;
        draft.as_file().sync_data()?;
        draft.persist(to)?;
        fs::File::open(parent)?.sync_all()
    };
    place().map_err(FileError::cannot("write", to))
}

/// Remembers what went onto a shelf.
struct Noting(Shelf, Mutex<Vec<Digest>>);

#[async_trait]
impl Sink for Noting {
    async fn put(&self, piece: Piece) -> FileResult<()> {
        self.1.lock().unwrap_or_else(PoisonError::into_inner).push(piece.digest());
        self.0.put(piece).await
    }
}
