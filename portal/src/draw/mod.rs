//! Values as HTML and SVG. Nothing here does I/O or reads a clock, and `maud` escapes all text.

mod frame;
pub mod gantt;
pub mod graph;
mod scale;
pub mod timeline;
pub mod words;

pub use frame::{Page, Section, motif};
pub use scale::Percent;
