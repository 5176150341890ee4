//! Planted misconfigurations. Most are in a copy of the file of a server that runs.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use downbeat_api::{HostCredential, Server as Listener};
use downbeat_identity::{Authority, Credential};
use downbeat_schemas::{Moment, Span};
use downbeat_setup::doctor::Check::*;
use toml::{Table, Value};

use super::{Diagnosis, spare_address};
use crate::harness::systems::PBS;
use crate::harness::{BROKER, Cluster, Grid, Site, assert_says, block_on, eventually};

const DAY: Span = Span::from_hours(24);

fn merge(table: &mut Table, changes: Table) {
    for (key, change) in changes {
        match (table.get_mut(&key), change) {
            (Some(Value::Table(inner)), Value::Table(change))
                if !change.contains_key("adapter") =>
            {
                merge(inner, change);
            }
            (_, change) => drop(table.insert(key, change)),
        }
    }
}

#[track_caller]
fn examine(grid: &Grid, server: &str, changes: &str, options: &[&str], status: i32) -> Diagnosis {
    let mut config = grid[server].config().parse().unwrap();
    merge(&mut config, changes.parse().unwrap());
    let file = plant(grid, server, "planted.toml", config.to_string(), 0o644);
    Diagnosis::of(&grid.user, &[&["--config", &file], options].concat(), status)
}

fn plant(grid: &Grid, server: &str, name: &str, bytes: impl AsRef<[u8]>, mode: u32) -> String {
    let file = grid[server].directory.join(name);
    fs::write(&file, bytes).unwrap();
    fs::set_permissions(&file, Permissions::from_mode(mode)).unwrap();
    file.to_str().unwrap().into()
}

#[test]
fn a_healthy_grid_has_no_fault_and_keeps_nothing_of_the_trials() {
    let grid = Grid::of([Site::fork("north", 1)]);
    examine(&grid, "north", "", &[], 0)
        .is_clean()
        .ok(Server, "it answers at https://127.0.0.1:")
        .ok(Trial, "and reached the gatekeeper");
    grid.becomes_idle();
    examine(&grid, BROKER, "", &[], 0).is_clean().ok(Peers, "north is linked").ok(Clock, "agrees");
    Diagnosis::of(&grid.user, &[], 0).is_clean().ok(Identity, "admits you as /O=Test/CN=User");
    assert_says(grid.user.downbeat(&["doctor"]).text(), "ok peers north is linked");
}

#[test]
fn it_names_each_misconfiguration_of_a_gatekeeper() {
    let grid = Grid::of([Site::fork("north", 1)]);
    let with = |changes: &str| examine(&grid, "north", changes, &[], 1);

    plant(&grid, "north", "open.pem", grid["north"].credential().to_pem().unwrap(), 0o644);
    plant(&grid, "north", "open-bans", "", 0o666);
    with("brokres = []\nshells.alow = false\nkey = 'open.pem'\nbans = 'open-bans'\nagent = '/no/downbeat'")
        .fault(Configuration, "unknown field `brokres`", "correct the key")
        .fault(Configuration, "unknown field `alow`", "correct the key")
        .fault(Files, "anybody has access to the host's key", "chmod go= /")
        .fault(Files, "anybody can change", "chmod o-w /")
        .fault(Trial, "cannot run the agent /no/downbeat on its node", "as `agent`");
    with("speed = []").fault(Configuration, "planted.toml, line ", "correct that line");
    with("trust = 'nowhere'").fault(Trust, "cannot open the CA directory", "HASH.signing_policy");
    plant(&grid, "north", "bad-bans", "\"/CN=Open quote", 0o644);
    with("bans = 'bad-bans'").fault(Configuration, "bad-bans, line 1", "correct that file");
    with("brokers = ['/O=Test/CN=north']").fault(Configuration, "own subject", "correct the");
    with("queues.lnog.groups = ['/cms']").fault(
        Batch,
        "`[queues.lnog]` has no effect",
        "name one of default",
    );
    with("batch = {adapter = 'slurm', bin = '/no/bin'}").fault(
        Batch,
        "cannot run /no/bin/sinfo",
        "`batch.bin`",
    );
    with("batch.prologue = 'echo no such module; exit 1'").fault(
        Trial,
        "no such module",
        "`batch.prologue`",
    );
    with("jobs = 'host.pem/jobs'").fault(Trial, "cannot make a job's directory", "set `jobs`");
    let (_closed, address) = spare_address();
    with(&format!("listen = '{address}'")).fault(Server, "does not answer", "start the service");
    with(&format!("listen = '{}'", grid[BROKER].url.authority())).fault(
        Server,
        "answers as /O=Test/CN=broker",
        "a free port",
    );
    with(&format!("dial.'/O=Test/CN=broker' = '{address}'")).fault(
        Peers,
        "cannot reach",
        "firewalls",
    );
    let memory = tempfile::tempdir_in("/dev/shm").unwrap();
    examine(&grid, "north", &format!("state = {:?}", memory.path()), &["--no-trial"], 0).warning(
        Storage,
        "is on tmpfs",
        "a local disk",
    );
}

