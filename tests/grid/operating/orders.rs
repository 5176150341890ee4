//! Drains, anybody's jobs, and bans.

use downbeat_schemas::{JobState, JobStatus, Span, SubjobState};
use serde_json::json;

use super::{admin, listed, reload_with};
use crate::harness::{BROKER, Grid, Site, assert_says, eventually};

fn says(words: &str) -> impl Fn(&JobStatus) -> bool {
    move |status| {
        let reasons = status.subjobs.iter().map(|part| &part.reason).chain([&status.reason]);
        reasons.flatten().any(|reason| reason.contains(words))
    }
}

#[test]
fn a_drain_outlives_restarts_and_the_broker_plans_around_it() {
    let mut grid = Grid::of(["north", "south"].map(|name| Site::fork(name, 2)));
    for server in [BROKER, "north"] {
        let running = grid.occupy(&grid.user, "north", 1);
        admin(&grid, server, &["drain", "north", "--reason", "new disks"]).text();
        grid.restart(server);
        grid.sites_until(|site| site.unreachable.is_none());
        let why = "north is drained: new disks";
        assert_says(admin(&grid, server, &["status"]).text(), why);
        eventually("users see it", || grid.user.downbeat(&["sites"]).text().contains(why));
        let pinned = grid.user.submit(json!({"command": "true", "site": "north"}));
        let array = grid.user.submit(json!({"command": "true", "site": "north", "array": "1-2"}));
        let free = json!({"command": "echo $DOWNBEAT_SITE"});
        for job in [(); 3].map(|()| grid.user.submit(free.clone())) {
            job.succeeds();
            assert_eq!(job.logs(), "south\n");
        }
        running.open();
        assert!(says(why)(&pinned.status()), "{:?}", pinned.status());
        assert_says(pinned.command(&["explain"]).text(), why);
        assert!(says(why)(&array.status()), "{:?}", array.status());
        admin(&grid, server, &["resume", "north"]).text();
        pinned.succeeds();
        array.succeeds();
        admin(&grid, server, &["resume", "north"]).is_refused("no such drain");
    }
}

#[test]
fn a_queued_job_leaves_a_site_that_is_drained() {
    let hidden = Site::fork("north", 1).disclosing("level = 'static'");
    let grid = Grid::of([hidden, Site::fork("south", 1)]);
    let _busy = grid.occupy_locally("north", 1);
    admin(&grid, BROKER, &["drain", "south"]).text();
    let job = grid.user.submit(json!({"command": "true"}));
    job.parts_reach([SubjobState::Queued]);
    admin(&grid, "north", &["drain"]).text();
    let waiting = job.reaches(JobState::Waiting);
    assert!(says("north is drained")(&waiting) && says("south is drained")(&waiting));
    admin(&grid, BROKER, &["resume", "south"]).text();
    assert_eq!(job.succeeds().subjobs[0].site.as_ref().unwrap().as_str(), "south");
}

#[test]
fn a_drained_queue_keeps_back_even_what_is_handed_to_the_site() {
    let grid = Grid::of([Site::fork("north", 1)]);
    admin(&grid, BROKER, &["drain", "nowhere"]).is_refused("there is no site nowhere");
    admin(&grid, BROKER, &["drain"]).is_refused("name the site");
    let sites = grid.user.downbeat(&["sites", "--json"]).json();
    let queue = sites[0]["view"]["hardware"]["queues"][0]["name"].as_str().unwrap();
    for server in [BROKER, "north"] {
        admin(&grid, server, &["drain", "north", "--queue", "nonesuch"]).is_refused(queue);
        admin(&grid, server, &["drain", "north", "--queue", queue]).text();
        let job = grid.user.at(&grid[server]).submit(json!({"command": "true"}));
        eventually("it says why", || says("is drained")(&job.status()));
        assert_eq!(job.status().started, None);
        admin(&grid, server, &["resume", "north", "--queue", queue]).text();
        job.succeeds();
    }
}

#[test]
fn the_manuals_commands_run() {
    let grid = Grid::of([Site::fork("north", 1)]);
    reload_with(&grid, BROKER, &format!("admins = ['{}']", grid.user.subject()));
    let script = crate::manual::blocks(include_str!("../../../docs/operating.md"), "sh")[0];
    assert_says(grid.user.sh(script).text(), "north is resumed");
}

