use std::fmt::Display;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileError {
    /// It is not there, or is not the asker's to see.
    #[error("{0}")]
    Missing(String),
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Retry(String),
    /// The disk is, which may pass.
    #[error("{0}")]
    Full(String),
}

pub type FileResult<T> = Result<T, FileError>;

impl FileError {
    /// For `map_err`: says what could not be done to which file.
    pub fn cannot<'a>(verb: &'a str, path: &'a Path) -> impl FnOnce(io::Error) -> Self + 'a {
        move |error| {
            let text = format!("cannot {verb} {}: {error}", path.display());
            match error.kind() {
                io::ErrorKind::NotFound => Self::Missing(text),
                io::ErrorKind::StorageFull => Self::Full(text),
                _ => Self::Refused(text),
            }
        }
    }

    pub fn refused(why: impl Display) -> Self {
        Self::Refused(why.to_string())
    }
}
