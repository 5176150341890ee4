//! A site that asks for more of a user's files than its step needs.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use downbeat_api::{PartOutputs, ferry_to_site};
use downbeat_files::errands::{ToConductor, ToSite, Wish};
use downbeat_files::{Answerer, Ferry, FileError};
use downbeat_identity::Credential;
use downbeat_schemas::PlacementId;
use openssl::ssl::{SslAcceptor, SslMethod, SslStream};
use serde_json::json;

use crate::harness::{Grid, Job, PATIENCE, Site, block_on, eventually};

const ASK: u8 = 1;
const ANSWER: u8 = 2;

fn outputs(grid: &Grid, job: &Job, step: Option<&str>) -> PartOutputs {
    let parts = block_on(async { grid.user.connect().await?.results(&job.id).await }).unwrap();
    parts.into_iter().find(|it| it.step.as_ref().map(|it| it.as_str()) == step).unwrap()
}

/// Answers in a dead site's place, until the broker has opened its connection for files.
fn stand_in(grid: &Grid, site: &str) -> Vec<SslStream<TcpStream>> {
    let host = grid[site].credential();
    let mut tls = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
    tls.set_certificate(&host.chain()[0]).unwrap();
    tls.set_private_key(host.key()).unwrap();
    let (tls, mut open) = (tls.build(), vec![]);
    for call in TcpListener::bind(grid[site].url.authority()).unwrap().incoming().flatten() {
        call.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut call = tls.accept(call).unwrap();
        let lines = BufReader::new(&mut call).lines().map(Result::unwrap);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let switch = "HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: downbeat\r\n\r\n";
        call.write_all(switch.as_bytes()).unwrap();
        open.push(call);
        if head[0].contains("/v1/ferry") {
            break;
        }
    }
    open
}

fn is_answered(ferry: &mut SslStream<TcpStream>, question: &ToConductor) -> bool {
    let (json, mut head) = (serde_json::to_vec(question).unwrap(), [0; 13]);
    let length = u32::try_from(json.len()).unwrap().to_be_bytes();
    ferry.write_all(&[&[ASK][..], &[0; 8], &length, &json].concat()).unwrap();
    ferry.read_exact(&mut head).unwrap();
    let [kind, .., a, b, c, d] = head;
    ferry.read_exact(&mut vec![0; u32::from_be_bytes([a, b, c, d]) as usize]).unwrap();
    kind == ANSWER
}

#[test]
fn a_broker_gives_a_site_only_the_results_that_its_step_draws_on() {
    let mut grid = Grid::of(["north", "south"].map(|name| Site::fork(name, 2)));
    let (ran, gate) = (grid.trace(), grid.gate());
    let other = grid.user.submit(json!({"command": "echo 1 > a", "outputs": "a", "site": "north"}));
    let command = format!("{}; {}", ran.note("use"), gate.wait());
    let workflow = grid.user.submit(json!({"steps": [
        {"name": "make", "command": "echo 2 > b", "outputs": "b", "site": "north"},
        {"name": "aside", "command": "echo 3 > c", "outputs": "c", "site": "north"},
        {"name": "use", "command": command, "inputs": "b", "after": "aside", "site": "south"},
    ]}));
    other.succeeds();
    ran.reaches(1);
    let log = grid["south"].log();
    let placement = log.split_once("placement=").unwrap().1.split_whitespace().next().unwrap();
    let placement: PlacementId = placement.parse().unwrap();
    let [made, aside] = ["make", "aside"].map(|step| outputs(&grid, &workflow, Some(step)));
    let unrelated = outputs(&grid, &other, None);

    grid.kill("south");
    let mut connections = stand_in(&grid, "south");
    let mut gets = |asker: &PlacementId, producer: &PartOutputs, of: &PartOutputs| {
        let (site, producer) = (producer.origin.site.clone(), producer.origin.part.clone());
        let (placement, digest) = (asker.clone(), of.tree.manifest[0]);
        is_answered(
            connections.last_mut().unwrap(),
            &ToConductor::Passed { placement, site, producer, digest },
        )
    };
    assert!(gets(&placement, &made, &made));
    assert!(!gets(&placement, &aside, &aside) && !gets(&placement, &unrelated, &unrelated));
    assert!(!gets(&placement, &made, &aside) && !gets(&aside.origin.part, &made, &made));
}

struct Mute;

#[async_trait::async_trait]
impl Answerer<ToConductor> for Mute {
    async fn answer(&self, _: ToConductor) -> Result<bytes::Bytes, FileError> {
        Err(FileError::refused("nothing is kept here"))
    }
}

#[test]
fn a_site_gives_results_only_to_the_jobs_other_sites_while_they_are_trusted() {
    let mut grid = Grid::of(["north", "south"].map(|name| Site::fork(name, 1)));
    let parts = json!([{"site": "north", "outputs": "a"}, {"site": "south"}]);
    let shared = grid.user.submit(json!({"command": "echo 1 > a", "subjobs": parts}));
    let own = grid.user.submit(json!({"command": "echo 2 > a", "outputs": "a", "site": "north"}));
    let [shared, own] = [shared, own].map(|job| {
        job.succeeds();
        outputs(&grid, &job, None)
    });
    let connect = |caller: Credential| {
        block_on(async {
            let (north, trust) = (Grid::subject("north"), grid.user.trust());
            let stream = ferry_to_site(&grid["north"].url, &north, &caller, &trust).await.unwrap();
            let (ferry, at_work) = Ferry::<ToSite>::open::<ToConductor>(stream, Arc::new(Mute), 1);
            tokio::spawn(at_work);
            ferry
        })
    };
    let gets = |ferry: &Ferry<ToSite>, part: &PartOutputs, wish| {
        let (owner, placement) = (Grid::subject("User"), part.origin.part.clone());
        block_on(ferry.answer(ToSite { owner, placement, wish })).is_ok()
    };
    let result = |part: &PartOutputs| Wish::Result(part.tree.manifest[0]);
    let (south, stranger) = (connect(grid["south"].credential()), connect(grid.certify("west")));
    assert!(gets(&south, &shared, result(&shared)) && !gets(&stranger, &shared, result(&shared)));
    assert!(!gets(&south, &own, result(&own)) && !gets(&south, &shared, result(&own)));
    assert!(!gets(&south, &shared, Wish::List(None)));
    grid.revoke(&grid["south"].credential());
    eventually("it is cut off", || !south.is_open());
}
