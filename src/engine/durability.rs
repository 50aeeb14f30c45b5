//! What a queue's calls do about the disk. For a queue in memory, each is one branch.

use super::registry::Registry;
use super::{Engine, Phase};
use crate::config::invalid_config;
use crate::durable::{QueueLog, QueueProperties, Storage, StorageHandle, StoredQueue};
use crate::error::{Error, Result};
use crate::message::{AttributeFault, Message, PAYLOAD_MARKER};
use crate::shard::ShardState;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

impl Registry {
    /// Starts recording a new queue, as it gets its name, with any attachment and its owner.
    pub(crate) fn register(
        &self,
        engine: &Engine,
        attachment: impl FnOnce() -> Option<(&'static str, Vec<u8>)>,
    ) {
        if let Some(storage) = &self.storage {
            let attachments = attachment().map(|(owner, bytes)| (owner.into(), bytes.into()));
            let properties = QueueProperties {
                created_at: self.clock.now().into(),
                dead_letter_queue: None,
                attachments: attachments.into_iter().collect(),
            };
            engine.register(storage, properties, true);
        }
    }

    /// Makes the changes to all queues survive the process.
    #[cfg(feature = "sqs")]
    pub(crate) fn commit(&self) -> Result<()> {
        self.storage.as_ref().map_or(Ok(()), |storage| storage.commit())
    }
}

impl Engine {
    pub(crate) fn register(
        &self,
        storage: &Arc<Storage>,
        mut properties: QueueProperties,
        declared: bool,
    ) {
        properties.dead_letter_queue = self.dead_letter_name();
        let weak_self = self.weak_self.clone();
        let halt = move || weak_self.upgrade().into_iter().for_each(|it| it.end(Phase::ShutDown));
        let (key, name, shards) =
            (self.queue_id.key.identity(), self.name.clone(), self.shards.clone());
        let log = self.log.get_or_init(|| QueueLog {
            storage: storage.clone(),
            stored_queue: Arc::new(StoredQueue::new(key, name, shards, properties, halt)),
            is_declared: AtomicBool::new(declared),
        });
        self.with_all_locks(|shards| storage.register(&log.stored_queue, shards));
    }

    /// Records the queue's deletion. The caller holds the broker's names, so that this comes
    /// before the definition of any successor. No deadline is applied, since that could run a
    /// waker or a destructor under the caller's lock.
    pub(crate) fn log_deleted(&self) {
        if let Some(QueueLog { storage, stored_queue, .. }) = self.log.get() {
            storage
                .log_deleted(stored_queue, self.lock_all_shards().iter_mut().map(|it| &mut **it));
        }
    }

    #[inline(always)]
    pub(crate) fn is_durable(&self) -> bool {
        self.log.get().is_some()
    }

    /// Whether the queue was restored from disk, and no builder has named a setting since.
    pub(crate) fn awaits_declaration(&self) -> bool {
        self.log.get().is_some_and(|log| !log.is_declared.load(Relaxed))
    }

    pub(crate) fn mark_declared(&self) {
        self.log.get().into_iter().for_each(|log| log.is_declared.store(true, Relaxed));
    }

    /// Hands over the changes of stores that are about to be unlocked.
    #[inline(always)]
    pub(crate) fn record<'s>(&self, states: impl Iterator<Item = &'s mut ShardState>) {
        if let Some(log) = self.log.get() {
            log.storage.record(states);
        }
    }

    /// Records new settings, with the changes that they caused in the `first` store.
    pub(super) fn log_config(&self, first: &mut ShardState) {
        if let Some(QueueLog { stored_queue, .. }) = self.log.get() {
            stored_queue.properties.lock().dead_letter_queue = self.dead_letter_name();
            stored_queue.define(first);
        }
    }

    /// Makes a call's changes survive the process. It is called with no lock held.
    #[inline(always)]
    pub(crate) fn commit(&self) -> Result<()> {
        self.log.get().map_or(Ok(()), |log| log.storage.commit())
    }

    #[inline(always)]
    pub(super) fn commit_receive(&self) -> Result<()> {
        self.log.get().map_or(Ok(()), |log| log.storage.commit_receive())
    }

    #[inline(always)]
    pub(super) fn commit_send(&self) -> Result<()> {
        self.log.get().map_or(Ok(()), |log| log.storage.commit_send())
    }

    #[cfg(feature = "tokio")]
    #[inline(always)]
    pub(crate) async fn commit_send_async(&self) -> Result<()> {
        match self.log.get() {
            // Boxed, so that a send to a queue in memory has a small future to set up.
            Some(log) => Box::pin(log.storage.commit_send_async()).await,
            None => Ok(()),
        }
    }

    /// The failure of the disk that shut the queue down, if one did.
    pub(super) fn failure(&self) -> Option<Error> {
        self.log.get()?.storage.failure()
    }

    /// Refuses a pointer whose payload belongs to a queue outside this store.
    #[inline]
    pub(super) fn check_payload_refs(&self, messages: &[Message]) -> Result<()> {
        let Some(log) = self.log.get() else { return Ok(()) };
        let mut payloads = messages.iter().filter_map(|message| message.stored.metadata.payload());
        if payloads.all(|payload| payload.owner() == Some(StorageHandle::to(&log.storage).id())) {
            return Ok(());
        }
        let (name, fault) = (PAYLOAD_MARKER.into(), AttributeFault::ForeignPayload);
        Err(Error::InvalidAttribute { name, fault })
    }

    /// A move is all or nothing only within one journal.
    pub(super) fn require_same_store(&self, other: &Engine) -> Result<()> {
        let storage = |engine: &Engine| engine.log.get().map(|log| Arc::as_ptr(&log.storage));
        if storage(self) == storage(other) {
            return Ok(());
        }
        let problem = format!(
            "it is not in the same store as {:?}, so a crash during a redrive could lose messages; \
             receive, send and delete them instead, through a `PayloadQueue` if they have large \
             payloads",
            other.name
        );
        Err(invalid_config(&self.name, problem))
    }
}

#[cfg(feature = "sqs")]
impl Engine {
    pub(crate) fn stored_creation(&self) -> Option<std::time::SystemTime> {
        Some(self.log.get()?.stored_queue.properties.lock().created_at.into())
    }

    pub(crate) fn stored_attachment(&self, owner: &str) -> Option<Box<[u8]>> {
        self.log.get()?.stored_queue.properties.lock().attachments.get(owner).cloned()
    }

    /// Leaves the attachment to be recorded by the caller, who holds the first store's lock.
    pub(crate) fn stage_attachment(&self, owner: &str, bytes: impl FnOnce() -> Vec<u8>) {
        if let Some(QueueLog { stored_queue, .. }) = self.log.get() {
            let bytes = bytes().into();
            stored_queue.properties.lock().attachments.insert(owner.into(), bytes);
        }
    }

    pub(crate) fn store_attachment(&self, owner: &str, bytes: impl FnOnce() -> Vec<u8>) {
        let Some(QueueLog { stored_queue, .. }) = self.log.get() else { return };
        let bytes = bytes();
        if self.stored_attachment(owner).as_deref() != Some(&bytes) {
            // Not through `with_shard`, since the caller has a lock that no waker may run under.
            let mut first = self.shards[0].state.lock();
            self.stage_attachment(owner, || bytes);
            stored_queue.define(&mut first);
            self.record(std::iter::once(&mut *first));
        }
    }
}
