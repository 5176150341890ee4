use downbeat_schemas::files::Location;
use downbeat_schemas::jobfile::{Draft, Problem, Profile};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

fn read(script: &str) -> Result<Draft, Problem> {
    let folder = [".env", "a b.txt", "bin", "data", "in_1.dat", "notes.txt", "sim", "x.csv"];
    let submission = Submission {
        file_name: "job.sh".into(),
        clock: Clock::utc("2030-06-15T12:00:00Z".parse().unwrap()),
        environment: [("MINE".into(), "own".into())].into(),
        folder: folder.map(|name| InputFile::new(Location::Local(name.into()))).into(),
        resources: Resources::default(),
        inputs: vec![],
        outputs: vec![],
    };
    draft(script, &submission, &Profile::default())
}

/// The job that `directives` make has these fields, at its top or in its subjob.
#[track_caller]
fn gives(directives: &str, fields: Value) {
    let draft = read(&format!("#!/bin/sh\n{directives}\ntrue\n")).unwrap();
    assert_eq!(draft.warnings, [], "{directives}");
    let mut description = draft.description;
    description.subjobs[0].env.remove(wrapper::SCRIPT_VARIABLE).unwrap();
    let job = json!(description);
    for (name, value) in fields.as_object().unwrap() {
        assert_eq!(
            job.get(name).unwrap_or(&job["subjobs"][0][name]),
            value,
            "{name} of {directives}"
        );
    }
}

#[test]
fn each_system_reads_a_time_in_its_own_way() {
    for (directive, walltime) in [
        ("#PBS -l walltime=90", "1m30s"),
        ("#PBS -l walltime=1:30", "1m30s"),
        ("#PBS -lwalltime=1:01:30:00", "1d1h30m"),
        ("#SBATCH -t 90", "1h30m"),
        ("#SBATCH -t1:30", "1m30s"),
        ("#SBATCH --time=2-3", "2d3h"),
        ("#SBATCH --tim 2-3:04 # enough", "2d3h4m"),
        ("#BSUB -W 90", "1h30m"),
        ("# BSUB -W 1:30", "1h30m"),
        ("#OAR -l walltime=2", "2h"),
        ("#OAR -l core=1,walltime=1:30", "1h30m"),
        ("#$ -l h_rt=90", "1m30s"),
        ("#$ -l h_rt=100::", "4d4h"),
    ] {
        gives(directive, json!({"walltime": walltime}));
    }
    gives("#PBS -a 0900", json!({"start_after": "2030-06-16T09:00:00Z"}));
    gives("#$ -a 203101020304.05", json!({"start_after": "2031-01-02T03:04:05Z"}));
    gives("#BSUB -b 20:18:00", json!({"start_after": "2030-06-20T18:00:00Z"}));
    gives("#SBATCH --begin=now+2hours", json!({"start_after": "2030-06-15T14:00:00Z"}));
    gives("#SBATCH --begin=2030-07-01", json!({"start_after": "2030-07-01T00:00:00Z"}));
}

#[test]
fn one_request_has_many_spellings() {
    for directives in [
        "#PBS -l nodes=2:ppn=4,mem=8gb",
        "#PBS -l nodes=2:ppn=4 \\\n  -l pmem=128mw",
        "#PBS -l select=2:ncpus=4:mpiprocs=4:mem=4gb",
        "#SBATCH -N 2-4 -n8\n#SBATCH --mem=4096",
        "#SBATCH --nodes=2 --ntasks-per-node=4 --mem-per-cpu=1G",
        "#BSUB -n 8 -R 'span[ptile=4] rusage[mem=1GB]'",
    ] {
        gives(
            directives,
            json!({"count": 8, "cores": 1, "nodes": 2, "memory": "1GiB", "launch": "once"}),
        );
    }
    gives("#OAR -l /nodes=2/core=4", json!({"count": 8, "nodes": 2}));
    gives("#$ -pe smp 4 -l h_vmem=2G", json!({"count": 4, "nodes": 1, "memory": "2GiB"}));
    gives("#PBS -l procs=4,cput=1:00:00", json!({"count": 4, "cpu_time": "15m"}));
}

#[test]
fn tasks_that_share_a_gpu_or_an_index_are_one_process() {
    gives("#SBATCH -N2 -n8 -c2 --gres=gpu:1", json!({"count": 2, "cores": 8, "gpus": 1}));
    gives("#SBATCH -N2 -n4 --gres=gpu:4", json!({"count": 4, "gpus": 2}));
    let array = json!({"range": "1-9:2", "max_running": 3});
    for directives in
        ["#SBATCH -a 1-9:2%3 -n4", "#BSUB -J 'x[1-9:2]%3' -n4", "#$ -t 1-9:2 -tc 3 -pe smp 4"]
    {
        gives(directives, json!({"array": array, "count": 1, "cores": 4}));
    }
    gives("#PBS -t 5", json!({"array": {"range": "5-5"}}));
}

