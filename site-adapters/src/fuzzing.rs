//! Reads one text as the reply to every command of every batch system.

use std::sync::LazyLock;

use downbeat_schemas::batch::{BatchRequest, Tag};
use downbeat_schemas::link::Window;
use downbeat_schemas::{Moment, Needs, Span};
use serde_json::{Value, json};

pub use crate::dialects::Templates;
use crate::dialects::{GridEngine, HtCondor, Lsf, Oar, Pbs, Slurm, Torque};
use crate::driver::{Booking, Dialect, Period, Reply, Submission, Wanted, plain_id};

static REQUEST: LazyLock<BatchRequest> = LazyLock::new(|| BatchRequest {
    tag: Tag::parse("db-ourticket-1").expect("it is a tag"),
    needs: Needs::processes(1),
    walltime: Span::from_minutes(10),
    project: None,
    qos: None,
    reservation: None,
    native: vec![],
    directory: "/jobs/1".into(),
    command: vec!["agent".into()],
});

/// `described` are systems of the `command` adapter.
pub fn replies(text: &str, described: &[Templates]) {
    read(&Slurm::default(), text);
    read(&Oar::default(), text);
    read(&GridEngine::default(), text);
    read(&HtCondor::default(), text);
    read(&Torque::default(), text);
    for listing in [json!({}), json!({"listing": "dsv"}), json!({"listing": "text"})] {
        read(&with::<Pbs>(listing), text);
    }
    for json in [true, false] {
        read(&with::<Lsf>(json!({"json": json})), text);
    }
    described.iter().for_each(|system| read(system, text));
}

fn with<D: serde::de::DeserializeOwned>(settings: Value) -> D {
    serde_json::from_value(settings).expect("the dialect has these settings")
}

fn read(dialect: &impl Dialect, text: &str) {
    let (tag, failed) =
        (&REQUEST.tag, Reply { status: 1, errors: text.into(), ..Reply::default() });
    let job = || Submission::new(&REQUEST, "/bin/sh", vec![]).expect("the request is sound");
    let window = Window { start: Moment::EPOCH, end: Moment::EPOCH + REQUEST.walltime };
    for reply in &[Reply { output: text.into(), ..Reply::default() }, failed] {
        let histories = [Wanted::All, Wanted::Tagged(tag)]
            .map(|it| dialect.history("u", it, Period::default()));
        let listings = [dialect.list("u", 1), dialect.search("u", tag)].map(Some);
        let listings =
            listings.into_iter().chain(histories).chain([dialect.explain(&[])]).flatten();
        let records = listings.flat_map(|it| (it.read)(reply).unwrap_or_default());
        let submitted = dialect.submit(&job()).and_then(|it| (it.read)(reply));
        for id in records.map(|record| record.id).chain(submitted) {
            assert!(plain_id(&id.0).is_some(), "{id:?} is not safe to hand to a command");
        }
        let _ = (dialect.workload().map(|it| (it.read)(reply)), reply.cancelled());
        if let Some(reservations) = dialect.reservations() {
            let booking = Booking { job: job(), user: "u", window, packed: None };
            let _ = reservations.reserve(&booking).map(|it| (it.read)(reply));
            let _ = (reservations.standing("u").read)(reply);
        }
    }
    // A form feed separates the outputs of several commands.
    let outputs = text.split('\x0c').cycle().take(dialect.survey().len()).map(Into::into);
    let capacity = dialect.capacity(&outputs.collect::<Vec<_>>());
    assert!(capacity.is_none_or(|capacity| capacity.free_cores <= capacity.cores));
}
