//! What a part runs. It needs a shell only to redirect, or for what only the site can tell.

use std::collections::BTreeMap;

use super::Value;
use crate::jobfile::Settings;
use crate::{Command, OsText};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Program {
    /// A relative one lies in `directory`: GRAM searches no `PATH`.
    pub executable: Value,
    pub arguments: Vec<Value>,
    pub environment: BTreeMap<String, Value>,
    /// `None` is a fresh scratch directory.
    pub directory: Option<Value>,
    /// These are files at the site.
    pub stdin: Option<Value>,
    pub stdout: Option<Value>,
    pub stderr: Option<Value>,
}

impl Default for Program {
    fn default() -> Self {
        Self {
            executable: "".into(),
            arguments: vec![],
            environment: BTreeMap::new(),
            directory: Some("~".into()),
            stdin: None,
            stdout: None,
            stderr: None,
        }
    }
}

impl Program {
    pub(super) fn add_library_paths(&mut self, more: &[Value]) {
        let (path, colon) = (self.environment.remove("LD_LIBRARY_PATH"), Value::from(":"));
        let entries = path.iter().chain(more).flat_map(|it| [&colon, it]);
        self.environment.insert("LD_LIBRARY_PATH".into(), Value::join(entries.skip(1)));
    }

    /// Whether only a shell at the site can tell its directory.
    pub(super) fn has_computed_directory(&self) -> bool {
        self.directory.as_ref().is_some_and(|it| plain_directory(it).is_none())
    }

    pub(super) fn fill(self, settings: &mut Settings) {
        let mut steps = vec![];
        if let Some(directory) = &self.directory {
            settings.directory = plain_directory(directory).or_else(|| {
                steps.push(format!("cd -- {}", for_shell(directory)));
                Some("~".into())
            });
        }
        let mut exports = vec![];
        for (name, value) in self.environment {
            match value.text() {
                Some(text) => drop(settings.env.insert(name, text.into())),
                None => exports.push(format!("{}={}", quoted(&name), for_shell(&value))),
            }
        }
        if !exports.is_empty() {
            steps.push(format!("export {}", exports.join(" ")));
        }
        let words = [vec![in_directory(self.executable)], self.arguments].concat();
        let streams = [("<", self.stdin), (">>", self.stdout), ("2>>", self.stderr)];
        let redirections: Vec<_> = streams
            .iter()
            .filter_map(|(sign, file)| Some(format!("{sign} {}", for_shell(file.as_ref()?))))
            .collect();
        let plain: Option<Vec<_>> = words.iter().map(|it| it.text().map(OsText::from)).collect();
        settings.command = Some(match plain {
            Some(words) if steps.is_empty() && redirections.is_empty() => Command::Program(words),
            _ => {
                let line: Vec<_> = words.iter().map(for_shell).chain(redirections).collect();
                steps.push(format!("exec {}", line.join(" ")));
                Command::Shell(steps.join(" && "))
            }
        });
    }
}

/// The directory as a description can name it.
fn plain_directory(directory: &Value) -> Option<String> {
    match directory.pieces() {
        [Value::Literal(path)] => Some(path.clone()),
        [home] if home.variable() == Some("HOME") => Some("~".into()),
        [home, Value::Literal(path)]
            if home.variable() == Some("HOME") && path.starts_with('/') =>
        {
            Some(format!("~{path}"))
        }
        _ => None,
    }
}

fn in_directory(executable: Value) -> Value {
    let is_anchored = executable.pieces().first().is_some_and(|first| match first.text() {
        Some(path) => path.starts_with('/') || path.starts_with("./"),
        None => first.variable() == Some("HOME"),
    });
    if is_anchored { executable } else { Value::join([&"./".into(), &executable]) }
}

fn for_shell(word: &Value) -> String {
    let piece = |piece: &Value| match piece.variable() {
        // Not every batch system sets it.
        Some("LOGNAME") => "\"$(id -un)\"".into(),
        Some(name) => format!("\"${name}\""),
        None => quoted(piece.text().unwrap_or_default()),
    };
    word.pieces().iter().map(piece).collect()
}

/// A NUL byte is left for the description's own check to refuse.
fn quoted(text: &str) -> String {
    shlex::Quoter::new().allow_nul(true).quote(text).unwrap_or_default().into()
}
