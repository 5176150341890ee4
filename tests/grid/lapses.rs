//! What is open when its user's certificate runs out, or is revoked.

use downbeat_api::Follow;
use downbeat_schemas::{JobState, Span};
use serde_json::json;

use crate::harness::{Grid, Site, assert_says, block_on, eventually};

#[test]
fn a_revocation_ends_streams_and_shells() {
    let mut grid = Grid::of([Site::fork("north", 1)]);
    let job = grid.user.submit(json!({"command": "cat", "interactive": true}));
    job.reaches(JobState::Running);
    let stolen = grid.certify("User");
    let client = block_on(grid.user_with(&stolen).connect()).unwrap();
    let how = Follow { wait: true, output: true, ..Follow::default() };
    let mut updates = block_on(client.follow(&job.id, &how)).unwrap();
    let mut live = block_on(client.attach(&job.id)).unwrap();
    grid.revoke(&stolen);
    block_on(async {
        while let Ok(Some(_)) = updates.next().await {}
        while live.recv().await.is_some() {}
    });
    assert_eq!(job.status().state, JobState::Running);
}

#[test]
fn output_stops_with_the_proxy_and_goes_on_with_the_next() {
    let grid = Grid::of([Site::fork("north", 1)]);
    let gate = grid.gate();
    let job =
        grid.user.submit(json!({"command": format!("echo before; {}; echo after", gate.wait())}));
    job.reaches(JobState::Running);
    let user = grid.user_with(&grid.user.credential().make_proxy(Span::from_secs(15)).unwrap());
    let mut logs = user.start(&["logs", "-f", &job.id]);
    logs.prints("before\n");
    let mut notes = std::iter::repeat_with(|| logs.note());
    assert_says(notes.find(|it| it.contains("is mended within 5m")).unwrap(), "expired");
    gate.open();
    job.succeeds();
    grid.user.credential().save(&user.proxy_file).unwrap();
    assert_eq!(logs.finish().text(), "after\n");
}

#[test]
fn a_crl_that_runs_out_does_not_cost_a_running_job_its_outputs() {
    let grid = Grid::of([Site::fork("north", 1)]);
    let (gate, user) = (grid.gate(), grid.user.at(&grid["north"]));
    let job = user.submit(json!({"command": gate.wait() + "; echo > made", "outputs": "made"}));
    job.reaches(JobState::Running);
    grid.authority.save(&user.home.join("ca")).unwrap();
    user.save("ca.cnf", "[ca]\ndefault_ca = own\n[own]\ndatabase = /dev/null\ndefault_md = sha256");
    let (key, crl) = ("$(grep -l PRIVATE ca/*)", grid.ca_file().with_extension("r0"));
    let make = format!("openssl ca -config ca.cnf -gencrl -crlsec 2 -cert {key} -keyfile {key}");
    user.sh(&format!("{make} -out brief && mv brief {}", crl.display())).exits(0);
    eventually("it has run out", || block_on(user.connect()).is_err());
    gate.open();
    eventually("the job has ended", || grid["north"].log().contains("state="));
    grid.authority.install(&user.trust_directory).unwrap();
    job.succeeds();
}
