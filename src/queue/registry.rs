//! The names that a broker's queues find one another by.

use super::sources::Sources;
use crate::clock::Clock;
use crate::faults::Faults;
use crate::sync::Mutex;
use compact_str::CompactString;
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;
use std::time::Duration;

pub(crate) struct Registry<Q> {
    pub(crate) clock: Clock,
    /// The retention of a queue that has SQS's limits and is declared without one.
    pub(crate) default_retention: Duration,
    /// Taken before any queue's locks, never after.
    pub(crate) names: Mutex<Names<Q>>,
    pub(super) sources: Arc<Sources>,
    #[cfg(feature = "sqs")]
    pub(crate) attachment: super::attachment::Attachment,
    #[cfg(feature = "durable")]
    pub(crate) vault: Option<Arc<super::vault::Vault>>,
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
            vault: None,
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
