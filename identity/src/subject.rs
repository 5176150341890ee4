//! Distinguished names in slash form: how they are written, read and compared.
//!
//! A `/` starts a component only if an attribute and `=` follow, so `CN=host/ce.example.org` looks
//! as it always has. A slash in a value that would start one is written `\x2F`.

use std::collections::BTreeMap;

use downbeat_schemas::{SiteName, Subject};
use openssl::error::ErrorStack;
use openssl::nid::Nid;
use openssl::x509::{X509Name, X509NameRef, X509Ref};

use crate::Rejection;

/// The certificate's own subject. For a proxy, that is not its owner's.
pub fn subject_of(certificate: &X509Ref) -> Result<Subject, Rejection> {
    let name = certificate.subject_name();
    slash_form(name)?.parse().map_err(|_| Rejection::BadCertificate {
        certificate: label(name),
        reason: "its subject is empty or longer than 1024 bytes".into(),
    })
}

/// Compares as Globus does: without case, and with `E`, `Email` and `emailAddress` alike, as are
/// `UID` and `USERID`.
pub fn same_subject(one: &Subject, other: &Subject) -> bool {
    one == other || canonical(one.as_str()) == canonical(other.as_str())
}

/// Whether a job's `sites` have this one. A subject there may be spelt as in a broker's file.
pub fn lists_site(sites: &BTreeMap<SiteName, Subject>, name: &SiteName, subject: &Subject) -> bool {
    sites.get(name).is_some_and(|listed| same_subject(listed, subject))
}

/// Like [`same_subject`], with `*` for any text and `?` for any one character.
pub fn subject_matches(pattern: &str, subject: &Subject) -> bool {
    let spell = |text| spelling(text, is_of_a_token(subject.as_str()));
    glob(spell(pattern).as_bytes(), spell(subject.as_str()).as_bytes())
}

/// No certificate has an attribute of this name. Case counts in such a subject, as in its token.
const ISSUER: &str = "/iss=";

pub(crate) fn token_subject(issuer: &str, name: &str) -> String {
    format!("{ISSUER}{}/sub={}", escape(issuer.as_bytes()), escape(name.as_bytes()))
}

/// The pattern for everybody who has a token from `issuer`.
pub fn subjects_of_issuer(issuer: &str) -> String {
    token_subject(issuer, "*")
}

pub(crate) fn is_of_a_token(subject: &str) -> bool {
    subject.get(..ISSUER.len()).is_some_and(|start| start.eq_ignore_ascii_case(ISSUER))
}

/// A name for a message: printable and short, whatever the certificate holds.
pub(crate) fn label(name: &X509NameRef) -> String {
    slash_form(name).map_or_else(|_| "(unreadable)".into(), |text| text.chars().take(300).collect())
}

fn slash_form(name: &X509NameRef) -> Result<String, ErrorStack> {
    name.entries()
        .map(|entry| {
            let attribute = match entry.object().nid() {
                Nid::UNDEF => entry.object().to_string(),
                known => known.short_name()?.into(),
            };
            Ok(format!("/{attribute}={}", escape(entry.data().to_string()?.as_bytes())))
        })
        .collect()
}

pub(crate) fn to_name(subject: &Subject) -> Result<X509Name, ErrorStack> {
    let mut name = X509Name::builder()?;
    for Component { attribute, value } in components(subject.as_str()) {
        name.append_entry_by_text(&attribute, &String::from_utf8_lossy(&value))?;
    }
    Ok(name.build())
}

/// The subject without its last component.
pub(crate) fn parent(subject: &Subject) -> String {
    let mut components = components(subject.as_str());
    components.pop();
    components.iter().map(Component::to_text).collect()
}

/// Its common names, without a service such as `host/`.
pub(crate) fn hosts_named_in(subject: &Subject) -> impl Iterator<Item = String> {
    let common = components(subject.as_str()).into_iter().filter(|it| it.attribute == "CN");
    common.filter_map(|it| String::from_utf8_lossy(&it.value).rsplit('/').next().map(Into::into))
}

