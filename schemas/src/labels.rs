//! Labels, by which users and portals find their jobs again.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use crate::text_form::text_form;

pub type Labels = BTreeMap<String, String>;

const LONGEST_KEY: usize = 63;
const LONGEST_VALUE: usize = 256;

/// One label, written `key=value`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    pub key: String,
    pub value: String,
}

impl Label {
    pub(crate) fn check(key: &str, value: &str) -> Result<(), String> {
        let is_plain = key.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
        if !is_plain || !(1..=LONGEST_KEY).contains(&key.len()) {
            return Err(format!("a label's key is 1 to {LONGEST_KEY} letters, digits and `-_./`"));
        }
        if value.len() > LONGEST_VALUE || value.contains(char::is_control) {
            return Err(format!("a label's value is one line of at most {LONGEST_VALUE} bytes"));
        }
        Ok(())
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.key, self.value)
    }
}

impl FromStr for Label {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (key, value) = text.split_once('=').ok_or("write a label as `key=value`")?;
        Self::check(key, value).map(|()| Self { key: key.into(), value: value.into() })
    }
}

text_form!(Label, "A label, as `key=value`");
