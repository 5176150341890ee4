//! What one certificate says, and how one is made.

use downbeat_schemas::{Moment, Span};
use openssl::asn1::{Asn1Integer, Asn1Object, Asn1OctetString, Asn1Time, Asn1TimeRef};
use openssl::bn::BigNum;
use openssl::error::ErrorStack;
use openssl::pkey::{HasPublic, PKey};
use openssl::x509::{X509, X509Builder, X509Extension, X509NameRef, X509Ref};

use crate::der::{self, Extension};
use crate::subject::label;
use crate::{ProxyFault, Rejection, random};

/// Certificates that one peer may present.
const MAX_CHAIN: usize = 16;

/// 2.5.29.19
const BASIC_CONSTRAINTS: &[u8] = &[0x55, 0x1d, 0x13];
/// 1.3.6.1.5.5.7.1.14
const PROXY_CERT_INFO: &[u8] = &[0x2b, 6, 1, 5, 5, 7, 1, 14];
/// 1.3.6.1.5.5.7.21.1
const INHERIT_ALL: &[u8] = &[0x2b, 6, 1, 5, 5, 7, 21, 1];
/// 1.3.6.1.5.5.7.21.2
const INDEPENDENT: &[u8] = &[0x2b, 6, 1, 5, 5, 7, 21, 2];
/// 1.3.6.1.4.1.3536.1.1.1.9
const LIMITED: &[u8] = &[0x2b, 6, 1, 4, 1, 0x9b, 0x50, 1, 1, 1, 9];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Ca,
    /// A user or a host.
    EndEntity,
    Proxy {
        limited: bool,
    },
}

impl Role {
    /// Refuses the kinds of proxy that OpenSSL accepts though they do not carry the user's rights.
    pub fn of(certificate: &X509Ref) -> Result<Self, Rejection> {
        let encoded = certificate.to_der()?;
        let extensions = der::extensions(&encoded)
            .ok_or_else(|| Rejection::UnreadableCertificate("it is not in DER".into()))?;
        let find = |oid| extensions.iter().find(|extension| extension.oid == oid);
        if let Some(info) = find(PROXY_CERT_INFO) {
            return Self::of_proxy(info).map_err(|fault| bad_proxy(certificate, fault));
        }
        let last = label(certificate.subject_name());
        let last = last.strip_prefix(&label(certificate.issuer_name()));
        if matches!(last, Some("/CN=proxy" | "/CN=limited proxy")) {
            return Err(bad_proxy(certificate, ProxyFault::Legacy));
        }
        let constraints = find(BASIC_CONSTRAINTS).and_then(|found| { found.value }.sequence());
        let is_ca = constraints.is_some_and(|mut fields| fields.flag());
        Ok(if is_ca { Self::Ca } else { Self::EndEntity })
    }

    fn of_proxy(info: &Extension) -> Result<Self, ProxyFault> {
        let language = { info.value }.sequence().and_then(|mut fields| {
            let _path_length = fields.accept(der::INTEGER);
            fields.sequence()?.accept(der::OID)
        });
        match language {
            _ if !info.critical => Err(ProxyFault::NotCritical),
            Some(INHERIT_ALL) => Ok(Self::Proxy { limited: false }),
            Some(LIMITED) => Ok(Self::Proxy { limited: true }),
            Some(INDEPENDENT) => Err(ProxyFault::Independent),
            Some(_) => Err(ProxyFault::UnknownPolicy),
            None => Err(ProxyFault::Malformed),
        }
    }

    pub fn is_proxy(self) -> bool {
        matches!(self, Self::Proxy { .. })
    }
}

/// For whom a chain speaks.
pub struct Delegation<'a> {
    pub owner: &'a X509,
    /// How many proxies come before the owner's certificate.
    pub proxies: usize,
    pub limited: bool,
}

impl<'a> Delegation<'a> {
    /// The chain must be in order, leaf first.
    pub fn of(chain: &'a [X509]) -> Result<Self, Rejection> {
        let mut limited = false;
        let mut full_proxy: Option<&X509> = None;
        for (proxies, certificate) in chain.iter().enumerate() {
            match (Role::of(certificate)?, full_proxy) {
                (Role::Proxy { limited: false }, _) => full_proxy = Some(certificate),
                (Role::Proxy { limited: true }, None) => limited = true,
                (Role::Proxy { limited: true }, Some(full)) => {
                    return Err(bad_proxy(full, ProxyFault::FullBelowLimited));
                }
                _ => return Ok(Self { owner: certificate, proxies, limited }),
            }
        }
        Err(chain.last().map_or(Rejection::NoCertificate, |top| bad_proxy(top, ProxyFault::Orphan)))
    }
}

pub fn bad_proxy(certificate: &X509Ref, fault: ProxyFault) -> Rejection {
    Rejection::BadProxy { certificate: label(certificate.subject_name()), fault }
}

pub fn moment(time: &Asn1TimeRef) -> Result<Moment, ErrorStack> {
    let since_epoch = Asn1Time::from_unix(0)?.diff(time)?;
    Ok(Moment::from_secs(i64::from(since_epoch.days) * 86_400 + i64::from(since_epoch.secs)))
}

pub fn asn1_time(moment: Moment) -> Result<Asn1Time, ErrorStack> {
    Asn1Time::from_unix(moment.timestamp().as_second())
}

pub fn same_name(one: &X509NameRef, other: &X509NameRef) -> bool {
    one.try_cmp(other).is_ok_and(|order| order.is_eq())
}

/// How far what is made now is dated back, for hosts whose clocks are behind.
pub const BACKDATING: Span = Span::from_minutes(5);

/// A certificate that lacks only its extensions and its signature.
pub struct Draft<'a, Key> {
    pub subject: &'a X509NameRef,
    pub issuer: &'a X509NameRef,
    pub key: &'a PKey<Key>,
    pub not_before: Moment,
    pub not_after: Moment,
}

impl<Key: HasPublic> Draft<'_, Key> {
    pub fn builder(&self) -> Result<X509Builder, ErrorStack> {
        let serial = Asn1Integer::from_bn(&*BigNum::from_slice(&random::<16>())?)?;
        let mut builder = X509::builder()?;
        builder.set_version(2)?;
        builder.set_serial_number(&serial)?;
        builder.set_subject_name(self.subject)?;
        builder.set_issuer_name(self.issuer)?;
        builder.set_pubkey(self.key)?;
        builder.set_not_before(&*asn1_time(self.not_before)?)?;
        builder.set_not_after(&*asn1_time(self.not_after)?)?;
        Ok(builder)
    }
}

pub fn proxy_cert_info(limited: bool) -> Result<X509Extension, ErrorStack> {
    let language = der::encode(der::OID, if limited { LIMITED } else { INHERIT_ALL });
    let info = der::encode(der::SEQUENCE, &der::encode(der::SEQUENCE, &language));
    let (oid, value) =
        (Asn1Object::from_str("proxyCertInfo")?, Asn1OctetString::new_from_bytes(&info)?);
    X509Extension::new_from_der(&oid, true, &value)
}

pub fn check_length(length: usize) -> Result<(), Rejection> {
    if length > MAX_CHAIN {
        return Err(Rejection::ChainTooLong { length, limit: MAX_CHAIN });
    }
    Ok(())
}
