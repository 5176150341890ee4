//! Mail about jobs. The desk stores a [`letter`] in the commit that stores its occasion, and the
//! [`postman`] sends it from there.

mod config;
mod letter;
mod postman;

use config::Rule;
pub use config::{BadMailConfig, MailConfig};
use downbeat_api::ApiError;
use downbeat_identity::subject_matches;
use downbeat_schemas::{Mail, MailAddress, Subject};
use lettre::message::Mailbox;
use lettre::{AsyncSmtpTransport, Tokio1Executor};
use tokio::sync::Notify;

pub struct PostOffice {
    transport: AsyncSmtpTransport<Tokio1Executor>,
    from: Mailbox,
    rules: Vec<Rule>,
    /// Rung when a letter has been stored.
    pub(crate) bell: Notify,
}

impl PostOffice {
    pub fn open(config: &MailConfig) -> Result<Self, BadMailConfig> {
        let (transport, from) = (config.transport()?, config.sender()?);
        Ok(Self { transport, from, rules: config.rules()?, bell: Notify::new() })
    }

    /// Refuses an address that the policy does not allow this owner.
    pub(crate) fn admit(&self, owner: &Subject, mail: &Mail) -> Result<(), ApiError> {
        let rule = self.rule_for(owner);
        let Some(refused) = mail.to.iter().find(|it| !rule.is_some_and(|rule| rule.allows(it)))
        else {
            return Ok(());
        };
        let remedy = match rule.filter(|rule| !rule.to.is_empty()) {
            Some(rule) => format!("use {}", rule.to.join(" or ")),
            None => "it allows you no address, so leave the mail out".into(),
        };
        Err(ApiError::Forbidden(format!(
            "`mail`: this server may not write to {refused}; {remedy}"
        )))
    }

    fn recipients(&self, owner: &Subject, mail: &Mail) -> Vec<MailAddress> {
        let Some(rule) = self.rule_for(owner) else { return vec![] };
        match mail.to.is_empty() {
            true => rule.usual_address().into_iter().collect(),
            false => mail.to.iter().filter(|address| rule.allows(address)).cloned().collect(),
        }
    }

    fn rule_for(&self, owner: &Subject) -> Option<&Rule> {
        self.rules.iter().find(|rule| subject_matches(&rule.subject, owner))
    }
}

/// Why a job that asks for mail will run without it.
pub(crate) fn warning(office: Option<&PostOffice>, owner: &Subject, mail: &Mail) -> Option<String> {
    let why = match office {
        None => "this server is not set up to send any",
        Some(office) if !office.recipients(owner, mail).is_empty() => return None,
        Some(_) => "this server has no address for you; name one in the job, or in your profile",
    };
    Some(format!("the job asks for mail, but none will be sent: {why}"))
}
