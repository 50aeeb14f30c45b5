//! The non-empty message groups of a FIFO queue.
//!
//! A group is a doubly linked list of at least one slot, followed by any number of
//! [waiting](super::waiting) messages.

use super::slot::Slot;
use super::waiting::{Chain, WaitingMessages};
use crate::message::{SeqNo, StoredMessage};
use crate::util::collections::{Digest, Index, Key, Slab};

#[derive(Default)]
pub(super) struct Groups {
    groups: Slab<Group>,
    /// One group is found without hashing its name, since many queues have only one at a time.
    unhashed: Option<Key>,
    /// All other groups.
    by_name: Index<Key>,
    pub(super) waiting: WaitingMessages,
    /// The number of groups that have a message in flight.
    pub(super) busy: usize,
}

/// A message group. Its name is not stored here, because each of its messages has it.
#[derive(Default)]
struct Group {
    tail: Option<Key>,
    waiting: Option<Chain>,
    digest: Digest,
    in_flight: u32,
}

impl Groups {
    /// Returns the group with this name. If it is new, the caller must [link](Self::link) a slot to
    /// it.
    #[inline(always)]
    pub(super) fn find_or_add(&mut self, slots: &Slab<Slot>, name: Option<&str>) -> Key {
        let has_name = |group: Key| {
            self.tail(group).is_some_and(|tail| slots[tail].stored.metadata.group() == name)
        };
        if self.groups.len() == 0 {
            return *self.unhashed.insert(self.groups.allocate().0);
        }
        if let Some(group) = self.unhashed.filter(|&group| has_name(group)) {
            return group;
        }
        let digest = self.by_name.digest_text(name.unwrap_or_default());
        self.by_name.find(digest, has_name).unwrap_or_else(|| {
            let (key, group) = self.groups.allocate();
            group.digest = digest;
            self.by_name.insert(digest, key);
            key
        })
    }

    /// The group's last slot.
    #[inline]
    pub(super) fn tail(&self, group: Key) -> Option<Key> {
        self.groups[group].tail
    }

    #[inline]
    pub(super) fn has_waiting(&self, group: Key) -> bool {
        self.groups[group].waiting.is_some()
    }

    /// Makes a slot the last one of `group`.
    #[inline]
    pub(super) fn link(&mut self, slots: &mut Slab<Slot>, group: Key, key: Key) {
        let prev_in_group = self.groups[group].tail.replace(key);
        if let Some(prev_in_group) = prev_in_group {
            slots[prev_in_group].next_in_group = Some(key);
        }
        let slot = &mut slots[key];
        (slot.group, slot.prev_in_group, slot.next_in_group) = (Some(group), prev_in_group, None);
    }

    /// Appends a waiting message to a group that has a slot.
    #[inline]
    pub(super) fn push_waiting(&mut self, group: Key, stored: StoredMessage) {
        self.waiting.push(stored, group, &mut self.groups[group].waiting);
    }

    /// Moves a group's first waiting message to a new slot, which is not yet linked or indexed.
    #[inline]
    pub(super) fn pop_waiting(&mut self, slots: &mut Slab<Slot>, group: Key) -> Option<Key> {
        self.waiting.pop(&mut self.groups[group].waiting, |stored| {
            let (key, slot) = slots.allocate();
            slot.fill(stored);
            key
        })
    }

    pub(super) fn remove_waiting(&mut self, seq_no: SeqNo) -> Option<StoredMessage> {
        let (position, group) = self.waiting.find(seq_no)?;
        self.waiting.take(position, &mut self.groups[group].waiting)
    }

    /// Updates a group's in-flight count when one of its messages enters or leaves flight.
    #[inline]
    pub(super) fn count_in_flight(&mut self, group: Key, change: i32) {
        let in_flight = &mut self.groups[group].in_flight;
        self.busy -= usize::from(*in_flight > 0);
        *in_flight = in_flight.wrapping_add_signed(change);
        self.busy += usize::from(*in_flight > 0);
    }

    /// Takes a slot out of its group, and frees the group if that was its only slot. Returns the
    /// group's new head, if the slot was the old one.
    #[inline]
    pub(super) fn unlink(&mut self, slots: &mut Slab<Slot>, key: Key) -> Option<Key> {
        let Slot { group, prev_in_group, next_in_group, .. } = slots[key];
        let group = group?;
        if let Some(prev_in_group) = prev_in_group {
            slots[prev_in_group].next_in_group = next_in_group;
        }
        match next_in_group {
            Some(next_in_group) => slots[next_in_group].prev_in_group = prev_in_group,
            None => self.groups[group].tail = prev_in_group,
        }
        if prev_in_group.is_none() && next_in_group.is_none() {
            if self.unhashed.take_if(|unhashed| *unhashed == group).is_none() {
                self.by_name.remove(self.groups[group].digest, group);
            }
            self.groups.free(group);
        }
        next_in_group.filter(|_| prev_in_group.is_none())
    }
}
