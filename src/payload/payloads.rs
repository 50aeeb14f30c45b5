//! Replacing a large body with a pointer, and a pointer with its payload.

use super::owned::{OwnedPayload, SharedStore, Source};
use super::owner::Owner;
use super::pointer::{self, Pointer};
use super::store::{PayloadKey, PayloadStore};
use crate::config::Dedup;
use crate::config::limits::{ATTRIBUTE_COUNT, Limits};
use crate::engine::Phase;
use crate::error::{Error, PayloadFault, Result};
use crate::message::{Delivery, Message, PayloadRef, StoredMessage};
use crate::queue::AnyQueue;
use crate::util::cleanup::{self, CleanupQueue};
use crate::util::text::excerpt;
use bytes::Bytes;
use sha2::{Digest, Sha256};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, io, mem, ptr};

/// A store for large bodies, and the size above which a body goes there.
///
/// [Attach](Self::attach) it to a queue, which then carries pointers in the format of AWS's
/// Extended Client. Clones share one store. Dropping the last clone waits for any payloads that are
/// being freed in the background.
///
/// ```
/// use inqueue::{MemoryStore, Payloads, Queue};
///
/// let store = MemoryStore::new();
/// let videos = Payloads::new(store.clone()).attach(Queue::new("videos")?);
///
/// videos.send(vec![7; 5_000_000])?;
/// assert_eq!(store.keys().len(), 1);
///
/// let video = videos.receive()?.unwrap();
/// assert_eq!(video.body().len(), 5_000_000);
/// videos.delete(&video)?;
/// assert!(store.keys().is_empty());
/// # inqueue::Result::<()>::Ok(())
/// ```
#[derive(Clone)]
pub struct Payloads {
    pub(super) shared: Arc<SharedStore>,
    threshold: usize,
    _flush: Arc<FlushOnDrop>,
}

/// Finishes the background frees, which would be lost if the process exited.
struct FlushOnDrop(Arc<CleanupQueue>);

impl Drop for FlushOnDrop {
    fn drop(&mut self) {
        self.0.flush();
    }
}

/// The payloads that one call has written, with their bodies, so that its other sends can share
/// them. Dropping it frees those that no queue accepted.
#[derive(Default)]
pub(crate) struct WrittenPayloads(Vec<(Bytes, Arc<OwnedPayload>)>);

impl Drop for WrittenPayloads {
    #[inline]
    fn drop(&mut self) {
        if !self.0.is_empty() {
            cleanup::inline(|| drop(mem::take(&mut self.0)));
        }
    }
}

impl Payloads {
    /// Keeps large bodies in `store`.
    pub fn new(store: impl PayloadStore) -> Self {
        let shared = SharedStore::new(store);
        Self { _flush: Arc::new(FlushOnDrop(shared.frees.clone())), shared, threshold: 256 * 1024 }
    }

    /// The largest [size](Message::size) of a message that keeps its body: 256 KiB by default,
    /// or the queue's `max_message_size` if that is less. With 0, every body goes to the store.
    #[must_use]
    pub fn threshold(self, bytes: usize) -> Self {
        Self { threshold: bytes, ..self }
    }

    /// Replaces a delivery's pointer with its payload, and removes the marker attribute. A delivery
    /// that is not a pointer is returned unchanged.
    ///
    /// # Errors
    ///
    /// [`Error::Payload`], with the delivery's receipt.
    pub fn load(&self, mut delivery: Delivery) -> Result<Delivery> {
        // If the message has been deleted, this drops the last reference to its payload.
        match cleanup::inline(|| load(&mut delivery.view.stored, Some(self))) {
            Ok(()) => Ok(delivery),
            Err(fault) => Err(load_error(&delivery, fault)),
        }
    }

