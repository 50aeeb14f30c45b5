//! The queues whose messages decide how long a payload lives.

#[cfg(feature = "durable")]
use crate::durable::StorageHandle;
use crate::message::StorageId;
use crate::queue::AnyQueue;

#[derive(Clone)]
pub(super) enum Owner {
    /// Queues in memory.
    Memory,
    /// The queues of one durable broker.
    #[cfg(feature = "durable")]
    Durable(StorageHandle),
}

impl Owner {
    #[cfg_attr(not(feature = "durable"), expect(unused_variables))]
    pub(super) fn of(queue: &AnyQueue) -> Self {
        #[cfg(feature = "durable")]
        if let Some(storage) = queue.engine.store().and_then(StorageHandle::of) {
            return Self::Durable(storage);
        }
        Self::Memory
    }

    pub(super) fn id(&self) -> Option<StorageId> {
        match self {
            Self::Memory => None,
            #[cfg(feature = "durable")]
            Self::Durable(storage) => Some(storage.id()),
        }
    }

    /// Returns `false` if a durable broker has been dropped. It does no I/O.
    pub(super) fn is_open(&self) -> bool {
        match self {
            Self::Memory => true,
            #[cfg(feature = "durable")]
            Self::Durable(storage) => storage.is_open(),
        }
    }

    /// Waits until every change so far would survive a crash. Returns `false` if a durable broker
    /// has closed or failed.
    pub(super) fn sync(&self) -> bool {
        match self {
            Self::Memory => true,
            #[cfg(feature = "durable")]
            Self::Durable(storage) => storage.sync(),
        }
    }
}
