//! How long a payload lives.
//!
//! A lease is the value of a message's marker attribute. So the engine carries it through
//! retries, dead-letter moves and redrives without knowing it, the copies of a fanned-out message
//! share it, and it is dropped when the last of them has left its queue, in whatever way.

use super::pointer::marker;
use super::store::{PayloadKey, PayloadStore};
use crate::message::{Claim, Entry};
use crate::payload_fault::PayloadFault;
use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fmt, io};

/// A store, as the clones of a [`Payloads`](super::Payloads) and their leases share it.
pub(super) struct Depot {
    pub(super) store: Box<dyn PayloadStore>,
    pub(super) unfreed: AtomicU64,
}

impl Depot {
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
    pub(super) size: String,
}

impl Lease {
    pub(super) fn of(entry: &Entry) -> Option<&Lease> {
        (marker(entry)?.claim()? as &dyn Any).downcast_ref()
    }
}

impl Claim for Lease {
    fn number(&self) -> &str {
        &self.size
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.depot.discard(&self.key);
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.size.fmt(f)
    }
}
