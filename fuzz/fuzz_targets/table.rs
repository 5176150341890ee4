//! An array's table, or its file of lines.

#![no_main]

use downbeat_schemas::array::{Layout, Table};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for table in [Layout::Csv, Layout::Lines].iter().flat_map(|it| Table::read(bytes.into(), *it)) {
        for number in 1..=table.rows() {
            assert_eq!(table.row(number).unwrap().len(), table.columns().len());
        }
    }
});
