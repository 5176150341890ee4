//! A body: lines of `name: value`, and in a query one line that is only a value.

use std::fmt;

use super::{CONTENT_TYPE, Code, Failure, Malformed, Standing};

const VERSION: &str = "2";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message(Vec<(String, String)>);

impl Message {
    /// One that so far only names the protocol's version.
    pub fn versioned() -> Self {
        Self::default().with("protocol-version", VERSION)
    }

    /// The empty name gives a query's line.
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.0.push((name.into(), value.to_string()));
        self
    }

    pub fn get(&self, wanted: &str) -> Option<&str> {
        self.0.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str())
    }

    pub fn check_version(&self) -> Result<(), Code> {
        (self.get("protocol-version") == Some(VERSION)).then_some(()).ok_or(Code::VERSION_MISMATCH)
    }

    pub fn parse(body: &[u8]) -> Result<Self, Malformed> {
        let text = str::from_utf8(body).map_err(|_| Malformed("it is not in UTF-8"))?;
        let (mut rest, mut lines) = (text.trim_end_matches('\0'), vec![]);
        while !rest.is_empty() {
            let line = rest.split_once("\r\n").map_or(rest, |(line, _)| line);
            let is_name = |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
            let name = line.split_once(':').map(|(name, _)| name).filter(is_name);
            let start = name.map_or(0, |name| name.len() + 1);
            let value;
            (value, rest) = split_value(rest[start..].trim_start_matches(' '))?;
            lines.push((name.unwrap_or_default().into(), value));
        }
        Ok(Self(lines))
    }

    /// The answer to a submission, whose `status` is an error code.
    pub fn receipt(contact: Option<&str>, failure: Option<&Failure>) -> Self {
        let receipt = Self::versioned().with("status", number(failure));
        contact.iter().fold(receipt, |it, url| it.with("job-manager-url", url)).explaining(failure)
    }

    pub fn callback(contact: &str, Standing { state, failure }: &Standing) -> Self {
        Self::versioned()
            .with("job-manager-url", contact)
            .with("status", *state as u8)
            .with("failure-code", number(failure.as_ref()))
            .explaining(failure.as_ref())
    }

    /// The answer to a query. `failure` is the query's own.
    pub fn answer(job: Option<&Standing>, failure: Option<&Failure>) -> Self {
        Self::versioned()
            .with("status", job.map_or(0, |job| job.state as u8))
            .with("failure-code", number(failure))
            .with("job-failure-code", number(job.and_then(|job| job.failure.as_ref())))
            .signed()
    }

    /// Clients tell GRAM5 from its forerunners by these lines.
    pub fn signed(self) -> Self {
        let version = concat!("Downbeat ", env!("CARGO_PKG_VERSION"));
        self.with("toolkit-version", "6.2").with("version", version)
    }

    fn explaining(self, failure: Option<&Failure>) -> Self {
        const LONGEST: usize = 2000;
        let Some(detail) = failure.and_then(|it| it.detail.as_ref()) else { return self };
        // It goes to a terminal.
        let shown = detail.chars().take(LONGEST).map(|c| if c.is_control() { ' ' } else { c });
        self.with("gt3-failure-message", shown.collect::<String>())
    }

    /// Clients need exactly these headers first, and all of it in one TLS record.
    pub fn to_reply(&self) -> String {
        let body = self.to_string();
        let length = body.len();
        format!(
            "HTTP/1.1 200 OK\r\nContent-Type: {CONTENT_TYPE}\r\nContent-Length: {length}\r\n\r\n{body}"
        )
    }
}

fn number(failure: Option<&Failure>) -> u8 {
    failure.map_or(0, |failure| failure.code.0)
}

/// Also gives the lines after it.
fn split_value(text: &str) -> Result<(String, &str), Malformed> {
    let Some(quoted) = text.strip_prefix('"') else {
        let (value, rest) = text.split_once("\r\n").unwrap_or((text, ""));
        return Ok((value.into(), rest));
    };
    let (mut value, mut chars) = (String::new(), quoted.chars());
    while let Some(c) = chars.next() {
        match c {
            '"' if chars.as_str().is_empty() => return Ok((value, "")),
            '"' => {
                let rest = chars.as_str().strip_prefix("\r\n");
                return Ok((value, rest.ok_or(Malformed("a line goes on after its quote"))?));
            }
            '\\' => value.extend(chars.next()),
            _ => value.push(c),
        }
    }
    Err(Malformed("a quote is not closed"))
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, value) in &self.0 {
            if !name.is_empty() {
                write!(f, "{name}: ")?;
            }
            let is_plain = |c: char| c.is_ascii_graphic() && !"\"\\".contains(c);
            match !name.is_empty() && !value.is_empty() && value.chars().all(is_plain) {
                true => write!(f, "{value}\r\n")?,
                false => write!(f, "\"{}\"\r\n", value.replace('\\', r"\\").replace('"', "\\\""))?,
            }
        }
        Ok(())
    }
}
