use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::jobfile::{self, Clock, Profile};
use crate::{Moment, SiteStatus};

/// Cases in which the Globus parser stopped early without a word.
const CUT_SHORT: [&str; 2] = ["comment-unterminated-at-end", "trailing-stray-character"];

fn tree(text: &str) -> Option<serde_json::Value> {
    let variables = Variables::default().with("HOME", "/home/ada").with("LOGNAME", "ada");
    Some(parse(text).ok()?.substitute(&variables).ok()?.to_json())
}

#[test]
fn each_case_reads_as_in_the_globus_library() {
    for line in include_str!("cases.jsonl").lines() {
        let case: serde_json::Value = serde_json::from_str(line).unwrap();
        let (name, text) = (case["name"].as_str().unwrap(), case["rsl"].as_str().unwrap());
        if CUT_SHORT.contains(&name) {
            assert_eq!(parse(text).unwrap_err().fault, Fault::Syntax, "{name}");
        } else if name.starts_with("crlf-") {
            assert_eq!(tree(text).unwrap(), tree(&text.replace('\r', "")).unwrap(), "{name}");
        } else {
            let unparsed = parse(text).ok().map(|spec| spec.to_string());
            assert_eq!(unparsed.as_deref(), case["unparsed"].as_str(), "{name}");
            assert_eq!(tree(text).as_ref(), case.get("tree"), "{name}");
        }
    }
}

fn subjobs(text: &str) -> serde_json::Value {
    json!(draft(text, &Profile::default()).unwrap().description.subjobs)
}

fn fault(text: &str) -> Fault {
    let request = read(text, &Variables::at_site());
    request.and_then(|it| it.describe(&Profile::default())).unwrap_err().fault
}

#[test]
fn attributes_become_fields() {
    let text = "&(executable=sim)(arguments=-n 'a b')(count=4)(host_count=2)(maxWallTime=90)\
                (max_time=5)(max_memory=512)(queue=q)(project=p)(environment=(A 1))\
                (directory=$(HOME)/run)(job_type=single)(label='subjob 0')(library_path=/a /b)";
    let expected = json!([{
        "name": "subjob-0", "command": ["./sim", "-n", "a b"], "count": 4, "cores": 1, "nodes": 2,
        "memory": "512MiB", "gpus": 0, "walltime": "1h30m", "queue": "q", "project": "p",
        "env": {"A": "1", "LD_LIBRARY_PATH": "/a:/b"}, "directory": "~/run", "launch": "once",
    }]);
    assert_eq!(subjobs(text), expected);
}

#[test]
fn what_only_the_site_knows_is_left_to_its_shell() {
    let text = "&(executable=$(HOME)/x)(arguments='$a;b')(stdout='o t')(environment=(P $(HOME)))";
    let command = r#"export P="$HOME" && exec "$HOME"/x '$a;b' >> 'o t'"#;
    assert_eq!(subjobs(text)[0]["command"], command);
}

#[test]
fn relations_beside_a_multi_request_hold_for_each_part() {
    let parts =
        subjobs("&(executable=/a)(count=2)(+(&(count=3))(&(subjobStartType=loose-barrier)))");
    assert_eq!([&parts[0]["count"], &parts[1]["count"]], [3, 2]);
    assert_eq!([&parts[0]["barrier"], &parts[1]["barrier"]], [&json!(null), &json!("optional")]);
}

#[test]
fn each_refusal_says_what_gram_needs_to_know() {
    let with = |more: &str| fault(&format!("&(executable=/a){more}"));
    assert_eq!(with("(colour=red)"), Fault::Unknown("colour".into()));
    assert_eq!(with("(count=many)"), Fault::Value("count".into()));
    assert_eq!(with("(count=0)"), Fault::Value("count".into()));
    assert_eq!(with("(count=1 2)"), Fault::Shape("count".into()));
    assert_eq!(with("(count=1)(count=2)"), Fault::Shape("count".into()));
    assert_eq!(with("(queue='a b')"), Fault::Value("queue".into()));
    assert_eq!(with("(Job_Type=condor)"), Fault::Unsupported("jobtype".into()));
    assert_eq!(with("(+(job_type=mpi)(count=1))"), Fault::Unsupported("jobtype".into()));
    assert_eq!(with("(stdout=a)(stdout=https://h/b)"), Fault::Unsupported("stdout".into()));
    assert_eq!(with("(directory=$(NOPE))"), Fault::Evaluation);
    assert_eq!([with("(count>1)"), with("(|(count=1))")], [Fault::Structure, Fault::Structure]);
    assert_eq!(fault("&(count=1)"), Fault::Missing("executable".into()));
}

