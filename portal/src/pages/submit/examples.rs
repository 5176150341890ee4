//! Job files to begin with. Each runs on any grid.

pub(super) const EXAMPLES: [(&str, &str); 4] = [
    (
        "Simple",
        "name: hello
walltime: 1m
command: echo \"Hello from $DOWNBEAT_SITE\" | tee hello.txt
outputs: [hello.txt]
",
    ),
    (
        "Parallel",
        "name: coupled
walltime: 5m
command: echo \"rank $DOWNBEAT_RANK at $DOWNBEAT_SITE\"; sleep 10
subjobs:            # all start at one instant; `site:` pins one
  - {name: ocean, count: 2}
  - {name: air}
  - {name: ice}
",
    ),
    (
        "Array",
        "name: sweep
walltime: 1m
array: 1-100
command: echo \"task $DOWNBEAT_TASK\"
",
    ),
    (
        "Workflow",
        "name: pipeline
steps:
  - {name: count, command: seq 100 > numbers, outputs: [numbers]}
  - {name: first, command: head -3 numbers, inputs: [numbers]}
  - {name: last, command: tail -3 numbers, inputs: [numbers]}
  - {name: report, command: echo done, after: [first, last]}
",
    ),
];
