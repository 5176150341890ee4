//! Where a file is: inside a job's directory, or somewhere else.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use crate::SiteName;
use crate::text_form::text_form;

const LONGEST_PATH: usize = 2048;
const LONGEST_NAME: usize = 255;
const LONGEST_LOCATION: usize = 8192;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} {problem}")]
pub struct BadPath {
    text: String,
    problem: &'static str,
}

fn bad<T>(text: &str, problem: &'static str) -> Result<T, BadPath> {
    Err(BadPath { text: text.chars().take(120).collect(), problem })
}

/// A path that stays inside the directory that it is joined to. It has no `.` or empty parts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FilePath(Box<str>);

impl FilePath {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn join(&self, below: &Self) -> Self {
        Self(format!("{self}/{below}").into())
    }

    /// It is `other`, or a directory above it.
    pub fn covers(&self, other: &Self) -> bool {
        other.0.strip_prefix(&*self.0).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// It may stand for many files.
    pub fn is_pattern(&self) -> bool {
        self.0.contains(['*', '?', '[', '{'])
    }
}

impl AsRef<Path> for FilePath {
    fn as_ref(&self) -> &Path {
        Path::new(&*self.0)
    }
}

impl fmt::Display for FilePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl FromStr for FilePath {
    type Err = BadPath;

    fn from_str(text: &str) -> Result<Self, BadPath> {
        let names: Vec<&str> = text.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
        if text.starts_with('/') || names.contains(&"..") {
            bad(text, "leads outside the job's directory; give a path inside it, without `..`")
        } else if names.is_empty() {
            bad(text, "names no file; write `*` for all that is in the directory")
        } else if text.len() > LONGEST_PATH || names.iter().any(|it| it.len() > LONGEST_NAME) {
            bad(text, "is too long: a path has at most 2048 bytes, and a name in it 255")
        } else if text.contains('\0') {
            bad(text, "holds a NUL byte")
        } else {
            Ok(Self(names.join("/").into()))
        }
    }
}

text_form!(FilePath, "A relative path without `..`");

/// Where an input comes from, or an output goes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Location {
    /// A path or a pattern on the submitter's machine, relative to the job file.
    Local(String),
    /// An `https://` URL.
    Web(String),
    /// `site://north/data/x` is `/data/x` at `north`; `site://north/~/x` is in the account's home.
    Site { site: SiteName, path: String },
}

impl Location {
    pub fn site(&self) -> Option<&SiteName> {
        if let Self::Site { site, .. } = self { Some(site) } else { None }
    }

    /// The last name in its path.
    pub fn file_name(&self) -> Option<FilePath> {
        let path = match self {
            Self::Local(path) | Self::Site { path, .. } => path,
            Self::Web(url) => url.split(['?', '#']).next()?.splitn(4, '/').nth(3)?,
        };
        path.trim_end_matches('/').rsplit('/').next()?.parse().ok()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(text) | Self::Web(text) => f.pad(text),
            Self::Site { site, path } => {
                write!(f, "site://{site}/{}", path.trim_start_matches('/'))
            }
        }
    }
}

impl FromStr for Location {
    type Err = BadPath;

    fn from_str(text: &str) -> Result<Self, BadPath> {
        if text.is_empty() || text.len() > LONGEST_LOCATION || text.contains('\0') {
            return bad(text, "cannot name a file: use 1 to 8192 bytes, and no NUL");
        }
        let is_scheme = |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || c == '+');
        let Some((scheme, rest)) = text.split_once("://").filter(|(it, _)| is_scheme(it)) else {
            return Ok(Self::Local(text.into()));
        };
        let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
        let path = path.trim_start_matches('/');
        match (scheme.to_ascii_lowercase().as_str(), host.parse()) {
            ("https", _) if host.is_empty() || text.contains(char::is_control) => {
                bad(text, "is not a URL; write it like `https://host/path`")
            }
            ("https", _) => Ok(Self::Web(format!("https://{rest}"))),
            ("site", Ok(site)) if path.starts_with("~/") => {
                Ok(Self::Site { site, path: path.into() })
            }
            ("site", Ok(site)) if !path.is_empty() => {
                Ok(Self::Site { site, path: format!("/{path}") })
            }
            ("site", _) => {
                bad(text, "names no file at a site; write it like `site://north/data/x`")
            }
            _ => bad(text, "cannot be reached; use a path, `https://` or `site://`"),
        }
    }
}

text_form!(Location, "A path, an `https://` URL, or `site://NAME/PATH`");

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_path_is_tidied_or_refused() {
        assert_eq!("./a//b/".parse::<FilePath>().map(|it| it.to_string()), Ok("a/b".into()));
        for text in ["", ".", "/etc/passwd", "..", "a/../../b", "a\0"] {
            assert!(text.parse::<FilePath>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_location_knows_its_file() {
        let name = |text: &str| Some(text.parse::<Location>().ok()?.file_name()?.to_string());
        for text in ["../x/mesh/", "HTTPS://h/a/mesh?v=1/2", "site://north/~/mesh"] {
            assert_eq!(name(text).as_deref(), Some("mesh"), "{text}");
        }
        for text in ["https://host", "http://host/mesh", "site://north", ".."] {
            assert_eq!(name(text), None, "{text}");
        }
    }

    proptest! {
        #[test]
        fn a_location_reads_back(text in "(site://|https://|)[a-c~./:]{0,12}") {
            if let Ok(location) = text.parse::<Location>() {
                prop_assert_eq!(location.to_string().parse(), Ok(location));
            }
        }
    }
}
