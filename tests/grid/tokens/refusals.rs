//! Which tokens a server takes, and what each lets its bearer do.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use downbeat_schemas::Moment;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use serde_json::{Value, json};

use super::provider::{Provider, new_key};
use super::{AUDIENCE, Calls, bearer, believing_the_broker, done, grid_with, refused};
use crate::harness::{BROKER, Grid, Site};

fn encoded(value: Value) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(value.to_string())
}

#[test]
fn each_bad_token_is_refused_with_its_reason() {
    let (provider, stranger) = (Provider::start(), Provider::start());
    let grid = grid_with(&provider, "");
    let (now, claims) = (Moment::now().secs(), provider.claims(json!({})));
    let unsigned = |alg| format!("{}.{}", encoded(json!({"alg": alg})), encoded(claims.clone()));
    let secret = PKey::hmac(b"secret").unwrap();
    let mut hmac = Signer::new(MessageDigest::sha256(), &secret).unwrap();
    let mac = hmac.sign_oneshot_to_vec(unsigned("HS256").as_bytes()).unwrap();
    let good = provider.token(json!({}));
    let other_claims = encoded(provider.claims(json!({"sub": "other"})));
    let altered = good.replace(good.split('.').nth(1).unwrap(), &other_claims);
    for (token, status, reason) in [
        (
            provider.token(json!({"aud": "https://other.org"})),
            401,
            "audience is \"https://other.org",
        ),
        (provider.token(json!({"aud": []})), 401, AUDIENCE),
        (stranger.token(json!({})), 401, "is not trusted here"),
        (provider.token(json!({"scope": "storage.read:/"})), 403, "needs the scope compute.read"),
        (provider.token(json!({"exp": now - 1})), 401, "expired at"),
        (provider.token(json!({"nbf": now + 600})), 401, "and the clock here reads"),
        (provider.token(json!({"exp": null})), 401, "cannot be read"),
        (provider.token(json!({"wlcg.ver": "2.0"})), 401, "the profile \"2.0\""),
        (unsigned("none") + ".", 401, "algorithm is \"none\""),
        (
            unsigned("HS256") + "." + &BASE64_URL_SAFE_NO_PAD.encode(mac),
            401,
            "algorithm is \"HS256\"",
        ),
        (new_key().sign(&claims).unwrap(), 401, "unknown key"),
        (altered, 401, "bad signature"),
        ("opaque".into(), 401, "not a JWT"),
    ] {
        refused(Calls::new(&grid.user, &token).get("/v1/jobs"), status, reason);
    }
    assert_eq!(stranger.fetches(), 0, "an issuer that is not listed is never asked");
    for changes in [
        json!({"aud": ["x", AUDIENCE], "wlcg.ver": "1.9"}),
        json!({"aud": "https://wlcg.cern.ch/jwt/v1/any"}),
        json!({"nbf": Moment::now().secs() + 30}),
    ] {
        done(Calls::new(&grid.user, &provider.token(changes)).get("/v1/jobs"));
    }
    grid[BROKER].ban(&format!("/iss={}/sub=Eve", provider.url));
    let [eve, namesake] = ["Eve", "eve"].map(|sub| provider.token(json!({"sub": sub})));
    bearer(&grid.user, &eve).downbeat(&["status"]).is_refused("is banned");
    bearer(&grid.user, &namesake).downbeat(&["status"]).exits(0);
}

#[test]
fn every_route_needs_a_scope() {
    let provider = Provider::start();
    let grid = grid_with(&provider, "");
    let calls = |scope| Calls::new(&grid.user, &provider.token(json!({"scope": scope})));
    let (powerless, reader) = (calls(""), calls("compute.read"));
    let document = done(reader.get("/v1/openapi.json"));
    let mut open = vec![];
    for (path, methods) in document["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys() {
            let words =
                path.split('/').map(|word| if word.starts_with('{') { "last" } else { word });
            let path = words.collect::<Vec<_>>().join("/");
            let only_reads = method == "get" || path == "/v1/portal-links";
            let caller = if only_reads { &powerless } else { &reader };
            match caller.send(method.to_uppercase().parse().unwrap(), &path, "{}") {
                (200, _) => open.push(path),
                answer => refused(answer, 403, "needs the scope"),
            }
        }
    }
    open.retain(|path| !path.ends_with(".json"));
    assert_eq!(open, ["/v1/caller", "/v1/issuers"]);

    // The route decides, and no header.
    let writer = calls("compute.create compute.modify").with("upgrade", "downbeat");
    refused(writer.get("/v1/jobs"), 403, "needs the scope compute.read");
    refused(reader.get("/v1/jobs/last/live"), 403, "needs the scope compute.create");
}

#[test]
fn each_scope_allows_its_own_work_and_no_more() {
    let provider = Provider::start();
    let grid = grid_with(&provider, &believing_the_broker());
    let with = |scope: &str| bearer(&grid.user, &provider.token(json!({"scope": scope})));
    let job = json!({"command": "true", "start_after": "+1h"});
    with("compute.read compute.modify").try_submit(job.clone()).is_refused("compute.create");
    let id = with("compute.create").submit(job).id;
    with("compute.create").downbeat(&["status", &id]).is_refused("compute.read");
    let (canceller, modifier) =
        (with("compute.read compute.cancel"), with("compute.read compute.modify"));
    canceller.downbeat(&["hold", &id]).is_refused("compute.modify");
    modifier.downbeat(&["hold", &id]).exits(0);
    modifier.downbeat(&["modify", &id, "--walltime", "1m"]).is_refused("compute.create");
    modifier.downbeat(&["cancel", &id]).is_refused("compute.cancel");
    canceller.downbeat(&["cancel", &id]).exits(0);

    let scopes = |scope, group| {
        let token = provider.token(json!({"scope": scope, "wlcg.groups": [group]}));
        done(Calls::new(&grid.user, &token).get("/v1/caller"))["scopes"].as_array().unwrap().len()
    };
    assert_eq!(scopes("openid", "/cms/operators"), 4);
    assert_eq!(scopes("openid", "/cms"), 0);
    assert_eq!(scopes("compute.read", "/cms/operators"), 1);
}

#[test]
fn a_token_that_names_no_group_has_only_its_scopes() {
    let (provider, mut grid) = (Provider::start(), Grid::of([Site::fork("north", 1)]));
    grid.add_tables(BROKER, &provider.table().replace("/cms/operators", "/cms"));
    let jobs = |claims| Calls::new(&grid.user, &provider.token(claims)).get("/v1/jobs");
    done(jobs(json!({"scope": "openid", "wlcg.groups": ["/cms"]})));
    for scope in ["openid", "read:/data"] {
        refused(jobs(json!({"scope": scope})), 403, "needs the scope compute.read");
    }
}
