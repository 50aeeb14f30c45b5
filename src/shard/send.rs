//! Inserting messages into a shard: sends and dead letters.

use super::dedup::DedupKey;
use super::inbox::Inbox;
use super::persist::Location;
use super::slot::{Slot, SortBy};
use super::state::ShardState;
use super::usage::Usage;
use crate::clock::Time;
use crate::config::Kind;
use crate::message::{DeadLetterSource, Message, MessageView, Metadata, Sent, SentId, SeqNo};
use crate::util::collections::{Key, Lookup};
use smallvec::SmallVec;
use std::collections::HashSet;

/// Why a message is being sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SendReason {
    Send,
    /// A redrive. The message is not treated as a duplicate of its own earlier arrival as a dead
    /// letter, which would drop it as it is redriven back through a chain of dead-letter queues.
    Redrive,
}

/// A message that is being inserted into a shard with existing delivery state, such as a dead
/// letter.
pub(crate) struct MovedMessage {
    pub(crate) view: MessageView,
    /// Where a durable queue has stored the body, which `view` then lacks.
    pub(crate) location: Option<Location>,
    /// When the message's retention started. This differs from its sent timestamp if the wall clock
    /// was changed while a durable store was closed.
    pub(crate) retention_start: Time,
    /// Why the shard dead-lettered the message, if not simply because it reached `max_receives`.
    pub(crate) reason: Option<&'static str>,
}

/// The messages that one call moves to the dead-letter queue.
pub(crate) type DeadLetters = SmallVec<[MovedMessage; 1]>;

#[derive(Clone, Copy)]
struct SendTimes {
    sent_at: Time,
    retention_start: Time,
    delay_end: Time,
}

impl ShardState {
    /// Enqueues a standard queue's message, delayed or not. `now` is the inbox's time.
    pub(crate) fn send_standard(
        &mut self,
        inbox: &mut Inbox,
        message: &mut Message,
        now: Time,
    ) -> Sent {
        if !self.is_recorded() {
            self.refill(inbox);
            inbox.next_deadline = self.next_deadline.min(self.expiry(now));
            if inbox.accepts(message) {
                let seq_no = inbox.push(message, now);
                self.refill(inbox);
                self.changes.became_visible += 1;
                return Sent::new(self.queue_id, seq_no);
            }
        }
        self.count_send(message);
        if let Some(original) = self.key_holder(&message.stored.metadata) {
            self.totals.deduplicated += 1;
            return Sent { duplicate: true, ..Sent::new(self.queue_id, original) };
        }
        let (seq_no, delay) = (inbox.next_seq_no(), inbox.delay_of(message));
        if inbox.accepts(message) && message.stored.metadata.payload().is_none() {
            self.enqueue_stored(message, now, seq_no);
            return Sent::new(self.queue_id, seq_no);
        }
        // The inbox reads the clock separately, so its time may be slightly ahead of the state's.
        let (retention_start, delay_end) =
            match message.stored.metadata.deliver_at().map(|wall| self.schedule(wall)) {
                Some(due) if due > self.now => (due, due),
                None if !delay.is_zero() => (now, self.deadline(now, delay)),
                _ => (now, now.min(self.now)),
            };
        let times = SendTimes { sent_at: now, retention_start, delay_end };
        let key = self.insert_sent(message, None, seq_no, times);
        self.table.hold_unique_key(key);
        Sent::new(self.queue_id, seq_no)
    }

    /// Enqueues a FIFO queue's message, unless it is a duplicate.
    #[inline(always)]
    pub(crate) fn send_fifo(&mut self, message: &mut Message, reason: SendReason) -> Sent {
        self.count_send(message);
        let lookup = self.lookup(&message.stored.metadata);
        if let Some(original) = self.duplicate_of(lookup.as_ref(), reason) {
            self.totals.deduplicated += 1;
            return original;
        }
        let seq_no = self.assign_seq_no(lookup, &message.stored.metadata);
        let (sent_at, delay_end) = (self.now, self.now.plus(self.spans.delay));
        let group = self.table.group_for(&message.stored);
        let waits = match group {
            Some(group) if delay_end == sent_at && !self.is_recorded() => {
                self.table.wait_in_group(group, message, sent_at, seq_no)
            }
            _ => false,
        };
        if !waits {
            let times = SendTimes { sent_at, retention_start: sent_at, delay_end };
            self.insert_sent(message, group, seq_no, times);
        }
        Sent::new(self.queue_id, seq_no)
    }

