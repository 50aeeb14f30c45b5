//! The changes that a durable queue's journal hears of.
//!
//! Every change states a fact outright, so hearing one twice does no harm.

use super::slot::{Slot, SortBy};
use crate::clock::Time;
use crate::message::{MessageState, SeqNo, StoredMessage};
use crate::util::collections::Key;
use std::collections::HashMap;

/// About what a message's or a deduplication id's record takes beyond its text.
pub(super) const OVERHEAD: u64 = 28;

pub(crate) enum Change<'a> {
    /// A message is here. Its body is given apart, since the entry's may be lent.
    Present(&'a StoredMessage, &'a [u8], DeliveryState),
    Progressed(SeqNo, DeliveryState),
    Left(SeqNo),
    Accepted(DedupRecord<&'a str>),
    /// The shard of this index has no messages and no deduplication ids.
    Purged(usize),
    /// The last number issued, and the first whose deduplication id may be remembered.
    Numbered {
        last: SeqNo,
        first_dedup: SeqNo,
    },
}

/// How far a message has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct DeliveryState {
    pub(crate) state: MessageState,
    /// When it stops being hidden or, in a FIFO group, when it became available.
    pub(crate) visible_at: Time,
    pub(crate) retention_start: Time,
    /// When its delay ends.
    pub(crate) delay_ends_at: Time,
    pub(crate) received_at: Time,
    pub(crate) first_received_at: Time,
    pub(crate) receive_count: u32,
    pub(crate) inherited_receives: u32,
    pub(crate) deliveries: u32,
}

/// An accepted send, in a deduplication window.
pub(crate) struct DedupRecord<S> {
    pub(crate) seq_no: SeqNo,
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
    pub(super) live_bytes: u64,
    /// The slots of messages that were received before a restart, whose receipts name others.
    pub(super) restored_slots: HashMap<SeqNo, Key>,
}

impl DeliveryState {
    /// That of a message which has been visible, and untouched, since it came.
    pub(crate) fn fresh(retention_start: Time) -> Self {
        Self {
            state: MessageState::Visible,
            visible_at: retention_start,
            retention_start,
            delay_ends_at: retention_start,
            received_at: retention_start,
            first_received_at: retention_start,
            receive_count: 0,
            inherited_receives: 0,
            deliveries: 0,
        }
    }

    /// Leaves out the times that mean nothing yet, which a slot's last message left behind.
    pub(super) fn of(slot: &Slot) -> Self {
        let Slot { state, receive_count, inherited_receives, deliveries, .. } = *slot;
        let retention_start = slot.time(SortBy::Retention);
        let has_visible_at = state != MessageState::Visible || slot.group.is_some();
        // An interrupted message stays on record as in flight, with a timeout that has ended, so
        // that the next opening knows it too.
        let state = if slot.recovery.is_pending() { MessageState::InFlight } else { state };
        Self {
            state,
            visible_at: if has_visible_at { slot.time(SortBy::VisibleAt) } else { retention_start },
            retention_start,
            delay_ends_at: slot.time(SortBy::Age),
            received_at: if deliveries > 0 { slot.received_at } else { retention_start },
            first_received_at: if receive_count > 0 {
                slot.first_received_at
            } else {
                retention_start
            },
            receive_count,
            inherited_receives,
            deliveries,
        }
    }
}

impl<'a> Change<'a> {
    pub(super) fn in_ring(stored: &'a StoredMessage) -> Self {
        Change::Present(stored, &stored.body, DeliveryState::fresh(stored.sent_at))
    }

    pub(super) fn in_slot(slot: &'a Slot) -> Self {
        Change::Present(&slot.stored, slot.bytes(), DeliveryState::of(slot))
    }
}

impl Recording {
    pub(super) fn add(&mut self, change: Change<'_>) {
        (self.encode)(change, &mut self.bytes);
    }

    pub(super) fn add_stored(&mut self, change: Change<'_>) {
        if let Change::Present(stored, body, _) = change {
            self.live_bytes += live_bytes(stored, body);
        }
        self.add(change);
    }

    pub(super) fn add_removed(&mut self, stored: &StoredMessage, body: &[u8]) {
        self.live_bytes -= live_bytes(stored, body);
        if !self.restored_slots.is_empty() && self.restored_slots.remove(&stored.seq_no).is_some() {
            self.restored_slots.shrink_to(4 * self.restored_slots.len());
        }
        self.add(Change::Left(stored.seq_no));
    }
}

pub(super) fn live_bytes(stored: &StoredMessage, body: &[u8]) -> u64 {
    let metadata = &stored.metadata;
    let reason = metadata.dlq_source().and_then(|dlq_source| dlq_source.reason.as_deref());
    let texts = [metadata.group(), metadata.dedup_id(), metadata.trace_header(), reason];
    let extra =
        texts.into_iter().flatten().map(str::len).sum::<usize>() + metadata.attributes_size();
    OVERHEAD + (body.len() + extra) as u64
}
