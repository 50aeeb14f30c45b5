//! A broker's queues by name, and an index of the dead-letter links between them.

use super::history::History;
use super::{Engine, Persistence};
use crate::clock::Clock;
use crate::config::Limits;
use crate::faults::Faults;
use crate::util::extensions::Extensions;
use crate::util::sync::Mutex;
use compact_str::CompactString;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub(crate) struct Registry {
    pub(crate) clock: Clock,
    /// The retention of a queue that uses SQS's limits and does not set its own.
    pub(crate) default_retention: Duration,
    /// The limits of a queue that does not set its own.
    pub(crate) default_limits: Limits,
    /// Must be locked before any queue's locks, never after.
    pub(crate) names: Mutex<Names>,
    pub(crate) sources: Arc<SourceIndex>,
    pub(super) history: OnceLock<Arc<History>>,
    #[allow(dead_code, reason = "only optional features store extensions")]
    pub(crate) extensions: Extensions,
    /// `None` for a broker in memory.
    pub(crate) store: Option<Arc<dyn Persistence>>,
}

pub(crate) struct Names {
    /// Short names are stored inline, which saves a cache miss at each comparison of a lookup.
    pub(crate) queues: BTreeMap<CompactString, Arc<Engine>>,
    pub(crate) closed: bool,
    /// The faults for queues that are declared without their own.
    pub(crate) faults: Faults,
}

impl Registry {
    pub(crate) fn new(clock: Clock, faults: Faults) -> Self {
        Self {
            extensions: Extensions::default(),
            clock,
            default_retention: Duration::MAX,
            default_limits: Limits::default(),
            names: Mutex::new(Names { queues: BTreeMap::new(), closed: false, faults }),
            sources: Arc::default(),
            history: OnceLock::new(),
            store: None,
        }
    }

    pub(crate) fn get(&self, name: &str) -> Option<Arc<Engine>> {
        self.names.lock().queues.get(name).cloned()
    }

    /// Returns the first `max` names that start with `prefix` and sort after `after`.
    pub(crate) fn list(&self, prefix: &str, after: &str, max: usize) -> Vec<String> {
        let start = if after < prefix { Included(prefix) } else { Excluded(after) };
        let names = self.names.lock();
        let later = names.queues.range::<str, _>((start, Unbounded)).map(|(name, _)| &**name);
        later.take_while(|name| name.starts_with(prefix)).take(max).map(Into::into).collect()
    }
}

/// The name of a dead-letter queue, followed by the name of its source.
type Pair = (Arc<str>, Arc<str>);

/// The number of dead-letter links between each pair of queues. No other lock is acquired while
/// this one is held.
#[derive(Default)]
pub(crate) struct SourceIndex(pub(crate) parking_lot::Mutex<BTreeMap<Pair, usize>>);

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
