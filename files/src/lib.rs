//! How files are cut, kept and carried.
//!
//! Files that were [found](survey) are [`pack`]ed into [`Piece`]s of a few MiB: small files share
//! one, and a large file has many. A [`Manifest`] lists them, and is itself kept as pieces. So all
//! that is ever stored or sent is a piece, known by its digest. That one rule bounds memory, checks
//! every byte, resumes a transfer where it was cut, and sends nothing twice.
//!
//! Servers keep pieces on [`Shelves`], and ask each other for them over a [`Ferry`]. Whoever needs
//! the files [`unpack`]s them from any [`Source`].

mod buffer;
mod ceiling;
pub mod errands;
mod error;
mod ferry;
mod find;
mod manifest;
mod medium;
mod pack;
mod piece;
mod shelf;
mod staged;
#[cfg(test)]
mod tests;
mod threads;
mod unpack;
pub mod web;

pub use buffer::{Buffer, read_piece};
pub use ceiling::{Ceiling, free_space};
pub use error::{FileError, FileResult};
pub use ferry::{Answerer, Ferry, from_json, to_json};
pub use find::{Found, Kind, Pattern, Survey, Unfit, at_site, find_local, resolve_inside, survey};
pub use manifest::{Entry, Manifest};
pub use medium::{BucketConfig, FileStore};
pub use pack::{pack, pack_stream};
pub use piece::{Piece, Sink, Source, WINDOW};
pub use shelf::{Shelf, ShelfRules, Shelves, sweep_times};
pub use staged::{STAGED_FILE, Staged};
pub use threads::blocking;
pub use unpack::{make_way, unpack};
