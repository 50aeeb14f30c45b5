//! A weak hold on a durable broker's journal, for things that its messages own.

use super::storage::Storage;
use crate::queue::AnyQueue;
use std::any::Any;
use std::sync::{Arc, Weak};

#[derive(Clone)]
pub(crate) struct StorageHandle(Weak<Storage>);

impl AnyQueue {
    /// `None` for a queue in memory.
    pub(crate) fn storage_handle(&self) -> Option<StorageHandle> {
        self.engine.log.get().map(|log| StorageHandle::to(&log.storage))
    }
}

impl StorageHandle {
    pub(crate) fn to(storage: &Arc<Storage>) -> Self {
        Self(Arc::downgrade(storage))
    }

    /// Waits until every message that has left is gone from the disk too. Returns `false` if the
    /// journal has closed or failed, since the next opening may then bring any of them back.
    pub(crate) fn sync(&self) -> bool {
        self.0.upgrade().is_some_and(|storage| storage.journal().sync().is_ok())
    }

    /// Uses the value that a higher floor keeps for as long as the store is open.
    pub(crate) fn with_attachment<T: Any + Default + Send + Sync, R>(
        &self,
        action: impl FnOnce(&T) -> R,
    ) -> Option<R> {
        self.0.upgrade().map(|storage| action(storage.extensions.get()))
    }
}

impl PartialEq for StorageHandle {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }
}
