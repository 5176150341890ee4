use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::{Command, Launch, Moment, OsText, Reserve, Role, Span, Split};

fn read(text: &str, profile: &Profile) -> Result<Description, Problem> {
    super::read(text, profile, &Clock::utc(Moment::from_secs(1000)))
}

fn job(text: &str) -> Description {
    read(text, &Profile::default()).unwrap()
}

/// Asserts that `text` is refused, pointing at the last `culprit` in it.
#[track_caller]
fn refused(text: &str, culprit: &str, words: &str) {
    let problem = read(text, &Profile::default()).unwrap_err();
    assert!(problem.message.contains(words), "{problem}");
    assert_eq!(Some(problem.span.start), text.rfind(culprit), "{problem}");
}

fn at(description: &Description, index: usize, site: &str) -> crate::Subjob {
    description.at_site(&description.subjobs[index], &site.parse().unwrap())
}

#[test]
fn the_short_form_is_one_subjob() {
    assert_eq!(
        job("name: fit (v2)\nwalltime: 10m\ncommand: a\ncount: 2"),
        job("name: fit (v2)\nwalltime: 10m\nsubjobs: [{name: main, command: a, count: 2}]")
    );
}

#[test]
fn top_level_fields_are_defaults_and_tables_merge() {
    let short = "
count: 3
env: {A: top, B: top}
per_site: {north: {queue: q, project: p}}
subjobs:
- {command: a, count: 1, env: {B: own}, per_site: {north: {queue: r}}}
- command: b";
    let full = "
subjobs:
- {name: part1, command: a, env: {A: top, B: own}, per_site: {north: {queue: r, project: p}}}
- {name: part2, command: b, count: 3, env: {A: top, B: top}, per_site: {north: {queue: q, project: p}}}";
    assert_eq!(job(short), job(full));
}

#[test]
fn a_subjob_wins_over_the_top_level_s_per_site() {
    let short = "
command: model
per_site: {south: {command: model-arm, queue: arm}}
subjobs: [{}, {command: viewer}]";
    let full = "
subjobs:
- {command: model, per_site: {south: {command: model-arm, queue: arm}}}
- {command: viewer, per_site: {south: {queue: arm}}}";
    assert_eq!(job(short), job(full));
}

#[test]
fn the_job_wins_over_the_profile_and_its_per_site() {
    let profile =
        "walltime: 1h\nsites: [north]\nqueue: q\nper_site: {north: {project: n, queue: nq}}";
    let text = "subjobs: [{command: a, project: mine}, {command: b, site: west}]";
    let description = read(text, &Profile::read(profile).unwrap()).unwrap();
    assert_eq!(at(&description, 0, "north").project.unwrap(), "mine");
    assert_eq!(at(&description, 0, "north").queue.unwrap(), "nq");
    assert_eq!(at(&description, 1, "north").project.unwrap(), "n");
    assert_eq!(at(&description, 1, "west").queue.unwrap(), "q");
    assert_eq!(description.walltime, Some(Span::from_hours(1)));
    assert_eq!(description.sites, ["north".parse().unwrap(), "west".parse().unwrap()]);
}

#[test]
fn a_profile_is_checked_by_itself() {
    assert_eq!(Profile::read("# nothing yet\n"), Ok(Profile::default()));
    assert_eq!(Profile::read("per_site: {n: {queue: a b}}").unwrap_err().span, 22..25);
    assert!(Profile::read("command: a").unwrap_err().message.contains("cannot stand here"));
}

#[test]
fn unquoted_scalars_arrive_as_typed() {
    for word in ["007", "1.10", "1e3", "no", "true", "~", "null", "0x1F", "2:00:00", ".inf"] {
        let description =
            job(&format!("name: {word}\ncommand: [x, {word}]\nenv:\n  {word}: {word}"));
        let subjob = &description.subjobs[0];
        assert_eq!(description.name.as_deref(), Some(word));
        assert_eq!(subjob.command, Command::Program(vec!["x".into(), word.into()]));
        assert_eq!(subjob.env[word], word.into());
    }
    assert_eq!(job("command: true").subjobs[0].command, Command::Shell("true".into()));
}

