//! What gatekeepers and brokers have in common.

use std::net::SocketAddr;
use std::path::Path;

use downbeat_api::{TokenSettings, Tokens};
use downbeat_conductor::{MailConfig, PostOffice};
use downbeat_identity::SubjectList;

use super::Check;
use super::report::Report;

pub(super) const CORRECT: &str = "correct the configuration; the server will not start with it";
pub(super) const MEND_LIST: &str = "correct that file, and let the server's accounts read it";

pub(super) struct Server<'a> {
    /// As its command is called.
    pub role: &'static str,
    pub file: &'a Path,
    pub listen: SocketAddr,
    pub state: &'a Path,
    pub certificate: &'a Path,
    pub key: &'a Path,
    pub trust: &'a Path,
    pub bans: Option<&'a Path>,
    pub audit: Option<&'a Path>,
    pub tokens: &'a TokenSettings,
    pub portal: &'a downbeat_portal::Config,
    pub mail: Option<&'a MailConfig>,
}

/// Both configurations have these keys.
macro_rules! server {
    ($role:literal, $file:expr, $config:expr) => {
        $crate::doctor::server::Server {
            role: $role,
            file: $file,
            listen: $config.listen,
            state: &$config.state,
            certificate: &$config.certificate,
            key: &$config.key,
            trust: &$config.trust,
            bans: $config.bans.as_deref(),
            audit: $config.audit.as_deref(),
            tokens: &$config.tokens,
            portal: &$config.portal,
            mail: $config.mail.as_ref(),
        }
    };
}
pub(super) use server;

impl Server<'_> {
    pub fn check_bans(&self, report: &Report) {
        report.need(Check::Configuration, self.bans.map(SubjectList::open).transpose(), MEND_LIST);
    }

    /// Opens them as the server does.
    pub fn check_tables(&self, report: &Report) {
        let check = Check::Configuration;
        let remedy =
            "correct that table, and let the server's account read the files that it names";
        if let Some(tokens) = report.need(check, Tokens::open(self.tokens, self.state), remedy) {
            report.need(check, self.portal.check(tokens.into()), remedy);
        }
        report.need(check, self.mail.map(PostOffice::open).transpose(), remedy);
    }
}