#[test]
fn only_admins_list_hold_and_cancel_the_jobs_of_others() {
    let mut grid = Grid::of([Site::fork("north", 1)]);
    let boss = grid.user_with(&grid.certify("Boss"));
    let busy = grid.occupy(&grid.user, "north", 1);
    let [held, doomed] = [(); 2].map(|()| grid.user.submit(json!({"command": "true"})));
    for words in [&["jobs"][..], &["audit"], &["status"], &["reload"], &["cancel", &held.id]] {
        boss.downbeat(&[&["admin"], words].concat()).is_refused("not among this server's `admins`");
    }
    // An admin need not be a user.
    let keys = format!("admins = ['{}']\nusers = ['{}']", boss.subject(), grid.user.subject());
    reload_with(&grid, BROKER, &keys);
    let table = boss.downbeat(&["admin", "jobs"]).text();
    assert!([&held.id, &grid.user.subject()].iter().all(|it| table.contains(*it)), "{table}");
    assert!(listed(&grid, BROKER, &["jobs", "--user", "*/CN=Nobody"]).is_empty());
    boss.downbeat(&["policy", "plan"]).exits(0);
    boss.downbeat(&["usage", "--by", "user"]).exits(0);
    boss.try_submit(json!({"command": "true"})).is_refused("not among this broker's `users`");
    // One's own name, in another spelling.
    grid.user.downbeat(&["usage", "--user", &grid.user.subject().replace('U', r"\x55")]).exits(0);

    boss.downbeat(&["admin", "hold", &held.id]).text();
    boss.downbeat(&["admin", "cancel", &doomed.id]).text();
    assert_eq!(doomed.reaches(JobState::Cancelled).reason.unwrap(), "cancelled by an admin");
    grid.restart(BROKER);
    held.command(&["release"]).is_refused("only an admin can release it");
    busy.open();
    grid.user.submit(json!({"command": "true"})).succeeds();
    assert_eq!(held.status().reason.unwrap(), "held by an admin");
    boss.downbeat(&["admin", "release", &held.id]).text();
    held.succeeds();
    let trail = listed(&grid, BROKER, &["audit", &held.id, "--user", &boss.subject()]);
    assert_eq!(Vec::from_iter(trail.iter().map(|it| &it["event"])), ["hold", "release"]);
}

#[test]
fn a_site_holds_and_cancels_the_parts_that_a_broker_sent() {
    let hidden = Site::fork("north", 1).disclosing("level = 'none'");
    let mut grid = Grid::of([hidden]);
    let gate = grid.gate();
    let running = grid.user.at(&grid["north"]).submit(json!({"command": gate.wait()}));
    running.reaches(JobState::Running);
    let held = grid.user.submit(json!({"command": gate.wait()}));
    held.parts_reach([SubjobState::Queued]);
    let parts = listed(&grid, "north", &["jobs"]);
    assert_eq!(Vec::from_iter(parts.iter().map(|it| &it["id"])), [&running.id, &held.id]);
    assert_eq!(parts[1]["broker"], Grid::subject(BROKER).as_str());

    admin(&grid, "north", &["hold", &held.id]).text();
    grid.restart("north");
    held.command(&["hold"]).text();
    held.command(&["release"]).text();
    admin(&grid, "north", &["cancel", &running.id]).text();
    running.reaches(JobState::Cancelled);
    grid.user.at(&grid["north"]).submit(json!({"command": "true"})).succeeds();
    eventually("it says why", || says("held by the site's admin")(&held.status()));
    assert_eq!(held.status().started, None);

    admin(&grid, "north", &["release", &held.id]).text();
    held.reaches(JobState::Running);
    admin(&grid, "north", &["hold", &held.id]).is_refused("can only be cancelled");
    admin(&grid, "north", &["cancel", &held.id]).text();
    held.fails(&["cancelled by the site's operator"]);
    grid.becomes_idle();
}

