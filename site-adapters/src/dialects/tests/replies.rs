//! Replies that a test cannot draw from a real system without an operator, and replies of noise.

use downbeat_schemas::{Moment, Size, Span};
use proptest::prelude::*;

use super::{dialect, failed, listed, printed, submitted, tag};
use crate::dialects::{GridEngine, HtCondor, Lsf, Oar, Pbs, Slurm, Torque};
use crate::driver::{Dialect, Listing, Period, Reply, Wanted};

fn history(dialect: &impl Dialect) -> Listing<'_> {
    dialect.history("user", Wanted::All, Period::default()).unwrap()
}

#[test]
fn kind_02_slurm_keeps_the_cluster() {
    assert_eq!(submitted(&Slurm::default(), &printed("Welcome\n4711;north\n")), "4711;north");
}

#[test]
fn slurm_tells_a_spent_budget_from_a_full_queue() {
    let policy = "sbatch: error: Batch job submission failed: Job violates accounting/QOS policy";
    for (limit, verdict) in
        [("AssocGrpCPUMinutesLimit", "refused"), ("QOSMaxSubmitJobPerUserLimit", "retry")]
    {
        let reply = failed(1, &format!("sbatch: error: {limit}\n{policy}"));
        assert_eq!(submitted(&Slurm::default(), &reply), verdict);
    }
}

#[test]
fn kind_07_slurm_history_has_steps_and_unlisted_states() {
    let reply = printed(
        "JobIDRaw|State|JobName\n1|CANCELLED by 1000|a\n1.batch|COMPLETED|a\n2|OUT_OF_MEMORY|b|c\n\
         3|NODE_FAIL|d\n4|PREEMPTED|e\n5|NOVEL|f\n6|RUNNING|g\n7|PENDING|h\n",
    );
    assert_eq!(
        listed(history(&Slurm::default()), &reply),
        "1 a cancelled; 2 b|c memory; 3 d node; 4 e preempted; 5 f ?"
    );
    let down = failed(1, "sacct: error: Problem talking to the database: Connection refused");
    assert_eq!(listed(history(&Slurm::default()), &down), "retry");
}

#[test]
fn kind_10_slurm_has_times_that_are_not_times() {
    let reply = printed(
        "JOBID|STATE|REASON|START_TIME|NAME\n1|PENDING|Priority|N/A|a\n2|PENDING|None|None|b\n\
         3|PENDING|Resources|1799064818|c\n4|PENDING|AssocGrpBillingMinutes|N/A|d\n",
    );
    assert_eq!(
        listed(Slurm::default().list("user", 1), &reply),
        "1 a queued; 2 b queued; 3 c queued until 1799064818; 4 d stuck"
    );
}

#[test]
fn slurm_counts_a_shared_node_once() {
    let sinfo = "g1|gpu|down|infinite|1-1|2/6/0/8|2048|gpu:a100:4(S:0,1),gpu:t4:1\n\
                 g1|main*|up|2-01:00:00|1-infinite|2/6/0/8|2048|gpu:4\n\
                 n1|main*|up|2-01:00:00|1-infinite|0/0/4/4|1024|(null)\n";
    let capacity = Slurm::default().capacity(&[sinfo.into()]).unwrap();
    let [main, gpu] = &capacity.queues[..] else { panic!("{capacity:?}") };
    assert_eq!((capacity.cores, capacity.free_cores), (12, 6));
    assert_eq!((main.name.as_str(), main.max_walltime), ("main", Some(Span::from_hours(49))));
    assert_eq!((main.cores, main.memory_per_node), (Some(12), Some(Size::from_gib(2))));
    assert_eq!((gpu.closed, gpu.max_walltime, gpu.gpus_per_node), (true, None, Some(5)));
}

#[test]
fn kind_01_oar_keeps_a_job_that_it_says_it_killed() {
    let errors = "Cannot connect to executor 127.0.0.1:6666. OAR is not running. Job is killed.";
    let reply = Reply { output: "OAR_JOB_ID=14\n".into(), ..failed(9, errors) };
    assert_eq!(submitted(&Oar::default(), &reply), "unknown");
    let reply = Reply { output: "OAR_JOB_ID=-5\n".into(), ..failed(8, "not enough resources") };
    assert_eq!(submitted(&Oar::default(), &reply), "refused");
}

#[test]
fn oar_endings_are_told_apart() {
    for (kind, description, ending) in [
        ("PING_CHECKER_NODE_SUSPECTED", "n1", "node"),
        ("FRAG_JOB_REQUEST", "User oar requested to frag the job 1", "node"),
        ("FRAG_JOB_REQUEST", "User root requested to frag the job 1", "cancelled"),
        ("BESTEFFORT_KILL", "", "preempted"),
        ("WORKING_DIRECTORY", "", "site"),
    ] {
        let events = [serde_json::json!({"type": kind, "description": description})];
        let jobs = serde_json::json!({"1": {"name": "a", "state": "Error", "events": events}});
        let reply = printed(&format!("{jobs:#}"));
        assert_eq!(listed(history(&Oar::default()), &reply), format!("1 a {ending}"));
    }
}

