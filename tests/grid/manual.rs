//! The examples of the README, the guide and the API's page.

use std::fs::read_to_string;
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

/// As a forge makes one of a heading.
fn anchor(heading: &str) -> String {
    let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    title.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
}

#[test]
fn every_link_of_the_manual_leads_somewhere() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages = root.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|path| path.extension().is_some_and(|it| it == "md"));
    for page in pages.chain([root.join("README.md")]) {
        let text = read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
        for link in links.filter(|link| !link.contains("://")) {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_section = |text: String| {
                text.lines().any(|line| line.starts_with('#') && anchor(line) == section)
            };
            let is_there = section.is_empty() || read_to_string(&file).is_ok_and(has_section);
            assert!(file.exists() && is_there, "{page:?} links to {link}");
        }
    }
}
