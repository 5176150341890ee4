//! What a user's groups decide: queues, shares, disclosure and accounts.

use std::fs;

use downbeat_schemas::{JobState, Mandate};
use serde_json::json;

use super::provider::Provider;
use super::{Calls, bearer, believing_the_broker, done, grid_with};
use crate::harness::{BROKER, Grid, Site, User, assert_says, block_on, mandate};

fn member(grid: &Grid, provider: &Provider, sub: &str, groups: &[&str]) -> User {
    bearer(&grid.user, &provider.token(json!({"sub": sub, "wlcg.groups": groups})))
}

#[test]
fn groups_open_the_brokers_queues_and_the_sites() {
    let provider = Provider::start();
    let site = believing_the_broker() + "[queues.default]\ngroups = ['/cms/higgs']";
    let mut grid = grid_with(&provider, &site);
    let queues = "[[planning.queues]]\nname = 'all'\n\
                  [[planning.queues]]\nname = 'fast'\ngroups = ['/cms/higgs', '/atlas']";
    grid.add_tables(BROKER, queues);
    let [higgs, plain, liar] =
        ["/cms/higgs", "/cms", "/atlas"].map(|group| member(&grid, &provider, "owner", &[group]));
    let fast = json!({"command": "true", "grid_queue": "fast"});
    assert_eq!(grid.user.job(&higgs.submit(fast.clone()).id).succeeds().groups, ["/cms/higgs"]);
    for outsider in [&plain, &liar, &grid.user] {
        outsider.try_submit(fast.clone()).is_refused("queue `fast` is not open");
        let job = outsider.submit(json!({"command": "true"}));
        grid.user.job(&job.id).fails(&["is not open to the owner's groups"]);
    }
}

#[test]
fn the_group_that_has_used_less_goes_first() {
    let provider = Provider::start();
    let mut grid = grid_with(&provider, &believing_the_broker());
    grid.add_tables(BROKER, "[planning]\npolicy = 'fair-share'");
    let [busy, rested] =
        ["/cms/a", "/cms/b"].map(|group| member(&grid, &provider, "owner", &[group]));
    let (gate, order) = (grid.gate(), grid.trace());
    let submit = |user: &User, command: String| {
        grid.user.job(&user.submit(json!({"command": command, "cores": 2})).id)
    };
    submit(&busy, gate.wait() + "; sleep 2").reaches(JobState::Running);
    let [older, newer] = [&busy, &rested].map(|user| submit(user, order.note("ran")));
    gate.open();
    assert!(newer.succeeds().started < older.succeeds().started);
}

#[test]
fn a_vo_has_its_own_disclosure_and_cap() {
    let provider = Provider::start();
    let rules = "[[disclose]]\nto = '/cms/higgs'\nlevel = 'summary'\ncap = 1\n\
                 [[disclose]]\nto = '*'\nlevel = 'none'\n";
    let grid = grid_with(&provider, &(believing_the_broker() + rules + &provider.table()));
    let view = |group| {
        let token = provider.token(json!({"wlcg.groups": [group]}));
        done(Calls::new(&grid.user.at(&grid["north"]), &token).get("/v1/sites"))[0]["view"].clone()
    };
    assert_eq!(
        (&view("/cms/higgs")["load"]["free_cores"], &view("/cms/higgs")["cap"]),
        (&json!(2), &json!(1))
    );
    assert!(view("/cms")["load"].is_null() && view("/cms")["hardware"].is_null());

    let submit = |group, cores| {
        let user = member(&grid, &provider, "owner", &[group]);
        grid.user.job(&user.submit(json!({"command": "true", "cores": cores})).id)
    };
    submit("/cms/higgs", 2).fails(&["at most 1 cores"]);
    assert!(submit("/cms/higgs", 1).succeeds().subjobs[0].batch_id.is_some());
    assert_eq!(submit("/cms", 2).succeeds().subjobs[0].batch_id, None);
}

#[test]
#[ignore = "needs root"]
fn as_root_groups_map_to_accounts_and_pools() {
    let provider = Provider::start();
    let mut grid = Grid::multi_user([Site::fork("north", 2)]);
    let (production, pool) = (grid.account(&[]), grid.pool(2));
    let map = format!(
        "\"/cms/Role=production\" {production}\n\"/cms\" .{pool}\n\"{}\" {production}\n",
        grid.user.subject()
    );
    fs::write(grid.directory.join("grid-mapfile"), map).unwrap();
    grid.add_tables("north", &provider.table().replace("users =", "# users ="));
    let at_site = |sub, groups| member(&grid, &provider, sub, groups).at(&grid["north"]);
    let account = |sub, groups| at_site(sub, groups).downbeat(&["run", "--", "id", "-un"]);

    at_site("looker", &["/cms"]).downbeat(&["status"]).exits(0);
    assert_eq!(account("ann", &["/cms"]).text(), format!("{pool}001\n"));
    assert_eq!(account("Ann", &["/cms"]).text(), format!("{pool}002\n"));
    assert_eq!(account("ann", &["/cms"]).text(), format!("{pool}001\n"));
    assert_eq!(account("ann", &["/cms/Role=production", "/cms"]).text(), format!("{production}\n"));
    assert_says(account("late", &["/cms"]).stderr(), "has no free account");
    assert_says(account("ann", &["/cms/other"]).stderr(), "is not mapped");
}

#[test]
#[ignore = "needs root"]
fn as_root_the_hosts_key_cannot_speak_for_users_with_certificates() {
    let sites = [Site::fork("north", 1), Site::fork("south", 1).with("gram = true")];
    let mut grid = Grid::multi_user(sites);
    let account = grid.account(&[]);
    grid.map(&[(&grid.user, &account)]);
    let submit = |grid: &Grid, site: &str| {
        let job = mandate(json!({"command": "true"}), &[site]);
        let job = Mandate { server: Grid::subject(site), ..job };
        let (user, envelope) = (grid.user.at(&grid[site]), downbeat_identity::unsigned(&job));
        let job = block_on(async { user.connect().await?.submit(&envelope).await });
        job.map(|job| user.job(job.id.as_str()))
    };
    assert_says(submit(&grid, "north").err().unwrap(), "its word is not taken here");
    // With GRAM on it is the worker that refuses, when it finds no delegated proxy.
    let refused = submit(&grid, "south").unwrap().reaches(JobState::Failed);
    assert_says(refused.reason.unwrap(), "no valid proxy from GRAM");
    let server = Grid::subject("north");
    grid.add_tables("north", &format!("[[attesters]]\nsubject = '{server}'\nusers = ['*']"));
    submit(&grid, "north").unwrap().succeeds();
}
