//! The state of one shard, and how it applies deadlines as time advances.

use super::dedup::DedupEntry;
use super::inbox::{Inbox, InboxAccess};
use super::persist::Recording;
use super::slot::{Slot, SortBy};
use super::stats::Stats;
use super::table::SlotTable;
use super::waiting::WaitingMessages;
use crate::clock::{CachedTime, Span, Time, Timeline};
use crate::config::{Config, Kind};
use crate::message::{MessageState, QueueId, ReceiptHandle, SeqNo, StoredMessage};
use crate::util::collections::{ExpiringMap, Key, Ring};
use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

/// How long a receive can be repeated by its attempt id.
const ATTEMPT_WINDOW: Duration = Duration::from_secs(5 * 60);

/// The maximum number of [`Tombstone`]s that a shard keeps.
const MAX_TOMBSTONES: usize = 1024;

/// One shard's messages. Call [`advance`](ShardState::advance) before anything else.
pub(crate) struct ShardState {
    pub(super) queue_id: QueueId,
    pub(super) config: Config,
    pub(super) spans: Spans,
    /// Set from when a durable queue is opened until it is first used, because its next declaration
    /// may change the retention.
    pub(super) is_expiry_paused: bool,
    /// Whether tenants with a long backlog take turns. It is off for a queue made by `CreateQueue`.
    pub(crate) takes_turns: bool,
    pub(super) now: Time,
    /// A lower bound on the next deadline. Before this time, `advance` has nothing to do.
    pub(super) next_deadline: Time,
    /// A standard queue's messages that have never been hidden, oldest first.
    pub(super) ring: Ring<StoredMessage>,
    /// All other messages.
    pub(crate) table: SlotTable,
    pub(crate) fifo: Option<Box<FifoState>>,
    /// The shard's running totals. The other fields of `Stats` are computed on demand.
    pub(crate) totals: Stats,
    pub(super) changes: Changes,
    /// While messages are [scheduled](super::schedule) on the system clock, the offset of the wall
    /// clock from which their deadlines were computed.
    pub(super) wall_offset: Option<i64>,
    /// The backlog and the pending records. `None` unless the queue is durable.
    pub(super) recording: Option<Box<Recording>>,
    /// The cached clock reading, for use by the holder of the state lock.
    pub(crate) cached_time: CachedTime,
}

/// The settings from which message deadlines are computed, converted in advance for time
/// arithmetic.
#[derive(Clone, Copy)]
pub(super) struct Spans {
    pub(super) visibility: Span,
    pub(super) delay: Span,
    retention: Span,
    dedup_window: Span,
    attempt_window: Span,
}

impl Spans {
    pub(super) fn new(queue_id: QueueId, config: &Config, is_expiry_paused: bool) -> Self {
        let retention = if is_expiry_paused { Duration::MAX } else { config.retention };
        Self {
            visibility: queue_id.timeline().span(config.visibility_timeout),
            delay: queue_id.timeline().span(config.delay),
            retention: queue_id.timeline().span(retention),
            dedup_window: queue_id.timeline().span(config.dedup_window),
            attempt_window: queue_id.timeline().span(ATTEMPT_WINDOW),
        }
    }
}

/// The state that a FIFO queue keeps in addition to its messages.
pub(crate) struct FifoState {
    pub(super) last_seq_no: SeqNo,
    pub(super) dedup: ExpiringMap<DedupEntry>,
    pub(super) attempts: ExpiringMap<ReceiveAttempt>,
    pub(super) tombstones: VecDeque<Tombstone>,
}

/// A recent receive, kept so that a retry with the same attempt id returns the same messages.
pub(super) struct ReceiveAttempt {
    pub(super) id: Box<str>,
    pub(super) receipts: Box<[ReceiptHandle]>,
}

/// The record of a FIFO message that was received and then left the queue without being deleted. A
/// delete with an expired receipt for it must still fail, or the consumer would believe that it had
/// succeeded.
pub(super) struct Tombstone {
    pub(super) seq_no: SeqNo,
    pub(super) deliveries: u32,
    pub(super) hidden_until: Time,
}

/// The changes made under the lock that the engine must act on after unlocking.
#[derive(Default)]
pub(crate) struct Changes {
    /// The number of messages that left the shard.
    pub(crate) freed: usize,
    /// Their total size. It is accurate only if the queue has a capacity in bytes.
    pub(crate) freed_bytes: u64,
    /// An upper bound on the number of messages that became receivable.
    pub(crate) became_visible: usize,
    /// Whether the next deadline became earlier.
    pub(crate) deadline_moved_up: bool,
    pub(crate) expired_count: usize,
    /// The expired messages that were in memory.
    pub(crate) expired: Vec<StoredMessage>,
}

