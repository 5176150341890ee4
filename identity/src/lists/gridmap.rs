//! The grid-mapfile: who runs as which account.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use downbeat_schemas::Subject;

use super::{key, quoted, uncommented};
use crate::subject::canonical;
use crate::watched::{Fault, Parse, Watched, entries};
use crate::{ListError, Rejection, group_matches, is_group};

/// Follows its file. If the file is removed, nobody is mapped.
pub struct Gridmap(Watched<Accounts>);

impl Gridmap {
    pub fn open(path: &Path) -> Result<Self, ListError> {
        let file = Watched::new(path);
        file.first()?.ok_or_else(|| file.unreadable("there is no such file"))?;
        Ok(Self(file))
    }

    /// All that its lines lead to, in the order of their names.
    pub fn mappings(&self) -> Vec<Mapping> {
        let Ok(Some(accounts)) = self.0.current() else { return vec![] };
        let of_groups = accounts.of_groups.iter().map(|(_, name)| name);
        let names: BTreeSet<&String> = accounts.of_subjects.values().chain(of_groups).collect();
        names.into_iter().filter_map(|name| Mapping::parse(name)).collect()
    }

    /// Whether lines may be missing, because it is still being written.
    pub fn is_changing(&self) -> bool {
        self.0.is_changing()
    }

    /// The same for the end of its last line.
    pub fn may_be_cut(&self) -> bool {
        self.0.last_read().is_some_and(|it| it.ends_in_mid_line) && self.is_changing()
    }

    /// By the subject's first line or, without one, by the first group that has a line.
    pub fn mapping(&self, subject: &Subject, groups: &[String]) -> Result<Mapping, Rejection> {
        let name = self.0.current().ok().flatten().and_then(|accounts| {
            let of_group = |group: &String| {
                let mut lines = accounts.of_groups.iter();
                lines.find(|(pattern, _)| group_matches(pattern, group)).map(|(_, name)| name)
            };
            let own = accounts.of_subjects.get(&canonical(subject.as_str()));
            own.or_else(|| groups.iter().find_map(of_group)).cloned()
        });
        let name = name.ok_or_else(|| Rejection::Unmapped(subject.clone()))?;
        Mapping::parse(&name).ok_or_else(|| Rejection::Unmapped(subject.clone()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mapping {
    Account(String),
    Pool(String),
}

impl Mapping {
    /// An account's name, or a pool's after a dot.
    pub fn parse(name: &str) -> Option<Self> {
        is_account(name).then(|| match name.strip_prefix('.') {
            Some(pool) => Self::Pool(pool.into()),
            None => Self::Account(name.into()),
        })
    }
}

#[derive(Default)]
struct Accounts {
    /// By canonical subject.
    of_subjects: HashMap<String, String>,
    /// By pattern, in the file's order.
    of_groups: Vec<(String, String)>,
    ends_in_mid_line: bool,
}

impl Parse for Accounts {
    fn parse(bytes: &[u8]) -> Result<Self, Fault> {
        let ends_in_mid_line = bytes.last().is_some_and(|last| !last.is_ascii_whitespace());
        let mut accounts = Self { ends_in_mid_line, ..Self::default() };
        for (number, line) in entries(&String::from_utf8_lossy(bytes)) {
            let (who, account) = mapping(line).map_err(|problem| Fault::Line(number, problem))?;
            if is_group(&who) {
                accounts.of_groups.push((who, account.into()));
            } else {
                accounts.of_subjects.entry(who).or_insert_with(|| account.into());
            }
        }
        Ok(accounts)
    }
}

fn mapping(line: &str) -> Result<(String, &str), &'static str> {
    let (subject, rest) =
        quoted(line).unwrap_or(Ok(line.split_once(char::is_whitespace).unwrap_or((line, ""))))?;
    let subject = if is_group(subject) { subject.into() } else { key(subject)? };
    let accounts = uncommented(rest).split(',').map(str::trim).filter(|name| !name.is_empty());
    if !accounts.clone().all(is_account) {
        return Err("put the subject in quotes, and after it account names with commas between");
    }
    Ok((subject, { accounts }.next().ok_or("an account must follow the subject")?))
}

fn is_account(name: &str) -> bool {
    !name.starts_with('-') && name.chars().all(|c| c.is_alphanumeric() || "._-@$".contains(c))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_quoted_subject_reads_back(value in r##"[ a-cx"#,é\\]{1,12}"##, account in "[a-z]{1,8}") {
            let written = value.replace('\\', r"\x5C").replace('"', "\\\"");
            let line = format!("\"/CN={written}\"\t{account}, other # why");
            let subject = canonical(&format!("/CN={}", value.replace('\\', r"\x5C")));
            prop_assert_eq!(mapping(&line), Ok((subject, account.as_str())));
        }

        #[test]
        fn no_line_yields_a_harmful_account(line in r##""?/CN=a"? [ a"#,/é;\\\t\x00-]{0,6}"##) {
            if let Ok((_, account)) = mapping(&line) {
                prop_assert!(account.starts_with(['a', 'é']));
                prop_assert!(account.chars().all(|c| "aé-".contains(c)));
            }
        }
    }
}
