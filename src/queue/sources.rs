//! An index of a broker's dead-letter links, by the name that they lead to.

use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

/// The name of a dead-letter queue, and that of its source.
type Pair = (Arc<str>, Arc<str>);

/// How many links there are between each pair. No other lock is taken under it.
#[derive(Default)]
pub(super) struct Sources(Mutex<BTreeMap<Pair, usize>>);

/// Keeps a link in the index until it is dropped.
pub(super) struct Listing {
    sources: Arc<Sources>,
    pair: Pair,
}

impl Sources {
    pub(super) fn list(self: &Arc<Self>, target: &Arc<str>, source: &str) -> Arc<Listing> {
        let pair = (target.clone(), source.into());
        *self.0.lock().entry(pair.clone()).or_default() += 1;
        Arc::new(Listing { sources: self.clone(), pair })
    }

    /// The first name later than `after` that has a link to `target`. The link may be that of
    /// a deleted queue, or one that is not in place yet.
    #[cfg(feature = "sqs")]
    pub(super) fn next(&self, target: &Arc<str>, after: &Arc<str>) -> Option<Arc<str>> {
        use std::ops::Bound::{Excluded, Unbounded};
        let (links, start) = (self.0.lock(), Excluded((target.clone(), after.clone())));
        let ((found, source), _) = links.range((start, Unbounded)).next()?;
        (found == target).then(|| source.clone())
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        if let Entry::Occupied(mut links) = self.sources.0.lock().entry(self.pair.clone()) {
            *links.get_mut() -= 1;
            if *links.get() == 0 {
                links.remove();
            }
        }
    }
}
