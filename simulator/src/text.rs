//! Reads a whole file, unless it is too large.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use downbeat_schemas::Size;

pub fn read_text(path: &Path, most: Size) -> io::Result<String> {
    let (file, mut bytes) = (File::open(path)?, vec![]);
    if file.metadata()?.len() > most.bytes()
        || file.take(most.bytes() + 1).read_to_end(&mut bytes)? as u64 > most.bytes()
    {
        return Err(io::Error::other(format!("it is larger than {most}")));
    }
    String::from_utf8(bytes).map_err(io::Error::other)
}
