//! Turns a subjob's `software`, `container` and `terminal` into this site's own terms.

use downbeat_schemas::live::Connection;
use downbeat_schemas::{Command, Description, OsText, Span, Subjob, must_succeed};

use crate::Config;

/// A user gives a sign of life every second.
const LEAST_PATIENCE: Span = Span::from_secs(3);

pub(super) fn connection(signed: &Description, config: &Config) -> Option<Connection> {
    let patience = config.shells.abandon_after.max(LEAST_PATIENCE);
    let terminal = signed.terminal.map(|size| Connection::Terminal { size, patience });
    signed.interactive.then(|| terminal.unwrap_or(Connection::Input))
}

pub(super) fn as_run_here(mut subjob: Subjob, config: &Config) -> Subjob {
    let recipe = |wanted: &String| {
        let (_, recipe) =
            config.software.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
        must_succeed(&recipe.replace("\r\n", "\n"))
    };
    let lines = subjob.software.iter().filter_map(recipe).chain(subjob.setup.take());
    subjob.setup = lines.reduce(|first, next| format!("{first}\n{next}"));
    if let Some(image) = subjob.container.take() {
        let inside = match subjob.command {
            Command::Program(words) => words,
            Command::Shell(line) => ["/bin/sh", "-c", &line].map(OsText::from).into(),
        };
        let gpus = (subjob.gpus > 0).then_some("--nv");
        let outside =
            config.apptainer.iter().map(String::as_str).chain(gpus).chain([image.as_str()]);
        subjob.command = Command::Program(outside.map(OsText::from).chain(inside).collect());
    }
    subjob
}
