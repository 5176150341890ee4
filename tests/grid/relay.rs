//! Declared ports, and the key that agents pin. The jobs need Python 3 and bash.

use std::fs;

use downbeat_api::{tunnel_to_gatekeeper, tunnel_to_site};
use downbeat_identity::Credential;
use downbeat_schemas::agent::{Contact, ORDERS_FILE, Orders};
use downbeat_schemas::relay::{Call, Denial, Opening};
use downbeat_schemas::{JobState, SubjobState};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::{Grid, Job, Network, Site, assert_says, block_on, eventually};

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");

fn relaying(name: &str) -> Site {
    Site::fork(name, 4).with("relay = true")
}

/// Its agents come over TLS.
fn stand_in(name: &str, state: &tempfile::TempDir) -> Site {
    let batch = format!(
        "adapter = 'pbs'\nbin = '{CHECKOUT}/site-adapters/tests/stand-ins/bin/pbs'\n\
         environment = {{ STAND_IN_STATE = {:?} }}",
        state.path()
    );
    Site::new(name, &batch).with("relay = true\npoll_interval = '1s'\njobs = 'state/jobs'")
}

/// A line of shell that runs a function of `relay.py`.
fn program(words: &str) -> String {
    format!("python3 -c {} {words}", shlex::try_quote(include_str!("relay.py")).unwrap())
}

/// `north` declares `coupler`.
fn coupled(server: &str, client: &str) -> Value {
    json!({"subjobs": [
        {"site": "north", "ports": ["coupler"], "command": server},
        {"site": "south", "command": client},
    ]})
}

fn sorted_logs(job: &Job) -> Vec<String> {
    job.succeeds();
    let mut lines = Vec::from_iter(job.logs().lines().map(String::from));
    lines.sort();
    lines
}

fn orders(grid: &Grid, job: &Job, site: &str) -> Orders {
    let read = |directory: std::path::PathBuf| fs::read(directory.join(ORDERS_FILE)).ok();
    let all = grid.job_directories().into_iter().filter_map(read);
    let mut all = all.map(|json| serde_json::from_slice::<Orders>(&json).unwrap());
    all.find(|it| it.job.as_str() == job.id && it.site.as_str() == site).unwrap()
}

fn connect(orders: &Orders, port: &str) -> Opening {
    let (placement, secret) = (orders.placement.clone(), orders.secret.clone());
    Opening::Connect { placement, secret, port: port.parse().unwrap() }
}

fn call(client: &Orders, server: &Orders) -> Call {
    Call {
        owner: Grid::subject("User"),
        job: client.job.clone(),
        from: client.placement.clone(),
        to: server.placement.clone(),
        port: "coupler".parse().unwrap(),
    }
}

fn as_agent(gatekeeper: &Contact, opening: &Opening) -> Result<(), Denial> {
    block_on(async { tunnel_to_gatekeeper(gatekeeper).await?.open(opening).await.map(drop) })
}

fn as_site(grid: &Grid, caller: &Credential, site: &str, call: &Call) -> Result<(), Denial> {
    let (url, subject, trust) = (&grid[site].url, Grid::subject(site), grid.user.trust());
    block_on(async {
        let tunnel = tunnel_to_site(url, &subject, caller, &trust).await?;
        tunnel.open(&Opening::Forward(call.clone())).await.map(drop)
    })
}

#[track_caller]
fn assert_refused(result: Result<(), Denial>, words: &str) {
    match result {
        Err(Denial::Refused(why)) => assert_says(why, words),
        other => panic!("it was not refused: {other:?}"),
    }
}

#[test]
fn the_manuals_example_prints_what_the_manual_says() {
    let grid = Grid::demo("grid", &[]);
    let manual = include_str!("../../docs/relays.md");
    let example = manual.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    grid.user.save("coupled.yaml", example);
    let id = grid.user.downbeat(&["submit", "--json", "coupled.yaml"]).json()["id"].clone();
    assert_eq!(sorted_logs(&grid.user.job(id.as_str().unwrap())), ["WIND"]);
}

#[test]
fn bytes_that_cannot_be_passed_on_fail_the_job_though_their_sender_has_succeeded() {
    let grid = Grid::of(["north", "south"].map(relaying));
    let slip = program("slip coupler $PPID");
    for client in [format!("{slip}; {}", grid.gate().wait()), slip] {
        let job = grid.user.submit(coupled("true", &client));
        job.fails(&["wrote to port `coupler` was dropped", "wait for an answer"]);
    }
}

