//! The mail that a job asks for.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::MailAddress;
use crate::text_form::text_form;

/// It is about the whole job, however many tasks, steps or attempts that has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Mail {
    /// If empty, the address that the server's policy has for the owner.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub to: Vec<MailAddress>,
    pub on: BTreeSet<Occasion>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Occasion {
    Start,
    /// In any way.
    End,
    /// It has failed, or is lost.
    Failure,
}

impl Mail {
    /// At the end, unless `on` says otherwise.
    pub fn new(to: Vec<MailAddress>, on: Option<Vec<Occasion>>) -> Self {
        Self { to, on: on.map_or([Occasion::End].into(), BTreeSet::from_iter) }
    }

    /// What a job asks for, with the gaps filled from a profile.
    pub(crate) fn over(own: Option<Self>, default: Option<&Self>) -> Option<Self> {
        let mut mail = own.or_else(|| default.cloned()).filter(|mail| !mail.on.is_empty())?;
        if let Some(default) = default.filter(|_| mail.to.is_empty()) {
            mail.to.clone_from(&default.to);
        }
        Some(mail)
    }
}

impl fmt::Display for Occasion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for Occasion {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_ascii_lowercase().as_str() {
            "start" | "begin" => Ok(Self::Start),
            "end" => Ok(Self::End),
            "failure" | "fail" => Ok(Self::Failure),
            _ => Err("mail is sent on `start`, `end` or `failure`"),
        }
    }
}

text_form!(Occasion, "`start`, `end` or `failure`");

#[cfg(test)]
mod tests {
    use crate::MailAddress;
    use crate::jobfile::{self, Clock, Profile};

    #[test]
    fn an_address_holds_no_header_route_or_second_address() {
        for text in [
            "ada",
            "a@b.org\r\nBcc: c@d.org",
            "a@b.org, c@d.org",
            "Ada <a@b.org>",
            "a%elsewhere.org@b.org",
            "elsewhere!a@b.org",
            "a@elsewhere.org@b.org",
            "a..b@c.org",
            "-a@b.org",
            "a@",
        ] {
            assert!(text.parse::<MailAddress>().is_err(), "{text}");
        }
        assert!("O'Neil.A+grid@lab-1.example.org".parse::<MailAddress>().is_ok());
    }

    #[test]
    fn a_job_takes_what_it_leaves_out_from_the_profile() {
        let mail = |job: &str, profile: &str| {
            let (profile, clock) =
                (Profile::read(profile).unwrap(), Clock::utc(crate::Moment::EPOCH));
            let job = jobfile::read(&format!("command: x\n{job}"), &profile, &clock).unwrap();
            serde_json::to_string(&job.mail).unwrap()
        };
        let address_only = "mail: {to: a@b.org, on: []}";
        assert_eq!(mail("mail: a@b.org", ""), r#"{"to":["a@b.org"],"on":["end"]}"#);
        assert_eq!(mail("mail: {on: Start}", address_only), r#"{"to":["a@b.org"],"on":["start"]}"#);
        assert_eq!(mail("", address_only), "null");
        assert_eq!(mail("mail: {on: []}", "mail: a@b.org"), "null");
    }
}
