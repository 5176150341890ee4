//! `downbeat login`, token discovery, and the demo's issuer.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use downbeat_identity::{Jwt, sha256};
use serde_json::{Value, json};

use super::provider::Provider;
use super::{Calls, done, web};
use crate::harness::{Grid, User, assert_says, block_on};
use crate::manual::blocks;

const PAGE: &str = include_str!("../../../docs/tokens.md");

/// Has no certificate, and a runtime directory of their own.
fn newcomer(user: &User) -> User {
    let variables = vec![("XDG_RUNTIME_DIR", user.home.display().to_string())];
    User { proxy_file: user.home.join("no-proxy"), variables, ..user.clone() }
}

fn demo() -> (Grid, impl Fn(&str) -> String) {
    let grid = Grid::demo("grid", &["--site", "lab=fork:2"]);
    let roster = grid.roster();
    (grid, move |key: &str| roster["issuer"][key].as_str().unwrap().to_owned())
}

fn post(user: &User, url: &str, form: &[(&str, &str)]) -> reqwest::Response {
    let request = web(user).post(url).form(form);
    block_on(async { request.send().await }).unwrap()
}

#[test]
fn a_person_logs_in_by_the_device_flow_and_a_service_by_its_secret() {
    let (grid, issuer) = demo();
    let user = newcomer(&grid.user);
    let mut login = user.start(&["login", "--json"]);
    let prompt = login.note();
    let (page, code) = (issuer("url") + "/approve", prompt.rsplit(' ').next().unwrap());
    assert!(prompt.contains(&page), "{prompt}");
    let approve =
        |password: &str| post(&user, &page, &[("user_code", code), ("password", password)]);
    assert_eq!(approve("guess").status(), 403);
    assert_eq!(approve(&issuer("password")).status(), 200);
    assert_eq!(login.finish().json()["groups"], json!(["/demo"]));
    assert_eq!(user.downbeat(&["run", "--", "echo", "person"]).text(), "person\n");

    let service = ["login", "--client-id", &issuer("client_id"), "--client-secret-file", "secret"];
    user.save("secret", "guess");
    assert_says(user.downbeat(&service).stderr(), "--issuer");
    let url = issuer("url");
    let service = [&service[..], &["--issuer", &url]].concat();
    user.downbeat(&service).is_refused("invalid_client");
    user.save("secret", issuer("client_secret") + "\r\n");
    assert!(user.downbeat(&service).text().contains("/sub=robot"));
    assert_eq!(user.downbeat(&["run", "--", "echo", "service"]).text(), "service\n");
}

#[test]
fn an_authorization_code_is_good_once_and_only_with_its_verifier() {
    let (grid, issuer) = demo();
    let (back, challenge) =
        ("http://localhost:1/back", BASE64_URL_SAFE_NO_PAD.encode(sha256(b"v")));
    let authorize = |back: &str| {
        let page = format!(
            "{}/authorize?client_id=downbeat&redirect_uri={back}&code_challenge={challenge}\
             &code_challenge_method=S256&scope=openid+compute.read&nonce=n",
            issuer("url")
        );
        post(&grid.user, &page, &[("password", &issuer("password"))])
    };
    let code = || {
        authorize(back).headers()["location"]
            .to_str()
            .unwrap()
            .replace(&format!("{back}?code="), "")
    };
    let redeem = |code: &str, verifier| {
        let form = [
            ("grant_type", "authorization_code"),
            ("client_id", "downbeat"),
            ("redirect_uri", back),
            ("code", code),
            ("code_verifier", verifier),
        ];
        block_on(post(&grid.user, &(issuer("url") + "/token"), &form).json::<Value>()).unwrap()
    };
    assert_eq!(authorize("https://elsewhere.example/").status(), 400);
    assert_eq!(redeem(&code(), "wrong")["error"], "invalid_grant");
    let code = code();
    let tokens = redeem(&code, "v");
    assert_eq!(redeem(&code, "v")["error"], "invalid_grant");
    let [access, id] = ["access_token", "id_token"].map(|kind| tokens[kind].as_str().unwrap());
    assert_eq!(Jwt::read(id).unwrap().unverified().nonce.as_deref(), Some("n"));
    assert_eq!(
        done(Calls::new(&grid.user, access).get("/v1/caller"))["subject"],
        grid.user.subject()
    );
    assert_eq!(Calls::new(&grid.user, id).get("/v1/caller").0, 401);
}

