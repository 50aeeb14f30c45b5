//! The store itself, and the passing of time.

use super::change::Recording;
use super::dedup::Accepted;
use super::inbox::Inbox;
use super::slot::{Order, Slot};
use super::stats::Stats;
use super::table::Table;
use crate::clock::{Reading, Span, Time, Timeline};
use crate::config::{Config, Kind};
use crate::message::{Entry, Home, MessageState, Number, ReceiptHandle};
use crate::util::collections::{Key, Ring, Window};
use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

/// How long a receive can be repeated by its attempt id.
const ATTEMPT_WINDOW: Duration = Duration::from_secs(5 * 60);

/// How many [`Departed`] messages a shard remembers.
const DEPARTURES_KEPT: usize = 1024;

/// One shard's messages. Call [`advance`](Store::advance) before anything else.
pub(crate) struct Store {
    pub(super) home: Home,
    pub(super) config: Config,
    pub(super) spans: Spans,
    /// Set from opening a durable queue until it is first used, since its next declaration may
    /// change the retention.
    pub(super) is_expiry_paused: bool,
    pub(super) now: Time,
    /// No later than the next deadline. Until then, `advance` has nothing to do.
    pub(super) due: Time,
    /// A standard queue's messages that have never been hidden, oldest first.
    pub(super) ring: Ring<Entry>,
    /// All other messages.
    pub(crate) table: Table,
    pub(crate) fifo: Option<Box<Fifo>>,
    /// Only the totals are kept up.
    pub(crate) totals: Stats,
    pub(super) changes: Changes,
    /// On a durable queue.
    pub(super) recording: Option<Box<Recording>>,
    /// Kept here for whoever holds the lock, and reads the clock.
    pub(crate) reading: Reading,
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
    pub(super) fn new(home: Home, config: &Config, is_expiry_paused: bool) -> Self {
        let retention = if is_expiry_paused { Duration::MAX } else { config.retention };
        Self {
            visibility: home.timeline().span(config.visibility_timeout),
            delay: home.timeline().span(config.delay),
            retention: home.timeline().span(retention),
            dedup_window: home.timeline().span(config.dedup_window),
            attempt_window: home.timeline().span(ATTEMPT_WINDOW),
        }
    }
}

/// What a FIFO queue remembers besides its messages.
pub(crate) struct Fifo {
    pub(super) last_number: Number,
    pub(super) accepted: Window<Accepted>,
    pub(super) attempts: Window<Attempt>,
    pub(super) departed: VecDeque<Departed>,
}

/// A receive that can be repeated.
pub(super) struct Attempt {
    pub(super) id: Box<str>,
    pub(super) receipts: Box<[ReceiptHandle]>,
}

/// A FIFO message that was received, and then left without being deleted. A delete with a
/// lapsed receipt for it must still fail, or its worker would believe that it had succeeded.
pub(super) struct Departed {
    pub(super) number: Number,
    pub(super) deliveries: u32,
    pub(super) hidden_until: Time,
}

/// What has happened that somebody outside the lock may need to know.
#[derive(Default)]
pub(crate) struct Changes {
    /// How many messages left.
    pub(crate) freed: usize,
    /// How many messages became receivable, or more.
    pub(crate) readied: usize,
    /// Whether the next deadline came nearer.
    pub(crate) hastened: bool,
    pub(crate) expired: Vec<Entry>,
}

impl Store {
    pub(crate) fn new(home: Home, shard: usize, config: Config) -> Self {
        let fifo = || Fifo {
            last_number: Number::start(shard),
            accepted: Window::default(),
            attempts: Window::default(),
            departed: VecDeque::new(),
        };
        Self {
            home,
            spans: Spans::new(home, &config, false),
            is_expiry_paused: false,
            now: Time::ZERO,
            due: Time::NEVER,
            ring: Ring::default(),
            table: Table::new(home.kind(), config.max_receives),
            fifo: (home.kind() == Kind::Fifo).then(|| Box::new(fifo())),
            totals: Stats::default(),
            changes: Changes::default(),
            recording: None,
            reading: Reading::default(),
            config,
        }
    }

    #[inline]
    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    /// A time before which nothing happens by itself.
    #[inline]
    pub(crate) fn due(&self) -> Time {
        self.due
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
        if self.due <= now {
            self.apply_deadlines();
        }
        if let Some(fifo) = &mut self.fifo {
            fifo.accepted.forget(|at| at.plus(self.spans.dedup_window) <= now);
            fifo.attempts.forget(|at| at.plus(self.spans.attempt_window) <= now);
        }
        self.table.pass(now);
    }