    /// Returns the capacity that `messages` need. Duplicates need none. The messages for which
    /// `is_deleted` is true will have left, and freed their keys, before these are sent.
    pub(crate) fn count_new<'a>(
        &self,
        messages: impl Iterator<Item = &'a Message>,
        reason: SendReason,
        is_deleted: impl Fn(SeqNo) -> bool,
    ) -> Usage {
        let (mut earlier, mut earlier_keys) = (None::<HashSet<_>>, None::<HashSet<&str>>);
        let (mut messages, mut needed) = (messages.peekable(), Usage::default());
        while let Some(message) = messages.next() {
            let metadata = &message.stored.metadata;
            // Most sends have one message, which needs no set.
            let is_single = earlier.is_none() && messages.peek().is_none();
            let is_new = match metadata.unique_key() {
                Some(key) => {
                    self.key_holder(metadata).is_none_or(&is_deleted)
                        && earlier_keys.get_or_insert_default().insert(key)
                }
                None => {
                    self.duplicate_of(self.lookup(metadata).as_ref(), reason).is_none()
                        && DedupKey::of(metadata, &self.config).is_none_or(|id| {
                            is_single || earlier.get_or_insert_default().insert(id)
                        })
                }
            };
            if is_new {
                needed = needed + self.send_usage(message);
            }
        }
        needed
    }

    /// Inserts a dead letter. It keeps its id, timestamps and receive count, and is exempt from the
    /// delay, the size limit and deduplication.
    #[inline]
    pub(crate) fn insert_dead_letter(
        &mut self,
        inbox: &mut Inbox,
        mut moved_message: MovedMessage,
        dlq_source: DeadLetterSource,
    ) {
        let id = moved_message.view.stored.id(moved_message.view.queue_id.key);
        let metadata = &mut moved_message.view.stored.metadata;
        let rare = metadata.rare_mut();
        (rare.id, rare.dlq_source) = (Some(id), Some(dlq_source));
        if self.queue_id.kind() == Kind::Fifo {
            metadata.fields_mut().dedup_id = Some(id.to_text());
        }
        self.insert_moved(inbox, moved_message);
    }

    /// Enqueues a message that has existing delivery state. On a FIFO queue its retention restarts.
    /// On a standard queue it continues from `retention_start`.
    #[inline(always)]
    pub(crate) fn insert_moved(&mut self, inbox: &mut Inbox, moved_message: MovedMessage) {
        let MessageView { mut stored, receive_count, first_received_at, .. } = moved_message.view;
        let retention_start;
        (stored.seq_no, retention_start) = match self.queue_id.kind() {
            Kind::Fifo => {
                (self.assign_seq_no(self.lookup(&stored.metadata), &stored.metadata), self.now)
            }
            Kind::Standard => (inbox.next_seq_no(), moved_message.retention_start),
        };
        let group = self.table.group_for(&stored);
        self.insert(group, self.now, |slot| {
            slot.fill(stored);
            if let Some(location) = moved_message.location {
                slot.set_location(location);
            }
            slot.times[SortBy::Retention as usize] = retention_start;
            slot.receive_count = receive_count;
            slot.inherited_receives = receive_count;
            slot.first_received_at = first_received_at;
        });
    }

    #[inline]
    fn count_send(&mut self, message: &Message) {
        self.totals.sent += 1;
        self.totals.sent_bytes += message.size() as u64;
    }

    /// Returns the message that holds the unique key in `metadata`, if there is one.
    #[inline]
    pub(crate) fn key_holder(&self, metadata: &Metadata) -> Option<SeqNo> {
        self.table.key_holder(metadata.unique_key()?)
    }

    /// Searches the deduplication window, if the queue has one.
    #[inline]
    fn lookup(&self, metadata: &Metadata) -> Option<Lookup> {
        let dedup_key = DedupKey::of(metadata, &self.config)?;
        Some(self.fifo.as_ref()?.dedup.search(dedup_key, self.config.dedup_scope))
    }

    /// Returns the result to report for a duplicate of the send that `lookup` found.
    #[inline]
    fn duplicate_of(&self, lookup: Option<&Lookup>, reason: SendReason) -> Option<Sent> {
        let entry = self.fifo.as_ref()?.dedup.get(lookup?)?;
        let sent = Sent { duplicate: true, ..Sent::new(self.queue_id, entry.seq_no) };
        match (entry.dead_letter, reason) {
            (false, _) => Some(sent),
            (true, SendReason::Send) => {
                Some(Sent { id: SentId::Known(entry.id().parse().ok()?), ..sent })
            }
            (true, SendReason::Redrive) => None,
        }
    }

    /// Assigns a FIFO message its sequence number, and adds it to the deduplication window.
    #[inline]
    fn assign_seq_no(&mut self, lookup: Option<Lookup>, metadata: &Metadata) -> SeqNo {
        let fifo = self.fifo.as_mut().expect("only a FIFO queue numbers its own messages");
        // SQS's sequence numbers count microseconds.
        let seq_no = fifo.last_seq_no.advance(self.now.0 / 1000);
        if let Some(lookup) = lookup {
            fifo.dedup.add(lookup, self.now, metadata, seq_no);
            self.record_dedup_entry();
        }
        seq_no
    }

    /// Puts a newly sent message in a slot.
    #[inline(always)]
    fn insert_sent(
        &mut self,
        message: &mut Message,
        group: Option<Key>,
        seq_no: SeqNo,
        times: SendTimes,
    ) -> Key {
        if self.is_recorded()
            && let Some(key) = self.insert_stored(message, group, seq_no, times)
        {
            return key;
        }
        self.insert(group, times.delay_end, |slot| {
            slot.fill(message.take_stored(times.sent_at, seq_no));
            slot.times[SortBy::Retention as usize] = times.retention_start;
        })
    }

    #[inline(never)]
    fn insert_stored(
        &mut self,
        message: &Message,
        group: Option<Key>,
        seq_no: SeqNo,
        times: SendTimes,
    ) -> Option<Key> {
        let (stored, location) = self.store_for_slot(message, times.sent_at, seq_no)?;
        Some(self.insert(group, times.delay_end, |slot| {
            slot.fill(stored);
            slot.set_location(location);
            slot.times[SortBy::Retention as usize] = times.retention_start;
        }))
    }

    #[inline(always)]
    fn insert(
        &mut self,
        group: Option<Key>,
        delay_ends_at: Time,
        fill: impl FnOnce(&mut Slot),
    ) -> Key {
        let ready = self.table.ready();
        let key = self.table.insert(group, fill);
        let expiry = self.expiry(self.table.slots[key].time(SortBy::Retention));
        self.table.set_delay_end(key, delay_ends_at, self.now);
        self.record_insert(key);
        self.changes.became_visible += self.table.ready() - ready;
        self.add_deadline(if delay_ends_at > self.now {
            delay_ends_at.min(expiry)
        } else {
            expiry
        });
        key
    }
}
