//! What the benchmarks are built from: a grid, its peers, and the instruments.

mod arc;
mod clock;
mod gram5;
mod grid;
mod history;
mod peer;
mod processes;
mod relay;
mod sandbox;
mod server;
mod stamp;
mod tab;
mod timing;
mod user;

pub use arc::ArcCe;
pub use clock::faked_clock;
pub use gram5::Gram5;
pub use grid::{BROKER, Grid, Site};
pub use history::add_history;
pub use processes::{Memory, family, field, highest_peak, output};
pub use relay::Relay;
pub use sandbox::{Sandbox, checkout, free_ports};
pub use stamp::{Lifetime, Stamp, monotonic};
pub use tab::Tab;
pub use timing::{CLIENTS, concurrently, rate, repeat, time, until};
pub use user::User;
