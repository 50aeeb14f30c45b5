//! The lifetime of a payload.
//!
//! A pointer message has a reference to its payload in its metadata. The reference travels with the
//! message through retries, dead-lettering and redrives, and the copies of a fanned-out message
//! share it. Dropping the last reference frees the payload.
//!
//! A durable broker also drops its messages when it closes, although they are still on disk. Its
//! payloads are therefore deleted only after a successful sync, which shows that the broker is
//! still open and that the message's removal will survive a crash.

use super::owner::Owner;
use super::pointer;
#[cfg(feature = "durable")]
use super::recovery::RecoveredBucket;
use super::store::{PayloadKey, PayloadStore};
use crate::error::PayloadFault;
use crate::message::{PayloadRef, PointerRegistration, StorageId};
use crate::util::cleanup::{Cleanup, CleanupQueue};
use bytes::Bytes;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

/// A store, shared by the clones of a [`Payloads`](super::Payloads) and by its payloads.
pub(super) struct SharedStore {
    pub(super) store: Box<dyn PayloadStore>,
    pub(super) unfreed: AtomicU64,
    /// Each store has its own, so that a slow store does not delay another's deletes.
    pub(super) frees: Arc<CleanupQueue>,
    #[cfg(feature = "tokio")]
    pub(super) reads: Arc<super::reads::ReadCache>,
}

impl SharedStore {
    pub(super) fn new(store: impl PayloadStore) -> Arc<Self> {
        Arc::new(Self {
            store: Box::new(store),
            unfreed: 0.into(),
            frees: CleanupQueue::new("inqueue-free"),
            #[cfg(feature = "tokio")]
            reads: Arc::default(),
        })
    }

    /// Deletes a payload. Returns `false` if the store reports that it has no such payload.
    pub(super) fn delete(&self, key: &PayloadKey) -> Result<bool, PayloadFault> {
        match self.store.delete(key) {
            Ok(()) => Ok(true),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(false),
            Err(cause) => Err(PayloadFault::Io { action: "delete", key: key.to_string(), cause }),
        }
    }

    /// Schedules the deletion of a payload that was written to this store, and that no message
    /// refers to.
    pub(super) fn schedule_free(self: &Arc<Self>, key: &PayloadKey, owner: &Owner) {
        self.schedule_free_from(self.store.location(), key, owner);
    }

    /// Like [`schedule_free`](Self::schedule_free), for a payload that was written to `location`.
    /// It may be in this store even if the locations differ, because a directory can be moved.
    pub(super) fn schedule_free_from(
        self: &Arc<Self>,
        location: &[u8],
        key: &PayloadKey,
        owner: &Owner,
    ) {
        if owner.is_open() {
            let (shared, key, owner) = (self.clone(), key.clone(), owner.clone());
            let was_written_here = location == self.store.location();
            self.frees.schedule(Box::new(Free { shared, key, owner, was_written_here }));
        }
    }
}

struct Free {
    shared: Arc<SharedStore>,
    key: PayloadKey,
    owner: Owner,
    was_written_here: bool,
}

impl Cleanup for Free {
    fn prepare(&self) -> bool {
        self.owner.sync()
    }

    fn run(&self) {
        let Self { shared, key, owner, was_written_here } = self;
        match catch_unwind(AssertUnwindSafe(|| shared.delete(key))) {
            // The payload may be in another store with this bucket name, so its entry stays.
            Ok(Ok(false)) if !was_written_here => {}
            Ok(Ok(_)) => owner.remove_entry(shared.store.bucket(), key),
            // There is no caller to report this to. The entry stays, for the next opening to retry.
            _ => _ = shared.unfreed.fetch_add(1, Relaxed),
        }
    }
}

/// The implementation of [`PayloadRef`]. It frees the payload when it is dropped.
pub(super) struct OwnedPayload {
    pub(super) source: Source,
    pub(super) key: PayloadKey,
    owner: Owner,
    registration: PointerRegistration,
    /// Whether it must not be freed after all.
    is_kept: AtomicBool,
}

/// Where a payload is stored.
pub(super) enum Source {
    /// This process wrote it to this store.
    Written(Arc<SharedStore>),
    /// A durable broker had it when it was opened, so only the name of its bucket is known.
    #[cfg(feature = "durable")]
    Recovered(Arc<RecoveredBucket>),
}

impl Source {
    fn bucket(&self) -> &str {
        match self {
            Self::Written(shared) => shared.store.bucket(),
            #[cfg(feature = "durable")]
            Self::Recovered(bucket) => bucket.name(),
        }
    }
}

impl OwnedPayload {
    pub(super) fn new(source: Source, key: PayloadKey, owner: Owner) -> Arc<Self> {
        let pointer = pointer::text(source.bucket(), &key);
        Arc::new_cyclic(|this: &Weak<Self>| {
            let registration = PointerRegistration::new(pointer, this.clone());
            Self { source, key, owner, registration, is_kept: AtomicBool::new(false) }
        })
    }

    /// The body of a message that points at this payload.
    pub(super) fn pointer(&self) -> Bytes {
        self.registration.pointer().clone()
    }
}

impl PayloadRef for OwnedPayload {
    fn bucket(&self) -> &str {
        self.source.bucket()
    }

    fn key(&self) -> &str {
        self.key.as_str()
    }

    fn read(&self) -> Option<io::Result<Bytes>> {
        match &self.source {
            Source::Written(shared) => Some(shared.store.get(&self.key)),
            #[cfg(feature = "durable")]
            Source::Recovered(bucket) => bucket.read(&self.key),
        }
    }

    fn owner(&self) -> Option<StorageId> {
        self.owner.id()
    }

    #[cfg(feature = "durable")]
    fn keep(&self) {
        self.is_kept.store(true, Relaxed);
        if let Source::Recovered(bucket) = &self.source {
            bucket.keep(&self.key);
        }
        self.owner.remove_entry(self.bucket(), &self.key);
    }
}

impl Drop for OwnedPayload {
    fn drop(&mut self) {
        match &self.source {
            _ if self.is_kept.load(Relaxed) => {}
            Source::Written(shared) => shared.schedule_free(&self.key, &self.owner),
            #[cfg(feature = "durable")]
            Source::Recovered(bucket) => bucket.schedule_free(&self.key, &self.owner),
        }
    }
}
