//! What a site tells each broker, and how much it lets them have.

use std::collections::BTreeSet;

use downbeat_identity::sign;
use downbeat_schemas::Disclosure::{self, Full, Static, Summary};
use downbeat_schemas::SubjobState::Queued;
use downbeat_schemas::link::{FromSite, Instruction, Placement, Purpose, Report, Share, Window};
use downbeat_schemas::{JobState, Moment, Outcome, PlacementId, SiteView, Span};
use serde_json::{Value, json};

use crate::harness::systems::PBS;
use crate::harness::{
    BROKER, Cluster, Grid, HandBroker, SECOND_BROKER, Site, assert_says, block_on, eventually,
    mandate, side_by_side,
};

/// Each is also the name of the broker that gets it.
const LEVELS: [(&str, Disclosure); 4] =
    [("none", Disclosure::None), ("static", Static), ("summary", Summary), ("full", Full)];

/// A field or a word, and the lowest level that shows it. No level shows one with `None`.
type Secret = (&'static str, Option<Disclosure>);

const FIELDS: [Secret; 4] = [
    ("hardware", Some(Static)),
    ("load", Some(Summary)),
    ("batch_id", Some(Summary)),
    ("jobs", Some(Full)),
];

/// Plays a broker, and keeps all that it hears.
struct Listener<'a> {
    grid: &'a Grid,
    name: &'a str,
    link: HandBroker,
}

impl<'a> Listener<'a> {
    fn new(grid: &'a Grid, name: &'a str) -> Self {
        let link = HandBroker::connect_as(grid, "north", &grid.certify(name), 1).unwrap();
        Self { grid, name, link }
    }

    fn place(&self, description: Value, purpose: Purpose) -> PlacementId {
        let mut job = mandate(description, &["north"]);
        job.server = Grid::subject(self.name);
        let (subjob, count) = ("main".parse().unwrap(), job.description.subjobs[0].count);
        let share = Share {
            subjob,
            attempt: 1,
            count,
            age: Moment::now(),
            hold: Span::ZERO,
            purpose,
            passed: vec![],
            allocation: None,
        };
        let (id, envelope) = (HandBroker::new_id(), sign(&job, &self.grid.user.credential()));
        self.link.tell(&id, Instruction::Place(Placement { envelope: envelope.unwrap(), share }));
        id
    }

    fn outcome(&mut self, description: Value, purpose: Purpose) -> Outcome {
        let id = self.place(description, purpose);
        self.link.see_through(&id, 1)
    }

    #[track_caller]
    fn is_refused(&mut self, description: Value, purpose: Purpose) {
        let outcome = self.outcome(description, purpose);
        assert!(matches!(outcome, Outcome::Refused { .. }), "{outcome}");
    }

    fn hear_until(&mut self, id: &PlacementId, is_so: impl Fn(&Report) -> bool) {
        eventually("the report has come", || is_so(&self.link.hear(id)));
    }

    fn stop(&mut self, id: &PlacementId) {
        self.link.tell(id, Instruction::Stop);
        self.hear_until(id, |report| matches!(report, Report::Ended(_)));
    }

    fn see_view(&mut self, is_so: impl Fn(&SiteView) -> bool) {
        eventually(
            "the view is so",
            || matches!(self.link.listen(), FromSite::View(it) if is_so(&it)),
        );
    }

    /// Each secret must have been heard if, and only if, the level shows it.
    #[track_caller]
    fn assert_heard_only(&self, level: Disclosure, secrets: &[Secret]) {
        let (heard, mut words) = (json!(self.link.heard), BTreeSet::new());
        collect_words(&heard, &mut words);
        for (secret, from) in FIELDS.iter().chain(secrets) {
            let is_shown = from.is_some_and(|from| level >= from);
            assert_eq!(words.contains(*secret), is_shown, "`{secret}` at {level}: {heard}");
        }
    }
}

/// The words of every value, and the name of every field that has one.
fn collect_words(value: &Value, words: &mut BTreeSet<String>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| collect_words(item, words)),
        Value::Object(fields) => {
            for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
                words.insert(name.clone());
                collect_words(value, words);
            }
        }
        leaf => {
            let text = leaf.to_string();
            words.extend(text.split(|c: char| !c.is_alphanumeric() && c != '.').map(String::from));
        }
    }
}

