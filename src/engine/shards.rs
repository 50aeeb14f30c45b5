//! Selecting and locking shards, and sending notifications after unlocking them.
//!
//! Locks are acquired in this order: the broker's names; shard states, by queue and then by shard
//! index; inboxes; the store's locks. Every other lock is held on its own. Wakers, body
//! destructors and users' iterators never run under a lock.

use super::events::Event;
use super::shared_inbox::SharedInbox;
use super::{Engine, Phase};
use crate::clock::Time;
use crate::config::Kind;
use crate::message::{Metadata, StoredMessage, mix64};
use crate::shard::{Inbox, ShardState};
use crate::util::sync::{AtomicUsize, BackoffMutex, MutexGuard, Ordering};
use crossbeam_utils::CachePadded;
use std::sync::atomic;
use std::{iter, mem};

pub(crate) struct Shard {
    pub(crate) state: CachePadded<BackoffMutex<ShardState>>,
    pub(crate) inbox: CachePadded<SharedInbox>,
    /// The shard at which receives start, for the threads that are assigned to this shard.
    pub(super) cursor: AtomicUsize,
}

/// The states of all of a queue's shards, locked and advanced to the current time.
pub(crate) type LockedShards<'q> = [MutexGuard<'q, ShardState>];

/// Changes that are collected under the locks, and reported after the locks are released.
pub(super) struct Notifications {
    available: usize,
    freed: usize,
    emptied: bool,
    /// A new deadline that is earlier than any the waiters know of, or `Time::NEVER`.
    next_deadline: Time,
    expired_count: usize,
    expired: Vec<StoredMessage>,
}

impl Engine {
    /// Locks one shard, advances it to the current time and runs `action` on it.
    #[inline(always)]
    pub(crate) fn with_shard<R>(
        &self,
        shard: usize,
        action: impl FnOnce(&mut ShardState) -> R,
    ) -> R {
        self.with_stale_shard(
            shard,
            #[inline(always)]
            |state| {
                self.advance_shard(state);
                action(state)
            },
        )
    }

    /// Like [`with_shard`](Self::with_shard), but does not advance the shard's time.
    #[inline(always)]
    pub(crate) fn with_stale_shard<R>(
        &self,
        shard: usize,
        action: impl FnOnce(&mut ShardState) -> R,
    ) -> R {
        let mut state = self.shards[shard].state.lock();
        let result = action(&mut state);
        if self.needs_notify(&mut state) {
            self.unlock_and_notify(state);
        }
        result
    }

    /// Runs `action` with all shard states locked. No other thread can remove a message meanwhile.
    pub(crate) fn with_all_shards<R>(&self, action: impl FnOnce(&mut LockedShards<'_>) -> R) -> R {
        let mut states = self.lock_all_shards();
        self.advance_all_shards(&mut states);
        let result = action(&mut states);
        self.record(states.iter_mut().map(|state| &mut **state));
        self.notify(self.unlock(states));
        result
    }

    /// Runs `action` with all shard states and all inboxes locked.
    pub(super) fn with_all_locks<R>(
        &self,
        action: impl FnOnce(&mut dyn Iterator<Item = (&mut ShardState, &mut Inbox)>) -> R,
    ) -> R {
        self.with_all_shards(|states| {
            let mut inboxes: Vec<_> = self.shards.iter().map(|shard| shard.inbox.lock()).collect();
            let shards = states.iter_mut().zip(&mut inboxes);
            action(&mut shards.map(|(state, inbox)| (&mut **state, &mut **inbox)))
        })
    }

    /// Locks all shard states without advancing their time. Dropping the guards wakes no waiters
    /// and drops no messages.
    pub(super) fn lock_all_shards(&self) -> Vec<MutexGuard<'_, ShardState>> {
        self.shards.iter().map(|shard| shard.state.lock()).collect()
    }

    /// Advances a shard to the current time. The clock is read under the lock, because an earlier
    /// reading would make timeouts start too early.
    #[inline(always)]
    pub(crate) fn advance_shard(&self, state: &mut ShardState) {
        let now = self.clock.read(&mut state.cached_time);
        state.advance(now);
    }

    /// Advances every shard, and also expires messages that are waiting in the inboxes.
    pub(super) fn advance_all_shards(&self, states: &mut LockedShards<'_>) {
        for (state, shard) in states.iter_mut().zip(&*self.shards) {
            self.advance_shard(state);
            state.refill_from(&*shard.inbox);
        }
    }

    /// Resumes expiry if it is still paused, as it is when a queue has just been restored from
    /// disk.
    pub(crate) fn resume_expiry(&self, states: &mut LockedShards<'_>) {
        for (state, shard) in states.iter_mut().zip(&*self.shards) {
            if state.is_expiry_paused() {
                state.resume_expiry(&mut shard.inbox.lock());
            }
        }
    }

    /// Returns `true` if the shard's changes must be recorded or reported. Otherwise it releases the
    /// capacity that they have freed, and discards them.
    #[inline(always)]
    pub(super) fn needs_notify(&self, state: &mut ShardState) -> bool {
        let has_senders = state.config().is_bounded() && self.senders.any();
        let has_waiters = self.receivers.any() | has_senders | self.drain_waiters.any();
        if has_waiters | state.is_recorded() | !state.changes().expired.is_empty() {
            return true;
        }
        let freed = state.freed();
        if freed.messages > 0 {
            self.counters.capacity.remove(state.config(), freed);
        }
        let changes = state.changes();
        (changes.freed, changes.freed_bytes, changes.became_visible) = (0, 0, 0);
        changes.deadline_moved_up = false;
        false
    }

