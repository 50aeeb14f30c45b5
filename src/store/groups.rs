//! The FIFO groups that hold messages, each a chain of slots from head to tail.

use super::slot::Slot;
use crate::collections::{Digest, Index, Key, Slab};

#[derive(Default)]
pub(super) struct Groups {
    groups: Slab<Group>,
    by_name: Index<Key>,
}

/// Its name is not stored: each of its messages has it.
struct Group {
    tail: Key,
    digest: Digest,
}

impl Groups {
    /// Puts a slot at the tail of its message's group.
    pub(super) fn append(&mut self, slots: &mut Slab<Slot>, key: Key) {
        let name = slots[key].entry.extras.group();
        let digest = self.by_name.digest(name.unwrap_or_default());
        let has_name = |group: Key| slots[self.groups[group].tail].entry.extras.group() == name;
        let group = match self.by_name.find(digest, has_name) {
            Some(group) => {
                let ahead = std::mem::replace(&mut self.groups[group].tail, key);
                slots[ahead].behind = Some(key);
                slots[key].ahead = Some(ahead);
                group
            }
            None => {
                let group = self.groups.insert(Group { tail: key, digest });
                self.by_name.insert(digest, group);
                group
            }
        };
        slots[key].group = Some(group);
    }

    /// Takes a slot out of its group, and frees the group if that empties it. Returns the
    /// group's new head, if the slot was the old one.
    pub(super) fn unlink(&mut self, slots: &mut Slab<Slot>, key: Key) -> Option<Key> {
        let Slot { group, ahead, behind, .. } = slots[key];
        let group = group?;
        if let Some(ahead) = ahead {
            slots[ahead].behind = behind;
        }
        match (ahead, behind) {
            (_, Some(behind)) => slots[behind].ahead = ahead,
            (Some(ahead), None) => self.groups[group].tail = ahead,
            (None, None) => self.by_name.remove(self.groups.remove(group).digest, group),
        }
        behind.filter(|_| ahead.is_none())
    }
}
