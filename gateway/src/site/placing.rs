//! The site's own checks on a placement that its gate has admitted: when it arrives, and at its start.

use downbeat_coalloc::part::{Event, Part};
use downbeat_identity::random;
use downbeat_schemas::agent::Secret;
use downbeat_schemas::array::Allocation;
use downbeat_schemas::link::{Grant, Placement, Purpose, Window};
use downbeat_schemas::{Blob, Moment, Needs, Outcome, PlacementId, Queue, Span, Subject, limits};
use downbeat_store::{AttemptKey, Change, StoreError, weigh_envelope};

use super::calls::stored_placement;
use super::disclosure::screen_limit;
use super::record::Extent;
use super::{PartRecord, Site};
use crate::admission::{Admitted, Refusal};
use crate::worker::Booking;

/// How long a part waits for its grant, beyond the time that it must allow the other parts.
const HOLD: Span = Span::from_secs(60);
/// For the agent to start, and to stop the processes before the batch system does.
const MARGIN: Span = Span::from_secs(30);
/// How late a batch system may start a job in a reservation.
const LATENESS: Span = Span::from_minutes(2);

impl Site {
    pub(super) async fn place(
        &mut self,
        conductor: &Subject,
        id: &PlacementId,
        Placement { envelope, share }: Placement,
        arrived: Moment,
        admitted: Admitted,
    ) -> Result<(), Outcome> {
        let Admitted { owner, groups, account, mandate, subjob, needs, .. } = admitted;
        let array = Extent::of(&mandate).map(Box::new);
        let key = AttemptKey {
            owner,
            job: mandate.job,
            step: mandate.step.map(|step| step.name),
            subjob: share.subjob.clone(),
            attempt: share.allocation.map_or(share.attempt, |allocation| allocation.number),
        };
        self.check_unused(&key).await?;
        if self.parts.contains_key(id)
            || self.around.store.part_envelope(id).await.map_err(unreadable)?.is_some()
        {
            return Err(refused(format!("placement {id} has been here before")));
        }
        let files = &self.around.config.files;
        files.allow(&subjob).map_err(|why| refused(why.to_string()))?;
        let sets_up = subjob.setup.is_some() || !subjob.software.is_empty();
        let preparing = files.agent_time(&subjob) + limits::SETUP * u32::from(sets_up);
        let hold = HOLD + share.hold.min(mandate.description.longest_hold()) + preparing;
        let mut booking = self.booking(conductor, &groups, &needs, hold, share.allocation)?;
        let part = match &share.purpose {
            Purpose::Run => Part::new(subjob.ranks(share.count)).with_files_of(&subjob),
            Purpose::RunWithin(reservation) => {
                self.fit_into(reservation, &key.owner, &needs, &mut booking)?;
                Part::new(subjob.ranks(share.count)).with_files_of(&subjob)
            }
            Purpose::Reserve(window) => {
                self.check_reservation(&key.owner, &needs, *window, arrived).map_err(|limit| {
                    let vaguely = "the reservation goes beyond this site's limits";
                    screen_limit(
                        limit,
                        vaguely,
                        self.around.config.disclosure_to(conductor, &groups),
                    )
                })?;
                Part::reservation(*window, arrived)
            }
        };
        let job = (key.owner.clone(), key.job.clone());
        let is_held = self.meet_orders(&job, &share.purpose, &booking.queue)?;
        let attester = mandate.attestation.as_ref().map(|_| conductor.as_str());
        let portal = mandate.attestation.as_ref().and_then(|it| Some(it.portal.as_ref()?.as_str()));
        tracing::info!(job = %key.job, subjob = %key.subjob, owner = %key.owner, attester, portal, account, placement = %id, "admitted");
        self.round.changes.extend(self.around.holdings.add(&key.owner, weigh_envelope(&envelope)));
        self.round.changes.push(Change::PartEnvelope { placement: id.clone(), envelope });
        let detail = attester.map(|it| format!("attested by {it}"));
        let record = PartRecord {
            id: id.clone(),
            conductor: conductor.clone(),
            key,
            revision: mandate.revision,
            groups,
            account,
            arrived,
            share,
            has_ports: mandate.description.needs_relays(),
            array,
            is_interactive: mandate.description.interactive,
            project: subjob.project,
            needs: Needs { walltime: Some(booking.walltime), ..needs }.into(),
            booking: booking.into(),
            secret: Secret(Blob(random::<32>().into())),
            slots: None,
            batch_id: None,
            is_held,
            results: None,
            part,
        };
        self.round.audit.push(record.audit("admitted", detail));
        self.adopt(Box::new(record.into()));
        Ok(())
    }

