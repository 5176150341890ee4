//! The binary, tested as users run it. A test with `as_root` in its name makes local accounts, and
//! one with `real_` needs root and batch systems that the scripts in `.ci/batch` start.

#![allow(clippy::unwrap_used)]

mod architecture;
mod arrays;
mod batch_faults;
mod batch_systems;
mod ca;
mod check;
mod coallocation;
mod commands;
mod control;
mod crashes;
mod demo;
mod disclosure;
mod failures;
mod files;
mod fork;
mod formats;
mod full_disk;
mod gram;
mod harness;
mod http;
mod interactive;
mod lapses;
mod limits;
mod mail;
mod manual;
mod mpi;
mod multi_user;
mod network;
mod operating;
mod placement;
mod planning;
mod portal;
mod real_grid;
mod real_oar;
mod real_reservations;
mod refusals;
mod relay;
mod reservations;
mod rsl;
mod scripts;
mod setup;
mod simulate;
mod site_setup;
mod sites;
mod store;
mod tokens;
mod usage;
mod workflows;
