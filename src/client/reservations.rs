//! A user's reservations, which to a server are jobs with `reserve: only`.

use downbeat_api::JobQuery;
use downbeat_schemas::jobfile::Draft;
use downbeat_schemas::{Description, JobStatus, Reserve};
use miette::{Result, ensure, miette};

use super::Session;
use crate::terminal::failure;

impl Session {
    /// Those that have not ended, newest first.
    pub async fn reservations(&self) -> Result<Vec<JobStatus>> {
        self.jobs(&JobQuery { reservations: true, ..JobQuery::active() }, u32::MAX).await
    }

    /// What an id or a prefix stands for. Here `last` is the newest reservation, not the newest job.
    pub async fn reservation(&self, id: &str) -> Result<JobStatus> {
        if id.eq_ignore_ascii_case("last") {
            let none = || miette!("you have no reservation here; `downbeat reserve` books one");
            return self.reservations().await?.into_iter().next().ok_or_else(none);
        }
        let job = self.job(id).await?;
        ensure!(
            self.is_reservation(&job).await?,
            "job {} is not a reservation; see `downbeat reserve list`",
            job.id
        );
        Ok(job)
    }

    /// A signature must name the reservation by its whole id, and sites by their names.
    pub async fn complete(&self, draft: Draft) -> Result<Description> {
        let Draft { mut description, reservation, contacts, .. } = draft;
        self.find_contacts(&contacts, &mut description).await?;
        if let Some(id) = reservation {
            description.reservation = Some(self.reservation(&id).await?.id);
            description.validate().map_err(failure)?;
        }
        Ok(description)
    }

    async fn is_reservation(&self, job: &JobStatus) -> Result<bool> {
        Ok(self.as_the_server_has_it(&job.id).await?.reserve == Reserve::Only)
    }
}
