//! TORQUE's reservations are its scheduler's: Maui, or its heir Moab.

use downbeat_schemas::Span;
use downbeat_schemas::batch::{BatchError, BatchId, Reserving};
use serde::Deserialize;

use crate::dialects::text;
use crate::driver::{
    Ask, Booking, Call, Grain, Reply, Reservations, Standing, plain_id, refuse, serial,
};

const TIME: &str = "%H:%M:%S_%m/%d/%y";
const BUSY: &[&str] = &["cannot select", "insufficient", "cannot locate"];

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scheduler {
    Maui,
    Moab,
}

impl Scheduler {
    /// The words with which `qsub` keeps a job to a reservation.
    pub fn binding(self, reservation: &str) -> [String; 2] {
        match self {
            Self::Maui => ["-W".into(), format!("x=FLAGS:ADVRES:{reservation}")],
            Self::Moab => ["-l".into(), format!("advres={reservation}")],
        }
    }
}

impl Reservations for Scheduler {
    /// A job that is kept to a reservation must fit in it, and may start an iteration late.
    fn grain(&self) -> Grain {
        Grain { lead: Grain::LEAD, tail: Span::from_minutes(2), ..Grain::SECONDS }
    }

    /// A task is a set of cores on one node.
    fn reserve(&self, booking: &Booking) -> Result<Ask<'_, Reserving>, BatchError> {
        let Booking { job, user, window, .. } = booking;
        if job.needs.gpus > 0 {
            return refuse("this adapter cannot reserve GPUs");
        }
        let tasks = job.chunks();
        let task = format!("PROCS={}", tasks.cores);
        let when = |call: Call| {
            call.option("-n", job.tag)
                .option("-s", text::spell(window.start, TIME))
                .option("-e", text::spell(window.end, TIME))
        };
        let call = match self {
            Self::Maui => when(Call::new("setres"))
                .args(["-u", user, "-r", &task])
                .arg(format!("TASKS=={}", tasks.nodes)),
            // Without `-E` it could overlap jobs and other reservations.
            Self::Moab => when(Call::new("mrsvctl").args(["-c", "-E"]))
                .args(["-a", &format!("USER=={user}"), "-R", &task])
                .option("-t", tasks.nodes),
        };
        let tag = job.tag.to_string();
        Ok(call.read_by(move |reply| {
            let lines = reply.output.lines().chain(reply.errors.lines());
            let words =
                lines.filter(|it| it.contains(" created")).flat_map(|it| it.split([' ', '\'']));
            reply.reserved(words.filter_map(plain_id).find(|id| serial(id) == tag), BUSY)
        }))
    }

    fn standing(&self, _: &str) -> Ask<'_, Vec<Standing>> {
        Call::new("showres").read_by(standing)
    }

    fn unreserve(&self, id: &BatchId) -> Vec<Call> {
        vec![match self {
            Self::Maui => Call::new("releaseres").arg(id),
            Self::Moab => Call::new("mrsvctl").option("-r", id),
        }]
    }
}

/// An id is the name, a dot and a number. Each running job has a row too.
fn standing(reply: &Reply) -> Result<Vec<Standing>, BatchError> {
    let rows = text::table(reply.answer(&[])?, "ReservationID");
    let rows = rows.or_else(|| reply.says(&["0 reservations", "no reservations"]).then(Vec::new));
    let rows = rows.ok_or_else(|| reply.unreadable())?;
    let ids = rows.iter().filter(|row| row.get("Type") == "User").map(|it| it.get("ReservationID"));
    Ok(ids.filter_map(|id| Standing::granted(id, id.split('.').next()?)).collect())
}
