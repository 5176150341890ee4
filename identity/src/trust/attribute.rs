//! The attribute certificates (RFC 3281) that a VOMS server makes, and a proxy carries.
//!
//! The user wrote the proxy, so nothing in it counts before [`voms`](super::voms) has judged it.

use downbeat_schemas::Moment;
use openssl::asn1::Asn1Time;
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::sign::Verifier;
use openssl::x509::{X509, X509Name};

use crate::certificate::{moment, same_name};
use crate::der::{self, Extension, INTEGER, OCTET_STRING, OID, Reader};
use crate::groups_within;

/// 1.3.6.1.4.1.8005.100.100.5
const ATTRIBUTE_CERTIFICATES: &[u8] = &[0x2b, 6, 1, 4, 1, 0xbe, 0x45, 100, 100, 5];
/// 1.3.6.1.4.1.8005.100.100.4
const FQANS: &[u8] = &[0x2b, 6, 1, 4, 1, 0xbe, 0x45, 100, 100, 4];
/// 1.3.6.1.4.1.8005.100.100.10
const SIGNER_CHAIN: &[u8] = &[0x2b, 6, 1, 4, 1, 0xbe, 0x45, 100, 100, 10];
/// 2.5.29.55
const TARGETS: &[u8] = &[0x55, 0x1d, 55];

const BIT_STRING: u8 = 0x03;
const GENERALIZED_TIME: u8 = 0x18;
const SET: u8 = 0x31;
const CONSTRUCTED: u8 = 0x20;
const FIRST_CHOICE: u8 = 0xa0;
const DIRECTORY_NAME: u8 = 0xa4;
const DNS_NAME: u8 = 0x82;
const URI: u8 = 0x86;

/// VOs that one proxy may speak of.
const MAX_CERTIFICATES: usize = 8;
const MAX_NESTING: u8 = 8;

pub struct Attributes {
    pub vo: String,
    /// The VOMS server.
    pub host: String,
    pub groups: Vec<String>,
    pub not_before: Moment,
    pub not_after: Moment,
    /// The hosts that it is for, if it is not for all.
    pub targets: Option<Vec<String>>,
    /// Leaf first.
    pub signer: Vec<X509>,
    /// What is wrong with it, whoever is trusted and whatever the time.
    pub fault: Option<&'static str>,
}

/// Those of the newest proxy that has any. What cannot be read names no VO, and is left out.
pub fn carried(proxies: &[X509], owner: &X509) -> Vec<Attributes> {
    let of_proxy = |proxy: &X509| {
        let encoded = proxy.to_der().ok()?;
        let extensions = der::extensions(&encoded)?;
        let mut value = extensions.iter().find(|it| it.oid == ATTRIBUTE_CERTIFICATES)?.value;
        let list = value.sequence()?.sequence()?.take(MAX_CERTIFICATES);
        Some(list.filter_map(|(_, fields)| read(Reader(fields), owner)).collect())
    };
    let found = proxies.iter().find_map(of_proxy).unwrap_or_default();
    // Leaves nothing in this thread's error queue for a TLS connection to trip over.
    ErrorStack::get();
    found
}

pub(super) fn read(mut certificate: Reader, owner: &X509) -> Option<Attributes> {
    let signed = certificate.whole()?;
    let algorithm = certificate.sequence()?.accept(OID)?;
    let (_unused_bits, signature) = certificate.accept(BIT_STRING)?.split_first()?;

    let mut fields = Reader(signed).sequence()?;
    let _version = fields.accept(INTEGER)?;
    let holder = fields.sequence()?;
    let [_issuer, _algorithm, _serial] = [fields.next()?, fields.next()?, fields.next()?];
    let mut validity = fields.sequence()?;
    let (not_before, not_after) = (time(&mut validity)?, time(&mut validity)?);
    let (authority, fqans) = fields.sequence()?.find_map(|(_, it)| fqans(Reader(it)))?;
    let (vo, address) = authority.split_once("://")?;
    let extensions = fields.sequence()?.extensions()?;
    let extension = |oid| extensions.iter().find(|it| it.oid == oid).map(|it| it.value);
    let signer = extension(SIGNER_CHAIN).and_then(certificates).unwrap_or_default();

    let is_unknown = |it: &Extension| it.critical && ![TARGETS, SIGNER_CHAIN].contains(&it.oid);
    let fault = if is_held_by(holder, owner) != Some(true) {
        Some("they were issued for another certificate")
    } else if has_signed(signer.first(), algorithm, signed, signature) != Some(true) {
        Some("their signature is bad, or weaker than SHA-256")
    } else {
        extensions.iter().any(is_unknown).then_some("they have an unknown critical extension")
    };
    Some(Attributes {
        vo: vo.into(),
        host: address.split(':').next()?.into(),
        groups: groups_within(vo, fqans),
        not_before,
        not_after,
        targets: extension(TARGETS).map(|targets| names(targets, MAX_NESTING)),
        signer,
        fault,
    })
}

