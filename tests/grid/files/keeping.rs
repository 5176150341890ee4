//! Quotas and expiry.

use serde_json::json;

use crate::harness::{BROKER, Grid, Site, assert_says, eventually};

fn with_rules(rules: &str) -> Grid {
    Grid::of([Site::new("north", &format!("adapter = 'fork'\ncores = 2\n[files]\n{rules}"))])
}

/// The files of users that a server holds, in whatever form.
fn held(grid: &Grid, server: &str) -> String {
    let state = grid[server].directory.join("state");
    let find = format!(
        "find {} -type f -path '*/pieces/*' -o -type f -path '*/work/*' || true",
        state.display()
    );
    grid.user.sh(&find).text()
}

#[test]
fn scratch_cache_and_results_expire_but_not_under_a_running_job() {
    let mut grid = with_rules("cache.keep = '1s'\nresults.keep = '1s'\nscratch.keep = '1s'");
    grid.reconfigure(BROKER, |toml| toml + "\n[files]\nkeep = '8s'\n");
    grid.user.sh("echo 1 > data").exits(0);
    let gate = grid.gate();
    let slow = grid
        .user
        .submit(json!({"command": format!("{}; cat data", gate.wait()), "inputs": "data"}));
    let command = "cp data out; mkdir locked; touch locked/x; chmod a-w locked";
    let job = grid.user.submit(json!({"command": command, "inputs": "data", "outputs": "out"}));
    job.succeeds();
    eventually("the finished job is swept", || {
        let held = held(&grid, "north");
        held.contains(&slow.id) && held.lines().count() == 1
    });
    gate.open();
    slow.succeeds();
    eventually("all is swept", || ["north", BROKER].iter().all(|it| held(&grid, it).is_empty()));
    job.command(&["get"]).is_refused("they were kept until");
}

#[test]
fn what_is_over_a_quota_is_refused_by_name() {
    let mut grid = with_rules("results.quota = '100KiB'\nscratch.quota = '300KiB'");
    grid.reconfigure(BROKER, |toml| toml + "\n[files]\nquota = '600KiB'\n");
    grid.user.sh("for k in 200 250 280 400 700; do head -c ${k}K /dev/urandom > $k; done").exits(0);
    let with = |input| json!({"command": "true", "inputs": input});
    grid.user.try_submit(with("700")).is_refused("quota of 600KiB");
    grid.user.submit(with("400")).fails(&["scratch quota of 300KiB"]);
    // Those of finished jobs make room.
    for input in ["200", "250", "280"] {
        grid.user.submit(with(input)).succeeds();
    }
    let job = json!({"command": "mv 200 large; echo > small", "inputs": "200", "outputs": ["large", "small"]});
    let job = grid.user.submit(job);
    job.fails(&["output `large` is over the quota of 100KiB"]);
    assert_says(job.command(&["get"]).text(), "fetched small");
}

#[test]
fn an_output_that_does_not_fit_costs_no_other_and_outlasts_the_scratch_quota() {
    let grid = with_rules("results.quota = '100KiB'\nscratch.quota = '20KiB'\ncache.keep = '1s'");
    let make = "head -c 60K /dev/urandom > large; echo > small";
    let job = json!({"command": make, "outputs": ["large", "small"]});
    grid.user.submit(job.clone()).succeeds();
    let crowded = grid.user.submit(job);
    crowded.fails(&["output `large` cannot be kept", "stays at the site"]);
    assert_says(crowded.command(&["get"]).text(), "fetched small");

    let later = grid.user.submit(json!({"command": make}));
    later.succeeds();
    eventually("a sweep has passed", || !held(&grid, "north").contains(&later.id));
    assert_eq!(grid.user.downbeat(&["cat", &crowded.id, "large"]).exits(0).len(), 60 << 10);
}

#[test]
fn what_there_is_of_an_optional_output_comes_whole_or_is_named() {
    let grid = with_rules("");
    let outputs = json!([{"from": "*.txt", "optional": true}]);
    let harmless =
        "echo > good.txt; ln -s /etc/passwd link.txt; ln -s gone dangling.txt; mkfifo pipe.txt";
    let latin = r#"echo > good.txt; echo > "$(printf 'caf\351.txt')""#;
    for array in [json!(null), json!("1-1")] {
        let job = |command| {
            grid.user.submit(json!({"command": command, "outputs": outputs, "array": array}))
        };
        let (whole, partial) = (job(harmless), job(latin));
        whole.succeeds();
        assert_says(whole.command(&["get"]).text(), "fetched good.txt (");
        partial.fails(&["lacks `caf\u{fffd}.txt`, which has a name that is not UTF-8"]);
        assert_says(partial.command(&["get"]).text(), "good.txt");
        let jobs = grid["north"].directory.join("state/jobs");
        let find =
            format!("LC_ALL=C find {}/{}.* -name 'caf*' | wc -l", jobs.display(), partial.id);
        assert_eq!(grid.user.sh(&find).text(), "1\n");
    }
}
