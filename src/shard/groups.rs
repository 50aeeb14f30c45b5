//! The non-empty message groups of a FIFO queue. Each is a doubly linked list of slots.

use super::slot::Slot;
use crate::util::collections::{Digest, Index, Key, Slab};

#[derive(Default)]
pub(super) struct Groups {
    groups: Slab<Group>,
    by_name: Index<Key>,
    /// The number of groups that have a message in flight.
    pub(super) busy: usize,
}

/// A message group. Its name is not stored here, because each of its messages has it.
#[derive(Default)]
struct Group {
    tail: Option<Key>,
    digest: Digest,
    in_flight: usize,
}

impl Groups {
    /// Puts a slot at the tail of its message's group.
    pub(super) fn append(&mut self, slots: &mut Slab<Slot>, key: Key) {
        let name = slots[key].stored.metadata.group();
        let digest = self.by_name.digest(name.unwrap_or_default());
        let has_name = |group: Key| {
            self.groups[group].tail.is_some_and(|tail| slots[tail].stored.metadata.group() == name)
        };
        let group = self.by_name.find(digest, has_name).unwrap_or_else(|| {
            let (key, group) = self.groups.allocate();
            group.digest = digest;
            self.by_name.insert(digest, key);
            key
        });
        let prev_in_group = self.groups[group].tail.replace(key);
        if let Some(prev_in_group) = prev_in_group {
            slots[prev_in_group].next_in_group = Some(key);
        }
        let slot = &mut slots[key];
        (slot.group, slot.prev_in_group, slot.next_in_group) = (Some(group), prev_in_group, None);
    }

    /// Updates a group's in-flight count when one of its messages enters or leaves flight.
    #[inline]
    pub(super) fn count_in_flight(&mut self, group: Key, change: isize) {
        let in_flight = &mut self.groups[group].in_flight;
        self.busy -= usize::from(*in_flight > 0);
        *in_flight = in_flight.wrapping_add_signed(change);
        self.busy += usize::from(*in_flight > 0);
    }

    /// Takes a slot out of its group, and frees the group if that empties it. Returns the
    /// group's new head, if the slot was the old one.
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
            self.by_name.remove(self.groups[group].digest, group);
            self.groups.free(group);
        }
        next_in_group.filter(|_| prev_in_group.is_none())
    }
}
