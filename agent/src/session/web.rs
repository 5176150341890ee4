//! `https://` files, at a site whose nodes move them. The first node does it for all.

use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use downbeat_files::web::Web;
use downbeat_files::{FileError, FileResult, find};
use downbeat_schemas::agent::Entry;
use downbeat_schemas::files::{Location, OutputFile};
use downbeat_schemas::{Outcome, Size};

use super::Session;
use crate::{journal, program};

const LOOK_AGAIN: Duration = Duration::from_millis(250);

impl Session {
    pub(super) fn moves_files(&self) -> bool {
        self.node == 0 && self.orders.web.is_some()
    }

    pub(super) async fn fetch_inputs(&mut self) -> Result<(), Outcome> {
        let Some(rules) = self.orders.web.clone().filter(|_| self.moves_files()) else {
            return Ok(());
        };
        program::enter_directory(&self.orders, &self.directory)?;
        let inputs = self.orders.subjob.inputs.clone();
        self.unless_stopped(async {
            for input in inputs.iter().filter(|input| matches!(input.from, Location::Web(_))) {
                let unbounded = Size::from_bytes(u64::MAX);
                let fetch =
                    async { Web::new(&rules)?.fetch(input, Path::new("."), unbounded).await };
                fetch.await.map_err(|why| Outcome::InputFailed {
                    detail: format!("input `{}`: {why}", input.from),
                    producer: None,
                })?;
            }
            Ok(())
        })
        .await
    }

    /// Word of a success has waited for this. A missing output is for the worker to report.
    pub(super) async fn deliver_outputs(&mut self) {
        let Some(rules) = self.orders.web.take().filter(|_| self.node == 0) else { return };
        let has_succeeded = |it: &mut Entry| matches!(it, Entry::Ended { ending, .. } if ending.outcome == Outcome::Succeeded);
        let Some(Entry::Ended { mut ending, interrupted }) = self.withheld.take_if(has_succeeded)
        else {
            return;
        };
        let (outputs, directory, nodes) =
            (self.orders.subjob.outputs.clone(), self.directory.clone(), self.plan.of);
        let send = async |output: &OutputFile| -> FileResult<()> {
            Web::new(&rules)?.deliver(output, &find(Path::new("."), &output.from)?).await
        };
        let delivered = self.unless_stopped(async {
            while !(1..nodes).all(|node| journal::has_ended(&directory, node)) {
                tokio::time::sleep(LOOK_AGAIN).await;
            }
            let mut first_failure = Ok(());
            for output in outputs.iter().filter(|it| matches!(it.to, Some(Location::Web(_)))) {
                let failed = |why: FileError| Outcome::OutputFailed {
                    detail: format!("output `{}` could not be delivered: {why}", output.from),
                };
                first_failure = first_failure.and(send(output).await.map_err(failed));
            }
            first_failure
        });
        ending.outcome = delivered.await.err().unwrap_or(ending.outcome);
        self.record_end(ending, interrupted);
    }

    async fn unless_stopped(
        &mut self,
        work: impl Future<Output = Result<(), Outcome>>,
    ) -> Result<(), Outcome> {
        let mut work = pin!(work);
        while !self.called_off {
            tokio::select! {
                done = &mut work => return done,
                heard = self.listen(None) => heard.map_err(|it| Outcome::SiteFailure { detail: it.to_string() })?,
            }
            self.settle();
        }
        Err(Outcome::Stopped)
    }
}
