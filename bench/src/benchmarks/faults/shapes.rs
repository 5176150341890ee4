//! The jobs of a campaign.

use std::path::Path;

use fastrand::Rng;
use serde_json::{Value, json};

use super::stage::{NORTH, SITES, SOUTH, WEST};
use crate::rig::BROKER;

/// Each adds its line to the file of the step before it.
pub const STEPS: [&str; 3] = ["a", "b", "c"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shape {
    Single,
    WithFiles,
    Coallocated,
    /// Co-allocated, in a window that it books.
    Booked,
    Array,
    Workflow,
    /// It would run for ten minutes.
    Cancelled,
    /// An hour's window for later jobs, which is cancelled too.
    Reservation,
}

/// Of every hundred jobs.
const MIX: [(Shape, usize); 8] = [
    (Shape::Single, 57),
    (Shape::WithFiles, 4),
    (Shape::Coallocated, 18),
    (Shape::Booked, 2),
    (Shape::Array, 6),
    (Shape::Workflow, 5),
    (Shape::Cancelled, 6),
    (Shape::Reservation, 2),
];

#[derive(Clone, Debug)]
pub struct Spec {
    pub shape: Shape,
    pub server: &'static str,
    pub retries: u32,
    /// Processes that start together.
    pub ranks: u32,
    /// 0 unless it is an array.
    pub tasks: u32,
    pub description: Value,
}

impl Spec {
    pub fn draw(dice: &mut Rng, number: usize, server: &'static str, script: &Path) -> Self {
        let mut shapes = MIX.iter().flat_map(|&(shape, share)| std::iter::repeat_n(shape, share));
        let shape = shapes.nth(dice.usize(..100)).unwrap_or(Shape::Single);
        let seconds = ["0", "0", "0", "0.1", "0.4", "1.5"][dice.usize(..6)];
        let manner = ["fails", "fails-once"].get(dice.usize(..20)).unwrap_or(&"ok");
        let (retries, command) =
            (dice.u32(..4).saturating_sub(1), json!([script, seconds, manner]));
        let with_files = |input: &str, step: &str| {
            let output = format!("{step}.txt");
            let command = json!([script, seconds, manner, input, output]);
            json!({"command": command, "inputs": [input], "outputs": [output]})
        };
        // The stand-in costs far more than a job does.
        let sites = match server {
            BROKER if dice.u32(..16) == 0 => vec![[NORTH, SOUTH][dice.usize(..2)], WEST],
            BROKER if dice.u32(..24) == 0 => SITES.into(),
            BROKER => vec![NORTH, SOUTH],
            site => vec![site, site],
        };
        let everywhere = Vec::from_iter(sites.iter().map(|site| json!({"site": site})));
        let (mut ranks, mut tasks) = (1, 0);
        let mut description = match shape {
            Shape::Single => {
                ranks = dice.u32(1..=5).saturating_sub(3).max(1);
                let site = dice.bool().then(|| sites[dice.usize(..sites.len())]);
                json!({"command": command, "count": ranks, "site": site})
            }
            Shape::WithFiles => with_files("input.txt", "c"),
            Shape::Coallocated | Shape::Booked => {
                ranks = sites.len() as u32;
                let reserve = if shape == Shape::Booked { "always" } else { "never" };
                json!({"command": command, "subjobs": everywhere, "reserve": reserve})
            }
            Shape::Array => {
                tasks = dice.u32(2..=12);
                json!({"command": command, "array": format!("1-{tasks}")})
            }
            Shape::Workflow => {
                let steps = ["input.txt", "a.txt", "b.txt"].into_iter().zip(STEPS);
                let steps = steps.map(|(input, name)| {
                    let mut step = with_files(input, name);
                    (step["name"], step["site"]) =
                        (name.into(), json!(dice.bool().then(|| sites[dice.usize(..2)])));
                    step
                });
                json!({"steps": Vec::from_iter(steps)})
            }
            Shape::Cancelled => {
                ranks = dice.u32(1..=2);
                json!({"command": [script, "600", "ok"], "subjobs": everywhere[..ranks as usize]})
            }
            Shape::Reservation => json!({"subjobs": everywhere, "reserve": "only"}),
        };
        description["name"] = number.to_string().into();
        description["walltime"] = if shape == Shape::Reservation { "1h" } else { "10m" }.into();
        description["sites"] = json!(sites[..if server == BROKER { sites.len() } else { 1 }]);
        description["retries"] = retries.into();
        Self { shape, server, retries, ranks, tasks, description }
    }

    pub fn is_to_be_cancelled(&self) -> bool {
        matches!(self.shape, Shape::Cancelled | Shape::Reservation)
    }

    /// The names of its steps. A job that has none is one step with no name.
    pub fn steps(&self) -> &'static [&'static str] {
        if self.shape == Shape::Workflow { &STEPS } else { &[""] }
    }

    pub fn has_files(&self) -> bool {
        matches!(self.shape, Shape::WithFiles | Shape::Workflow)
    }
}