    /// Applies every deadline up to `now`, for a caller that wakes nobody. [`due`](Self::due) is
    /// not put off, so a waiter that is about to sleep until then looks again instead.
    #[cfg(feature = "durable")]
    pub(crate) fn advance_unannounced(&mut self, inbox: &mut Inbox, now: Time) {
        let due = self.due;
        self.advance(now);
        self.refill(inbox);
        self.due = self.due.min(due);
    }

    /// Whether a delete needs [`advance`](Self::advance) first. A plain standard queue deletes
    /// whatever the time, so it can spare the system's clock.
    #[inline(always)]
    pub(crate) fn deletes_by_the_clock(&self) -> bool {
        self.fifo.is_some()
            || self.table.tenants.is_some()
            || self.home.timeline() != Timeline::System
    }

    /// Takes over the inbox's messages if the ring has run out. If the ring is still empty
    /// afterwards, so is the inbox.
    #[inline(always)]
    pub(crate) fn refill(&mut self, inbox: &mut Inbox) {
        if self.ring.is_empty() {
            mem::swap(&mut self.ring, &mut inbox.ring);
            if let Some(oldest) = self.ring.front() {
                let expiry = self.expiry(oldest.sent_at);
                self.expect(expiry);
                if expiry <= self.now {
                    self.expire_ring();
                }
            }
        }
    }

    #[inline(never)]
    fn expire_ring(&mut self) {
        while self.ring.front().is_some_and(|entry| self.expiry(entry.sent_at) <= self.now) {
            self.record(|recording, store| recording.left(&store.ring[0], &store.ring[0].body));
            self.changes.expired.extend(self.ring.pop_front());
            self.changes.freed += 1;
            self.totals.expired += 1;
        }
    }

    #[inline(never)]
    pub(super) fn apply_deadlines(&mut self) {
        self.expire_ring();
        while let Some(rank) = self.table.longest_kept()
            && self.expiry(rank.time) <= self.now
        {
            self.table.pass(self.expiry(rank.time));
            self.table.lift(rank.key);
            let entry = self.evict(rank.key);
            self.changes.expired.push(entry);
            self.totals.expired += 1;
        }
        let ready = self.table.ready();
        self.table.surface(self.now);
        self.changes.readied += self.table.ready() - ready;
        self.sharpen();
    }

    /// Makes [`due`](Self::due) the next deadline itself, which deletes may have put off.
    pub(crate) fn sharpen(&mut self) {
        let kept_since = self.table.longest_kept().map(|rank| rank.time);
        let kept_since = kept_since.into_iter().chain(self.ring.front().map(|e| e.sent_at)).min();
        let expiry = kept_since.map_or(Time::NEVER, |since| self.expiry(since));
        self.due = expiry.min(self.table.next_surfacing());
    }

    /// Notes a new deadline.
    #[inline]
    pub(super) fn expect(&mut self, deadline: Time) {
        if deadline < self.due {
            self.due = deadline;
            self.changes.hastened = true;
        }
    }

    #[inline]
    pub(super) fn deadline(&self, start: Time, span: Duration) -> Time {
        start.plus(self.home.timeline().span(span))
    }

    #[inline]
    pub(super) fn expiry(&self, kept_since: Time) -> Time {
        kept_since.plus(self.spans.retention)
    }

    /// Removes a lifted slot, and [vacates](Slot::vacate) it into `remains`.
    #[inline(always)]
    pub(super) fn remove(&mut self, key: Key, remains: &mut Option<Entry>) {
        self.record_removal(key);
        let ready = self.table.ready();
        self.table.remove(key, remains);
        self.changes.readied += self.table.ready() - ready;
        self.changes.freed += 1;
    }

    /// Removes a lifted slot whose message is leaving without having been deleted.
    pub(super) fn evict(&mut self, key: Key) -> Entry {
        let slot = &mut self.table.slots[key];
        slot.reclaim();
        if let Some(fifo) = &mut self.fifo {
            fifo.note_departure(slot);
        }
        let mut entry = None;
        self.remove(key, &mut entry);
        entry.unwrap_or_default()
    }
}

impl Fifo {
    pub(super) fn note_departure(&mut self, slot: &Slot) {
        if slot.deliveries == 0 {
            return;
        }
        if self.departed.len() == DEPARTURES_KEPT {
            self.departed.pop_front();
        }
        let in_flight = slot.state == MessageState::InFlight;
        self.departed.push_back(Departed {
            number: slot.entry.number,
            deliveries: slot.deliveries,
            hidden_until: if in_flight { slot.time(Order::Turn) } else { Time::ZERO },
        });
    }
}
