//! Makes room in the archive. Whoever has most entries loses their oldest, so that nobody can wash
//! out another's.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use serde::Deserialize;

const RETRY_AFTER: Duration = Duration::from_secs(60);

/// Any broker can have a user's job refused, so their refusals count apart from the rest.
#[derive(PartialEq, Eq, Hash)]
struct Trail {
    identity: Option<String>,
    is_refusal: bool,
}

impl Trail {
    fn of(line: &[u8]) -> Self {
        #[derive(Default, Deserialize)]
        struct Entry {
            identity: Option<String>,
            event: String,
        }
        let Entry { identity, event } = serde_json::from_slice(line).unwrap_or_default();
        Self { identity, is_refusal: event == "refused" }
    }
}

/// Moves what `closed` has into `archive`, and leaves that no larger than `room`.
pub(super) fn persist(closed: &Path, archive: &Path, room: u64) {
    let draft = archive.with_added_extension("new");
    while closed.exists() {
        let moved = thin(closed, archive, &draft, room)
            .and_then(|()| fs::rename(&draft, archive))
            .and_then(|()| fs::remove_file(closed));
        if let Err(error) = moved {
            tracing::error!(%error, "cannot thin the audit log");
            let _ = fs::remove_file(&draft);
            std::thread::sleep(RETRY_AFTER);
        }
    }
}

fn thin(closed: &Path, archive: &Path, draft: &Path, room: u64) -> io::Result<()> {
    let mut unread = HashMap::<Trail, u64>::new();
    for_each_line(archive, closed, |trail, line| {
        *unread.entry(trail).or_default() += line.len() as u64;
        Ok(())
    })?;
    let share = fair_share(unread.values().copied().collect(), room);
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(draft)?;
    let mut kept = BufWriter::new(file);
    for_each_line(archive, closed, |trail, line| {
        let left = unread.entry(trail).or_default();
        let fits = *left <= share;
        *left = left.saturating_sub(line.len() as u64);
        if fits { kept.write_all(line) } else { Ok(()) }
    })?;
    kept.into_inner()?.sync_all()
}

fn for_each_line(
    archive: &Path,
    closed: &Path,
    mut take: impl FnMut(Trail, &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let earlier: Box<dyn Read> = match File::open(archive) {
        Err(error) if error.kind() == ErrorKind::NotFound => Box::new(io::empty()),
        opened => Box::new(opened?),
    };
    for line in BufReader::new(earlier.chain(File::open(closed)?)).split(b'\n') {
        let mut line = line?;
        line.push(b'\n');
        take(Trail::of(&line), &line)?;
    }
    Ok(())
}

/// The most that any one may keep, if the smaller ones keep all.
fn fair_share(mut sizes: Vec<u64>, mut room: u64) -> u64 {
    sizes.sort_unstable();
    for (size, sharers) in sizes.iter().zip((1..=sizes.len() as u64).rev()) {
        if *size > room / sharers {
            return room / sharers;
        }
        room -= size;
    }
    u64::MAX
}
