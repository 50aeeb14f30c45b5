//! Brokers that keep their queues on disk.

use super::journal::{Folder, Loss, Mode};
#[cfg(feature = "encryption")]
use super::journal::{KeyProvider, Provider};
use super::restore::{Restored, restore};
use crate::broker::{Broker, BrokerBuilder};
use crate::config::limits::out_of_range;
use crate::error::{Quantity, Result, StoreError};
use crate::payload;
#[cfg(feature = "tokio")]
use crate::util::runtime::unblock;
use std::path::Path;
use std::sync::Arc;

const MIN_SEGMENT_SIZE: u64 = 1024;

/// What a [salvage](BrokerBuilder::salvage) recovered, and what it could not.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Salvage {
    /// How many messages the store now holds.
    pub messages: usize,
    /// What could not be read. The messages sent there are lost, and those deleted there are back.
    pub losses: Vec<Loss>,
    /// The queues whose names and settings were lost, by the names that they now have.
    pub renamed: Vec<String>,
}

/// # Keeping queues on disk
///
/// These need the feature `durable`. The settings have no effect on [`build`](Self::build).
impl BrokerBuilder {
    /// Whether a send waits until its message is on the disk, as it does by default.
    ///
    /// If not, it has the terms of every other change: it survives the process being killed, and
    /// reaches the disk within 50 ms. A power cut can then lose the latest sends.
    pub fn sync_sends(mut self, sync: bool) -> Self {
        self.store.syncs_sends = sync;
        self
    }

    /// The size at which a new file is started: at least 1 KiB, and 16 MiB by default. A store
    /// takes up to two such files more than three times its live data.
    pub fn segment_size(mut self, bytes: u64) -> Self {
        self.store.segment_size = bytes;
        self
    }

    /// Encrypts a new store under `key`, or opens one that is. It needs the feature `encryption`.
    ///
    /// ```
    /// use inqueue::{Broker, EncryptionKey};
    ///
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let secret = [7; 32];
    /// let broker = Broker::builder().encryption(EncryptionKey::new(secret)).open(&dir)?;
    /// broker.queue("payments").build()?.send("card 4242")?;
    /// # inqueue::Result::<()>::Ok(())
    /// ```
    #[cfg(feature = "encryption")]
    pub fn encryption(mut self, key: impl KeyProvider) -> Self {
        self.store.provider = Some(Provider(Arc::new(key)));
        self
    }

    /// Opens the store in `dir`, on the terms of [`Broker::open`].
    pub fn open(self, dir: impl AsRef<Path>) -> Result<Broker> {
        let dir = dir.as_ref();
        self.check_segment_size()?;
        start(self.restore(Folder::lock(dir)?, Mode::Refuse)?, dir)
    }

    /// [`open`](Self::open), on one of the runtime's blocking threads. It needs the feature
    /// `tokio`. If the future is dropped, the store is opened and closed again.
    #[cfg(feature = "tokio")]
    pub async fn open_async(self, dir: impl AsRef<Path>) -> Result<Broker> {
        let dir = dir.as_ref().to_owned();
        unblock(move || self.open(dir)).await
    }

    /// Rewrites a damaged store with all that can still be read, so that it opens again.
    ///
    /// Damaged segments are kept beside it, with `.damaged` added to their names.
    ///
    /// # Errors
    ///
    /// Those of [`Broker::open`], but for damage. An encrypted store is beyond saving if both
    /// copies of its manifest are lost, since they hold its data key.
    pub fn salvage(self, dir: impl AsRef<Path>) -> Result<Salvage> {
        self.check_segment_size()?;
        self.salvage_in(Folder::lock_existing(dir.as_ref())?)
    }

    pub(crate) fn salvage_in(self, folder: Folder) -> Result<Salvage> {
        let Restored { registry, storage, losses, orphans } =
            self.restore(folder, Mode::Salvage)?;
        storage.rewrite()?;
        let broker = Broker { registry };
        let stats = broker.list("").into_iter().filter_map(|name| Some(broker.get(name)?.stats()));
        let messages = stats.map(|stats| stats.total()).sum();
        broker.close().map(|()| Salvage { messages, losses, renamed: orphans })
    }

