//! `simulate` with recorded workflows.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::harness::Grid;

pub fn recorded() -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/workloads/workflows");
    let mut files: Vec<_> = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).collect();
    files.sort();
    assert!(!files.is_empty());
    files
}

/// The makespan and the bytes between sites: HEFT's, then Downbeat's.
fn simulate(grid: &Grid, file: &str) -> [(f64, u64); 2] {
    let text = grid.user.downbeat(&["simulate", "--json", file]).text();
    let figures = |line: &str| {
        let line: Value = serde_json::from_str(line).unwrap();
        (line["makespan"].as_f64().unwrap(), line["bytes_between_sites"].as_u64().unwrap())
    };
    text.lines().map(figures).collect::<Vec<_>>().try_into().unwrap()
}

#[test]
fn a_fork_is_simulated_as_worked_out_by_hand() {
    let grid = Grid::empty();
    let names = ["root", "a", "b", "c", "d", "e"];
    let task = |id: &str| match id {
        "root" => json!({"id": id, "parents": [], "outputFiles": ["data"]}),
        _ => json!({"id": id, "parents": ["root"], "inputFiles": ["data"]}),
    };
    let mut instance = json!({"workflow": {
        "specification": {"tasks": names.map(task), "files": [{"id": "data", "sizeInBytes": 125_000_000}]},
        "execution": {"tasks": names.map(|id| json!({"id": id, "runtimeInSeconds": 10}))},
    }});
    // The fast site has 4 cores: after the root's 5 s, the fifth task takes 1 + 10 s elsewhere, or
    // 5 + 5 s there.
    assert_eq!(simulate(&grid, &grid.user.write(&instance)), [(15.0, 0); 2]);

    instance["workflow"]["specification"]["tasks"][0]["parents"] = json!(["e"]);
    grid.user.downbeat(&["simulate", &grid.user.write(&instance)]).is_refused("make a cycle");
    grid.user.downbeat(&["simulate", &grid.user.write(&json!({}))]).is_refused("WfFormat");
}

#[test]
#[ignore = "needs ../shared"]
fn shared_workflows_end_no_later_than_with_heft_and_move_less() {
    let grid = Grid::empty();
    for file in recorded() {
        let [heft, ours] = simulate(&grid, file.to_str().unwrap());
        assert!(ours.0 <= heft.0, "{file:?}: {ours:?} against {heft:?}");
        assert!(ours.1 < heft.1, "{file:?}: {ours:?} against {heft:?}");
    }
}
