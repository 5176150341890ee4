//! The limits on what a server is sent, with it held to little memory and time.

use std::fs;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use downbeat_identity::{sha256, sign};
use downbeat_schemas::Mandate;
use serde_json::json;

use super::files_read::{CAPS, Case, JOB_FILES, bombs};
use super::{MIB, gets_work_done, restart_capped};
use crate::harness::{BROKER, Grid, Site, User, assert_says, mandate};

const JSON: &str = "application/json";
const YAML: &str = "application/yaml";
const BYTES: &str = "application/octet-stream";

fn at_capped(server: &str) -> (Grid, User) {
    let mut grid = Grid::of([Site::fork("north", 1)]);
    restart_capped(&mut grid, server, &CAPS);
    let user = grid.user.at(&grid[server]);
    (grid, user)
}

/// The status, and the problem if there is one.
fn answer(user: &User, request: &str, kind: &str, body: impl AsRef<[u8]>) -> String {
    let length = body.as_ref().len();
    let headers = [&*format!("Content-Type: {kind}"), &format!("Content-Length: {length}")];
    let reply = user.send(request, &headers, body.as_ref());
    format!("{} {}", { reply.status }, reply.json()["detail"].as_str().unwrap_or_default())
}

#[test]
fn a_server_refuses_the_job_files_that_the_client_does() {
    let (_grid, user) = at_capped(BROKER);
    let just_over = JOB_FILES.iter().map(|Case(_, most, words, make)| (make(most + 1), *words));
    for (text, words) in just_over.chain(bombs()) {
        let refusal = answer(&user, "POST /v1/jobs", YAML, text);
        assert!(refusal.starts_with("400") && refusal.len() < 16 << 10, "{refusal:.200}");
        assert_says(refusal, words);
    }
    gets_work_done(&user, "north");
}

#[test]
fn oversized_requests_are_refused_by_both_servers() {
    for server in [BROKER, "north"] {
        let (grid, user) = at_capped(server);
        let padded = |length| user.ask("GET /v1/jobs", &[&format!("Pad: {}", "x".repeat(length))]);
        assert_eq!([padded(63 << 10).status, padded(64 << 10).status], [200, 431]);
        let headers = |count: usize| user.ask("GET /v1/jobs", &vec!["A: b"; count - 1]).status;
        assert_eq!([headers(100), headers(101)], [200, 431]);

        let token = format!("Authorization: Bearer a.b.{}", "c".repeat(16 << 10));
        assert_says(&user.ask("GET /v1/jobs", &[&token]).json()["detail"], "16 KiB");

        let lacking = |body: String| answer(&user, "POST /v1/pieces/lacking", JSON, body);
        assert_says(lacking(format!("[{}]", " ".repeat(4 * MIB - 2))), "200");
        let declared = user.ask("POST /v1/jobs", &[&format!("Content-Length: {}", 4 * MIB + 1)]);
        assert_says(&declared.json()["detail"], "send at most 4MiB");
        assert_says(lacking("[".repeat(4 * MIB)), "400 the request cannot be read");

        let piece = vec![0; 4 * MIB];
        let digest: String = sha256(&piece).iter().map(|byte| format!("{byte:02x}")).collect();
        assert_says(answer(&user, &format!("PUT /v1/pieces/{digest}"), BYTES, piece), "200");

        let server_name = Grid::subject(server);
        let job =
            Mandate { server: server_name, ..mandate(json!({"command": "true"}), &["north"]) };
        for (envelope, words) in envelopes(&user, &job) {
            let body = json!({"envelope": envelope}).to_string();
            assert_says(answer(&user, "POST /v1/jobs", JSON, body), words);
        }
        assert_says(with_chain_of(&grid, &user, 17), "the limit is 16");
        gets_work_done(&user, "north");
    }
}

/// Signed jobs that no client would make, and why each is refused.
fn envelopes(user: &User, job: &Mandate) -> Vec<(String, &'static str)> {
    let signed = |change: &dyn Fn(&mut Mandate)| {
        let mut job = job.clone();
        change(&mut job);
        sign(&job, &user.credential()).unwrap().as_str().to_owned()
    };
    let with_header = |header: String| {
        format!(
            "{}.{}",
            BASE64_URL_SAFE_NO_PAD.encode(header),
            signed(&|_| ()).split_once('.').unwrap().1
        )
    };
    let header = BASE64_URL_SAFE_NO_PAD.decode(signed(&|_| ()).split_once('.').unwrap().0);
    let mut header: serde_json::Value = serde_json::from_slice(&header.unwrap()).unwrap();
    let certificate = BASE64_STANDARD.encode(user.credential().chain()[0].to_der().unwrap());
    header["x5c"] = json!(vec![certificate; 17]);
    vec![
        (with_header(header.to_string()), "the limit is 16"),
        (with_header(" ".repeat(128 << 10)), "128 KiB"),
        (with_header("[".repeat(64 << 10)), "the signed job cannot be read"),
        (".".repeat(3 * MIB), "the signed job cannot be read"),
        ("~".repeat(3 * MIB), "the signed job cannot be read"),
    ]
}

/// What the server says to a handshake with this many certificates.
fn with_chain_of(grid: &Grid, user: &User, length: usize) -> String {
    let proxy_file = grid.user.home.join("long.pem");
    let more = user.credential().chain()[0].to_pem().unwrap().repeat(length - 1);
    fs::write(&proxy_file, [fs::read(&user.proxy_file).unwrap(), more].concat()).unwrap();
    User { proxy_file, ..user.clone() }.ask("GET /v1/jobs", &[]).json()["detail"].to_string()
}
