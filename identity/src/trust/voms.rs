//! Judges a proxy's VOMS attributes by the `.lsc` files of a vomsdir.

use std::fs;
use std::path::PathBuf;

use downbeat_schemas::Moment;

use super::Trust;
use super::attribute::Attributes;
use super::verdict::{SKEW, Verdict};
use crate::Rejection;
use crate::subject::canonical;

pub struct Voms {
    pub directory: PathBuf,
    /// This server's names, for attributes that are meant for certain hosts.
    pub hosts: Vec<String>,
}

impl Trust {
    pub fn usual_vomsdir() -> PathBuf {
        "/etc/grid-security/vomsdir".into()
    }

    /// A VO that is unknown here is passed over. For one that is known, any fault refuses the
    /// proxy, so that nobody runs under another account or share than they meant to.
    pub(crate) fn groups(
        &self,
        verdict: &Verdict,
        then: Moment,
        now: Moment,
    ) -> Result<Vec<String>, Rejection> {
        let Some(voms) = &self.voms else { return Ok(vec![]) };
        let is_known = |it: &&Attributes| is_name(&it.vo) && voms.directory.join(&it.vo).is_dir();
        let mut groups = vec![];
        for attributes in verdict.attributes.iter().filter(is_known) {
            let Attributes { vo, not_before: from, not_after: at, .. } = attributes;
            let refused = |reason| Rejection::BadAttributes { vo: vo.clone(), reason };
            self.check_origin(voms, attributes, then, now).map_err(refused)?;
            if *from > then + SKEW {
                return Err(refused(format!(
                    "they start at {from}, and the clock here reads {then}"
                )));
            }
            if *at < then {
                return Err(Rejection::AttributesExpired { vo: vo.clone(), at: *at });
            }
            groups.extend(attributes.groups.iter().cloned());
        }
        Ok(groups)
    }

    fn check_origin(
        &self,
        voms: &Voms,
        attributes: &Attributes,
        then: Moment,
        now: Moment,
    ) -> Result<(), String> {
        let Attributes { vo, host, targets, signer, fault, .. } = attributes;
        fault.map_or(Ok(()), Err)?;
        let is_ours = |target: &String| voms.hosts.iter().any(|it| it.eq_ignore_ascii_case(target));
        if targets.as_ref().is_some_and(|targets| !targets.iter().any(is_ours)) {
            return Err("they are meant for other hosts".into());
        }
        let signer = self.verdict(signer).and_then(|it| it.at(then, now).map(|_| it));
        let signer = signer.map_err(|why| format!("their signer is not trusted: {why}"))?;
        if !is_name(host) || signer.proxies > 0 {
            return Err("they do not come from a host".into());
        }
        let file = voms.directory.join(vo).join(format!("{host}.lsc"));
        let lsc = fs::read_to_string(&file)
            .map_err(|error| format!("cannot read {}: {error}", file.display()))?;
        let chain: Vec<_> = signer.names().map(canonical).collect();
        let unlisted = || format!("their signer {} is not in {}", signer.subject, file.display());
        lists(&lsc, &chain).then_some(()).ok_or_else(unlisted)
    }
}

/// Safe in a path.
fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

/// A file has subjects from the server towards its root, and a line of dashes between two chains.
/// Some give each certificate's subject and issuer, and so name a CA twice.
fn lists(lsc: &str, chain: &[String]) -> bool {
    let lines: Vec<_> = lsc.trim_start_matches('\u{feff}').lines().map(str::trim).collect();
    lines.split(|line| line.starts_with('-')).any(|listed| {
        let subjects =
            listed.iter().map(|it| it.trim_matches('"')).filter(|it| it.starts_with('/'));
        let mut subjects: Vec<_> = subjects.map(canonical).collect();
        subjects.dedup();
        subjects.len() >= 2 && chain.starts_with(&subjects)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_must_name_the_server_and_its_ca() {
        let chain = ["/CN=voms", "/CN=sub", "/CN=root"].map(canonical);
        for (lsc, is_listed) in [
            ("\u{feff}/CN=voms\r\n/CN=sub\r\n", true),
            ("/CN=voms\n/CN=sub\n/CN=sub\n/CN=root", true),
            ("/CN=old\n/CN=sub\n------ NEXT CHAIN ------\n/CN=voms\n/CN=sub", true),
            ("/CN=voms", false),
            ("/CN=voms\n/CN=other", false),
            ("", false),
        ] {
            assert_eq!(lists(lsc, &chain), is_listed, "{lsc}");
        }
    }
}
