//! GRAM's job states and error codes.

use serde::{Deserialize, Serialize};

/// Each is one bit of a callback's mask.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Pending = 1,
    Active = 2,
    Failed = 4,
    Done = 8,
    Suspended = 16,
    Unsubmitted = 32,
    StageIn = 64,
    StageOut = 128,
}

/// Clients have their own words for each, and `globusrun` exits with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Code(pub u8);

impl Code {
    pub const UNSUPPORTED_ATTRIBUTE: Self = Self(1);
    pub const IO: Self = Self(3);
    pub const BAD_DIRECTORY: Self = Self(4);
    pub const NO_SUCH_EXECUTABLE: Self = Self(5);
    pub const AUTHENTICATION: Self = Self(7);
    pub const CANCELLED: Self = Self(8);
    pub const CANCELLED_BY_SYSTEM: Self = Self(9);
    pub const NO_SUCH_STDIN: Self = Self(11);
    pub const UNREACHABLE: Self = Self(12);
    pub const EXECUTION_FAILED: Self = Self(17);
    pub const BAD_QUEUE: Self = Self(37);
    pub const BAD_PROJECT: Self = Self(38);
    pub const UNDEFINED_VARIABLE: Self = Self(39);
    pub const DRY_RUN: Self = Self(41);
    pub const STAGING_EXECUTABLE: Self = Self(43);
    pub const STAGING_STDIN: Self = Self(44);
    pub const BAD_RSL: Self = Self(48);
    pub(crate) const VERSION_MISMATCH: Self = Self(49);
    pub const NOT_EXECUTABLE: Self = Self(72);
    pub const STDOUT: Self = Self(73);
    pub const STDERR: Self = Self(74);
    pub const CALLBACK_REFUSED: Self = Self(77);
    pub const NO_SUCH_CALLBACK: Self = Self(78);
    pub const NO_EXECUTABLE: Self = Self(81);
    pub const BAD_MESSAGE: Self = Self(91);
    pub(crate) const UNKNOWN_QUERY: Self = Self(92);
    pub const SIGNAL_FAILED: Self = Self(107);
    pub(crate) const UNKNOWN_SIGNAL: Self = Self(108);
    pub const AWAITING_COMMIT: Self = Self(110);
    pub const COMMIT_TIMED_OUT: Self = Self(111);
    pub const CANNOT_STORE: Self = Self(123);
    pub const OTHER_OUTPUT_SIZE: Self = Self(129);
    pub const MANAGER_STOPPED: Self = Self(130);
    pub const PROXY_EXPIRED: Self = Self(131);
    pub const UNEXPECTED_COMMIT: Self = Self(133);
    pub const STAGE_IN: Self = Self(135);
    pub const SCRATCH: Self = Self(136);
    pub const BAD_STDIO_UPDATE: Self = Self(139);
    pub const STAGE_OUT: Self = Self(155);
    pub const UNKNOWN_JOB: Self = Self(156);
    pub const DELEGATION: Self = Self(157);

    pub fn because(self, detail: impl ToString) -> Failure {
        Failure { code: self, detail: Some(detail.to_string()) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub code: Code,
    /// What the code's own words leave out.
    pub detail: Option<String>,
}

impl From<Code> for Failure {
    fn from(code: Code) -> Self {
        Self { code, detail: None }
    }
}

/// What a callback, or the answer to a query, says of a job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    pub state: State,
    pub failure: Option<Failure>,
}

impl From<State> for Standing {
    fn from(state: State) -> Self {
        Self { state, failure: None }
    }
}

impl From<Failure> for Standing {
    fn from(failure: Failure) -> Self {
        Self { state: State::Failed, failure: Some(failure) }
    }
}
