//! The groups of virtual organisations. Tokens and VOMS write them alike: `/vo`, `/vo/group` or
//! `/vo/group/Role=name`.

use downbeat_schemas::Subject;

use crate::subject::{glob, subject_matches};

/// Groups that one user may bring.
pub(crate) const MAX_GROUPS: usize = 256;
const MAX_LENGTH: usize = 255;

/// Tells a group, or a pattern of groups, from a subject, whose first component has a `=`.
pub fn is_group(text: &str) -> bool {
    let first = text.strip_prefix('/').and_then(|rest| rest.split('/').next());
    first.is_some_and(|vo| !vo.is_empty() && !vo.contains('='))
}

/// `*` stands for any text and `?` for any one character. Case counts.
pub fn group_matches(pattern: &str, group: &str) -> bool {
    glob(without_nulls(pattern).as_bytes(), group.as_bytes())
}

/// Whether any of `groups` matches any of `patterns`.
pub fn is_member(groups: &[String], patterns: &[String]) -> bool {
    groups.iter().any(|group| patterns.iter().any(|pattern| group_matches(pattern, group)))
}

/// Whether a pattern, be it of subjects or of groups, takes in this user.
pub fn names_user(pattern: &str, user: &Subject, groups: &[String]) -> bool {
    match is_group(pattern) {
        true => groups.iter().any(|group| group_matches(pattern, group)),
        false => subject_matches(pattern, user),
    }
}

/// Those of the `claimed` groups that `vo` can speak for, in order.
pub fn groups_within<'a>(vo: &str, claimed: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let is_within = |group: &&str| {
        let rest = group.strip_prefix('/').and_then(|it| it.strip_prefix(vo));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/')) && is_plain(group)
    };
    claimed
        .into_iter()
        .map(without_nulls)
        .filter(is_within)
        .take(MAX_GROUPS)
        .map(Into::into)
        .collect()
}

pub(crate) fn is_plain(group: &str) -> bool {
    group.len() <= MAX_LENGTH
        && group.chars().all(|c| c.is_ascii_alphanumeric() || "/=._-".contains(c))
}

fn without_nulls(fqan: &str) -> &str {
    let fqan = fqan.strip_suffix("/Capability=NULL").unwrap_or(fqan);
    fqan.strip_suffix("/Role=NULL").unwrap_or(fqan)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vo_speaks_only_for_its_own_groups() {
        let claimed = ["/cms/Role=NULL/Capability=NULL", "/cmsx", "/atlas", "/cms/a\n", "/cms/b"];
        assert_eq!(groups_within("cms", claimed), ["/cms", "/cms/b"]);
    }

    #[test]
    fn a_group_implies_neither_its_parent_nor_its_children() {
        assert!(!group_matches("/cms", "/cms/a") && !group_matches("/cms/a", "/cms"));
        assert!(group_matches("/cms/*", "/cms/a") && group_matches("/cms/Role=NULL", "/cms"));
        assert!(is_group("/cms/Role=x") && !is_group("/O=Grid") && !is_group("*"));
    }
}
