//! A message's reference to the large payload that its body points at.

use bytes::Bytes;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::{fmt, io, ptr};

/// The attribute that marks a body as a pointer. Its value is the payload's size.
pub(crate) const PAYLOAD_MARKER: &str = "ExtendedPayloadSize";

/// A reference to a payload that this process must free. All copies of a message share it.
///
/// Dropping the last one frees the payload: on a background thread, or at the end of the enclosing
/// [`cleanup::inline`](crate::util::cleanup::inline) call. If the payload belongs to a durable
/// broker that has closed or failed, it is kept.
pub(crate) trait PayloadRef: Send + Sync {
    fn bucket(&self) -> &str;

    fn key(&self) -> &str;

    /// Reads the payload. Returns `None` if no store has been attached for its bucket.
    fn read(&self) -> Option<io::Result<Bytes>> {
        None
    }

    /// The durable broker whose messages own the payload, or `None` for queues in memory.
    ///
    /// A reopened broker counts only its own messages' references, so no other durable broker may
    /// store this one.
    fn owner(&self) -> Option<StorageId> {
        None
    }

    /// Leaves the payload in its store when the last reference is dropped, because its message was
    /// lost to damage and never handled.
    #[cfg(feature = "durable")]
    fn keep(&self) {}
}

impl fmt::Debug for dyn PayloadRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PayloadRef").field(&self.bucket()).field(&self.key()).finish()
    }
}

/// Identifies one opening of a durable broker.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct StorageId(pub(crate) usize);

/// The live references, by the text of their pointers.
static BY_POINTER: Mutex<BTreeMap<Bytes, Weak<dyn PayloadRef>>> = Mutex::new(BTreeMap::new());

/// Lists a reference under its pointer's text until this is dropped.
///
/// A user can rebuild a pointer message from a delivery's body and attributes, and then delete the
/// original. The copy must find the reference, or its payload would be freed.
pub(crate) struct PointerRegistration {
    pointer: Bytes,
    payload: Weak<dyn PayloadRef>,
}

impl PointerRegistration {
    pub(crate) fn new(pointer: Bytes, payload: Weak<dyn PayloadRef>) -> Self {
        BY_POINTER.lock().insert(pointer.clone(), payload.clone());
        Self { pointer, payload }
    }

    pub(crate) fn pointer(&self) -> &Bytes {
        &self.pointer
    }

    /// Returns the live reference whose pointer is `body`, if there is one.
    pub(crate) fn find(body: &[u8]) -> Option<Arc<dyn PayloadRef>> {
        BY_POINTER.lock().get(body.trim_ascii())?.upgrade()
    }
}

impl Drop for PointerRegistration {
    fn drop(&mut self) {
        let mut by_pointer = BY_POINTER.lock();
        // A later opening of the same broker may have replaced the entry.
        let is_ours = |listed: &Weak<_>| ptr::addr_eq(listed.as_ptr(), self.payload.as_ptr());
        if by_pointer.get(&self.pointer).is_some_and(is_ours) {
            by_pointer.remove(&self.pointer);
        }
    }
}
