//! Advance reservations, and jobs in them.

use downbeat_schemas::batch::{BatchError, BatchId, BatchJob, ReservationRequest, Reserving};
use downbeat_schemas::link::Window;
use downbeat_schemas::{Moment, Needs, Span};
use nix::unistd::{Uid, User};
use tokio::sync::{Mutex, MutexGuard};

use crate::job::{ENDED, Job, QUEUED, new_tag, until};
use crate::operator::operate_on;
use crate::site::Site;

const HOUR: i64 = 3600;
const LENGTH: Span = Span::from_minutes(2);

/// OAR lets a user have only two that have not begun.
async fn turn(site: &Site) -> Option<MutexGuard<'static, ()>> {
    static TURN: Mutex<()> = Mutex::const_new(());
    if site.name() == "oar" { Some(TURN.lock().await) } else { None }
}

/// Its window begins so many seconds `ahead`.
fn request(site: &Site, needs: Needs, ahead: i64) -> ReservationRequest {
    let start = Moment::from_micros(Moment::now().micros() + ahead * 1_000_000);
    ReservationRequest {
        tag: new_tag(),
        needs,
        window: Window { start, end: start + LENGTH },
        user: User::from_uid(Uid::effective()).unwrap().unwrap().name,
        project: None,
        directory: site.scratch.path().into(),
    }
}

fn handle(request: &ReservationRequest, id: BatchId) -> BatchJob {
    BatchJob { tag: request.tag.clone(), id, since: Moment::now() }
}

/// Other cases' jobs may be in the way for a while.
async fn booked(site: &Site, needs: Needs, ahead: i64) -> (Window, BatchJob) {
    until(site.pause(), async || {
        let request = request(site, needs.clone(), ahead);
        match site.open().reserve(&request).await {
            Ok(Reserving::Made(id)) => Ok((request.window, handle(&request, id))),
            other @ (Ok(_) | Err(BatchError::Retry(_))) => Err(other),
            Err(error) => panic!("{error:?}"),
        }
    })
    .await
}

async fn delete(site: &Site, reservation: &BatchJob) {
    let adapter = site.open();
    until(site.pause(), async || match adapter.unreserve(reservation).await {
        Err(BatchError::Retry(why)) => Err(why),
        done => Ok(done),
    })
    .await
    .unwrap();
    until(site.pause(), async || match adapter.find_reservation(&reservation.tag).await {
        Ok(None) => Ok(()),
        other => Err(other),
    })
    .await;
}

pub async fn a_reservation_is_found_and_deleted_only_by_its_tag(site: Site) {
    let _turn = turn(&site).await;
    assert!(site.open().can_reserve());
    let (_, made) = booked(&site, Needs::processes(1), 30 * HOUR).await;
    let restarted = site.open();
    restarted.unreserve(&BatchJob { tag: new_tag(), ..made.clone() }).await.unwrap();
    assert_eq!(restarted.find_reservation(&new_tag()).await, Ok(None));
    assert_eq!(restarted.find_reservation(&made.tag).await, Ok(Some(made.id.clone())));
    delete(&site, &made).await;
    restarted.unreserve(&made).await.unwrap();
}

pub async fn a_reservation_that_was_made_twice_is_deleted_twice(site: Site) {
    let (adapter, request) = (site.open(), request(&site, Needs::processes(1), 30 * HOUR));
    let made = [adapter.reserve(&request).await, adapter.reserve(&request).await];
    let [Ok(Reserving::Made(_)), Ok(Reserving::Made(second))] = made else { panic!("{made:?}") };
    adapter.unreserve(&handle(&request, second)).await.unwrap();
    assert_eq!(adapter.find_reservation(&request.tag).await, Ok(None));
}

pub async fn a_taken_window_is_busy_and_too_much_is_refused(site: Site) {
    let _turn = turn(&site).await;
    let (adapter, ahead) = (site.open(), 50 * HOUR);
    let cores = adapter.capacity().await.unwrap().queues[0].cores.unwrap();
    let (taken, first) = booked(&site, Needs::processes(1), ahead).await;
    let whole = request(&site, Needs::processes(cores), ahead);
    let answer = adapter.reserve(&whole).await;
    let left_behind = adapter.find_reservation(&whole.tag).await;
    delete(&site, &first).await;
    let Ok(Reserving::Busy { earliest }) = answer else { panic!("{answer:?}") };
    assert_eq!(left_behind, Ok(None));
    assert_eq!(earliest.is_some(), site.name() == "oar");
    assert!(earliest.is_none_or(|it| (taken.end..taken.end + LENGTH * 3).contains(&it)));
    let passed = request(&site, Needs::processes(1), -HOUR);
    for hopeless in [request(&site, Needs::processes(cores + 1), ahead), passed] {
        assert!(matches!(adapter.reserve(&hopeless).await, Err(BatchError::Refused(_))));
    }
}

pub async fn kind_01_a_reservation_with_no_answer_is_unknown_and_found(site: Site) {
    let _turn = turn(&site).await;
    let mute = site.rigged(site.reserver(), "real >/dev/null; exit 1");
    let request = request(&site, Needs::processes(1), 40 * HOUR);
    let answer = mute.open().reserve(&request).await;
    let id = site.open().find_reservation(&request.tag).await.unwrap().unwrap();
    delete(&site, &handle(&request, id)).await;
    assert!(matches!(answer, Err(BatchError::Unknown(_))), "{answer:?}");
}

/// Returns the window, and when a job whose limit reaches past it began.
async fn run_inside(site: &Site, needs: Needs, ahead: i64) -> (Window, Moment) {
    let _turn = turn(site).await;
    let (window, reservation) = booked(site, needs.clone(), ahead).await;
    let mut job = Job::new(site, "date +%s >began");
    (job.request.needs, job.request.reservation) = (needs, Some(reservation.id.clone()));
    job.request.walltime = LENGTH + Span::from_secs(20);
    let job = job.submitted().await;

    if site.is_stand_in {
        assert!(job.state().await == QUEUED || ahead < 0);
        operate_on(site, "begin", &reservation.id);
    }
    assert_eq!(job.end().await, ENDED);
    let began = Moment::from_secs(job.read("began").await.trim().parse().unwrap());
    delete(site, &reservation).await;
    (window, began)
}

pub async fn a_job_waits_for_its_window(site: Site) {
    let ahead = if site.is_stand_in { HOUR } else { 20 };
    let (window, began) = run_inside(&site, Needs { cores: 2, ..Needs::processes(2) }, ahead).await;
    assert!(site.is_stand_in || (window.start.secs()..window.end.secs()).contains(&began.secs()));
}

pub async fn a_window_that_has_just_begun_is_booked(site: Site) {
    let (window, began) = run_inside(&site, Needs::processes(1), -5).await;
    assert!(site.is_stand_in || began < window.end);
}

pub async fn an_ordinary_user_is_refused(site: Site) {
    let request = request(&site, Needs::processes(1), 30 * HOUR);
    let answer = site.open().reserve(&request).await;
    assert!(
        matches!(&answer, Err(BatchError::Refused(it)) if it.contains("operator")),
        "{answer:?}"
    );
}

pub async fn kind_13_a_named_reservation_is_never_dropped(site: Site) {
    // Only its scheduler could tell that TORQUE has no such reservation.
    let unknown = (site.name() != "torque").then_some("workq");
    for name in ["-q", "a,b", "a b", "a\n#PBS -q long", ""].into_iter().chain(unknown) {
        let mut job = Job::new(&site, "");
        job.request.reservation = Some(BatchId(name.into()));
        assert!(job.refusal().await.to_lowercase().contains("reservation"), "{name}");
    }
}
