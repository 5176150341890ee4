use std::collections::BTreeSet;
use std::sync::Arc;

/// Keeps one copy of a large value that many jobs have in common, such as a list of sites.
#[derive(Debug)]
pub struct Interner<T: ?Sized> {
    values: BTreeSet<Arc<T>>,
    /// At this size, the values that nobody uses any more are dropped.
    tidy_at: usize,
}

impl<T: ?Sized> Default for Interner<T> {
    fn default() -> Self {
        Self { values: BTreeSet::new(), tidy_at: 0 }
    }
}

impl<T: Ord + ?Sized> Interner<T> {
    pub fn find(&self, value: &T) -> Option<Arc<T>> {
        self.values.get(value).cloned()
    }

    pub fn share(&mut self, value: Arc<T>) -> Arc<T> {
        if let Some(known) = self.find(&value) {
            return known;
        }
        if self.values.len() >= self.tidy_at {
            self.values.retain(|value| Arc::strong_count(value) > 1);
            self.tidy_at = 2 * self.values.len() + 16;
        }
        self.values.insert(value.clone());
        value
    }
}
