//! Brokers that keep their queues on disk.

#[cfg(feature = "encryption")]
use super::cipher::{KeyProvider, Provider};
use super::compaction::Trigger;
use super::disk::Directory;
use super::file_system::{Access, lock};
use super::handle::StorageHandle;
use super::log::{Loss, segment_named};
use super::open::{Damage, Opened, Opener};
use super::restore::{NUMBERS_SKIPPED, NUMBERS_SKIPPED_BY_SALVAGE, restore};
use super::store::Store;
use crate::broker::{Broker, BrokerBuilder};
use crate::config::limits::out_of_range;
use crate::error::{Quantity, Result, StoreError};
use crate::payload::PayloadKey;
use crate::payload::recovery::keep_unreferenced;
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
    /// What could not be read. Messages whose sends were recorded there are lost, and messages
    /// whose deletes were recorded there are in their queues again.
    pub losses: Vec<Loss>,
    /// The queues whose names and settings were lost, by the names that they now have.
    pub renamed: Vec<String>,
    /// The large payloads that no message refers to any more. They may be the bodies of lost
    /// messages, so they stay in their stores, and the broker will never free them.
    pub payloads: Vec<PayloadKey>,
}

/// # Keeping queues on disk
///
/// These need the feature `durable`. The settings have no effect on [`build`](Self::build).
impl BrokerBuilder {
    /// Whether a send waits until its message is on the disk, as it does by default.
    ///
    /// If not, a send has the same guarantees as every other change: it survives the process being
    /// killed, and reaches the disk within 50 ms. A power cut can then lose the latest sends.
    pub fn sync_sends(mut self, sync: bool) -> Self {
        self.store.syncs_sends = sync;
        self
    }

    /// Whether calls return before their changes are written. It is off by default.
    ///
    /// If on, a background thread does the writing, which makes calls several times faster. A kill
    /// or a power cut can then undo the last 50 ms of changes, sends included, whatever
    /// [`sync_sends`](Self::sync_sends) says. It suits telemetry and other data that can have gaps.
    ///
    /// A message that kills the process still reaches its dead-letter queue, because receives are
    /// written at once for a minute after a crash, and redeliveries always are.
    pub fn buffer_writes(mut self, buffer: bool) -> Self {
        self.store.buffers_writes = buffer;
        self
    }

    /// The most memory for the bodies and attributes of all of the broker's queues: 32 MiB by
    /// default. Any size works, including zero. Messages that do not fit are read from disk.
    pub fn cache_size(mut self, bytes: usize) -> Self {
        self.store.cache_size = bytes;
        self
    }

    /// The size that files grow to as the store does: at least 1 KiB, and 16 MiB by default. Sizes
    /// above 64 MiB have the effect of 64 MiB.
    pub fn segment_size(mut self, bytes: u64) -> Self {
        self.store.segment_size = bytes;
        self
    }

    /// Encrypts a new store under `key`, or opens one that is encrypted under it. It needs the
    /// feature `encryption`.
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

    /// Opens the store in `dir` with these settings. See [`Broker::open`].
    pub fn open(self, dir: impl AsRef<Path>) -> Result<Broker> {
        start(self.open_in(self.lock(dir.as_ref(), Access::Create)?, Access::Create)?)
    }

    /// Opens the store in `dir` with these settings. See [`Broker::open_existing`].
    pub fn open_existing(self, dir: impl AsRef<Path>) -> Result<Broker> {
        start(self.open_in(self.lock(dir.as_ref(), Access::Existing)?, Access::Existing)?)
    }

    /// Opens the store in `dir` with these settings. See [`Broker::open_read_only`].
    pub fn open_read_only(self, dir: impl AsRef<Path>) -> Result<Broker> {
        self.open_in(self.lock(dir.as_ref(), Access::ReadOnly)?, Access::ReadOnly)
    }

    /// Checks the store in `dir` with these settings. See [`Broker::verify`].
    pub fn verify(self, dir: impl AsRef<Path>) -> Result<()> {
        self.verify_in(self.lock(dir.as_ref(), Access::ReadOnly)?)
    }

    /// [`open`](Self::open), on one of the runtime's blocking threads. It needs the feature
    /// `tokio`. If the future is dropped, the store is opened and closed again.
    #[cfg(feature = "tokio")]
    pub async fn open_async(self, dir: impl AsRef<Path>) -> Result<Broker> {
        let dir = dir.as_ref().to_owned();
        unblock(move || self.open(dir)).await
    }

    /// Removes what cannot be read from a damaged store, so that it opens again.
    ///
    /// Damaged segments are kept beside it, with `.damaged` added to their names.
    ///
    /// # Errors
    ///
    /// The same as [`Broker::open`], except that damage is not an error. An encrypted store cannot
    /// be recovered if both copies of its manifest are lost, since they hold its data key.
    pub fn salvage(self, dir: impl AsRef<Path>) -> Result<Salvage> {
        self.salvage_in(self.lock(dir.as_ref(), Access::Existing)?)
    }

    /// Checks the settings, and then locks the directory.
    fn lock(&self, dir: &Path, access: Access) -> Result<Directory> {
        self.faults.check()?;
        if self.store.segment_size < MIN_SEGMENT_SIZE {
            let allowed = format_args!("at least {MIN_SEGMENT_SIZE}");
            return Err(out_of_range(Quantity::SegmentSize, self.store.segment_size, allowed));
        }
        Ok(lock(dir, access)?)
    }

