//! Signals, by the names that users know.

use std::fmt;
use std::str::FromStr;

use crate::text_form::text_form;

/// A signal that can be sent to a job's processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal(u8);

/// Linux's signals, from number 1.
const SIGNAL_NAMES: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2",
    "PIPE", "ALRM", "TERM", "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG",
    "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO", "PWR", "SYS",
];

impl Signal {
    pub fn from_number(number: u8) -> Option<Self> {
        (1..=SIGNAL_NAMES.len()).contains(&number.into()).then_some(Self(number))
    }

    pub fn number(self) -> u8 {
        self.0
    }
}

/// The name without `SIG`.
impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(SIGNAL_NAMES[usize::from(self.0) - 1])
    }
}

impl FromStr for Signal {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let upper = text.to_ascii_uppercase();
        let name = upper.strip_prefix("SIG").unwrap_or(&upper);
        let named = (1..).zip(SIGNAL_NAMES).find(|(_, known)| *known == name).map(|(n, _)| n);
        named.or(text.parse().ok()).and_then(Self::from_number).ok_or_else(|| {
            format!("{text:?} is not a signal; use a name such as USR1, or a number from 1 to 31")
        })
    }
}

text_form!(Signal, "A signal's name, such as `USR1`");
