//! Enforces a queue's capacity across all of its shards.

use crate::config::Config;
use crate::shard::Usage;
use crate::util::sync::{AtomicU64, Mutex, Ordering::Relaxed};
use crossbeam_utils::CachePadded;
use std::sync::atomic;

/// What all of a queue's shards hold.
///
/// Each count is maintained only while the queue has a capacity of that kind. It is modified only
/// under a shard's lock, and each caller passes that shard's copy of the configuration.
#[derive(Default)]
pub(crate) struct CapacityCounter {
    /// The number of messages held is `added - removed`. Senders write one total and receivers the
    /// other, so they share a cache line only while the queue is nearly full.
    added: AtomicU64,
    removed: CachePadded<AtomicU64>,
    /// A lower bound on `removed`, which senders read in its place. A stale value only makes the
    /// queue look fuller, and then they refresh it. Like `limit` it is a hint, so loom need not
    /// model it.
    known_removed: atomic::AtomicU64,
    /// A copy of the capacity in messages, for [`seems_full`](Self::seems_full).
    limit: atomic::AtomicU64,
    bytes: AtomicU64,
    /// Held while reserving in a queue with a capacity in bytes, so that a send which passes only
    /// one of the two checks cannot make another send fail.
    reserving: Mutex<()>,
}

impl CapacityCounter {
    /// Reserves the capacity that is `needed`. Returns `false` if there is not enough.
    ///
    /// `freed` is what is removed under the caller's locks. The counter includes it until those
    /// locks are released.
    #[inline(always)]
    pub(super) fn reserve(
        &self,
        config: &Config,
        freed: Usage,
        needed: impl FnOnce() -> Usage,
    ) -> bool {
        if !config.is_bounded() {
            return true;
        }
        match (needed(), config.capacity_bytes) {
            (Usage { messages: 0, .. }, _) => true,
            (needed, None) => self.reserve_messages(config, freed, needed),
            (needed, Some(capacity)) => self.reserve_both(config, capacity as u64, freed, needed),
        }
    }

    #[inline]
    fn reserve_messages(&self, config: &Config, freed: Usage, needed: Usage) -> bool {
        config.capacity.is_none_or(|capacity| {
            let capacity = capacity.saturating_add(freed.messages) as u64;
            let add =
                |added| Some(added + needed.messages as u64).filter(|&it| self.fits(it, capacity));
            self.added.fetch_update(Relaxed, Relaxed, add).is_ok()
        })
    }

    /// Returns whether the queue would be within `capacity` if this many had been added in all.
    #[inline]
    fn fits(&self, added: u64, capacity: u64) -> bool {
        let fits = |removed| added.saturating_sub(removed) <= capacity;
        fits(self.known_removed.load(Relaxed)) || {
            let removed = self.removed.load(Relaxed);
            self.known_removed.store(removed, Relaxed);
            fits(removed)
        }
    }

    #[inline(never)]
    fn reserve_both(&self, config: &Config, capacity: u64, freed: Usage, needed: Usage) -> bool {
        let _reserving = self.reserving.lock();
        let fits = self.bytes.load(Relaxed) + needed.bytes <= capacity.saturating_add(freed.bytes)
            && self.reserve_messages(config, freed, needed);
        if fits {
            self.bytes.fetch_add(needed.bytes, Relaxed);
        }
        fits
    }

    /// Counts messages that are accepted even when the queue is full.
    pub(crate) fn add(&self, config: &Config, usage: Usage) {
        if config.capacity.is_some() {
            self.added.fetch_add(usage.messages as u64, Relaxed);
        }
        if config.capacity_bytes.is_some() {
            self.bytes.fetch_add(usage.bytes, Relaxed);
        }
    }

    #[inline]
    pub(crate) fn remove(&self, config: &Config, usage: Usage) {
        if config.capacity.is_some() {
            self.removed.fetch_add(usage.messages as u64, Relaxed);
        }
        if config.capacity_bytes.is_some() {
            self.bytes.fetch_sub(usage.bytes, Relaxed);
        }
    }

    /// Replaces the counts with ones that were computed while holding all of the queue's locks.
    pub(super) fn reset(&self, usage: Usage) {
        self.added.store(self.removed.load(Relaxed) + usage.messages as u64, Relaxed);
        self.bytes.store(usage.bytes, Relaxed);
    }

    pub(super) fn set_limit(&self, config: &Config) {
        self.limit.store(config.capacity.map_or(u64::MAX, |capacity| capacity as u64), Relaxed);
    }

    /// Returns whether the queue has reached its capacity in messages. It takes no lock, so it
    /// counts messages that are due to expire, and can be out of date.
    #[inline]
    pub(super) fn seems_full(&self) -> bool {
        !self.fits(self.added.load(Relaxed) + 1, self.limit.load(Relaxed))
    }

    /// An upper bound on the number of messages that can be sent now.
    pub(super) fn room(&self, config: &Config) -> usize {
        let held = self.added.load(Relaxed).saturating_sub(self.removed.load(Relaxed));
        let room = |capacity: usize| capacity.saturating_sub(held as usize);
        match config.capacity_bytes {
            Some(capacity) if self.bytes.load(Relaxed) >= capacity as u64 => 0,
            _ => config.capacity.map_or(usize::MAX, room),
        }
    }
}
