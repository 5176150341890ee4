//! An issuer's keys, as it changes them or goes away.

use std::fs;
use std::process::Command;

use downbeat_schemas::{Moment, Span};
use serde_json::{Value, json};

use super::provider::{Provider, new_key};
use super::{AUDIENCE, Calls, bearer, believing_the_broker, done, grid_with, refused};
use crate::harness::{BROKER, Grid};

fn list(grid: &Grid, token: &str) -> (u16, Value) {
    Calls::new(&grid.user, token).get("/v1/jobs")
}

#[test]
fn keys_rotate_without_a_restart() {
    let mut provider = Provider::start();
    let grid = grid_with(&provider, "");
    let old = provider.token(json!({}));
    done(list(&grid, &old));
    done(list(&grid, &provider.token(json!({"jti": "2"}))));
    assert_eq!(provider.fetches(), 1);
    provider.rotate();
    done(list(&grid, &provider.token(json!({}))));
    assert_eq!(provider.fetches(), 2);
    refused(list(&grid, &old), 401, "unknown key");
}

#[test]
fn keys_outlive_an_outage_and_a_restart_but_not_for_ever() {
    let mut provider = Provider::start();
    let mut grid = grid_with(&provider, "");
    let token = provider.token(json!({}));
    done(list(&grid, &token));
    provider.publish(None);
    let unknown = new_key().sign(&provider.claims(json!({}))).unwrap();
    refused(list(&grid, &unknown), 503, "cannot be used");
    done(list(&grid, &token));

    let kept = fs::read_dir(grid[BROKER].directory.join("state/issuers")).unwrap();
    let file = kept.flatten().next().unwrap().path();
    let restart_after = |grid: &mut Grid, hours| {
        let mut record: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        record["fetched"] = json!(Moment::now() - Span::from_hours(hours));
        fs::write(&file, record.to_string()).unwrap();
        grid.restart(BROKER);
    };
    restart_after(&mut grid, 47);
    done(list(&grid, &token));
    restart_after(&mut grid, 49);
    refused(list(&grid, &token), 503, "the keys that were kept of it expired at");
    provider.rotate();
    done(list(&grid, &provider.token(json!({}))));
}

/// Prints a JWKS, then a token, for each of the package's kinds of key.
const SCITOKENS: &str = r#"
import json, subprocess, sys, scitokens
from cryptography.hazmat.primitives.serialization import load_pem_private_key
issuer, audience = sys.argv[1:]
def tool(*words):
    return subprocess.check_output([sys.executable, "-m", "scitokens.tools.admin_create_key", *words])
for algorithm, kind in ("RS256", []), ("ES256", ["--ec"]):
    private = tool("--create-keys", "--pem-private", *kind)
    open("key.pem", "wb").write(private)
    published = json.loads(tool("--private-keyfile", "key.pem", "--jwks-public", *kind))
    key, kid = load_pem_private_key(private, None), published["keys"][0]["kid"]
    token = scitokens.SciToken(key=key, algorithm=algorithm, key_id=kid)
    token.update_claims({"ver": "scitoken:2.0", "sub": "owner", "aud": "ANY" if kind else audience,
                         "scope": "compute.create compute.read"})
    print(json.dumps(published))
    print(token.serialize(issuer=issuer).decode())
"#;

#[test]
#[ignore = "needs python3 with the scitokens package"]
fn with_scitokens_its_tokens_run_jobs() {
    let provider = Provider::start();
    let grid = grid_with(&provider, &believing_the_broker());
    let mut python = Command::new("python3");
    python.args(["-c", SCITOKENS, &provider.url, AUDIENCE]).current_dir(&grid.user.home);
    let made = python.output().unwrap();
    assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
    let made = String::from_utf8(made.stdout).unwrap();
    let lines: Vec<_> = made.lines().collect();
    assert_eq!(lines.len(), 4);
    for [keys, token] in lines.as_chunks().0 {
        provider.publish(Some(serde_json::from_str(keys).unwrap()));
        assert_eq!(bearer(&grid.user, token).downbeat(&["run", "--", "echo", "hi"]).text(), "hi\n");
    }
}
