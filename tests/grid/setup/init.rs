//! What `init` writes is started as its unit would start it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use downbeat_setup::doctor::Check::{Accounts, Peers, Trial};
use toml::Table;

use super::{Diagnosis, spare_address};
use crate::harness::systems::{PBS, SLURM, STAND_INS};
use crate::harness::{Cluster, Grid, User, assert_says, block_on, eventually};
use crate::manual::blocks;

/// The values of a unit's key.
fn setting(unit: &Path, key: &str) -> Vec<String> {
    let unit = fs::read_to_string(unit).unwrap().replace("%%", "%").replace("$$", "$");
    let values = unit.lines().filter_map(|line| line.strip_prefix(key)?.strip_prefix('='));
    values.flat_map(|value| shlex::split(value).unwrap()).collect()
}

/// With the unit's account and capabilities, and no login environment. The grid ends it.
fn start(user: &User, unit: &Path, address: &str) -> User {
    let mut command = Command::new("env");
    command
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .env("HOME", &user.home)
        .current_dir(&user.home);
    let capabilities = setting(unit, "CapabilityBoundingSet");
    if capabilities.first().is_some_and(|it| it.starts_with("CAP_")) {
        let kept = capabilities.concat().replace("CAP_", ",+").to_lowercase();
        command.args(["setpriv", &format!("--bounding-set=-all{kept}")]);
    }
    for account in setting(unit, "User") {
        command.args(["setpriv", "--init-groups", "--reuid", &account, "--regid", &account]);
    }
    let mut server = command.args(setting(unit, "ExecStart")).arg("--log=warn").spawn().unwrap();
    let user = User { url: address.parse().unwrap(), ..user.clone() };
    eventually("it answers", || {
        assert_eq!(server.try_wait().unwrap(), None);
        block_on(user.connect()).is_ok()
    });
    std::thread::spawn(move || server.wait());
    user
}

/// Saves a host's credential, and gives its file.
fn certify(grid: &Grid, name: &str) -> String {
    let file = grid.directory.join(name).with_extension("pem");
    grid.certify(name).save(&file).unwrap();
    file.to_str().unwrap().into()
}

/// The user, with only this system's commands on the `PATH`.
fn on(cluster: &Cluster, user: &User) -> User {
    cluster.run(&format!(
        r#"for real in "$(dirname "$(type -P {})")"/*; do
            printf '#!/bin/sh\nPATH=/usr/bin:/bin STAND_IN_STATE=%q exec %q "$@"\n' "$PWD" "$real" |
                install /dev/stdin "bin/${{real##*/}}"
        done"#,
        cluster.system.submit
    ));
    let variables = vec![("PATH", cluster.file("bin").to_str().unwrap().into())];
    User { variables, ..user.clone() }
}

