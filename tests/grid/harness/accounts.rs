//! Local accounts that last as long as one test.

use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use downbeat_schemas::Ticket;

/// The account tools give up on a locked password file.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

pub struct Account(pub String);

impl Account {
    pub fn fresh_name() -> String {
        format!("dbt{}", &Ticket::from_random(downbeat_identity::random()).as_str()[..8])
    }

    /// `options` are those of `useradd`.
    pub fn create(name: String, homes: &Path, options: &[&str]) -> Self {
        let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
        let mut useradd = Command::new("/usr/sbin/useradd");
        useradd.args(["--create-home", "--user-group", "--base-dir"]).arg(homes);
        assert!(useradd.args(options).arg(&name).status().unwrap().success(), "this needs root");
        Self(name)
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
        let _ = Command::new("/usr/sbin/userdel").args(["--force", &self.0]).output();
    }
}
