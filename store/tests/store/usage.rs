use downbeat_schemas::usage::{Bill, Consumption, Day, UsageQuery, UsageRecord};
use downbeat_schemas::{JobId, Moment, PlacementId, Size, Span, Ticket};
use downbeat_store::{Change, Database};

crate::databases::on_both!(any_period_sums_each_of_its_records_once);

/// Forty days, across the start of a stretch of every length.
const SOME_DAYS: std::ops::Range<i64> = 21 * 1024 - 20..21 * 1024 + 20;

pub fn one_on(day: i64) -> Change {
    let used = Consumption {
        wall: Span::from_secs(day),
        cpu: Span::from_millis(1500),
        peak_memory: Size::from_bytes(day.unsigned_abs()),
    };
    let bill = Bill {
        step: None,
        subjob: "main".parse().unwrap(),
        attempt: 1,
        project: None,
        cores: 2,
        used,
    };
    let record = Box::new(UsageRecord {
        user: "/CN=User".parse().unwrap(),
        job: JobId::from_random([1; 16]),
        site: "north".parse().unwrap(),
        ended: Moment::from_secs(day * 86_400 + 86_399),
        bill,
    });
    let placement = PlacementId { ticket: Ticket::from_random([1; 16]), serial: day as u32 };
    Change::Usage { placement, record }
}

async fn any_period_sums_each_of_its_records_once(database: Database) {
    let store = crate::open(&database).await;
    store.commit(&SOME_DAYS.chain(SOME_DAYS).map(one_on).collect::<Vec<_>>()).await.unwrap();
    for first in SOME_DAYS.step_by(3) {
        for last in first..SOME_DAYS.end {
            let [since, until] = [first, last].map(|day| Some(Day::from_number(day)));
            let rows = store.usage(&UsageQuery { since, until, ..UsageQuery::default() }).await;
            let [row] = &rows.unwrap()[..] else { panic!() };
            let wall = (first..=last).sum::<i64>() as f64;
            assert_eq!((row.wall_seconds, row.core_seconds), (wall, 2.0 * wall));
            assert_eq!(
                (row.cpu_seconds, row.peak_memory_bytes),
                (1.5 * row.attempts as f64, last as u64)
            );
        }
    }
    let all = UsageQuery { by: "none".parse().unwrap(), ..UsageQuery::default() };
    assert_eq!(store.usage(&all).await.unwrap()[0].attempts, 40);
    let none = UsageQuery { project: Some("other".into()), ..all };
    assert_eq!(store.usage(&none).await.unwrap(), []);
}