/// With the attributes' names that a certificate's subject is read with. Jobs are kept under that.
pub fn as_in_certificates(subject: Subject) -> Subject {
    spelling(subject.as_str(), true).parse().unwrap_or(subject)
}

/// The one spelling that all spellings of a name share.
pub(crate) fn canonical(text: &str) -> String {
    spelling(text, is_of_a_token(text))
}

fn spelling(text: &str, keeps_case: bool) -> String {
    let mut canonical = String::with_capacity(text.len());
    for mut component in components(text) {
        match component.attribute.to_ascii_lowercase().as_str() {
            "e" | "email" => component.attribute = "emailAddress".into(),
            "userid" => component.attribute = "UID".into(),
            _ => {}
        }
        canonical += &component.to_text();
    }
    if !keeps_case {
        canonical.make_ascii_lowercase();
    }
    canonical
}

#[derive(Debug, Default, PartialEq)]
struct Component {
    /// Empty for text before the first attribute, as in the pattern `*/CN=Name`.
    attribute: String,
    value: Vec<u8>,
}

impl Component {
    fn to_text(&self) -> String {
        match self.attribute.as_str() {
            "" => escape(&self.value),
            attribute => format!("/{attribute}={}", escape(&self.value)),
        }
    }
}

/// The attribute, if these bytes start a component. OpenSSL joins the parts of a multi-valued
/// component with `+`.
fn opening(bytes: &[u8]) -> Option<&[u8]> {
    let [b'/' | b'+', rest @ ..] = bytes else { return None };
    let end = rest.iter().position(|c| !c.is_ascii_alphanumeric() && !b".-_".contains(c))?;
    let (attribute, after) = rest.split_at(end);
    (end > 0 && after.starts_with(b"=")).then_some(attribute)
}

fn escape(value: &[u8]) -> String {
    let mut text = String::with_capacity(value.len());
    for (at, &byte) in value.iter().enumerate() {
        if matches!(byte, b' '..=b'~') && byte != b'\\' && opening(&value[at..]).is_none() {
            text.push(char::from(byte));
        } else {
            text += &format!("\\x{byte:02X}");
        }
    }
    text
}

/// The first byte that the text stands for, and the text after it.
fn unescape(bytes: &[u8]) -> Option<(u8, &[u8])> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16).map(|value| value as u8);
    match bytes {
        [b'\\', b'x' | b'X', high, low, rest @ ..]
            if let (Some(high), Some(low)) = (digit(high), digit(low)) =>
        {
            Some((high << 4 | low, rest))
        }
        [b'\\', byte @ (b'/' | b'+'), rest @ ..] | [byte, rest @ ..] => Some((*byte, rest)),
        [] => None,
    }
}

fn components(text: &str) -> Vec<Component> {
    let mut components = vec![];
    let mut current = Component::default();
    let mut rest = text.as_bytes();
    while let Some((byte, after)) = unescape(rest) {
        if let Some(attribute) = opening(rest) {
            rest = &rest[attribute.len() + 2..];
            let next = Component { attribute: attribute.escape_ascii().to_string(), value: vec![] };
            components.push(std::mem::replace(&mut current, next));
        } else {
            current.value.push(byte);
            rest = after;
        }
    }
    components.push(current);
    components.retain(|component| *component != Component::default());
    components
}

