//! The parsers that are otherwise reached only through a trusted chain.

use downbeat_schemas::Subject;
use openssl::error::ErrorStack;
use openssl::x509::X509;

use super::{SigningPolicy, attribute};
use crate::certificate::Role;
use crate::der::{self, Reader};
use crate::watched::Parse;
use crate::{is_group, subject_of};

pub fn certificate(bytes: &[u8]) {
    let _ = der::extensions(bytes);
    if let Ok(certificate) = X509::from_der(bytes) {
        let _ = (Role::of(&certificate), subject_of(&certificate));
        attribute::carried(std::slice::from_ref(&certificate), &certificate);
    }
}

pub fn attribute_certificate(bytes: &[u8], owner: &X509) {
    let read = Reader(bytes).sequence().and_then(|fields| attribute::read(fields, owner));
    assert!(read.iter().flat_map(|it| &it.groups).all(|group| is_group(group)));
    ErrorStack::get();
}

pub fn signing_policy(bytes: &[u8], ca: &Subject) {
    let _ = SigningPolicy::parse(bytes).map(|policy| policy.allows(ca, ca));
}
