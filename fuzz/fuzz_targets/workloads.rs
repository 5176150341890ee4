//! What the simulator reads: SWF logs, recorded workflows and grids.

#![no_main]

use downbeat_simulator::workflow::read_workflow;
use downbeat_simulator::{Grid, Log};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    for log in [None, Some(8)].into_iter().flat_map(|size| Log::read(file.path(), size)) {
        assert!(log.jobs.iter().all(|job| job.width <= log.processors && job.run <= job.limit));
    }
    let _ = read_workflow(&String::from_utf8_lossy(bytes));
    // A grid may name other files to read.
    if !bytes.contains(&b'/') && !bytes.contains(&b'\\') {
        let _ = Grid::read(file.path());
    }
});
