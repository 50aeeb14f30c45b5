//! The interface between queues and the store of a durable broker.
//!
//! The engine knows a store only through [`Persistence`], which the `durable` module implements.
//! For a queue in memory, each call here costs one branch.

use super::registry::Registry;
use super::{Engine, Isolation, Phase, Shard, WeakSubscribers};
use crate::clock::Time;
use crate::config::invalid_config;
use crate::error::{Error, Result};
use crate::message::{
    AttributeFault, Delivery, Message, PAYLOAD_MARKER, QueueKey, StorageId, StoredMessage,
};
use crate::shard::{BacklogEntry, Inbox, Location, Run, ShardState};
use parking_lot::Mutex;
use std::any::Any;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

/// The locked shards of one or more queues.
pub(crate) type States<'a, 's> = &'a mut dyn Iterator<Item = &'s mut ShardState>;

/// A durable broker's store. The methods that take locked shards do no I/O, and the others are
/// called with no shard locked.
pub(crate) trait Persistence: Any + Send + Sync {
    fn id(&self) -> StorageId;

    /// Makes the shards of an empty queue record their changes.
    fn add_queue(
        &self,
        queue: &Arc<StoredQueue>,
        shards: &mut dyn Iterator<Item = (&mut ShardState, &mut Inbox)>,
    );

    /// Adds a queue's name, settings and properties to the pending records of its `first` shard.
    fn define_queue(&self, queue: &StoredQueue, first: &mut ShardState);

    /// Records that a queue is deleted, and discards its later records.
    fn remove_queue(&self, queue: &StoredQueue, states: States<'_, '_>);

    /// Appends the shards' pending records to the log. A crash keeps all of them or none.
    fn append(&self, states: States<'_, '_>);

    /// Fails if nothing can be changed now.
    fn check_writable(&self) -> Result<()>;

    /// An upper bound on the disk space that sending a message takes.
    fn space_for(&self, message: &StoredMessage) -> u64;

    /// Reserves disk space for a send, if that needs no I/O. Returns how many bytes to
    /// [`release`](Self::release) after the send.
    fn try_reserve(&self, bytes: u64) -> Option<u64>;

    /// Ends a reservation.
    fn release(&self, bytes: u64);

    /// Allocates disk space for a send, compacting first if necessary.
    fn make_room(&self, bytes: u64) -> Result<()>;

    /// Writes or syncs everything appended so far, as `operation` requires.
    fn commit(&self, operation: Operation) -> Result<()>;

    /// Like [`commit`](Self::commit) for a send, but it does not block while the disk syncs.
    #[cfg(feature = "tokio")]
    fn commit_send_async(&self) -> std::pin::Pin<Box<dyn Future<Output = Result<()>> + Send + '_>>;

    fn reader(&self) -> Box<dyn Reader>;

    /// Until the result is dropped, a blob that has been found in the cache can be loaded without
    /// I/O, even if it is evicted meanwhile. Evictions free no memory for that long.
    fn hold_cache(&self) -> Arc<dyn Send + Sync>;

    /// Publishes the events of expired messages, as far as that needs no I/O.
    fn report_expiries(&self);

    /// The failure that stopped the store, if there was one.
    fn failure(&self) -> Option<Error>;

    /// The lock that all jobs of the broker share. There is none if no message was in flight when
    /// the store was opened, since no job will then have to run alone.
    fn isolation(&self) -> Option<&Arc<Isolation>>;

    fn close(&self) -> Result<()>;
}

/// Reads from a store. It can read any location that a shard held after the reader was created.
pub(crate) trait Reader: Send + Sync {
    /// How many bytes one shard should read ahead.
    fn read_ahead(&self) -> u64;

    /// Brings blobs into the cache, and keeps them from being evicted until the reader is dropped.
    /// Damage is left for [`read`](Self::read) to find.
    fn prefetch(&mut self, locations: Vec<Location>) -> Result<()>;

    /// Gives `message` its body and the other contents of its blob.
    fn read(&self, location: Location, message: &mut StoredMessage) -> Result<()>;

    fn read_run(&self, run: &Run) -> Result<Vec<BacklogEntry>>;

