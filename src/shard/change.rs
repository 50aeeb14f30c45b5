//! The changes that a durable queue's journal hears of.
//!
//! Every change states a fact outright, so hearing one twice does no harm.

use super::slot::{Order, Slot};
use crate::clock::Time;
use crate::message::{Entry, MessageState, Number};
use crate::util::collections::Key;
use std::collections::HashMap;

/// About what a message's or a deduplication id's record takes beyond its text.
pub(super) const OVERHEAD: u64 = 28;

pub(crate) enum Change<'a> {
    /// A message is here. Its body is given apart, since the entry's may be lent.
    Present(&'a Entry, &'a [u8], Progress),
    Progressed(Number, Progress),
    Left(Number),
    Accepted(Note<&'a str>),
    /// The shard of this index has no messages and no deduplication ids.
    Purged(usize),
    /// The last number issued, and the first whose deduplication id may be remembered.
    Numbered {
        last: Number,
        first_noted: Number,
    },
}

/// How far a message has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Progress {
    pub(crate) state: MessageState,
    /// When it stops being hidden or, in a FIFO group, when it became available.
    pub(crate) turn: Time,
    pub(crate) kept_since: Time,
    /// When its delay ends.
    pub(crate) opening: Time,
    pub(crate) received_at: Time,
    pub(crate) first_received_at: Time,
    pub(crate) receive_count: u32,
    pub(crate) inherited_receives: u32,
    pub(crate) deliveries: u32,
}

/// An accepted send, in a deduplication window.
pub(crate) struct Note<S> {
    pub(crate) number: Number,
    pub(crate) at: Time,
    pub(crate) id: S,
    pub(crate) group: S,
    pub(crate) dead_letter: bool,
}

/// Adds a change to a buffer.
pub(crate) type Encoder = Box<dyn Fn(Change<'_>, &mut Vec<u8>) + Send>;

pub(super) struct Recording {
    pub(super) encode: Encoder,
    /// The changes since the lock was taken.
    pub(super) bytes: Vec<u8>,
    /// About how many bytes it would take to restate the messages.
    pub(super) weight: u64,
    /// The slots of messages that were received before a restart, whose receipts name others.
    pub(super) moved: HashMap<Number, Key>,
}

impl Progress {
    /// That of a message which has been visible, and untouched, since it came.
    pub(crate) fn fresh(kept_since: Time) -> Self {
        Self {
            state: MessageState::Visible,
            turn: kept_since,
            kept_since,
            opening: kept_since,
            received_at: kept_since,
            first_received_at: kept_since,
            receive_count: 0,
            inherited_receives: 0,
            deliveries: 0,
        }
    }

    /// Leaves out the times that mean nothing yet, which a slot's last message left behind.
    pub(super) fn of(slot: &Slot) -> Self {
        let Slot { state, receive_count, inherited_receives, deliveries, .. } = *slot;
        let kept_since = slot.time(Order::Retention);
        let has_turn = state != MessageState::Visible || slot.group.is_some();
        // An interrupted message stays on record as in flight, with a timeout that has ended, so
        // that the next opening knows it too.
        let state = if slot.recovery.is_pending() { MessageState::InFlight } else { state };
        Self {
            state,
            turn: if has_turn { slot.time(Order::Turn) } else { kept_since },
            kept_since,
            opening: slot.time(Order::Age),
            received_at: if deliveries > 0 { slot.received_at } else { kept_since },
            first_received_at: if receive_count > 0 { slot.first_received_at } else { kept_since },
            receive_count,
            inherited_receives,
            deliveries,
        }
    }
}

impl<'a> Change<'a> {
    pub(super) fn in_ring(entry: &'a Entry) -> Self {
        Change::Present(entry, &entry.body, Progress::fresh(entry.sent_at))
    }

    pub(super) fn in_slot(slot: &'a Slot) -> Self {
        Change::Present(&slot.entry, slot.bytes(), Progress::of(slot))
    }
}

impl Recording {
    pub(super) fn add(&mut self, change: Change<'_>) {
        (self.encode)(change, &mut self.bytes);
    }

    pub(super) fn arrived(&mut self, change: Change<'_>) {
        if let Change::Present(entry, body, _) = change {
            self.weight += weight(entry, body);
        }
        self.add(change);
    }

    pub(super) fn left(&mut self, entry: &Entry, body: &[u8]) {
        self.weight -= weight(entry, body);
        if !self.moved.is_empty() && self.moved.remove(&entry.number).is_some() {
            self.moved.shrink_to(4 * self.moved.len());
        }
        self.add(Change::Left(entry.number));
    }
}

pub(super) fn weight(entry: &Entry, body: &[u8]) -> u64 {
    let extras = &entry.extras;
    let reason = extras.origin().and_then(|origin| origin.reason.as_deref());
    let texts = [extras.group(), extras.dedup_id(), extras.trace_header(), reason];
    let attributes = extras.attributes().map(|(name, value)| name.len() + value.as_bytes().len());
    let extra = texts.into_iter().flatten().map(str::len).chain(attributes).sum::<usize>();
    OVERHEAD + (body.len() + extra) as u64
}
