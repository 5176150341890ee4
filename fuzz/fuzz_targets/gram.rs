//! GRAM's framing and messages.

#![no_main]

use downbeat_schemas::gram::{self, Callback, Message, Post, Query, Split, Unframer};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let at_once = bytes.first().map_or(1, |first| usize::from(*first) + 1);
    assert_eq!(unframe(bytes, at_once), unframe(bytes, usize::MAX));
    split(bytes, gram::split_certificate);
    split(bytes, gram::split_token);
    let post = split(bytes, Post::split);
    // Few inputs are whole requests, so each is also tried as a body.
    for body in post.iter().map(|post| post.body.as_slice()).chain([bytes]) {
        if let Ok(message) = Message::parse(body) {
            let _ = (Query::of(&message), Callback::of(&message));
            assert_eq!(Message::parse(message.to_string().as_bytes()), Ok(message));
        }
    }
});

fn unframe(bytes: &[u8], at_once: usize) -> Vec<u8> {
    let (mut unframer, mut records) = (Unframer::default(), vec![]);
    for piece in bytes.to_vec().chunks_mut(at_once) {
        let kept = unframer.strip(piece);
        records.extend_from_slice(&piece[..kept]);
    }
    records
}

/// A piece is found as soon as its last byte has come, and no sooner.
fn split<T: PartialEq>(bytes: &[u8], split: fn(&[u8]) -> Split<T>) -> Option<T> {
    let (piece, used) = split(bytes).ok()??;
    assert!(split(&bytes[..used - 1]) == Ok(None));
    assert!(split(&bytes[..used]).is_ok_and(|again| again.is_some_and(|again| again.0 == piece)));
    Some(piece)
}
