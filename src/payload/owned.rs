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
use crate::durable::Tether;
use crate::error::PayloadFault;
use crate::message::{Claim, Entry};
use crate::queue::AnyQueue;
use std::any::Any;
use std::io;
use std::sync::Arc;
#[cfg(feature = "durable")]
use std::sync::atomic::AtomicBool;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A store, as the clones of a [`Payloads`](super::Payloads) and their leases share it.
pub(super) struct Depot {
    pub(super) store: Box<dyn PayloadStore>,
    pub(super) unfreed: AtomicU64,
    #[cfg(feature = "tokio")]
    pub(super) reads: Arc<super::reads::ReadCache>,
}

impl Depot {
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
pub(super) struct Lease {
    pub(super) depot: Arc<Depot>,
    pub(super) key: PayloadKey,
    /// The payload's length, as the marker's text.
    size: String,
    /// Whether it was made on reopening, when its store may not have been attached yet.
    pub(super) is_inherited: bool,
    /// The journal of its queues, if they are durable, and whether that has recorded it.
    #[cfg(feature = "durable")]
    journal: Option<(Tether, AtomicBool)>,
}

impl Lease {
    #[cfg_attr(not(feature = "durable"), expect(unused_variables))]
    pub(super) fn new(depot: Arc<Depot>, key: PayloadKey, size: usize, queue: &AnyQueue) -> Self {
        Self {
            depot,
            key,
            size: size.to_string(),
            is_inherited: false,
            #[cfg(feature = "durable")]
            journal: queue.tether().map(|tether| (tether, false.into())),
        }
    }

    #[cfg(feature = "durable")]
    pub(super) fn inherited(
        depot: Arc<Depot>,
        key: PayloadKey,
        size: usize,
        tether: &Tether,
    ) -> Self {
        let journal = Some((tether.clone(), true.into()));
        Self { depot, key, size: size.to_string(), is_inherited: true, journal }
    }

    /// Whether a message in `queue` may hold it: no payload is shared across stores.
    #[cfg_attr(not(feature = "durable"), expect(unused_variables))]
    pub(super) fn can_serve(&self, queue: &AnyQueue) -> bool {
        #[cfg(feature = "durable")]
        return self.tether() == queue.tether().as_ref();
        #[cfg(not(feature = "durable"))]
        true
    }

    #[cfg(feature = "durable")]
    fn tether(&self) -> Option<&Tether> {
        self.journal.as_ref().map(|(tether, _)| tether)
    }

    pub(super) fn of(entry: &Entry) -> Option<&Lease> {
        (marker(entry)?.claim()? as &dyn Any).downcast_ref()
    }
}

impl Claim for Lease {
    fn number(&self) -> &str {
        &self.size
    }

    fn marks(&self, name: &str, body: &[u8]) -> bool {
        name == MARKERS[0] && locate(body).is_ok_and(|(_, key)| key == self.key)
    }

    #[cfg(feature = "durable")]
    fn belongs_to(&self, tether: &dyn Any) -> bool {
        self.tether() == tether.downcast_ref()
    }

    #[cfg(feature = "durable")]
    fn note_recorded(&self) {
        self.journal.iter().for_each(|(_, is_recorded)| is_recorded.store(true, Relaxed));
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        #[cfg(feature = "durable")]
        if let Some((tether, is_recorded)) = &self.journal
            && is_recorded.load(Relaxed)
            && !tether.sync()
        {
            return;
        }
        self.depot.discard(&self.key);
    }
}
