//! The payloads that a durable broker had when it was opened.
//!
//! Its messages get their references back as they are read, before any store can be attached. Such
//! a reference therefore goes through a [`RecoveredBucket`], which forwards to the stores that are
//! attached later under that bucket name.
//!
//! The broker's [payload table](super::owner) also lists payloads that no message refers to: those
//! of a send or a delete that a crash interrupted, and those whose messages were removed while their
//! store was not attached. Attaching the store frees them.

use super::owned::{OwnedPayload, SharedStore, Source};
use super::owner::{Owner, parse_entry_key};
use super::pointer::Pointer;
use super::store::PayloadKey;
use crate::durable::{StorageHandle, Table};
use crate::message::{PayloadRef, StoredMessage};
use crate::util::cleanup;
use bytes::Bytes;
use parking_lot::{Mutex, Once};
use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Weak};

/// An open broker's recovered payloads, by bucket name.
#[derive(Default)]
struct RecoveredBuckets {
    by_name: Mutex<HashMap<Box<str>, Arc<RecoveredBucket>>>,
    /// The table is read when the first store is attached. No payload can be written before that,
    /// so the entry of a send that is in progress is never mistaken for one that a crash left.
    read_table: Once,
}

#[derive(Default)]
pub(super) struct RecoveredBucket {
    name: Box<str>,
    state: Mutex<BucketState>,
}

#[derive(Default)]
struct BucketState {
    /// The attached stores. Several can have the same bucket name, but no key is in two of them.
    stores: Vec<Arc<SharedStore>>,
    /// A payload stays listed after its last reference is dropped, because it may be in a store
    /// that has not been attached yet.
    payloads: HashMap<PayloadKey, RecoveredPayload>,
}

#[derive(Default)]
struct RecoveredPayload {
    reference: Weak<OwnedPayload>,
    /// The location of the store that it was written to, or empty if that is not known.
    location: Vec<u8>,
    /// Whether its message was lost to damage, so that it must not be freed.
    is_kept: bool,
}

/// The reference of a stored message whose key is invalid. It never touches a store.
struct InvalidRef {
    bucket: Box<str>,
    key: Box<str>,
}

impl PayloadRef for InvalidRef {
    fn bucket(&self) -> &str {
        &self.bucket
    }

    fn key(&self) -> &str {
        &self.key
    }
}

/// Returns the reference for a stored message of a broker that is being opened. Messages with the
/// same bucket and key share one. It may be dropped and restored again during the opening.
pub(crate) fn restore(bucket: &str, key: &str, storage: &StorageHandle) -> Arc<dyn PayloadRef> {
    let recovered = storage.with_extension(|buckets: &RecoveredBuckets| buckets.get(bucket));
    let (Some(recovered), Ok(key)) = (recovered, key.parse::<PayloadKey>()) else {
        return Arc::new(InvalidRef { bucket: bucket.into(), key: key.into() });
    };
    let mut state = recovered.state.lock();
    let listed = &mut state.payloads.entry(key.clone()).or_default().reference;
    listed.upgrade().unwrap_or_else(|| {
        let owner = Owner::Durable(storage.clone());
        let payload = OwnedPayload::new(Source::Recovered(recovered.clone()), key, owner);
        *listed = Arc::downgrade(&payload);
        payload
    })
}

/// Returns the bucket and the key that a message's body points at.
pub(crate) fn name_in(stored: &StoredMessage) -> Option<(String, String)> {
    Pointer::of(stored).ok()?.map(|pointer| (pointer.bucket, pointer.key.as_str().into()))
}

/// Lets the broker read and free its recovered payloads in `shared`, and frees those that no
/// message refers to.
pub(super) fn attach_store(storage: &StorageHandle, shared: &Arc<SharedStore>) {
    let recovered = storage.with_extension(|buckets: &RecoveredBuckets| {
        buckets.read_table.call_once(|| buckets.add_entries(storage));
        buckets.find(shared.store.bucket())
    });
    let Some(Some(recovered)) = recovered else { return };
    let owner = Owner::Durable(storage.clone());
    cleanup::inline(|| {
        let mut state = recovered.state.lock();
        if state.stores.iter().any(|known| Arc::ptr_eq(known, shared)) {
            return;
        }
        state.stores.push(shared.clone());
        for (key, payload) in &state.payloads {
            if payload.reference.strong_count() == 0 && !payload.is_kept {
                shared.schedule_free_from(&payload.location, key, &owner);
            }
        }
    });
}

/// Removes the payloads that no message refers to from the table of a broker that is being
/// salvaged, and returns their keys. Any of them may be the only copy of a lost message's body.
pub(crate) fn keep_unreferenced(storage: &StorageHandle) -> Vec<PayloadKey> {
    let keep = |buckets: &RecoveredBuckets, entry: &[u8]| {
        let (bucket, key) = parse_entry_key(entry)?;
        let bucket = buckets.get(bucket);
        let state = bucket.state.lock();
        state.payloads.get(&key).is_none_or(|it| it.reference.strong_count() == 0).then(|| {
            storage.remove(Table::Payloads, entry);
            key
        })
    };
    let entries = storage.entries(Table::Payloads).into_iter();
    entries.filter_map(|(entry, _)| storage.with_extension(|it| keep(it, &entry))?).collect()
}

impl RecoveredBuckets {
    fn add_entries(&self, storage: &StorageHandle) {
        for (entry, location) in storage.entries(Table::Payloads) {
            if let Some((bucket, key)) = parse_entry_key(&entry) {
                self.get(bucket).state.lock().payloads.entry(key).or_default().location = location;
            }
        }
    }

    fn get(&self, name: &str) -> Arc<RecoveredBucket> {
        let new = || Arc::new(RecoveredBucket { name: name.into(), state: Mutex::default() });
        self.by_name.lock().entry(name.into()).or_insert_with(new).clone()
    }

    fn find(&self, name: &str) -> Option<Arc<RecoveredBucket>> {
        self.by_name.lock().get(name).cloned()
    }
}

impl RecoveredBucket {
    pub(super) fn name(&self) -> &str {
        &self.name
    }

    /// Reads a payload from whichever attached store has it. Returns `None` if none is attached.
    pub(super) fn read(&self, key: &PayloadKey) -> Option<io::Result<Bytes>> {
        let stores = self.state.lock().stores.clone();
        let mut result = None;
        for shared in stores {
            match result.insert(shared.store.get(key)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                _ => break,
            }
        }
        result
    }

    /// Stops [`attach_store`] from freeing a payload.
    pub(super) fn keep(&self, key: &PayloadKey) {
        self.state.lock().payloads.entry(key.clone()).or_default().is_kept = true;
    }

    /// Frees a payload in the stores that are attached now. [`attach_store`] frees it in later ones.
    pub(super) fn schedule_free(&self, key: &PayloadKey, owner: &Owner) {
        let state = self.state.lock();
        let location = state.payloads.get(key).map_or(&[][..], |payload| &payload.location);
        for shared in &state.stores {
            shared.schedule_free_from(location, key, owner);
        }
    }
}
