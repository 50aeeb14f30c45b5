//! How much of a queue's capacity its messages take up.
//!
//! In memory, a message counts with its [size](Message::size). A durable queue knows only how long
//! each blob is, so there it counts with the contents of its blob.

use super::inbox::Inbox;
use super::persist::Location;
use super::slot::Slot;
use super::state::ShardState;
use crate::message::{Message, ReceiptHandle, StoredMessage};
use std::iter::Sum;
use std::ops::Add;

/// An amount of capacity. The bytes are counted only if the queue has a capacity in bytes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub(crate) messages: usize,
    pub(crate) bytes: u64,
}

impl Add for Usage {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self { messages: self.messages + other.messages, bytes: self.bytes + other.bytes }
    }
}

impl Sum for Usage {
    #[inline]
    fn sum<I: Iterator<Item = Self>>(usages: I) -> Self {
        usages.fold(Self::default(), Add::add)
    }
}

impl Usage {
    /// What a message takes up in memory.
    #[inline]
    pub(crate) fn in_memory(stored: &StoredMessage) -> Self {
        Self { messages: 1, bytes: (stored.body.len() + stored.metadata.attributes_size()) as u64 }
    }
}

impl ShardState {
    #[inline(always)]
    pub(super) fn counts_bytes(&self) -> bool {
        self.config.capacity_bytes.is_some()
    }

    /// What the shard and its inbox hold.
    pub(crate) fn usage(&self, inbox: &Inbox) -> Usage {
        let messages = self.len() + inbox.len();
        let bytes = match self.recording() {
            _ if !self.counts_bytes() => 0,
            Some(recording) => recording.contents_size(recording.footprint(), messages),
            None => {
                let fresh = self.fresh(inbox).map(Usage::in_memory);
                let slots = self.table.iter().map(|it| self.slot_usage(&self.table.slots[it.key]));
                fresh.chain(slots).sum::<Usage>().bytes
            }
        };
        Usage { messages, bytes }
    }

    /// What has left the shard since it was locked.
    #[inline]
    pub(crate) fn freed(&self) -> Usage {
        Usage { messages: self.changes.freed, bytes: self.changes.freed_bytes }
    }

    /// What a message will take up once it has been sent.
    #[inline]
    pub(crate) fn send_usage(&self, message: &Message) -> Usage {
        match self.recording().filter(|_| self.counts_bytes()) {
            Some(recording) => {
                Usage { messages: 1, bytes: recording.size_to_store(&message.stored) }
            }
            None => Usage::in_memory(&message.stored),
        }
    }

    /// What a message takes up. On a durable queue, `location` is where its body is.
    pub(crate) fn stored_usage(&self, stored: &StoredMessage, location: Option<Location>) -> Usage {
        match self.recording().zip(location) {
            Some((recording, location)) => {
                Usage { messages: 1, bytes: recording.contents_size(location.footprint(), 1) }
            }
            None => Usage::in_memory(stored),
        }
    }

    /// What the message of a receipt takes up, if it is still here.
    pub(crate) fn receipt_usage(&self, receipt: ReceiptHandle) -> Usage {
        self.slot_of(receipt).map(|slot| self.slot_usage(slot)).unwrap_or_default()
    }

    #[inline(never)]
    pub(super) fn slot_usage(&self, slot: &Slot) -> Usage {
        let usage = self.stored_usage(&slot.stored, slot.location());
        Usage { bytes: usage.bytes + slot.handed_out_len() as u64, ..usage }
    }

    /// Counts a message that has left a ring.
    pub(super) fn free_fresh(&mut self, stored: &StoredMessage) {
        self.changes.freed += 1;
        self.changes.freed_bytes += Usage::in_memory(stored).bytes;
    }

    /// Counts messages that have left the backlog, given the total footprint of their blobs.
    pub(super) fn free_from_backlog(&mut self, count: usize, footprint: u64) {
        self.changes.freed += count;
        self.changes.freed_bytes +=
            self.recording().map_or(0, |recording| recording.contents_size(footprint, count));
    }
}
