//! Forgets parts that ended long ago, a few at a time, beside the site's task.

use std::sync::Arc;

use downbeat_conductor::{Holdings, Oversight, between_sweeps, forget_in_batches};
use downbeat_schemas::{Moment, Span};
use downbeat_store::{Change, Forget, Store, StoreError};

use super::PartRecord;

/// `files_stay` is how long parts' files are kept. Their records lead to them, so stay as long.
pub(super) async fn keep_forgetting(
    store: Store,
    oversight: Arc<Oversight>,
    holdings: Arc<Holdings>,
    files_stay: Span,
) {
    loop {
        match forget_old_parts(&store, &holdings, oversight.retention().max(files_stay)).await {
            Ok(0) => {}
            Ok(parts) => tracing::info!(parts, "forgot old parts"),
            Err(error) => tracing::warn!(%error, "cannot forget old parts"),
        }
        between_sweeps(&oversight).await;
    }
}

async fn forget_old_parts(
    store: &Store,
    holdings: &Holdings,
    retention: Span,
) -> Result<usize, StoreError> {
    let (now, mut after, mut forgotten) = (Moment::now(), None, 0);
    loop {
        let page: Vec<PartRecord> = store.settled_parts(after).await?;
        let Some(last) = page.last() else { return Ok(forgotten) };
        after = Some(last.id.clone());
        let mut changes = vec![];
        for record in page {
            if record.part.ended_at().is_none_or(|ended| now - ended < retention) {
                continue;
            }
            // Until the signature expires, only this record keeps a broker from running it again.
            let mandate = store.part_envelope(&record.id).await?.map(|it| it.unverified_mandate());
            if mandate.is_some_and(|it| it.is_ok_and(|mandate| mandate.expires < now)) {
                let PartRecord { id, key, .. } = record;
                changes.extend(holdings.remove(&key.owner, store.weigh_part(&id).await?));
                forgotten += 1;
                changes.push(Change::Forget(Forget::Part(id, key.owner, key.job)));
            }
        }
        forget_in_batches(store, &changes).await?;
    }
}
