//! A host's credential, and a trust directory.

use std::path::Path;
use std::sync::Arc;

use downbeat_identity::{Credential, CredentialKind, Expiry, Rejection, Trust};
use downbeat_schemas::Moment;

use super::clocks::SET_CLOCKS;
use super::report::Report;
use super::server::Server;
use super::{Check, Finding, Severity};

pub(super) const INSTALL_CAS: &str =
    "put the CA's HASH.0, HASH.signing_policy and HASH.r0 in the trust directory, for all to read";

pub(super) fn check_trust(directory: &Path, report: &Report) -> Option<Arc<Trust>> {
    let trust = report.need(Check::Trust, Trust::open(directory), INSTALL_CAS)?;
    let (expiries, now) = (Expiry::all_in(directory), Moment::now());
    for expiry in &expiries {
        if let Some((text, remedy)) = expiry.advice(now) {
            let refuses_users = expiry.kind == "crl" && expiry.at < now;
            let severity = if refuses_users { Severity::Fault } else { Severity::Warning };
            report.tell(Finding::of(severity, Check::Trust, text, remedy));
        }
    }
    let cas = Vec::from_iter(expiries.iter().filter(|it| it.kind == "ca"));
    for policy in cas.iter().map(|ca| ca.file.with_extension("signing_policy")) {
        if !policy.exists() {
            let text =
                format!("there is no {}, so all that its CA issued is refused", policy.display());
            report.warn(Check::Trust, text, INSTALL_CAS);
        }
    }
    if cas.is_empty() {
        let text = format!("{} holds no CA that can be read", directory.display());
        report.fault(Check::Trust, text, INSTALL_CAS);
    }
    report.otherwise_ok(
        Check::Trust,
        format!("the CAs and CRLs in {} are current", directory.display()),
    );
    Some(trust.into())
}

pub(super) fn check_host(
    server: &Server,
    trust: Option<&Trust>,
    report: &Report,
) -> Option<Credential> {
    let (check, now) = (Check::Certificate, Moment::now());
    let remedy = "point `certificate` and `key` at the host's certificate and at its own key, in \
                  PEM, with no passphrase, and readable by whoever starts the server";
    let host = report.need(check, Credential::load(server.certificate, server.key), remedy)?;
    let (file, names) = (server.certificate.display(), host.host_names());
    let replace = format!("get a new host certificate, and put it in {file}; no restart is needed");
    match trust.map(|trust| trust.verify(host.chain(), now)) {
        // The last is the trust directory's fault, and has been told.
        None | Some(Ok(_) | Err(Rejection::CrlExpired { .. })) => {}
        Some(Err(why @ Rejection::NotYetValid { .. })) => {
            report.fault(Check::Clock, why, SET_CLOCKS)
        }
        Some(Err(
            why @ (Rejection::UnknownCa { .. }
            | Rejection::NoSigningPolicy { .. }
            | Rejection::BadCrl { .. }
            | Rejection::TrustFile(_)),
        )) => report.fault(check, why, INSTALL_CAS),
        Some(Err(why)) => report.fault(check, why, &replace),
    }
    if names.is_empty() || host.kind() != CredentialKind::EndEntity {
        let text =
            format!("{file} is a user's {}, and no caller accepts that of a server", host.kind());
        report.fault(
            check,
            text,
            "get a host certificate, as `downbeat ca issue --host NAME` makes",
        );
    }
    let expiry = Expiry::of_host(server.certificate, host.expires());
    if let Some((text, remedy)) = expiry.advice(now).filter(|_| expiry.at > now) {
        report.warn(check, text, remedy);
    }
    if trust.is_some_and(|trust| trust.verify(host.chain(), now).is_ok()) {
        let (subject, names) = (host.subject(), names.join(", "));
        report.otherwise_ok(check, format!("{subject} is for {names}, until {}", host.expires()));
    }
    Some(host)
}
