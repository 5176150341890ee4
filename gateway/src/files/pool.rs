//! Ferries that are opened when they are needed, and closed when they no longer are.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use downbeat_files::{Ferry, FileResult};

const IDLE: Duration = Duration::from_secs(60);

type Berth<Question> = Arc<tokio::sync::Mutex<Weak<Ferry<Question>>>>;

pub(super) struct Pool<Key, Question>(Mutex<HashMap<Key, Berth<Question>>>);

impl<Key, Question> Default for Pool<Key, Question> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<Key: Clone + Eq + Hash, Question: 'static> Pool<Key, Question> {
    pub async fn get<AtWork: Future<Output = ()> + Send + 'static>(
        &self,
        key: &Key,
        open: impl Future<Output = FileResult<(Ferry<Question>, AtWork)>>,
    ) -> FileResult<Arc<Ferry<Question>>> {
        let berth = self
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(key.clone())
            .or_default()
            .clone();
        let mut berth = berth.lock().await;
        if let Some(ferry) = berth.upgrade().filter(|ferry| ferry.is_open()) {
            return Ok(ferry);
        }
        let (ferry, at_work) = open.await?;
        let ferry = Arc::new(ferry);
        *berth = Arc::downgrade(&ferry);
        let kept = ferry.clone();
        let idle = async move {
            while Arc::strong_count(&kept) > 1 {
                tokio::time::sleep(IDLE).await;
            }
        };
        tokio::spawn(async {
            tokio::select! {
                () = at_work => {}
                () = async { tokio::time::sleep(IDLE).await; idle.await } => {}
            }
        });
        Ok(ferry)
    }
}
