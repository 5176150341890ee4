//! An allocation's list of nodes.

#![no_main]

#[path = "../../agent/src/nodes/spread.rs"]
mod spread;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = text.parse::<spread::Share>();
    let Ok(hosts) = spread::parse(text).map(spread::merge) else { return };
    assert!(hosts.iter().all(|host| !host.name.starts_with('-')));
    for (count, cores, nodes) in [(1, 1, None), (7, 2, Some(3)), (1_000_000, 1, None)] {
        if let Ok(shares) = spread::spread(&hosts, count, cores, nodes) {
            assert!(shares.iter().zip(&hosts).all(|(share, host)| share * cores <= host.cores));
        }
    }
});
