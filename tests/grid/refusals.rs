//! Who is refused, by the broker and by a site for itself, and in which words.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use downbeat_identity::{Authority, Credential, sign};
use downbeat_schemas::link::{Instruction, Placement, Purpose, Share};
use downbeat_schemas::{Envelope, Mandate, Moment, Outcome, Span, SubjobState};
use openssl::asn1::{Asn1Object, Asn1OctetString, Asn1Time};
use openssl::hash::MessageDigest;
use openssl::sign::Signer;
use openssl::x509::{X509, X509Extension};
use serde_json::json;

use crate::harness::{
    BROKER, Grid, HandBroker, Site, Trace, assert_says, block_on, eventually, mandate,
};

const HOUR: Span = Span::from_hours(1);

fn site() -> (Grid, Trace, Mandate) {
    let grid = Grid::of([Site::fork("north", 2)]);
    let ran = grid.trace();
    let job = mandate(json!({"command": ran.note("ran")}), &["north"]);
    (grid, ran, job)
}

pub fn placement(envelope: &Envelope) -> Placement {
    let (subjob, age) = ("main".parse().unwrap(), Moment::EPOCH);
    let share = Share {
        subjob,
        attempt: 1,
        count: 1,
        age,
        hold: Span::ZERO,
        purpose: Purpose::Run,
        passed: vec![],
        allocation: None,
    };
    Placement { envelope: envelope.clone(), share }
}

fn signed(grid: &Grid, job: &Mandate) -> Envelope {
    sign(job, &grid.user.credential()).unwrap()
}

/// Neither server takes it from its owner, and the site does not take it from a broker.
#[track_caller]
fn assert_envelope_refused(grid: &mut Grid, envelope: &Envelope, words: &str) {
    for server in [BROKER, "north"] {
        let client = block_on(grid.user.at(&grid[server]).connect()).unwrap();
        assert_says(block_on(client.submit(envelope)).unwrap_err(), words);
    }
    grid.kill(BROKER);
    assert_says(HandBroker::connect(grid, "north").run(placement(envelope)), words);
    grid.start(BROKER);
}

/// Neither server talks to its holder, or runs what it signed.
#[track_caller]
fn assert_credential_refused(grid: &mut Grid, job: &Mandate, credential: &Credential, words: &str) {
    for server in [BROKER, "north"] {
        let user = grid.user_with(credential).at(&grid[server]);
        user.try_submit(json!({"command": "true"})).is_refused(words);
        let sites = block_on(async { user.connect().await?.sites().await });
        assert_says(sites.unwrap_err(), words);
    }
    assert_envelope_refused(grid, &sign(job, credential).unwrap(), words);
}

#[test]
fn a_certificate_of_an_unknown_ca() {
    let (mut grid, ran, job) = site();
    let (other, now) = (Authority::create(&Grid::subject("Other CA")).unwrap(), Moment::now());
    let credential = other.issue_user(&Grid::subject("User"), now - HOUR, now + HOUR).unwrap();
    assert_credential_refused(&mut grid, &job, &credential, "unknown CA");
    ran.assert_empty();
}

#[test]
fn an_expired_certificate_or_signature() {
    let (mut grid, ran, job) = site();
    let past = Moment::now() - HOUR;
    let expired = grid.authority.issue_user(&Grid::subject("User"), past - HOUR, past).unwrap();
    assert_credential_refused(&mut grid, &job, &expired, "expired");
    let stale = signed(&grid, &Mandate { expires: past, ..job });
    assert_envelope_refused(&mut grid, &stale, "run `downbeat renew`");
    ran.assert_empty();
}

#[test]
fn an_expired_certificate_behind_a_proxy_that_claims_to_last() {
    let (mut grid, ran, job) = site();
    let now = Moment::now();
    let owner =
        grid.authority.issue_user(&Grid::subject("User"), now - HOUR, now + Span::from_secs(4));
    let (owner, full) = (owner.unwrap(), [0x2b, 6, 1, 5, 5, 7, 21, 1]);
    let proxy = proxy_by_hand(&owner, &full);
    eventually("the certificate has expired", || {
        Moment::now() > owner.expires() + Span::from_secs(1)
    });
    assert_credential_refused(&mut grid, &job, &proxy, "expired");
    ran.assert_empty();
}

