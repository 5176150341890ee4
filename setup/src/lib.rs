//! Sets a server up, and finds what is wrong with one.
//!
//! [`init`] writes a configuration and a systemd unit that start as they are. [`doctor`] makes the
//! servers' own checks, and those that a server cannot make of itself.

pub mod doctor;
pub mod init;
mod mounts;

use std::fmt::Display;

/// As one word of a command that the reader is to run.
fn word(text: impl Display) -> String {
    let text = text.to_string();
    shlex::try_quote(&text).map_or_else(|_| text.clone(), Into::into)
}

fn host_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into()
}
