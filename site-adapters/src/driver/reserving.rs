//! Makes, finds and deletes advance reservations.

use downbeat_schemas::batch::{
    BatchError, BatchId, BatchJob, BatchRequest, ReservationRequest, Reserving, Tag,
};
use downbeat_schemas::{Moment, Needs};

use super::submission::name;
use super::{Ask, Booking, Dialect, Driver, Reservations, Standing, Submission, refuse};
use crate::Adapter;
use crate::adapter::no_reservations;

impl<D: Dialect> Driver<D> {
    fn reservations(&self) -> Result<&dyn Reservations, BatchError> {
        self.settings.dialect.reservations().ok_or_else(no_reservations)
    }

    pub(super) async fn book(&self, request: &ReservationRequest) -> Result<Reserving, BatchError> {
        let reservations = self.reservations()?;
        let needs = Needs { walltime: None, ..request.needs.clone() };
        // Most systems say "busy" of a request that they could never grant.
        let capacity = self.capacity().await?;
        let queue = capacity.queue_for(&needs).or_else(|why| refuse(why.to_string()))?;
        let per_node = queue.processes_per_node(&needs).unwrap_or(1).max(1);
        let turn = self.submits.turn().await?;
        let Some(window) = reservations.grain().cover(request.window, Moment::now()) else {
            return refuse("the window ends before a reservation could begin");
        };
        let filling = BatchRequest {
            tag: request.tag.clone(),
            needs,
            walltime: window.end - window.start,
            project: request.project.clone(),
            qos: None,
            reservation: None,
            native: Vec::new(),
            directory: request.directory.clone(),
            command: Vec::new(),
        };
        let job = Submission::new(&filling, &self.script.shell, self.options.with(&[])?)?;
        let is_bulky = job.needs.cores > 1 || job.needs.gpus > 0;
        let fewest = is_bulky.then(|| job.over(job.needs.count.div_ceil(per_node)));
        let user = name("user", Some(&request.user))?.unwrap_or_default();
        let booking = Booking { packed: job.spread().or(fewest), job, user, window };
        let Ask { call, read } = reservations.reserve(&booking)?;
        read(&self.runner.run(&call.in_utc(), (turn, self.announce(&request.tag))).await?)
    }

    async fn standing(&self, tag: &Tag) -> Result<Vec<Standing>, BatchError> {
        let mut all = self.ask(&self.controls, self.reservations()?.standing(&self.user)).await?;
        all.retain(|it| Tag::parse(&it.name).as_ref() == Some(tag));
        Ok(all)
    }

    pub(super) async fn find_booked(&self, tag: &Tag) -> Result<Option<BatchId>, BatchError> {
        let may_yet_arrive = self.submitting().contains_key(tag);
        match self.standing(tag).await?.into_iter().max_by_key(|it| it.is_granted) {
            Some(Standing { id, is_granted: true, .. }) => Ok(Some(id)),
            None if !may_yet_arrive => Ok(None),
            _ => Err(BatchError::Retry("the scheduler has not yet decided on it".into())),
        }
    }

    /// Deletes whatever carries the tag, since a request that was repeated may have made two.
    pub(super) async fn unbook(&self, reservation: &BatchJob) -> Result<(), BatchError> {
        for it in self.standing(&reservation.tag).await? {
            for call in self.reservations()?.unreserve(&it.id) {
                self.run(&self.controls, call).await?.cancelled()?;
            }
        }
        Ok(())
    }
}