#[test]
fn it_names_each_fault_of_a_certificate() {
    let mut grid = Grid::of([Site::fork("north", 1)]);
    let (north, now, hosts) = (Grid::subject("north"), Moment::now(), &["127.0.0.1"]);
    let revoked = grid.certify("north");
    grid.revoke(&revoked);
    let with = |credential: Credential, status| {
        plant(&grid, "north", "other.pem", credential.to_pem().unwrap(), 0o600);
        examine(
            &grid,
            "north",
            "certificate = 'other.pem'\nkey = 'other.pem'",
            &["--no-trial"],
            status,
        )
    };
    let lasting = |from, to| grid.authority.issue_host(&north, hosts, from, to).unwrap();
    with(lasting(now - DAY * 2, now - DAY), 1).fault(
        Certificate,
        "expired at",
        "get a new host certificate",
    );
    with(lasting(now, now + DAY * 5), 0).warning(Certificate, "expires in 4d", "renew it");
    with(lasting(now + DAY, now + DAY * 99), 1).fault(Clock, "not yet valid", "NTP");
    with(revoked, 1).fault(Certificate, "was revoked", "get a new host certificate");
    let stranger = Authority::create(&Grid::subject("Stranger")).unwrap();
    with(stranger.issue_host(&north, hosts, now, now + DAY).unwrap(), 1).fault(
        Certificate,
        "unknown CA",
        "HASH.0",
    );
    with(grid.authority.issue_user(&north, now, now + DAY).unwrap(), 1).fault(
        Certificate,
        "is a user's",
        "--host",
    );
    examine(&grid, "north", "key = 'other.pem'", &["--no-trial"], 1).fault(
        Certificate,
        "the key does not belong to the certificate",
        "its own key",
    );
}

