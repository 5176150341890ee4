//! Takes a part's outputs from where its processes left them. One that fails spoils no other.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use downbeat_files::web::{Web, below_destination};
use downbeat_files::{
    FileError, FileResult, Found, Kind, Piece, Shelf, Sink, at_site, blocking, pack, survey,
};
use downbeat_schemas::files::{Digest, FilePath, InputFile, Location, OutputFile, Tree};
use downbeat_schemas::{Moment, Span, Subject, Subjob};
use nix::unistd::{AccessFlags, access};

use super::scratch::Staged;
use super::{AccountFiles, Gathered, Kept, Warrant};

const LOOK_AGAIN: Duration = Duration::from_secs(1);
/// Failures that are spelt out.
const NAMED: usize = 5;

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
}

impl AccountFiles {
    pub(super) async fn gather(&self, warrant: &Warrant, succeeded: bool) -> FileResult<Gathered> {
        let admitted = self.admit(warrant)?;
        let (subjob, quota) = (&admitted.subjob, self.worker.config.files.results.quota);
        let (mut kept, mut sizes, mut faults) = (vec![], BTreeMap::new(), vec![]);
        let mut room = quota.bytes();
        for sighting in self.look_patiently(warrant, subjob, succeeded).await? {
            let (is_missing, Sighting { output, found, mut fault }) =
                (sighting.is_missing(), sighting);
            // What a failed job wrote must not replace anything. It is kept to be looked at.
            if succeeded && output.to.is_some() && fault.is_none() && !found.is_empty() {
                match self.deliver(subjob, &output, &found).await {
                    Ok(()) => continue,
                    Err(why) => fault = Some(format!("could not be delivered: {why}")),
                }
            }
            let bytes = found.iter().fold(0u64, |sum, it| sum.saturating_add(it.bytes()));
            if is_missing {
                fault = Some("is missing".into());
            } else if bytes > room {
                fault = Some(format!("is over the quota of {quota} for results"));
            } else if !found.is_empty() {
                room -= bytes;
                sizes.insert(output.from.clone(), bytes);
                kept.extend(found);
            }
            faults.extend(fault.map(|fault| format!("output `{}` {fault}", output.from)));
        }
        let more = faults.len().saturating_sub(NAMED);
        faults.truncate(NAMED);
        faults.extend((more > 0).then(|| format!("and so on for {more} more")));
        let failure = (!faults.is_empty()).then(|| faults.join("; "));
        if kept.is_empty() {
            return Ok(Gathered { kept: None, failure });
        }
        let _turn = self.turn(quota.bytes() - room).await;
        let tree = self.keep(warrant, &admitted.owner, kept).await?;
        Ok(Gathered { kept: Some(Kept { tree, sizes }), failure })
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
            let in_place = subjob.inputs.iter().filter(|input| input.from.site().is_some());
            let links: Vec<FilePath> = in_place.filter_map(InputFile::name).collect();
            let sightings = blocking(move || {
                let staged = Staged::read(directory.path());
                Ok(outputs
                    .into_iter()
                    .map(|it| look(&root, it, &staged, &links))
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

/// A pattern leaves out the inputs that are as they came.
fn look(root: &Path, output: OutputFile, staged: &Staged, links: &[FilePath]) -> Sighting {
    let (mut found, mut unfit) = match survey(root, Some(&output.from)) {
        Ok(survey) => (survey.found, survey.unfit),
        Err(FileError::Missing(_)) => (vec![], vec![]),
        Err(why) => {
            return Sighting { output, found: vec![], fault: Some(format!("fails: {why}")) };
        }
    };
    if output.from.is_pattern() {
        found.retain(|file| !staged.is_untouched(file));
        unfit.retain(|(path, _)| !links.iter().any(|link| link.as_str() == path));
    }
    let unreadable = found.extract_if(.., |it| access(&it.source, AccessFlags::R_OK).is_err());
    unfit.extend(unreadable.map(|file| (file.path.to_string(), "cannot be read".into())));
    let fault = unfit.into_iter().next().map(|(path, why)| match path == output.from.as_str() {
        true => why,
        false => format!("lacks `{path}`, which {why}"),
    });
    let fault = fault.filter(|_| !output.optional);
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