#[test]
fn a_user_gets_a_gatekeeper_and_a_broker_that_run_a_job() {
    let (grid, cluster) = (Grid::empty(), Cluster::new(PBS));
    let (user, home) = (on(&cluster, &grid.user), &grid.user.home);
    let [(_one, site), (_other, broker)] = [spare_address(), spare_address()];
    let init = [
        "init",
        "gatekeeper",
        "--personal",
        "--name=north",
        "--listen",
        &site,
        "--broker=/O=Test/CN=broker",
    ];
    user.downbeat(&init).is_refused("there is no host certificate");
    fs::create_dir(home.join(".globus")).unwrap();
    for name in ["hostcert.pem", "hostkey.pem"].map(|name| home.join(".globus").join(name)) {
        fs::copy(certify(&grid, "north"), name).unwrap();
    }
    user.downbeat(&init).is_refused("the key does not belong to the certificate");
    fs::copy(home.join(".globus/hostkey.pem"), home.join(".globus/hostcert.pem")).unwrap();

    let written = user.downbeat(&init);
    let config = home.join(".config/downbeat/gatekeeper.toml");
    let unit = home.join(".config/systemd/user/downbeat-gatekeeper.service");
    assert_eq!(written.text(), format!("{}\n{}\n", config.display(), unit.display()));
    assert_says(written.stderr(), "with 16 cores and the queues workq, short");
    assert_says(written.stderr(), "systemctl --user enable --now downbeat-gatekeeper");
    assert_says(written.stderr(), &format!("add-site north https://{site}"));
    assert_eq!(setting(&unit, "KillMode"), ["process"]);
    start(&user, &unit, &site);

    let (certificate, odd) = (certify(&grid, "broker"), home.join("it's 100% \"$HOME\""));
    let init = ["init", "broker", "--personal", "--listen", &broker, "--certificate", &certificate];
    user.downbeat(&[&init[..], &["--dir", odd.to_str().unwrap()]].concat()).exits(0);
    let config = odd.join("broker.toml");
    let sites = format!("[sites.north]\nurl = '{site}'\n");
    fs::write(&config, fs::read_to_string(&config).unwrap() + &sites).unwrap();
    let user = start(&user, &odd.join("downbeat-broker.service"), &broker);
    let client = block_on(user.connect()).unwrap();
    eventually("it has reached the site", || block_on(client.sites()).unwrap()[0].view.is_some());
    assert_eq!(user.downbeat(&["run", "--", "/bin/echo", "ran"]).text(), "ran\n");
    fs::copy(config, home.join("broker.toml")).unwrap();
    fs::copy(home.join(".config/downbeat/gatekeeper.toml"), home.join("gatekeeper.toml")).unwrap();
    let examples = blocks(include_str!("../../../docs/doctor.md"), "sh")[1];
    assert_says(user.sh(examples).text(), "queue `short` ran");
    User { url: broker.parse().unwrap(), ..grid.user_with(&grid.certify("Stranger")) }
        .downbeat(&["sites"])
        .is_refused("not among this broker's `users`");
}

#[test]
fn it_tells_batch_systems_apart_and_replaces_no_file_unasked() {
    let grid = Grid::empty();
    let (certificate, config) =
        (certify(&grid, "north"), grid.user.home.join("site/gatekeeper.toml"));
    let init = [
        "init",
        "gatekeeper",
        "--personal",
        "--name=north",
        "--dir=site",
        "--certificate",
        &certificate,
    ];
    let adapter = |file: &Path| {
        let config: Table = fs::read_to_string(file).unwrap().parse().unwrap();
        config["batch"]["adapter"].as_str().unwrap().to_owned()
    };
    let bare = User { variables: vec![("PATH", "/no/bin".into())], ..grid.user.clone() };
    bare.downbeat(&[&init[..], &["--adapter=lsf"]].concat()).is_refused("not on the PATH");
    assert_says(bare.downbeat(&init).stderr(), "found no batch system");
    bare.downbeat(&init).exits(0);
    for system in STAND_INS {
        let cluster = Cluster::new(system);
        let (user, before) = (on(&cluster, &grid.user), adapter(&config));
        user.downbeat(&init).is_refused("nothing was written");
        assert_eq!(adapter(&config), before);
        user.downbeat(&[&init[..], &["--force"]].concat()).exits(0);
        assert_eq!(adapter(&config), system.name);
    }
    let kept = ["old", "old2", "old3"].map(|it| adapter(&config.with_added_extension(it)));
    assert_eq!(kept, ["fork", "pbs", "torque"]);
}

/// An account that `init` is to make.
struct Fresh(String);

impl Drop for Fresh {
    fn drop(&mut self) {
        let _ = Command::new("/usr/sbin/userdel").args(["--force", &self.0]).output();
    }
}

