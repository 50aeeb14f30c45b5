//! The limit on how many jobs of one group a worker runs at once.
//!
//! The queue asks for a permit before it delivers a message, and skips the groups that have none
//! left. Their messages stay visible, so they hold no slot and other consumers can take them.

use super::job::Job;
use super::pool::Context;
use crate::config::GroupLimit;
use compact_str::CompactString;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;

type Counts = HashMap<CompactString, usize>;

/// The running jobs of each group, across all of a worker's slots and queues.
pub(super) struct GroupConcurrency {
    limit: usize,
    /// No other lock is acquired while this one is held.
    running: Mutex<Counts>,
}

impl GroupConcurrency {
    pub(super) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, running: Mutex::default() })
    }
}

/// The permits that one slot holds.
pub(super) struct GroupPermits {
    shared: Arc<GroupConcurrency>,
    held: Mutex<Counts>,
}

impl GroupPermits {
    pub(super) fn new(shared: Arc<GroupConcurrency>) -> Self {
        Self { shared, held: Mutex::default() }
    }

    /// Releases the permits that `jobs` do not need. If that gives room to a group that had none,
    /// it wakes the worker's idle slots and returns `true`.
    pub(super) fn release_except(&mut self, jobs: &[Job], context: &Context) -> bool {
        let held = self.held.get_mut();
        let groups = || jobs.iter().filter_map(Job::group);
        if held.values().sum::<usize>() <= groups().count() {
            return false;
        }
        let mut needed = HashMap::<&str, usize>::new();
        groups().for_each(|group| *needed.entry(group).or_default() += 1);

        let (mut running, mut has_new_room) = (self.shared.running.lock(), false);
        held.retain(|group, permits| {
            let unused = permits.saturating_sub(needed.get(&**group).copied().unwrap_or(0));
            if let Some(count) = running.get_mut(group).filter(|_| unused > 0) {
                has_new_room |= *count == self.shared.limit;
                *count -= unused;
                if *count == 0 {
                    running.remove(group);
                }
            }
            *permits -= unused;
            *permits > 0
        });
        drop(running);
        if has_new_room {
            context.interrupt_polls();
        }
        has_new_room
    }
}

impl GroupLimit for GroupPermits {
    fn has_room(&self, group: &str) -> bool {
        self.shared.running.lock().get(group).is_none_or(|&count| count < self.shared.limit)
    }

    fn try_acquire(&self, group: &str) -> bool {
        let mut running = self.shared.running.lock();
        let count = running.entry(group.into()).or_default();
        if *count == self.shared.limit {
            return false;
        }
        *count += 1;
        drop(running);
        *self.held.lock().entry(group.into()).or_default() += 1;
        true
    }

    #[cfg(feature = "tokio")]
    fn share(&self) -> Box<dyn GroupLimit> {
        Box::new(Self::new(self.shared.clone()))
    }
}
