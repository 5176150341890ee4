use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::SystemTime;

use bytes::Bytes;
use downbeat_schemas::Size;

use super::{Item, Medium, may_pass};
use crate::piece::FULL;
use crate::{Ceiling, read_piece};

pub(super) struct Disk;

impl Medium for Disk {
    fn read(&self, file: &Path) -> io::Result<Bytes> {
        let opened = File::open(file)?;
        match opened.metadata()?.len() {
            size @ ..=FULL => read_piece(opened, size),
            _ => fs::read(file).map(Bytes::from),
        }
    }

    fn ceiling(&self, directory: &Path, quota: Size, used: u64) -> Ceiling {
        Ceiling::at(directory, quota, used)
    }

    fn write(&self, file: &Path, bytes: Bytes, drafts: &Path, is_durable: bool) -> io::Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(drafts)?;
        draft.write_all(&bytes)?;
        if is_durable {
            draft.as_file().sync_data()?;
        }
        Ok(draft.persist(file).map(drop)?)
    }

    fn touch(&self, file: &Path) -> io::Result<bool> {
        match File::open(file) {
            Err(error) if may_pass(&error) => Err(error),
            opened => Ok(opened.and_then(|it| it.set_modified(SystemTime::now())).is_ok()),
        }
    }

    fn remove(&self, file: &Path) -> io::Result<()> {
        fs::remove_file(file)
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<Item>> {
        let item = |entry: fs::DirEntry| {
            let metadata = match fs::metadata(entry.path()) {
                Err(swept) if swept.kind() == ErrorKind::NotFound => return Ok(None),
                metadata => metadata?,
            };
            let file = metadata.is_file().then_some((metadata.len(), metadata.modified()?));
            Ok(entry.file_name().into_string().ok().map(|name| Item { name, file }))
        };
        match fs::read_dir(directory) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(vec![]),
            entries => entries?.filter_map(|entry| entry.and_then(item).transpose()).collect(),
        }
    }

    fn create(&self, directory: &Path) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(directory)
    }

    fn settle(&self, directory: &Path) -> io::Result<()> {
        File::open(directory)?.sync_all()
    }
}
