//! One MPI world across sites: with a shell script for a rank, and with real MPICH.
//!
//! A test with `real_mpi` in its name needs the `mpicc` that `.ci/mpich.sh` installs, on `PATH` or
//! named by `MPICC`.

use std::fs;
use std::process::Command;

use downbeat_schemas::agent::journal_path;
use serde_json::{Value, json};

use crate::harness::{BROKER, Grid, Job, Network, Site, assert_says, eventually};

const SITES: [&str; 3] = ["north", "south", "west"];
const ALLREDUCE: &str = include_str!("../../examples/mpi/allreduce.c");
/// With `FAIL` as the last rank's last deed, while the others wait for it and ignore `TERM`.
const FAILING: &str = "#include <mpi.h>
#include <signal.h>
int main(void) {
    int rank, size;
    signal(SIGTERM, SIG_IGN);
    MPI_Init(0, 0);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == size - 1) { FAIL; }
    MPI_Recv(&rank, 1, MPI_INT, size - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}";

/// `ask` leaves the last value of the reply in `$said`.
const INIT: &str = r#"ask() { echo "cmd=$*" >&$PMI_FD; read -r said <&$PMI_FD; said=${said##*=}; }
ask init pmi_version=1 pmi_subversion=1"#;
/// Twice, each rank tells the one before it where it is.
const RING: &str = r#"for round in 1 2; do
    ask put key=$round-$PMI_RANK value=$DOWNBEAT_SITE; ask barrier_in
    ask get key=$round-$(((PMI_RANK + 1) % PMI_SIZE)); next=$said
done
ask get key=PMI_process_mapping; mapping=$said
ask get_appnum; echo "$PMI_RANK/$PMI_SIZE $said $next $mapping"; ask finalize"#;

/// Five ranks, laid out as in the example.
fn world(command: &str) -> Value {
    let subjobs = SITES.iter().zip([2, 1, 2]).map(|(site, n)| json!({"site": site, "count": n}));
    json!({"mpi": true, "walltime": "5m", "command": command, "subjobs": Vec::from_iter(subjobs)})
}

fn sorted_lines(job: &Job) -> Vec<String> {
    let mut lines: Vec<String> = job.logs().lines().map(Into::into).collect();
    lines.sort();
    lines
}

fn ring_of_five() -> Vec<String> {
    let places = ["0/5 0 north", "1/5 0 south", "2/5 1 west", "3/5 2 west", "4/5 2 north"];
    places.map(|place| format!("{place} (vector,(0,1,2),(1,1,1),(2,1,2))")).into()
}

/// Holds `west` back until the other sites wait at their first fence, and then restarts servers.
fn run_through_restarts(grid: &mut Grid, command: &str, env: Value) -> Job {
    let gate = grid.gate();
    let mut job = world(&format!("[ $DOWNBEAT_SITE != west ] || {}\n{command}", gate.wait()));
    job["env"] = env;
    let job = grid.user.submit(job);
    eventually("two sites wait at a fence", || {
        let journal = |it| fs::read_to_string(journal_path(it, 0)).unwrap_or_default();
        let directories = grid.job_directories();
        directories.iter().filter(|it| journal(it).contains("{\"fence\"")).count() == 2
    });
    grid.restart("south");
    grid.kill("north");
    grid.kill(BROKER);
    gate.open();
    grid.start(BROKER);
    grid.start("north");
    assert_eq!(job.succeeds().attempt, 1);
    job
}

#[test]
fn ranks_exchange_values_across_sites_without_a_part_outside_the_barrier() {
    let grid = Grid::compass(3);
    let mut job = world(&format!("{INIT}\n{RING}"));
    let outsider = "echo outside $DOWNBEAT_RANK ${PMI_FD-none} ${RANK-none}";
    let outsider = json!({"site": "south", "barrier": "outside", "command": outsider});
    job["subjobs"].as_array_mut().unwrap().push(outsider);
    let job = grid.user.submit(job);
    job.succeeds();
    assert_eq!(sorted_lines(&job), [ring_of_five(), vec!["outside 5 none none".into()]].concat());
    grid.becomes_idle();
}

