//! Real agents and real processes, with the test as their gatekeeper.

mod ending;
mod gatekeeper;
mod link;
mod nodes;
mod peers;
mod starting;