#[test]
fn a_revoked_certificate_also_behind_a_proxy() {
    let (mut grid, ran, job) = site();
    let certificate = grid.certify("User");
    let proxy = certificate.make_proxy(HOUR).unwrap();
    grid.user_with(&proxy).submit(json!({"command": "true"})).succeeds();
    grid.revoke(&certificate);
    assert_credential_refused(&mut grid, &job, &certificate, "was revoked");
    assert_credential_refused(&mut grid, &job, &proxy, "was revoked");
    ran.assert_empty();
}

#[test]
fn a_limited_proxy_may_look_but_neither_sign_nor_type_nor_cancel() {
    let (mut grid, ran, job) = site();
    let limited = [0x2b, 6, 1, 4, 1, 0x9b, 0x50, 1, 1, 1, 9];
    let proxy = proxy_by_hand(&grid.user.credential(), &limited);
    let user = grid.user_with(&proxy);
    user.downbeat(&["sites"]).exits(0);
    user.try_submit(json!({"command": "true"})).is_refused("limited proxy");
    let shell = grid.user.submit(json!({"command": "sh", "interactive": true}));
    let attach = block_on(async { user.connect().await?.attach(&shell.id).await.map(drop) });
    assert_says(attach.unwrap_err(), "limited proxy");
    for command in ["cancel", "hold", "suspend"] {
        user.job(&shell.id).command(&[command]).is_refused("limited proxy");
    }
    grid.user.sh(&format!("echo exit | downbeat attach {}", shell.id)).exits(0);

    let chain = proxy.chain().iter().map(|link| BASE64_STANDARD.encode(link.to_der().unwrap()));
    let header = json!({"typ": "downbeat-job+jws", "alg": "RS256", "x5c": Vec::from_iter(chain)});
    let text =
        [header, json!(job)].map(|it| BASE64_URL_SAFE_NO_PAD.encode(it.to_string())).join(".");
    let mut signer = Signer::new(MessageDigest::sha256(), proxy.key()).unwrap();
    let signature =
        BASE64_URL_SAFE_NO_PAD.encode(signer.sign_oneshot_to_vec(text.as_bytes()).unwrap());
    assert_envelope_refused(
        &mut grid,
        &Envelope::new(format!("{text}.{signature}")),
        "limited proxy",
    );
    ran.assert_empty();
}

/// It lasts for a day, whatever `owner` does. `language` is its policy's OID, in DER.
fn proxy_by_hand(owner: &Credential, language: &[u8]) -> Credential {
    let model = owner.make_proxy(HOUR).unwrap();
    let (leaf, mut proxy) = (&model.chain()[0], X509::builder().unwrap());
    proxy.set_version(2).unwrap();
    proxy.set_serial_number(leaf.serial_number()).unwrap();
    proxy.set_subject_name(leaf.subject_name()).unwrap();
    proxy.set_issuer_name(leaf.issuer_name()).unwrap();
    proxy.set_pubkey(model.key()).unwrap();
    proxy.set_not_before(leaf.not_before()).unwrap();
    proxy.set_not_after(&Asn1Time::days_from_now(1).unwrap()).unwrap();
    let length = language.len() as u8;
    let info = [&[0x30, length + 4, 0x30, length + 2, 6, length], language].concat();
    let info = Asn1OctetString::new_from_bytes(&info).unwrap();
    let name = Asn1Object::from_str("proxyCertInfo").unwrap();
    proxy.append_extension(X509Extension::new_from_der(&name, true, &info).unwrap()).unwrap();
    proxy.sign(owner.key(), MessageDigest::sha256()).unwrap();
    let key = model.key().private_key_to_pem_pkcs8().unwrap();
    let pem = [proxy.build().to_pem().unwrap(), key, owner.chain()[0].to_pem().unwrap()];
    Credential::from_pem(&pem.concat()).unwrap()
}

#[test]
fn a_description_changed_by_one_byte() {
    let (mut grid, ran, job) = site();
    let envelope = signed(&grid, &job);
    let mut parts: Vec<String> = envelope.as_str().split('.').map(Into::into).collect();
    let payload = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(&parts[1]).unwrap()).unwrap();
    parts[1] = BASE64_URL_SAFE_NO_PAD.encode(payload.replacen("ran", "run", 1));
    assert_envelope_refused(&mut grid, &Envelope::new(parts.join(".")), "bad signature");
    ran.assert_empty();
}