#[test]
fn a_fence_outlasts_its_servers() {
    let mut grid = Grid::compass(2);
    let job = run_through_restarts(&mut grid, &format!("{INIT}\n{RING}"), json!({}));
    assert_eq!(sorted_lines(&job), ring_of_five());
}

#[test]
fn one_rank_s_failure_ends_all_even_if_they_ignore_term() {
    let grid = Grid::compass(2);
    for (deed, code, reason, note) in [
        ("ask abort exitcode=7", 7, "rank 4 exited with code 7", "rank 4 called MPI_Abort"),
        ("exit 0", 1, "rank 4 exited with code 1", "without calling MPI_Finalize"),
        ("kill -SEGV $$", 139, "rank 4 was killed by signal 11", ""),
        ("kill -KILL $$", 137, "rank 4 was killed by signal 9", ""),
        ("ask finalize; exit 0", 1, "rank 4 ended while other MPI ranks wait", ""),
        ("ask hello", 1, "rank 4 wrote \"cmd=hello\" to PMI_FD", ""),
    ] {
        let pids = grid.trace();
        let job = grid.user.submit(world(&format!(
            "trap '' TERM; ulimit -c 0; {}\n{INIT}\nask barrier_in\n\
             if [ $PMI_RANK = 4 ]; then {deed}; fi; ask barrier_in",
            pids.note("$$")
        )));
        assert_eq!(job.fails(&["west", reason]).exit_code, Some(code));
        assert_says(job.command(&["logs", "--stderr"]).text(), note);
        assert_eq!((pids.lines().len(), pids.living()), (5, vec![]));
    }
    grid.becomes_idle();
}

#[test]
fn a_site_that_runs_no_mpi_program_does_not_leave_the_others_waiting() {
    let grid = Grid::compass(2);
    let job = world(&format!("[ $DOWNBEAT_SITE != south ] || exit 0\n{INIT}\n{RING}"));
    grid.user.submit(job).fails(&["south ended while other MPI ranks wait"]);
    grid.becomes_idle();
}

#[test]
fn a_program_that_needs_open_mpi_is_refused_before_it_runs_as_many_worlds_of_one() {
    let grid = Grid::compass(2);
    grid.user.sh(r"cp /bin/true model; printf '\0libmpi.so.40\0' >> model").exits(0);
    let model = grid.user.home.join("model").display().to_string();
    grid.user.submit(world(&model)).fails(&["model is built with Open MPI"]);
    grid.user.submit(json!({"command": [model]})).succeeds();

    // One that is not seen is told to use a component that does not exist.
    let script = grid.user.submit(world("echo $OMPI_MCA_pml"));
    script.succeeds();
    assert_says(script.logs(), "cannot_join_open_mpi");
}

#[test]
fn every_parallel_job_learns_its_world() {
    let grid = Grid::compass(2);
    let mut job = world(
        "echo $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $GROUP_RANK $NODE_RANK \
         ${PMI_FD-none} $(cat $DOWNBEAT_HOSTFILE)",
    );
    job["mpi"] = false.into();
    job["subjobs"][1]["env"] = json!({"NODE_RANK": "mine"});
    let job = grid.user.submit(job);
    job.succeeds();
    let places = ["0/5 0/2 0 0", "1/5 1/2 0 0", "2/5 0/1 1 mine", "3/5 0/2 2 2", "4/5 1/2 2 2"];
    let rest = "none 127.0.0.1:2 127.0.0.1:1 127.0.0.1:2";
    assert_eq!(sorted_lines(&job), places.map(|place| format!("{place} {rest}")));
}

/// Builds `allreduce` in the user's home, and gives its path.
fn compile(grid: &Grid, source: &str) -> String {
    let mpicc = || Command::new(std::env::var_os("MPICC").unwrap_or("mpicc".into()));
    let shown = mpicc().arg("-show").output().expect("this needs MPICH").stdout;
    let shown = String::from_utf8(shown).unwrap();
    // conda-forge's wrapper names a compiler that it does not bring, and sets no run path.
    let libraries = shown.split_whitespace().find_map(|it| it.strip_prefix("-L")).unwrap();
    let program = grid.user.home.join("allreduce");
    fs::write(program.with_extension("c"), source).unwrap();
    let mut build = mpicc();
    build.env("MPICH_CC", "cc").env("LD_RUN_PATH", libraries).arg("-o").arg(&program);
    assert!(build.arg(program.with_extension("c")).status().unwrap().success());
    program.to_str().unwrap().into()
}

