//! A job's inputs are pinned from its submission to its end.

use std::collections::HashSet;

use downbeat_api::ApiError;
use downbeat_files::{FileError, FileResult, Manifest, Piece, Shelf, Sink};
use downbeat_schemas::files::InputFile;
use downbeat_schemas::{Description, Moment, Span};

use crate::Conductor;
use crate::desk::Submission;
use crate::record::JobRecord;

/// A pin is made just before its job is stored.
const SUBMISSION: Span = Span::from_minutes(2);

impl Conductor {
    /// Refuses a job unless all that it signs for has been sent.
    pub(crate) async fn hold_inputs(&self, submission: &Submission) -> Result<(), ApiError> {
        let Submission { owner, mandate, .. } = submission;
        let (mut seen, mut pieces) = (HashSet::new(), vec![]);
        for input in own_inputs(&mandate.description) {
            let shelf = self.settings.depot.inputs.of(owner);
            let unfit = |why: String| ApiError::Invalid(format!("input `{}`: {why}", input.from));
            if input.is_unread() {
                return Err(unfit(
                    "it was not sent; POST it to /v1/files, and list the answer".into(),
                ));
            }
            let Some(tree) = input.tree.as_ref().filter(|tree| seen.insert(*tree)) else {
                continue;
            };
            let manifest = Manifest::read(tree, &shelf).await.map_err(|error| match error {
                FileError::Missing(_) => unfit(format!(
                    "it was never sent here, has expired, or did not fit the quota of {}",
                    shelf.quota()
                )),
                FileError::Refused(why) => unfit(why),
                passing => passing.into(),
            })?;
            pieces.extend(tree.manifest.iter().copied().chain(manifest.digests()));
        }
        if pieces.is_empty() {
            return Ok(());
        }
        let shelf = self.settings.depot.inputs.of(owner);
        let pinned = shelf.pin(mandate.job.to_string(), pieces, None).await;
        pinned.map_err(|error| match error {
            FileError::Missing(why) => {
                ApiError::Invalid(format!("the inputs are not all here: {why}"))
            }
            other => other.into(),
        })
    }

    async fn release_inputs(&self, shelf: &Shelf) -> FileResult<()> {
        for (name, made) in shelf.open_pins().await? {
            let Ok(id) = name.parse() else { continue };
            let is_over = match self.store.job::<JobRecord>(shelf.owner(), &id).await {
                Ok(Some(record)) => record.job.has_ended(),
                Ok(None) => Moment::now() - made > SUBMISSION,
                Err(_) => false,
            };
            if is_over {
                shelf.release(name).await?;
            }
        }
        Ok(())
    }

    /// Runs for as long as the server does.
    pub async fn keep_sweeping(self) {
        let depot = &self.settings.depot;
        let mut rounds = downbeat_files::sweep_times(depot.rules.keep);
        loop {
            rounds.tick().await;
            for shelf in [depot.inputs.all().await, depot.copies.all().await].concat() {
                if let Err(error) = self.release_inputs(&shelf).await.and(shelf.sweep().await) {
                    tracing::warn!(%error, "cannot sweep");
                }
            }
        }
    }
}

/// A user's shelf of inputs. When it is full, jobs that have ended since the last sweep make room.
pub(super) struct Intake<'a>(pub &'a Conductor, pub Shelf);

#[async_trait::async_trait]
impl Sink for Intake<'_> {
    async fn put(&self, piece: Piece) -> FileResult<()> {
        let Self(conductor, shelf) = self;
        if shelf.put(piece.clone()).await.is_ok() {
            return Ok(());
        }
        conductor.release_inputs(shelf).await?;
        shelf.put(piece).await
    }
}

/// Without those of steps that will not run, and those that a step may make.
fn own_inputs(job: &Description) -> impl Iterator<Item = &InputFile> {
    let steps = job.steps.iter().filter(|step| step.done_in.is_none());
    let subjobs = job.subjobs.iter().chain(steps.flat_map(|step| &step.description.subjobs));
    let inputs = subjobs.flat_map(|subjob| &subjob.inputs);
    inputs.filter(|input| input.tree.is_some() || (input.is_unread() && !job.is_workflow()))
}
