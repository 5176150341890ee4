use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use downbeat_identity::{Credential, recheck_envelope, sign, verify_envelope};
use downbeat_schemas::{Envelope, Mandate};
use serde_json::{Value, json};

use crate::grid::{Grid, HOUR, LIMITED, refused};

fn mandate(grid: &Grid) -> Mandate {
    serde_json::from_value(json!({
        "job": "0123456789", "revision": 1, "server": "/O=Grid/CN=Broker",
        "sites": {"a": "/O=Grid/CN=A"}, "signed": grid.now, "expires": grid.now + HOUR / 2,
        "description": {"subjobs": [{"name": "main", "command": "true"}]},
    }))
    .unwrap()
}

#[test]
fn no_byte_can_be_changed() {
    let grid = Grid::new();
    for signer in [&grid.user, &grid.user.make_proxy(HOUR).unwrap()] {
        let envelope = sign(&mandate(&grid), signer).unwrap();
        let signed = verify_envelope(&envelope, &grid.trust, grid.now).unwrap();
        assert_eq!((&signed.owner, signed.mandate), (grid.user.subject(), mandate(&grid)));
        let text = envelope.as_str();
        let payload = text.find('.').unwrap() + 1..text.rfind('.').unwrap();
        for at in 0..text.len() {
            let mut changed = text.to_owned();
            changed.replace_range(at..=at, if &text[at..=at] == "A" { "B" } else { "A" });
            let words = if payload.contains(&at) { "changed after" } else { "" };
            refused(verify_envelope(&Envelope::new(changed), &grid.trust, grid.now), words);
        }
    }
}

#[test]
fn expiry_alone_does_not_end_an_admitted_job() {
    let mut grid = Grid::new();
    let (envelope, later) = (sign(&mandate(&grid), &grid.user).unwrap(), grid.now + HOUR * 9);
    assert!(refused(verify_envelope(&envelope, &grid.trust, grid.now + HOUR), "renew").is_lapse());
    assert!(refused(verify_envelope(&envelope, &grid.trust, later), "User expired").is_lapse());
    recheck_envelope(&envelope, &grid.trust, grid.now, later).unwrap();
    grid.revoke_user();
    refused(recheck_envelope(&envelope, &grid.trust, grid.now, later), "revoked");
}

#[test]
fn the_header_and_the_job_are_checked() {
    let grid = Grid::new();
    let verify = |text: String| verify_envelope(&Envelope::new(text), &grid.trust, grid.now);
    let envelope = sign(&mandate(&grid), &grid.user).unwrap();
    let (header, rest) = envelope.as_str().split_once('.').unwrap();
    let limited = grid.delegate(grid.user.chain(), "1", Some((LIMITED, true)));
    let x5c: Vec<_> =
        limited.iter().map(|c| openssl::base64::encode_block(&c.to_der().unwrap())).collect();
    for (field, value, words) in [
        ("typ", json!("JWT"), "`typ`"),
        ("alg", json!("none"), "cannot be read"),
        ("alg", json!("RS256"), "does not fit"),
        ("crit", json!(["b64"]), "`crit`"),
        ("x5c", json!(x5c), "limited proxy"),
    ] {
        let mut header: Value = serde_json::from_slice(&BASE64.decode(header).unwrap()).unwrap();
        header[field] = value;
        refused(verify(format!("{}.{rest}", BASE64.encode(header.to_string()))), words);
    }
    refused(verify("a".repeat(5 << 20)), "larger than 4 MiB");

    let mut empty = mandate(&grid);
    empty.description.subjobs.clear();
    refused(verify(sign(&empty, &grid.user).unwrap().as_str().into()), "not valid: subjobs");

    let pem = [limited[0].to_pem().unwrap(), grid.user.to_pem().unwrap()].concat();
    let refusal = sign(&mandate(&grid), &Credential::from_pem(&pem).unwrap()).unwrap_err();
    assert!(refusal.to_string().contains("limited proxy"));
}
