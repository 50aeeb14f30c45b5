//! An index from a message's id to its slot.
//!
//! A shard has no index until its first lookup, so a queue that is never searched does not pay for
//! one. The index is then built in short steps, and kept up to date. Slots on the receive fast path
//! are never in it: a lookup first moves them off that path.

use super::slot::Slot;
use crate::message::{MessageId, QueueKey, SeqNo, mix64};
use crate::util::collections::{Digest, Index, Key, Slab};
use uuid::Uuid;

/// How many slots one step of a lookup visits. A shard is locked for no longer than that takes.
pub(super) const STEP: u32 = 1024;

#[derive(Default)]
pub(super) struct IdIndex {
    slots: Index<Key>,
    /// The slots with this key and above have yet to be indexed.
    next: u32,
}

impl IdIndex {
    /// Indexes the next few of the slots that predate the index. Returns `true` when none is left.
    pub(super) fn build_step(&mut self, slots: &Slab<Slot>) -> bool {
        let end = self.next.saturating_add(STEP);
        for (key, slot) in occupied(slots, self.next..end) {
            if !slot.fast_in_flight {
                self.slots.insert(digest_of(slot), key);
            }
        }
        self.next = if end < slots.end() { end } else { u32::MAX };
        self.next == u32::MAX
    }

    #[inline(never)]
    pub(super) fn insert(&mut self, key: Key, slot: &Slot) {
        if key.0.get() < self.next {
            self.slots.insert(digest_of(slot), key);
        }
    }

    #[inline(never)]
    pub(super) fn remove(&mut self, key: Key, slot: &Slot) {
        self.slots.remove(digest_of(slot), key);
    }

    pub(super) fn find(&self, slots: &Slab<Slot>, queue: QueueKey, id: MessageId) -> Option<Key> {
        let mut digests = id.seq_no(queue).map(of_seq_no).into_iter().chain([of_id(id)]);
        digests.find_map(|digest| self.slots.find(digest, |key| slots[key].stored.id(queue) == id))
    }
}

/// The slots in a range of keys that hold a message.
pub(super) fn occupied(
    slots: &Slab<Slot>,
    keys: std::ops::Range<u32>,
) -> impl Iterator<Item = (Key, &Slot)> {
    let keys = (keys.start..keys.end.min(slots.end())).filter_map(std::num::NonZeroU32::new);
    keys.filter_map(|key| Some((Key(key), slots.get(Key(key))?)))
        .filter(|(_, slot)| slot.stored.seq_no != SeqNo::default())
}

/// A message is indexed by its sequence number, unless its id is not derived from that.
fn digest_of(slot: &Slot) -> Digest {
    slot.stored.metadata.id().map_or_else(|| of_seq_no(slot.stored.seq_no), of_id)
}

fn of_seq_no(seq_no: SeqNo) -> Digest {
    Digest::from_hash(mix64(seq_no.0))
}

fn of_id(id: MessageId) -> Digest {
    Digest::from_hash(Uuid::from(id).as_u64_pair().1)
}
