//! Findings, and how they get from the checks to whoever shows them.

use std::cell::RefCell;
use std::fmt::Display;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};

use downbeat_schemas::Span;
use serde::{Deserialize, Serialize};

/// Longer than any call that has a time limit of its own may take.
const LONGEST_SILENCE: Span = Span::from_minutes(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    Configuration,
    Files,
    Storage,
    Certificate,
    Trust,
    Accounts,
    Identity,
    Server,
    Clock,
    Peers,
    Batch,
    Trial,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Ok,
    Warning,
    Fault,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub severity: Severity,
    pub check: Check,
    pub text: String,
    /// All but `Ok` have one.
    pub remedy: Option<String>,
}

pub(super) struct Report {
    reader: mpsc::Sender<Finding>,
    told: RefCell<Vec<Finding>>,
}

impl Report {
    /// Several accounts may find the same. It is told once.
    pub fn tell(&self, finding: Finding) {
        if !self.told.borrow().contains(&finding) {
            self.told.borrow_mut().push(finding.clone());
            let _ = self.reader.send(finding);
        }
    }

    pub fn ok(&self, check: Check, text: impl Display) {
        self.tell(Finding { severity: Severity::Ok, check, text: text.to_string(), remedy: None });
    }

    /// As `ok`, unless this check has found something.
    pub fn otherwise_ok(&self, check: Check, text: impl Display) {
        if !self.told.borrow().iter().any(|it| it.check == check && it.severity != Severity::Ok) {
            self.ok(check, text);
        }
    }

    pub fn warn(&self, check: Check, text: impl Display, remedy: impl Display) {
        self.tell(Finding::of(Severity::Warning, check, text, remedy));
    }

    pub fn fault(&self, check: Check, text: impl Display, remedy: impl Display) {
        self.tell(Finding::of(Severity::Fault, check, text, remedy));
    }

    /// Reports an error as a fault.
    pub fn need<T>(
        &self,
        check: Check,
        result: Result<T, impl Display>,
        remedy: impl Display,
    ) -> Option<T> {
        result.map_err(|why| self.fault(check, why, remedy)).ok()
    }
}

impl Finding {
    pub(super) fn of(
        severity: Severity,
        check: Check,
        text: impl Display,
        remedy: impl Display,
    ) -> Self {
        Self { severity, check, text: text.to_string(), remedy: Some(remedy.to_string()) }
    }
}

/// They come as they are found. The checks have a thread of their own, since a call to a file
/// system or a directory service can hang for good.
pub struct Findings {
    found: mpsc::Receiver<Finding>,
    checks: Option<JoinHandle<std::io::Result<()>>>,
    patience: Span,
}

impl Findings {
    /// `wait` is what the checks may spend on purpose.
    pub(super) fn of(wait: Span, checks: impl AsyncFnOnce(&Report) + Send + 'static) -> Self {
        let (reader, found) = mpsc::channel();
        let checks = thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(checks(&Report { reader, told: RefCell::default() }));
            runtime.shutdown_background();
            Ok(())
        });
        Self { found, checks: Some(checks), patience: wait + LONGEST_SILENCE }
    }
}

impl Iterator for Findings {
    type Item = Finding;

    fn next(&mut self) -> Option<Finding> {
        self.checks.as_ref()?;
        let (text, remedy) = match self.found.recv_timeout(self.patience.duration()) {
            Ok(finding) => return Some(finding),
            Err(RecvTimeoutError::Timeout) => {
                self.checks = None;
                let text =
                    format!("a check has hung for {}, and the rest were not made", self.patience);
                (text, "look for a file system or a directory service that does not answer")
            }
            Err(RecvTimeoutError::Disconnected) => match self.checks.take()?.join() {
                Ok(Ok(())) => return None,
                _ => ("the checks could not be finished".into(), "run them again"),
            },
        };
        Some(Finding::of(Severity::Fault, Check::Files, text, remedy))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_that_hangs_is_a_fault_and_ends_the_findings() {
        let mut findings = Findings::of(Span::ZERO, async |_| std::future::pending().await);
        findings.patience = Span::from_millis(1);
        assert!(findings.next().is_some_and(|it| it.severity == Severity::Fault));
        assert_eq!(findings.next(), None);
    }
}