/// Left to itself, UCX sees that the hosts share a kernel, and goes round the network.
fn over_tcp() -> Value {
    json!({"UCX_TLS": "tcp,self"})
}

/// For ranks that have these numbers of ranks on their nodes.
#[track_caller]
fn assert_summed(job: &Job, neighbours: [u32; 5]) {
    let line = |(rank, n)| format!("rank {rank} of 5, {n} on its node: sum 10, 0 wrong");
    assert_eq!(sorted_lines(job), Vec::from_iter((0..).zip(neighbours).map(line)));
}

#[test]
#[ignore = "needs MPICH and root"]
fn real_mpi_sums_over_the_network_between_three_sites() {
    let (network, grid) = Network::compass(2);
    compile(&grid, ALLREDUCE);
    let example = include_str!("../../examples/mpi/allreduce.yaml");
    let shown = include_str!("../../docs/mpi.md").split("```").nth(1).unwrap();
    assert!(example.ends_with(shown.strip_prefix("yaml").unwrap()), "the manual shows another job");
    let example = example.replace('~', grid.user.home.to_str().unwrap());
    grid.user.save("job.yaml", format!("{example}env: {}\n", over_tcp()));
    let before = SITES.map(|site| network.received(site));
    let submitted = grid.user.downbeat(&["submit", "--json", "job.yaml"]).json();
    let job = grid.user.job(submitted["id"].as_str().unwrap());
    job.succeeds();
    assert_summed(&job, [2, 2, 1, 2, 2]);
    for (site, before) in SITES.into_iter().zip(before) {
        let received = network.received(site) - before;
        println!("{site} received {received} bytes");
        assert!(received >= 8 << 20);
    }
    grid.becomes_idle();
}

#[test]
#[ignore = "needs MPICH and root"]
fn real_mpi_ends_everywhere_when_a_rank_crashes_or_aborts() {
    let (_network, grid) = Network::compass(2);
    for (deed, code) in [("raise(SIGSEGV)", 139), ("MPI_Abort(MPI_COMM_WORLD, 7)", 7)] {
        let (program, pids) = (compile(&grid, &FAILING.replace("FAIL", deed)), grid.trace());
        let mut job = world(&format!("ulimit -c 0; {}; exec {program}", pids.note("$$")));
        job["env"] = over_tcp();
        assert_eq!(grid.user.submit(job).fails(&["west", "rank 4"]).exit_code, Some(code));
        assert_eq!((pids.lines().len(), pids.living()), (5, vec![]));
    }
    grid.becomes_idle();
}

#[test]
#[ignore = "needs MPICH and root"]
fn real_mpi_starts_up_through_restarts_of_its_servers() {
    let (_network, mut grid) = Network::compass(2);
    let program = compile(&grid, ALLREDUCE);
    assert_summed(&run_through_restarts(&mut grid, &program, over_tcp()), [2, 2, 1, 2, 2]);
}

#[test]
#[ignore = "needs MPICH, Slurm and root"]
fn real_mpi_takes_in_two_nodes_of_slurm() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/.ci/batch/slurm.sh");
    let export = String::from_utf8(Command::new(script).arg("env").output().unwrap().stdout);
    let (_, file) = export.as_ref().unwrap().trim().split_once('=').unwrap();
    let slurm = format!("adapter = 'slurm'\nenvironment = {{SLURM_CONF = '{file}'}}");
    let grid = Grid::of([Site::fork("north", 1), Site::new("west", &slurm)]);
    let mut job = world(&compile(&grid, ALLREDUCE));
    job["env"] = over_tcp();
    job["subjobs"] = json!([{"site": "north"}, {"site": "west", "count": 4, "nodes": 2}]);
    let job = grid.user.submit(job);
    let nodes = &job.succeeds().subjobs[1].nodes;
    assert!(nodes.len() == 2 && nodes[0] != nodes[1], "{nodes:?}");
    assert_summed(&job, [1, 2, 2, 2, 2]);
}
