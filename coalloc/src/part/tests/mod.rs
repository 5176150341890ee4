mod barrier;
mod files;
mod life;
mod tenure;

use downbeat_schemas::agent::Entry;
use downbeat_schemas::batch::{BatchAction, BatchError};
use downbeat_schemas::link::{Node, Rendezvous};

use super::*;

const RULES: Rules = Rules {
    abilities: Abilities { hold: true, suspend: false, signal: true },
    record_delay: Span::from_secs(60),
};

/// A part of two processes on each of its nodes, on a virtual clock.
struct Scene {
    part: Part,
    nodes: u32,
    now: Moment,
    written: u64,
}

fn id() -> BatchId {
    BatchId("812".into())
}

fn rendezvous() -> Rendezvous {
    Rendezvous { address: "n0".into(), port: 7000 }
}

fn grant() -> Grant {
    Grant {
        at: None,
        membership: 1,
        first_rank: 10,
        size: 20,
        subjob_index: 0,
        first_node: None,
        world: [].into(),
        rendezvous: rendezvous(),
        ports: [].into(),
    }
}

fn calls(actions: Vec<Action>) -> Vec<Call> {
    actions
        .into_iter()
        .filter_map(|it| if let Action::Call(call) = it { Some(call) } else { None })
        .collect()
}

fn reports(actions: Vec<Action>) -> Vec<Report> {
    let report = |it| if let Action::Report { report, .. } = it { Some(report) } else { None };
    actions.into_iter().filter_map(report).collect()
}

fn told(actions: Vec<Action>) -> Vec<(u32, ToAgent)> {
    let message =
        |it| if let Action::Tell { node, message } = it { Some((node, message)) } else { None };
    let messages = actions.into_iter().filter_map(message);
    messages.filter(|(_, message)| !matches!(message, ToAgent::Stored { .. })).collect()
}

impl Scene {
    fn submitting(nodes: u32) -> Self {
        let mut scene = Self { part: Part::new(2 * nodes), nodes, now: Moment::EPOCH, written: 0 };
        scene.on(Event::Woken);
        assert_eq!(calls(scene.on(Event::Turn)), [Call::Submit]);
        scene
    }

    fn queued(nodes: u32) -> Self {
        let mut scene = Self::submitting(nodes);
        scene.answer(Answer::Submitted(Ok(id())));
        scene
    }

    fn running(nodes: u32) -> Self {
        let mut scene = Self::queued(nodes);
        (0..nodes).for_each(|node| drop(scene.check_in(node)));
        scene.on(Event::Start(grant()));
        (0..nodes).for_each(|node| drop(scene.write(node, Entry::Started { at: Moment::EPOCH })));
        scene
    }

    fn on(&mut self, event: Event) -> Vec<Action> {
        self.part.on(event, self.now, RULES)
    }

    fn answer(&mut self, answer: Answer) -> Vec<Action> {
        self.on(Event::Answered(answer))
    }

    fn write(&mut self, node: u32, entry: Entry) -> Vec<Action> {
        self.written += 1;
        self.on(Event::Journal(node, Numbered { end: self.written, entry }))
    }

    fn check_in(&mut self, index: u32) -> Vec<Action> {
        self.on(Event::Connected(index));
        let node = Node { host: format!("n{index}"), processes: 2, rendezvous: rendezvous() };
        self.write(index, Entry::CheckedIn { node, of: self.nodes })
    }

    fn end(&mut self, node: u32, outcome: Outcome, interrupted: bool) -> Vec<Action> {
        self.write(node, Entry::Ended { ending: Ending { outcome, ran: true }, interrupted })
    }

    /// A poll, after which the journals hold nothing new.
    fn poll(&mut self, state: BatchState) {
        if calls(self.on(Event::Polled(state))) == [Call::Collect] {
            self.answer(Answer::Collected { more: false, log: "sh: downbeat: not found\n".into() });
        }
    }

    fn wait(&mut self, seconds: i64) {
        self.now = self.now + Span::from_secs(seconds);
    }

    fn tick(&mut self) -> Vec<Action> {
        self.now = self.part.deadline(self.now).unwrap();
        self.on(Event::Tick)
    }

    fn restart(&mut self) -> Vec<Action> {
        self.part = serde_json::from_str(&serde_json::to_string(&self.part).unwrap()).unwrap();
        self.on(Event::Woken)
    }

    fn outcome(&self) -> Option<Outcome> {
        self.part.ending().map(|ending| ending.outcome.clone())
    }
}
