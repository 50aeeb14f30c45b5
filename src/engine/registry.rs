//! A broker's queues by name, and an index of the dead-letter links between them.

use crate::clock::Clock;
use crate::faults::Faults;
use crate::util::sync::Mutex;
use compact_str::CompactString;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;
use std::time::Duration;

pub(crate) struct Registry<Q> {
    pub(crate) clock: Clock,
    /// The retention of a queue that has SQS's limits and is declared without one.
    pub(crate) default_retention: Duration,
    /// Taken before any queue's locks, never after.
    pub(crate) names: Mutex<Names<Q>>,
    pub(crate) sources: Arc<SourceIndex>,
    #[cfg(feature = "sqs")]
    pub(crate) attachment: super::attachment::Attachment,
    #[cfg(feature = "durable")]
    pub(crate) storage: Option<Arc<crate::durable::Storage>>,
}

pub(crate) struct Names<Q> {
    /// A short name lies in its node, which spares a search a cache miss at each comparison.
    pub(crate) queues: BTreeMap<CompactString, Arc<Q>>,
    pub(crate) closed: bool,
    /// For queues that are declared without faults of their own.
    pub(crate) faults: Faults,
}

impl<Q> Registry<Q> {
    pub(crate) fn new(clock: Clock, faults: Faults) -> Self {
        Self {
            #[cfg(feature = "sqs")]
            attachment: Default::default(),
            clock,
            default_retention: Duration::MAX,
            names: Mutex::new(Names { queues: BTreeMap::new(), closed: false, faults }),
            sources: Arc::default(),
            #[cfg(feature = "durable")]
            storage: None,
        }
    }

    pub(crate) fn get(&self, name: &str) -> Option<Arc<Q>> {
        self.names.lock().queues.get(name).cloned()
    }

    /// The first `max` names that start with `prefix` and sort later than `after`.
    pub(crate) fn list(&self, prefix: &str, after: &str, max: usize) -> Vec<String> {
        let start = if after < prefix { Included(prefix) } else { Excluded(after) };
        let names = self.names.lock();
        let later = names.queues.range::<str, _>((start, Unbounded)).map(|(name, _)| &**name);
        later.take_while(|name| name.starts_with(prefix)).take(max).map(Into::into).collect()
    }
}

/// The name of a dead-letter queue, and that of its source.
type Pair = (Arc<str>, Arc<str>);

/// How many links there are between each pair. No other lock is taken under it.
#[derive(Default)]
pub(crate) struct SourceIndex(parking_lot::Mutex<BTreeMap<Pair, usize>>);

/// Keeps a link in the index until it is dropped.
pub(super) struct SourceRegistration {
    sources: Arc<SourceIndex>,
    pair: Pair,
}

impl SourceIndex {
    pub(super) fn register(
        self: &Arc<Self>,
        target: &Arc<str>,
        source: &str,
    ) -> Arc<SourceRegistration> {
        let pair = (target.clone(), source.into());
        *self.0.lock().entry(pair.clone()).or_default() += 1;
        Arc::new(SourceRegistration { sources: self.clone(), pair })
    }

    /// The first name later than `after` that has a link to `target`. The link may be that of
    /// a deleted queue, or one that is not in place yet.
    #[cfg(feature = "sqs")]
    pub(crate) fn next(&self, target: &Arc<str>, after: &Arc<str>) -> Option<Arc<str>> {
        use std::ops::Bound::{Excluded, Unbounded};
        let (links, start) = (self.0.lock(), Excluded((target.clone(), after.clone())));
        let ((found, source), _) = links.range((start, Unbounded)).next()?;
        (found == target).then(|| source.clone())
    }
}

impl Drop for SourceRegistration {
    fn drop(&mut self) {
        if let Entry::Occupied(mut links) = self.sources.0.lock().entry(self.pair.clone()) {
            *links.get_mut() -= 1;
            if *links.get() == 0 {
                links.remove();
            }
        }
    }
}
