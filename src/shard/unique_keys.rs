//! The unique keys that a shard's messages hold. All messages with one key go to the same shard.

use super::slot::Slot;
use crate::util::collections::{Index, Key, Slab};

/// The slots of the messages that hold a key, by that key.
#[derive(Default)]
pub(super) struct UniqueKeys(Index<Key>);

impl UniqueKeys {
    pub(super) fn holder(&self, slots: &Slab<Slot>, unique_key: &str) -> Option<Key> {
        self.0.find(self.0.digest(unique_key), |key| slots[key].held_key() == Some(unique_key))
    }

    pub(super) fn insert(&mut self, unique_key: &str, key: Key) {
        self.0.insert(self.0.digest(unique_key), key);
    }

    #[inline(never)]
    pub(super) fn remove(&mut self, key: Key, slot: &Slot) {
        if let Some(unique_key) = slot.held_key() {
            self.0.remove(self.0.digest(unique_key), key);
        }
    }
}

impl Slot {
    /// A dead letter keeps its key for a redrive, but does not hold it. Nor does an injected
    /// duplicate. Both have an id that is not derived from their sequence number.
    pub(super) fn held_key(&self) -> Option<&str> {
        self.stored.metadata.unique_key().filter(|_| self.stored.metadata.id().is_none())
    }
}
