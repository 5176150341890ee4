//! A `[batch]` table, with the templates of the `command` adapter.

#![no_main]

use downbeat_site_adapters::BatchConfig;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let batch = text.parse::<toml::Table>().ok().and_then(|mut file| file.remove("batch"));
    let _ = batch.and_then(|it| it.try_into::<BatchConfig>().ok()).map(|it| it.open());
});
