//! What each batch system prints.

#![no_main]

use std::sync::LazyLock;

use downbeat_site_adapters::fuzzing::{Templates, replies};

static DESCRIBED: LazyLock<[Templates; 2]> = LazyLock::new(|| {
    [
        include_str!("../../examples/adapters/nqs.toml"),
        include_str!("../../examples/adapters/slurm.toml"),
    ]
    .map(|text| {
        text.parse::<toml::Table>().unwrap()["batch"]["dialect"].clone().try_into().unwrap()
    })
});

libfuzzer_sys::fuzz_target!(|text: &str| replies(text, &*DESCRIBED));
