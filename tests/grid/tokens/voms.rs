//! Proxies with attributes, made by the VOMS project's own `voms-proxy-fake`. Its `-target`
//! crashes in version 2.1.1, so targets are not tried here.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::harness::{BROKER, Grid, Site, User, block_on};

const SCRIPT: &str = r#"
umask 077
issue() {
    openssl req -new -newkey rsa:2048 -nodes -subj "/O=VO/CN=$1" -keyout "$1.key" |
        openssl x509 -req -CA ca.pem -CAkey ca.key -set_serial "$2" -extfile leaf -out "$1.pem"
}
openssl req -x509 -newkey rsa:2048 -nodes -subj /O=VO/CN=CA -keyout ca.key -out ca.pem \
    -addext keyUsage=critical,keyCertSign
echo keyUsage=critical,digitalSignature,keyEncipherment > leaf
issue voms.example.org 2; issue impostor 3; issue Ann 200; issue Bob 5
hash=$(openssl x509 -hash -noout -in ca.pem)
cp ca.pem "$X509_CERT_DIR/$hash.0"
printf "access_id_CA X509 '/O=VO/CN=CA'\npos_rights globus CA:sign\ncond_subjects globus '\"/O=VO/*\"'\n" \
    > "$X509_CERT_DIR/$hash.signing_policy"
"#;

/// Ann's proxy, with attributes from `signer`.
fn proxy(grid: &Grid, signer: &str, options: &str) -> User {
    let file = format!("proxy-{}", fs::read_dir(&grid.user.home).unwrap().count());
    let words = format!(
        "-rfc -cert Ann.pem -key Ann.key -hostcert {signer}.pem -hostkey {signer}.key -out {file} \
         -uri voms.example.org:15000 {options}"
    );
    let mut fake = Command::new("voms-proxy-fake");
    fake.args(words.split_whitespace()).arg("-certdir").arg(&grid.user.trust_directory);
    let made = fake.current_dir(&grid.user.home).output().unwrap();
    assert!(made.status.success(), "{made:?}");
    User { proxy_file: grid.user.home.join(file), ..grid.user.clone() }
}

fn groups(user: &User) -> Result<Vec<String>, String> {
    let identity = block_on(async { user.connect().await?.identity().await });
    identity.map(|it| it.groups).map_err(|why| why.to_string())
}

#[test]
#[ignore = "needs voms-proxy-fake and openssl"]
fn with_voms_attributes_count_only_when_verified() {
    let mut grid = Grid::of([Site::new(
        "north",
        "adapter = 'fork'\ncores = 1\n[queues.default]\ngroups = ['/cms/Role=production']",
    )]);
    grid.user.sh(SCRIPT).exits(0);
    let vomsdir = grid.directory.join("vomsdir");
    fs::create_dir_all(vomsdir.join("cms")).unwrap();
    let lsc = vomsdir.join("cms/voms.example.org.lsc");
    fs::write(&lsc, "/O=VO/CN=voms.example.org\n/O=VO/CN=CA\n").unwrap();
    for server in [BROKER, "north"] {
        grid[server].edit_config(|old| old.replace("/O=Test/CN=User", "/O=VO/CN=Ann"));
        grid[server].edit_config(|old| format!("vomsdir = {vomsdir:?}\n{old}"));
        grid.restart(server);
    }
    let cms =
        "-voms cms -fqan /cms/Role=production/Capability=NULL -fqan /cms/Role=NULL -fqan /atlas";
    let genuine = |options: &str| proxy(&grid, "voms.example.org", &format!("{cms} {options}"));
    let member = genuine("");
    for user in [&member, &genuine("-newformat")] {
        assert_eq!(groups(user).unwrap(), ["/cms/Role=production", "/cms"]);
    }
    assert_eq!(member.submit(json!({"command": "true"})).succeeds().groups.len(), 2);
    let stranger = proxy(&grid, "impostor", "-voms atlas -fqan /atlas -fqan /cms/Role=production");
    assert_eq!(groups(&stranger), Ok(vec![]));
    stranger.submit(json!({"command": "true"})).fails(&["is not open to the owner's groups"]);

    // Bob copies Ann's attributes into a proxy of his own, and Ann changes hers.
    let copy = |owner: &str, change: fn(&mut [u8])| {
        let mut value = member.credential().chain()[0].to_der().unwrap();
        let oid = [0x2b, 6, 1, 4, 1, 0xbe, 0x45, 100, 100, 5];
        let start = value.windows(oid.len()).position(|it| it == oid).unwrap() + oid.len() + 4;
        let length = usize::from(u16::from_be_bytes([value[start - 2], value[start - 1]]));
        change(&mut value[start..][..length]);
        let hex: String = value[start..][..length].iter().map(|it| format!("{it:02x}")).collect();
        let script = format!(
            "umask 077; printf 'proxyCertInfo=critical,language:id-ppl-inheritAll\n\
             1.3.6.1.4.1.8005.100.100.5=DER:{hex}' > copied
             openssl req -new -newkey rsa:2048 -nodes -subj /O=VO/CN={owner}/CN=1 -keyout copy.key |
             openssl x509 -req -CA {owner}.pem -CAkey {owner}.key -set_serial 1 -extfile copied > copy
             cat copy.key {owner}.pem >> copy"
        );
        grid.user.sh(&script).exits(0);
        groups(&User { proxy_file: grid.user.home.join("copy"), ..grid.user.clone() })
    };
    assert_eq!(copy("Ann", |_| {}).unwrap().len(), 2);
    let promote = |value: &mut [u8]| {
        let role = value.windows(10).position(|it| it == b"production").unwrap();
        value[role] = b'P';
    };
    for (answer, reason) in [
        (copy("Bob", |_| {}), "issued for another certificate"),
        (copy("Ann", promote), "their signature is bad"),
        (groups(&proxy(&grid, "impostor", cms)), "/O=VO/CN=impostor is not in"),
        (groups(&genuine("-vomslife 1 -pastac 7200")), "expired at"),
    ] {
        crate::harness::assert_says(answer.unwrap_err(), reason);
    }
    fs::write(&lsc, "/O=VO/CN=new.example.org\n/O=VO/CN=CA\n").unwrap();
    crate::harness::assert_says(groups(&member).unwrap_err(), "is not in");
}