    #[inline(never)]
    fn unlock_and_notify(&self, mut state: MutexGuard<'_, ShardState>) {
        self.record(iter::once(&mut *state));
        self.notify(self.unlock([state]));
    }

    #[inline]
    pub(super) fn unlock<'q>(
        &self,
        states: impl IntoIterator<Item = MutexGuard<'q, ShardState>>,
    ) -> Notifications {
        let mut notifications = Notifications {
            available: 0,
            freed: 0,
            emptied: false,
            next_deadline: Time::NEVER,
            expired_count: 0,
            expired: Vec::new(),
        };
        for mut state in states {
            let freed = state.freed();
            let mut changes = mem::take(state.changes());
            notifications.available += changes.became_visible.min(state.available());
            if changes.freed > 0 {
                // Any number of waiting messages may fit in the bytes that were freed.
                let by_bytes = state.config().capacity_bytes.is_some();
                notifications.freed =
                    if by_bytes { usize::MAX } else { notifications.freed + freed.messages };
                notifications.emptied |= state.len() == 0;
                self.counters.capacity.remove(state.config(), freed);
            }
            if changes.deadline_moved_up {
                notifications.next_deadline =
                    notifications.next_deadline.min(state.next_deadline());
            }
            if changes.expired_count > 0 {
                notifications.expired_count += changes.expired_count;
                notifications.expired.append(&mut changes.expired);
            }
        }
        notifications
    }

    #[inline]
    pub(super) fn notify(&self, notifications: Notifications) {
        self.receivers.wake(notifications.available);
        self.senders.wake(notifications.freed);
        if notifications.emptied {
            self.drain_waiters.wake_all();
            if self.has_reached(Phase::Closed) {
                self.receivers.wake_all();
            }
        }
        if notifications.next_deadline < Time::NEVER {
            for waiters in [&self.receivers, &self.senders, &self.drain_waiters] {
                waiters.ensure_timer(notifications.next_deadline);
            }
        }
        if notifications.expired_count > 0 {
            #[cfg(feature = "tracing")]
            self.expiry_log.add(&self.name, notifications.expired_count, self.clock.time());
            if let Some(store) = self.store() {
                return store.report_expiries();
            }
            self.subscribers.publish(notifications.expired.iter().map(|stored| Event::Expired {
                id: stored.id(self.queue_id.key),
                queue: self.name.clone(),
                body: stored.body.clone(),
            }));
        }
    }
}

/// The number of messages that a shard delivers before receivers move to the next one. Staying on a
/// shard keeps it in one core's cache, and moving on prevents the others from starving.
const DELIVERIES_PER_VISIT: u64 = 16;

impl Engine {
    /// Selects the shard for a message. A FIFO group or a unique key always maps to the same shard.
    /// Otherwise each thread sends to one shard, which preserves the order of its messages.
    #[inline]
    pub(super) fn shard_for(&self, metadata: &Metadata) -> usize {
        let by_hash = |text| (hash(text) % self.shards.len() as u64) as usize;
        match (self.shards.len(), self.queue_id.kind()) {
            (1, _) => 0,
            (_, Kind::Standard) => {
                metadata.unique_key().map_or_else(|| self.thread_shard(), by_hash)
            }
            (_, Kind::Fifo) => by_hash(metadata.group().unwrap_or_default()),
        }
    }

    /// Returns every shard index, in the order in which a receive should try them.
    #[inline]
    pub(super) fn shard_order(&self) -> impl Iterator<Item = usize> + Clone + use<> {
        let count = self.shards.len();
        let first = if count == 1 { 0 } else { self.cursor().load(Ordering::Relaxed) };
        (first..first + count).map(move |shard| if shard < count { shard } else { shard - count })
    }

    /// Updates the thread's cursor after a shard's delivery count went from `before` to `after`.
    /// The thread's next receive starts at the same shard, or at the following one after every
    /// `DELIVERIES_PER_VISIT` deliveries.
    #[inline(always)]
    pub(super) fn advance_cursor(&self, shard: usize, before: u64, after: u64) {
        if self.shards.len() > 1 && before != after {
            let next =
                shard + usize::from(before / DELIVERIES_PER_VISIT != after / DELIVERIES_PER_VISIT);
            self.cursor().store(if next < self.shards.len() { next } else { 0 }, Ordering::Relaxed);
        }
    }

    fn cursor(&self) -> &AtomicUsize {
        &self.shards[self.thread_shard()].cursor
    }

    /// Returns the shard assigned to the calling thread. The assignment depends on the order in
    /// which threads start, so a queue with seeded faults assigns shard 0 to all threads to stay
    /// deterministic.
    fn thread_shard(&self) -> usize {
        static THREADS: atomic::AtomicUsize = atomic::AtomicUsize::new(0);
        thread_local!(static THREAD_INDEX: usize = THREADS.fetch_add(1, Ordering::Relaxed));
        if self.injector.is_seeded() {
            0
        } else {
            THREAD_INDEX.with(|index| index % self.shards.len())
        }
    }
}

/// A stable hash. A stored group or key must map to the same shard in every later release, which
/// the standard library's hasher does not guarantee.
fn hash(group: &str) -> u64 {
    let word = |chunk: &[u8]| chunk.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
    group.as_bytes().chunks(8).fold(0, |hash, chunk| mix64(hash ^ word(chunk)))
}
