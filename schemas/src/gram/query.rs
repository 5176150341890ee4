//! What a client may ask at a job's contact.

use serde::{Deserialize, Serialize};

use super::{Code, Message, State};
use crate::Span;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Query {
    Status,
    Cancel,
    Register(Callback),
    Unregister(String),
    Renew,
    Suspend,
    Resume,
    CommitStart,
    CommitEnd,
    ExtendCommit(Span),
    /// With RSL that says where the output is to go now.
    Redirect(String),
    /// Whether standard output and error have these sizes. `None` stands for any.
    CheckSizes([Option<u64>; 2]),
    StopManager,
}

/// Where a client listens, and for which states.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Callback {
    pub url: String,
    pub mask: u32,
}

impl Callback {
    pub fn wants(&self, state: State) -> bool {
        self.mask & state as u32 != 0
    }

    /// The one that comes with a submission, if any.
    pub fn of(submission: &Message) -> Option<Self> {
        let url = submission.get("callback-url").filter(|url| !url.is_empty())?;
        Self::new(submission.get("job-state-mask")?, url)
    }

    fn new(mask: &str, url: &str) -> Option<Self> {
        // Clients print it as a signed number.
        Some(Self { url: url.into(), mask: mask.parse::<i64>().ok()? as u32 })
    }
}

impl Query {
    pub fn of(message: &Message) -> Result<Self, Code> {
        message.check_version()?;
        match first_word(message.get("").ok_or(Code::BAD_MESSAGE)?) {
            ("status", _) => Ok(Self::Status),
            ("cancel", _) => Ok(Self::Cancel),
            ("renew", _) => Ok(Self::Renew),
            ("register", rest) => {
                let (mask, url) = first_word(rest);
                Callback::new(mask, url).map(Self::Register).ok_or(Code::BAD_MESSAGE)
            }
            ("unregister", url) => Ok(Self::Unregister(url.into())),
            ("signal", rest) => Self::signal(rest),
            _ => Err(Code::UNKNOWN_QUERY),
        }
    }

    fn signal(text: &str) -> Result<Self, Code> {
        let size = |text: &str| text.parse::<i64>().map(|it| it.try_into().ok()).ok();
        let signal = match first_word(text) {
            ("1", _) => Some(Self::Cancel),
            ("2", _) => Some(Self::Suspend),
            ("3", _) => Some(Self::Resume),
            ("5", _) => Some(Self::CommitStart),
            ("6", seconds) => {
                seconds.parse::<u32>().ok().map(|it| Self::ExtendCommit(Span::from_secs(it.into())))
            }
            ("7", rsl) => Some(Self::Redirect(rsl.into())),
            ("8", sizes) => {
                let (stdout, stderr) = first_word(sizes);
                size(stdout).zip(size(stderr)).map(|sizes| Self::CheckSizes(sizes.into()))
            }
            ("9", _) => Some(Self::StopManager),
            ("10", _) => Some(Self::CommitEnd),
            _ => return Err(Code::UNKNOWN_SIGNAL),
        };
        signal.ok_or(Code::BAD_MESSAGE)
    }
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once(' ').map_or((text, ""), |(word, rest)| (word, rest.trim()))
}
