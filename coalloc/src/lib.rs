//! Starting together. Three state machines, with no I/O and no clock:
//!
//! - a [`job::Job`] lives at its conductor, gathers its parts behind the barrier and grants the start;
//! - a [`part::Part`] lives at a site, and sees one placement through the batch system;
//! - an [`array::Sweep`] lives at the conductor too, and leases an array's tasks to its allocations.
//!
//! Each takes an event and the time, and returns what to do. Its shell must store the machine
//! before doing any of that. What they say to each other can be lost or repeated without harm.

pub mod approach;
pub mod array;
pub mod contention;
pub mod job;
pub mod part;

/// For counted references: lets go of `own` if `other` is equal to it.
pub fn share<T: Clone + PartialEq>(own: &mut T, other: &T) {
    if own == other {
        own.clone_from(other);
    }
}
