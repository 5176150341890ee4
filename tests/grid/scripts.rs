//! Other systems' batch scripts, at sites of any kind.

use std::collections::BTreeSet;

use crate::harness::systems::{OAR, SLURM};
use crate::harness::{Cluster, Grid, Job, Site, User, assert_says};
use crate::manual::blocks;

const PAGE: &str = include_str!("../../docs/scripts.md");

fn submit(user: &User, script: &str) -> Job {
    user.save("job", script);
    user.job(user.downbeat(&["submit", "job"]).text().trim())
}

fn logs_of(user: &User, script: &str) -> String {
    let job = submit(user, script);
    job.succeeds();
    job.logs().replace(&job.id, "ID")
}

fn one_site() -> Grid {
    Grid::of([Site::fork("north", 4)])
}

#[test]
fn a_folder_goes_out_and_results_come_back_as_in_the_manual() {
    let grid = one_site();
    let user = &grid.user;
    user.save("words.pbs", blocks(PAGE, "bash")[0].replace('\n', "\r\n"));
    user.save("data/a.txt", "one two three");
    assert_eq!(
        user.sh(blocks(PAGE, "sh")[0]).text().split_once('\n').unwrap().1,
        "3\ncounting on 2 cores\n"
    );
    assert!(user.sh(blocks(PAGE, "sh")[1]).text().starts_with("2\n"));
    assert_eq!(user.read("words.log"), "counting on 4 cores\n");

    user.save("words.yaml", user.downbeat(&["convert", "words.pbs"]).text());
    let full = |file| user.downbeat(&["check", "--json", file]).json();
    assert_eq!(full("words.yaml"), full("words.pbs"));
}

#[test]
fn each_task_of_the_manuals_array_has_its_index_and_its_log() {
    let grid = one_site();
    grid.user.save("jobs/sizes.sh", blocks(PAGE, "bash")[1]);
    grid.user.save("jobs/data/a", "a");
    grid.user.downbeat(&["submit", "--wait", "jobs/sizes.sh"]).exits(0);
    for task in 1..=3 {
        assert_eq!(grid.user.read(&format!("logs/task-{task}.txt")), format!("task {task} of 3\n"));
        assert!(grid.user.read(&format!("size-{task}")).ends_with("data\n"));
    }
}

#[test]
fn only_what_is_named_or_asked_for_is_sent() {
    let grid = one_site();
    let user = &grid.user;
    for name in ["named", "asked/for", "private"] {
        user.save(name, "");
    }
    user.save("elsewhere/job.sh", "cd $(dirname $0); test -e named && find * -type f | sort");
    user.downbeat(&["submit", "--wait", "--input", "asked/f*", "elsewhere/job.sh"]).exits(0);
    assert_eq!(user.downbeat(&["logs", "last"]).text(), "asked/for\nnamed\n");
}

#[test]
fn each_dialect_has_its_variables() {
    let grid = one_site();
    for (directives, folder, words) in [
        (
            "#PBS -N x -l nodes=1:ppn=3",
            "PBS_O_WORKDIR",
            "$PBS_JOBID $PBS_JOBNAME $(wc -l <$PBS_NODEFILE)",
        ),
        (
            "#SBATCH -J x -c3",
            "SLURM_SUBMIT_DIR",
            "$SLURM_JOBID $SLURM_JOB_NAME $(srun -u printenv SLURM_CPUS_PER_TASK)",
        ),
        ("#BSUB -J x -n 3", "LS_SUBCWD", "$LSB_JOBID $LSB_JOBNAME ${LSB_MCPU_HOSTS#* }"),
        (
            "#OAR -n x\n#OAR -l /core=3",
            "OAR_WORKDIR",
            "$OAR_JOB_ID $OAR_JOB_NAME $(wc -l <$OAR_NODEFILE)",
        ),
        ("#$ -N x -pe smp 3", "SGE_O_WORKDIR", "$JOB_ID $JOB_NAME $(cut -d' ' -f2 $PE_HOSTFILE)"),
    ] {
        let script =
            format!("#!/bin/sh -eu\n{directives}\ntest \"${folder}\" = \"$PWD\"\necho {words}");
        assert_eq!(logs_of(&grid.user, &script), "ID x 3\n", "{script}");
    }
}

#[test]
fn a_script_keeps_its_interpreter_its_text_and_its_status() {
    let grid = one_site();
    let script = "#!/usr/bin/awk -f\n#$ -N '$(a) \"b' -o '`c`; d'\nBEGIN { print ENVIRON[\"JOB_NAME\"]; exit 3 }";
    let job = submit(&grid.user, script);
    assert_eq!(job.fails(&[]).exit_code, Some(3));
    assert_eq!(job.logs(), "$(a) \"b\n");
    job.command(&["get", "--to", "got"]).exits(0);
    assert_eq!(grid.user.read("got/`c`; d"), "$(a) \"b\n");
}

