#![allow(clippy::unwrap_used)]

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::{fs, io};

use async_trait::async_trait;
use bytes::Bytes;
use downbeat_schemas::agent::WebRules;
use downbeat_schemas::files::{Digest, InputFile, Tree};
use downbeat_schemas::{Size, Span};
use futures_util::{TryStreamExt, stream};
use proptest::prelude::*;
use tempfile::{TempDir, tempdir};

use super::*;
use crate::medium::{Item, Medium};
use crate::piece::FULL;

fn shelf(quota: Size) -> (TempDir, Shelves, Shelf) {
    let root = tempdir().unwrap();
    let rules = ShelfRules { quota, keep: Span::from_hours(1), is_durable: false };
    let shelves = Shelves::new(root.path().into(), rules);
    let shelf = shelves.of(&"/CN=Owner".parse().unwrap());
    (root, shelves, shelf)
}

fn folder(files: &[(&str, &[u8])]) -> TempDir {
    let root = tempdir().unwrap();
    for (path, bytes) in files {
        fs::write(make_way(root.path(), &path.parse().unwrap()).unwrap(), bytes).unwrap();
    }
    root
}

/// Every piece of it differs.
fn numbered(bytes: u64) -> Vec<u8> {
    let mut content = vec![7; bytes as usize];
    (0..)
        .zip(content.chunks_mut(1 << 16))
        .for_each(|(number, block)| block[0] = number as u8 ^ (number >> 8) as u8);
    content
}

fn local(root: &Path, input: &str) -> FileResult<Vec<Found>> {
    find_local(root, &InputFile::new(input.parse().unwrap()))
}

fn paths(found: FileResult<Vec<Found>>) -> String {
    found.unwrap().iter().map(|it| it.path.as_str()).collect::<Vec<_>>().join(" ")
}

fn surveyed(root: &Path, wanted: &str) -> String {
    paths(survey(root, Some(&wanted.parse().unwrap())).map(|survey| survey.found))
}

async fn packed(root: &Path, shelf: &Shelf) -> (Tree, Manifest) {
    let tree = pack(local(root, ".").unwrap(), shelf).await.unwrap();
    (tree.clone(), Manifest::read(&tree, shelf).await.unwrap())
}

/// Gives so many pieces, and then no more.
struct Rationed(Shelf, AtomicUsize);

#[async_trait]
impl Source for Rationed {
    async fn get(&self, digest: Digest) -> FileResult<Piece> {
        let left = self.1.try_update(Ordering::Relaxed, Ordering::Relaxed, |it| it.checked_sub(1));
        left.map_err(|_| FileError::Retry("cut".into()))?;
        self.0.get(digest).await
    }
}

#[tokio::test]
async fn files_of_every_size_come_back_whole_and_by_range() {
    let (large, full) = (numbered(2 * FULL + 5), numbered(FULL));
    let files: [(&str, &[u8]); 5] = [
        ("a/empty", b""),
        ("a/b/one", b"one"),
        ("two", b"two"),
        ("large", &large),
        ("full", &full),
    ];
    let ((_kept, _, shelf), to) = (shelf(Size::from_gib(1)), tempdir().unwrap());
    let (_, manifest) = packed(folder(&files).path(), &shelf).await;
    unpack(&manifest, &shelf, to.path()).await.unwrap();
    for (path, bytes) in files {
        assert!(fs::read(to.path().join(path)).unwrap() == bytes, "{path}");
        let file = manifest.files().iter().find(|it| it.path.as_str() == path).unwrap();
        let range = bytes.len() / 3..bytes.len().saturating_sub(1);
        let read =
            manifest.stream(file, range.start as u64..range.end as u64, Arc::new(shelf.clone()));
        assert!(read.try_collect::<Vec<_>>().await.unwrap().concat() == bytes[range], "{path}");
    }
}

#[tokio::test]
async fn a_stream_and_a_file_with_the_same_bytes_are_one_tree() {
    let (_kept, _, shelf) = shelf(Size::from_gib(1));
    for content in [vec![], numbered(FULL), numbered(FULL + 9)] {
        let chunks = stream::iter(
            content.chunks(999_999).map(|it| Ok(Bytes::copy_from_slice(it))).collect::<Vec<_>>(),
        );
        let streamed = pack_stream("x".parse().unwrap(), false, chunks, &shelf).await.unwrap();
        assert_eq!(streamed, packed(folder(&[("x", &content)]).path(), &shelf).await.0);
    }
}

#[tokio::test]
async fn unpacking_goes_on_from_what_is_intact() {
    let ((_kept, _, shelf), to, content) =
        (shelf(Size::from_gib(1)), tempdir().unwrap(), numbered(3 * FULL));
    let (_, manifest) = packed(folder(&[("x", &content)]).path(), &shelf).await;
    let mut left = content.clone();
    left[FULL as usize] ^= 1;
    assert!(unpack(&manifest, &Rationed(shelf.clone(), 0.into()), to.path()).await.is_err());
    let partial = fs::read_dir(to.path()).unwrap().next().unwrap().unwrap().path();
    assert!(!to.path().join("x").exists());
    fs::write(partial, &left[..2 * FULL as usize + 1]).unwrap();
    unpack(&manifest, &Rationed(shelf, 2.into()), to.path()).await.unwrap();
    assert!(fs::read(to.path().join("x")).unwrap() == content);
}

