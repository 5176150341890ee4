//! What an MPI rank says.

#![no_main]

#[path = "../../agent/src/pmi/wire.rs"]
mod wire;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut decoder = wire::Decoder::default();
    let in_pieces = Vec::from_iter(bytes.chunks(3).flat_map(|piece| decoder.decode(piece)));
    assert_eq!(in_pieces, wire::Decoder::default().decode(bytes));
});