/// Sets both servers up as root, with a umask that hides everything, and runs a job as `account`.
fn serve_many_users(grid: &Grid, setting_up: &str, account: &str) -> Diagnosis {
    let program = grid.directory.join("downbeat");
    assert!(
        Command::new("install").arg(&grid.user.program).arg(&program).status().unwrap().success()
    );
    let (root, etc) = (User { program, ..grid.user.clone() }, grid.directory.join("etc"));
    let [(_one, site), (_other, broker)] = [spare_address(), spare_address()];
    let accounts = [&site, &broker].map(|it| Fresh(format!("dbt{}", it.replace(['.', ':'], ""))));
    root.sh(&format!(
        "umask 077; cd {:?}; downbeat=$PWD/downbeat; ({setting_up}
         $downbeat init gatekeeper --dir etc/site --account {} --certificate {} --listen {site} --name north --broker /O=Test/CN=broker)
         $downbeat init broker --dir etc/broker --account {} --certificate {} --listen {broker}
         echo '/O=Test/CN=User {account}' >> etc/site/grid-mapfile
         printf '[sites.north]\\nurl = \"{site}\"\\n' >> etc/broker/broker.toml
         test -z \"$(systemd-analyze verify etc/*/*.service 2>&1 | tee /dev/stderr)\"",
        grid.directory,
        accounts[0].0,
        certify(grid, "north"),
        accounts[1].0,
        certify(grid, "broker"),
    ))
    .exits(0);
    assert_eq!(etc.join("broker/broker/hostkey.pem").metadata().unwrap().mode() & 0o777, 0o600);
    start(&root, &etc.join("site/downbeat-gatekeeper.service"), &site);
    let user = start(&root, &etc.join("broker/downbeat-broker.service"), &broker);
    let client = block_on(user.connect()).unwrap();
    eventually("it has reached the site", || block_on(client.sites()).unwrap()[0].view.is_some());
    assert_eq!(user.downbeat(&["run", "--", "id", "-un"]).text().trim(), account);
    let examine = |file| Diagnosis::of(&root, &["--config", etc.join(file).to_str().unwrap()], 0);
    examine("broker/broker.toml")
        .is_clean()
        .ok(Accounts, &accounts[1].0)
        .ok(Peers, "north is linked");
    examine("site/gatekeeper.toml")
}

#[test]
#[ignore = "needs root, and systemd-analyze"]
fn as_root_it_sets_up_servers_for_many_users() {
    let mut grid = Grid::empty();
    let account = grid.account(&[]);
    serve_many_users(&grid, "PATH=/no/bin", &account)
        .is_clean()
        .ok(Trial, "reached the gatekeeper");
}

#[test]
#[ignore = "needs root"]
fn as_root_it_writes_and_runs_nothing_where_others_can_swap_files() {
    let grid = Grid::empty();
    let (certificate, open) = (certify(&grid, "north"), grid.directory.join("open"));
    let root = User { program: grid.directory.join("downbeat"), ..grid.user.clone() };
    grid.user.sh(&format!("install {:?} {:?}", grid.user.program, root.program)).exits(0);
    root.sh(&format!("mkdir -m 777 {open:?}")).exits(0);
    let (_held, address) = spare_address();
    let options =
        ["--certificate", &certificate, "--listen", &address, "--dir", open.to_str().unwrap()];
    root.downbeat(&[&["init", "broker", "--account=daemon"], &options[..]].concat())
        .is_refused("others can change");
    assert!(!open.join("broker/hostkey.pem").exists());

    let personal = ["init", "gatekeeper", "--personal", "--name=north", "--adapter=fork"];
    root.downbeat(&[&personal[..], &options].concat()).exits(0);
    Diagnosis::of(&root, &["--config", open.join("gatekeeper.toml").to_str().unwrap()], 1).fault(
        Accounts,
        "its batch system was not tried",
        "its owner",
    );
}

#[test]
#[ignore = "needs root, systemd-analyze and Slurm"]
fn real_slurm_is_found_and_a_trial_job_goes_through_each_partition() {
    let (grid, cluster) = (Grid::empty(), Cluster::new(SLURM));
    cluster.run("for name in sbatch squeue sinfo scancel scontrol sacct srun; do ln -s $(type -P $name) bin; done");
    let setting_up = format!(
        "export PATH={:?} SLURM_CONF={}",
        cluster.file("bin"),
        cluster.run("echo $SLURM_CONF")
    );
    serve_many_users(&grid, &setting_up, "griduser")
        .is_clean()
        .ok(Trial, "queue `batch` as `griduser` ran")
        .ok(Trial, "queue `short` as `griduser` ran");
}

#[test]
fn two_servers_in_one_directory_have_a_store_each() {
    let grid = Grid::empty();
    let options = format!("--personal --dir both --certificate {}", certify(&grid, "host"));
    let state_of = |role: &str, more: &str| {
        grid.user.sh(&format!("downbeat init {role} {options} {more}")).exits(0);
        grid.user.read(&format!("both/{role}.toml")).parse::<Table>().unwrap()["state"].clone()
    };
    assert_ne!(state_of("broker", ""), state_of("gatekeeper", "--name north --adapter fork"));
}
