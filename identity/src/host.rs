//! Whether a certificate is for the host that was dialled.

use std::net::IpAddr;

use openssl::nid::Nid;
use openssl::x509::{GeneralNameRef, X509ExtendedKeyUsage, X509Ref};

/// The error says why not.
pub fn check(certificate: &X509Ref, host: &str) -> Result<(), String> {
    if certificate
        .extended_key_usage()
        .is_some_and(|uses| !uses.contains(X509ExtendedKeyUsage::SSL_SERVER))
    {
        return Err("its extended key usage does not allow a server".into());
    }
    let host = host.trim_start_matches('[').trim_end_matches([']', '.']);
    let names = names(certificate);
    if names.iter().any(|name| covers(name, host)) {
        return Ok(());
    }
    Err(match names.as_slice() {
        [] => "it names no host, so the server needs a host certificate".into(),
        names => format!("use one of the names that it has, {names:?}"),
    })
}

/// A bare common name does not count: it could be a user's.
pub fn names(certificate: &X509Ref) -> Vec<String> {
    let alternatives = certificate.subject_alt_names();
    let common = certificate.subject_name().entries_by_nid(Nid::COMMONNAME);
    let globus =
        common.filter_map(|name| Some(name.data().to_string().ok()?.strip_prefix("host/")?.into()));
    alternatives.iter().flatten().filter_map(host_name).chain(globus).collect()
}

fn host_name(name: &GeneralNameRef) -> Option<String> {
    let Some(octets) = name.ipaddress() else { return name.dnsname().map(String::from) };
    let v4 = <[u8; 4]>::try_from(octets).map(IpAddr::from);
    Some(v4.or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from)).ok()?.to_string())
}

fn covers(name: &str, host: &str) -> bool {
    if let Ok(address) = host.parse::<IpAddr>() {
        return name.parse() == Ok(address);
    }
    match (name.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, parent))) => {
            domain.contains('.') && domain.eq_ignore_ascii_case(parent)
        }
        _ => name.eq_ignore_ascii_case(host),
    }
}
