//! Payloads in S3 and other object stores.

use super::store::{PayloadKey, PayloadStore};
use crate::util::background::BackgroundRuntime;
use bytes::Bytes;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use std::sync::Arc;
use std::{fmt, io};

/// Separate from the remote queues' runtime, so that a large upload cannot delay a heartbeat.
static RUNTIME: BackgroundRuntime = BackgroundRuntime::new("inqueue-bucket");

/// A [`PayloadStore`] over any store of the [`object_store`] crate: Amazon S3, Google Cloud
/// Storage, Azure Blob Storage and others. It needs the feature `object-store`.
///
/// Requests run on one background thread, which all bucket stores share and which lasts as long as
/// the process. So it works both inside and outside a runtime.
///
/// ```
/// use inqueue::{BucketStore, Payloads};
///
/// // With the feature `aws` of `object_store`, this would be an `AmazonS3`.
/// let bucket = object_store::memory::InMemory::new();
/// let payloads = Payloads::new(BucketStore::new(bucket, "my-payloads")?);
/// # std::io::Result::Ok(())
/// ```
pub struct BucketStore {
    bucket: String,
    store: Arc<dyn ObjectStore>,
}

impl BucketStore {
    /// Wraps `store`. Pointers name `bucket`, so that other clients can find the payloads.
    ///
    /// # Errors
    ///
    /// Fails if the background thread cannot be started.
    pub fn new(store: impl ObjectStore, bucket: impl Into<String>) -> io::Result<Self> {
        RUNTIME.handle()?;
        Ok(Self { bucket: bucket.into(), store: Arc::new(store) })
    }

    fn request<T: Send + 'static, F>(
        &self,
        key: &PayloadKey,
        request: impl FnOnce(Arc<dyn ObjectStore>, Path) -> F,
    ) -> io::Result<T>
    where
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        let path = Path::parse(key.as_str()).map_err(io::Error::other)?;
        let result = RUNTIME.run(request(self.store.clone(), path))?;
        Ok(result.map_err(|_| io::Error::other("the object store panicked"))??)
    }
}

impl PayloadStore for BucketStore {
    fn bucket(&self) -> &str {
        &self.bucket
    }

    fn put(&self, key: &PayloadKey, body: Bytes) -> io::Result<()> {
        self.request(
            key,
            |store, path| async move { store.put(&path, body.into()).await.map(drop) },
        )
    }

    fn get(&self, key: &PayloadKey) -> io::Result<Bytes> {
        self.request(key, |store, path| async move { store.get(&path).await?.bytes().await })
    }

    fn delete(&self, key: &PayloadKey) -> io::Result<()> {
        self.request(key, |store, path| async move { store.delete(&path).await })
    }
}

impl fmt::Debug for BucketStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BucketStore").field("bucket", &self.bucket).finish_non_exhaustive()
    }
}