#[test]
fn a_trial_job_goes_through_each_queue_and_tells_what_stopped_it() {
    let cluster = Cluster::new(PBS);
    let grid = Cluster::grid(&[&cluster], [cluster.site("north", "")]);
    let healthy = examine(&grid, "north", "", &[], 0);
    healthy.ok(Trial, "queue `workq` ran").ok(Trial, "queue `short` ran").ok(Clock, "node");

    let with = |changes: &str, options, status| {
        examine(&grid, "north", &format!("batch.queues = ['short']\n{changes}"), options, status)
    };
    let (_closed, address) = spare_address();
    with(&format!("node_contact = '{address}'"), &[], 1).fault(
        Trial,
        "cannot reach the gatekeeper",
        "`node_contact`",
    );
    examine(&grid, "north", "batch.queues = ['nonesuch']", &[], 1).fault(
        Trial,
        "was not taken",
        "`batch.queues`",
    );
    with("batch.directives = ['-a', '203501010000']", &["--wait", "1s"], 0).warning(
        Trial,
        "did not start within 1s",
        "--wait",
    );
    cluster.becomes_empty();

    let submitted = cluster.calls("qsub");
    let file = grid["north"].directory.join("planted.toml");
    let interrupted = grid.user.start(&["doctor", "--config", file.to_str().unwrap()]);
    eventually("its job waits", || {
        cluster.calls("qsub") > submitted && !cluster.unfinished().is_empty()
    });
    drop(interrupted);
    cluster.becomes_empty();

    // To the gatekeeper, a node without the directory is a job that ends and writes nothing.
    cluster.rig("qsub", r#"words=("${words[@]/for pause/exit; for pause}"); real"#);
    with("record_delay = '1s'", &[], 1).fault(Trial, "wrote nothing", "that the nodes see");
}

#[test]
fn it_names_each_misconfiguration_of_a_broker() {
    let mut grid = Grid::of([Site::fork("north", 1)]);
    let with = |changes: &str| examine(&grid, BROKER, changes, &[], 1);
    let (_closed, address) = spare_address();
    with(&format!("sites.north.url = '{address}'")).fault(Peers, "cannot reach", "firewalls");
    with("sites.north.subject = '/CN=south'").fault(
        Peers,
        "answers as /O=Test/CN=north",
        "`[sites.north]`",
    );
    with(&format!("store.database = 'postgres://grid:secret@{address}/grid'"))
        .fault(Storage, "refused", "that PostgreSQL runs")
        .fault(Files, "the database's password", "chmod go=");

    let file = grid["north"].credential_file();
    let (host, trust) = (Arc::new(HostCredential::load(&file, &file).unwrap()), grid.user.trust());
    let late = block_on(async {
        let server = Listener::bind("127.0.0.1:0".parse().unwrap(), host, trust).unwrap();
        let (address, date) = (server.address().unwrap(), "Mon, 01 Jan 2001 00:00:00 GMT");
        let routes = Router::new().route("/readyz", get(async move || [("date", date)]));
        tokio::spawn(server.accept(routes, None));
        address
    });
    with(&format!("sites.north.url = '{late}'")).fault(Clock, "behind this machine's", "NTP");

    grid["north"].edit_config(|old| old.replace("CN=broker", "CN=borker"));
    grid.restart("north");
    grid.sites_until(|site| site.unreachable.as_ref().is_some_and(|why| why.contains("`brokers`")));
    examine(&grid, BROKER, "", &[], 1).fault(
        Peers,
        "not one of this site's `brokers`",
        "add-broker",
    );
}

#[test]
fn it_names_what_keeps_a_user_out() {
    let mut grid = Grid::of([Site::fork("north", 1)]);
    let (now, subject) = (Moment::now(), Grid::subject("User"));
    let mut lapsed =
        grid.user_with(&grid.authority.issue_user(&subject, now - DAY * 2, now - DAY).unwrap());
    let (_closed, address) = spare_address();
    lapsed.url = address.parse().unwrap();
    lapsed.trust_directory = lapsed.home.clone();
    Diagnosis::of(&lapsed, &[], 1)
        .fault(Identity, "expired at", "`downbeat proxy`")
        .fault(Trust, "holds no CA", "HASH.0")
        .fault(Server, "cannot reach", "firewalls");
    for _expired_and_then_gone in 0..2 {
        let said = String::from_utf8_lossy(lapsed.downbeat(&["doctor"]).exits(1)).into_owned();
        assert_eq!(said.matches("`downbeat proxy`").count(), 1, "{said}");
        let _ = fs::remove_file(&lapsed.proxy_file);
    }
    let stranger = grid.user_with(&grid.certify("Stranger")).at(&grid["north"]);
    Diagnosis::of(&stranger, &[], 1).fault(Identity, "is not its owner", "the server's admin");

    let busy = grid.occupy(&grid.user, "north", 1);
    Diagnosis::of(&grid.user, &["--trial", "--wait=2s"], 0).warning(
        Trial,
        "was cancelled",
        "--wait",
    );
    busy.open();
    Diagnosis::of(&grid.user, &["--trial"], 0).ok(Trial, "queue `default` at north ran");
    grid.reconfigure("north", |old| format!("agent = '/no/downbeat'\n{old}"));
    Diagnosis::of(&grid.user, &["--trial"], 1).fault(Trial, "/no/downbeat", "the site's admin");
}

#[test]
#[ignore = "needs root"]
fn as_root_it_finds_what_only_the_gatekeeper_s_accounts_would() {
    let mut grid = Grid::multi_user([Site::fork("north", 1)]);
    let [sound, homeless, locked] =
        [&[][..], &[], &["--expiredate", "1"]].map(|it| grid.account(it));
    let with = |changes: &str, options, status| examine(&grid, "north", changes, options, status);
    with("", &[], 0).warning(Accounts, "maps nobody", "add a line");
    grid.map(&[(&grid.user, &sound)]);
    with("", &[], 0).is_clean().ok(Trial, &format!("as `{sound}` ran"));

    let lines = format!("/CN=a {locked}\n/CN=b no-such-account\n/CN=c .pool\n");
    plant(&grid, "north", "odd-map", lines, 0o644);
    with("multi_user.gridmap = 'odd-map'", &["--no-trial"], 0)
        .warning(Accounts, "it has expired", "unlock")
        .warning(Accounts, "no account named `no-such-account`", "make")
        .warning(Accounts, "the pool .pool has no account", "make");
    plant(&grid, "north", "odd-map", "", 0o664);
    with("multi_user.gridmap = 'odd-map'", &[], 1).fault(Files, "others than root", "chmod go-w");
    plant(&grid, "north", "odd-map", "", 0o600);
    with("multi_user.gridmap = 'odd-map'", &[], 1).fault(
        Configuration,
        "Permission denied",
        "read it",
    );
    with("multi_user.daemon_account = 'no-such-account'", &[], 1).fault(
        Accounts,
        "daemon_account",
        "useradd",
    );
    with(&format!("multi_user.daemon_account = '{homeless}'"), &[], 1).fault(
        Files,
        "cannot write to",
        "chown -R",
    );
    fs::remove_dir_all(nix::unistd::User::from_name(&homeless).unwrap().unwrap().dir).unwrap();
    let account = ["--account", &homeless];
    with("", &account, 1).fault(Trial, "Permission denied", "set `jobs`");
}

#[test]
fn a_gatekeeper_takes_no_broker_with_its_own_subject() {
    let grid = Grid::of([Site::fork("north", 1)]);
    let file = grid["north"].config_file();
    let add = ["admin", "--config", file.to_str().unwrap(), "add-broker", "/O=Test/CN=north"];
    grid.user.downbeat(&add).is_refused("a certificate with another subject");
}

/// No NFS server can run here, so the kernel's list of mounts is replaced.
#[test]
#[ignore = "needs root"]
fn as_root_it_names_a_database_on_nfs() {
    let grid = Grid::of([Site::fork("north", 1)]);
    let (config, directory) = (grid["north"].config_file(), grid.directory.display());
    grid.user.save("mounts", format!("/dev/sda / xfs rw 0 0\nfiles:/ {directory} nfs4 rw 0 0\n"));
    let finished = grid.user.sh(&format!(
        "unshare -m sh -c 'mount --bind mounts /proc/$$/mounts && exec downbeat doctor --config {config:?}'"
    ));
    let printed = String::from_utf8_lossy(finished.exits(1));
    assert_says(&printed, "is on nfs4, where its locks fail and it can be corrupted");
    assert_says(&printed, "To do: stop the server, move the directory to a local disk");
}