    pub(crate) fn restore(self, folder: Folder, mode: Mode) -> Result<Restored> {
        restore(
            folder,
            mode,
            &self.store,
            self.clock,
            self.faults,
            payload::recovery::restore_from_body,
        )
    }

    fn check_segment_size(&self) -> Result<()> {
        match self.store.segment_size {
            MIN_SEGMENT_SIZE.. => Ok(()),
            size => {
                let allowed = format_args!("at least {MIN_SEGMENT_SIZE}");
                Err(out_of_range(Quantity::SegmentSize, size, allowed))
            }
        }
    }
}

pub(crate) fn start(Restored { registry, storage, .. }: Restored, dir: &Path) -> Result<Broker> {
    // A program that soon ends would cut the thread short, and leave one more partial copy each time.
    storage.tend()?;
    storage.start_threads().map_err(|cause| StoreError::Io {
        action: "start a thread for",
        path: dir.into(),
        cause: Arc::new(cause),
    })?;
    Ok(Broker { registry })
}

/// # Keeping queues on disk
///
/// These need the feature `durable`.
impl Broker {
    /// A broker that keeps its queues in `dir`, which is created if need be. They are all there
    /// again when it is next opened, even after a crash.
    ///
    /// A send returns once its message is on the disk. Any other change survives the process
    /// being killed, and reaches the disk within 50 ms. The first declaration of a queue that
    /// names a setting replaces its stored settings, defaults included.
    ///
    /// Opening removes no message. A queue's retention applies again from its first send, receive
    /// or declaration that names a setting.
    ///
    /// The directory is in use until [`close`](Self::close), or until the broker and all its
    /// queues have been dropped.
    ///
    /// ```
    /// use inqueue::Broker;
    ///
    /// # let dir = tempfile::tempdir().unwrap();
    /// Broker::open(&dir)?.queue("jobs").build()?.send("resize cat.png")?;
    ///
    /// let jobs = Broker::open(&dir)?.queue("jobs").build()?;
    /// assert_eq!(jobs.receive()?.unwrap().text()?, "resize cat.png");
    /// # inqueue::Result::<()>::Ok(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Store`](crate::Error::Store) if the store is already open, damaged, encrypted or
    /// from a later release, if the directory holds something else, or if the disk fails.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        Self::builder().open(dir)
    }

    /// [`open`](Self::open), without blocking. It needs the feature `tokio`.
    #[cfg(feature = "tokio")]
    pub async fn open_async(dir: impl AsRef<Path>) -> Result<Self> {
        Self::builder().open_async(dir).await
    }

    /// [`close`](Self::close), without blocking. It needs the feature `tokio`. Once polled, it
    /// closes the broker even if the future is dropped.
    #[cfg(feature = "tokio")]
    pub async fn close_async(&self) -> Result<()> {
        let broker = self.clone();
        unblock(move || broker.close()).await
    }

    /// [Salvages](BrokerBuilder::salvage) a store that is not encrypted.
    pub fn salvage(dir: impl AsRef<Path>) -> Result<Salvage> {
        Self::builder().salvage(dir)
    }

    /// Makes `key` the one that opens the store, in place of the old. No message is rewritten,
    /// and after a crash exactly one of the two works. It needs the feature `encryption`.
    ///
    /// # Errors
    ///
    /// [`StoreError::KeyRefused`] if the provider fails, which leaves the old key in force, and
    /// [`StoreError::NotEncrypted`] if there is no key to replace.
    #[cfg(feature = "encryption")]
    pub fn rotate_key(&self, key: impl KeyProvider) -> Result<()> {
        let in_memory = || StoreError::NotEncrypted { dir: "memory".into() };
        let storage = self.registry.storage.as_ref().ok_or_else(in_memory)?;
        storage.report(storage.journal().rotate_key(&Provider(Arc::new(key))))
    }

    /// [`rotate_key`](Self::rotate_key), without blocking. It needs the feature `tokio` as well.
    /// Once polled, it goes ahead even if the future is dropped.
    #[cfg(all(feature = "encryption", feature = "tokio"))]
    pub async fn rotate_key_async(&self, key: impl KeyProvider) -> Result<()> {
        let broker = self.clone();
        unblock(move || broker.rotate_key(key)).await
    }
}
