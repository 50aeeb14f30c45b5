//! Payloads in this process's memory.

use super::store::{DEFAULT_BUCKET, PayloadKey, PayloadStore};
use bytes::Bytes;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::{fmt, io};

/// A [`PayloadStore`] in memory, which never copies a body. Clones share one store.
#[derive(Clone)]
pub struct MemoryStore {
    bucket: Arc<str>,
    bodies: Arc<Mutex<HashMap<PayloadKey, Bytes>>>,
}

impl MemoryStore {
    /// An empty store.
    pub fn new() -> Self {
        Self { bucket: DEFAULT_BUCKET.into(), bodies: Arc::default() }
    }

    /// Sets the bucket name that pointers use for this store: `inqueue` by default.
    #[must_use]
    pub fn in_bucket(self, bucket: impl AsRef<str>) -> Self {
        Self { bucket: bucket.as_ref().into(), ..self }
    }

    /// The keys of the payloads that it holds, in arbitrary order.
    pub fn keys(&self) -> Vec<PayloadKey> {
        self.bodies.lock().keys().cloned().collect()
    }
}

impl PayloadStore for MemoryStore {
    fn bucket(&self) -> &str {
        &self.bucket
    }

    fn put(&self, key: &PayloadKey, body: Bytes) -> io::Result<()> {
        let _replaced = self.bodies.lock().insert(key.clone(), body);
        Ok(())
    }

    fn get(&self, key: &PayloadKey) -> io::Result<Bytes> {
        self.bodies.lock().get(key).cloned().ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn delete(&self, key: &PayloadKey) -> io::Result<()> {
        let removed = self.bodies.lock().remove(key);
        removed.map(drop).ok_or_else(|| io::ErrorKind::NotFound.into())
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let payloads = self.bodies.lock().len();
        f.debug_struct("MemoryStore")
            .field("bucket", &self.bucket)
            .field("payloads", &payloads)
            .finish()
    }
}
