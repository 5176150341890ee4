//! Puts a part's inputs where its processes will start.

use std::collections::HashSet;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::Path;
use std::sync::{Arc, PoisonError, Weak};

use async_trait::async_trait;
use downbeat_files::web::Web;
use downbeat_files::{
    FileError, FileResult, Manifest, Pattern, Piece, STAGED_FILE, Shelf, Sink, Source, Staged,
    at_site, blocking, make_way, unpack,
};
use downbeat_schemas::array::outputs::as_written;
use downbeat_schemas::files::{Digest, FilePath, InputFile, Location, Tree};
use downbeat_schemas::{Outcome, PlacementId, Subject, Subjob};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{AccountFiles, SMALL, ToDaemon, Warrant};
use crate::admission::{Admitted, Handed, vet_passed};

/// Inputs that are worked on together, so that many small ones do not cost a round trip each.
const AT_ONCE: usize = 8;

/// Some or all of one input's files, and where their pieces come from.
struct Load<'a> {
    input: &'a InputFile,
    manifest: Manifest,
    supplier: Supplier<'a>,
}

struct Supplier<'a> {
    files: &'a AccountFiles,
    conductor: &'a Subject,
    placement: &'a PlacementId,
    /// With its index in the share.
    handed: Option<(usize, &'a Handed)>,
    cache: Option<Shelf>,
    is_large: bool,
}

impl AccountFiles {
    /// After a `SiteFailure` it is worth another try.
    pub(super) async fn stage(&self, warrant: &Warrant) -> Result<(), Outcome> {
        let refused = |error| match error {
            FileError::Retry(detail) | FileError::Full(detail) => Outcome::SiteFailure { detail },
            error => Outcome::Refused { detail: error.to_string() },
        };
        let admitted = self.admit(warrant).map_err(refused)?;
        let handed =
            vet_passed(&warrant.placement.share.passed, &admitted, &self.worker.gate.trust())?;
        let (subjob, rules) = (&admitted.subjob, &self.worker.config.files);

        let mut loads = self.loads(warrant, &admitted, &handed).await?;
        let mut paths = HashSet::new();
        // Where two inputs have a file of the same path, the later one counts.
        for load in loads.iter_mut().rev() {
            load.manifest =
                load.manifest.select(|path| (!paths.contains(path)).then(|| path.clone()));
            paths.extend(load.manifest.files().iter().map(|file| file.path.clone()));
        }
        let bytes = loads.iter().fold(0u64, |sum, load| sum.saturating_add(load.manifest.bytes()));
        if bytes > rules.scratch.quota.bytes() {
            let detail =
                format!("its inputs are over the scratch quota of {}", rules.scratch.quota);
            return Err(Outcome::Refused { detail });
        }

        let root = self.working_directory(&warrant.name, subjob).map_err(refused)?;
        let (directory, scratch) = (self.directory(&warrant.name), self.scratch(&warrant.name));
        let (marks, target) = (directory.path().to_owned(), root.clone());
        blocking(move || {
            let made =
                directory.make().and_then(|()| fs::write(directory.path().join(STAGED_FILE), ""));
            let made =
                made.and_then(|()| DirBuilder::new().recursive(true).mode(0o700).create(&scratch));
            made.map_err(FileError::cannot("write to", directory.path()))?;
            fs::read_dir(&target)
                .map(drop)
                .map_err(FileError::cannot("enter the directory", &target))
        })
        .await
        .map_err(refused)?;

        let unpacking: Vec<_> = loads.iter().map(|load| load.unpack(&root)).collect();
        stream::iter(unpacking).buffer_unordered(AT_ONCE).try_collect::<()>().await?;
        self.bring_others(subjob, &root).await?;
        if subjob.outputs.iter().any(|output| output.from.is_pattern()) {
            if rules.web_for_agent(subjob).is_none() {
                let fetched = subjob.inputs.iter().filter(|it| matches!(it.from, Location::Web(_)));
                paths.extend(fetched.filter_map(InputFile::name));
            }
            blocking(move || Staged::add(&marks, &root, paths)).await.map_err(refused)?;
        }
        Ok(())
    }

    async fn loads<'a>(
        &'a self,
        warrant: &'a Warrant,
        admitted: &'a Admitted,
        handed: &'a [Handed],
    ) -> Result<Vec<Load<'a>>, Outcome> {
        let supplier = |handed| Supplier {
            files: self,
            conductor: &warrant.sender,
            placement: &warrant.name.placement,
            handed,
            cache: (!warrant.is_direct).then(|| self.cache.of(&admitted.owner)),
            is_large: false,
        };
        let mut reading = vec![];
        for input in &admitted.subjob.inputs {
            reading.extend(input.tree.iter().map(|tree| Load::read(input, tree, supplier(None))));
            let Some(path) = input.local_path().filter(|_| input.is_unread()) else { continue };
            for (index, it) in handed.iter().enumerate().filter(|(_, it)| it.inputs.contains(&path))
            {
                reading.push(Load::read(input, &it.receipt.tree, supplier(Some((index, it)))));
            }
        }
        let mut loads: Vec<Load> = stream::iter(reading).buffered(AT_ONCE).try_collect().await?;
        loads.chunk_by_mut(|one, other| std::ptr::eq(one.input, other.input)).for_each(keep_apart);
        let has_come =
            |input| loads.iter().any(|it| std::ptr::eq(it.input, input) && !it.manifest.is_empty());
        match admitted.subjob.inputs.iter().find(|input| input.is_unread() && !has_come(*input)) {
            Some(input) => Err(failed(input, "it was not sent, and no earlier step made it", None)),
            None => Ok(loads),
        }
    }

    /// Those at this site, and those on the web.
    async fn bring_others(&self, subjob: &Subjob, root: &Path) -> Result<(), Outcome> {
        let rules = &self.worker.config.files;
        for input in &subjob.inputs {
            let bring = async {
                match (&input.from, input.name()) {
                    (Location::Site { path, .. }, Some(name)) => {
                        let (source, root) = (at_site(path)?, root.to_owned());
                        blocking(move || link(&source, &make_way(&root, &name)?)).await
                    }
                    (Location::Web(_), _) if rules.web_for_agent(subjob).is_none() => {
                        Web::new(&rules.web())?.fetch(input, root, rules.scratch.quota).await
                    }
                    _ => Ok(()),
                }
            };
            bring.await.map_err(|error| failed(input, error, None))?;
        }
        Ok(())
    }
}

