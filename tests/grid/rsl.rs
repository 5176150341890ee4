//! RSL as a job file.

use downbeat_schemas::SubjobState::{Queued, Ready};

use crate::harness::{Grid, Job, User};
use crate::manual::blocks;

fn save(user: &User, text: &str) -> &'static str {
    user.save("job.rsl", text);
    "job.rsl"
}

fn submit(user: &User, text: &str) -> Job {
    user.job(user.downbeat(&["submit", save(user, text)]).text().trim())
}

#[test]
fn three_parts_start_together_on_three_sites() {
    let grid = Grid::compass(1);
    let (ran, gate) = (grid.trace(), grid.gate());
    let late = serde_json::json!({"per_site": {"west": {"setup": gate.wait()}}});
    grid.user.set_profile(&late.to_string());
    let note = ran.note("$DOWNBEAT_RANK/$DOWNBEAT_SIZE $DOWNBEAT_SUBJOB $DOWNBEAT_SITE");
    let by_address = format!("{}/jobmanager-fork", grid["south"].url.authority());
    let text = format!(
        "&(executable=/bin/sh)(arguments=-c ^%{note}%)\r\n\
         (+(&(resourceManagerContact=north)(label='subjob 0'))\r\n\
           (&(resourceManagerContact={by_address})(label=b)(subjobStartType=strict-barrier))\r\n\
           (&(resourceManagerContact=west)(label=c)))\r\n"
    );
    let job = submit(&grid.user, &text);
    job.parts_reach([Ready, Ready, Queued]);
    ran.assert_empty();
    gate.open();
    job.succeeds();
    assert_eq!(ran.sorted(), ["0/3 subjob-0 north", "1/3 b south", "2/3 c west"]);
}

#[test]
fn the_manual_runs_and_its_conversion_is_the_same_job() {
    let (grid, page) = (Grid::compass(4), include_str!("../../docs/rsl.md"));
    grid.user.save("coupled.rsl", blocks(page, "rsl")[0]);
    let printed = grid.user.sh(blocks(page, "sh")[0]).text();
    assert_eq!(printed.matches("hello from ").count(), 4, "{printed}");
    let full = |file| grid.user.downbeat(&["check", "--json", file]).json();
    assert_eq!(full("coupled.yaml"), full("coupled.rsl"));
}

#[test]
fn a_gatekeeper_takes_its_own_address_and_files_at_the_site() {
    let grid = Grid::compass(1);
    let (north, home) = (grid.user.at(&grid["north"]), grid.user.home.display());
    grid.user.save("in put", "$(data)\n");
    let request = |contact: &str, program: &str| {
        format!(
            "&(resourceManagerContact={contact})(directory={home})(executable={program})\
             (stdin='in put')(stdout=out)"
        )
    };
    submit(&north, &request(&north.url.authority(), "/bin/cat")).succeeds();
    assert_eq!(grid.user.read("out"), "$(data)\n");
    submit(&north, &request("north", "cat")).fails(&["./cat: no such file"]);
    let refused =
        |contact| north.downbeat(&["submit", save(&north, &request(contact, "/bin/cat"))]);
    refused("elsewhere.example.org").is_refused("no site has the name or address");
    refused("north/jobmanager-pbs").is_refused("has no service `jobmanager-pbs`");
}

#[test]
fn a_refusal_names_the_attribute_and_its_line() {
    let grid = Grid::empty();
    let check = |text| grid.user.downbeat(&["check", save(&grid.user, text)]);
    check("&(executable=a)\n (gass_cache=/c)").is_refused("job.rsl:2:3: `gass_cache`");
    check("&(executable=a)\n(* (count=2)").is_refused("job.rsl:2:1: this comment is never closed");
}
