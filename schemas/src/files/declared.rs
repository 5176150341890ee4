//! What a description says of files. Each is written as one string, where that says it all.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{BadPath, FilePath, Location, Tree};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "InputForm", into = "InputForm")]
pub struct InputFile {
    pub from: Location,
    /// Its path in the job's directory, if not the usual one.
    pub to: Option<FilePath>,
    /// A local input's files, under their paths in the job's directory. The client fills it in
    /// before it signs. Without it, a local input must come from an earlier step.
    pub tree: Option<Tree>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "OutputForm", into = "OutputForm")]
pub struct OutputFile {
    /// A file, a directory or a pattern in the job's directory.
    pub from: FilePath,
    /// A URL or a path at the site. `None` keeps it for `get`, and for later steps.
    pub to: Option<Location>,
    /// The job does not fail for the lack of it.
    pub optional: bool,
}

impl InputFile {
    pub fn new(from: Location) -> Self {
        Self { from, to: None, tree: None }
    }

    /// Files that a server holds already. `name` is what messages call them.
    pub fn stored(name: &FilePath, tree: Tree) -> Self {
        Self { tree: Some(tree), ..Self::new(Location::Local(name.to_string())) }
    }

    /// Its path in the job's directory. A local path that stays inside is kept, and of all others
    /// only the last name. `None` for `.` and `..`, whose files land in the directory itself.
    pub fn name(&self) -> Option<FilePath> {
        self.to.clone().or_else(|| self.local_path()).or_else(|| self.from.file_name())
    }

    /// The path under which an earlier step would list it as an output.
    pub fn local_path(&self) -> Option<FilePath> {
        match &self.from {
            Location::Local(path) if !path.starts_with("~/") => path.parse().ok(),
            _ => None,
        }
    }

    /// It is local, and nobody has said yet what is in it.
    pub fn is_unread(&self) -> bool {
        matches!(self.from, Location::Local(_)) && self.tree.is_none()
    }
}

impl OutputFile {
    pub fn new(from: FilePath) -> Self {
        Self { from, to: None, optional: false }
    }
}

/// A URL or a path at a site stands for the file with its last name.
impl std::str::FromStr for OutputFile {
    type Err = BadPath;

    fn from_str(text: &str) -> Result<Self, BadPath> {
        match text.parse()? {
            Location::Local(path) => path.parse().map(Self::new),
            to => Ok(Self {
                from: to.file_name().map_or_else(|| "".parse(), Ok)?,
                to: Some(to),
                optional: false,
            }),
        }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
enum InputForm {
    Short(Location),
    Long {
        from: Location,
        #[serde(skip_serializing_if = "Option::is_none")]
        to: Option<FilePath>,
        #[serde(skip_serializing_if = "Option::is_none")]
        tree: Option<Tree>,
    },
}

impl From<InputForm> for InputFile {
    fn from(form: InputForm) -> Self {
        match form {
            InputForm::Short(from) => Self::new(from),
            InputForm::Long { from, to, tree } => Self { from, to, tree },
        }
    }
}

impl From<InputFile> for InputForm {
    fn from(input: InputFile) -> Self {
        match input {
            InputFile { from, to: None, tree: None } => Self::Short(from),
            InputFile { from, to, tree } => Self::Long { from, to, tree },
        }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
enum OutputForm {
    Short(String),
    Long {
        from: FilePath,
        #[serde(skip_serializing_if = "Option::is_none")]
        to: Option<Location>,
        #[serde(default)]
        optional: bool,
    },
}

impl TryFrom<OutputForm> for OutputFile {
    type Error = BadPath;

    fn try_from(form: OutputForm) -> Result<Self, BadPath> {
        match form {
            OutputForm::Short(text) => text.parse(),
            OutputForm::Long { from, to, optional } => Ok(Self { from, to, optional }),
        }
    }
}

impl From<OutputFile> for OutputForm {
    fn from(output: OutputFile) -> Self {
        match output {
            OutputFile { from, to: None, optional: false } => Self::Short(from.to_string()),
            OutputFile { from, to, optional } => Self::Long { from, to, optional },
        }
    }
}
