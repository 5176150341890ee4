//! A live broker's answers about usage, with a million records in its store.

use downbeat_identity::random;
use downbeat_schemas::usage::{Bill, Consumption, Day, UsageQuery, UsageRecord};
use downbeat_schemas::{JobId, Moment, PlacementId, Size, Span, Ticket};
use downbeat_store::{Change, Store};

use crate::report::{Goal, Report};
use crate::rig::{Grid, Site, repeat, time};
use crate::{Options, Result};

const USERS: usize = 200;
const SITES: usize = 5;
const DAYS: i64 = 365;
const PER_COMMIT: usize = 10_000;

pub async fn run(options: &Options, report: &mut Report) -> Result {
    let (records, samples) = (options.size(1_000_000, PER_COMMIT), options.size(100, 5));
    let mut grid = Grid::new(options).await?;
    grid.raise([Site::fork("north", 1)]).await?;
    grid.server("broker")?.kill().await?;
    let (home, now) = (grid.sandbox.path("broker"), Moment::now());
    let store = Store::open(&home.join("state/store"), Ticket::from_random(random())).await?;
    for first in (0..records).step_by(PER_COMMIT) {
        let some = (first..first + PER_COMMIT).map(|number| record(number, records, now));
        store.commit(&some.collect::<Result<Vec<_>>>()?).await?;
    }
    drop(store);
    let config = std::fs::read_to_string(home.join("config.toml"))?;
    std::fs::write(home.join("config.toml"), format!("admins = ['*/CN=User 0']\n{config}"))?;
    grid.server("broker")?.start_again().await?;
    let (admin, user) = (grid.user(0, "broker").await?, grid.user(1, "broker").await?);

    let ago = |days| Some(Day::from_number(Day::of(now).number() - days));
    for (measure, who, by, since, until) in [
        ("A user's own, of all time", &user, "project,site", None, None),
        ("A user's own, for each of 30 days", &user, "day,site", ago(29), None),
        ("Everybody's, of all time", &admin, "user,project,site", None, None),
        ("Everybody's, of 300 days", &admin, "user,project,site", ago(330), ago(31)),
    ] {
        let query = UsageQuery { by: by.parse()?, since, until, ..UsageQuery::default() };
        let ask = async || match who.client.usage(&query).await?.is_empty() {
            true => Err("the answer has no rows".into()),
            false => Ok(()),
        };
        let times = repeat(samples, async || time(ask()).await).await?;
        report
            .row(&format!("{measure}, from {records} records"), "ms", &times)
            .goal(Goal::MedianUnder(50.0));
    }
    Ok(())
}

/// They are spread evenly over the last year, and over each user at each site.
fn record(number: usize, of: usize, now: Moment) -> Result<Change> {
    let (user, site) = (number % USERS, number / USERS % SITES);
    let age = Span::from_secs(DAYS * 86_400 * (of - number) as i64 / of as i64);
    let wall = Span::from_secs(1 + number as i64 % 3600);
    let record = UsageRecord {
        user: format!("/O=Bench/CN=User {user}").parse()?,
        job: JobId::from_random(random()),
        site: format!("site{site}").parse()?,
        ended: now - age,
        bill: Bill {
            step: None,
            subjob: "main".parse()?,
            attempt: 1,
            project: Some(format!("project{}", user % 40)),
            cores: 4,
            used: Consumption { wall, cpu: wall * 3, peak_memory: Size::from_mib(100) },
        },
    };
    let placement = PlacementId { ticket: Ticket::from_random(random()), serial: 1 };
    Ok(Change::Usage { placement, record: record.into() })
}