    fn opener(&self, directory: Directory) -> Result<Opener<'_>, StoreError> {
        Opener::new(directory, &self.store, &self.clock)
    }

    /// Opens a store without starting its threads.
    pub(super) fn open_in(&self, directory: Directory, access: Access) -> Result<Broker> {
        let opened = self.opener(directory)?.open(access)?;
        // Preallocate the first segment too, so that it stays writable if the disk fills. This
        // fails harmlessly if the store is read-only or the disk is already full.
        _ = opened.log.allocate_ahead();
        let (broker, store) = self.restore(opened, NUMBERS_SKIPPED)?;
        if access != Access::ReadOnly {
            // Compact now, because a short-lived program may always exit before the maintenance
            // thread finishes.
            store.shared.maintain(Trigger::Opening)?;
            store.shared.log.sync()?;
        }
        Ok(broker)
    }

    pub(super) fn verify_in(&self, directory: Directory) -> Result<()> {
        Ok(self.opener(directory)?.verify()?)
    }

    pub(super) fn salvage_in(&self, directory: Directory) -> Result<Salvage> {
        let (opened, Damage { losses, unreadable }) = self.opener(directory.clone())?.salvage()?;
        let queues = &opened.image.queues;
        let messages = queues.iter().map(|queue| queue.len()).sum();
        let renamed = queues.iter().filter(|queue| queue.is_orphan);
        let renamed = renamed.map(|queue| queue.definition.name.clone()).collect();
        let (broker, store) = self.restore(opened, NUMBERS_SKIPPED_BY_SALVAGE)?;
        let storage = StorageHandle::of(&*store).filter(|_| !losses.is_empty());
        let payloads = storage.as_ref().map(keep_unreferenced).unwrap_or_default();
        let damaged = losses.iter().filter_map(|it| segment_named(it.file.file_name()?.to_str()?));
        let set_aside = |name: &String| directory.set_aside(name);
        let outcome = store.shared.evacuate(&damaged.collect());
        if let Err(error) = outcome.and_then(|()| unreadable.iter().try_for_each(set_aside)) {
            // Closing must not complete a checkpoint, which would remove the damaged files.
            return Err(store.shared.log.stop(error).into());
        }
        broker.close().map(|()| Salvage { messages, losses, renamed, payloads })
    }

    fn restore(&self, opened: Opened, skipped: u64) -> Result<(Broker, Arc<Store>)> {
        let (registry, store) = restore(opened, &self.store, self.registry(), skipped)?;
        Ok((Broker { registry }, store))
    }
}

/// Starts the background threads of a broker's store.
pub(super) fn start(broker: Broker) -> Result<Broker> {
    Store::of_broker(&broker).map_or(Ok(()), Store::start_threads).map(|()| broker)
}

impl Store {
    pub(super) fn of_broker(broker: &Broker) -> Option<&Self> {
        broker.registry.store.as_deref().and_then(Self::of)
    }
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

    /// Like [`open`](Self::open), but it creates nothing.
    ///
    /// # Errors
    ///
    /// Those of `open`, and [`StoreError::NotFound`] if `dir` is missing or empty.
    pub fn open_existing(dir: impl AsRef<Path>) -> Result<Self> {
        Self::builder().open_existing(dir)
    }

    /// Opens a store for inspection. It expires, migrates and writes nothing, and every call that
    /// would change it, a receive included, fails with [`StoreError::ReadOnly`].
    ///
    /// Several brokers can read a store at once, but not while one has it open for writing. A store
    /// in format version 1 is held in memory.
    ///
    /// ```
    /// use inqueue::Broker;
    ///
    /// # let dir = tempfile::tempdir().unwrap();
    /// Broker::open(&dir)?.queue("jobs").build()?.send("resize cat.png")?;
    ///
    /// let jobs = Broker::open_read_only(&dir)?.get("jobs").unwrap();
    /// assert_eq!(jobs.peek(1)[0].text()?, "resize cat.png");
    /// assert!(jobs.purge().is_err());
    /// # inqueue::Result::<()>::Ok(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`open_existing`](Self::open_existing).
    pub fn open_read_only(dir: impl AsRef<Path>) -> Result<Self> {
        Self::builder().open_read_only(dir)
    }

    /// Reads and checks every byte that a store still depends on, and changes nothing.
    ///
    /// Opening checks a store's records and the lengths of its files, but a body is checked only
    /// when it is read.
    ///
    /// # Errors
    ///
    /// [`StoreError::Damaged`] for the first damage that it finds, and the errors of
    /// [`open_read_only`](Self::open_read_only).
    pub fn verify(dir: impl AsRef<Path>) -> Result<()> {
        Self::builder().verify(dir)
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
        let store = Store::of_broker(self).ok_or_else(in_memory)?;
        store.shared.report(store.shared.log.rotate_key(&Provider(Arc::new(key))))
    }

    /// [`rotate_key`](Self::rotate_key), without blocking. It needs the feature `tokio` as well.
    /// Once polled, it goes ahead even if the future is dropped.
    #[cfg(all(feature = "encryption", feature = "tokio"))]
    pub async fn rotate_key_async(&self, key: impl KeyProvider) -> Result<()> {
        let broker = self.clone();
        unblock(move || broker.rotate_key(key)).await
    }
}
