//! Enforces a queue's capacity across all of its shards.

use crate::config::Config;
use crate::util::sync::{AtomicUsize, Ordering::Relaxed};

/// The number of messages in all of a queue's shards.
///
/// It is maintained only while the queue has a capacity. It is modified only under a shard's lock,
/// and each caller passes that shard's copy of the configuration.
#[derive(Default)]
pub(crate) struct CapacityCounter(AtomicUsize);

impl CapacityCounter {
    /// Reserves capacity for `count` messages. Returns `false` if there is not enough.
    ///
    /// `freed` is the number of messages removed under the caller's locks. The counter includes
    /// them until those locks are released.
    #[inline(always)]
    pub(super) fn reserve(
        &self,
        config: &Config,
        freed: usize,
        count: impl FnOnce() -> usize,
    ) -> bool {
        config.capacity.is_none_or(|capacity| {
            let (capacity, count) = (capacity.saturating_add(freed), count());
            let add = |held: usize| held.checked_add(count).filter(|&total| total <= capacity);
            count == 0 || self.0.fetch_update(Relaxed, Relaxed, add).is_ok()
        })
    }

    /// Counts messages that are accepted even when the queue is full.
    pub(crate) fn add(&self, config: &Config, count: usize) {
        if config.capacity.is_some() {
            self.0.fetch_add(count, Relaxed);
        }
    }

    #[inline]
    pub(crate) fn remove(&self, config: &Config, count: usize) {
        if config.capacity.is_some() {
            self.0.fetch_sub(count, Relaxed);
        }
    }

    /// Replaces the count with one that was computed while holding all of the queue's locks.
    pub(super) fn reset(&self, count: usize) {
        self.0.store(count, Relaxed);
    }

    pub(super) fn room(&self, config: &Config) -> usize {
        config.capacity.map_or(usize::MAX, |capacity| capacity.saturating_sub(self.0.load(Relaxed)))
    }
}
