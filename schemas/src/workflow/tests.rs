use std::collections::BTreeMap;

use proptest::prelude::*;

use super::*;
use crate::Span;
use crate::jobfile::{self, Clock, Profile};

fn read(text: &str) -> Result<Description, String> {
    let clock = Clock::utc(crate::Moment::EPOCH);
    let with_place = |it: jobfile::Problem| format!("{} at {}", it.message, &text[it.span.clone()]);
    jobfile::read(text, &Profile::default(), &clock).map_err(with_place)
}

#[test]
fn steps_take_what_they_leave_out_from_the_top_level() {
    let job = read(
        "name: flow\nwalltime: 5m\nretries: 2\nenv: {A: a, B: b}\nsteps:\n\
         - {name: one, command: a, env: {B: c}, estimate: 1m}\n\
         - {name: two, after: one, retries: 0, subjobs: [{command: b}, {command: c}]}",
    )
    .unwrap();
    let [one, two] = [0, 1].map(|index| &job.steps[index].description);
    assert_eq!((one.retries, two.retries), (2, 0));
    assert_eq!(two.length(), Some(Span::from_minutes(5)));
    assert_eq!(one.subjobs[0].env.values().map(|it| it.lossy()).collect::<String>(), "ac");
    assert_eq!(Graph::of(&job.steps).unwrap().before, [vec![], vec![0]]);

    let json = jobfile::to_json(&job).unwrap();
    assert_eq!(read(&json).unwrap(), job);
    assert_eq!(serde_json::from_str::<Description>(&json).unwrap(), job);
    let unknown = json.replace("\"estimate\"", "\"other\"");
    assert!(serde_json::from_str::<Description>(&unknown).is_err());
}

#[test]
fn a_file_comes_from_the_step_that_lists_it() {
    let job = read(
        "command: x\nsteps:\n\
         - {name: a, inputs: [mine], outputs: [state, 'site://north/big']}\n\
         - {name: b, after: a, inputs: [./state], outputs: [state]}\n\
         - {name: c, after: b, inputs: [state, 'site://north/big']}",
    );
    let Graph { before, sources } = Graph::of(&job.unwrap().steps).unwrap();
    assert_eq!(before, [vec![], vec![0], vec![0, 1]]);
    let state_from = |step| BTreeMap::from([("state".into(), step)]);
    assert_eq!(sources, [BTreeMap::new(), state_from(0), state_from(1)]);
}

#[test]
fn a_place_is_read_after_the_step_that_fills_it() {
    for (maker, place, waits) in [
        ("outputs: [{from: r.nc, to: 'site://north/d/'}]", "d/r.nc", true),
        ("outputs: [{from: r.nc, to: 'site://north/d/'}]", "d", true),
        ("outputs: [{from: r.nc, to: 'site://north/d/'}]", "d/other.nc", false),
        ("outputs: [{from: '*.nc', to: 'site://north/d/'}]", "d/r.nc", true),
        ("array: 1-2, outputs: [{from: r.nc, to: 'site://north/d/'}]", "d/task-1/r.nc", true),
        ("outputs: ['site://north/d/out']", "d/out/x", true),
        ("outputs: ['site://north/d/out']", "d/out/", true),
        ("outputs: ['site://north/d/out']", "d/outer", false),
    ] {
        let reader = format!("inputs: [{{from: 'site://north/{place}', to: in}}]");
        let job =
            read(&format!("command: x\nsteps: [{{name: a, {maker}}}, {{name: b, {reader}}}]"));
        let before = Graph::of(&job.unwrap().steps).unwrap().before;
        assert_eq!(before[1] == [0], waits, "{maker}, {place}");
    }
}

#[test]
fn a_flawed_workflow_is_refused_with_the_cause_and_the_place() {
    for (steps, words) in [
        (
            "[{name: a, after: c}, {name: b, after: a}, {name: c, after: b}, {name: d, after: c}]",
            "cycle: `a` -> `b` -> `c` -> `a`;",
        ),
        (
            "[{name: a, inputs: y, outputs: x}, {name: b, inputs: x/part, outputs: y}]",
            "cycle: `a` -> `b` (reads x/part) -> `a` (reads y);",
        ),
        (
            "[{name: a, outputs: x}, {name: b, outputs: x}, {name: c, inputs: x}]",
            "an output of both `a` and `b`",
        ),
        ("[{name: a, output_sizes: {x: 1G}}]", "not among the step's `outputs`"),
        ("[{name: a, after: a}]", "cycle: `a` -> `a`;"),
        ("[{name: first}, {name: b, after: frist}]", "did you mean `first`? at frist"),
        ("[{name: a}, {name: a}]", "two steps are named `a`"),
        ("[{count: 2}]", "give each step a `name`"),
        ("[{name: a, count: 0}]", "not 0 at 0"),
        ("[{name: a, steps: []}]", "cannot stand here"),
        ("[{name: a, needs: b}]", "did you mean `after`?"),
        ("[]", "at least one step"),
        ("[{name: a}]\nmpi: true", "move it into the steps"),
    ] {
        let refusal = read(&format!("command: x\nsteps: {steps}")).unwrap_err();
        assert!(refusal.contains(words), "{refusal}");
    }
}

proptest! {
    #[test]
    fn every_edge_of_a_drawing_leads_down(picks in prop::collection::vec(any::<[u8; 3]>(), 1..40)) {
        let earlier = |(step, picks): (usize, &[u8; 3])| {
            picks.iter().map(|pick| usize::from(*pick) % 50).filter(|it| *it < step).collect()
        };
        let before: Vec<Vec<usize>> = picks.iter().enumerate().map(earlier).collect();
        let rows = layers(&before);
        prop_assert_eq!(rows.concat().len(), before.len());
        let row = |step| rows.iter().position(|row| row.contains(&step)).unwrap();
        for (step, before) in before.iter().enumerate() {
            prop_assert!(before.iter().all(|it| row(*it) < row(step)));
        }
    }
}
