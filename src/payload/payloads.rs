//! Swapping a large body for a pointer, and back.

use super::owned::{OwnedPayload, SharedStore};
use super::pointer::{self, Pointer};
use super::store::{PayloadKey, PayloadStore};
use crate::config::Dedup;
use crate::config::limits::{ATTRIBUTE_COUNT, Limits};
use crate::error::{Error, PayloadFault, Result};
use crate::message::{Attribute, Delivery, Message, StoredMessage};
use crate::queue::AnyQueue;
use crate::util::text::excerpt;
use bytes::Bytes;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, io, ptr};

/// A store for large bodies, and the size above which a body goes there.
///
/// [Attach](Self::attach) it to a queue, which then carries pointers in the format of AWS's
/// Extended Client. Clones share one store.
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
}

/// The payloads that one call has written, each with its body, for its other sends to share.
#[derive(Default)]
pub(crate) struct WrittenPayloads(Vec<(Bytes, Arc<OwnedPayload>)>);

impl Payloads {
    /// Keeps large bodies in `store`.
    pub fn new(store: impl PayloadStore) -> Self {
        Self { shared: SharedStore::new(store), threshold: 256 * 1024 }
    }

    /// The largest [size](Message::size) of a message that keeps its body: 256 KiB by default,
    /// or the queue's `max_message_size` if that is less. With 0, every body goes to the store.
    #[must_use]
    pub fn threshold(self, bytes: usize) -> Self {
        Self { threshold: bytes, ..self }
    }

    /// Makes a delivery whole: a pointer is replaced by its payload, and loses the marker
    /// attribute. Any other delivery comes back as it is.
    ///
    /// # Errors
    ///
    /// [`Error::Payload`], with the delivery's receipt.
    pub fn load(&self, mut delivery: Delivery) -> Result<Delivery> {
        match load(&mut delivery.view.stored, Some(self)) {
            Ok(()) => Ok(delivery),
            Err(fault) => Err(load_error(&delivery, fault)),
        }
    }

    /// Prepares a message for a queue outside this process: a large body goes to the store, and
    /// a pointer takes its place.
    ///
    /// Nothing here can see that message leave, so the payload stays until somebody
    /// [frees](Self::free) it, or a lifecycle rule of the bucket does.
    ///
    /// # Errors
    ///
    /// [`Error::Payload`]. A large body must be UTF-8, since AWS's Extended Clients read it as text.
    pub fn export(&self, mut message: Message) -> Result<Message> {
        if is_large(&message, self.threshold, Limits::Sqs)? {
            if let Err(cause) = str::from_utf8(message.body()) {
                return Err(PayloadFault::NotText { valid_up_to: cause.valid_up_to() }.into());
            }
            let (key, size) = (PayloadKey::random(), message.body().len());
            self.put(&key, message.body())?;
            pointer::set_pointer(
                &mut message.stored,
                self.shared.store.bucket(),
                &key,
                size.into(),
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
        Ok(self.shared.delete(&pointer.key)?)
    }

    /// How many payloads the store has failed to delete after their last message left. They
    /// are not tried again.
    pub fn unfreed(&self) -> u64 {
        self.shared.unfreed.load(Relaxed)
    }

    /// The pointer to send to `queue` in place of `message`, if that is large.
    pub(crate) fn offload(
        &self,
        message: &Message,
        queue: &AnyQueue,
        written: &mut WrittenPayloads,
    ) -> Result<Option<Message>> {
        let config = queue.config();
        if !is_large(message, self.threshold.min(config.max_message_size), config.limits)? {
            return Ok(None);
        }
        let mut small = message.clone();
        if config.dedup == Dedup::ByContent {
            // No two pointers are alike.
            small.set_content_dedup_id();
        }
        let payload = self.write_once(message.body(), queue, written)?;
        let marker = Attribute::from_payload_ref(payload.clone());
        pointer::set_pointer(&mut small.stored, self.shared.store.bucket(), &payload.key, marker);
        Ok(Some(small))
    }

    fn write_once(
        &self,
        body: &Bytes,
        queue: &AnyQueue,
        WrittenPayloads(written): &mut WrittenPayloads,
    ) -> Result<Arc<OwnedPayload>> {
        let is_same = |(other, payload): &&(Bytes, Arc<OwnedPayload>)| {
            ptr::eq::<[u8]>(&**other, &**body)
                && Arc::ptr_eq(&payload.shared, &self.shared)
                && payload.is_usable_in(queue)
        };
        if let Some((_, payload)) = written.iter().find(is_same) {
            return Ok(payload.clone());
        }
        let key = PayloadKey::random();
        self.put(&key, body)?;
        let payload = Arc::new(OwnedPayload::new(self.shared.clone(), key, body.len(), queue));
        written.push((body.clone(), payload.clone()));
        Ok(payload)
    }

    fn put(&self, key: &PayloadKey, body: &Bytes) -> Result<(), PayloadFault> {
        self.shared.store.put(key, body.clone()).map_err(|cause| {
            // A part may have been written, or the whole with its reply lost.
            self.shared.discard(key);
            PayloadFault::Io { action: "write", key: key.to_string(), cause }
        })
    }
}

/// A message that is a pointer already is never large, and an empty one is the queue's to refuse.
/// One with the marker and no sound pointer is refused here, since no consumer could read it.
fn is_large(message: &Message, threshold: usize, limits: Limits) -> Result<bool, PayloadFault> {
    let is_large = !message.body().is_empty()
        && Pointer::of(&message.stored)?.is_none()
        && message.size() > threshold;
    if is_large && message.attributes().len() >= ATTRIBUTE_COUNT.max(limits) {
        return Err(PayloadFault::TooManyAttributes);
    }
    Ok(is_large)
}

/// Replaces a pointer with its payload, from the store that leased it or else from `attached`.
pub(crate) fn load(
    stored: &mut StoredMessage,
    attached: Option<&Payloads>,
) -> Result<(), PayloadFault> {
    let Some(pointer) = Pointer::of(stored)? else { return Ok(()) };
    let owned = OwnedPayload::of(stored).filter(|payload| {
        payload.key == pointer.key && !(payload.is_recovered && attached.is_some())
    });
    let shared = owned.map(|payload| &payload.shared).or(attached.map(|payloads| &payloads.shared));
    let Some(shared) = shared else { return Ok(()) };
    require_bucket(shared, &pointer)?;
    let key = || pointer.key.to_string();
    let body = shared.store.get(&pointer.key).map_err(|cause| match cause.kind() {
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