#[tokio::test]
async fn a_file_is_whole_even_while_it_is_replaced() {
    let ((_kept, _, shelf), root) = (shelf(Size::from_gib(1)), folder(&[("x", b"whole")]));
    let ((_, manifest), path) = (packed(root.path(), &shelf).await, root.path().join("x"));
    let reader = std::thread::spawn(move || {
        (0..5000).all(|_| fs::read(&path).is_ok_and(|bytes| bytes == b"whole"))
    });
    while !reader.is_finished() {
        unpack(&manifest, &shelf, root.path()).await.unwrap();
    }
    assert!(reader.join().unwrap());
}

#[test]
fn patterns_match_as_in_a_shell() {
    let root =
        folder(&[("a.nc", b""), (".b.nc", b""), ("d/c.nc", b""), ("d/e/f.nc", b""), ("g[1]", b"")]);
    let found = |wanted: &str| surveyed(root.path(), wanted);
    assert_eq!(found("*.nc"), "a.nc");
    assert_eq!(found(".*"), ".b.nc");
    assert_eq!(found("**/*.nc"), "a.nc d/c.nc d/e/f.nc");
    assert_eq!(found("d/*"), "d/c.nc d/e d/e/f.nc");
    assert_eq!(found("g[1]"), "g[1]");
    assert_eq!(found("none"), "");
    assert_eq!(paths(local(&root.path().join("d"), "../*.nc")), "a.nc");
    assert_eq!(paths(local(&root.path().join("d/e"), "../c.nc")), "c.nc");
    assert_eq!(paths(local(root.path(), "d/e/")), "d/e d/e/f.nc");
    assert_eq!(paths(local(root.path(), "./d/*.nc")), "d/c.nc");
}

#[test]
fn a_pattern_names_the_directory_that_it_cannot_look_into() {
    let (outside, root) = (folder(&[("b.csv", b"")]), folder(&[("data/2023/a.csv", b"")]));
    symlink(outside.path(), root.path().join("data/2024")).unwrap();
    for wanted in ["data/**/*.csv", "data/20*/*.csv", "**/*.csv"] {
        assert!(local(root.path(), wanted).unwrap_err().to_string().contains("2024` is a link"));
    }
    symlink(".", root.path().join("data/2023/latest")).unwrap();
    assert_eq!(paths(local(root.path(), "data/*3/**/*.csv")), "data/2023/a.csv");

    fs::create_dir(root.path().join(OsStr::from_bytes(b"run\xff"))).unwrap();
    let unfit = |wanted: &str| survey(root.path(), Some(&wanted.parse().unwrap())).unwrap().unfit;
    assert_eq!(["**/*.csv", "r*/result", "d*/*/*.csv"].map(|it| unfit(it).len()), [1, 1, 0]);
}

#[tokio::test]
async fn two_transfers_to_one_place_take_turns() {
    let content = numbered(3 * FULL);
    let (from, to) = (folder(&[("mesh", &content)]), tempdir().unwrap());
    let (_kept, _, shelf) = shelf(Size::from_gib(1));
    let (_, manifest) = packed(from.path(), &shelf).await;
    let bring = || unpack(&manifest, &shelf, to.path());
    tokio::try_join!(bring(), bring()).unwrap();
    assert!(fs::read(to.path().join("mesh")).unwrap() == content);
    assert_eq!(fs::read_dir(to.path()).unwrap().count(), 1);
}

#[tokio::test]
async fn no_link_leads_outside() {
    let (outside, root) =
        (folder(&[("secret", b"old")]), folder(&[("in/secret", b"new"), ("secret", b"new")]));
    let (_kept, _, shelf) = shelf(Size::from_gib(1));
    let (_, manifest) = packed(root.path(), &shelf).await;
    symlink(outside.path(), root.path().join("out")).unwrap();
    symlink("in/secret", root.path().join("near")).unwrap();
    for wanted in ["out", "out/secret", "o*", "*/secret"] {
        let found = survey(root.path(), Some(&wanted.parse().unwrap())).unwrap().found;
        assert!(found.iter().all(|it| it.path.as_str() == "in/secret"), "{wanted}");
    }
    assert!(resolve_inside(root.path(), &"out/secret".parse().unwrap()).is_err());
    assert!(local(root.path(), ".").unwrap_err().to_string().contains("`out` is a link"));
    assert_eq!(surveyed(root.path(), "near"), "near");

    let to = tempdir().unwrap();
    symlink(outside.path().join("secret"), to.path().join("secret")).unwrap();
    symlink(outside.path(), to.path().join("in")).unwrap();
    assert!(unpack(&manifest, &shelf, to.path()).await.is_err());
    fs::remove_file(to.path().join("in")).unwrap();
    unpack(&manifest, &shelf, to.path()).await.unwrap();
    assert_eq!(fs::read(outside.path().join("secret")).unwrap(), b"old");
}

