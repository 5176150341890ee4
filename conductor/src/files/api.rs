//! What users ask of the depot.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use downbeat_api::{
    ApiError, ByteRange, ByteStream, FileApi, FileBody, FileChoice, FileInfo, FileQuery, JobApi,
    Origin, PartOutputs,
};
use downbeat_files::errands::Wish;
use downbeat_files::{
    FileError, FileResult, Manifest, Pattern, Piece, Sink, from_json, pack_stream,
};
use downbeat_identity::Peer;
use downbeat_schemas::files::{Digest, FilePath, InputFile, Results, Tree};
use downbeat_schemas::{Moment, PlacementId, StepName, SubjobName, Ticket, limits};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::Remote;
use super::inputs::Intake;
use crate::record::JobRecord;
use crate::{Conductor, unavailable};

/// Parts that are looked at together.
const AT_ONCE: usize = 8;

/// A part that has started.
struct Ran {
    remote: Remote,
    step: Option<StepName>,
    subjob: SubjobName,
    /// With their signed receipt.
    results: Option<(Tree, String, Moment)>,
    has_ended: bool,
}

#[async_trait]
impl FileApi for Conductor {
    async fn lacking(&self, caller: &Peer, pieces: Vec<Digest>) -> Result<Vec<Digest>, ApiError> {
        Ok(self.intake(caller).1.lacking(pieces).await?)
    }

    async fn put(&self, caller: &Peer, digest: Digest, bytes: Bytes) -> Result<(), ApiError> {
        Ok(self.intake(caller).put(Piece::checked(digest, bytes).await?).await?)
    }

    async fn store(
        &self,
        caller: &Peer,
        name: FilePath,
        executable: bool,
        body: ByteStream,
    ) -> Result<InputFile, ApiError> {
        let (quota, mut length) = (self.intake(caller).1.ceiling().await?, 0);
        let body = body.map(move |bytes| {
            length += bytes.as_ref().map_or(0, |bytes| bytes.len() as u64);
            match length <= quota.bytes() {
                true => bytes.map_err(FileError::from),
                false => Err(FileError::Refused(format!("the file is over {quota}"))),
            }
        });
        let tree = pack_stream(name.clone(), executable, body, &self.intake(caller)).await?;
        Ok(InputFile::stored(&name, tree))
    }

    async fn results(&self, caller: &Peer, job: &str) -> Result<Vec<PartOutputs>, ApiError> {
        let outputs = |Ran { remote, step, subjob, results, .. }| {
            let (tree, receipt, kept_until) = results?;
            Some(PartOutputs { origin: remote.origin, step, subjob, tree, receipt, kept_until })
        };
        Ok(self.parts_of(caller, job).await?.into_iter().filter_map(outputs).collect())
    }

    async fn piece(&self, caller: &Peer, of: Origin, digest: Digest) -> Result<Bytes, ApiError> {
        let site = of.site.clone();
        // A copy that was kept here outlasts its site.
        let piece = self.remote(caller, of).result(digest).await;
        if piece.is_err() && self.sites(caller).await?.iter().all(|it| it.name != site) {
            return Err(ApiError::NotFound(format!("this server has no site `{site}`")));
        }
        Ok(piece?)
    }

    async fn list(
        &self,
        caller: &Peer,
        job: &str,
        query: FileQuery,
    ) -> Result<Vec<FileInfo>, ApiError> {
        list(self.parts_of(caller, job).await?, &query).await.map_err(Into::into)
    }

    async fn read(
        &self,
        caller: &Peer,
        job: &str,
        FileChoice { path, part }: FileChoice,
        range: Option<ByteRange>,
    ) -> Result<FileBody, ApiError> {
        let mut parts = self.parts_of(caller, job).await?;
        parts.retain(|it| part.as_ref().is_none_or(|name| it.is_called(name)));
        let mut found = vec![];
        for scratch in [false, true] {
            let query = FileQuery { scratch, path: Some(path.clone()) };
            found = list(&parts, &query).await?;
            found.retain(|file| file.path == path);
            if !found.is_empty() {
                break;
            }
        }
        let missing =
            || ApiError::NotFound(format!("the job has no file `{path}`; see `downbeat ls`"));
        if let [one, other, ..] = &found[..] {
            let name =
                |it: &FileInfo| it.step.as_ref().map_or(it.subjob.to_string(), |it| it.to_string());
            let (one, other) = match name(one) == name(other) {
                true => (one.part.to_string(), other.part.to_string()),
                false => (name(one), name(other)),
            };
            let problem =
                format!("several parts have `{path}`; name one, such as {one} or {other}");
            return Err(ApiError::Conflict(problem));
        }
        let file = found.pop().ok_or_else(missing)?;
        let ran = parts.iter().find(|it| it.remote.origin.part == file.part).ok_or_else(missing)?;
        let range = range.map_or(0..file.bytes, |range| range.within(file.bytes));
        let stream = match ran.manifest().await?.filter(|_| file.is_output) {
            Some(manifest) => {
                let entry =
                    manifest.files().iter().find(|it| it.path == path).ok_or_else(missing)?;
                let source = Arc::new(ran.remote.clone());
                manifest.stream(entry, range.clone(), source).map_err(Into::into).boxed()
            }
            None => ran.remote.clone().stream(path.clone(), range.clone()),
        };
        Ok(FileBody { bytes: file.bytes, range, stream })
    }
}