fn with_a_broker_for_each_level(site: Site) -> Site {
    let rules = LEVELS.map(|(name, _)| format!("{{to = '*/CN={name}', level = '{name}'}}"));
    site.also_for(&LEVELS.map(|(name, _)| name)).with(&format!("disclose = [{}]", rules.join(",")))
}

#[test]
fn fork_sends_nothing_that_it_withholds() {
    let site = Site::new("north", "adapter = 'fork'\ncores = 4093\nmax_walltime = '17h'").with(
        "arch = 'sparc'\nspeed = 1.375\nattributes.network = 'myrinet'\n\
         software.gaussian = 'export LICENCE=hidden'\nreservations.max_cores = 4091",
    );
    let grid = &Grid::of([with_a_broker_for_each_level(site)]);
    let (local, gate) = (grid.user.at(&grid["north"]), grid.gate());
    let others = |cores| {
        let job = json!({"name": "private", "command": gate.wait(), "cores": cores});
        local.submit(job)
    };
    others(1237).reaches(JobState::Running);
    // One after another, so that each sees only the local user's jobs.
    for (name, level) in LEVELS {
        let mut broker = Listener::new(grid, name);
        let job = json!({"command": "echo hello", "software": ["gaussian"], "walltime": "1m"});
        assert_eq!(broker.outcome(job, Purpose::Run), Outcome::Succeeded);
        let waiting = broker.place(json!({"command": "true", "cores": 4000}), Purpose::Run);
        broker.hear_until(&waiting, |report| matches!(report, Report::Queued { .. }));
        broker.stop(&waiting);
        for mut job in [
            json!({"cores": 4095}),
            json!({"walltime": "20h"}),
            json!({"queue": "nonesuch"}),
            json!({"batch_reservation": format!("db-{}", HandBroker::new_id())}),
            json!({"batch_reservation": HandBroker::new_id()}),
            json!({"arch": "vax"}),
            json!({"min_speed": 2}),
            json!({"software": ["nonesuch"]}),
            json!({"attributes": {"network": "string"}}),
        ] {
            job["command"] = "true".into();
            broker.is_refused(job, Purpose::Run);
        }

        let start = Moment::now() + Span::from_minutes(5);
        let booking = Purpose::Reserve(Window { start, end: start + Span::from_minutes(10) });
        broker.is_refused(json!({"command": "true", "cores": 4092}), booking.clone());
        let offer = broker.outcome(json!({"command": "true", "cores": 4000}), booking);
        let Outcome::Busy { earliest } = offer else { panic!("{offer}") };
        let is_rounded = earliest.map(|it| it.micros() % 300_000_000 == 0);
        assert_eq!(is_rounded, (level >= Summary).then_some(level == Summary));

        let hardware = ["4093", "4091", "17h", "sparc", "1.375", "myrinet", "gaussian", "fork"];
        let mut secrets = Vec::from(hardware.map(|word| (word, Some(Static))));
        secrets.extend([("2856", Some(Summary)), ("earliest", Some(Summary))]);
        secrets.extend([("1237", Some(Full)), ("private", None), ("hidden", None), ("User", None)]);
        broker.assert_heard_only(level, &secrets);
    }
}

#[test]
fn a_batch_system_gives_nothing_away() {
    side_by_side(LEVELS.map(|(name, level)| (name, move || listen_to_pbs(name, level))));
}

