//! Signed jobs and bearer tokens. Lines are encoded as their parts, so that the fuzzer sees the JSON.

#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use downbeat_identity::{Excerpts, Jwt, KeySet, Trust, read_unsigned, verify_envelope};
use downbeat_schemas::{Envelope, Moment};

static NOBODY: LazyLock<Trust> =
    LazyLock::new(|| Trust::open(Path::new(env!("CARGO_MANIFEST_DIR"))).unwrap());

libfuzzer_sys::fuzz_target!(|text: &str| {
    let encode = |sheet: &str| {
        Vec::from_iter(sheet.split('\n').map(|it| BASE64_URL_SAFE_NO_PAD.encode(it))).join(".")
    };
    let keys = KeySet::new(serde_json::from_str(text).ok().as_slice());
    for compact in [text, &Vec::from_iter(text.split('~').map(encode)).join("~")] {
        let envelope = Envelope::new(compact);
        assert!(verify_envelope(&envelope, &NOBODY, Moment::EPOCH).is_err());
        let _ = (envelope.unverified_mandate(), read_unsigned(&envelope));
        let _ = Excerpts::of(&envelope).step(1).map(|step| step.unverified_mandate());
        if let Ok(token) = Jwt::read(compact) {
            assert!(keys.verify(&token, Moment::EPOCH).is_err());
            let claims = token.unverified();
            let _ = (claims.subject(), claims.expires(), claims.check_use(&[], true));
        }
    }
});
