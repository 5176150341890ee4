//! `downbeat ca`.

use std::fs;

use downbeat_identity::{Credential, Trust};
use downbeat_schemas::Moment;

use crate::harness::{Grid, User, assert_says};
use crate::manual::blocks;

fn request(user: &User, name: &str) -> String {
    let pem = user.downbeat(&["ca", "request", &format!("keys/{name}")]).text();
    user.save(name, pem);
    name.into()
}

fn issue(user: &User, request: &str, holder: [&str; 2]) -> Credential {
    let file = user.home.join("certificate.pem");
    fs::write(&file, user.downbeat(&["ca", "issue", request, holder[0], holder[1]]).text())
        .unwrap();
    Credential::load(&file, &user.home.join("keys").join(request)).unwrap()
}

#[test]
fn a_certificate_is_trusted_until_it_is_revoked_and_a_name_has_one_holder() {
    let grid = Grid::empty();
    let user = &grid.user;
    user.downbeat(&["ca", "list"]).is_refused("holds no CA");
    user.downbeat(&["ca", "init", "Coastal Lab"]).exits(0);
    user.downbeat(&["ca", "init", "Other"]).is_refused("holds a CA already");
    let trust = Trust::open(&user.home.join("ca/certificates")).unwrap();
    let verify =
        |it: &Credential| trust.verify(it.chain(), Moment::now()).map(|it| it.subject.to_string());

    let (first, second) = (request(user, "first"), request(user, "second"));
    let person = issue(user, &first, ["--user", "Zoë O'Tester"]);
    let renewed = issue(user, &request(user, "first"), ["--user", "Zoë O'Tester"]);
    let host = issue(user, &second, ["--host", "north.example.org"]);
    assert_says(verify(&person).unwrap(), "/O=Coastal Lab/OU=Users/CN=Zo");
    assert_eq!(verify(&host).unwrap(), "/O=Coastal Lab/OU=Hosts/CN=north.example.org");

    let refused = |request: &str, holder: [&str; 2], words| {
        user.downbeat(&["ca", "issue", request, holder[0], holder[1]]).is_refused(words);
    };
    refused(&second, ["--user", "Zoë o'tester"], "for another key");
    refused(&second, ["--user", "x/CN=y"], "cannot be a name");
    refused(&second, ["--host", "*.example.org"], "not a host's name");
    refused("keys/first", ["--user", "x"], "cannot use the signing request");

    assert_eq!(
        user.downbeat(&["ca", "revoke", "Zoë O'Tester"]).text().matches("revoked").count(),
        2
    );
    [person, renewed].iter().for_each(|it| assert_says(verify(it).unwrap_err(), "revoked"));
    verify(&host).unwrap();
    refused(&first, ["--user", "x"], "was revoked");
    let listed = || user.downbeat(&["ca", "list", "--json"]).json().as_array().unwrap().len();
    assert_eq!(listed(), 3);

    let register = user.home.join("ca/issued.pem");
    fs::write(&register, fs::read(&register).unwrap().repeat(600)).unwrap();
    assert_eq!(listed(), 1800, "a register of over 1 MiB");
}

#[test]
fn the_manual_s_commands_run() {
    let grid = Grid::empty();
    let printed = grid.user.sh(blocks(include_str!("../../docs/ca.md"), "sh")[0]).text();
    assert_says(printed, "/O=Coastal Lab/OU=Hosts/CN=north.example.org");
}