    /// Prepares a message for a queue outside this process: a large body goes to the store, and
    /// a pointer takes its place.
    ///
    /// This process cannot tell when that message is deleted, so the payload stays until you
    /// [free](Self::free) it. A FIFO queue that deduplicates by content uses the original body, if
    /// the returned message is sent through this crate.
    ///
    /// # Errors
    ///
    /// [`Error::Payload`]. A large body must be UTF-8, since AWS's Extended Clients read it as text.
    pub fn export(&self, mut message: Message) -> Result<Message> {
        if is_large(&message, self.threshold, Limits::Sqs)? {
            if let Err(cause) = str::from_utf8(message.body()) {
                return Err(PayloadFault::NotText { valid_up_to: cause.valid_up_to() }.into());
            }
            let key = PayloadKey::random();
            self.put(&key, message.body(), &Owner::Memory)?;
            if message.get_dedup_id().is_none() {
                // The id cannot be set yet: a standard queue would refuse it, and a queue that
                // requires explicit ids would start to drop messages with equal bodies.
                let digest = Box::new(Sha256::digest(message.body()).into());
                message.stored.metadata.rare_mut().content_digest = Some(digest);
            }
            pointer::set_pointer(
                &mut message.stored,
                pointer::text(self.shared.store.bucket(), &key),
            );
        }
        Ok(message)
    }

    /// Deletes the payload that a delivery points at, if it has not been [loaded](Self::load).
    /// This is for [exported](Self::export) payloads and other clients', which nothing else frees.
    ///
    /// # Errors
    ///
    /// [`Error::Payload`].
    pub fn free(&self, delivery: &Delivery) -> Result<()> {
        let Some(pointer) = Pointer::of(&delivery.view.stored)? else { return Ok(()) };
        require_bucket(&self.shared, &pointer)?;
        self.shared.delete(&pointer.key)?;
        Ok(())
    }

    /// How many payloads the store has failed to delete after their last message left. A
    /// durable broker tries them again when it is next opened and the store is attached.
    pub fn unfreed(&self) -> u64 {
        self.shared.unfreed.load(Relaxed)
    }

    /// Returns the message to send to `queue` in place of `message`, or `None` to send it as it is.
    pub(crate) fn offload(
        &self,
        message: &Message,
        queue: &AnyQueue,
        written: &mut WrittenPayloads,
    ) -> Result<Option<Message>> {
        let owner = Owner::of(queue);
        if let Some(payload) = message.stored.metadata.payload() {
            if payload.owner() == owner.id() {
                Pointer::of(&message.stored)?;
                return Ok(None);
            }
            // The queue cannot keep that payload alive, so it gets a copy.
            let mut whole = message.clone();
            load(&mut whole.stored, None)?;
            return Ok(self.offload(&whole, queue, written)?.or(Some(whole)));
        }
        if let Some(payload) = pointer::find_owned(message.body())
            && !pointer::is_pointer(&message.stored)
        {
            return Err(PayloadFault::BarePointer { key: payload.key().into() }.into());
        }
        let config = queue.config();
        if !is_large(message, self.threshold.min(config.max_message_size), config.limits)? {
            return Ok(None);
        }
        let mut small = message.clone();
        if config.dedup == Dedup::ByContent {
            // Every pointer is unique, so the id must come from the original body.
            small.set_content_dedup_id();
        }
        let payload = match written.find(message.body(), &self.shared, &owner) {
            Some(payload) => payload,
            None => {
                let payload = self.write(message.body(), queue, owner)?;
                written.0.push((message.body().clone(), payload.clone()));
                payload
            }
        };
        pointer::set_pointer(&mut small.stored, payload.pointer());
        small.stored.metadata.set_payload(payload as Arc<dyn PayloadRef>);
        Ok(Some(small))
    }

    fn write(&self, body: &Bytes, queue: &AnyQueue, owner: Owner) -> Result<Arc<OwnedPayload>> {
        queue.engine.require_writable(Phase::Closed)?;
        let key = PayloadKey::random();
        owner.add_entry(queue, &*self.shared.store, &key)?;
        self.put(&key, body, &owner)?;
        Ok(OwnedPayload::new(Source::Written(self.shared.clone()), key, owner))
    }

    fn put(&self, key: &PayloadKey, body: &Bytes, owner: &Owner) -> Result<(), PayloadFault> {
        self.shared.store.put(key, body.clone()).map_err(|cause| {
            // The store may have written part of the body, or all of it and lost the reply.
            cleanup::inline(|| self.shared.schedule_free(key, owner));
            PayloadFault::Io { action: "write", key: key.to_string(), cause }
        })
    }
}