    /// If the `error` of a read shows that a delivery's blob is damaged, saves its bytes to a file,
    /// keeps its payload and returns the error to report. It fails if the message must stay.
    fn set_aside(&self, error: Error, at: Location, queue: &str, it: &Delivery) -> Result<Error>;
}

/// The kinds of call whose durability guarantees differ.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operation {
    Send,
    /// A receive that delivers no message for a second time.
    Receive,
    /// A receive of a message that has been received before, and so may be killing the process.
    Redelivery,
    Other,
}

/// What a store holds of one queue. It shares the queue's shards, so that they can be part of a
/// checkpoint after the queue's last handle has been dropped.
pub(crate) struct StoredQueue {
    pub(crate) key: QueueKey,
    pub(crate) name: Arc<str>,
    pub(crate) shards: Arc<[Shard]>,
    /// Changed under the first shard's lock, and then [recorded](Persistence::define_queue).
    pub(crate) properties: Mutex<QueueProperties>,
    /// The length of the latest record of its definition.
    pub(crate) definition_size: AtomicU64,
    pub(crate) subscribers: WeakSubscribers,
    pub(crate) engine: Weak<Engine>,
}

/// What defines a queue besides its name and its `Config`.
#[derive(Clone, Default)]
pub(crate) struct QueueProperties {
    /// A wall-clock time.
    pub(crate) created_at: Time,
    pub(crate) dead_letter_queue: Option<Arc<str>>,
    /// Opaque data of higher layers, by the layer's name. It is kept even if this build does not
    /// include that layer.
    pub(crate) attachments: BTreeMap<Box<str>, Box<[u8]>>,
}

/// The owner of the attachment that holds the SQS protocol's metadata. A queue made by
/// `CreateQueue` always has one.
pub(crate) const SQS_ATTACHMENT: &str = "sqs";

/// The owner of an empty attachment, which marks a queue that has the protocol's metadata but was
/// made by a builder.
pub(crate) const NATIVE_ATTACHMENT: &str = "native";

/// A queue's connection to its store, which stays open as long as any queue has one.
pub(crate) struct StoreLink {
    pub(crate) store: Arc<dyn Persistence>,
    queue: Arc<StoredQueue>,
    /// Whether a builder has specified a setting of the queue since the store was opened.
    is_declared: AtomicBool,
}

/// Disk space that other sends cannot use until this is dropped.
pub(crate) struct Reservation<'s> {
    store: &'s dyn Persistence,
    bytes: u64,
}

impl<'s> Reservation<'s> {
    /// Reserves `bytes`, if that needs no I/O.
    #[inline]
    fn try_new(store: &'s dyn Persistence, bytes: u64) -> Option<Self> {
        store.try_reserve(bytes).map(|bytes| Self { store, bytes })
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        if self.bytes > 0 {
            self.store.release(self.bytes);
        }
    }
}

impl Registry {
    /// Starts recording a new queue. `attachment` returns a layer's name and its data, if any.
    pub(crate) fn register(
        &self,
        engine: &Engine,
        attachment: impl FnOnce() -> Option<(&'static str, Vec<u8>)>,
    ) {
        let Some(store) = &self.store else { return };
        let attachments = attachment().map(|(owner, bytes)| (owner.into(), bytes.into()));
        let properties = QueueProperties {
            created_at: self.clock.now().into(),
            dead_letter_queue: engine.dead_letter_name(),
            attachments: attachments.into_iter().collect(),
        };
        engine.link_to_store(store.clone(), properties);
        engine.mark_declared();
    }

    /// Fails if the broker's store cannot be changed now.
    pub(crate) fn check_writable(&self) -> Result<()> {
        self.store.as_ref().map_or(Ok(()), |store| store.check_writable())
    }

    /// Makes the changes to all queues survive the process.
    pub(crate) fn commit(&self) -> Result<()> {
        self.store.as_ref().map_or(Ok(()), |store| store.commit(Operation::Other))
    }
}

/// Recording a queue's definition.
impl Engine {
    #[inline(always)]
    fn link(&self) -> Option<&StoreLink> {
        if cfg!(feature = "durable") { self.store_link.get() } else { None }
    }

    #[inline(always)]
    pub(crate) fn store(&self) -> Option<&dyn Persistence> {
        self.link().map(|link| &*link.store)
    }

