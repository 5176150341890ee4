//! Mandates, and what travels on links, in agents' journals and to relays.

#![no_main]

use downbeat_schemas::agent::{Entry, FromAgent, Orders, ToAgent};
use downbeat_schemas::link::{Event, FromSite, Share, ToSite};
use downbeat_schemas::{Description, Mandate, SiteView, live, relay};
use serde::Serialize;
use serde::de::DeserializeOwned;

libfuzzer_sys::fuzz_target!(|json: &[u8]| {
    macro_rules! each {
        ($($type:ty),*) => { $(read::<$type>(json);)* };
    }
    each!(ToSite, FromSite, Event, Share, SiteView, FromAgent, ToAgent, Entry, Orders);
    each!(live::Live, relay::Opening);
    let signed = read::<Mandate>(json).map(|mandate| mandate.description);
    for description in signed.into_iter().chain(read::<Description>(json)) {
        if description.validate().is_ok() {
            let _ = (description.length(), description.longest_hold(), description.needs_relays());
        }
    }
});

/// What is taken is stored, or passed on, so it must be readable again.
fn read<T: Serialize + DeserializeOwned>(json: &[u8]) -> Option<T> {
    let value: T = serde_json::from_slice(json).ok()?;
    Some(serde_json::from_slice(&serde_json::to_vec(&value).unwrap()).unwrap())
}
