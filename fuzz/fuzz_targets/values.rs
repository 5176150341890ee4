//! All that is written as one word or line: durations, sizes, times, ranges, names, paths, URLs.

#![no_main]

use std::fmt::{Debug, Display};
use std::str::FromStr;

use downbeat_api::{Addresses, ByteRange, ServerUrl};
use downbeat_files::Pattern;
use downbeat_schemas::array::{Array, Indices, outputs, placeholder};
use downbeat_schemas::files::{Digest, FilePath, Location};
use downbeat_schemas::jobfile::Clock;
use downbeat_schemas::live::TerminalSize;
use downbeat_schemas::usage::{Day, Grouping};
use downbeat_schemas::{
    Blob, JobId, JobState, Label, MailAddress, Moment, Occasion, PlacementId, Signal, SiteName,
    Size, Span, Speed, Subject, batch, rsl,
};

libfuzzer_sys::fuzz_target!(|text: &str| {
    macro_rules! each {
        ($try:ident: $($type:ty),*) => { $($try::<$type>(text);)* };
    }
    each!(reads_back: Span, Size, Speed, Moment, Day, Indices, Signal, JobState, Blob, Digest);
    each!(reads_back: JobId, SiteName, Subject, MailAddress, PlacementId, Label, TerminalSize);
    each!(reads_back: FilePath, Location, ServerUrl, ByteRange);
    each!(reads: Array, Addresses, Grouping, Occasion, rsl::Contact, downbeat_scripts::Resources);
    let _ = (Clock::utc(Moment::from_secs(1_900_000_000)).read(text), Day::month(text));
    let _ = (placeholder(text), batch::Tag::parse(text));
    if let Ok(indices) = text.parse::<Indices>() {
        assert_eq!(indices.at(indices.count() - 1), Some(indices.last()));
    }
    if let Ok(path) = text.parse::<FilePath>() {
        assert!(path.as_str().split('/').all(|name| !["", ".", ".."].contains(&name)));
        Pattern::new(&path).holds(&outputs::for_task(&path, 7));
    }
});

fn reads<T: FromStr>(text: &str) {
    let _ = text.parse::<T>();
}

fn reads_back<T: FromStr + Display + PartialEq + Debug>(text: &str) {
    if let Ok(value) = text.parse::<T>() {
        assert_eq!(value.to_string().parse().ok(), Some(value));
    }
}