impl WrittenPayloads {
    fn find(
        &self,
        body: &[u8],
        store: &Arc<SharedStore>,
        owner: &Owner,
    ) -> Option<Arc<OwnedPayload>> {
        let is_same = |(other, payload): &&(Bytes, Arc<OwnedPayload>)| {
            ptr::eq::<[u8]>(&**other, body)
                && matches!(&payload.source, Source::Written(shared) if Arc::ptr_eq(shared, store))
                && payload.owner() == owner.id()
        };
        self.0.iter().find(is_same).map(|(_, payload)| payload.clone())
    }
}

/// Returns whether the body should go to the store. A pointer never does, and an empty body is left
/// for the queue to refuse. A message with the marker but no valid pointer is an error, because no
/// consumer could read it.
fn is_large(message: &Message, threshold: usize, limits: Limits) -> Result<bool, PayloadFault> {
    let is_large = !message.body().is_empty()
        && Pointer::of(&message.stored)?.is_none()
        && message.size() > threshold;
    if is_large && message.stored.metadata.attribute_count() >= ATTRIBUTE_COUNT.max(limits) {
        return Err(PayloadFault::TooManyAttributes);
    }
    Ok(is_large)
}

/// Replaces a pointer with its payload. That is read through the message's reference if it has one,
/// and otherwise from `attached`. With neither, the message stays a pointer.
pub(crate) fn load(
    stored: &mut StoredMessage,
    attached: Option<&Payloads>,
) -> Result<(), PayloadFault> {
    let Some(pointer) = Pointer::of(stored)? else { return Ok(()) };
    let attached = attached.map(|payloads| &payloads.shared);
    let body = match (stored.metadata.payload(), attached) {
        (Some(payload), _) => read_owned(&**payload, &pointer, attached),
        (None, Some(shared)) => {
            require_bucket(shared, &pointer)?;
            shared.store.get(&pointer.key)
        }
        (None, None) => return Ok(()),
    };
    let key = || pointer.key.to_string();
    let body = body.map_err(|cause| match cause.kind() {
        io::ErrorKind::NotFound => PayloadFault::Missing { key: key() },
        _ => PayloadFault::Io { action: "read", key: key(), cause },
    })?;
    if body.len() != pointer.size {
        return Err(PayloadFault::WrongSize {
            key: key(),
            expected: pointer.size,
            found: body.len(),
        });
    }
    pointer::restore(stored, body);
    Ok(())
}

/// Reads a payload through its reference. A reopened broker may not know the payload's store, so
/// `fallback` is tried too.
fn read_owned(
    payload: &dyn PayloadRef,
    pointer: &Pointer,
    fallback: Option<&Arc<SharedStore>>,
) -> io::Result<Bytes> {
    let fallback = fallback.filter(|shared| shared.store.bucket() == payload.bucket());
    match (payload.read(), fallback) {
        (Some(Err(error)), Some(shared)) if error.kind() == io::ErrorKind::NotFound => {
            shared.store.get(&pointer.key)
        }
        (Some(result), _) => result,
        (None, Some(shared)) => shared.store.get(&pointer.key),
        (None, None) => Err(io::Error::other(format!(
            "no store has been attached for bucket {:?} since the broker was opened",
            excerpt(payload.bucket())
        ))),
    }
}

/// The error for a delivery whose payload could not be loaded.
pub(super) fn load_error(delivery: &Delivery, fault: PayloadFault) -> Error {
    Error::Payload { fault: Box::new(fault), receipt: Some(delivery.receipt_handle().to_string()) }
}

fn require_bucket(shared: &SharedStore, pointer: &Pointer) -> Result<(), PayloadFault> {
    let store = shared.store.bucket();
    if pointer.bucket == store {
        return Ok(());
    }
    Err(PayloadFault::OtherBucket { bucket: excerpt(&pointer.bucket), store: store.into() })
}

impl fmt::Debug for Payloads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Payloads")
            .field("bucket", &self.shared.store.bucket())
            .field("threshold", &self.threshold)
            .finish_non_exhaustive()
    }
}
