//! A job that is wanted only for as long as the user waits for it.

use std::process::ExitCode;
use std::time::Duration;

use downbeat_api::ApiError;
use downbeat_schemas::{Control, JobId};
use miette::{IntoDiagnostic, Result};
use tokio::sync::watch;

use super::signing::Signed;
use super::{Interrupts, Session, persist};
use crate::terminal::{failure, note};

/// How long a second Ctrl-C lets the request to cancel get on its way.
const LAST_CHANCE: Duration = Duration::from_millis(500);
/// What a shell reports for a command that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

/// Once it is set, the job is cancelled.
#[derive(Default)]
pub struct Unwanted(watch::Sender<bool>);

impl Unwanted {
    pub fn set(&self) {
        self.0.send_replace(true);
    }

    pub fn is_set(&self) -> bool {
        *self.0.borrow()
    }
}

impl Session {
    /// Submits a job, and runs `follow`. Ctrl-C cancels the job; a second one leaves at once.
    pub async fn attend(
        &self,
        signed: &Signed,
        follow: impl AsyncFnOnce(&Unwanted) -> Result<ExitCode>,
    ) -> Result<ExitCode> {
        self.attend_then(signed, follow, async |code| Ok(code)).await
    }

    /// The same, and `afterwards` unless the user has left. One Ctrl-C breaks that off.
    pub async fn attend_then(
        &self,
        signed: &Signed,
        follow: impl AsyncFnOnce(&Unwanted) -> Result<ExitCode>,
        afterwards: impl AsyncFnOnce(ExitCode) -> Result<ExitCode>,
    ) -> Result<ExitCode> {
        let mut interrupts = Interrupts::catch().into_diagnostic()?;
        let (id, unwanted) = (&signed.job, Unwanted::default());
        let job = async {
            // A request to cancel must not overtake the submission.
            self.submit(signed).await.map_err(failure)?;
            tokio::select! {
                code = follow(&unwanted) => code,
                Err(error) = self.cancel_once(&unwanted, id) => Err(error),
            }
        };
        let user = async {
            interrupts.any().await;
            unwanted.set();
            interrupts.ctrl_c().await;
            tokio::time::sleep(LAST_CHANCE).await;
            note(format!("job {id} may not have stopped; see `downbeat status {id}`"));
        };
        let code = tokio::select! {
            code = job => code?,
            () = user => return Ok(INTERRUPTED.into()),
        };
        tokio::select! {
            biased;
            code = afterwards(code) => code,
            () = interrupts.any() => {
                note(format!("not all outputs have come; `downbeat get {id}` fetches them"));
                Ok(INTERRUPTED.into())
            }
        }
    }

    async fn cancel_once(&self, unwanted: &Unwanted, id: &JobId) -> Result<()> {
        unwanted.0.subscribe().wait_for(|is_set| *is_set).await.into_diagnostic()?;
        match persist(async || self.client.control(id.as_str(), Control::Cancel).await).await {
            // A conflict means that it has ended meanwhile.
            Ok(_) | Err(ApiError::Conflict(_)) => Ok(()),
            Err(error) => Err(failure(format!("job {id} may not have stopped: {error}"))),
        }
    }
}
