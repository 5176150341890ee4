//! What is learnt from past jobs: how long jobs run, and how long they wait.

mod forecast;
mod run_time;

pub use forecast::{Forecaster, Omens, Prospect};
pub use run_time::{Estimate, Evidence, Model, Precedent, Predictor, Shape};
