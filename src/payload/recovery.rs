//! The payloads of a durable broker that has been reopened.
//!
//! Its messages get their leases back as they are read, before any can leave. No store has been
//! attached by then, so the leases are on a stand-in for each bucket, which passes their calls on
//! once one is.

use super::owned::{Depot, Lease};
use super::pointer::{MARKERS, Pointer};
use super::store::{PayloadKey, PayloadStore};
use crate::durable::Tether;
use crate::message::Entry;
use crate::queue::AnyQueue;
use bytes::Bytes;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::io;
use std::sync::Arc;

/// What an open store keeps: the stand-ins, by bucket.
type Estate = Mutex<HashMap<String, StandIn>>;

#[derive(Clone)]
struct StandIn {
    bucket: Arc<str>,
    heirs: Arc<Mutex<Heirs>>,
}

#[derive(Default)]
struct Heirs {
    /// The attached stores with the bucket's name. No key is in two of them.
    depots: Vec<Arc<Depot>>,
    /// The payloads whose messages have left. Any may be in a store that is yet to be attached.
    left: Vec<PayloadKey>,
}

/// Gives each message that a store reads back its lease, if it had one.
pub(crate) fn reviver() -> impl FnMut(&mut Entry, &Tether) {
    let mut leases = HashMap::new();
    move |entry, tether| {
        if let Some(marker) = entry.extras.attribute(MARKERS[0])
            && marker.claim().is_some()
            && let Ok(Some(Pointer { bucket, key, size })) = Pointer::of(entry)
            && let Some(stand_in) = tether.with_attachment(|estate| StandIn::of(estate, &bucket))
        {
            let lease = leases.entry((bucket, key)).or_insert_with_key(|(_, key)| {
                Arc::new(Lease::inherited(Depot::new(stand_in), key.clone(), size, tether))
            });
            let marker = marker.reclaimed(lease.clone());
            entry.extras.set_attribute(MARKERS[0], marker);
        }
    }
}

/// Makes `depot` the store of the payloads in its bucket that the queue's broker read back.
pub(super) fn claim(queue: &AnyQueue, depot: &Arc<Depot>) {
    let bucket = depot.store.bucket();
    let find = |estate: &Estate| estate.lock().get(bucket).cloned();
    let Some(stand_in) = queue.tether().and_then(|tether| tether.with_attachment(find)?) else {
        return;
    };
    let mut heirs = stand_in.heirs.lock();
    if heirs.depots.iter().any(|known| Arc::ptr_eq(known, depot)) {
        return;
    }
    heirs.depots.push(depot.clone());
    let left = heirs.left.clone();
    drop(heirs);
    left.iter().for_each(|key| depot.discard(key));
}

impl StandIn {
    fn of(estate: &Estate, bucket: &str) -> Self {
        let new = || Self { bucket: bucket.into(), heirs: Arc::default() };
        estate.lock().entry(bucket.into()).or_insert_with(new).clone()
    }
}

impl PayloadStore for StandIn {
    fn bucket(&self) -> &str {
        &self.bucket
    }

    fn put(&self, _: &PayloadKey, _: Bytes) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn get(&self, key: &PayloadKey) -> io::Result<Bytes> {
        let depots = self.heirs.lock().depots.clone();
        if depots.is_empty() {
            let problem = "no store has been attached since the broker was opened";
            return Err(io::Error::other(problem));
        }
        let is_elsewhere = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
        let mut answers = depots.iter().map(|depot| depot.store.get(key));
        let answer = answers.find(|answer| !answer.as_ref().is_err_and(is_elsewhere));
        answer.unwrap_or_else(|| Err(io::ErrorKind::NotFound.into()))
    }

    fn delete(&self, key: &PayloadKey) -> io::Result<()> {
        let mut heirs = self.heirs.lock();
        let depots = heirs.depots.clone();
        heirs.left.push(key.clone());
        drop(heirs);
        depots.iter().for_each(|depot| depot.discard(key));
        Ok(())
    }
}
