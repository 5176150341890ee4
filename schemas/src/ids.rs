//! Names. All but [`Subject`] and [`MailAddress`] are safe in a path, a URL, a shell word and a batch directive.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::Moment;
use crate::text_form::text_form;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} cannot be {what}: use {rule}")]
pub struct BadName {
    text: String,
    what: &'static str,
    rule: &'static str,
}

macro_rules! name {
    ($(#[$doc:meta])* $type:ident, $what:literal, $rule:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $type(Arc<str>);

        impl $type {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl FromStr for $type {
            type Err = BadName;

            fn from_str(text: &str) -> Result<Self, BadName> {
                let Rule { words: rule, allows } = $rule;
                if allows(text) {
                    return Ok(Self(text.into()));
                }
                Err(BadName { text: text.chars().take(80).collect(), what: $what, rule })
            }
        }

        text_form!($type, $what);
    };
}

struct Rule {
    words: &'static str,
    allows: fn(&str) -> bool,
}

const LABEL: Rule = Rule {
    words: "up to 64 letters, digits, `.`, `_` and `-`, starting with a letter or digit",
    allows: |text| {
        text.len() <= 64
            && text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    },
};

const WORD: Rule = Rule {
    words: "up to 32 lower-case letters, digits and `_`",
    allows: |text| {
        (1..=32).contains(&text.len())
            && text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'))
    },
};

const TOKEN: Rule = Rule {
    words: "8 to 40 lower-case letters, digits and `-`",
    allows: |text| {
        (8..=40).contains(&text.len())
            && !text.starts_with('-')
            && text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
    },
};

const DISTINGUISHED_NAME: Rule = Rule {
    words: "the form `/O=Grid/CN=Name`",
    allows: |text| text.starts_with('/') && text.len() <= 1024 && !text.contains(char::is_control),
};

/// It leaves out quotes, `%` and `!`, by which mail could be routed beyond its domain.
const MAILBOX: Rule = Rule {
    words: "the form `name@example.org`",
    allows: |text| {
        let is_dotted = |half: &str, longest: usize, signs: &str| {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || signs.contains(c);
            let is_word = |word: &str| !word.is_empty() && word.chars().all(is_plain);
            half.len() <= longest && !half.starts_with('-') && half.split('.').all(is_word)
        };
        text.split_once('@')
            .is_some_and(|(name, host)| is_dotted(name, 64, "_+-'=") && is_dotted(host, 189, "-"))
    },
};

name!(
    /// Chosen by the client, and unique among one owner's jobs.
    JobId, "a job id", TOKEN
);
name!(
    /// A conductor's own handle for a job. Unlike a [`JobId`], no user can choose it.
    Ticket, "a ticket", TOKEN
);
name!(SiteName, "a site's name", LABEL);
name!(SubjobName, "a subjob's name", LABEL);
name!(MailAddress, "a mail address", MAILBOX);
name!(StepName, "a step's name", LABEL);
name!(PortName, "a port's name", WORD);
name!(
    /// A certificate's distinguished name, in the slash form that grid-mapfiles use.
    Subject, "a certificate subject", DISTINGUISHED_NAME
);

/// Spells 80 random bits with letters that are hard to confuse.
fn spell(random: [u8; 16]) -> Arc<str> {
    const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
    random
        .iter()
        .map(|byte| char::from(ALPHABET[usize::from(byte % 32)]))
        .collect::<String>()
        .into()
}

impl JobId {
    /// The first two letters change every 17 s, so that the jobs of a flood lie together in the
    /// index of a large store. More of them would lengthen the prefixes that users type.
    pub fn made_at(now: Moment, mut random: [u8; 16]) -> Self {
        (random[0], random[1]) = ((now.micros() >> 24) as u8, (now.micros() >> 29) as u8);
        Self::from_random(random)
    }

    pub fn from_random(random: [u8; 16]) -> Self {
        Self(spell(random))
    }
}

impl Ticket {
    pub fn from_random(random: [u8; 16]) -> Self {
        Self(spell(random))
    }
}

/// One sending of one subjob to one site. A job's placements are numbered as they are made.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PlacementId {
    pub ticket: Ticket,
    pub serial: u32,
}

impl fmt::Display for PlacementId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.ticket, self.serial)
    }
}

impl FromStr for PlacementId {
    type Err = BadName;

    fn from_str(text: &str) -> Result<Self, BadName> {
        let parts = text.rsplit_once('-');
        parts
            .and_then(|(ticket, serial)| {
                Some(Self { ticket: ticket.parse().ok()?, serial: serial.parse().ok()? })
            })
            .ok_or_else(|| BadName {
                text: text.chars().take(80).collect(),
                what: "a placement id",
                rule: "a ticket, `-` and a number",
            })
    }
}

text_form!(PlacementId, "a placement id");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_jobs_of_one_flood_begin_alike() {
        let id = |second, byte| JobId::made_at(Moment::from_secs(second), [byte; 16]).to_string();
        assert_eq!([id(0, 1), id(9, 2)], ["0011111111111111", "0022222222222222"]);
        assert_eq!([id(60, 1), id(600, 1)], ["3011111111111111", "3111111111111111"]);
    }

    #[test]
    fn names_cannot_leave_a_directory_or_start_an_option() {
        for text in ["", "..", "a/b", "-rf", "a b", "a\n", "é"] {
            assert!(text.parse::<SiteName>().is_err(), "{text}");
            assert!(format!("{text}/-1").parse::<PlacementId>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_placement_id_reads_back() {
        let id = PlacementId { ticket: Ticket::from_random([7; 16]), serial: 12 };
        assert_eq!(id.to_string(), "7777777777777777-12");
        assert_eq!(id.to_string().parse(), Ok(id));
    }
}
