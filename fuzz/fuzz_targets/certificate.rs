//! The DER of certificates and proxies, and of the attribute certificates of VOMS.

#![no_main]

use std::sync::LazyLock;

use downbeat_identity::{Authority, Credential, fuzzing};
use downbeat_schemas::{Moment, Span};

static OWNER: LazyLock<Credential> = LazyLock::new(|| {
    let (subject, now) = ("/O=Grid/CN=Ann".parse().unwrap(), Moment::now());
    let authority = Authority::create(&"/O=Grid/CN=CA".parse().unwrap()).unwrap();
    authority.issue_user(&subject, now, now + Span::from_hours(1)).unwrap()
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    fuzzing::certificate(bytes);
    fuzzing::attribute_certificate(bytes, &OWNER.chain()[0]);
});
