use downbeat_schemas::agent::{Entry, ToAgent, WebRules};
use downbeat_schemas::batch::{Launcher, NodeAccess};
use downbeat_schemas::{Command, Launch, Outcome};
use serde_json::{from_value, json};

use crate::gatekeeper::{End, Site, exits_cleanly, grant};

fn cluster(list: &str, launcher: Launcher) -> Site {
    let mut site = Site::shell("echo $DOWNBEAT_RANK");
    site.orders.subjob.count = 5;
    site.orders.node_access = Some(NodeAccess { list: format!("printf '{list}'"), launcher });
    site
}

fn script(script: &str) -> Vec<String> {
    ["sh", "-c", script, "{host}"].map(Into::into).into()
}

fn ssh() -> Launcher {
    Launcher::EachNode { command: script(r#"exec sh -c "$*""#), through_shell: true }
}

/// Plays the gatekeeper for nodes that must be as `expected`.
async fn conduct(site: &Site, expected: &[(&str, u32)]) {
    let mut nodes = vec![];
    for _ in expected {
        nodes.push(site.accept(0).await);
    }
    nodes.sort_by_key(|connection| connection.node);
    let mut rank = 0;
    for (number, (connection, share)) in (0..).zip(nodes.iter_mut().zip(expected)) {
        let (node, of) = connection.checked_in().await;
        assert_eq!((connection.node, of as usize), (number, expected.len()));
        assert_eq!((node.host.as_str(), node.processes), *share);
        connection.link.send(grant(None, rank, 5));
        assert_eq!(connection.ended().await, End::ran(Outcome::Succeeded));
        assert_eq!(connection.text().lines().count(), node.processes as usize);
        rank += node.processes;
    }
}

#[tokio::test]
async fn the_first_node_starts_the_others_and_outlasts_them() {
    let srun = Launcher::AllNodes {
        command: script(r#"for host in a b c d; do NODE=$host "$@" & done; wait"#),
        host_variable: "NODE".into(),
    };
    for launcher in [ssh(), srun] {
        let site = cluster(r"a\nb 2\na\nc 4\nd 4\n", launcher);
        let lead = site.agent();
        conduct(&site, &[("a", 2), ("b", 2), ("c", 1)]).await;
        exits_cleanly(lead).await;
        assert!(matches!(site.journal().pop(), Some(Entry::Ended { .. })));
    }
}

#[tokio::test]
async fn slots_that_the_batch_system_starts_find_their_own_share() {
    let site = cluster(r"a 3\na 3\na 3\n", Launcher::BatchSystem { index_variable: "SLOT".into() });
    let agents = [0, 1, 2].map(|slot| site.agent_after(&format!("export SLOT={slot}")));
    conduct(&site, &[("a", 3), ("a", 2)]).await;
    for agent in agents {
        exits_cleanly(agent).await;
    }
}

#[tokio::test]
async fn launch_once_runs_one_process_on_the_first_node() {
    let mut site = cluster(r"a 3\nb 3\n", ssh());
    site.orders.subjob.launch = Launch::Once;
    let host = nix::unistd::gethostname().unwrap();
    let lead = site.agent();
    conduct(&site, &[(host.to_str().unwrap(), 1)]).await;
    exits_cleanly(lead).await;
}

#[tokio::test]
async fn too_small_an_allocation_is_the_site_s_fault() {
    let refusal = cluster(r"a 2\nb 2\n", ssh()).refusal().await;
    assert!(matches!(refusal, Outcome::SiteFailure { detail } if detail.contains("cannot hold 5")));
}

#[tokio::test]
async fn a_launcher_that_starts_nothing_has_failed_whatever_its_status() {
    for status in [0, 255] {
        let command = script(&format!("echo no route to $0 >&2; exit {status}"));
        let site = cluster(r"a 3\nb 3\n", Launcher::EachNode { command, through_shell: false });
        let lead = site.agent();
        let mut node = site.accept(0).await;
        let entries = [node.next().await, node.next().await];
        let words = format!("exit code {status}: no route to b");
        let tells = |entry: &Entry| matches!(entry, Entry::LauncherFailed { detail } if detail.ends_with(&words));
        assert!(entries.iter().any(tells), "{entries:?}");
        node.link.send(ToAgent::Stop);
        assert_eq!(node.ended().await, End::unstarted(Outcome::Stopped));
        exits_cleanly(lead).await;
    }
}

/// Two nodes, whose agents start at once and move URLs, though no host is allowed.
fn cut_off_from_the_web() -> Site {
    let mut site = cluster(r"a 3\nb 3\n", Launcher::BatchSystem { index_variable: "SLOT".into() });
    site.orders.web = Some(WebRules::default());
    site
}

#[tokio::test]
async fn no_node_is_set_up_before_the_first_has_fetched_the_inputs() {
    let mut site = cut_off_from_the_web();
    site.orders.subjob.inputs = from_value(json!([{"from": "https://localhost/data"}])).unwrap();
    site.orders.subjob.setup = Some("cat data".into());
    let second = site.agent_after("export SLOT=1");
    let mut waiting = site.accept(0).await;
    let first = site.agent_after("export SLOT=0");
    let failure = site.accept(0).await.ended().await.outcome;
    assert!(matches!(failure, Outcome::InputFailed { .. }), "{failure:?}");
    exits_cleanly(first).await;
    waiting.link.send(ToAgent::Stop);
    assert_eq!(waiting.ended().await, End::unstarted(Outcome::Stopped));
    exits_cleanly(second).await;
}

#[tokio::test]
async fn outputs_go_to_their_urls_only_if_every_node_has_succeeded() {
    for last_status in [0, 1] {
        let mut site = cut_off_from_the_web();
        let script = format!("touch result; [ $DOWNBEAT_RANK != 4 ] || exit {last_status}");
        site.orders.subjob.command = Command::Shell(script);
        let outputs = json!([{"from": "result", "to": "https://localhost/result"}]);
        site.orders.subjob.outputs = from_value(outputs).unwrap();
        let _agents = [0, 1].map(|slot| site.agent_after(&format!("export SLOT={slot}")));
        let mut nodes = [site.accept(0).await, site.accept(0).await];
        nodes.sort_by_key(|connection| connection.node);
        let [mut first, mut second] = nodes;
        first.start(0, 5).await;
        second.start(3, 5).await;
        second.ended().await;
        let has_tried = matches!(first.ended().await.outcome, Outcome::OutputFailed { .. });
        assert_eq!(has_tried, last_status == 0);
    }
}