#[tokio::test]
async fn room_is_made_from_what_nothing_pins() {
    let (_kept, shelves, shelf) = shelf(Size::from_kib(250));
    let [a, b, c, d] = [1, 2, 3, 4].map(|byte| Piece::of(vec![byte; 100 << 10]));
    let digests = [&a, &b, &c].map(Piece::digest);
    shelf.put(a).await.unwrap();
    shelf.pin("job".into(), vec![digests[0]], None).await.unwrap();
    shelf.put(b).await.unwrap();
    shelf.put(c).await.unwrap();
    assert_eq!(shelf.lacking(digests.into()).await.unwrap(), [digests[1]]);
    assert!(shelf.read_pinned("job".into(), digests[2]).await.is_err());
    shelf.pin("job".into(), vec![digests[2]], None).await.unwrap();
    assert!(shelf.put(d.clone()).await.unwrap_err().to_string().contains("quota of 250KiB"));
    assert!(shelves.of(&"/CN=Other".parse().unwrap()).read(digests[0]).await.is_err());
    shelf.release("job".into()).await.unwrap();
    shelf.put(d).await.unwrap();
}

/// A disk that can be away, as a bucket can.
#[derive(Default)]
struct Remote(AtomicBool);

impl Medium for Remote {
    fn read(&self, file: &Path) -> io::Result<Bytes> {
        match self.0.load(Ordering::Relaxed) {
            true => Err(io::ErrorKind::ResourceBusy.into()),
            false => fs::read(file).map(Bytes::from),
        }
    }

    fn write(&self, file: &Path, bytes: Bytes, _: &Path, _: bool) -> io::Result<()> {
        fs::write(file, bytes)
    }

    fn touch(&self, file: &Path) -> io::Result<bool> {
        Ok(file.exists())
    }

    fn remove(&self, file: &Path) -> io::Result<()> {
        fs::remove_file(file)
    }

    fn list(&self, _: &Path) -> io::Result<Vec<Item>> {
        Ok(vec![])
    }

    fn create(&self, directory: &Path) -> io::Result<()> {
        fs::create_dir_all(directory)
    }
}

#[tokio::test]
async fn a_file_store_that_is_away_is_asked_again() {
    let (root, remote) = (tempdir().unwrap(), Arc::new(Remote::default()));
    let rules = ShelfRules { quota: Size::from_kib(99), keep: Span::ZERO, is_durable: false };
    let store = FileStore { medium: remote.clone(), root: root.path().into() };
    let shelf = Shelves::within(store, rules).of(&"/CN=Owner".parse().unwrap());
    let digest = Piece::of("input").digest();
    shelf.put(Piece::of("input")).await.unwrap();
    shelf.pin("job".into(), vec![digest], None).await.unwrap();
    remote.0.store(true, Ordering::Relaxed);
    assert!(matches!(shelf.read(digest).await, Err(FileError::Retry(_))));
    assert!(matches!(shelf.read_pinned("job".into(), digest).await, Err(FileError::Retry(_))));
    remote.0.store(false, Ordering::Relaxed);
    assert_eq!(shelf.read_pinned("job".into(), digest).await.unwrap(), "input");
}

#[test]
fn only_listed_hosts_are_allowed() {
    let hosts = ["Data.example", "*.store.example", "other.example:*"].map(Into::into).into();
    let allows =
        |url| web::allow(&WebRules { hosts: Vec::clone(&hosts), authorities: None }, url).is_ok();
    assert!(
        ["https://data.example/x", "https://a.store.example", "https://other.example:1"]
            .into_iter()
            .all(allows)
    );
    let refused = [
        "http://data.example",
        "https://data.example:1",
        "https://data.example@else.example",
        "https://xstore.example",
    ];
    assert!(!refused.into_iter().any(allows));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(2119),
        failure_persistence: None,
        cases: 64,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_manifest_causes_a_panic(
        piece in prop_oneof![0..3usize, Just(usize::MAX)],
        [offset, bytes] in proptest::array::uniform2(prop_oneof![0..9u64, Just(FULL + 1), Just(u64::MAX)]),
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(async {
            let ((_kept, _, shelf), to, content) = (shelf(Size::from_gib(1)), tempdir().unwrap(), Piece::of("12345"));
            let file = Entry { path: "x".parse().unwrap(), bytes, executable: false, piece, offset };
            let manifest = Manifest { pieces: vec![content.digest(); 2], files: vec![file], directories: vec![] };
            shelf.put(content).await.unwrap();
            let Ok(manifest) = Manifest::read(&manifest.write(&shelf).await.unwrap(), &shelf).await else { return };
            assert_eq!(manifest.digests().is_empty(), bytes == 0);
            let is_whole = unpack(&manifest, &shelf, to.path()).await.is_ok();
            assert_eq!(is_whole, bytes == 0 || offset + bytes <= 5);
        });
    }
}
