#![allow(clippy::unwrap_used)]

use downbeat_schemas::Outcome;
use downbeat_schemas::agent::{Entry, ToAgent};
use downbeat_schemas::link::{Grant, Host, Probe, Rendezvous};
use tokio::net::{TcpListener, TcpSocket};

use crate::gatekeeper::{End, Site, exits_cleanly, grant};

fn connected(script: &str) -> Site {
    let mut site = Site::shell(script);
    site.orders.connected = true;
    site
}

/// Probes one target from a new agent, and gives the failure.
async fn probe(site: &str, target: &Rendezvous) -> Option<String> {
    let prober = connected("true");
    let agent = prober.agent();
    let mut node = prober.accept(0).await;
    node.checked_in().await;
    let targets = vec![(site.parse().unwrap(), target.clone())];
    node.link.send(ToAgent::Probe(Probe { membership: 3, targets }));
    let Entry::Probed { membership: 3, failure } = node.next().await else { panic!("no answer") };
    node.link.send(ToAgent::Stop);
    node.ended().await;
    exits_cleanly(agent).await;
    failure
}

fn grant_in(addresses: &[&str], node: u32) -> ToAgent {
    let ToAgent::Start(grant) = grant(None, node, addresses.len() as u32) else { unreachable!() };
    let world = addresses.iter().map(|it| Host { address: (*it).into(), processes: 1 }).collect();
    ToAgent::Start(Grant { first_node: Some(node), world, ..grant })
}

#[tokio::test]
async fn only_the_agent_that_is_looked_for_passes_a_probe_and_it_frees_its_port() {
    let site = connected("echo started; exec sleep 60");
    let agent = site.agent();
    let mut node = site.accept(0).await;
    let target = node.checked_in().await.0.rendezvous;
    let local = |port| Rendezvous { address: "127.0.0.1".into(), port };
    let mute = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let others = [mute.local_addr(), closed.local_addr()].map(|it| local(it.unwrap().port()));

    let (right, wrong_site, silent, refused) = tokio::join!(
        probe("north", &target),
        probe("south", &target),
        probe("south", &others[0]),
        probe("south", &others[1]),
    );
    assert_eq!(right, None);
    for (failure, port, why) in [
        (wrong_site, target.port, "what listens there is not this job's agent"),
        (silent, others[0].port, "what listens there is not this job's agent"),
        (refused, others[1].port, "Connection refused"),
    ] {
        let failure = failure.unwrap();
        let words = format!("cannot reach site south at 127.0.0.1, port {port}: {why}");
        assert!(failure.contains(&words) && failure.contains("node_contact"), "{failure}");
    }

    node.link.send(grant(None, 0, 1));
    node.lines(1).await;
    // Without `SO_REUSEADDR`, so that no trace of a probe may be left.
    TcpSocket::new_v4().unwrap().bind(([127, 0, 0, 1], target.port).into()).unwrap();
    node.link.send(ToAgent::Stop);
    node.ended().await;
    exits_cleanly(agent).await;
}

#[tokio::test]
async fn a_first_node_known_only_by_loopback_is_no_use_to_the_part_s_other_hosts() {
    for (ours, starts) in [("192.0.2.7", false), ("127.0.0.1", true)] {
        let mut site = connected("true");
        site.orders.peer_command.extend(["--node=1", "--of=2", "--share=b=1"].map(Into::into));
        let agent = site.agent();
        let mut node = site.accept(0).await;
        node.checked_in().await;
        node.link.send(grant_in(&["127.0.1.1", ours], 1));
        let End { outcome, ran, .. } = node.ended().await;
        assert_eq!((ran, outcome.to_string().contains("node_contact")), (starts, !starts));
        exits_cleanly(agent).await;
    }
}

#[tokio::test]
async fn another_launcher_s_world_is_forgotten() {
    for (mpi, ours) in [(false, ""), (true, "PMI_FD=8\nPMI_RANK=1\nPMI_SIZE=2\n")] {
        let mut site = Site::shell("env | grep -E '^(PMI|RANK)' | LC_ALL=C sort");
        site.orders.mpi = mpi;
        let agent = site.agent_after(
            "export PMI_FD=5 PMI_PORT=a:1 PMI_RANK=9 PMIX_RANK=9 PMIX_MCA_gds=hash RANK=9",
        );
        let mut node = site.accept(0).await;
        node.checked_in().await;
        node.link.send(grant_in(&["127.0.0.1"; 2], 1));
        assert_eq!(node.ended().await, End::ran(Outcome::Succeeded));
        assert_eq!(node.text(), format!("PMIX_MCA_gds=hash\n{ours}RANK=1\n"));
        exits_cleanly(agent).await;
    }
}

#[tokio::test]
async fn a_disk_that_is_full_at_the_grant_stops_neither_the_start_nor_the_host_file() {
    let site = Site::shell("cat $DOWNBEAT_HOSTFILE");
    std::os::unix::fs::symlink("/dev/full", site.path().join("node-0.hosts")).unwrap();
    let agent = site.agent();
    let mut node = site.accept(0).await;
    node.checked_in().await;
    node.link.send(grant_in(&["127.0.0.1", "127.0.0.2"], 0));
    assert_eq!(node.ended().await, End::ran(Outcome::Succeeded));
    assert_eq!(node.text(), "127.0.0.1:1\n127.0.0.2:1\n");
    exits_cleanly(agent).await;
}
