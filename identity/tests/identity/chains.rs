use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use downbeat_identity::{Authority, Credential, Trust};
use downbeat_schemas::Span;
use openssl::bn::BigNum;
use openssl::ec::EcKey;

use crate::grid::{FULL, Grid, HOUR, LIMITED, name, refused};

#[test]
fn a_saved_proxy_speaks_for_its_owner_and_never_outlives_it() {
    let grid = Grid::new();
    let (path, target) = (grid.dir.path().join("proxy"), grid.dir.path().join("target"));
    symlink(&target, &path).unwrap();
    grid.user.make_proxy(HOUR * 99).unwrap().save(&path).unwrap();
    assert_eq!((target.exists(), path.metadata().unwrap().mode() & 0o777), (false, 0o600));
    let proxy = Credential::load(&path, &path).unwrap();
    assert!(proxy.chain()[0].not_after() == grid.user.chain()[0].not_after());
    assert_eq!(grid.verify(proxy.chain()).unwrap(), grid.verify(grid.user.chain()).unwrap());
}

#[test]
fn a_key_that_only_copies_a_certificates_public_half_proves_nothing() {
    let user = Grid::new().user;
    let (real, guess) = (user.key().ec_key().unwrap(), BigNum::from_u32(7).unwrap());
    let key = EcKey::from_private_components(real.group(), &guess, real.public_key()).unwrap();
    let pem = [user.chain()[0].to_pem().unwrap(), key.private_key_to_pem().unwrap()].concat();
    assert!(user.proves_its_key());
    assert!(!Credential::from_pem(&pem).unwrap().proves_its_key());
}

#[test]
fn proxies_that_openssl_accepts_are_judged_by_their_policy() {
    let grid = Grid::new();
    let user = grid.user.chain();
    let limited = grid.delegate(user, "1", Some((LIMITED, true)));
    let peer = grid.verify(&limited).unwrap();
    assert_eq!((peer.limited, peer.expires), (true, grid.user.expires()));
    for (issuer, cn, policy, words) in [
        (&limited[..], "2", Some((FULL, true)), "full proxy signed by a limited one"),
        (user, "1", Some((FULL, false)), "not marked critical"),
        (user, "1", Some(("1.3.6.1.5.5.7.21.2", true)), "independent"),
        (user, "1", Some(("1.2.3.4", true)), "language is unknown"),
        (user, "proxy", None, "legacy"),
        (user, "Somebody", None, "not acceptable"),
    ] {
        refused(grid.verify(&grid.delegate(issuer, cn, policy)), words);
    }
    refused(grid.verify(&limited[..1]), "that signed it is missing");
    refused(grid.verify(&[]), "no certificate");
    refused(grid.verify(&vec![user[0].clone(); 17]), "the limit is 16");
}

#[test]
fn dates_count_even_for_a_known_chain() {
    let grid = Grid::new();
    let at = |moment| grid.trust.verify(grid.user.chain(), moment);
    at(grid.now - Span::from_secs(60)).unwrap();
    let early = grid.now - Span::from_secs(61);
    assert!(
        !refused(at(early), &format!("{}, and the clock here reads {early}", grid.now)).is_lapse()
    );
    assert!(refused(at(grid.now + HOUR * 3), "/O=Grid/CN=User expired").is_lapse());
    assert!(
        !refused(at(grid.now + HOUR * 24 * 365 * 20), "CRL of /O=Grid/CN=CA expired").is_lapse()
    );
}

#[test]
fn a_revocation_counts_at_once_behind_a_proxy_and_after_a_restart() {
    let mut grid = Grid::new();
    let proxy = grid.delegate(grid.user.chain(), "1", Some((FULL, true)));
    fs::remove_file(grid.file("r0")).unwrap();
    grid.verify(&proxy).unwrap();
    grid.revoke_user();
    refused(grid.verify(&proxy), "/O=Grid/CN=User was revoked");
    grid.cut_in_half("r0");
    refused(grid.verify(&proxy), "was revoked");
    grid.trust = Trust::open(grid.dir.path()).unwrap();
    refused(grid.verify(&proxy), "no whole CRL");
    let home = grid.dir.path().join("ca");
    grid.ca.save(&home).unwrap();
    Authority::load(&home).unwrap().install(grid.dir.path()).unwrap();
    refused(grid.verify(&proxy), "was revoked");
}

#[test]
fn the_directory_is_followed_from_call_to_call() {
    let grid = Grid::new();
    let verify = || grid.verify(grid.user.chain());
    for (extension, words) in [("0", "unknown CA"), ("signing_policy", "has no signing policy")] {
        verify().unwrap();
        grid.cut_in_half(extension);
        verify().unwrap();
        fs::remove_file(grid.file(extension)).unwrap();
        refused(verify(), words);
        grid.ca.install(grid.dir.path()).unwrap();
    }
    verify().unwrap();
    let namesake = Grid::new();
    refused(grid.verify(namesake.user.chain()), "unknown CA");
    fs::copy(namesake.file("r0"), grid.file("r0")).unwrap();
    refused(verify(), "is not signed by /O=Grid/CN=CA");
}

#[test]
fn a_ca_issues_only_what_its_policy_allows() {
    let grid = Grid::new();
    for subject in ["/O=Other/CN=User", r"/O=Grid\x2FCN=User"] {
        let user = grid.ca.issue_user(&name(subject), grid.now, grid.now + HOUR).unwrap();
        refused(grid.verify(user.chain()), &format!("does not let it issue {subject}"));
    }
    let root = openssl::x509::X509::from_pem(&fs::read(grid.file("0")).unwrap()).unwrap();
    refused(grid.verify(&[root]), "not acceptable");
}

#[test]
fn a_server_must_be_the_host_that_was_dialled() {
    let grid = Grid::new();
    let (subject, names) = (name("/O=Grid/CN=host/ce.test"), ["*.site.test", "127.0.0.1", "::1"]);
    let host = grid.ca.issue_host(&subject, &names, grid.now, grid.now + HOUR).unwrap();
    let dial = |server: &Credential, host| grid.trust.verify_server(server.chain(), host, grid.now);
    for good in ["CE.test.", "a.site.test", "127.0.0.1", "[::1]"] {
        assert_eq!(dial(&host, good).unwrap().subject, subject);
    }
    for bad in ["site.test", "a.b.site.test", "127.0.0.2", ""] {
        refused(dial(&host, bad), "is not for the host");
    }
    refused(dial(&host.make_proxy(HOUR).unwrap(), "ce.test"), "behind a proxy");
    refused(dial(&grid.user, "User"), "does not allow a server");
}
