//! Processes, as Linux has them.

pub mod family;
pub mod helper;
pub mod memory;
pub mod meter;
#[allow(unsafe_code)]
pub mod raw;
pub mod spawn;
pub mod terminal;
