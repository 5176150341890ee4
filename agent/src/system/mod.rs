//! Processes, as Linux has them.

pub mod family;
pub mod helper;
pub mod memory;
pub mod meter;
#[allow(unsafe_code)]
pub mod raw;
pub mod spawn;
pub mod terminal;

fn numbered_entries(directory: &str) -> std::io::Result<Vec<i32>> {
    let entries = std::fs::read_dir(directory)?.flatten();
    Ok(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}
