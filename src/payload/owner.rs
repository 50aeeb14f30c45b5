//! The queues whose messages decide how long a payload lives.
//!
//! A durable broker has an entry in its payload table for each payload that it may have to free.
//! The entry is synced before the payload is written, and removed only after the payload has been
//! deleted. So after a crash at any point, an entry that no message refers to names a payload to
//! free, and a file without an entry is never touched.
//!
//! An entry's key is the bucket name, a zero byte and the payload's key. Its value is the
//! [location](PayloadStore::location) of the store, or is empty if that is not known.

use super::store::{PayloadKey, PayloadStore};
#[cfg(feature = "durable")]
use crate::durable::{StorageHandle, Table};
use crate::error::Result;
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

    /// Returns `false` if a durable broker has closed, has failed or is read-only. It does no I/O.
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

    /// Durably records that a payload for `queue` is about to be written to `store`.
    #[cfg_attr(not(feature = "durable"), expect(unused_variables))]
    pub(super) fn add_entry(
        &self,
        queue: &AnyQueue,
        store: &dyn PayloadStore,
        key: &PayloadKey,
    ) -> Result<()> {
        #[cfg(feature = "durable")]
        if let Self::Durable(storage) = self {
            use crate::{engine::Phase, error::PayloadFault};

            let (entry, location) = (entry_key(store.bucket(), key.as_str()), store.location());
            // On a full disk, the entry must not use the space that is kept for deletes.
            let _space = queue.engine.reserve_space(&[[&entry, location].concat().into()])?;
            storage.put(Table::Payloads, &entry, location);
            if !storage.sync() {
                storage.remove(Table::Payloads, &entry);
                // One of these returns the underlying error, unless it was transient.
                queue.engine.require_writable(Phase::Closed)?;
                queue.engine.commit()?;
                let cause = std::io::Error::other("the durable broker could not record it");
                return Err(
                    PayloadFault::Io { action: "write", key: key.to_string(), cause }.into()
                );
            }
        }
        Ok(())
    }

    /// Records that a payload is not to be freed. If it has been, and a crash loses this, it is
    /// deleted again.
    #[cfg_attr(not(feature = "durable"), expect(unused_variables))]
    pub(super) fn remove_entry(&self, bucket: &str, key: &PayloadKey) {
        #[cfg(feature = "durable")]
        if let Self::Durable(storage) = self {
            storage.remove(Table::Payloads, &entry_key(bucket, key.as_str()));
        }
    }
}

/// The key of a payload's entry in the table.
#[cfg(feature = "durable")]
pub(crate) fn entry_key(bucket: &str, key: &str) -> Vec<u8> {
    [bucket, "\0", key].concat().into()
}

/// Splits an entry's key into the bucket name and the payload's key, which has no zero byte.
#[cfg(feature = "durable")]
pub(super) fn parse_entry_key(entry: &[u8]) -> Option<(&str, PayloadKey)> {
    let (bucket, key) = str::from_utf8(entry).ok()?.rsplit_once('\0')?;
    Some((bucket, key.parse().ok()?))
}