#[test]
fn a_signal_is_the_scripts_to_handle() {
    let grid = one_site();
    let (ran, gate) = (grid.trace(), grid.gate());
    let script =
        format!("#!/bin/sh\ntrap 'echo saved; exit 0' USR1\n{}\n{}", ran.note("up"), gate.wait());
    let job = submit(&grid.user, &script);
    ran.reaches(1);
    job.reaches(downbeat_schemas::JobState::Running);
    job.command(&["signal", "USR1"]).exits(0);
    job.succeeds();
    assert_eq!(job.logs(), "saved\n");
}

#[test]
fn what_is_not_honoured_is_named_with_its_line() {
    let grid = one_site();
    grid.user.save("job", "#!/bin/sh\n#PBS -q workq\n#PBS -p 7\ntrue");
    let submitted = grid.user.downbeat(&["submit", "--wait", "job"]);
    submitted.exits(0);
    assert_says(submitted.stderr(), "job:3: `#PBS -p 7` is not honoured");
    assert_says(submitted.stderr(), "the queue `workq` is not honoured");
    grid.user.downbeat(&["resubmit", "--wait", "last", "job"]).exits(0);
    let waiting = grid.user.submit(serde_json::json!({"command": "false", "start_after": "+1h"}));
    grid.user.downbeat(&["modify", &waiting.id, "job"]).exits(0);
    waiting.succeeds();
    grid.user.save("job", "#!/bin/sh\n#SBATCH -n 4 --gpus=1\ntrue");
    grid.user.downbeat(&["submit", "-n", "8", "job"]).is_refused("submit it with -l");
    grid.user.save("job", "#!/bin/sh\n#SBATCH -d afterok:1\ntrue");
    grid.user.downbeat(&["submit", "job"]).is_refused("job:2:1: `#SBATCH -d afterok:1`");
    submit(&grid.user, "#!/bin/sh\n#SBATCH -n 2\nsrun true").fails(&[]);
}

#[test]
fn the_shell_completes_commands_and_options() {
    let script = "source <(downbeat completions bash); COMP_WORDS=(downbeat submit --wai); COMP_CWORD=2; \
                  _downbeat downbeat --wai submit; echo $COMPREPLY";
    assert_eq!(Grid::empty().user.sh(&format!("bash -c '{script}'")).text(), "--wait\n");
}

/// Runs `script` beside a file that it copies, and gives the lines of its output file.
fn on_real(cluster: &Cluster, script: &str) -> Vec<String> {
    let grid = Cluster::grid(&[cluster], [cluster.site("north", "")]);
    grid.user.save("job.sh", format!("#!/bin/bash -eu\n{script}\ncp in.dat out.dat\n"));
    grid.user.save("in.dat", "data");
    grid.user.downbeat(&["submit", "--wait", "job.sh"]).exits(0);
    assert_eq!(grid.user.read("out.dat"), "data");
    grid.user.read("log").lines().map(Into::into).collect()
}

#[track_caller]
fn assert_two_on_each_of_two_nodes(hosts: &[String]) {
    assert_eq!((hosts.len(), BTreeSet::from_iter(hosts).len()), (4, 2), "{hosts:?}");
}

#[test]
#[ignore = "needs Slurm"]
fn real_slurm_runs_a_pbs_script() {
    let script = "#PBS -q workq -l nodes=2:ppn=2,walltime=2:00 -o log\n\
                  cd \"$PBS_O_WORKDIR\"; test $SLURM_JOB_NUM_NODES = $PBS_NUM_NODES; cat $PBS_NODEFILE";
    assert_two_on_each_of_two_nodes(&on_real(&Cluster::new(SLURM), script));
}

#[test]
#[ignore = "needs Slurm"]
fn real_slurm_keeps_its_own_srun() {
    let script =
        "#SBATCH -N2 -n4 -t2 -o log\ncd \"$SLURM_SUBMIT_DIR\"; srun printenv SLURMD_NODENAME";
    assert_two_on_each_of_two_nodes(&on_real(&Cluster::new(SLURM), script));
}

#[test]
#[ignore = "needs OAR"]
fn real_oar_runs_a_slurm_script() {
    let script = "#SBATCH --nodes=2 --ntasks-per-node=2 --time=2:00 --output=log\ncd \"$SLURM_SUBMIT_DIR\"\n\
                  test $SLURM_NTASKS = 4; test $SLURM_JOB_NODELIST = $(uniq $OAR_NODEFILE | paste -sd,)\n\
                  cat $OAR_NODEFILE";
    assert_two_on_each_of_two_nodes(&on_real(&Cluster::new(OAR), script));
}

#[test]
fn two_streams_that_end_up_in_one_file_are_both_kept() {
    let grid = one_site();
    for (out, err) in [("log", "log"), ("./log", "log"), ("/old/out/log", "/old/err/log")] {
        let directives = format!("#SBATCH -o {out} -e {err}\n#DOWNBEAT --output made");
        let job = submit(&grid.user, &format!("{directives}\necho one; echo two >&2; touch made"));
        job.succeeds();
        assert_eq!(
            grid.user.downbeat(&["cat", &job.id, "log"]).text(),
            "one\ntwo\n",
            "{directives}"
        );
        assert_eq!(job.logs(), "one\ntwo\n");
    }
}