    #[inline(always)]
    pub(crate) fn is_durable(&self) -> bool {
        self.link().is_some()
    }

    /// Makes an empty queue durable.
    pub(crate) fn link_to_store(&self, store: Arc<dyn Persistence>, properties: QueueProperties) {
        let queue = Arc::new(StoredQueue {
            key: self.queue_id.key.identity(),
            name: self.name.clone(),
            shards: self.shards.clone(),
            properties: Mutex::new(properties),
            definition_size: AtomicU64::new(0),
            subscribers: self.subscribers.downgrade(),
            engine: self.weak_self.clone(),
        });
        let is_declared = AtomicBool::new(false);
        let link = self.store_link.get_or_init(|| StoreLink { store, queue, is_declared });
        self.with_all_locks(|shards| link.store.add_queue(&link.queue, shards));
    }

    /// Records the queue's deletion. The caller has locked the broker's names, so that this comes
    /// before the definition of any queue that reuses the name. No deadline is applied, since that
    /// could run a waker or a destructor under the caller's lock.
    pub(crate) fn record_deletion(&self) {
        if let Some(StoreLink { store, queue, .. }) = self.link() {
            store.remove_queue(queue, &mut self.lock_all_shards().iter_mut().map(|it| &mut **it));
        }
    }

    /// Records new settings, together with the changes that they caused in the `first` shard.
    pub(super) fn record_config(&self, first: &mut ShardState) {
        if let Some(StoreLink { store, queue, .. }) = self.link() {
            queue.properties.lock().dead_letter_queue = self.dead_letter_name();
            store.define_queue(queue, first);
        }
    }

    /// Whether the queue was restored from disk, and no builder has specified a setting since.
    pub(crate) fn awaits_declaration(&self) -> bool {
        self.link().is_some_and(|link| !link.is_declared.load(Relaxed))
    }

    pub(crate) fn mark_declared(&self) {
        if let Some(link) = self.link() {
            link.is_declared.store(true, Relaxed);
        }
    }

    pub(crate) fn stored_creation(&self) -> Option<std::time::SystemTime> {
        Some(self.link()?.queue.properties.lock().created_at.into())
    }

    /// Applies SQS's fairness to a restored queue that was made by `CreateQueue`.
    pub(crate) fn restore_fairness(&self) {
        let has = |owner| self.stored_attachment(owner).is_some();
        if has(SQS_ATTACHMENT) && !has(NATIVE_ATTACHMENT) {
            self.use_sqs_fairness();
        }
    }

    pub(crate) fn stored_attachment(&self, owner: &str) -> Option<Box<[u8]>> {
        self.link()?.queue.properties.lock().attachments.get(owner).cloned()
    }

    /// Sets an attachment for the caller to record. The caller has locked the first shard.
    pub(crate) fn stage_attachment(&self, owner: &str, bytes: impl FnOnce() -> Vec<u8>) {
        if let Some(link) = self.link() {
            let bytes = bytes().into();
            link.queue.properties.lock().attachments.insert(owner.into(), bytes);
        }
    }

    /// Sets and records an attachment, if it has changed.
    pub(crate) fn store_attachment(&self, owner: &str, bytes: impl FnOnce() -> Vec<u8>) {
        let Some(StoreLink { store, queue, .. }) = self.link() else { return };
        let bytes = bytes();
        if self.stored_attachment(owner).as_deref() != Some(&bytes) {
            // Not through `with_shard`, since the caller has a lock that no waker may run under.
            let mut first = self.shards[0].state.lock();
            self.stage_attachment(owner, || bytes);
            store.define_queue(queue, &mut first);
            self.record(std::iter::once(&mut *first));
        }
    }
}

/// The steps of a call that changes a durable queue, in order.
impl Engine {
    /// Fails if the queue has reached `phase`, or if its store cannot be changed now.
    #[inline(always)]
    pub(crate) fn require_writable(&self, phase: Phase) -> Result<()> {
        if let Some(store) = self.store()
            && let Err(error) = store.check_writable()
        {
            return self.require_before(phase).and(Err(error));
        }
        self.require_before(phase)
    }

