//! Holding a queue to its capacity, across its shards.

use crate::config::Config;
use crate::util::sync::{AtomicUsize, Ordering::Relaxed};

/// The messages in all of a queue's shards. It is kept up only while the queue has a capacity,
/// and changed only under a shard's lock, whose copy of the settings each call passes.
#[derive(Default)]
pub(crate) struct CapacityCounter(AtomicUsize);

impl CapacityCounter {
    /// Claims room for `count` messages, if there is that much. `freed` messages have left under
    /// the caller's locks, and are counted until it releases them.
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

    /// Counts messages that come in whether or not there is room.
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

    /// Starts again from a count that was taken under all of the locks.
    pub(super) fn reset(&self, count: usize) {
        self.0.store(count, Relaxed);
    }

    pub(super) fn room(&self, config: &Config) -> usize {
        config.capacity.map_or(usize::MAX, |capacity| capacity.saturating_sub(self.0.load(Relaxed)))
    }
}
