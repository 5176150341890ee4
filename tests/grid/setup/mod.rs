//! `downbeat init` and `downbeat doctor`.

mod doctor;
mod init;

use std::net::Ipv4Addr;

use downbeat_setup::doctor::{Check, Finding, Severity};
use tokio::net::TcpSocket;

use crate::harness::User;

/// Nothing listens there, and no other test takes it while the socket is kept.
fn spare_address() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    (socket, address)
}

#[derive(Debug)]
struct Diagnosis(Vec<Finding>);

impl Diagnosis {
    #[track_caller]
    fn of(user: &User, arguments: &[&str], status: i32) -> Self {
        let finished = user.downbeat(&[&["doctor", "--json"], arguments].concat());
        let lines = serde_json::Deserializer::from_slice(finished.exits(status));
        Self(lines.into_iter().map(Result::unwrap).collect())
    }

    #[track_caller]
    fn has(&self, severity: Severity, check: Check, text: &str, remedy: &str) -> &Self {
        let is_it = |it: &Finding| {
            (it.severity, it.check) == (severity, check)
                && it.text.contains(text)
                && it.remedy.as_deref().unwrap_or_default().contains(remedy)
        };
        assert!(self.0.iter().any(is_it), "no {severity:?} of {text:?}, {remedy:?} in {self:#?}");
        self
    }

    #[track_caller]
    fn fault(&self, check: Check, text: &str, remedy: &str) -> &Self {
        self.has(Severity::Fault, check, text, remedy)
    }

    #[track_caller]
    fn warning(&self, check: Check, text: &str, remedy: &str) -> &Self {
        self.has(Severity::Warning, check, text, remedy)
    }

    #[track_caller]
    fn ok(&self, check: Check, text: &str) -> &Self {
        self.has(Severity::Ok, check, text, "")
    }

    /// The tests' certificates last a day, and their directory may be in memory.
    #[track_caller]
    fn is_clean(&self) -> &Self {
        let is_expected = |it: &Finding| {
            it.severity == Severity::Ok
                || it.check == Check::Storage
                || it.text.contains("expires in")
        };
        assert!(self.0.iter().all(is_expected), "{self:#?}");
        self
    }
}
