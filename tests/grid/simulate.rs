//! `downbeat simulate`, on a log small enough to work out by hand.

use serde_json::{Value, json};

use crate::harness::Grid;

/// On four processors, job 3 fits beside job 1 and ends before job 2 can start.
const LOG: &str = "; MaxProcs: 4
1  0 0 100 3 -1 -1 3 100 -1 1 1 1 1 1 1 -1 -1
2 10 0 100 4 -1 -1 4 100 -1 1 2 1 1 1 1 -1 -1
3 20 0  50 1 -1 -1 1  50 -1 1 3 1 1 1 1 -1 -1
";

fn with_log(log: &str) -> Grid {
    let grid = Grid::empty();
    grid.user.save("log.swf", log);
    grid
}

#[test]
fn a_policy_gives_the_waits_that_it_must() {
    let grid = with_log(LOG);
    // The jobs wait 0, 90 and 180 seconds in order, and 0, 90 and 0 with backfilling.
    for (policy, total, most, slowdowns) in [
        ("fifo", 270.0, 180.0, 1.0 + 1.9 + 4.6),
        ("easy", 90.0, 90.0, 1.0 + 1.9 + 1.0),
        ("conservative", 90.0, 90.0, 1.0 + 1.9 + 1.0),
    ] {
        let got = grid.user.downbeat(&["simulate", "log.swf", "--policy", policy, "--json"]).json();
        for (field, expected) in [
            ("jobs", 3.0),
            ("total_wait", total),
            ("mean_wait", total / 3.0),
            ("mean_bounded_slowdown", slowdowns / 3.0),
            ("p99_wait", most),
            ("max_wait", most),
        ] {
            assert!((got[field].as_f64().unwrap() - expected).abs() < 1e-9, "{field} of {got}");
        }
    }
}

#[test]
fn all_policies_are_compared_and_drawn() {
    let grid = with_log(&format!("\u{feff}{}", LOG.replace('\n', "\r\n")));
    let lines = grid.user.downbeat(&["simulate", "log.swf", "--json", "--plot", "plot.svg"]).text();
    let policies = ["fifo", "easy", "conservative", "fair-share", "plan"];
    let named = |line| serde_json::from_str::<Value>(line).unwrap()["policy"].take();
    assert_eq!(lines.lines().map(named).collect::<Value>(), json!(policies));
    let plot = grid.user.read("plot.svg");
    assert!(plot.contains("<svg") && plot.trim_end().ends_with("</svg>"));
    policies.iter().for_each(|policy| assert!(plot.contains(policy), "{policy}"));
}

#[test]
fn a_broken_log_is_refused_with_its_line() {
    let grid = with_log(&LOG.replace("2 10", "2 ten"));
    grid.user.downbeat(&["simulate", "log.swf"]).is_refused("line 3");
    grid.user.downbeat(&["simulate", "none.swf"]).is_refused("none.swf");
}
