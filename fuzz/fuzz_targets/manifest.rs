//! The list of a tree's files.

#![no_main]

use std::sync::{Arc, LazyLock};

use downbeat_files::{FileError, FileResult, Manifest, Piece, Source};
use downbeat_schemas::files::{Digest, Tree};
use futures_util::StreamExt;
use tokio::runtime::{Builder, Runtime};

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().build().unwrap());

/// It answers with the same piece, whichever is asked for.
struct Always(Piece);

#[async_trait::async_trait]
impl Source for Always {
    async fn get(&self, _: Digest) -> FileResult<Piece> {
        Ok(self.0.clone())
    }
}

libfuzzer_sys::fuzz_target!(|json: &[u8]| drop(RUNTIME.block_on(read(json))));

async fn read(json: &[u8]) -> FileResult<()> {
    let claimed: Manifest = serde_json::from_slice(json).map_err(FileError::refused)?;
    let hex: String =
        downbeat_identity::sha256(json).iter().map(|it| format!("{it:02x}")).collect();
    let digest: Digest = hex.parse().map_err(FileError::refused)?;
    let source = Arc::new(Always(Piece::checked(digest, json.to_vec().into()).await.unwrap()));
    let tree = Tree {
        manifest: vec![digest],
        files: claimed.files().len() as u32,
        bytes: claimed.bytes(),
    };
    let manifest = Manifest::read(&tree, &*source).await?;
    manifest.digests();
    for file in manifest.files() {
        manifest.stream(file, file.bytes / 2..u64::MAX, source.clone()).count().await;
    }
    Ok(())
}
