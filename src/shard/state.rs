//! The store itself, and the passing of time.

use super::change::Recording;
use super::dedup::DedupEntry;
use super::inbox::Inbox;
use super::slot::{Slot, SortBy};
use super::stats::Stats;
use super::table::SlotTable;
use crate::clock::{CachedTime, Span, Time, Timeline};
use crate::config::{Config, Kind};
use crate::message::{MessageState, QueueId, ReceiptHandle, SeqNo, StoredMessage};
use crate::util::collections::{ExpiringMap, Key, Ring};
use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

/// How long a receive can be repeated by its attempt id.
const ATTEMPT_WINDOW: Duration = Duration::from_secs(5 * 60);

/// How many [`Tombstone`] messages a shard remembers.
const MAX_TOMBSTONES: usize = 1024;

/// One shard's messages. Call [`advance`](ShardState::advance) before anything else.
pub(crate) struct ShardState {
    pub(super) queue_id: QueueId,
    pub(super) config: Config,
    pub(super) spans: Spans,
    /// Set from opening a durable queue until it is first used, since its next declaration may
    /// change the retention.
    pub(super) is_expiry_paused: bool,
    pub(super) now: Time,
    /// No later than the next deadline. Until then, `advance` has nothing to do.
    pub(super) next_deadline: Time,
    /// A standard queue's messages that have never been hidden, oldest first.
    pub(super) ring: Ring<StoredMessage>,
    /// All other messages.
    pub(crate) table: SlotTable,
    pub(crate) fifo: Option<Box<FifoState>>,
    /// Only the totals are kept up.
    pub(crate) totals: Stats,
    pub(super) changes: Changes,
    /// On a durable queue.
    pub(super) recording: Option<Box<Recording>>,
    /// Kept here for whoever holds the lock, and reads the clock.
    pub(crate) cached_time: CachedTime,
}

/// The settings that every message's deadlines are computed from, ready to add.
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

/// What a FIFO queue remembers besides its messages.
pub(crate) struct FifoState {
    pub(super) last_seq_no: SeqNo,
    pub(super) dedup: ExpiringMap<DedupEntry>,
    pub(super) attempts: ExpiringMap<ReceiveAttempt>,
    pub(super) tombstones: VecDeque<Tombstone>,
}

/// A receive that can be repeated.
pub(super) struct ReceiveAttempt {
    pub(super) id: Box<str>,
    pub(super) receipts: Box<[ReceiptHandle]>,
}

/// A FIFO message that was received, and then left without being deleted. A delete with a
/// lapsed receipt for it must still fail, or its worker would believe that it had succeeded.
pub(super) struct Tombstone {
    pub(super) seq_no: SeqNo,
    pub(super) deliveries: u32,
    pub(super) hidden_until: Time,
}

/// What has happened that somebody outside the lock may need to know.
#[derive(Default)]
pub(crate) struct Changes {
    /// How many messages left.
    pub(crate) freed: usize,
    /// How many messages became receivable, or more.
    pub(crate) became_visible: usize,
    /// Whether the next deadline came nearer.
    pub(crate) deadline_moved_up: bool,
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
            now: Time::ZERO,
            next_deadline: Time::NEVER,
            ring: Ring::default(),
            table: SlotTable::new(queue_id.kind(), config.max_receives),
            fifo: (queue_id.kind() == Kind::Fifo).then(|| Box::new(fifo())),
            totals: Stats::default(),
            changes: Changes::default(),
            recording: None,
            cached_time: CachedTime::default(),
            config,
        }
    }

    #[inline]
    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    /// A time before which nothing happens by itself.
    #[inline]
    pub(crate) fn next_deadline(&self) -> Time {
        self.next_deadline
    }

    /// How many messages are here, not counting the inbox.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.ring.len() + self.table.slots.len()
    }

    /// How many separate receives could each get a message, not counting the inbox.
    #[inline]
    pub(crate) fn available(&self) -> usize {
        self.ring.len() + self.table.ready()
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

    /// Applies every deadline up to `now`, for a caller that wakes nobody. [`next_deadline`](Self::next_deadline) is
    /// not put off, so a waiter that is about to sleep until then looks again instead.
    #[cfg(feature = "durable")]
    pub(crate) fn advance_without_notifying(&mut self, inbox: &mut Inbox, now: Time) {
        let next_deadline = self.next_deadline;
        self.advance(now);
        self.refill(inbox);
        self.next_deadline = self.next_deadline.min(next_deadline);
    }

    /// Whether a delete needs [`advance`](Self::advance) first. A plain standard queue deletes
    /// whatever the time, so it can spare the system's clock.
    #[inline(always)]
    pub(crate) fn delete_needs_time(&self) -> bool {
        self.fifo.is_some()
            || self.table.tenants.is_some()
            || self.queue_id.timeline() != Timeline::System
    }

    /// Takes over the inbox's messages if the ring has run out. If the ring is still empty
    /// afterwards, so is the inbox.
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

    #[inline(never)]
    fn expire_ring(&mut self) {
        while self.ring.front().is_some_and(|stored| self.expiry(stored.sent_at) <= self.now) {
            self.record(|recording, state| {
                recording.add_removed(&state.ring[0], &state.ring[0].body)
            });
            self.changes.expired.extend(self.ring.pop_front());
            self.changes.freed += 1;
            self.totals.expired += 1;
        }
    }

    #[inline(never)]
    pub(super) fn apply_deadlines(&mut self) {
        self.expire_ring();
        while let Some(sort_key) = self.table.next_to_expire()
            && self.expiry(sort_key.time) <= self.now
        {
            self.table.set_time(self.expiry(sort_key.time));
            self.table.unindex(sort_key.key);
            let stored = self.evict(sort_key.key);
            self.changes.expired.push(stored);
            self.totals.expired += 1;
        }
        let ready = self.table.ready();
        self.table.promote_due(self.now);
        self.changes.became_visible += self.table.ready() - ready;
        self.recompute_deadline();
    }

    /// Makes [`next_deadline`](Self::next_deadline) the next deadline itself, which deletes may have put off.
    pub(crate) fn recompute_deadline(&mut self) {
        let retention_start = self.table.next_to_expire().map(|sort_key| sort_key.time);
        let retention_start =
            retention_start.into_iter().chain(self.ring.front().map(|e| e.sent_at)).min();
        let expiry = retention_start.map_or(Time::NEVER, |since| self.expiry(since));
        self.next_deadline = expiry.min(self.table.next_promotion());
    }

    /// Notes a new deadline.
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

    /// Removes a lifted slot, and [vacates](Slot::clear) it into `removed`.
    #[inline(always)]
    pub(super) fn remove(&mut self, key: Key, removed: &mut Option<StoredMessage>) {
        self.record_removal(key);
        let ready = self.table.ready();
        self.table.remove(key, removed);
        self.changes.became_visible += self.table.ready() - ready;
        self.changes.freed += 1;
    }

    /// Removes a lifted slot whose message is leaving without having been deleted.
    pub(super) fn evict(&mut self, key: Key) -> StoredMessage {
        let slot = &mut self.table.slots[key];
        slot.restore_body();
        if let Some(fifo) = &mut self.fifo {
            fifo.add_tombstone(slot);
        }
        let mut stored = None;
        self.remove(key, &mut stored);
        stored.unwrap_or_default()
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