#[test]
fn a_banned_user_until_the_ban_is_lifted() {
    let (grid, ran, _) = site();
    let (user, job) = (&grid.user, json!({"command": ran.note("ran")}));
    grid["north"].ban(&user.subject());
    user.submit(job.clone()).fails(&["at north", "banned at this site"]);
    user.at(&grid["north"]).try_submit(job.clone()).is_refused("banned at this site");
    grid[BROKER].ban(&user.subject());
    user.try_submit(job.clone()).is_refused("banned at this broker");
    ran.assert_empty();
    [BROKER, "north"].into_iter().for_each(|server| grid[server].ban(""));
    user.submit(job).succeeds();
}

#[test]
fn a_ban_ends_a_stream_that_is_open() {
    let (grid, _, _) = site();
    let job = grid.user.submit(json!({"command": "true", "start_after": "+1h"}));
    let how = downbeat_api::Follow { wait: true, output: true, ..Default::default() };
    block_on(async {
        let client = grid.user.connect().await.unwrap();
        let mut updates = client.follow(&job.id, &how).await.unwrap();
        grid[BROKER].ban(&grid.user.subject());
        while updates.next().await.unwrap().is_some() {}
    });
}

#[test]
fn a_stranger_at_a_personal_site_or_with_anothers_job() {
    let (grid, ran, job) = site();
    let (stranger, own) =
        (grid.user_with(&grid.certify("Stranger")), json!({"command": ran.note("ran")}));
    stranger.submit(own.clone()).fails(&["at north", "is not its owner"]);
    stranger.at(&grid["north"]).try_submit(own).is_refused("is not its owner");
    let envelope = signed(&grid, &job);
    let taken = block_on(async { stranger.connect().await?.submit(&envelope).await });
    assert_says(taken.unwrap_err(), "who signed the job");
    ran.assert_empty();
}

#[test]
fn revocation_or_a_ban_while_queued_at_the_site() {
    for words in ["was revoked", "banned at this site"] {
        let (mut grid, ran, _) = site();
        let (certificate, blocker) = (grid.certify("User"), grid.occupy_locally("north", 2));
        let id = grid.user_with(&certificate).submit(json!({"command": ran.note("ran")})).id;
        let job = grid.user.job(&id);
        job.parts_reach([SubjobState::Queued]);
        match words {
            "was revoked" => grid.revoke(&certificate),
            _ => grid["north"].ban(&grid.user.subject()),
        }
        blocker.open();
        job.fails(&["at north", words]);
        grid.becomes_idle();
        ran.assert_empty();
    }
}

#[test]
fn revocation_while_waiting_at_the_broker() {
    let (mut grid, ran, _) = site();
    let (certificate, blocker) = (grid.certify("User"), grid.occupy(&grid.user, "north", 2));
    let id = grid.user_with(&certificate).submit(json!({"command": ran.note("ran")})).id;
    grid.revoke(&certificate);
    blocker.open();
    grid.user.job(&id).fails(&["was revoked"]);
    ran.assert_empty();
}

#[test]
fn a_ban_at_the_broker_while_waiting_there() {
    let (grid, ran, _) = site();
    let blocker = grid.occupy(&grid.user, "north", 2);
    let whole_site = json!({"command": ran.note("ran"), "cores": 2});
    let job = grid.user.submit(whole_site.clone());
    let next = grid.user_with(&grid.certify("Stranger")).submit(whole_site);
    grid[BROKER].ban(&grid.user.subject());
    blocker.open();
    next.fails(&["is not its owner"]);
    ran.assert_empty();
    grid[BROKER].ban("");
    job.fails(&["banned at this server"]);
}

#[test]
fn a_placement_beyond_what_was_signed() {
    let (mut grid, ran, job) = site();
    grid.kill(BROKER);
    let (mut broker, honest) =
        (HandBroker::connect(&grid, "north"), placement(&signed(&grid, &job)));
    for (share, words) in [
        (Share { count: 2, ..honest.share.clone() }, "2 processes instead of 1"),
        (Share { attempt: 2, ..honest.share.clone() }, "attempt 2 of at most 1"),
        (Share { attempt: 0, ..honest.share.clone() }, "attempt 0"),
        (
            Share { subjob: "other".parse().unwrap(), ..honest.share.clone() },
            "the job has no subjob",
        ),
    ] {
        assert_says(
            broker.run(Placement { share, ..honest.clone() }),
            &format!("beyond what was signed: {words}"),
        );
    }
    ran.assert_empty();
    assert_eq!(broker.run(honest), Outcome::Succeeded);
}

