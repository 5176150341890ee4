//! A pin holds pieces on their shelf, and says which of them belong to one job.

use std::collections::{HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use downbeat_schemas::Moment;
use downbeat_schemas::files::Digest;
use serde::{Deserialize, Serialize};

use super::{Inner, PIECES, PINS, Shelf};
use crate::medium::Item;
use crate::threads::lock;
use crate::{FileError, FileResult};

const REMEMBERED: usize = 16;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Pin {
    pub pieces: HashSet<Digest>,
    /// `None` until it is released.
    pub until: Option<Moment>,
    pub made: Moment,
}

/// By name, with the size and time that each one's file had.
pub(super) type Pins = HashMap<String, (Option<(u64, SystemTime)>, Pin)>;

impl Shelf {
    /// Adds to the pin called `name`. When it returns, all those pieces are on disk.
    pub async fn pin(
        &self,
        name: String,
        pieces: Vec<Digest>,
        until: Option<Moment>,
    ) -> FileResult<()> {
        self.on_disk(move |shelf| {
            let _no_sweep = lock(&shelf.used);
            if let Some(digest) = shelf.lacking(&pieces)?.first() {
                let quota = shelf.rules.quota;
                return Err(FileError::Missing(format!(
                    "piece {digest} was never sent, has expired, or did not fit the quota of {quota}"
                )));
            }
            let write = || {
                shelf.create()?;
                let old = shelf.read_pin(&name)?.unwrap_or_default().pieces;
                let pin = Pin { pieces: old.into_iter().chain(pieces).collect(), until, made: Moment::now() };
                shelf.write(&shelf.pin_path(&name), serde_json::to_vec(&pin)?.into())?;
                lock(&shelf.pinned).remove(&name);
                [PIECES, PINS].iter().try_for_each(|it| shelf.medium.settle(&shelf.directory.join(it)))
            };
            write().map_err(shelf.failed())
        })
        .await
    }

    /// As [`Shelf::read`], if that pin holds the piece.
    pub async fn read_pinned(&self, name: String, digest: Digest) -> FileResult<Bytes> {
        match self.on_disk(move |shelf| shelf.holds(name, &digest).map_err(shelf.failed())).await? {
            true => self.read(digest).await,
            false => Err(FileError::Missing("the job's files are no longer kept".into())),
        }
    }

    /// The pins that wait to be released, and when each was made.
    pub async fn open_pins(&self) -> FileResult<Vec<(String, Moment)>> {
        self.on_disk(|shelf| {
            let pins = shelf.pins(Pins::new()).map_err(shelf.failed())?.into_iter();
            let open = pins.filter(|(_, (_, pin))| pin.until.is_none());
            Ok(open.map(|(name, (_, pin))| (name, pin.made)).collect())
        })
        .await
    }

    pub async fn release(&self, name: String) -> FileResult<()> {
        self.on_disk(move |shelf| {
            let _no_sweep = lock(&shelf.used);
            shelf.remove_pin(&name);
            Ok(())
        })
        .await
    }
}

impl Inner {
    fn pin_path(&self, name: &str) -> PathBuf {
        self.directory.join(PINS).join(name)
    }

    fn read_pin(&self, name: &str) -> io::Result<Option<Pin>> {
        match self.medium.read(&self.pin_path(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            json => Ok(Some(serde_json::from_slice(&json?)?)),
        }
    }

    pub(super) fn remove_pin(&self, name: &str) {
        let _ = self.medium.remove(&self.pin_path(name));
        lock(&self.pinned).remove(name);
    }

    /// Those of `known` that have not changed are not read again.
    pub(super) fn pins(&self, mut known: Pins) -> io::Result<Pins> {
        let mut pins = Pins::new();
        for Item { name, file } in self.medium.list(&self.directory.join(PINS))? {
            let pin = match known.remove(&name) {
                Some((seen, pin)) if seen == file => Some(pin),
                _ => self.read_pin(&name)?,
            };
            pins.extend(pin.map(|pin| (name, (file, pin))));
        }
        Ok(pins)
    }

    fn holds(&self, name: String, digest: &Digest) -> io::Result<bool> {
        if lock(&self.pinned).get(&name).is_some_and(|pieces| pieces.contains(digest)) {
            return Ok(true);
        }
        let pieces = Arc::new(self.read_pin(&name)?.unwrap_or_default().pieces);
        let mut pinned = lock(&self.pinned);
        if pinned.len() >= REMEMBERED {
            pinned.clear();
        }
        pinned.insert(name, pieces.clone());
        Ok(pieces.contains(digest))
    }
}