    fn booking(
        &self,
        conductor: &Subject,
        groups: &[String],
        needs: &Needs,
        hold: Span,
        allocation: Option<Allocation>,
    ) -> Result<Booking, Outcome> {
        let config = &self.around.config;
        let cap = config.rule_for(conductor, groups).and_then(|(_, rule)| rule.cap);
        if let Some(cap) = cap.filter(|cap| *cap < needs.total_cores()) {
            return Err(over_cap(cap));
        }
        let capacity = self.load.capacity().map_err(|detail| Outcome::SiteFailure { detail })?;
        let mut open = self.load.queues(capacity);
        open.retain(|queue| config.is_open_to(&queue.name, groups));
        let queue = Queue::choose(&open, needs).map_err(|why| {
            if let Ok(barred) = capacity.queue_for(needs) {
                let vaguely = "no queue here is open to such a job of the owner's groups";
                let why = Refusal::Queue(barred.name.clone()).to_string();
                return screen_limit(why, vaguely, config.disclosure_to(conductor, groups));
            }
            let vaguely = "no queue here takes a job of this shape";
            screen_limit(why.to_string(), vaguely, config.disclosure_to(conductor, groups))
        })?;
        let longest = queue.max_walltime.unwrap_or(Span::from_micros(i64::MAX));
        let walltime = needs.walltime.unwrap_or(config.default_walltime.min(longest));
        let walltime = allocation.map_or(walltime, |Allocation { length, .. }| {
            // With no `walltime`, a task gets half of its allocation at most.
            let length = if needs.walltime.is_some() { length } else { length.max(walltime * 2) };
            length.min(longest - MARGIN).max(walltime)
        });
        let limit = (walltime + hold + MARGIN).min(longest);
        Ok(Booking { queue: queue.name.clone(), walltime, hold, limit, reservation: None })
    }

    fn fit_into(
        &self,
        reservation: &PlacementId,
        owner: &Subject,
        needs: &Needs,
        booking: &mut Booking,
    ) -> Result<(), Outcome> {
        let own =
            self.parts.get(reservation).map(|it| &it.record).filter(|it| it.key.owner == *owner);
        let standing = own.and_then(|it| Some((it, it.part.window()?, it.part.reservation_id()?)));
        let (reservation, window, id) =
            standing.ok_or_else(|| refused("its reservation is gone".into()))?;
        let (left, cores) =
            (window.end - window.start.max(Moment::now()), reservation.needs.total_cores());
        if needs.total_cores() > cores || needs.walltime.is_some_and(|walltime| walltime > left) {
            return Err(refused(format!(
                "its reservation has {cores} cores for another {}",
                left.rough()
            )));
        }
        booking.walltime = booking.walltime.min(left);
        booking.limit = booking.limit.min(left - LATENESS).max(booking.walltime);
        (booking.queue, booking.reservation) =
            (reservation.booking.queue.clone(), Some(id.clone()));
        Ok(())
    }

    fn check_reservation(
        &self,
        owner: &Subject,
        needs: &Needs,
        window: Window,
        now: Moment,
    ) -> Result<(), String> {
        let Some(rules) = &self.around.config.reservations else { return Ok(()) };
        let records = self.parts.values().map(|entry| &entry.record);
        let standing =
            records.filter(|it| it.part.window().is_some() && it.part.ending().is_none());
        let limit = if window.end - window.start > rules.max_length {
            format!("last at most {}", rules.max_length)
        } else if window.start - now > rules.max_ahead {
            format!("begin within {}", rules.max_ahead)
        } else if let Some(cores) = rules.max_cores.filter(|most| needs.total_cores() > *most) {
            format!("have at most {cores} cores")
        } else if standing.filter(|it| it.key.owner == *owner).count() >= rules.per_user {
            format!("number at most {} for each user", rules.per_user)
        } else {
            return Ok(());
        };
        Err(format!("reservations here {limit}"))
    }

    /// Bans, revocation and the mapping may have changed while the part was queued.
    pub(super) async fn vet_start(&mut self, id: &PlacementId, grant: Grant) -> Event {
        let Some(record) =
            self.parts.get(id).map(|entry| &entry.record).filter(|it| !it.part.is_granted())
        else {
            return Event::Start(grant);
        };
        let vetted = async {
            self.check_unused(&record.key).await?;
            let placement = stored_placement(&self.around.store, id, record.share.clone()).await;
            let admitted = self.around.gate.admit_start(
                &record.conductor,
                &placement.map_err(unreadable)?,
                record.arrived,
            )?;
            let remapped = || refused("its owner is now mapped to another account".into());
            (admitted.account == record.account).then(|| record.key.clone()).ok_or_else(remapped)
        };
        match vetted.await {
            Ok(key) => {
                self.round.started.insert(key);
                Event::Start(grant)
            }
            Err(outcome) => Event::Stop(outcome),
        }
    }

    async fn check_unused(&self, key: &AttemptKey) -> Result<(), Outcome> {
        if self.round.started.contains(key)
            || self.around.store.is_used(key).await.map_err(unreadable)?
        {
            return Err(
                Refusal::Replayed { subjob: key.subjob.clone(), attempt: key.attempt }.into()
            );
        }
        Ok(())
    }
}

pub(super) fn over_cap(cap: u32) -> Outcome {
    refused(format!("this site gives the grid at most {cap} cores"))
}

fn refused(detail: String) -> Outcome {
    Outcome::Refused { detail }
}

pub(super) fn unreadable(error: StoreError) -> Outcome {
    tracing::error!(%error, "cannot read the store");
    Outcome::SiteFailure { detail: "the gatekeeper cannot read its store".into() }
}
