//! `https://` files, at a site whose nodes move them. The first node does it for all.

use std::fs;
use std::pin::pin;
use std::time::Duration;

use downbeat_files::web::Web;
use downbeat_files::{FileError, FileResult, Staged};
use downbeat_schemas::agent::Entry;
use downbeat_schemas::files::{InputFile, Location, OutputFile};
use downbeat_schemas::{Outcome, Size, Subjob};

use super::Session;
use crate::{journal, program};

const LOOK_AGAIN: Duration = Duration::from_millis(250);
/// In the job's directory. Some batch systems start every node's agent at once.
const FETCHED_FILE: &str = "fetched";

impl Session {
    pub(super) fn moves_files(&self) -> bool {
        self.node == 0 && self.orders.web.is_some()
    }

    pub(super) async fn fetch_inputs(&mut self) -> Result<(), Outcome> {
        let Some(rules) = self.orders.web.clone() else { return Ok(()) };
        let sign = self.directory.join(FETCHED_FILE);
        if !self.moves_files() {
            let fetched = async {
                once(|| sign.exists().then_some(())).await;
                Ok(())
            };
            return self.unless_stopped(fetched).await;
        }
        // This names a missing directory, which a download would create.
        program::enter_directory(&self.orders, &self.directory)?;
        let root = program::working_directory(&self.orders, &self.directory)?;
        let mut inputs = self.orders.subjob.inputs.clone();
        inputs.retain(|input| matches!(input.from, Location::Web(_)));
        self.unless_stopped(async {
            for input in &inputs {
                let unbounded = Size::from_bytes(u64::MAX);
                let fetch = async { Web::new(&rules)?.fetch(input, &root, unbounded).await };
                fetch.await.map_err(|why| Outcome::InputFailed {
                    detail: format!("input `{}`: {why}", input.from),
                    producer: None,
                })?;
            }
            Ok(())
        })
        .await?;
        // A mark makes a file look old, so it is set only where a pattern needs it.
        let has_pattern = self.orders.subjob.outputs.iter().any(|it| it.from.is_pattern());
        let marked = inputs.iter().filter(|_| has_pattern).filter_map(InputFile::name);
        Staged::add(&self.directory, &root, marked)
            .and_then(|()| fs::write(&sign, "").map_err(FileError::cannot("write", &sign)))
            .map_err(|why| Outcome::SiteFailure { detail: why.to_string() })
    }

    /// Word of a success has waited for this.
    pub(super) async fn deliver_outputs(&mut self) {
        let Some(rules) = self.orders.web.clone().filter(|_| self.moves_files()) else { return };
        let has_succeeded = |it: &mut Entry| matches!(it, Entry::Ended { ending, .. } if ending.outcome == Outcome::Succeeded);
        let Some(Entry::Ended { mut ending, interrupted }) = self.withheld.take_if(has_succeeded)
        else {
            return;
        };
        let Subjob { inputs, outputs, .. } = self.orders.subjob.clone();
        let (directory, nodes) = (self.directory.clone(), self.plan.of);
        let root = program::working_directory(&self.orders, &directory);
        let delivered = self.unless_stopped(async {
            for node in 1..nodes {
                // What a failed job wrote must not replace anything.
                if once(|| journal::outcome(&directory, node)).await != Outcome::Succeeded {
                    return Ok(());
                }
            }
            let (root, staged) = (root?, Staged::read(&directory));
            let send = async |output: &OutputFile| -> FileResult<()> {
                let survey = staged.survey(&root, &output.from, &inputs)?;
                // An output that is missing or not whole is for the worker to report.
                match survey.fault(output, &output.from) {
                    None => Web::new(&rules)?.deliver(output, &survey.found).await,
                    Some(_) => Ok(()),
                }
            };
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
        self.withheld = Some(Entry::Ended { ending, interrupted });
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

/// Waits for what another node leaves on the shared file system.
async fn once<T>(look: impl Fn() -> Option<T>) -> T {
    loop {
        match look() {
            Some(found) => return found,
            None => tokio::time::sleep(LOOK_AGAIN).await,
        }
    }
}