#[test]
fn mail_and_variables_are_honoured() {
    for directives in [
        "#PBS -M a@b.org -m be",
        "#SBATCH --mail-type=BEGIN,END --mail-user=a@b.org",
        "#BSUB -B -N -u a@b.org",
        "#OAR --notify mail:a@b.org",
    ] {
        gives(directives, json!({"mail": {"to": ["a@b.org"], "on": ["start", "end"]}}));
    }
    gives("#PBS -M a@b.org -m n", json!({"mail": null}));
    gives("#PBS -v 'A=x y,MINE'", json!({"env": {"A": "x y", "MINE": "own"}}));
}

#[test]
fn what_is_not_honoured_is_named() {
    for (script, words) in [
        ("#PBS -p 10 -N x", "`#PBS -p 10` is not honoured"),
        ("#PBS -l nodes=1:fast", "`fast` in `#PBS -l nodes=1:fast`"),
        ("#BSUB -M 4000", "own unit"),
        ("#SBATCH --exclusive", "`#SBATCH --exclusive`"),
        ("true\n#SBATCH -n 4", "after the first command"),
        (" #SBATCH -n 4", "only lines that start with `#SBATCH`"),
        ("#sbatch -n 4", "only lines that start with `#SBATCH`"),
        ("#PBS -N x\n#SBATCH -n 4", "first directive is for PBS"),
        ("#PBS -o /home/old/log", "comes back in `log`"),
    ] {
        let draft = read(script).unwrap();
        assert!(
            matches!(&*draft.warnings, [only] if only.message.contains(words)),
            "{:?}",
            draft.warnings
        );
        assert_eq!(draft.description.subjobs[0].count, 1);
    }
    gives("##SBATCH -n 4\n# SBATCH -n 4\n#$Id: x $\n#PBS_O_WORKDIR is unused", json!({"count": 1}));
    gives("true\n#$ -pe mpi 4", json!({"count": 4}));
}

#[test]
fn what_would_change_the_result_is_refused() {
    for (script, words) in [
        ("#PBS -W depend=afterok:12", "workflow"),
        ("#SBATCH --depend=afterok:12", "workflow"),
        ("#BSUB -w 'done(a)'", "workflow"),
        ("#OAR -a 12", "workflow"),
        ("#$ -hold_jid a", "workflow"),
        ("#SBATCH hetjob", "no option"),
        ("#SBATCH –n 4", "typographic dash"),
        ("#SBATCH -J my job", "needs quotes"),
        ("#SBATCH --mem=1,5G", "not a size"),
        ("#PBS -l mem=4 gb", "no space"),
        ("#$ -l h_rt=1:30", "not a duration"),
        ("#SBATCH -N2 -a 1-3", "one node"),
    ] {
        assert!(
            read(script).is_err_and(|it| it.message.contains(words)),
            "{script}: {:?}",
            read(script)
        );
    }
}

#[test]
fn only_files_that_the_script_names_go_along() {
    let script = "# notes.txt\n/usr/bin/env ./sim <\"$PBS_O_WORKDIR\"/data/x in_${N}.dat *.csv 'a b.txt' $A * $B";
    gives(script, json!({"inputs": ["a b.txt", "data", "in_1.dat", "sim", "x.csv"]}));
    gives("echo ${t}a ${t}im $((n*$m)); cat dat$n $f.csv", json!({"inputs": ["data", "x.csv"]}));
    gives("#DOWNBEAT --input data/x\nls data", json!({"inputs": ["data/x"]}));
    let outputs = json!(["r", {"from": "logs/*.out", "optional": true}]);
    gives("#SBATCH -o logs/%j.out\n#DOWNBEAT --output r", json!({"outputs": outputs}));
}

#[test]
fn the_command_line_takes_no_list_that_is_unclear() {
    for list in ["walltime=2:00", "waltime=2:00:00", "/nodes=0", "/switch=1/core=2", "{a=1}/core=1"]
    {
        assert!(list.parse::<Resources>().is_err(), "{list}");
    }
}

proptest! {
    #[test]
    fn any_directive_is_refused_or_gives_a_valid_job(
        script in r"((#PBS|#SBATCH|#BSUB|#OAR|#\$)( -[alnNtJWRbocqG]| --(mem|gres|array|begin)=| -pe)( ?(nodes=|select=|/core=|:ppn=|walltime=|0|7|4294967295|[-:,%é'\\\[]|gpu:)){0,5}\n){1,3}",
    ) {
        match read(&script) {
            Ok(draft) => prop_assert_eq!(draft.description.validate(), Ok(())),
            Err(problem) => prop_assert!(script.get(problem.span).is_some()),
        }
    }
}
