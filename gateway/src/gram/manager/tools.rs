//! Doing the work of the jobs that `globus-job-get-output` and `globus-job-clean` submit.

use std::time::Duration;

use downbeat_schemas::Blob;
use downbeat_schemas::gram::{Code, Failure, State};
use tokio::time::sleep;

use super::Manager;
use crate::gram::plan::Tool;
use crate::worker::errands::{Answer, Chore, Deed, Start};

const GLANCE: Duration = Duration::from_millis(500);

impl Manager {
    pub(super) async fn stand_in_for(&self, tool: Tool) -> Result<(), Failure> {
        self.enter(State::Active).await;
        match tool {
            Tool::Clean { job, stdout } => {
                let cleaned = self.have_done(vec![Chore::new(Deed::Clean(job), Code::IO)]).await;
                self.print(stdout, if cleaned.is_ok() { "0\n" } else { "1\n" }).await
            }
            Tool::GetOutput { job, stream, file, mut from, follows, stdout, stderr, complaint } => {
                let measuring = Chore::new(Deed::Measure(job.clone(), stream), Code::IO);
                if self.have_done(vec![measuring]).await.is_err() {
                    return self.print(stderr, &complaint).await;
                }
                loop {
                    let may_grow = follows && self.door.managers.lock().contains_key(&job);
                    let deed = Deed::Upload { file: file.clone(), from, url: stdout.clone() };
                    match self.have_done(vec![Chore::new(deed, Code::STDOUT)]).await? {
                        Answer::Length(length) if may_grow => from = Start::After(length),
                        _ => return Ok(()),
                    }
                    sleep(GLANCE).await;
                }
            }
        }
    }

    async fn print(&self, url: String, text: &str) -> Result<(), Failure> {
        let deed = Deed::Print { url, data: Blob(text.into()) };
        self.have_done(vec![Chore::new(deed, Code::STDOUT)]).await.map(drop)
    }
}