#[test]
fn a_ban_outlives_a_restart_and_stops_running_jobs_only_if_asked() {
    let mut grid = Grid::of([Site::fork("north", 1)]);
    let user = grid.user.subject();
    for server in [BROKER, "north"] {
        let (caller, gate) = (grid.user.at(&grid[server]), grid.gate());
        let running = grid.user.submit(json!({"command": gate.wait()}));
        running.reaches(JobState::Running);
        let waiting = caller.submit(json!({"command": "true"}));
        assert_says(
            admin(&grid, server, &["ban", &user, "--reason", "spam"]).text(),
            "cancelled: 1",
        );
        grid.restart(server);
        grid.user.at(&grid[server]).try_submit(json!({"command": "true"})).is_refused("banned");
        assert_says(admin(&grid, server, &["status"]).text(), "spam");
        assert_says(admin(&grid, server, &["ban", &user, "--cancel"]).text(), "cancelled: 1");
        admin(&grid, server, &["unban", &user]).text();
        waiting.reaches(JobState::Cancelled);
        running.until(|status| status.state.is_final() && status.state != JobState::Done);
        caller.submit(json!({"command": "true"})).succeeds();
        admin(&grid, server, &["ban", Grid::subject(server).as_str()]).is_refused("yourself");
    }
}

#[test]
fn a_ban_lets_no_further_task_or_step_start() {
    let grid = Grid::of([Site::fork("north", 2).disclosing("level = 'static'")]);
    let (ran, gate, user) = (grid.trace(), grid.gate(), grid.user.subject());
    let command = format!("{}; {}", ran.note("it"), gate.wait());
    let tasks = json!({"range": "1-20", "max_running": 1});
    let array = grid.user.submit(json!({"command": command, "array": tasks}));
    ran.reaches(1);
    let steps = ["a", "b"].map(|name| json!({"name": name, "command": command}));
    let workflow = grid.user.submit(json!({"steps": steps}));
    ran.reaches(2);
    for job in [&array, &workflow] {
        job.reaches(JobState::Running);
    }
    admin(&grid, BROKER, &["ban", &user]).text();
    gate.open();
    eventually("both have ended", || listed(&grid, BROKER, &["jobs"]).is_empty());
    assert_eq!(ran.lines().len(), 2);
}

#[test]
fn a_site_starts_no_further_task_of_a_user_that_it_has_banned() {
    let grid = Grid::of(["north", "south"].map(|name| Site::fork(name, 1)));
    let (ran, gate) = (grid.trace(), grid.gate());
    let command = format!("{}; {}", ran.note("$DOWNBEAT_SITE"), gate.wait());
    grid.user.submit(json!({"command": command, "array": "1-40"}));
    ran.reaches(2);
    admin(&grid, "north", &["ban", &grid.user.subject()]).text();
    gate.open();
    ran.reaches(30);
    assert_eq!(ran.lines().iter().filter(|site| *site == "north").count(), 1);
}

#[test]
fn a_queued_job_whose_signature_no_other_site_would_take_stays_at_a_drained_one() {
    let hidden = Site::fork("north", 1).disclosing("level = 'static'");
    let grid = Grid::of([hidden, Site::fork("south", 1)]);
    let _busy = grid.occupy_locally("north", 1);
    admin(&grid, BROKER, &["drain", "south"]).text();
    let fleeting = grid.user_with(&grid.user.credential().make_proxy(Span::from_secs(50)).unwrap());
    let job = grid.user.job(&fleeting.submit(json!({"command": "true"})).id);
    job.parts_reach([SubjobState::Queued]);
    admin(&grid, BROKER, &["drain", "north"]).text();
    assert_eq!(job.status().state, JobState::Queued);
}

#[test]
fn an_array_leaves_a_drained_site_after_the_tasks_that_run_there() {
    let grid = Grid::of(["north", "south"].map(|name| Site::fork(name, 1)));
    for server in [BROKER, "north"] {
        let (ran, gate) = (grid.trace(), grid.gate());
        let command = format!("{}; {}", ran.note("$DOWNBEAT_SITE"), gate.wait());
        let array = grid.user.submit(json!({"command": command, "array": "1-20"}));
        ran.reaches(2);
        admin(&grid, server, &["drain", "north"]).text();
        eventually("the broker knows", || {
            grid.user.downbeat(&["sites"]).text().contains("drained")
        });
        gate.open();
        array.succeeds();
        assert_eq!(ran.lines().iter().filter(|site| *site == "north").count(), 1);
        admin(&grid, server, &["resume", "north"]).text();
        eventually("the broker knows", || {
            !grid.user.downbeat(&["sites"]).text().contains("drained")
        });
    }
}
