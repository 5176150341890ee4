//! The examples of the README, the guide and the API's page.

use std::path::Path;

use crate::harness::Grid;

pub fn blocks(page: &'static str, language: &str) -> Vec<&'static str> {
    let fence = format!("```{language}\n");
    page.split(&fence).skip(1).filter_map(|rest| Some(rest.split_once("```")?.0)).collect()
}

#[test]
fn the_readme_runs_as_written() {
    let (grid, readme) = (Grid::empty(), include_str!("../../README.md"));
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples");
    std::os::unix::fs::symlink(examples, grid.user.home.join("examples")).unwrap();
    let printed = grid.user.sh(blocks(readme, "sh")[1]).text();
    assert!(printed.contains("rank 3 at ") && printed.contains("(ice at west)"), "{printed}");
    grid.user.save("job.yaml", blocks(readme, "yaml")[0]);
    grid.user.sh("downbeat check job.yaml").exits(0);
}

#[test]
#[ignore = "needs curl, built with OpenSSL"]
fn with_curl_the_api_lists_jobs() {
    let grid = Grid::demo("grid", &[]);
    let job = grid.user.submit(serde_json::json!({"command": "true"}));
    assert!(
        grid.user.sh(blocks(include_str!("../../docs/api.md"), "sh")[0]).text().contains(&job.id)
    );
}

#[test]
fn the_guide_runs_as_written() {
    let grid = Grid::empty();
    let printed = grid.user.sh(&blocks(include_str!("../../docs/guide.md"), "sh").concat()).text();
    for result in
        ["\n1\n2\n3\n", "\n7\n", "the is in 2", "dog is in 1", "2 the\n", "2 lines\n", "CORE-HOURS"]
    {
        assert!(printed.contains(result), "{result:?} is not in:\n{printed}");
    }
}