impl Conductor {
    fn intake(&self, caller: &Peer) -> Intake<'_> {
        Intake(self, self.settings.depot.inputs.of(&caller.subject))
    }

    fn remote(&self, caller: &Peer, origin: Origin) -> Remote {
        Remote { depot: self.settings.depot.clone(), owner: caller.subject.clone(), origin }
    }

    async fn parts_of(&self, caller: &Peer, job: &str) -> Result<Vec<Ran>, ApiError> {
        let root = self.find(caller, job).await?;
        let mut records: Vec<JobRecord> =
            self.store.children(&root.job.ticket).await.map_err(unavailable)?;
        if root.job.steps.is_some() {
            records = of_latest_takes(&root.job.ticket, records);
        }
        let (mut parts, mut seen) = (vec![], HashSet::new());
        let mut add =
            |record: &JobRecord, origin: Origin, subjob, results: Option<&Results>, has_ended| {
                if seen.insert(origin.part.clone()) {
                    parts.push(Ran {
                        remote: self.remote(caller, origin),
                        step: record.kin.as_ref().and_then(|kin| kin.step.clone()),
                        subjob,
                        results: results
                            .map(|it| (it.receipt.tree.clone(), it.signed.clone(), it.kept_until)),
                        has_ended,
                    });
                }
            };
        let origin_of = |Results { receipt, .. }: &Results| Origin {
            site: receipt.site.clone(),
            part: receipt.placement.clone(),
        };
        for record in records.iter().chain([&root]) {
            for member in record.job.members() {
                let Some(placed) = &member.part else { continue };
                let part = PlacementId { ticket: record.job.ticket.clone(), serial: placed.serial };
                let started = placed.started.map(|_| Origin { site: placed.site.clone(), part });
                let results = placed.results.as_deref();
                if let Some(origin) = results.map(origin_of).or(started) {
                    add(record, origin, member.name.clone(), results, placed.ended.is_some());
                }
            }
        }
        // An array that was done in an earlier job has only its results here.
        for record in &records {
            let step = record.kin.as_ref().and_then(|kin| kin.step.as_ref());
            let Some(name) = step.and_then(|it| it.as_str().parse::<SubjobName>().ok()) else {
                continue;
            };
            record
                .results()
                .for_each(|it| add(record, origin_of(it), name.clone(), Some(it), true));
        }
        Ok(parts)
    }
}

/// A step that has run again counts once, with its own children.
fn of_latest_takes(workflow: &Ticket, children: Vec<JobRecord>) -> Vec<JobRecord> {
    let parent = |record: &JobRecord| record.kin.as_ref().map(|kin| kin.parent.clone());
    let (steps, mut below): (Vec<_>, Vec<_>) =
        children.into_iter().partition(|it| parent(it).as_ref() == Some(workflow));
    let latest = BTreeMap::from_iter(crate::workflow::latest(workflow, steps));
    let tickets: HashSet<&Ticket> = latest.values().map(|it| &it.job.ticket).collect();
    below.retain(|it| parent(it).is_some_and(|parent| tickets.contains(&parent)));
    latest.into_values().chain(below).collect()
}

async fn list(parts: impl AsRef<[Ran]>, query: &FileQuery) -> FileResult<Vec<FileInfo>> {
    let listings: Vec<_> = parts.as_ref().iter().map(|part| part.list(query)).collect();
    let (mut listings, mut files) = (stream::iter(listings).buffered(AT_ONCE), vec![]);
    while let Some(more) = listings.try_next().await? {
        files.extend(more);
        if files.len() > limits::FILES {
            let most = limits::FILES;
            return Err(FileError::Refused(format!("it has over {most} files; give a `path`")));
        }
    }
    Ok(files)
}

impl Ran {
    fn is_called(&self, name: &str) -> bool {
        self.subjob.as_str() == name
            || self.step.as_ref().is_some_and(|step| step.as_str() == name)
            || self.remote.origin.part.to_string() == name
    }

    async fn manifest(&self) -> FileResult<Option<Manifest>> {
        match &self.results {
            Some((tree, _, until)) if *until > Moment::now() => {
                Manifest::read(tree, &self.remote).await.map(Some)
            }
            _ => Ok(None),
        }
    }

    async fn list(&self, query: &FileQuery) -> FileResult<Vec<FileInfo>> {
        let is_output = !query.scratch && (self.has_ended || self.results.is_some());
        let files: Vec<(FilePath, u64)> = if is_output {
            let (manifest, pattern) =
                (self.manifest().await?, query.path.as_ref().map(Pattern::new));
            let files = manifest.iter().flat_map(Manifest::files);
            let wanted =
                files.filter(|file| pattern.as_ref().is_none_or(|it| it.holds(&file.path)));
            wanted.map(|file| (file.path.clone(), file.bytes)).collect()
        } else {
            from_json(&self.remote.ask(Wish::List(query.path.clone())).await?)?
        };
        let info = |(path, bytes)| FileInfo {
            part: self.remote.origin.part.clone(),
            step: self.step.clone(),
            subjob: self.subjob.clone(),
            path,
            bytes,
            is_output,
        };
        Ok(files.into_iter().map(info).collect())
    }
}

impl Remote {
    fn stream(self, path: FilePath, range: Range<u64>) -> ByteStream {
        let (end, most) = (range.end, limits::PIECE.bytes());
        let read = move |offset: u64| {
            let (remote, path, length) = (self.clone(), path.clone(), most.min(end - offset));
            async move {
                let bytes = remote.ask(Wish::Read { path, offset, length }).await?;
                let shrunk = || ApiError::Conflict("the file shrank while it was read".into());
                (bytes.len() as u64 == length).then_some(bytes).ok_or_else(shrunk)
            }
        };
        stream::iter(range.step_by(most as usize)).map(read).buffered(2).boxed()
    }
}