fn time(validity: &mut Reader) -> Option<Moment> {
    let text = str::from_utf8(validity.accept(GENERALIZED_TIME)?).ok()?;
    let text = Some(text).filter(|it| it.chars().all(|c| c.is_ascii_alphanumeric()))?;
    moment(Asn1Time::from_str(text).ok()?.as_ref()).ok()
}

/// The authority, written `vo://host:port`, and what it grants.
fn fqans(mut attribute: Reader<'_>) -> Option<(&str, Vec<&str>)> {
    attribute.accept(OID).filter(|oid| *oid == FQANS)?;
    let mut syntax = Reader(attribute.accept(SET)?).sequence()?;
    let authority = str::from_utf8(Reader(syntax.accept(FIRST_CHOICE)?).accept(URI)?).ok()?;
    let values = syntax.sequence()?.filter(|(tag, _)| *tag == OCTET_STRING);
    Some((authority, values.filter_map(|(_, fqan)| str::from_utf8(fqan).ok()).collect()))
}

fn certificates(mut value: Reader) -> Option<Vec<X509>> {
    let mut list = value.sequence()?.sequence()?;
    std::iter::from_fn(|| list.whole()).map(|encoded| X509::from_der(encoded).ok()).collect()
}

/// The RFC has the issuer's name beside the serial number. Most VOMS servers put the subject there.
fn is_held_by(mut holder: Reader, owner: &X509) -> Option<bool> {
    let mut base = Reader(holder.accept(FIRST_CHOICE)?);
    let name = X509Name::from_der(base.sequence()?.accept(DIRECTORY_NAME)?).ok()?;
    let serial = base.accept(INTEGER)?.iter().copied().skip_while(|byte| *byte == 0);
    let is_named = same_name(&name, owner.subject_name()) || same_name(&name, owner.issuer_name());
    Some(is_named && serial.eq(owner.serial_number().to_bn().ok()?.to_vec()))
}

fn has_signed(signer: Option<&X509>, oid: &[u8], signed: &[u8], signature: &[u8]) -> Option<bool> {
    // RSA's identifiers, and ECDSA's.
    let digest = match oid {
        [0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 1, 11]
        | [0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3, 2] => MessageDigest::sha256(),
        [0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 1, 12]
        | [0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3, 3] => MessageDigest::sha384(),
        [0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 1, 13]
        | [0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3, 4] => MessageDigest::sha512(),
        _ => return None,
    };
    let key = signer?.public_key().ok()?;
    Verifier::new(digest, &key).ok()?.verify_oneshot(signature, signed).ok()
}

/// The host names anywhere inside, since VOMS's implementations nest them differently.
fn names(values: Reader, depth: u8) -> Vec<String> {
    let of_value = |(tag, contents): (u8, &[u8])| match tag {
        DNS_NAME | URI => vec![String::from_utf8_lossy(contents).into_owned()],
        _ if tag & CONSTRUCTED != 0 && depth > 0 => names(Reader(contents), depth - 1),
        _ => vec![],
    };
    values.flat_map(of_value).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::der::{SEQUENCE, encode};

    #[test]
    fn targets_are_found_as_rfc_3281_nests_them() {
        let target = |tag, name: &[u8]| encode(FIRST_CHOICE, &encode(tag, name));
        let targets = [target(URI, b"a.org"), target(DNS_NAME, b"b.org")].concat();
        let value = encode(SEQUENCE, &encode(SEQUENCE, &targets));
        assert_eq!(names(Reader(&value), MAX_NESTING), ["a.org", "b.org"]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn noise_grants_nothing(bytes in prop::collection::vec(any::<u8>(), 0..120)) {
            let value = encode(SEQUENCE, &bytes);
            prop_assert!(fqans(Reader(&value)).is_none() && time(&mut Reader(&value)).is_none());
            prop_assert!(certificates(Reader(&value)).is_none_or(|found| found.is_empty()));
        }
    }
}