    /// Refuses a pointer whose payload belongs to a queue outside this store.
    #[inline]
    pub(super) fn check_payload_refs(&self, messages: &[Message]) -> Result<()> {
        let Some(store) = self.store() else { return Ok(()) };
        let mut payloads = messages.iter().filter_map(|message| message.stored.metadata.payload());
        if payloads.all(|payload| payload.owner() == Some(store.id())) {
            return Ok(());
        }
        let (name, fault) = (PAYLOAD_MARKER.into(), AttributeFault::ForeignPayload);
        Err(Error::InvalidAttribute { name, fault })
    }

    /// An upper bound on the disk space that sending `messages` takes.
    #[inline(always)]
    pub(crate) fn space_for<'m>(&self, messages: impl IntoIterator<Item = &'m Message>) -> u64 {
        let Some(store) = self.store() else { return 0 };
        messages.into_iter().map(|message| store.space_for(&message.stored)).sum()
    }

    /// Reserves disk space for sending `messages`. It may block.
    #[inline]
    pub(crate) fn reserve_space<'m>(
        &self,
        messages: impl IntoIterator<Item = &'m Message>,
    ) -> Result<Option<Reservation<'_>>> {
        self.reserve_space_if(messages, || Ok(()))
    }

    /// Like [`reserve_space`](Self::reserve_space), but it allocates nothing if `check` fails.
    #[inline]
    pub(super) fn reserve_space_if<'m>(
        &self,
        messages: impl IntoIterator<Item = &'m Message>,
        check: impl Fn() -> Result<()>,
    ) -> Result<Option<Reservation<'_>>> {
        let Some(store) = self.store() else { return Ok(None) };
        self.require_writable(Phase::Closed)?;
        let bytes = self.space_for(messages);
        loop {
            if let Some(reservation) = Reservation::try_new(store, bytes) {
                return Ok(Some(reservation));
            }
            check()?;
            let outcome = store.make_room(bytes);
            self.require_before(Phase::Closed).and(outcome)?;
        }
    }

    /// Appends the changes of shards that are about to be unlocked.
    #[inline(always)]
    pub(crate) fn record<'s>(&self, mut states: impl Iterator<Item = &'s mut ShardState>) {
        if let Some(store) = self.store() {
            store.append(&mut states);
        }
    }

    /// Makes a call's changes survive the process.
    #[inline(always)]
    pub(crate) fn commit(&self) -> Result<()> {
        self.commit_as(Operation::Other)
    }

    #[inline(always)]
    pub(crate) fn commit_as(&self, operation: Operation) -> Result<()> {
        self.store().map_or(Ok(()), |store| store.commit(operation))
    }

    /// A move between two queues is atomic only within one store.
    pub(super) fn require_same_store(&self, other: &Engine) -> Result<()> {
        if self.store().map(Persistence::id) == other.store().map(Persistence::id) {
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

/// The same steps for an async send.
#[cfg(feature = "tokio")]
impl Engine {
    /// Makes room for `messages` on a blocking thread if necessary, so that the
    /// [reservation](Self::reserve_space) that follows does not block.
    #[inline(always)]
    pub(crate) async fn make_room_async(&self, messages: &[Message]) -> Result<()> {
        self.make_room_for_async(self.space_for(messages), || self.check_messages(messages)).await
    }

    /// Makes room for `bytes`, but allocates nothing if `check` fails.
    #[inline(always)]
    pub(crate) async fn make_room_for_async(
        &self,
        bytes: u64,
        check: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let Some(StoreLink { store, .. }) = self.link() else { return Ok(()) };
        // Another send may take the room before this task runs again.
        while !self.has_room(bytes) {
            self.require_writable(Phase::Closed)?;
            check()?;
            let store = store.clone();
            let allocate = crate::util::runtime::unblock(move || store.make_room(bytes));
            let outcome = Box::pin(allocate).await;
            self.require_before(Phase::Closed).and(outcome)?;
        }
        Ok(())
    }

    /// Returns whether `bytes` could be reserved now without blocking.
    #[inline(always)]
    pub(super) fn has_room(&self, bytes: u64) -> bool {
        self.store().is_none_or(|store| Reservation::try_new(store, bytes).is_some())
    }

    #[inline(always)]
    pub(crate) async fn commit_send_async(&self) -> Result<()> {
        match self.store() {
            Some(store) => store.commit_send_async().await,
            None => Ok(()),
        }
    }
}