/// Goes back only to the latest `*`, so no pattern takes exponential time.
pub(crate) fn glob(mut pattern: &[u8], mut text: &[u8]) -> bool {
    let mut latest_star: Option<(&[u8], &[u8])> = None;
    loop {
        (pattern, text) = match (pattern, text, latest_star) {
            ([], [], _) => return true,
            ([b'*', after @ ..], _, _) => {
                latest_star = Some((after, text));
                (after, text)
            }
            ([wanted, after @ ..], [byte, rest @ ..], _) if wanted == byte || *wanted == b'?' => {
                (after, rest)
            }
            (_, _, Some((after, [_, rest @ ..]))) => {
                latest_star = Some((after, rest));
                (after, rest)
            }
            _ => return false,
        };
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn subject(text: &str) -> Subject {
        text.parse().unwrap()
    }

    fn printed(entries: &[(&str, &str)]) -> String {
        let mut name = X509Name::builder().unwrap();
        for (attribute, value) in entries {
            name.append_entry_by_text(attribute, value).unwrap();
        }
        slash_form(&name.build()).unwrap()
    }

    #[test]
    fn only_what_could_mislead_is_escaped() {
        assert_eq!(printed(&[("O", "Grid"), ("CN", "host/a.org")]), "/O=Grid/CN=host/a.org");
        assert_eq!(printed(&[("O", "Grid/CN=Ann")]), r"/O=Grid\x2FCN=Ann");
        assert_eq!(printed(&[("O", r"Grid\x2FCN=Ann")]), r"/O=Grid\x5Cx2FCN=Ann");
        assert_eq!(printed(&[("CN", "Ann\0\nRenée")]), r"/CN=Ann\x00\x0ARen\xC3\xA9e");
        assert_eq!(printed(&[("1.2.3.4", "C++")]), "/1.2.3.4=C++");
    }

    #[test]
    fn spellings_of_one_name_are_the_same() {
        for (one, other, same) in [
            ("/O=Grid/CN=Ann", "/o=GRID/cn=ann", true),
            ("/CN=A/emailAddress=a@b", "/CN=A/Email=a@b", true),
            ("/CN=A/E=a@b/USERID=a", "/CN=A/Email=a@b/UID=a", true),
            ("/CN=Renée", r"/CN=Ren\xc3\xA9e", true),
            ("/CN=host/a.org", r"/CN=host\/a.org", true),
            ("/CN=A+UID=a", "/CN=A/UID=a", true),
            ("/O=Grid/CN=Ann", r"/O=Grid\x2FCN=Ann", false),
            ("/O=Grid/CN=Ann", r"/O=Grid\/CN=Ann", false),
            ("/O=Grid/CN=Ann", "/O=Grid/CN=Ann/CN=1", false),
        ] {
            assert_eq!(same_subject(&subject(one), &subject(other)), same, "{one} {other}");
        }
    }

    #[test]
    fn a_host_is_found_wherever_its_common_name_stands() {
        for text in ["/O=Grid/CN=host/ce.test", "/O=Grid/CN=ce.test/emailAddress=ops@grid.test"] {
            assert_eq!(Vec::from_iter(hosts_named_in(&subject(text))), ["ce.test"]);
        }
    }

    #[test]
    fn wildcards_match_whole_names() {
        let ann = subject("/O=Grid/OU=Lab/CN=Ann");
        for pattern in ["*", "/o=grid/*", "*/CN=Ann", "/O=Grid/OU=*/CN=A??"] {
            assert!(subject_matches(pattern, &ann), "{pattern}");
        }
        for pattern in ["", "/O=Grid", "/O=Gri/*", "/OU=Lab/*", "*/CN=Ann?"] {
            assert!(!subject_matches(pattern, &ann), "{pattern}");
        }
        assert!(!subject_matches("/O=Grid/*", &subject(r"/O=Grid\x2FCN=Ann")));
    }

    fn slow_glob(pattern: &[u8], text: &[u8]) -> bool {
        match (pattern, text) {
            ([b'*', after @ ..], _) => (0..=text.len()).any(|at| slow_glob(after, &text[at..])),
            ([p, after @ ..], [t, rest @ ..]) => (p == t || *p == b'?') && slow_glob(after, rest),
            _ => pattern.is_empty() && text.is_empty(),
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_two_names_are_written_alike(
            parts in prop::collection::vec(("CN|O", r"(/|\+|CN|=|\\|x2F|é|\n| ){0,8}"), 1..4),
        ) {
            let name: Vec<_> = parts
                .into_iter()
                .map(|(attribute, value)| Component { attribute, value: value.into() })
                .collect();
            let text: String = name.iter().map(Component::to_text).collect();
            prop_assert_eq!(components(&text), name);
        }

        #[test]
        fn glob_agrees_with_its_definition(pattern in "[ab*?]{0,6}", text in "[ab]{0,6}") {
            let (pattern, text) = (pattern.as_bytes(), text.as_bytes());
            prop_assert_eq!(glob(pattern, text), slow_glob(pattern, text));
        }
    }
}
