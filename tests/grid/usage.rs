//! CPU-time limits, and the records of what jobs used.

use downbeat_schemas::usage::{Day, UsageRecord, UsageRow};
use downbeat_schemas::{Moment, Size, Span};
use serde_json::json;

use crate::harness::{BROKER, Grid, Job, Site, User};

const SPIN: &str = "while :; do :; done";

fn records(job: &Job) -> Vec<UsageRecord> {
    serde_json::from_value(job.command(&["usage", "--json"]).json()).unwrap()
}

fn sums(user: &User, options: &[&str]) -> Vec<UsageRow> {
    serde_json::from_value(user.downbeat(&[&["usage", "--json"], options].concat()).json()).unwrap()
}

#[test]
fn cpu_time_counts_every_descendant_and_no_waiting() {
    let grid = Grid::of([Site::fork("north", 8)]);
    let limited = |command: &str, count| {
        grid.user.submit(json!({"command": command, "cpu_time": "1s", "count": count}))
    };
    let idle = limited("sleep 3", 1);
    for (command, count) in [
        ("while :; do sh -c 'i=0; while [ $i -lt 9000 ]; do i=$((i+1)); done'; done", 1),
        (&format!("(setsid sh -c '{SPIN}' &); sleep 600"), 1),
        // One process may not spend the others' time.
        (&format!("[ $DOWNBEAT_RANK = 3 ] && sh -c '{SPIN}'; sleep 600"), 7),
    ] {
        let job = limited(command, count);
        job.fails(&["CPU time exceeded: `cpu_time` is 1s"]);
        let cpu = records(&job)[0].bill.used.cpu;
        assert!(cpu > Span::from_millis(900) && cpu < Span::from_secs(7), "{command}: {cpu}");
    }
    idle.succeeds();
}

#[test]
fn in_an_array_cpu_time_is_for_each_task() {
    let grid = Grid::of([Site::fork("north", 2)]);
    let command = format!("[ $DOWNBEAT_TASK != 2 ] || sh -c '{SPIN}'");
    let job = grid.user.submit(json!({"command": command, "cpu_time": "1s", "array": "1-6"}));
    let array = job.fails(&[]).array.unwrap();
    assert_eq!((array.done, array.failed), (5, 1));
    assert!(format!("{array:?}").contains("CPU time"), "{array:?}");
    assert!(sums(&grid.user, &[])[0].cpu_seconds > 0.9);
}

#[test]
fn each_attempt_leaves_a_record_at_the_broker_and_at_its_site() {
    let mut grid =
        Grid::of([Site::fork("north", 8).with("charge = [{subject = '*', projects = ['ocean']}]")]);
    let hold = "dd if=/dev/zero bs=40M count=1 status=none | sleep 2; exit 1";
    let job = grid.user.submit(json!({"command": hold, "count": 2, "cores": 2, "retries": 1}));
    job.fails(&[]);
    grid.restart(BROKER);
    grid.restart("north");
    let found = records(&job);
    assert_eq!(found.iter().map(|it| it.bill.attempt).collect::<Vec<_>>(), [1, 2]);
    for UsageRecord { bill, .. } in &found {
        assert_eq!((bill.cores, bill.project.as_deref()), (4, Some("ocean")));
        assert!(bill.used.wall >= Span::from_secs(2) && bill.used.cpu < bill.used.wall, "{bill:?}");
        assert!(
            (Size::from_mib(40)..Size::from_mib(100)).contains(&bill.used.peak_memory),
            "{bill:?}"
        );
    }
    let at_site = grid.user.at(&grid["north"]);
    assert!(
        records(&at_site.job(&job.id))
            .iter()
            .map(|it| &it.bill)
            .eq(found.iter().map(|it| &it.bill))
    );
    let [row] = &sums(&grid.user, &[])[..] else { panic!() };
    let wall: f64 = found.iter().map(|it| it.bill.used.wall.secs_f64()).sum();
    assert!(row.attempts == 2 && (row.core_seconds - 4.0 * wall).abs() < 0.01, "{row:?}");

    at_site.downbeat(&["run", "true"]).text();
    assert_eq!([&grid.user, &at_site].map(|it| sums(it, &[])[0].attempts), [2, 3]);
}

#[test]
fn usage_is_grouped_for_a_period_and_shown_only_to_its_user_and_admins() {
    let admins = format!("admins = ['{}']", Grid::subject("Admin"));
    let mut grid = Grid::of([Site::fork("north", 2).with(&admins), Site::fork("south", 2)]);
    grid.reconfigure(BROKER, |config| format!("{admins}\n{config}"));
    let began = Day::of(Moment::now());
    for (site, project) in [("north", "ice"), ("north", "air"), ("south", "ice")] {
        grid.user.downbeat(&["run", "--site", site, "--project", project, "true"]).text();
    }
    let csv = |user: &User, options: &[&str]| {
        let text = user.downbeat(&[&["usage", "--csv"], options].concat()).text();
        text.lines()
            .skip(1)
            .map(|line| line.split(',').take(5).collect::<Vec<_>>().join(","))
            .collect::<Vec<_>>()
    };
    let (user, ended) = (&grid.user, Day::of(Moment::now()));
    let [before, first, last, after] = [(began, -1), (began, 0), (ended, 0), (ended, 1)]
        .map(|(day, later)| Day::from_number(day.number() + later).to_string());
    assert_eq!(csv(user, &["--by", "project"]), [",,air,,1", ",,ice,,2"]);
    assert_eq!(csv(user, &["--by", "site", "--project", "ice"]), [",,,north,1", ",,,south,1"]);
    assert_eq!(csv(user, &["--by", "none", "--since", &first, "--until", &last]), [",,,,3"]);
    assert!(csv(user, &["--by", "day", "--since", &before])[0].starts_with(&first[..4]));
    assert!(
        csv(user, &["--since", &after]).is_empty() && csv(user, &["--until", &before]).is_empty()
    );
    assert!(user.downbeat(&["usage"]).text().starts_with("USER "));
    user.downbeat(&["usage", "--since", &after, "--until", &before]).is_refused("is after");

    let [admin, stranger] = ["Admin", "Stranger"].map(|name| grid.user_with(&grid.certify(name)));
    assert_eq!(csv(&admin, &["--by", "user"]), [",/O=Test/CN=User,,,3"]);
    assert_eq!(csv(&admin.at(&grid["north"]), &["--by", "user"]), [",/O=Test/CN=User,,,2"]);
    assert!(csv(&stranger, &[]).is_empty());
    stranger.downbeat(&["usage", "--user", &user.subject()]).is_refused("`admins`");
    let id = user.job("last").status().id.to_string();
    stranger.job(&id).command(&["usage"]).is_refused("you have no job");
    assert_eq!(records(&admin.job(&id)).len(), 1);
}