#[test]
fn tokens_are_found_in_the_standard_order() {
    let (grid, provider) = (Grid::empty(), Provider::start());
    let token = |sub| provider.token(json!({"sub": sub}));
    let usual = grid.user.home.join(format!("bt_u{}", nix::unistd::geteuid()));
    fs::write(&usual, format!(" {}\r\n", token("usual"))).unwrap();
    grid.user.save("named", token("named"));
    let whoami = |user: &User, value: &str, file: &str| {
        let mut user = user.clone();
        user.variables.extend([("BEARER_TOKEN", value.into()), ("BEARER_TOKEN_FILE", file.into())]);
        user.downbeat(&["whoami"])
    };
    let user = newcomer(&grid.user);
    fs::set_permissions(&usual, fs::Permissions::from_mode(0o644)).unwrap();
    whoami(&user, "", "").is_refused("chmod 600");
    fs::set_permissions(&usual, fs::Permissions::from_mode(0o600)).unwrap();
    let certified = User { proxy_file: grid.user.proxy_file.clone(), ..user.clone() };
    for (user, value, file, found) in [
        (&certified, &*token("value"), "named", "/sub=value"),
        (&certified, " ", "named", "/sub=named"),
        (&certified, "", "missing", "/CN=User"),
        (&user, "", "missing", "/sub=usual"),
    ] {
        assert!(whoami(user, value, file).text().contains(found), "{found}");
    }
    whoami(&user, "two words", "named").is_refused("$BEARER_TOKEN holds no bearer token");
}

#[test]
fn the_manuals_configurations_load() {
    let [tokens, portals, attesters] = blocks(PAGE, "toml")[..] else {
        panic!("a block was added")
    };
    let mut grid = Grid::of([crate::harness::Site::fork("north", 1)]);
    let attesters = attesters.replace("/O=Grid/CN=broker.example.org", "/O=Test/CN=broker");
    grid.add_tables("north", &[tokens, portals, &attesters].concat());
}

#[test]
#[ignore = "needs curl and jq"]
fn with_curl_a_token_runs_a_whole_job() {
    let (grid, _) = demo();
    std::os::unix::fs::symlink(&grid.directory, grid.user.home.join("grid")).unwrap();
    let printed = grid.user.sh(&blocks(PAGE, "sh")[1..].concat()).text();
    assert!(printed.contains("hello from lab") && printed.contains("/sub=portal"), "{printed}");
}

#[test]
fn the_manual_s_python_runs_a_job() {
    let (grid, issuer) = demo();
    let program = blocks(include_str!("../../../docs/api.md"), "python")[0];
    grid.user.save("job.py", program);
    let script = format!("BEARER_TOKEN={} python3 job.py", robot_token(&grid, issuer));
    assert_eq!(grid.user.sh(&script).text(), "hello from lab\n");
}

#[test]
#[ignore = "needs schemathesis"]
fn with_schemathesis_the_api_keeps_to_its_document() {
    let (grid, issuer) = demo();
    grid.user.submit(json!({"command": "echo x | tee out", "outputs": "out"})).succeeds();
    let mut run = std::process::Command::new("schemathesis");
    run.current_dir(&grid.user.home).args(["run", &format!("{}/v1/openapi.json", grid.user.url)]);
    run.args(["--header", &format!("Authorization: Bearer {}", robot_token(&grid, issuer))]);
    run.arg("--tls-verify").arg(&grid.user.trust_directory);
    run.args(["--seed", "2119", "--max-examples", "40", "--no-color"]);
    // It would wait for the end of the stream.
    run.args(["--exclude-path", "/v1/events"]);
    // A schema cannot say that a signature must hold, or that a name must exist.
    run.args(["--checks", "all", "--exclude-checks", "positive_data_acceptance"]);
    let output = run.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}

fn robot_token(grid: &Grid, issuer: impl Fn(&str) -> String) -> String {
    let secret = issuer("client_secret");
    let form =
        [("grant_type", "client_credentials"), ("client_id", "robot"), ("client_secret", &secret)];
    let answer = post(&grid.user, &format!("{}/token", issuer("url")), &form);
    block_on(answer.json::<Value>()).unwrap()["access_token"].as_str().unwrap().into()
}
