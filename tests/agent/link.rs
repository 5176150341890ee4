use std::os::unix::fs::PermissionsExt;

use downbeat_schemas::agent::{Entry, ToAgent, journal_path};
use downbeat_schemas::{Ending, Outcome};

use crate::gatekeeper::{DOWNBEAT, End, Site, exits_cleanly, grant};

#[tokio::test]
async fn a_second_copy_finds_the_node_taken() {
    let site = Site::shell("echo once");
    let first = site.agent();
    let mut node = site.accept(0).await;
    exits_cleanly(site.agent()).await;
    node.start(0, 1).await;
    node.ended().await;
    exits_cleanly(first).await;
    assert_eq!(site.journal().len(), 5);
    let journal = journal_path(site.path(), 0).metadata().unwrap();
    assert_eq!((journal.permissions().mode() & 0o777, journal.len()), (0o600, node.end));
}

#[test]
fn without_orders_the_job_is_over() {
    let empty = tempfile::tempdir().unwrap();
    let run = std::process::Command::new(DOWNBEAT).arg("agent").arg(empty.path()).output().unwrap();
    assert!(run.status.success() && run.stderr.is_empty());
}

#[tokio::test]
async fn after_a_break_it_goes_on_from_what_is_stored() {
    let site = Site::shell("echo >> ../runs; seq 600000");
    let (agent, mut before) = site.start().await;
    before.lines(1).await;
    let (stored, printed) = (before.end, before.text());
    drop(before);
    let mut after = site.accept(stored).await;
    after.link.send(grant(None, 0, 1));
    assert_eq!(after.ended().await, End::ran(Outcome::Succeeded));
    exits_cleanly(agent).await;
    assert!(
        (printed + &after.text()).lines().map(|line| line.parse::<u32>().unwrap()).eq(1..=600000)
    );
    assert_eq!(std::fs::read(site.path().join("runs")).unwrap(), b"\n");
}

#[tokio::test]
async fn a_job_ends_without_its_gatekeeper() {
    let site = Site::shell("exit 3");
    let (agent, node) = site.start().await;
    drop(node);
    exits_cleanly(agent).await;
    let ending = Ending { outcome: Outcome::Exited { rank: 0, code: 3 }, ran: true };
    assert_eq!(site.journal().pop(), Some(Entry::Ended { ending, interrupted: false }));
}

#[tokio::test]
async fn a_dismissed_agent_leaves_nothing_behind() {
    let site = Site::shell("echo $$; sleep 600");
    let (agent, mut node) = site.start().await;
    let process = format!("/proc/{}", node.lines(1).await[0]);
    node.link.send(ToAgent::Dismissed);
    exits_cleanly(agent).await;
    assert!(!std::path::Path::new(&process).exists());
}
