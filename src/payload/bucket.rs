//! Payloads in S3 and its kin.

use super::store::{PayloadKey, PayloadStore};
use bytes::Bytes;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use std::sync::{Arc, mpsc};
use std::{fmt, io};
use tokio::runtime::{Builder, Runtime};

/// A [`PayloadStore`] over any store of the [`object_store`] crate: Amazon S3, Google Cloud
/// Storage, Azure Blob Storage and others. It needs the feature `object-store`.
///
/// Requests run on one thread of its own, so it works with or without a runtime around it.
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
    /// Taken only to be shut down.
    runtime: Option<Runtime>,
}

impl BucketStore {
    /// Wraps `store`. Pointers name `bucket`, so that other clients can follow them.
    ///
    /// # Errors
    ///
    /// The system's, if it has no thread to give.
    pub fn new(store: impl ObjectStore, bucket: impl Into<String>) -> io::Result<Self> {
        let mut builder = Builder::new_multi_thread();
        let runtime =
            builder.worker_threads(1).thread_name("inqueue-bucket").enable_all().build()?;
        Ok(Self { bucket: bucket.into(), store: Arc::new(store), runtime: Some(runtime) })
    }

    /// Waits on a channel, since `block_on` would panic on another runtime's thread.
    fn request<T: Send + 'static, F>(
        &self,
        key: &PayloadKey,
        request: impl FnOnce(Arc<dyn ObjectStore>, Path) -> F,
    ) -> io::Result<T>
    where
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        let path = Path::parse(key.as_str()).map_err(io::Error::other)?;
        let request = request(self.store.clone(), path);
        let (reply, answer) = mpsc::sync_channel(1);
        if let Some(runtime) = &self.runtime {
            runtime.spawn(async move { reply.send(request.await).is_ok() });
        }
        Ok(answer.recv().map_err(|_| io::Error::other("the object store panicked"))??)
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

impl Drop for BucketStore {
    /// Dropping a runtime in the usual way panics in async code.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl fmt::Debug for BucketStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BucketStore").field("bucket", &self.bucket).finish_non_exhaustive()
    }
}
