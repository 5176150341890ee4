//! What the command line does for an array before it is signed.

use downbeat_schemas::array::Array;

#[derive(clap::Args)]
pub struct ArrayOptions {
    /// Run the command once for each index: 1-100, 0-90:10 or 1,4,7-9
    #[arg(long, value_name = "RANGE")]
    array: Option<Array>,
    /// Run the command once for each line of this file, which is {line} and $line
    #[arg(long, value_name = "FILE", conflicts_with = "table")]
    lines: Option<String>,
    /// Run the command once for each row of this CSV file; a column is {name} and $name
    #[arg(long, value_name = "FILE")]
    table: Option<String>,
    /// The most tasks of an array that run at once
    #[arg(long, value_name = "N")]
    max_running: Option<u32>,
}

impl ArrayOptions {
    pub fn into_array(self) -> Option<Array> {
        let Self { array, lines, table, max_running } = self;
        let array = array.unwrap_or_default();
        let max_running = max_running.or(array.max_running);
        Some(Array { lines, table, max_running, ..array }).filter(|it| *it != Array::default())
    }
}
