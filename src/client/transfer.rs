//! Pieces to and from the server, across broken connections, with a bar that shows how far it is.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use downbeat_api::{ApiError, Client, Origin};
use downbeat_files::{FileResult, Piece, Sink, Source};
use downbeat_schemas::files::Digest;
use indicatif::{ProgressBar, ProgressStyle};
use tokio::time::Instant;

use super::retry::{Backoff, PERSISTENCE};

/// A bar for less would only flicker.
const WORTH_A_BAR: u64 = 8 << 20;

pub struct Transfer<'a> {
    client: &'a Client,
    bar: ProgressBar,
    moved: AtomicU64,
}

impl<'a> Transfer<'a> {
    pub fn new(client: &'a Client, verb: &'static str, bytes: u64) -> Self {
        let bar = if bytes < WORTH_A_BAR { ProgressBar::hidden() } else { ProgressBar::new(bytes) };
        let template =
            "{msg} {wide_bar:.cyan} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left";
        let style =
            ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = bar.with_style(style).with_message(verb);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(200));
        }
        Self { client, bar, moved: AtomicU64::new(0) }
    }

    /// The bytes that have crossed the network.
    pub fn moved(&self) -> u64 {
        self.moved.load(Ordering::Relaxed)
    }

    pub fn from<'b>(&'b self, origin: &'b Origin) -> impl Source + 'b {
        Download(self, origin)
    }

    fn count(&self, piece: &Piece, has_moved: bool) {
        self.bar.inc(piece.size());
        self.moved.fetch_add(if has_moved { piece.size() } else { 0 }, Ordering::Relaxed);
    }
}

impl Drop for Transfer<'_> {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// Patience runs from the first failure, since one piece may take long on a slow line.
async fn insist<T, Call: Future<Output = Result<T, ApiError>>>(
    call: impl Fn() -> Call,
) -> FileResult<T> {
    let (mut failing_since, mut backoff) = (None, Backoff::default());
    loop {
        match call().await {
            Err(error)
                if !error.is_refusal()
                    && failing_since.get_or_insert_with(Instant::now).elapsed() < PERSISTENCE => {}
            answer => return Ok(answer?),
        }
        backoff.pause().await;
    }
}

#[async_trait]
impl Sink for Transfer<'_> {
    async fn put(&self, piece: Piece) -> FileResult<()> {
        let send = || async {
            let is_lacking = !self.client.lacking(&[piece.digest()]).await?.is_empty();
            if is_lacking {
                self.client.put(&piece).await?;
            }
            Ok(is_lacking)
        };
        insist(send).await.map(|has_moved| self.count(&piece, has_moved))
    }
}

struct Download<'a>(&'a Transfer<'a>, &'a Origin);

#[async_trait]
impl Source for Download<'_> {
    async fn get(&self, digest: Digest) -> FileResult<Piece> {
        let Self(transfer, origin) = self;
        let piece = Piece::checked(digest, insist(|| transfer.client.piece(origin, digest)).await?);
        piece.await.inspect(|piece| transfer.count(piece, true))
    }
}
