//! Bounds on what users and peers may send. `docs/limits.md` lists them.

use crate::{Size, Span};

/// A job file, and a description as JSON.
pub const DESCRIPTION: Size = Size::from_mib(1);
/// A request body, and one message on a link.
pub const MESSAGE: Size = Size::from_mib(4);
pub const LABELS: usize = 32;
/// Brackets inside brackets in RSL.
pub const RSL_DEPTH: usize = 100;
pub const SUBJOBS: usize = 256;
pub const STEPS: usize = 10_000;
/// All of a workflow's steps, as JSON.
pub const WORKFLOW: Size = Size::from_mib(2);
/// Processes in one job.
pub const PROCESSES: u32 = 1_000_000;
/// Nodes in one job.
pub const NODES: u32 = 10_000;
/// Cores, and GPUs, of one process.
pub const PER_PROCESS: u32 = 4096;
/// One argument, or one variable with its name. Linux starts no program with a longer one.
pub const ARGUMENT: Size = Size::from_bytes(128 * 1024 - 1);
pub const WALLTIME: Span = Span::from_hours(366 * 24);
pub const RETRIES: u32 = 100;
/// Standard output and error of one subjob, in one attempt. Past it, the subjob fails.
pub const OUTPUT: Size = Size::from_mib(256);
/// One piece of output in a message.
pub const OUTPUT_CHUNK: Size = Size::from_kib(64);
/// One piece of live input, or of a terminal's screen.
pub const LIVE_CHUNK: Size = Size::from_kib(32);
/// What one end of a live stream may send before the other has used it.
pub const LIVE_WINDOW: Size = Size::from_mib(1);
/// Addresses in a job's `mail`.
pub const MAIL_ADDRESSES: usize = 8;
/// Declared ports in one job.
pub const PORTS: usize = 64;
/// Relayed connections from and to one part, at once.
pub const RELAYED: usize = 1024;
/// What all the ranks of an MPI job tell each other at one fence.
pub const FENCE: Size = Size::from_mib(2);
/// Jobs in a site's `full` view: this many running ones, and as many queued.
pub const LISTED_JOBS: usize = 2000;
/// Entries in one subjob's `inputs`, and in its `outputs`.
pub const DECLARED_FILES: usize = 4096;
/// Files and directories in one input, and in all of a part's outputs.
pub const FILES: usize = 200_000;
/// Files are stored, sent and checked in pieces of at most this size.
pub const PIECE: Size = Size::from_mib(4);
/// Tasks in one array.
pub const TASKS: u32 = 10_000_000;
/// An array's table, or its file of lines.
pub const TABLE: Size = Size::from_mib(256);
pub const COLUMNS: usize = 1024;
/// One value in a table, or one line.
pub const CELL: Size = Size::from_kib(64);
/// How long a subjob's `setup` and recipes may take on a node.
pub const SETUP: Span = Span::from_minutes(5);