#[test]
fn parts_talk_both_ways_with_many_connections_and_many_bytes() {
    let state = tempfile::tempdir().unwrap();
    let grid = Grid::of([relaying("north"), stand_in("south", &state)]);
    let both = |serves: &str, served: u32, calls: &str| {
        let server = program(&format!("serve {serves} {served}"));
        let [many, large] = ["100 16", "1 65536"].map(|it| program(&format!("call {calls} {it}")));
        format!("{server} & {many} && {large} && wait $!")
    };
    let job = grid.user.submit(json!({"subjobs": [
        {"site": "north", "ports": ["up"], "command": both("up", 103, "down")},
        {"site": "south", "ports": ["down"], "command": both("down", 101, "up")},
        {"site": "north", "command": program("call up 2 1024")},
    ]}));
    let expected =
        ["down 1", "down 100", "up 1", "up 100", "up 2"].map(|it| format!("{it} intact"));
    assert_eq!(sorted_logs(&job), expected);
    grid.becomes_idle();
}

#[test]
fn what_a_part_wrote_just_before_it_ended_is_delivered() {
    let grid = Grid::of(["north", "south"].map(relaying));
    let job = grid.user.submit(coupled(&program("drink coupler"), &program("pour coupler 256")));
    let report = sorted_logs(&job).concat();
    assert!(report.starts_with("268435456 bytes"), "{report}");
    println!("{report}");
}

#[test]
fn a_connection_waits_for_restarted_gatekeepers_and_a_late_server() {
    let mut grid = Grid::of(["north", "south"].map(relaying));
    let (server_may, client_may, trace) = (grid.gate(), grid.gate(), grid.trace());
    let client = format!(
        "{}; bash -c 'exec 3<>/dev/tcp/127.0.0.1/$DOWNBEAT_PORT_COUPLER; echo early >&3; \
         echo; head -1 <&3' | while read -r word; do {}; done",
        client_may.wait(),
        trace.note("$word")
    );
    let server =
        format!("{}; {}; {}", trace.note(""), server_may.wait(), program("serve coupler 1"));
    let job = grid.user.submit(coupled(&server, &format!("{}; {client}", trace.note(""))));
    trace.reaches(2);
    grid.kill("north");
    grid.kill("south");
    client_may.open();
    trace.reaches(3);
    grid.start("south");
    grid.start("north");
    server_may.open();
    job.succeeds();
    assert_eq!(trace.lines().last().unwrap(), "early");
}

#[test]
fn a_call_before_the_grant_is_put_off_and_not_refused() {
    let grid = Grid::of(["north", "south"].map(relaying));
    let gate = grid.gate();
    let mut description = coupled(&gate.wait(), &gate.wait());
    description["hold_barrier"] = true.into();
    let job = grid.user.submit(description);
    job.parts_reach([SubjobState::Ready; 2]);
    let call = call(&orders(&grid, &job, "south"), &orders(&grid, &job, "north"));
    let try_it = || as_site(&grid, &grid["south"].credential(), "north", &call);
    assert_eq!(try_it(), Err(Denial::Later("the part has not started".into())));
    job.command(&["barrier", "release"]).exits(0);
    eventually("the call gets through", || try_it().is_ok());
}

#[test]
fn only_the_jobs_own_parts_and_sites_get_through() {
    let grid = Grid::of([relaying("north"), relaying("south"), Site::fork("west", 1)]);
    let gate = grid.gate();
    let job = grid.user.submit(coupled(&gate.wait(), &gate.wait()));
    let other =
        grid.user.submit(json!({"command": gate.wait(), "site": "south", "ports": ["own"]}));
    job.parts_reach([SubjobState::Running; 2]);
    other.reaches(JobState::Running);
    let [server, client, stranger] = [(&job, "north"), (&job, "south"), (&other, "south")]
        .map(|(job, site)| orders(&grid, job, site));

    let south = &client.gatekeeper;
    assert_eq!(as_agent(south, &connect(&client, "coupler")), Ok(()));
    assert_refused(as_agent(south, &connect(&stranger, "coupler")), "has no port `coupler`");
    let borrowed = |orders: &Orders| Orders { secret: stranger.secret.clone(), ..orders.clone() };
    assert_refused(as_agent(south, &connect(&borrowed(&client), "coupler")), "has this secret");
    let Orders { placement, secret, .. } = borrowed(&server);
    let stand_by = Opening::StandBy { placement, secret };
    assert_refused(as_agent(&server.gatekeeper, &stand_by), "has this secret");

    let call = call(&client, &server);
    let (south_host, not_served) = (grid["south"].credential(), "no running part here serves");
    assert_eq!(as_site(&grid, &south_host, "north", &call), Ok(()));
    for wrong in [
        Call { owner: Grid::subject("Other"), ..call.clone() },
        Call { job: stranger.job.clone(), ..call.clone() },
        Call { from: stranger.placement.clone(), ..call.clone() },
        Call { port: "own".parse().unwrap(), ..call.clone() },
    ] {
        assert_refused(as_site(&grid, &south_host, "north", &wrong), not_served);
    }
    for outsider in [grid.certify("east"), grid.user.credential()] {
        assert_refused(as_site(&grid, &outsider, "north", &call), not_served);
    }
    let forward = Opening::Forward(call.clone());
    assert_refused(as_agent(&server.gatekeeper, &forward), "present a trusted host certificate");
    assert_refused(as_site(&grid, &south_host, "west", &call), "does not consent");

    // The dialler checks too: here another host's certificate answers at the route's address.
    let (url, trust) = (&grid["west"].url, grid.user.trust());
    let dialled = block_on(tunnel_to_site(url, &Grid::subject("north"), &south_host, &trust));
    assert_refused(dialled.map(drop).map_err(Denial::from), "and not /O=Test/CN=north");

    grid["north"].ban(&format!("\"{}\"\n", Grid::subject("south")));
    assert_refused(as_agent(south, &connect(&client, "coupler")), "is banned");
    grid["north"].ban("");

    let opening = connect(&client, "coupler");
    let open = block_on(async { tunnel_to_gatekeeper(south).await?.open(&opening).await });
    gate.open();
    job.succeeds();
    let _ = block_on(open.unwrap().into_stream().read_to_end(&mut vec![]));
    assert_refused(as_agent(south, &opening), "no running part");
    assert_refused(as_site(&grid, &south_host, "north", &call), not_served);
}

