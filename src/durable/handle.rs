//! A weak hold on a durable broker's journal, for things that its messages own.

use super::storage::{Shared, Storage};
use crate::message::StorageId;
use crate::queue::AnyQueue;
use std::any::Any;
use std::sync::{Arc, Weak};

#[derive(Clone)]
pub(crate) struct StorageHandle {
    storage: Weak<Storage>,
    /// Background threads use only this. If one held the last reference to the `Storage`, the
    /// directory would still be locked after the user had dropped the broker.
    shared: Weak<Shared>,
}

impl AnyQueue {
    /// `None` for a queue in memory.
    pub(crate) fn storage_handle(&self) -> Option<StorageHandle> {
        self.engine.log.get().map(|log| StorageHandle::to(&log.storage))
    }
}

impl StorageHandle {
    pub(crate) fn to(storage: &Arc<Storage>) -> Self {
        Self { storage: Arc::downgrade(storage), shared: Arc::downgrade(&storage.shared) }
    }

    /// The id is unique for as long as any handle exists.
    pub(crate) fn id(&self) -> StorageId {
        StorageId(self.storage.as_ptr().addr())
    }

    /// Returns `false` once the broker and all its queues have been dropped.
    pub(crate) fn is_open(&self) -> bool {
        self.storage.strong_count() > 0
    }

    /// Waits until every message that has left is gone from the disk too. Returns `false` if the
    /// journal has closed or failed, since the next opening may then bring any of them back.
    pub(crate) fn sync(&self) -> bool {
        self.shared.upgrade().is_some_and(|shared| shared.journal.sync().is_ok())
    }

    /// Uses the value that a higher floor keeps for as long as the store is open.
    pub(crate) fn with_attachment<T: Any + Default + Send + Sync, R>(
        &self,
        action: impl FnOnce(&T) -> R,
    ) -> Option<R> {
        self.storage.upgrade().map(|storage| action(storage.extensions.get()))
    }
}