impl ShardState {
    pub(crate) fn new(queue_id: QueueId, shard: usize, config: Config) -> Self {
        let fifo = || FifoState {
            last_seq_no: SeqNo::start(shard),
            dedup: ExpiringMap::default(),
            attempts: ExpiringMap::default(),
            tombstones: VecDeque::new(),
        };
        Self {
            queue_id,
            spans: Spans::new(queue_id, &config, false),
            is_expiry_paused: false,
            takes_turns: true,
            now: Time::ZERO,
            next_deadline: Time::NEVER,
            ring: Ring::default(),
            table: SlotTable::new(queue_id.kind(), config.max_receives),
            fifo: (queue_id.kind() == Kind::Fifo).then(|| Box::new(fifo())),
            totals: Stats::default(),
            changes: Changes::default(),
            wall_offset: None,
            recording: None,
            cached_time: CachedTime::default(),
            config,
        }
    }

    #[inline]
    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    /// Returns a lower bound on the time at which the next delay, timeout or retention ends.
    #[inline]
    pub(crate) fn next_deadline(&self) -> Time {
        self.next_deadline
    }

    /// Returns the number of messages in the shard, excluding the inbox.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        let waiting = self.table.waiting().map_or(0, WaitingMessages::len);
        self.ring.len() + self.backlog_len() + waiting + self.table.slots.len()
    }

    /// Iterates over the messages that are in memory and have no slot, oldest first.
    pub(super) fn fresh<'a>(&'a self, inbox: &'a Inbox) -> impl Iterator<Item = &'a StoredMessage> {
        let waiting = self.table.waiting().into_iter().flat_map(WaitingMessages::iter);
        self.ring.iter().chain(inbox.ring.iter()).chain(waiting)
    }

    /// Returns how many separate receives could each get a message, excluding the inbox.
    #[inline]
    pub(crate) fn available(&self) -> usize {
        self.ring.len() + self.backlog_len() + self.table.ready()
    }

    #[inline]
    pub(crate) fn changes(&mut self) -> &mut Changes {
        &mut self.changes
    }

    /// Applies every deadline up to `now`.
    #[inline(always)]
    pub(crate) fn advance(&mut self, now: Time) {
        self.now = now;
        if self.next_deadline <= now {
            self.apply_deadlines();
        }
        if let Some(fifo) = &mut self.fifo {
            fifo.dedup.remove_expired(|at| at.plus(self.spans.dedup_window) <= now);
            fifo.attempts.remove_expired(|at| at.plus(self.spans.attempt_window) <= now);
        }
        self.table.set_time(now);
    }

    /// Applies every deadline up to `now`, for a caller that does not wake waiters.
    /// [`next_deadline`](Self::next_deadline) is not moved later, so a waiter that is about to
    /// sleep until then checks the queue again instead.
    #[cfg(feature = "durable")]
    pub(crate) fn advance_without_notifying(&mut self, inbox: &mut Inbox, now: Time) {
        let next_deadline = self.next_deadline;
        self.advance(now);
        self.refill(inbox);
        self.next_deadline = self.next_deadline.min(next_deadline);
    }

    /// Returns whether a delete must call [`advance`](Self::advance) first. On a plain standard
    /// queue the result of a delete does not depend on the time, so it can skip reading the system
    /// clock.
    #[inline(always)]
    pub(crate) fn delete_needs_time(&self) -> bool {
        self.fifo.is_some()
            || self.table.tenants.is_some()
            || self.queue_id.timeline() != Timeline::System
    }

    /// Swaps in the inbox's ring if this one is empty. If the ring is still empty afterwards, so is
    /// the inbox.
    #[inline(always)]
    pub(crate) fn refill(&mut self, inbox: &mut Inbox) {
        if self.ring.is_empty() {
            mem::swap(&mut self.ring, &mut inbox.ring);
            if let Some(oldest) = self.ring.front() {
                let expiry = self.expiry(oldest.sent_at);
                self.add_deadline(expiry);
                if expiry <= self.now {
                    self.expire_ring();
                }
            }
        }
    }

    /// Like [`refill`](Self::refill), but locks the inbox only if there is something to swap in.
    #[inline(always)]
    pub(crate) fn refill_from(&mut self, inbox: &impl InboxAccess) {
        if self.ring.is_empty()
            && let Some(mut inbox) = inbox.lock_unless_empty()
        {
            self.refill(&mut inbox);
        }
    }

    #[inline(never)]
    fn expire_ring(&mut self) {
        while self.ring.front().is_some_and(|stored| self.expiry(stored.sent_at) <= self.now)
            && let Some(stored) = self.ring.pop_front()
        {
            self.free_fresh(&stored);
            self.changes.expired.push(stored);
            self.changes.expired_count += 1;
            self.totals.expired += 1;
        }
    }

    #[inline(never)]
    pub(super) fn apply_deadlines(&mut self) {
        self.follow_wall_clock();
        self.expire_ring();
        self.expire_backlog();
        while let Some(sort_key) = self.table.next_to_expire()
            && self.expiry(sort_key.time) <= self.now
        {
            self.table.set_time(self.expiry(sort_key.time));
            self.table.unindex(sort_key.key);
            self.note_expiry(sort_key.key);
            let stored = self.evict(sort_key.key);
            self.changes.expired_count += 1;
            self.changes.expired.push(stored);
            self.totals.expired += 1;
        }
        let ready = self.table.ready();
        self.table.promote_due(self.now);
        self.changes.became_visible += self.table.ready() - ready;
        self.recompute_deadline();
    }

    /// Recomputes [`next_deadline`](Self::next_deadline) exactly. Deletes can leave the cached
    /// value earlier than the true deadline.
    pub(crate) fn recompute_deadline(&mut self) {
        let retention_start = self.table.next_to_expire().map(|sort_key| sort_key.time);
        let retention_start =
            retention_start.into_iter().chain(self.ring.front().map(|e| e.sent_at)).min();
        let expiry = retention_start.map_or(Time::NEVER, |since| self.expiry(since));
        let promotion = self.table.next_promotion().min(self.next_wall_check());
        self.next_deadline = expiry.min(self.backlog_expiry()).min(promotion);
    }

    /// Moves the next deadline earlier if the given one precedes it.
    #[inline]
    pub(super) fn add_deadline(&mut self, deadline: Time) {
        if deadline < self.next_deadline {
            self.next_deadline = deadline;
            self.changes.deadline_moved_up = true;
        }
    }

    #[inline]
    pub(super) fn deadline(&self, start: Time, span: Duration) -> Time {
        start.plus(self.queue_id.timeline().span(span))
    }

    #[inline]
    pub(super) fn expiry(&self, retention_start: Time) -> Time {
        retention_start.plus(self.spans.retention)
    }

    /// Removes an unindexed slot, and [clears](Slot::clear) it into `removed`.
    #[inline(always)]
    pub(super) fn remove(&mut self, key: Key, removed: &mut Option<StoredMessage>) {
        if self.counts_bytes() {
            self.changes.freed_bytes += self.slot_usage(&self.table.slots[key]).bytes;
        }
        self.record_removal(key);
        let ready = self.table.ready();
        self.table.remove(key, removed);
        self.changes.became_visible += self.table.ready() - ready;
        self.changes.freed += 1;
    }

    /// Removes an unindexed slot whose message is leaving the queue without having been deleted.
    pub(super) fn evict(&mut self, key: Key) -> StoredMessage {
        let slot = &mut self.table.slots[key];
        slot.restore_body();
        if let Some(fifo) = &mut self.fifo {
            fifo.add_tombstone(slot);
        }
        let StoredMessage { sent_at, seq_no, .. } = slot.stored;
        let mut stored = None;
        self.remove(key, &mut stored);
        stored.unwrap_or_else(|| StoredMessage { sent_at, seq_no, ..StoredMessage::default() })
    }
}

impl FifoState {
    pub(super) fn add_tombstone(&mut self, slot: &Slot) {
        if slot.deliveries == 0 {
            return;
        }
        if self.tombstones.len() == MAX_TOMBSTONES {
            self.tombstones.pop_front();
        }
        let in_flight = slot.state == MessageState::InFlight;
        self.tombstones.push_back(Tombstone {
            seq_no: slot.stored.seq_no,
            deliveries: slot.deliveries,
            hidden_until: if in_flight { slot.time(SortBy::VisibleAt) } else { Time::ZERO },
        });
    }
}