#[test]
fn a_site_without_consent_is_never_chosen_and_refuses() {
    let grid = Grid::of([Site::fork("north", 16), relaying("south")]);
    let anywhere = json!({"command": "echo $DOWNBEAT_SITE", "ports": ["coupler"]});
    assert_eq!(sorted_logs(&grid.user.submit(anywhere.clone())), ["south"]);
    grid.user.at(&grid["north"]).try_submit(anywhere).is_refused("`ports`");
}

#[test]
fn a_new_host_key_strands_no_agent() {
    let state = tempfile::tempdir().unwrap();
    let mut grid = Grid::of([stand_in("north", &state)]);
    let (gate, trace) = (grid.gate(), grid.trace());
    let command = format!("trap '{}' HUP; until {}; do :; done", trace.note("hup"), gate.wait());
    let job = grid.user.submit(json!({"command": command}));
    job.reaches(JobState::Running);
    let pinned = orders(&grid, &job, "north").gatekeeper;
    grid.certify("north").save(&grid["north"].credential_file()).unwrap();
    block_on(tunnel_to_gatekeeper(&pinned)).unwrap();
    grid.restart("north");
    block_on(tunnel_to_gatekeeper(&pinned)).unwrap();
    // Only a connected agent can be given this signal.
    grid.sites_until(|site| site.unreachable.is_none());
    eventually("the agent hears a signal", || {
        let _ = grid.user.downbeat(&["signal", "HUP", &job.id]);
        !trace.lines().is_empty()
    });
    gate.open();
    job.succeeds();
    let key = grid["north"].directory.join("state/agents.pem").metadata().unwrap();
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&key) & 0o077, 0);
}

#[test]
#[ignore = "needs root"]
fn as_root_parts_with_no_route_between_them_talk_through_a_declared_port() {
    let mut network = Network::new();
    let grid = Grid::of(["north", "south"].map(|name| network.host(relaying(name))));
    network.cut("south", "north");
    let direct = format!("bash -c ': < /dev/tcp/{}/2120' 2>&1", network.address("north"));
    let client = format!("{direct}; {}", program("call coupler 2 4096"));
    let job = grid.user.submit(coupled(&program("serve coupler 2"), &client));
    let logs = sorted_logs(&job).concat();
    assert!(logs.contains("unreachable") && logs.contains("coupler 2 intact"), "{logs}");
    assert!(network.received("north") > 8 << 20);
}

#[test]
#[ignore = "needs root"]
fn as_root_another_account_on_the_node_is_refused() {
    let mut grid = Grid::multi_user(["north", "south"].map(relaying));
    let account = grid.account(&[]);
    grid.map(&[(&grid.user, &account)]);
    let (gate, port) = (grid.gate(), grid.trace());
    let (note, call) = (port.note("$DOWNBEAT_PORT_COUPLER"), program("call coupler 1 1"));
    let client = format!("{note}; {}; {call}", gate.wait());
    let job = grid.user.submit(coupled(&program("serve coupler 1"), &client));
    port.reaches(1);
    let answer = block_on(async {
        let address = format!("127.0.0.1:{}", port.lines()[0]);
        let mut stream = tokio::net::TcpStream::connect(address).await?;
        stream.write_all(b"echo this").await?;
        stream.read_u8().await
    });
    assert_eq!(answer.unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
    gate.open();
    job.succeeds();
    assert_eq!(job.logs(), "coupler 1 intact\n");
    assert_says(job.command(&["logs", "--stderr"]).text(), "it came from another account");
}
