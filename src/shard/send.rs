//! Messages entering a store: sends and dead letters.

use super::dedup::Identity;
use super::inbox::Inbox;
use super::slot::{Order, Slot};
use super::state::Store;
use crate::clock::Time;
use crate::config::Kind;
use crate::message::{Extras, Message, Number, Origin, Sent, SentId, View};
use crate::util::collections::Lookup;
use std::collections::HashSet;

/// Why a message is being sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Occasion {
    Send,
    /// A redriven message is not a duplicate of its own arrival as a dead letter. That would
    /// destroy a message on its way back up a chain of dead-letter queues.
    Redrive,
}

/// A message on its way into a store, with a history.
pub(crate) struct Letter {
    pub(crate) view: View,
    /// When its retention started. Its timestamp says otherwise if the wall clock was set
    /// between two openings of a durable store.
    pub(crate) kept_since: Time,
    /// Why the store gave it up, if there is more to say than that its receives ran out.
    pub(crate) reason: Option<&'static str>,
}

impl Store {
    /// Enqueues a standard queue's message, delayed or not. `now` is the inbox's time.
    pub(crate) fn send_standard(
        &mut self,
        inbox: &mut Inbox,
        message: &mut Message,
        now: Time,
    ) -> Sent {
        self.refill(inbox);
        if !self.is_recorded() {
            inbox.due = self.due.min(self.expiry(now));
        }
        if inbox.takes(message) {
            let number = inbox.push(message, now);
            self.record_push(inbox);
            self.refill(inbox);
            self.changes.readied += 1;
            return Sent::new(self.home, number);
        }
        let (number, delay) = (inbox.next_number(), inbox.delay_of(message));
        self.count_send(message);
        // The inbox reads the clock for itself, and may be a moment ahead.
        let opening = if delay.is_zero() { now.min(self.now) } else { self.deadline(now, delay) };
        self.insert(opening, |slot| slot.fill(message.stamp(now, number)));
        Sent::new(self.home, number)
    }

    /// Enqueues a FIFO queue's message, unless it is a duplicate.
    #[inline]
    pub(crate) fn send_fifo(&mut self, message: &mut Message, occasion: Occasion) -> Sent {
        self.count_send(message);
        let lookup = self.look_up(&message.entry.extras);
        if let Some(original) = self.original(lookup.as_ref(), occasion) {
            self.totals.deduplicated += 1;
            return original;
        }
        let number = self.accept(lookup, &message.entry.extras);
        let now = self.now;
        self.insert(now.plus(self.spans.delay), |slot| slot.fill(message.stamp(now, number)));
        Sent::new(self.home, number)
    }

    /// How many of `messages` would be stored, and so need room.
    pub(crate) fn count_new<'a>(
        &self,
        messages: impl Iterator<Item = &'a Message>,
        occasion: Occasion,
    ) -> usize {
        let mut earlier = HashSet::new();
        let is_new = |message: &&'a Message| {
            let extras = &message.entry.extras;
            self.original(self.look_up(extras).as_ref(), occasion).is_none()
                && Identity::of(extras, &self.config).is_none_or(|id| earlier.insert(id))
        };
        messages.filter(is_new).count()
    }

    /// Takes in a dead letter. It keeps its id, times and receive count, and no delay, size
    /// limit or deduplication applies to it.
    pub(crate) fn take_in(&mut self, inbox: &mut Inbox, mut letter: Letter, origin: Origin) {
        let id = letter.view.entry.id(letter.view.home.key);
        let extras = &mut letter.view.entry.extras;
        let history = extras.edit_history();
        (history.id, history.origin) = (Some(id), Some(origin));
        if self.home.kind() == Kind::Fifo {
            extras.edit().dedup_id = Some(id.to_text());
        }
        self.adopt(inbox, letter);
    }

    /// Enqueues a message that already has a history. Its retention restarts on a FIFO queue,
    /// and carries on from the letter's on a standard one.
    pub(crate) fn adopt(&mut self, inbox: &mut Inbox, letter: Letter) {
        let View { mut entry, receive_count, first_received_at, .. } = letter.view;
        let kept_since;
        (entry.number, kept_since) = match self.home.kind() {
            Kind::Fifo => (self.accept(self.look_up(&entry.extras), &entry.extras), self.now),
            Kind::Standard => (inbox.next_number(), letter.kept_since),
        };
        self.insert(self.now, |slot| {
            slot.fill(entry);
            slot.times[Order::Retention as usize] = kept_since;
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

    /// Searches the deduplication window, if the queue has one.
    #[inline]
    fn look_up(&self, extras: &Extras) -> Option<Lookup> {
        let identity = Identity::of(extras, &self.config)?;
        Some(self.fifo.as_ref()?.accepted.search(identity, self.config.dedup_scope))
    }

    /// The answer to a duplicate of the send that `lookup` found.
    #[inline]
    fn original(&self, lookup: Option<&Lookup>, occasion: Occasion) -> Option<Sent> {
        let accepted = self.fifo.as_ref()?.accepted.get(lookup?)?;
        let sent = Sent { duplicate: true, ..Sent::new(self.home, accepted.number) };
        match (accepted.dead_letter, occasion) {
            (false, _) => Some(sent),
            (true, Occasion::Send) => {
                Some(Sent { id: SentId::Known(accepted.id().parse().ok()?), ..sent })
            }
            (true, Occasion::Redrive) => None,
        }
    }

    /// Numbers a FIFO message, and enters it in the deduplication window.
    #[inline]
    fn accept(&mut self, lookup: Option<Lookup>, extras: &Extras) -> Number {
        let fifo = self.fifo.as_mut().expect("only a FIFO queue numbers its own messages");
        // SQS's sequence numbers count microseconds.
        let number = fifo.last_number.advance(self.now.0 / 1000);
        if let Some(lookup) = lookup {
            fifo.accepted.accept(lookup, self.now, extras, number);
            self.record_acceptance();
        }
        number
    }

    #[inline(always)]
    fn insert(&mut self, opening: Time, fill: impl FnOnce(&mut Slot)) {
        let ready = self.table.ready();
        let key = self.table.insert(fill);
        let expiry = self.expiry(self.table.slots[key].time(Order::Retention));
        self.table.open_at(key, opening, self.now);
        self.record_insert(key);
        self.changes.readied += self.table.ready() - ready;
        self.expect(if opening > self.now { opening.min(expiry) } else { expiry });
    }
}