#[test]
fn a_site_or_a_broker_that_the_owner_did_not_name() {
    let (mut grid, ran, job) = site();
    grid.kill(BROKER);
    let (mut broker, command) = (HandBroker::connect(&grid, "north"), ran.note("ran"));
    let mut run = |job: Mandate| broker.run(placement(&signed(&grid, &job)));
    let namesake = [("north".parse().unwrap(), Grid::subject("another north"))].into();
    for elsewhere in [
        mandate(json!({"command": command}), &["south"]),
        mandate(json!({"command": command, "site": "south"}), &["north", "south"]),
        Mandate { sites: namesake, ..job.clone() },
    ] {
        assert_says(run(elsewhere), "the owner did not allow this site");
    }
    assert_says(
        run(Mandate { server: Grid::subject("Other"), ..job }),
        "was signed for /O=Test/CN=Other",
    );
    ran.assert_empty();
}

#[test]
fn an_unlisted_banned_or_deposed_broker() {
    let (mut grid, ..) = site();
    grid.kill(BROKER);
    let connect = |credential, epoch| HandBroker::connect_as(&grid, "north", credential, epoch);
    let (listed, unlisted) = (grid[BROKER].credential(), grid.certify("Other"));
    assert_says(connect(&unlisted, 1).err().unwrap(), "not one of this site's `brokers`");
    let (older, _newer) = (connect(&listed, 1).unwrap(), connect(&listed, 2).unwrap());
    older.await_hang_up();
    assert_says(connect(&listed, 1).err().unwrap(), "a newer run of this broker");
    grid["north"].ban(listed.subject().as_str());
    assert_says(connect(&listed, 3).err().unwrap(), "banned at this site");
    grid["north"].ban("");

    grid.restart("north");
    let deposed = HandBroker::connect_as(&grid, "north", &listed, 1);
    assert_says(deposed.err().unwrap(), "a newer run of this broker");
}

#[test]
fn a_replayed_submission_runs_nothing_twice() {
    for server in [BROKER, "north"] {
        let (mut grid, ran, job) = site();
        let (user, job) =
            (grid.user.at(&grid[server]), Mandate { server: Grid::subject(server), ..job });
        let submit = |envelope| block_on(async { user.connect().await?.submit(envelope).await });
        let envelope = signed(&grid, &job);
        let first = submit(&envelope).unwrap();
        assert_eq!(submit(&envelope).unwrap().submitted, first.submitted);
        let end = user.job(job.job.as_str()).succeeds();
        grid.restart(server);
        assert_eq!(submit(&envelope).unwrap(), end);
        let twin = signed(&grid, &Mandate { signed: Moment::now(), ..job });
        assert_says(submit(&twin).unwrap_err(), "another job with the id");
        grid.becomes_idle();
        assert_eq!(ran.lines().len(), 1);
    }
}

#[test]
fn a_replayed_placement_runs_nothing_twice() {
    let (mut grid, ran, job) = site();
    grid.kill(BROKER);
    let (mut broker, once) = (HandBroker::connect(&grid, "north"), placement(&signed(&grid, &job)));
    let id = HandBroker::new_id();
    broker.tell(&id, Instruction::Place(once.clone()));
    broker.tell(&id, Instruction::Place(once.clone()));
    assert_eq!(broker.see_through(&id, 1), Outcome::Succeeded);
    assert_says(broker.run(once.clone()), "has been started here before");

    grid.restart("north");
    let mut broker = HandBroker::connect(&grid, "north");
    assert_says(broker.run(once), "has been started here before");
    let renewed = placement(&signed(&grid, &Mandate { revision: 2, ..job }));
    assert_says(broker.run(renewed), "has been started here before");
    assert_eq!(ran.lines().len(), 1);
}

#[test]
fn a_renewed_host_certificate_is_used_without_a_restart() {
    let (mut grid, ..) = site();
    for server in [BROKER, "north"] {
        let user = grid.user.at(&grid[server]);
        grid.revoke(&grid[server].credential());
        user.downbeat(&["sites"]).is_refused("was revoked");
        grid.certify(server).save(&grid[server].credential_file()).unwrap();
        user.downbeat(&["sites"]).exits(0);
    }
    grid.user.submit(json!({"command": "true"})).succeeds();
}
