//! Finding, listing and removing messages without receiving them.
//!
//! A *fresh* message is one that has no slot: it is in the ring, the inbox, the backlog or a FIFO
//! queue's ring of waiting messages, which are all sorted by sequence number. Entries leave those
//! only from the front, and a message that has moved to a slot keeps that slot. So a search that
//! looks at the fresh messages first misses nothing, even if it unlocks the shard before it looks
//! at the slots. A waiting message can move to a slot early, but its entry then points at the slot.

use super::id_index::{STEP, occupied};
use super::inbox::Inbox;
use super::persist::{BacklogEntry, Block, Location, Run};
use super::slot::{Slot, SortBy};
use super::state::ShardState;
use super::waiting::Entry;
use crate::clock::Time;
use crate::message::{MessageId, MessageState, MessageView, Peeked, QueueId, SeqNo, StoredMessage};
use crate::util::collections::Key;
use bytes::Bytes;

/// Bodies up to this size are copied for a [`Found`]. Sharing a body for the first time allocates a
/// reference count that stays with the message, which would make a queue grow as it is scanned.
const COPIED_BODY: usize = 1024;

/// A copy of a message, and where the original is.
pub(crate) struct Found {
    pub(crate) peeked: Peeked,
    /// `None` for a fresh message.
    pub(crate) slot: Option<Key>,
    /// Where a durable queue has stored the body, which `peeked` then lacks.
    pub(crate) location: Option<Location>,
}

impl Found {
    pub(crate) fn seq_no(&self) -> SeqNo {
        self.peeked.view.stored.seq_no
    }

    pub(crate) fn in_backlog(entry: &BacklogEntry, queue_id: QueueId) -> Self {
        Self { peeked: entry.peek(queue_id), slot: None, location: Some(entry.location) }
    }
}

/// Consecutive fresh messages.
pub(crate) enum Fresh {
    InMemory(Vec<Found>),
    /// A run that must be read from disk. Messages whose retention started before the given time
    /// have expired.
    Stored(Run, Time),
}

/// The outcome of [`ShardState::remove_fresh`].
pub(crate) enum FreshRemoval {
    /// The message is returned so that it can be dropped outside the lock.
    Removed(StoredMessage),
    /// If the message is fresh, it is in this run.
    Stored(Run),
    Absent,
}

impl ShardState {
    /// Returns up to `max` fresh messages that follow `after`, and at least one if there are any up
    /// to `last`. It does not search beyond that one, but may return later ones that are at hand.
    /// They include waiting messages that have moved to a slot early.
    pub(crate) fn fresh_after(
        &self,
        inbox: &Inbox,
        after: SeqNo,
        last: SeqNo,
        max: usize,
    ) -> Fresh {
        let queue_id = self.queue_id;
        Fresh::InMemory(match self.backlog().and_then(|it| it.blocks_after(after).next()) {
            Some(Block::Stored(run)) => return Fresh::Stored(run.clone(), self.oldest_retained()),
            Some(Block::Loaded(entries)) => {
                let later = entries.range(entries.partition_point(|it| it.seq_no <= after)..);
                later.take(max).map(|entry| Found::in_backlog(entry, queue_id)).collect()
            }
            None => {
                let later = [&self.ring, &inbox.ring]
                    .into_iter()
                    .flat_map(|ring| ring.skip_sorted(|stored| stored.seq_no <= after));
                let found = |stored| Found {
                    peeked: Peeked::fresh(copy(stored), queue_id),
                    slot: None,
                    location: None,
                };
                let waiting =
                    self.table.waiting().into_iter().flat_map(|it| it.between(after, last));
                let waiting = waiting.filter_map(|entry| match *entry {
                    Entry::Waiting { ref stored, .. } => Some(found(stored)),
                    Entry::Vacant { seq_no, slot, .. } => {
                        slot.filter(|&key| self.holds(key, seq_no)).map(|key| self.copy_slot(key))
                    }
                });
                later.map(found).chain(waiting).take(max).collect()
            }
        })
    }

    /// The earliest start of a retention that has not ended.
    pub(super) fn oldest_retained(&self) -> Time {
        let retention = self.expiry(Time::ZERO).0;
        Time(self.now.0.checked_sub(retention).map_or(0, |expired| expired + 1))
    }

    pub(crate) fn remove_fresh(&mut self, inbox: &mut Inbox, seq_no: SeqNo) -> FreshRemoval {
        if self.is_recorded() {
            return self.remove_from_backlog(seq_no);
        }
        let removed = [&mut self.ring, &mut inbox.ring]
            .into_iter()
            .find_map(|ring| ring.remove_sorted(&seq_no, |stored| stored.seq_no))
            .or_else(|| self.table.remove_waiting(seq_no));
        removed.iter().for_each(|stored| self.free_fresh(stored));
        self.refill(inbox);
        removed.map_or(FreshRemoval::Absent, FreshRemoval::Removed)
    }

    /// Does one step of the work that must precede [`slot_with_id`](Self::slot_with_id). Returns
    /// `true` if that can be called before the shard is unlocked.
    pub(crate) fn prepare_lookup(&mut self) -> bool {
        self.table.index_ids()
    }

    pub(crate) fn slot_with_id(&self, id: MessageId) -> Option<Key> {
        self.table.ids.as_ref()?.find(&self.table.slots, self.queue_id.key, id)
    }

    /// Calls `visit` with the messages in the next few slots, starting at the key `from`. Returns
    /// the key to continue from, if there are more.
    pub(crate) fn visit_slots(&self, from: u32, mut visit: impl FnMut(SeqNo, Key)) -> Option<u32> {
        let end = from.saturating_add(STEP);
        occupied(&self.table.slots, from..end)
            .for_each(|(key, slot)| visit(slot.stored.seq_no, key));
        (end < self.table.slots.end()).then_some(end)
    }

    /// Whether the message with this sequence number is still in the slot.
    pub(crate) fn holds(&self, key: Key, seq_no: SeqNo) -> bool {
        self.table.slots.get(key).is_some_and(|slot| slot.stored.seq_no == seq_no)
    }

    pub(crate) fn copy_slot(&self, key: Key) -> Found {
        let slot = &self.table.slots[key];
        Found { peeked: slot.peek(self.queue_id), slot: Some(key), location: slot.location() }
    }

    /// Removes a message in any state, and returns it so that it can be dropped outside the lock.
    pub(crate) fn remove_slot(&mut self, key: Key) -> StoredMessage {
        self.table.unindex(key);
        self.evict(key)
    }
}

impl Slot {
    pub(super) fn peek(&self, queue_id: QueueId) -> Peeked {
        let Self { state, receive_count, first_received_at, .. } = *self;
        let view = if self.stored.body.is_empty() {
            self.view(queue_id)
        } else {
            MessageView { stored: copy(&self.stored), queue_id, receive_count, first_received_at }
        };
        let scheduled =
            self.stored.metadata.deliver_at().filter(|_| state == MessageState::Delayed);
        let visible_at =
            scheduled.unwrap_or_else(|| queue_id.timeline().wall(self.time(SortBy::VisibleAt)));
        Peeked { view, state, visible_at: (state != MessageState::Visible).then_some(visible_at) }
    }
}

fn copy(stored: &StoredMessage) -> StoredMessage {
    let StoredMessage { body, metadata, .. } = stored;
    let body = if body.len() <= COPIED_BODY { Bytes::copy_from_slice(body) } else { body.clone() };
    StoredMessage { body, metadata: metadata.clone(), ..*stored }
}
