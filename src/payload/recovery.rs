//! The payloads of a durable broker that has been reopened.
//!
//! Its messages get their leases back as they are read, before any can leave. No store has been
//! attached by then, so the leases are on a stand-in for each bucket, which passes their calls on
//! once one is.

use super::owned::{OwnedPayload, SharedStore};
use super::pointer::{MARKERS, Pointer};
use super::store::{PayloadKey, PayloadStore};
use crate::durable::StorageHandle;
use crate::message::StoredMessage;
use crate::queue::AnyQueue;
use bytes::Bytes;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::io;
use std::sync::Arc;

/// What an open store keeps: the stand-ins, by bucket.
type RecoveredBuckets = Mutex<HashMap<String, RecoveredBucket>>;

#[derive(Clone)]
struct RecoveredBucket {
    bucket: Arc<str>,
    attached: Arc<Mutex<AttachedStores>>,
}

#[derive(Default)]
struct AttachedStores {
    /// The attached stores with the bucket's name. No key is in two of them.
    stores: Vec<Arc<SharedStore>>,
    /// The payloads whose messages have left. Any may be in a store that is yet to be attached.
    pending_deletes: Vec<PayloadKey>,
}

/// Gives each message that a store reads back its lease, if it had one.
pub(crate) fn payload_ref_restorer() -> impl FnMut(&mut StoredMessage, &StorageHandle) {
    let mut payloads = HashMap::new();
    move |stored, storage_handle| {
        if let Some(marker) = stored.metadata.attribute(MARKERS[0])
            && marker.payload_ref().is_some()
            && let Ok(Some(Pointer { bucket, key, size })) = Pointer::of(stored)
            && let Some(recovered) =
                storage_handle.with_attachment(|buckets| RecoveredBucket::of(buckets, &bucket))
        {
            let payload = payloads.entry((bucket, key)).or_insert_with_key(|(_, key)| {
                Arc::new(OwnedPayload::recovered(
                    SharedStore::new(recovered),
                    key.clone(),
                    size,
                    storage_handle,
                ))
            });
            let marker = marker.with_payload_ref(payload.clone());
            stored.metadata.set_attribute(MARKERS[0], marker);
        }
    }
}

/// Makes `shared` the store of the payloads in its bucket that the queue's broker read back.
pub(super) fn attach_store(queue: &AnyQueue, shared: &Arc<SharedStore>) {
    let bucket = shared.store.bucket();
    let find = |buckets: &RecoveredBuckets| buckets.lock().get(bucket).cloned();
    let Some(recovered) =
        queue.storage_handle().and_then(|storage_handle| storage_handle.with_attachment(find)?)
    else {
        return;
    };
    let mut attached = recovered.attached.lock();
    if attached.stores.iter().any(|known| Arc::ptr_eq(known, shared)) {
        return;
    }
    attached.stores.push(shared.clone());
    let pending_deletes = attached.pending_deletes.clone();
    drop(attached);
    pending_deletes.iter().for_each(|key| shared.discard(key));
}

impl RecoveredBucket {
    fn of(buckets: &RecoveredBuckets, bucket: &str) -> Self {
        let new = || Self { bucket: bucket.into(), attached: Arc::default() };
        buckets.lock().entry(bucket.into()).or_insert_with(new).clone()
    }
}

impl PayloadStore for RecoveredBucket {
    fn bucket(&self) -> &str {
        &self.bucket
    }

    fn put(&self, _: &PayloadKey, _: Bytes) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn get(&self, key: &PayloadKey) -> io::Result<Bytes> {
        let stores = self.attached.lock().stores.clone();
        if stores.is_empty() {
            let problem = "no store has been attached since the broker was opened";
            return Err(io::Error::other(problem));
        }
        let is_elsewhere = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
        let mut answers = stores.iter().map(|shared| shared.store.get(key));
        let answer = answers.find(|answer| !answer.as_ref().is_err_and(is_elsewhere));
        answer.unwrap_or_else(|| Err(io::ErrorKind::NotFound.into()))
    }

    fn delete(&self, key: &PayloadKey) -> io::Result<()> {
        let mut attached = self.attached.lock();
        let stores = attached.stores.clone();
        attached.pending_deletes.push(key.clone());
        drop(attached);
        stores.iter().for_each(|shared| shared.discard(key));
        Ok(())
    }
}
