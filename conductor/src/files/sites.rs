//! What sites ask of the depot. A site is answered only about parts that it has now.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use downbeat_api::{Duplex, Origin};
use downbeat_files::errands::ToConductor;
use downbeat_files::{Answerer, Ferry, FileError, FileResult, Manifest, Pattern, Sink, Source};
use downbeat_schemas::files::{FilePath, Tree};
use downbeat_schemas::{Moment, SiteName, Subject};

use super::Remote;
use crate::Conductor;

/// Pieces that one site may have on their way at once.
const AT_ONCE: usize = 12;

impl Conductor {
    /// Runs until the connection is lost. `subject` is that of the peer's certificate.
    pub async fn ferry_for(&self, site: &SiteName, subject: Subject, stream: Box<dyn Duplex>) {
        let counter = Arc::new(Counter { conductor: self.clone(), site: site.clone(), subject });
        let (ferry, at_work) = Ferry::open::<ToConductor>(stream, counter, AT_ONCE);
        let ferries = &self.settings.depot.ferries;
        ferries.send_modify(|ferries| drop(ferries.insert(site.clone(), Arc::new(ferry))));
        // On a task of its own, so that its bytes never keep the caller's link waiting.
        let mut task = tokio::task::JoinSet::new();
        task.spawn(at_work);
        task.join_next().await;
    }
}

struct Counter {
    conductor: Conductor,
    site: SiteName,
    subject: Subject,
}

#[async_trait]
impl Answerer<ToConductor> for Counter {
    async fn answer(&self, errand: ToConductor) -> FileResult<Bytes> {
        let (ToConductor::Input { placement, .. }
        | ToConductor::Passed { placement, .. }
        | ToConductor::Keep { placement, .. }) = &errand;
        let (site, subject, asked) = (self.site.clone(), self.subject.clone(), placement.clone());
        let producer = match &errand {
            ToConductor::Passed { producer, .. } => Some(producer.clone()),
            _ => None,
        };
        let job = self.conductor.consult(move |desk| {
            // Holding one part of an owner's gives no access to the results of their others.
            let is_drawn_on = |producer| {
                desk.step_of(&asked.ticket)
                    .is_some_and(|(workflow, step)| workflow.draws_on(step, &producer))
            };
            desk.job_placed(&asked, &site, &subject).filter(|_| producer.is_none_or(is_drawn_on))
        });
        let unknown = || FileError::Missing("this site has no such part".into());
        let (owner, job) = job.await?.ok_or_else(unknown)?;
        let depot = self.conductor.settings.depot.clone();
        match errand {
            ToConductor::Input { digest, .. } => {
                depot.inputs.of(&owner).read_pinned(job.to_string(), digest).await
            }
            ToConductor::Passed { site, producer, digest, .. } => {
                Remote { depot, owner, origin: Origin { site, part: producer } }
                    .result(digest)
                    .await
            }
            ToConductor::Keep { placement, tree, outputs, until } => {
                let origin = Origin { site: self.site.clone(), part: placement };
                Remote { depot, owner, origin }.copy(tree, &outputs, until).await?;
                Ok(Bytes::new())
            }
        }
    }
}

impl Remote {
    async fn copy(&self, tree: Tree, outputs: &[FilePath], until: Moment) -> FileResult<()> {
        let shelf = self.depot.copies.of(&self.owner);
        let patterns: Vec<Pattern> = outputs.iter().map(Pattern::new).collect();
        for digest in &tree.manifest {
            shelf.put(self.get(*digest).await?).await?;
        }
        let is_wanted = |path: &FilePath| patterns.iter().any(|it| it.holds(path));
        let whole = Manifest::read(&tree, &shelf).await?;
        let wanted = whole.select(|path| is_wanted(path).then(|| path.clone()));
        wanted.copy(self, &shelf).await?;
        let pieces = tree.manifest.into_iter().chain(wanted.digests()).collect();
        shelf.pin(self.pin(), pieces, Some(until.min(Moment::now() + self.depot.rules.keep))).await
    }
}
