//! When the certificates and CRLs of a trust directory run out.

use std::path::{Path, PathBuf};

use downbeat_schemas::{Moment, Span};
use openssl::x509::{X509, X509Crl};

use crate::certificate::moment;

/// Time enough to be issued another certificate.
const CERTIFICATE_NOTICE: Span = Span::from_hours(30 * 24);
/// CRLs that last a week are fetched several times a day, and must not always be warned of.
const LEAST_CRL_NOTICE: Span = Span::from_hours(2 * 24);

#[derive(Clone, Debug)]
pub struct Expiry {
    /// `host`, `ca` or `crl`.
    pub kind: &'static str,
    pub file: PathBuf,
    pub at: Moment,
    notice: Span,
}

impl Expiry {
    pub fn of_host(file: &Path, at: Moment) -> Self {
        Self { kind: "host", file: file.into(), at, notice: CERTIFICATE_NOTICE }
    }

    /// Passes over what cannot be read: whoever needs such a file is told of it.
    pub fn all_in(directory: &Path) -> Vec<Self> {
        let files = directory.read_dir().into_iter().flatten().flatten();
        files.filter_map(|entry| Self::of_file(entry.path())).collect()
    }

    fn of_file(file: PathBuf) -> Option<Self> {
        let is_number = |text: &str| text.parse::<u32>().is_ok();
        let extension = file.extension()?.to_str()?;
        if is_number(extension) {
            let at = moment(X509::from_pem(&std::fs::read(&file).ok()?).ok()?.not_after()).ok()?;
            return Some(Self { kind: "ca", file, at, notice: CERTIFICATE_NOTICE });
        }
        extension.strip_prefix('r').filter(|rest| is_number(rest))?;
        let crl = X509Crl::from_pem(&std::fs::read(&file).ok()?).ok()?;
        let (made, at) = (moment(crl.last_update()).ok()?, moment(crl.next_update()?).ok()?);
        let notice = ((at - made) / 4).clamp(LEAST_CRL_NOTICE, CERTIFICATE_NOTICE);
        Some(Self { kind: "crl", file, at, notice })
    }

    /// What to tell an admin, once it is near.
    pub fn warning(&self, now: Moment) -> Option<String> {
        self.advice(now).map(|(news, remedy)| format!("{news}: {remedy}"))
    }

    /// The same, with the remedy apart.
    pub fn advice(&self, now: Moment) -> Option<(String, &'static str)> {
        let (what, remedy) = match self.kind {
            "host" => ("the host certificate", "renew it; no restart is needed"),
            "ca" => ("the CA certificate", "update the trust directory"),
            _ => ("the CRL", "fetch a new one"),
        };
        let when = match self.at - now {
            left if left > self.notice => return None,
            left if left > Span::ZERO => format!("expires in {}", left.rough()),
            _ => "has expired".into(),
        };
        Some((format!("{what} {} {when}", self.file.display()), remedy))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Authority;

    #[test]
    fn a_ca_and_its_crl_are_warned_of_only_near_their_ends() {
        let directory = tempfile::tempdir().unwrap();
        Authority::create(&"/CN=CA".parse().unwrap()).unwrap().install(directory.path()).unwrap();
        let mut found = Expiry::all_in(directory.path());
        found.sort_by_key(|it| it.kind);
        assert_eq!(Vec::from_iter(found.iter().map(|it| it.kind)), ["ca", "crl"]);
        for expiry in found {
            let days_ahead = |days: i64| expiry.warning(expiry.at - Span::from_hours(24 * days));
            assert_eq!(days_ahead(31), None);
            assert!(days_ahead(1).unwrap().contains("expires in 1d"));
            assert!(days_ahead(-1).unwrap().contains("has expired"));
        }
    }
}
