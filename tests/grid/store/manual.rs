//! The examples of `docs/store.md`.

use std::fs;

use downbeat_broker::StoreConfig;

use super::{assert_input_survives, held_with_input};
use crate::harness::{BROKER, Grid, Site, User, eventually};
use crate::manual::blocks;

const PAGE: &str = include_str!("../../../docs/store.md");

#[test]
fn the_commands_run_as_written() {
    let mut grid = Grid::of([Site::fork("north", 1)]);
    let admin = User { home: grid[BROKER].directory.clone(), ..grid.user.clone() };
    let [back_up, restore, move_out] = blocks(PAGE, "sh")[..] else {
        panic!("the page has changed")
    };
    let job = held_with_input(&mut grid, "kept");
    admin.sh(back_up).exits(0);
    grid.kill(BROKER);
    admin.sh(&format!("rm -r state\n{restore}")).exits(0);
    admin.sh(&format!("printf '[store]\\nfiles = \"shared\"' >> broker.toml\n{move_out}")).exits(0);
    fs::remove_dir_all(admin.home.join("state/files.moved")).unwrap();
    grid.start(BROKER);
    eventually("its site has answered", || {
        job.status().reason.is_none_or(|it| !it.contains("restored"))
    });
    assert_input_survives(&job, "kept");
}

#[tokio::test]
async fn the_tables_are_read() {
    #[derive(serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Example {
        store: StoreConfig,
    }
    let read = |text| toml::from_str::<Example>(text).unwrap().store;
    let [shared, bucket] = blocks(PAGE, "toml")[..] else { panic!("the page has changed") };
    assert!(read(shared).database("state".as_ref()).is_ok() && read(shared).files.is_some());
    assert_eq!(read(bucket).s3.unwrap().bucket, "grid");
}
