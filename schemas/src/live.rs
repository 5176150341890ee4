//! What passes between a user and a running process, past every store.
//!
//! Two streams cross: the process's input and, if it has a terminal, its screen. The servers on
//! the way only pass messages on, in order, and may drop any. The two ends number their bytes, and
//! keep them until the other has used them.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text_form::text_form;
use crate::{Blob, Span, limits};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Live {
    /// Bytes of the sender's stream, from this position.
    Data { at: u64, bytes: Blob },
    /// The sender has sent up to `end`, and still has all from `kept`. With `is_all`, the stream
    /// ends there. It is repeated every second, as a sign of life, and is answered by `Taken`.
    Sent { kept: u64, end: u64, is_all: bool },
    /// The other's stream has been used up to `end`, and is to be sent `again` from that position.
    Taken { end: u64, again: Option<u64> },
    /// From the user.
    Resize(TerminalSize),
    /// From the server: a newer connection has the job.
    Replaced,
}

impl Live {
    /// Whether a server passes it on.
    pub fn may_pass(&self) -> bool {
        match self {
            Self::Data { bytes, .. } => bytes.0.len() as u64 <= limits::LIVE_CHUNK.bytes(),
            Self::Replaced => false,
            Self::Sent { .. } | Self::Taken { .. } | Self::Resize(_) => true,
        }
    }
}

/// How an agent connects the job's first process to its owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Connection {
    /// Its standard input is a pipe.
    Input,
    /// The job ends if nothing is heard from the user for `patience`.
    Terminal { size: TerminalSize, patience: Span },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TerminalSize {
    pub columns: u16,
    pub rows: u16,
}

impl TerminalSize {
    pub const USUAL: Self = Self { columns: 80, rows: 24 };
}

impl fmt::Display for TerminalSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.columns, self.rows)
    }
}

impl FromStr for TerminalSize {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let size = text.trim().split_once(['x', 'X']).and_then(|(columns, rows)| {
            Some(Self { columns: columns.parse().ok()?, rows: rows.parse().ok()? })
        });
        size.ok_or("write `true`, or its columns and rows as in `80x24`")
    }
}

text_form!(TerminalSize, "Columns and rows, such as `80x24`");