#[test]
fn null_leaves_a_field_out() {
    assert_eq!(job("command: a\nqueue: null\nsite: ~\nenv:"), job("command: a"));
    assert_eq!(job(r#"{"command": "a", "name": null}"#), job("command: a"));
    assert_eq!(job("command: a\ndirectory: ~").subjobs[0].directory.as_deref(), Some("~"));
}

#[test]
fn files_read_the_same_however_they_were_saved() {
    let clean = "launch: once\nbarrier_timeout: 1m\ncommand: |\n  a \\\n  b\n";
    for variant in [
        &clean.replace('\n', "\r\n"),
        &format!("\u{feff}{clean}"),
        &format!("---\n{clean}---\n"),
        &clean.replace("launch: once", "Launch: ONCE").replace('_', "-"),
        "\u{feff}{\r\n\t\"launch\":\t\"once\",\r\n\t\"barrier_timeout\":\"60s\",\r\n\t\"command\": \"a \\\\\\nb\\n\"\r\n}",
    ] {
        assert_eq!(job(variant), job(clean), "{variant:?}");
    }
    assert_eq!(job(clean).subjobs[0].launch, Launch::Once);
    refused("\u{feff}name: é\r\ncommand: a\r\ncount: x\r\n", "x", "whole number");
}

#[test]
fn anchors_and_merge_keys_work() {
    assert_eq!(
        job("subjobs:\n- &a {name: a, command: x, count: 2}\n- {name: b, <<: [*a, {count: 3}]}"),
        job("count: 2\ncommand: x\nsubjobs: [{name: a}, {name: b}]")
    );
}

#[test]
fn a_misspelt_field_gets_the_right_suggestion() {
    for pair in "comand:command wall_time:walltime cuont:count core:cores node:nodes gpu:gpus \
                 cpus:cores np:count mem:memory time:walltime partition:queue account:project \
                 Environment:env cwd:directory executable:command subjob:subjobs persite:per_site"
        .split_whitespace()
    {
        let (written, meant) = pair.split_once(':').unwrap();
        refused(&format!("{written}: 1"), written, &format!("did you mean `{meant}`"));
    }
    refused("colour: red", "colour", "a job has the fields name, command");
    refused("subjobs: [{command: a, retries: 1}]", "retries", "move it to the top level");
}

#[test]
fn problems_point_at_their_cause() {
    refused("command: a\nwalltime: 90", "90", "no unit");
    refused("command: a\nmemory: 3072", "3072", "no unit");
    refused("command: a\ncommand: b", "command", "given twice");
    refused("command: a\nCommand: b", "Command", "given twice");
    refused("command: a\nenv: {A: 1, A: 2}", "A", "given twice");
    refused("command: a\nenv:\n  EMPTY:\n", "EMPTY", "no value");
    refused("command: echo a: b", ":", "in quotes");
    refused("name:\u{a0}a\ncommand: a", ":", "no-break space");
    refused("command: [test, !x y]", "!", "in quotes");
    refused("command: a\n---\ncommand: b", "command", "second document");
    refused("subjobs:\n- command: a\n- count: 2", "count", "`command`: it is missing");
    refused("Count: 0\nsubjobs: [{command: a}]", "0", "from 1");
    refused("count: 0\nsubjobs: [{command: a, count: 0}]", "0", "from 1");
    refused("command: a\nper_site: {north: {queue: -x}}", "-x", "letters");
    refused("command: a\nsubjobs: [{name: z}, {name: z}]", "z", "two subjobs");
    refused("count: many\nsubjobs: [{command: a, count: 1}]", "many", "whole number");
}

const EVERYTHING: &str = "
walltime: 1h
idle_budget: 10h
hold_barrier: Yes
start_after: +1h
deadline: 1970-01-02 00:00
reserve: Never
reservation: abcdefgh
mpi: true
connected: on
grid_queue: short
command: a
arch: arm64
min_speed: 1.1
software: gromacs
container: a.sif
attributes: {net: '>=100', disk: ssd}
split: 3
per_site: {north: {batch_reservation: 'me#1'}}
subjobs:
- {ports: [data], attributes: {disk: nvme}}
- {site: north, barrier: optional, software: [], batch_reservation: course}";

#[test]
fn coallocation_fields_are_read_and_inherited() {
    let all = job(EVERYTHING);
    assert!(all.hold_barrier && all.mpi && all.connected && all.reserve == Reserve::Never);
    assert_eq!(all.idle_budget, Some(Span::from_hours(10)));
    assert_eq!(all.start_after, Some(Moment::from_secs(4600)));
    assert_eq!(all.deadline, Some(Moment::from_secs(86_400)));
    assert_eq!(all.reservation, "abcdefgh".parse().ok());
    assert_eq!(all.grid_queue.as_deref(), Some("short"));
    let [free, pinned] = &all.subjobs[..] else { panic!("{all:?}") };
    assert_eq!((free.split, pinned.split), (Some(Split { max_sites: 3 }), None));
    assert_eq!((free.barrier, pinned.barrier), (Role::Required, Role::Optional));
    assert_eq!((&free.software[..], pinned.software.len()), (&["gromacs".to_owned()][..], 0));
    assert_eq!((&*free.attributes["net"], &*free.attributes["disk"]), (">=100", "nvme"));
    assert_eq!((free.ports[0].as_str(), pinned.ports.len()), ("data", 0));
    assert_eq!((pinned.arch.as_deref(), pinned.min_speed), (Some("arm64"), "1.1".parse().ok()));
    assert_eq!(pinned.container.as_deref(), Some("a.sif"));
    assert_eq!(at(&all, 0, "north").batch_reservation.unwrap(), "me#1");
    assert_eq!(at(&all, 1, "north").batch_reservation.unwrap(), "course");
    assert_eq!(job(&to_json(&all).unwrap()), all);
}

#[test]
fn a_draft_keeps_its_reservation_as_written() {
    let draft = |text: &str| draft(text, &Profile::default(), &Clock::utc(Moment::EPOCH));
    let last = draft("command: a\nreservation: Last").unwrap();
    assert_eq!(
        (last.reservation.as_deref(), &last.description),
        (Some("last"), &job("command: a"))
    );
    assert_eq!(draft(&to_json(&last).unwrap()), Ok(last));
    refused("command: a\nreservation: ../x", "../x", "`batch_reservation`");
    refused("walltime: 1h\nreserve: only\nreservation: last", "last", "window of its own");
}

#[test]
fn a_subjob_can_be_read_alone() {
    let profile = Profile::read("project: p\nwalltime: 1h").unwrap();
    let lone = subjob("command: a\nbarrier: optional", &profile, "extra").unwrap();
    assert_eq!((lone.name.as_str(), lone.barrier), ("extra", Role::Optional));
    assert_eq!((lone.project.as_deref(), lone.walltime), (Some("p"), None));
    assert_eq!(subjob("command: a\ncount: 0", &profile, "extra").unwrap_err().span, 18..19);
}

#[test]
fn a_reservation_needs_no_command() {
    assert_eq!(job("reserve: only\nwalltime: 1h\ncount: 4").subjobs[0].count, 4);
}

#[test]
fn coallocation_problems_point_at_their_cause() {
    refused("command: a\nmpi: mpich", "mpich", "`true`");
    refused("command: a\nbarrier: loose", "loose", "`optional`");
    refused("command: a\ndeadline: friday", "friday", "not a time");
    refused("command: a\nwalltime: 2h\nstart_after: +1h\ndeadline: +2h", "+2h", "less than");
    refused("command: a\nreserve: always", "always", "`walltime`");
    refused("command: a\nsplit: true", "true", "max_sites");
    refused("command: a\nsplit: {max: 2}", "max", "did you mean `max_sites`");
    refused("command: a\nsite: north\nsplit: 2", "2", "cannot be split");
    refused("command: a\nports: web\nsubjobs: [{}, {}]", "web", "one subjob");
    refused("subjobs: [{command: a, mpi: true}]", "mpi", "move it to the top level");
    refused("image: a.sif", "image", "did you mean `container`");
    assert!(Profile::read("deadline: +1h").unwrap_err().message.contains("cannot stand here"));
}

#[test]
fn oversized_files_are_refused() {
    let message = |text: &str| read(text, &Profile::default()).unwrap_err().message;
    let bomb: String =
        (1..40).map(|n| format!("k{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    assert!(message(&format!("k: &a0 x\n{bomb}")).contains("aliases make"));
    assert!(message("env: &a {<<: *a}").contains("its own anchor"));
    assert!(message(&"- ".repeat(100_000)).contains("nested"));
    assert!(message(&"#".repeat(2 << 20)).contains("larger than 1MiB"));
    let copied = format!("command: {}\nsubjobs: [{}]", "x".repeat(100_000), "{},".repeat(200));
    assert!(message(&copied).contains("spelt out in full"));
}

fn any_settings() -> impl Strategy<Value = Settings> {
    let bytes = prop::collection::vec(1u8.., 0..6).prop_map(|it| OsStr::from_bytes(&it).into());
    let text = || "[^\0]{0,8}|[\\x01-\\xff\u{2028}\u{feff}\u{ffff}]{0,8}|null|<<|~";
    let word = prop_oneof![bytes, text().prop_map(OsText::Utf8)];
    let env = prop::collection::btree_map("[^\0=]{1,5}|<<", word.clone(), 0..3);
    let words = prop::collection::vec(word, 0..4);
    (words, env, prop::option::of(text()), 1..99u32, 1..999_999i64).prop_map(
        |(words, env, setup, count, secs)| Settings {
            command: Some(Command::Program([vec!["x".into()], words].concat())),
            walltime: Some(Span::from_secs(secs)),
            count: Some(count),
            env,
            setup,
            ..Settings::default()
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_full_form_reads_back(settings in any_settings()) {
        let description = describe(settings, &Profile::default()).unwrap();
        let json = to_json(&description).unwrap();
        prop_assert_eq!(read(&json, &Profile::default()), Ok(description));
    }

    #[test]
    fn any_text_is_valid_or_has_a_problem_inside_it(
        text in r#"(command: |subjobs:|env: |count: |<<: |&a |\*a|- |\n|\r\n|  |\t|---|[\[\]{}:,"'|>#!?é1a\x{feff}]){0,16}"#
    ) {
        match read(&text, &Profile::default()) {
            Ok(description) => prop_assert_eq!(description.validate(), Ok(())),
            Err(problem) => prop_assert!(text.get(problem.span).is_some()),
        }
    }
}
