//! The unmodified Globus commands, against a gatekeeper and against real GRAM5.

use std::fs::{self, File, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use downbeat_schemas::{Moment, Span};
use tempfile::TempDir;

use crate::harness::systems::SLURM;
use crate::harness::{Cluster, Grid, Site, eventually, side_by_side};

const PAGE: &str = include_str!("../../../docs/gram.md");

/// `$R` is the resource, and `$PWD` is empty but for `run.sh`, and open to the job's account.
const HELPERS: &str = r#"
printf '#!/bin/sh\necho staged "$@"\n' > run.sh; chmod +x run.sh
run() { globusrun -r "$R" "$@"; }
ended() { until [ "$(globus-job-status "$J")" = DONE ]; do sleep 0.2; done; }
sleeper() {
    J=$(globus-job-submit "$R" /bin/sh -c "seq 3; echo oh >&2; touch $PWD/up; exec sleep 80")
    until [ -e up ] && [ "$(globus-job-status "$J")" = ACTIVE ]; do sleep 0.2; done
}
"#;

/// Each script, its exit status, and some of what it prints. All of that is compared.
#[rustfmt::skip]
const SAME: &[(&str, i32, &str)] = &[
    ("run -a", 0, "test successful"),
    ("globusrun -a -r ${R%/*}", 0, "test successful"),
    ("globusrun -a -r ${R%/*}/nonesuch", 1, "failed to find the requested service"),
    ("globusrun -r ${R%/*}/nonesuch '&(executable=/bin/true)'", 93, "error code 93"),
    ("run '&(executable=/bin/false)'", 0, "ACTIVE\nGLOBUS_GRAM_PROTOCOL_JOB_STATE_DONE"),
    ("run '&(executable=/bin/true)(two_phase=60)'", 0, "STATE_DONE"),
    ("run -d '&(executable=/bin/true)'", 0, "Dryrun successful"),
    ("run -o '&(executable=/bin/sh)(arguments=-c \"echo a; echo b >&2; exit 3\")'", 0, "a\n"),
    ("run -o '&(executable=/bin/echo)(arguments=\"a  b\" \"\" \"$x\\ é\")(count=2)'", 0, "a  b  $x\\ é"),
    ("run -o '&(executable=/usr/bin/seq)(arguments=400000)' | cksum", 0, " 2688895"),
    ("run -o '&(executable=/usr/bin/printenv)(arguments=A)(environment=(A \"1 2\"))'", 0, "1 2"),
    ("run -o '&(executable=/bin/sh)(arguments=-c \"grid-proxy-info -type\")'", 0, "limited proxy"),
    ("run -D -o '&(executable=/bin/sh)(arguments=-c \"grid-proxy-info -type\")'", 0, "impersonation"),
    ("run -D -o \"&(executable=/usr/bin/globus-job-run)(arguments='$R' /bin/echo nested)
                  (environment=(GLOBUS_HOSTNAME localhost))\"", 0, "nested"),
    ("run -s '&(executable=$(GLOBUSRUN_GASS_URL)'$PWD'/run.sh)(arguments=x)'", 0, "staged x"),
    ("run -s '&(executable=/bin/cat)(stdin=$(GLOBUSRUN_GASS_URL)'$PWD'/run.sh)'", 0, "#!/bin/sh"),
    ("seq 300000 > big; G='$(GLOBUSRUN_GASS_URL)'$PWD
      run -w \"&(executable=/bin/cp)(directory=$PWD)(arguments=a b)(file_stage_in=($G/big a))
               (file_stage_out=(b $G/back))\"; cmp big back && echo same", 0, "same"),
    ("run -w '&(executable=/bin/true)(stdout=$(GLOBUSRUN_GASS_URL)'$PWD'/log)' && wc -c log", 0, "0 log"),
    ("run -q \"&(executable=/bin/pwd)(directory=/usr)(stdout=$PWD/log)\"; cat log", 0, "/usr"),
    ("run '&(executable=/nonesuch)'", 5, "does not exist"),
    ("run '&(executable=true)'", 5, "does not exist"),
    ("run '&(executable=/etc/passwd)'", 72, "do not allow execution"),
    ("run '&(executable=/bin/true)(directory=/nonesuch)'", 4, "error code 4"),
    ("run '&(executable=/bin/true)(stdin=/nonesuch)'", 11, "error code 11"),
    ("run '&(executable=/bin/true)(stdout=/nonesuch/log)'", 73, "error code 73"),
    ("run '&(executable=/bin/true)(colour=red)'", 1, "\"colour\""),
    ("run '&(executable=/bin/true)(username=nobody)'", 7, "error code 7"),
    ("run '&(executable=/bin/true)(count=x)'", 14, "error code 14"),
    ("run '&(executable=$(NONESUCH))'", 39, "error code 39"),
    ("run '&(count=1)'", 81, "error code 81"),
    ("run -b '&(executable=/nonesuch)'", 5, "CONTACT"),
    ("run -b '&(executable=/bin/sleep)(arguments=5)(two_phase=60)'", 110, "CONTACT"),
    ("run -b '&(executable=/bin/sleep)(arguments=80)' > said; J=$(grep https said)
      until [ $(globusrun -status $J) = ACTIVE ]; do sleep 0.2; done; grep -v _STATE_ said
      globusrun -y $J && globusrun -k $J && ended; globusrun -status $J", 0, "CONTACT\nDONE"),
    ("sleeper; globusrun -k $J; ended; while globusrun -k $J; do sleep 0.2; done; globusrun -k $J", 156, "Error canceling"),
    ("globus-job-run $R -np 2 -env A=b /usr/bin/printenv A", 0, "b\nb\n"),
    ("globus-job-run $R -stdin -s run.sh -s run.sh y", 0, "staged y"),
    ("globus-job-run $R /nonesuch", 5, "does not exist"),
    ("sleeper; globus-job-status $J; for o in -out -err '-t 1'; do globus-job-get-output -r $R $o $J; done
      globus-job-cancel -f $J", 0, "ACTIVE\n1\n2\n3\noh\n3\n\nJob canceled."),
    ("J=$(globus-job-submit $R /bin/echo hi); ended; globus-job-get-output -r $R $J
      globus-job-clean -f -r $R $J; globus-job-get-output -r $R $J", 1, "hi\n\nCleanup successful."),
    ("sleeper; globus-job-clean -q -r $R $J; ended; globus-job-clean -q -r $R $J", 1, "Could not clean"),
];

/// Each script, GRAM5's exit status and ours, and the words of the manual that own up to it.
#[rustfmt::skip]
const DIFFERENT: &[(&str, i32, i32, &str)] = &[
    ("run -j", 0, 0, "| `globusrun -j` |"),
    ("run '&(executable=/bin/true)(job_type=x)'", 19, 19, "| The words of an error |"),
    ("run '&(executable=/bin/true)(count>1)'", 48, 48, "| The words of an error |"),
    ("run -s '&(executable=$(GLOBUSRUN_GASS_URL)/nonesuch)'", 43, 43, "| The words of an error |"),
    ("run '&(executable=/bin/true)(queue=nonesuch)'", 0, 37, "| A queue that does not exist"),
    ("run '&(executable=/bin/true)(count=17)'", 0, 17, "| More processes than"),
    ("run '&(executable=/bin/true)(max_time=x)'", 0, 13, "| A bad value"),
    ("run '&(executable=/bin/true)(loglevel=ERROR)'", 0, 1, "`loglevel`"),
];

#[derive(Debug, PartialEq, Eq)]
struct Said {
    status: i32,
    stdout: String,
    stderr: String,
}

/// A user of the Globus commands, with the `export` lines that lead to one server.
struct Toolkit(String);

struct Running(Child, TempDir);

impl Toolkit {
    fn at(grid: &Grid, resource: &str) -> Self {
        let (proxy, trust) = (&grid.user.proxy_file, &grid.user.trust_directory);
        Self(format!("export X509_USER_PROXY={proxy:?} X509_CERT_DIR={trust:?} R='{resource}'"))
    }

    fn start(&self, script: &str) -> Running {
        let home = open_directory();
        let file = |name| File::create(home.path().join(name)).unwrap();
        let mut bash = Command::new("timeout");
        bash.args(["150", "bash", "-c", &format!("{}\n{HELPERS}\n{script}", self.0)]).env_clear();
        bash.env("PATH", "/usr/bin:/bin").env("GLOBUS_HOSTNAME", "localhost");
        bash.env("HOME", home.path()).current_dir(&home).stdin(Stdio::null());
        Running(bash.stdout(file(".stdout")).stderr(file(".stderr")).spawn().unwrap(), home)
    }

    fn run(&self, script: &str) -> Said {
        self.start(script).finish()
    }
}

impl Running {
    /// Contacts all differ, and whether a job is ever pending depends on the machine's load.
    fn printed(&self, file: &str) -> String {
        let text = fs::read_to_string(self.1.path().join(file)).unwrap();
        let lines = text.lines().filter(|line| !line.ends_with("STATE_PENDING"));
        let masked = |line: &str| match line.split_once("https://") {
            Some((before, _)) => format!("{before}CONTACT\n"),
            None => format!("{line}\n"),
        };
        lines.map(masked).collect()
    }

    fn finish(mut self) -> Said {
        let status = self.0.wait().unwrap().code().unwrap();
        Said { status, stdout: self.printed(".stdout"), stderr: self.printed(".stderr") }
    }
}

fn open_directory() -> TempDir {
    let directory = TempDir::new().unwrap();
    fs::set_permissions(&directory, Permissions::from_mode(0o777)).unwrap();
    directory
}

struct Gram5 {
    directory: TempDir,
    port: u16,
}

impl Gram5 {
    fn start() -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let gram5 = Self { directory: open_directory(), port };
        fs::set_permissions(&gram5.directory, Permissions::from_mode(0o755)).unwrap();
        assert!(gram5.script("start").status().unwrap().success());
        gram5
    }

    fn script(&self, action: &str) -> Command {
        let checkout = Path::new(env!("CARGO_MANIFEST_DIR"));
        let mut script = Command::new(checkout.join("bench/peers/gram5.sh"));
        script.env("PEER_DIR", self.directory.path()).env("PEER_PORT", self.port.to_string());
        script.arg(action);
        script
    }

    fn toolkit(&self) -> Toolkit {
        let exports = String::from_utf8(self.script("env").output().unwrap().stdout).unwrap();
        Toolkit(exports + "R=$GRAM5_CONTACT")
    }
}

impl Drop for Gram5 {
    fn drop(&mut self) {
        let _ = self.script("stop").status();
    }
}

/// As `grid.json` gives it.
fn demo_resource(grid: &Grid) -> String {
    grid.roster()["sites"]["north"]["gram"].as_str().unwrap().into()
}

#[test]
#[ignore = "needs root and Debian's GRAM5"]
fn real_gram5_and_a_gatekeeper_answer_the_stock_clients_alike() {
    let (gram5, grid) = (Gram5::start(), Grid::demo("grid", &["--site=north=fork:16"]));
    // The clients would otherwise listen on every address.
    let shim = format!("\nexport LD_PRELOAD={:?}", gram5.directory.path().join("loopback.so"));
    let toolkits = [gram5.toolkit(), Toolkit::at(&grid, &demo_resource(&grid))];
    let [theirs, ours] = toolkits.map(|Toolkit(exports)| Toolkit(exports + &shim));
    // GRAM5's first job starts its job manager, and several at once would race to.
    theirs.run("run '&(executable=/bin/true)'");
    let both = &|script: &str| [theirs.start(script), ours.start(script)].map(Running::finish);
    side_by_side(SAME.chunks(SAME.len().div_ceil(4)).map(|cases| {
        ("the same", move || {
            for &(script, status, words) in cases {
                let [theirs, ours] = both(script);
                assert_eq!(ours, theirs, "{script}");
                assert_eq!(ours.status, status, "{ours:?}");
                assert!(format!("{}{}", ours.stdout, ours.stderr).contains(words), "{ours:?}");
            }
        })
    }));
    for &(script, their_status, our_status, admission) in DIFFERENT {
        let [theirs, ours] = both(script);
        assert_eq!((theirs.status, ours.status), (their_status, our_status), "{script}: {ours:?}");
        assert!(ours != theirs && PAGE.contains(admission), "{script}");
    }
}

#[test]
#[ignore = "needs the Globus clients"]
fn real_gram_clients_run_the_manuals_example() {
    let grid = Grid::demo("grid", &["--site=north=fork:2"]);
    let example = crate::manual::blocks(PAGE, "sh")[0];
    let said = Toolkit::at(&grid, &demo_resource(&grid)).run(&format!("set -e\n{example}"));
    assert!(said.status == 0 && said.stdout.contains("hello\nhello\n"), "{said:?}");
    assert!(said.stdout.contains("later\n"), "{said:?}");
    grid.becomes_idle();
}

/// One client waits, and another comes back later, while the gatekeeper is killed and started.
fn across_a_restart(grid: &mut Grid, adapter: &str) {
    let (now, day) = (Moment::now(), Span::from_hours(24));
    let own = grid.authority.issue_rsa_user(&Grid::subject("User"), now - day, now + day).unwrap();
    own.make_proxy(day).unwrap().save(&grid.user.proxy_file).unwrap();
    let (port, subject) = (grid["north"].url.port, Grid::subject("north"));
    let toolkit = Toolkit::at(grid, &format!("127.0.0.1:{port}/jobmanager-{adapter}:{subject}"));
    let (gate, ran) = (grid.gate(), grid.trace());
    let job = grid.user.home.with_file_name("job.sh");
    let check = "grid-proxy-info -identity";
    fs::write(&job, format!("{}; {}; {check}", ran.note("ran"), gate.wait())).unwrap();
    let rsl = format!("&(executable=/bin/sh)(arguments={job:?})(max_time=3)(two_phase=60)");
    let waiting = toolkit.start(&format!("run -o '{rsl}'"));
    let contact = grid.user.home.join("contact");
    toolkit.run(&format!("globus-job-submit $R -m 3 /bin/sh {job:?} > {contact:?}"));
    ran.reaches(2);
    grid.restart("north");
    let later = |script: &str| toolkit.run(&format!("J=$(cat {contact:?}); {script}")).stdout;
    eventually("it is active", || later("globusrun -y $J && globus-job-status $J") == "ACTIVE\n");
    gate.open();
    let stdout = format!("{}\n", Grid::subject("User"));
    assert_eq!(
        later("ended; globus-job-get-output -r $R $J && globus-job-clean -q -r $R $J"),
        stdout
    );
    assert_eq!(waiting.finish(), Said { status: 0, stdout, stderr: String::new() });
    assert_eq!(ran.lines().len(), 2);
}

#[test]
#[ignore = "needs the Globus clients"]
fn real_gram_clients_outlast_a_restart() {
    let mut grid = Grid::of([Site::fork("north", 2)]);
    across_a_restart(&mut grid, "fork");
    grid.becomes_idle();
}

#[test]
#[ignore = "needs the Globus clients and Slurm"]
fn real_slurm_runs_gram_jobs_across_a_restart() {
    let cluster = Cluster::new(SLURM);
    let mut grid = Cluster::grid(&[&cluster], [cluster.site("north", "").with("gram = true")]);
    across_a_restart(&mut grid, "slurm");
    cluster.becomes_empty();
}