#[test]
fn what_is_for_the_door_is_handed_back_or_refused_by_name() {
    let text = "&(executable=https://h:1/a)(stdout=x-gass-cache://c tag)(two_phase=30)";
    let door = read(text, &Variables::default()).unwrap().parts.remove(0).door;
    assert_eq!(door.executable.unwrap(), "https://h:1/a");
    let cached = Destination { url: "x-gass-cache://c".into(), tag: Some("tag".into()) };
    assert_eq!((door.stdout, door.two_phase), (vec![cached], "30s".parse().ok()));
    let refusal = draft("&(executable=a)(Two_Phase=30)", &Profile::default()).unwrap_err();
    assert!(refusal.message.starts_with("`Two_Phase`: "), "{refusal}");
}

#[test]
fn staging_becomes_inputs_and_outputs() {
    let parts = subjobs(
        "&(executable=a)(file_stage_in=(https://h/x in))(file_stage_out=(out https://h/y))",
    );
    assert_eq!(parts[0]["inputs"], json!([{"from": "https://h/x", "to": "in"}]));
    assert_eq!(
        parts[0]["outputs"],
        json!([{"from": "out", "to": "https://h/y", "optional": false}])
    );
    let refusal = draft("&(executable=a)(file_stage_in=(gsiftp://h/x in))", &Profile::default());
    assert!(refusal.unwrap_err().message.starts_with("`filestagein`: "));
    let text = "&(executable=a)(directory=/scratch/$(LOGNAME))(file_stage_in=(https://h/x in))";
    assert!(draft(text, &Profile::default()).unwrap_err().message.starts_with("`directory`: "));
}

#[test]
fn a_part_s_own_limits_win_and_no_library_path_is_lost() {
    let parts = subjobs(
        "&(executable=/a)(max_time=10)(max_memory=512)(library_path=/a)\
         (+(&(max_time=120)(max_memory=64)(environment=(LD_LIBRARY_PATH /b)))(&(count=2)))",
    );
    let said = |at: usize| {
        json!([parts[at]["walltime"], parts[at]["memory"], parts[at]["env"]["LD_LIBRARY_PATH"]])
    };
    assert_eq!(
        [said(0), said(1)],
        [json!(["2h", "64MiB", "/b:/a"]), json!(["10m", "512MiB", "/a"])]
    );
}

#[test]
fn depth_and_growth_are_bounded() {
    assert_eq!(fault(&"&(".repeat(100_000)), Fault::Syntax);
    let doubling: String = (0..64).map(|n| format!("(V{} $(V{n})$(V{n}))", n + 1)).collect();
    assert_eq!(fault(&format!("&(rsl_substitution=(V0 x){doubling})")), Fault::Evaluation);
}

#[test]
fn a_contact_names_a_site_by_address_or_by_name() {
    let site = |(name, address): (&str, &str)| SiteStatus {
        name: name.parse().unwrap(),
        address: Some(address.into()),
        subject: "/CN=host".parse().ok(),
        unreachable: None,
        view: None,
        seen: None,
    };
    let sites = [("north", "gate.example.org:2119"), ("south", "[::1]:7")].map(site);
    let found =
        |text: &str| text.parse::<Contact>().unwrap().find(&sites).map(|it| it.name.as_str());
    for text in
        ["North", "Gate.example.org", "gate.example.org:2119/jobmanager-pbs", "north::/CN=host"]
    {
        assert_eq!(found(text), Ok("north"), "{text}");
    }
    assert_eq!(found("[::1]:7/jobmanager:/CN=host"), Ok("south"));
    for text in ["gate.example.org:7", "north/other", "north::/CN=other"] {
        assert!(found(text).is_err(), "{text}");
    }
}

proptest! {
    #[test]
    fn a_tree_reads_back_as_it_prints(values in r#"(a|b| |#|\$\(a\)|\(|\)|"|'|\^|\(\*|\*\)){1,12}"#) {
        if let Ok(spec) = parse(&format!("&(x={values})")) {
            prop_assert_eq!(parse(&spec.to_string()).unwrap().to_json(), spec.to_json());
        }
    }

    #[test]
    fn any_argument_survives_conversion_to_yaml(word in "(null|~|é|\u{85}|[ -~]|[ \t\r\n]){0,12}") {
        let word = Value::Literal(word);
        let text = format!("&(executable=a)(arguments={word})(environment=(count 1)(B {word}))");
        let job = draft(&text, &Profile::default()).unwrap();
        let yaml = jobfile::to_yaml(&job).unwrap() + "\n";
        let clock = Clock { now: Moment::now(), zone: jiff::tz::TimeZone::UTC };
        prop_assert_eq!(jobfile::draft(&yaml, &Profile::default(), &clock), Ok(job), "{}", yaml);
    }
}