/// Several parts of one step may each have made a file of one path. None replaces another.
fn keep_apart(loads: &mut [Load]) {
    let mut taken = HashSet::new();
    for load in loads {
        let Some((_, Handed { receipt, .. })) = load.supplier.handed else { continue };
        load.manifest = load.manifest.select(|path| match taken.contains(path) {
            true => format!("also-{}/{path}", receipt.placement).parse().ok(),
            false => Some(path.clone()),
        });
        taken.extend(load.manifest.files().iter().map(|file| file.path.clone()));
    }
}

fn link(source: &Path, name: &Path) -> FileResult<()> {
    let real = source.canonicalize().map_err(FileError::cannot("find", source))?;
    if name.canonicalize().is_ok_and(|it| it == real) {
        return Ok(());
    }
    if name.is_symlink() {
        let _ = fs::remove_file(name);
    }
    symlink(source, name).map_err(FileError::cannot("create", name))
}

fn failed(
    input: &InputFile,
    why: impl std::fmt::Display,
    producer: Option<PlacementId>,
) -> Outcome {
    Outcome::InputFailed { detail: format!("input `{}`: {why}", input.from), producer }
}

impl<'a> Load<'a> {
    async fn read(
        input: &'a InputFile,
        tree: &Tree,
        mut supplier: Supplier<'a>,
    ) -> Result<Self, Outcome> {
        let mut manifest =
            Manifest::read(tree, &supplier).await.map_err(|it| supplier.blame(input, it))?;
        if let Some(wanted) = input.local_path().filter(|_| supplier.handed.is_some()) {
            let pattern = Pattern::new(&wanted);
            let is_wanted = |path: &FilePath| {
                pattern.holds(path) || as_written(path).is_some_and(|it| pattern.holds(&it))
            };
            manifest =
                manifest.select(|path| renamed(path, &wanted, input).filter(|_| is_wanted(path)));
        }
        supplier.is_large = manifest.bytes() > SMALL.bytes();
        // It would push all else out of the cache, and then itself.
        supplier.cache.take_if(|cache| manifest.bytes() > cache.quota().bytes());
        Ok(Self { input, manifest, supplier })
    }

    async fn unpack(&self, root: &Path) -> Result<(), Outcome> {
        let _turn =
            self.supplier.files.turn(Some(self.supplier.conductor), self.manifest.bytes()).await;
        let unpacked = unpack(&self.manifest, &self.supplier, root).await;
        unpacked.map_err(|error| self.supplier.blame(self.input, error))
    }
}

fn renamed(path: &FilePath, wanted: &FilePath, input: &InputFile) -> Option<FilePath> {
    match (&input.to, path.as_str().strip_prefix(wanted.as_str()).filter(|_| wanted.covers(path))) {
        (None, _) => Some(path.clone()),
        (Some(to), Some(rest)) => format!("{to}{rest}").parse().ok(),
        (Some(to), None) => Some(to.join(path)),
    }
}

impl Supplier<'_> {
    /// A refusal is this site's own trouble. Making the file again would not help.
    fn blame(&self, input: &InputFile, error: FileError) -> Outcome {
        if let FileError::Full(detail) = error {
            return Outcome::SiteFailure { detail };
        }
        let producer = self.handed.filter(|_| !matches!(error, FileError::Refused(_)));
        failed(input, error, producer.map(|(_, handed)| handed.receipt.placement.clone()))
    }

    async fn fetch(&self, digest: Digest) -> FileResult<Piece> {
        let (placement, passed) = (self.placement.clone(), self.handed.map(|(index, _)| index));
        let question = ToDaemon { placement, digest, passed, is_large: self.is_large };
        Piece::checked(digest, self.files.daemon.answer(question).await?).await
    }

    fn lock_for(&self, digest: Digest) -> Arc<tokio::sync::Mutex<()>> {
        let mut locks = self.files.fetching.lock().unwrap_or_else(PoisonError::into_inner);
        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = locks.get(&digest).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(digest, Arc::downgrade(&lock));
        lock
    }
}

#[async_trait]
impl Source for Supplier<'_> {
    async fn get(&self, digest: Digest) -> FileResult<Piece> {
        if let Some((_, Handed { receipt, .. })) = self.handed
            && let Ok(piece) = self.files.results.of(&receipt.owner).get(digest).await
        {
            return Ok(piece);
        }
        let Some(cache) = &self.cache else { return self.fetch(digest).await };
        let lock = self.lock_for(digest);
        let _alone = lock.lock().await;
        if let Ok(piece) = cache.get(digest).await {
            return Ok(piece);
        }
        let piece = self.fetch(digest).await?;
        // A cache that cannot be written only costs the next job some time.
        let _ = cache.put(piece.clone()).await;
        Ok(piece)
    }
}
