//! What a FIFO topic remembers of the last five minutes' publishes.

use crate::clock::{CachedTime, Time, Timeline};
use crate::config::DedupScope;
use crate::config::limits::DEFAULT_DEDUP_WINDOW;
use crate::message::{Message, MessageId, QueueKey, SeqNo};
use crate::queue::AnyQueue;
use crate::util::collections::{ExpiringMap, Lookup, Ring};
use compact_str::{CompactString, format_compact};
use std::collections::{BTreeMap, VecDeque};

#[derive(Default)]
pub(super) struct DedupHistory {
    /// The first publish of each key.
    pub(super) originals: RecentKeys<(MessageId, SeqNo)>,
    /// The keys that each queue was sent, by the queue's identity.
    pub(super) queues: BTreeMap<u64, QueueKeys>,
    /// When each stored publish expires, and its number in the store.
    #[cfg_attr(not(feature = "durable"), allow(dead_code))]
    pub(super) stored: VecDeque<(Time, u64)>,
    system_time: CachedTime,
}

/// Returns what identifies a repeat of `message`. Neither a group nor an id contains a space.
#[inline]
pub(super) fn key_of(message: &Message, scope: DedupScope) -> Option<CompactString> {
    let id = message.get_dedup_id()?;
    Some(match scope {
        DedupScope::Queue => id.into(),
        DedupScope::Group => format_compact!("{} {id}", message.get_group()?),
    })
}

/// Distinguishes a queue from earlier ones of the same name. A durable queue keeps it.
pub(super) fn identity(queue: &AnyQueue) -> u64 {
    let QueueKey(identity) = queue.engine.queue_id.key.identity();
    identity
}

/// Reads a queue's clock. The queues on the system clock share one cached reading.
#[inline]
fn time_of(queue: &AnyQueue, system_time: &mut CachedTime) -> Time {
    match queue.engine.queue_id.timeline() {
        Timeline::System => queue.clock().read(system_time),
        Timeline::Simulated => queue.clock().time(),
    }
}

impl DedupHistory {
    /// Returns whether `key` is a duplicate that the queue itself would not detect. Duplicates that
    /// it can detect are left to its own window and scope.
    #[inline]
    pub(super) fn is_repeat(&mut self, queue: &AnyQueue, key: &str, queue_dedups: bool) -> bool {
        let Some(keys) = self.queues.get_mut(&identity(queue)) else { return false };
        if !queue_dedups {
            keys.index();
        }
        if keys.indexed.is_empty() {
            return false;
        }
        let found = keys.indexed.get(key, time_of(queue, &mut self.system_time));
        found.is_some_and(|deduplicated| !(deduplicated && queue_dedups))
    }

    /// Records that `queue` has just stored a message with this key.
    #[inline]
    pub(super) fn add(&mut self, queue: &AnyQueue, key: &CompactString, queue_dedups: bool) {
        let keys = self.queues.entry(identity(queue)).or_default();
        let now = time_of(queue, &mut self.system_time);
        keys.remove_expired(now);
        keys.insert(key.clone(), now.plus(DEFAULT_DEDUP_WINDOW), queue_dedups);
    }

    pub(super) fn forget(&mut self, queue: &AnyQueue) {
        self.queues.remove(&identity(queue));
    }
}

/// The keys that one queue was sent, each until its deadline.
#[derive(Default)]
pub(super) struct QueueKeys {
    /// The value says whether the queue was deduplicating, and so has its own record.
    indexed: RecentKeys<bool>,
    /// Later keys, all sent while the queue was deduplicating. They are searched only if it stops.
    unindexed: Ring<(Time, CompactString)>,
}

impl QueueKeys {
    #[inline]
    pub(super) fn insert(&mut self, key: CompactString, deadline: Time, queue_dedups: bool) {
        if queue_dedups {
            self.unindexed.push_back((deadline, key));
        } else {
            self.index();
            self.indexed.insert(&key, deadline, false);
        }
    }

    pub(super) fn has_unexpired(&mut self, now: Time) -> bool {
        self.remove_expired(now);
        !self.indexed.is_empty() || !self.unindexed.is_empty()
    }

    #[inline(always)]
    fn remove_expired(&mut self, now: Time) {
        self.indexed.remove_expired(now);
        while self.unindexed.front().is_some_and(|&(deadline, _)| deadline <= now) {
            self.unindexed.pop_front();
        }
    }

    fn index(&mut self) {
        while let Some((deadline, key)) = self.unindexed.pop_front() {
            self.indexed.insert(&key, deadline, true);
        }
    }
}

/// Values by deduplication key, each until its deadline.
pub(super) struct RecentKeys<T>(ExpiringMap<(CompactString, T)>);

impl<T> Default for RecentKeys<T> {
    fn default() -> Self {
        Self(ExpiringMap::default())
    }
}

impl<T: Copy> RecentKeys<T> {
    pub(super) fn get(&mut self, key: &str, now: Time) -> Option<T> {
        self.remove_expired(now);
        self.0.get(&self.lookup(key)).map(|&(_, value)| value)
    }

    pub(super) fn insert(&mut self, key: &str, deadline: Time, value: T) {
        self.0.insert(self.lookup(key), deadline, (key.into(), value));
    }

    #[inline]
    fn remove_expired(&mut self, now: Time) {
        self.0.remove_expired(|deadline| deadline <= now);
    }

    fn is_empty(&self) -> bool {
        self.0.len() == 0
    }

    fn lookup(&self, key: &str) -> Lookup {
        self.0.lookup(key, |(found, _)| found == key)
    }
}

#[cfg(test)]
mod tests {
    use crate::topic::state::{Options, Target};
    use crate::{Broker, ManualClock, Message};
    use std::time::Duration;

    #[test]
    fn no_keys_are_kept_for_dead_letter_queues_or_for_long_deleted_ones() {
        let clock = ManualClock::new();
        let broker = Broker::builder().clock(clock.clone()).build();
        let topic = broker.topic("t.fifo").build().unwrap();
        let options = Options { dead_letter_queue: Some("dead".into()), ..Options::default() };
        topic.inner.edit_subscribers().unwrap().add(Target::Named("q".into()), options);
        broker.queue("dead").build().unwrap();
        let publish = |id: u8| {
            topic.publish(Message::new("m").group("g").dedup_id(id.to_string())).unwrap();
            topic.inner.history.lock().queues.len()
        };
        assert_eq!(publish(0), 0);
        for id in 1..10 {
            broker.queue("q").build().unwrap();
            assert!(publish(id) <= 2);
            broker.delete_queue("q").unwrap();
            clock.advance(Duration::from_secs(300));
        }
    }
}