#[test]
fn kind_08_grid_engine_letters_combine() {
    for (letters, state) in [
        ("hr", "running"),
        ("hqw", "held"),
        ("Rq", "queued"),
        ("Eqw", "stuck"),
        ("dS", "suspended"),
    ] {
        let job =
            format!("<JB_job_number>1</JB_job_number><JB_name>a</JB_name><state>{letters}</state>");
        let reply =
            printed(&format!("<job_info><job_list state=\"x\">{job}</job_list></job_info>"));
        assert_eq!(listed(GridEngine::default().list("user", 1), &reply), format!("1 a {state}"));
    }
}

#[test]
fn grid_engine_does_not_say_which_limit_it_enforced() {
    for (failed, seconds, ending) in
        [(37, 31, "walltime"), (37, 3, "memory"), (19, 3, "node"), (26, 0, "site")]
    {
        let reply = printed(&format!(
            "==========\njobname a\njobnumber 1\nfailed {failed} : why\nexit_status 137\n\
             ru_wallclock {seconds}s\ncategory -l h_rt=30,h_vmem=1G\n"
        ));
        assert_eq!(listed(history(&GridEngine::default()), &reply), format!("1 a {ending}"));
    }
}

#[test]
fn kind_15_a_grid_engine_task_does_not_speak_for_its_job() {
    let time = "Sat Jan  2 19:30:05 2027";
    let reply = printed(&format!(
        "==========\njobname a\njobnumber 1\ngranted_pe mpi\nfailed 0\n\
         qsub_time {time}\nstart_time {time}\nend_time {time}\n"
    ));
    for (now, jobs) in [(1_798_918_210, ""), (1_798_918_300, "1 a ended")] {
        let period = Period { now: Moment::from_secs(now), ..Period::default() };
        let grid_engine = GridEngine::default();
        assert_eq!(listed(grid_engine.history("user", Wanted::All, period).unwrap(), &reply), jobs);
    }
}

#[test]
fn cancelling_a_pbs_job_that_is_exiting_succeeds() {
    assert_eq!(failed(168, "qdel: Request invalid for state of job 129.vm").cancelled(), Ok(()));
}

#[test]
fn htcondor_holds_a_job_that_runs_out_of_memory() {
    let removed = "The job attribute PeriodicRemove expression evaluated to TRUE";
    let reply =
        printed(&format!("1\ta\t5\t2\t34\tundefined\tover\n2\tb\t3\t5\tundefined\t{removed}\t\n"));
    assert_eq!(listed(history(&HtCondor::default()), &reply), "1 a memory; 2 b memory");
}

fn read_in_every_way(dialect: &impl Dialect, reply: &Reply) {
    let tag = tag();
    let histories =
        [Wanted::All, Wanted::Tagged(&tag)].map(|it| dialect.history("u", it, Period::default()));
    let listings = [dialect.list("u", 1), dialect.search("u", &tag)];
    for listing in listings.into_iter().chain(histories.into_iter().flatten()) {
        for record in (listing.read)(reply).unwrap_or_default() {
            assert!(record.id.0.starts_with(char::is_alphanumeric) && !record.id.0.contains(' '));
        }
    }
    assert_ne!(submitted(dialect, reply), "");
    let capacity = dialect.capacity(&vec![reply.output.clone(); dialect.survey().len()]);
    assert!(capacity.is_none_or(|capacity| capacity.free_cores <= capacity.cores));
}

const SCRAPS: &str = "{\n~\n}~\t~    ~\n~|~\"~é~\": ~ = ~-~/~:~,~0~7~4294967295~99999999999999999999~\
    JOBID|~JobIDRaw|~Job Id: ~\nJob <~>~Job Name <~TERM_~<Job>~<Job_Id>~</Data>~<Node>~<np>~<jobs>~\
    <job_list ~</job_info>~<Queue-List>~<name>a@b~==========\n~\"pbs_version\": ~\"RECORDS\"~\
    HOST_NAME MAX\n~QUEUE_NAME~QUEUE: ~OAR_JOB_ID=~.0 - ~PENDING";

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_reply_causes_a_panic_or_an_unsafe_id(
        scraps in prop::collection::vec(prop::sample::select(SCRAPS.split('~').collect::<Vec<_>>()), 0..60),
    ) {
        let reply = printed(&scraps.concat());
        read_in_every_way(&Oar::default(), &reply);
        read_in_every_way(&Slurm::default(), &reply);
        read_in_every_way(&GridEngine::default(), &reply);
        read_in_every_way(&HtCondor::default(), &reply);
        for table in ["", "listing = 'dsv'", "listing = 'text'"] {
            read_in_every_way(&dialect::<Pbs>(table), &reply);
        }
        read_in_every_way(&Torque::default(), &reply);
        read_in_every_way(&Lsf::default(), &reply);
        read_in_every_way(&dialect::<Lsf>("json = false"), &reply);
    }
}