fn listen_to_pbs(name: &str, level: Disclosure) {
    let cluster = Cluster::new(PBS);
    cluster.run(
        "qsub -r n -N private -a 203501010000 -l select=1:ncpus=3,walltime=19:00:00 -- /bin/true",
    );
    let estimate =
        r#"\1"job_state":"Q",\n\1"estimated":{\n\1\t"start_time":"Mon Jan  1 10:01:41 2035"\n\1}"#;
    cluster.rig("qstat", &format!(r#"real | sed 's/^\(\s*\)"job_state":."W"/{estimate}/'"#));
    let grid =
        Cluster::grid(&[&cluster], [with_a_broker_for_each_level(cluster.site("north", ""))]);
    let mut broker = Listener::new(&grid, name);
    let job = || json!({"command": "echo hello"});
    assert_eq!(broker.outcome(job(), Purpose::Run), Outcome::Succeeded);

    let waiting = broker.place(json!({"command": "true", "native": PBS.wait}), Purpose::Run);
    if level >= Summary {
        broker.hear_until(&waiting, |it| matches!(it, Report::Queued { estimate: Some(_), .. }));
    }
    // The note of a hold shows that polls have gone by.
    eventually("it is in the queue", || cluster.unfinished().contains(&"3".into()));
    broker.link.tell(&waiting, Instruction::Pause(true));
    broker.hear_until(&waiting, |it| matches!(it, Report::Queued { note: Some(_), .. }));

    // The job leaves the listing, and the history breaks off among other users' jobs.
    let broken = "echo '17.server private alice R'; exit 1";
    cluster.rig("qstat", &format!("[ $1 != -x ] || {{ {broken}; }}; real"));
    cluster.run("cluster.py forget 3");
    broker.hear_until(&waiting, |it| matches!(it, Report::Queued { note: Some(_), .. }));
    broker.stop(&waiting);

    cluster.rig("qsub", "echo 'qsub: 3797 others wait for bigmem'; exit 1");
    broker.is_refused(job(), Purpose::Run);
    broker.is_refused(json!({"command": "true", "cores": 5}), Purpose::Run);
    cluster.rig("qstat", broken);
    broker.see_view(|view| view.trouble.is_some());

    let mut secrets = Vec::from(["pbs", "workq", "bigmem"].map(|word| (word, Some(Static))));
    secrets.extend([("3797", Some(Summary)), ("estimate", Some(Summary))]);
    secrets.extend([("19h", Some(Full)), ("41Z", Some(Full)), ("private", None), ("alice", None)]);
    broker.assert_heard_only(level, &secrets);
    for withheld in ["3797 others wait for bigmem", "private alice"] {
        assert_says(grid["north"].log(), withheld);
    }
}

#[test]
fn users_who_ask_the_site_learn_what_the_default_rule_allows() {
    let rules = "disclose = [{to = '/O=Test/*', level = 'full'}, {to = '*', level = 'none'}]";
    let grid = Grid::of([Site::fork("north", 4093).with(rules)]);
    let view = |server| {
        let sites = block_on(async { grid.user.at(&grid[server]).connect().await?.sites().await });
        sites.unwrap().remove(0).view.unwrap()
    };
    assert_eq!(view(BROKER).hardware.unwrap().cores, 4093);
    assert_eq!((view("north").hardware, view("north").load), (None, None));
    let user = grid.user.at(&grid["north"]);
    assert_eq!(user.submit(json!({"command": "true"})).succeeds().subjobs[0].batch_id, None);
    let end = user.submit(json!({"command": "true", "cores": 4095})).fails(&["no queue here"]);
    assert!(!end.reason.unwrap().contains("4093"));
}

#[test]
fn a_cap_holds_for_all_its_brokers_together_and_across_a_restart() {
    let mut grid = Grid::with_two_brokers([
        Site::fork("north", 16).with("disclose = [{to = '*broker', cap = 4}]")
    ]);
    let (ran, second) = (grid.trace(), grid.user.at(&grid[SECOND_BROKER]));
    let gate = grid.occupy(&grid.user, "north", 3);
    let kept_back = second.submit(json!({"command": ran.note("second"), "cores": 2}));
    kept_back.parts_reach([Queued]);
    for _ in ["before a restart", "after it"] {
        let local = grid.user.at(&grid["north"]);
        local.submit(json!({"command": "true", "cores": 8})).succeeds();
        assert_eq!(kept_back.status().subjobs[0].state, Queued);
        ran.assert_empty();
        grid.restart("north");
    }
    gate.open();
    kept_back.succeeds();

    grid.kill(BROKER);
    let outcome =
        Listener::new(&grid, BROKER).outcome(json!({"command": "true", "cores": 5}), Purpose::Run);
    assert_says(outcome, "at most 4 cores");
}

#[test]
fn a_cap_that_is_lowered_turns_away_what_no_longer_fits() {
    let mut grid = Grid::with_two_brokers([
        Site::fork("north", 16).with("disclose = [{to = '*broker', cap = 4}]")
    ]);
    let gate = grid.occupy(&grid.user, "north", 2);
    let second = grid.user.at(&grid[SECOND_BROKER]);
    let large = second.submit(json!({"command": "true", "cores": 4}));
    large.parts_reach([Queued]);
    grid["north"].edit_config(|old| old.replace("cap = 4", "cap = 3"));
    grid.restart("north");
    large.fails(&["at most 3 cores"]);
    second.submit(json!({"command": "true"})).succeeds();
    gate.open();
}
