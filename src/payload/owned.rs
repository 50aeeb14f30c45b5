//! How long a payload lives.
//!
//! A lease is the value of a message's marker attribute. So the engine carries it through
//! retries, dead-letter moves and redrives without knowing it, the copies of a fanned-out message
//! share it, and it is dropped when the last of them has left its queue, in whatever way.
//!
//! A durable queue also drops its messages when it closes, though they are still on the disk. So
//! a lease that has been recorded frees nothing unless the journal is open, and has synced.

use super::pointer::{MARKERS, locate, marker};
use super::store::{PayloadKey, PayloadStore};
#[cfg(feature = "durable")]
use crate::durable::StorageHandle;
use crate::error::PayloadFault;
use crate::message::{PayloadRef, StoredMessage};
use crate::queue::AnyQueue;
use std::any::Any;
use std::io;
use std::sync::Arc;
#[cfg(feature = "durable")]
use std::sync::atomic::AtomicBool;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A store, as the clones of a [`Payloads`](super::Payloads) and their leases share it.
pub(super) struct SharedStore {
    pub(super) store: Box<dyn PayloadStore>,
    pub(super) unfreed: AtomicU64,
    #[cfg(feature = "tokio")]
    pub(super) reads: Arc<super::reads::ReadCache>,
}

impl SharedStore {
    pub(super) fn new(store: impl PayloadStore) -> Arc<Self> {
        Arc::new(Self {
            store: Box::new(store),
            unfreed: 0.into(),
            #[cfg(feature = "tokio")]
            reads: Arc::default(),
        })
    }

    pub(super) fn delete(&self, key: &PayloadKey) -> Result<(), PayloadFault> {
        match self.store.delete(key) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                Err(PayloadFault::Io { action: "delete", key: key.to_string(), cause })
            }
            _ => Ok(()),
        }
    }

    /// Deletes a payload when there is nobody to tell of a failure.
    pub(super) fn discard(&self, key: &PayloadKey) {
        if self.delete(key).is_err() {
            self.unfreed.fetch_add(1, Relaxed);
        }
    }
}

/// Frees a payload when it is dropped.
pub(super) struct OwnedPayload {
    pub(super) shared: Arc<SharedStore>,
    pub(super) key: PayloadKey,
    /// The payload's length, as the marker's text.
    size: String,
    /// Whether it was made on reopening, when its store may not have been attached yet.
    pub(super) is_recovered: bool,
    /// The journal of its queues, if they are durable, and whether that has recorded it.
    #[cfg(feature = "durable")]
    journal: Option<(StorageHandle, AtomicBool)>,
}

impl OwnedPayload {
    #[cfg_attr(not(feature = "durable"), expect(unused_variables))]
    pub(super) fn new(
        shared: Arc<SharedStore>,
        key: PayloadKey,
        size: usize,
        queue: &AnyQueue,
    ) -> Self {
        Self {
            shared,
            key,
            size: size.to_string(),
            is_recovered: false,
            #[cfg(feature = "durable")]
            journal: queue.storage_handle().map(|storage_handle| (storage_handle, false.into())),
        }
    }

    #[cfg(feature = "durable")]
    pub(super) fn recovered(
        shared: Arc<SharedStore>,
        key: PayloadKey,
        size: usize,
        storage_handle: &StorageHandle,
    ) -> Self {
        let journal = Some((storage_handle.clone(), true.into()));
        Self { shared, key, size: size.to_string(), is_recovered: true, journal }
    }

    /// Whether a message in `queue` may hold it: no payload is shared across stores.
    #[cfg_attr(not(feature = "durable"), expect(unused_variables))]
    pub(super) fn is_usable_in(&self, queue: &AnyQueue) -> bool {
        #[cfg(feature = "durable")]
        return self.storage_handle() == queue.storage_handle().as_ref();
        #[cfg(not(feature = "durable"))]
        true
    }

    #[cfg(feature = "durable")]
    fn storage_handle(&self) -> Option<&StorageHandle> {
        self.journal.as_ref().map(|(storage_handle, _)| storage_handle)
    }

    pub(super) fn of(stored: &StoredMessage) -> Option<&OwnedPayload> {
        (marker(stored)?.payload_ref()? as &dyn Any).downcast_ref()
    }
}

impl PayloadRef for OwnedPayload {
    fn number(&self) -> &str {
        &self.size
    }

    fn is_marker_of(&self, name: &str, body: &[u8]) -> bool {
        name == MARKERS[0] && locate(body).is_ok_and(|(_, key)| key == self.key)
    }

    #[cfg(feature = "durable")]
    fn belongs_to(&self, storage_handle: &dyn Any) -> bool {
        self.storage_handle() == storage_handle.downcast_ref()
    }

    #[cfg(feature = "durable")]
    fn mark_recorded(&self) {
        self.journal.iter().for_each(|(_, is_recorded)| is_recorded.store(true, Relaxed));
    }
}

impl Drop for OwnedPayload {
    fn drop(&mut self) {
        #[cfg(feature = "durable")]
        if let Some((storage_handle, is_recorded)) = &self.journal
            && is_recorded.load(Relaxed)
            && !storage_handle.sync()
        {
            return;
        }
        self.shared.discard(&self.key);
    }
}
