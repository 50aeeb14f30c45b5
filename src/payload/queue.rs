//! A queue with a payload store attached.

use super::payloads::{Payloads, WrittenPayloads};
use crate::config::ReceiveOptions;
use crate::error::{Error, Result};
use crate::message::{Delivery, Message, ReceiptHandle, Sent};
use crate::queue::AnyQueue;
use crate::util::cleanup;
use std::time::Duration;

/// A queue handle that writes large bodies to a store on sending, and reads them on receiving.
///
/// A payload that it wrote is freed when the last message that points at it is deleted, expires
/// or is purged, in this queue or any that it has moved to. A delete or a purge waits for the
/// store, while an expiry frees the payload in the background. Other clients' payloads are read,
/// and never freed.
///
/// Each call is like the queue's own of that name, and may also fail with [`Error::Payload`].
/// For a FIFO queue, give each message a [group](Message::group).
#[derive(Clone, Debug)]
pub struct PayloadQueue {
    pub(crate) queue: AnyQueue,
    pub(crate) payloads: Payloads,
}

impl Payloads {
    /// Returns a handle to `queue` that sends and receives through this store. The queue's other
    /// handles, and the SQS protocol, see the pointers.
    ///
    /// After a durable broker is reopened, this also lets all of its queues free their payloads.
    pub fn attach(&self, queue: impl Into<AnyQueue>) -> PayloadQueue {
        let queue = queue.into();
        #[cfg(feature = "durable")]
        if let Some(storage) = queue.engine.store().and_then(crate::durable::StorageHandle::of) {
            super::recovery::attach_store(&storage, &self.shared);
        }
        PayloadQueue { queue, payloads: self.clone() }
    }
}

impl PayloadQueue {
    /// The underlying queue, for calls that neither send nor read a body.
    pub fn queue(&self) -> &AnyQueue {
        &self.queue
    }

    /// Sends a message of any size. If the send is refused or is a duplicate, nothing stays in
    /// the store.
    pub fn send(&self, message: impl Into<Message>) -> Result<Sent> {
        self.send_with(message.into(), |small| self.queue.send_message(small))
    }

    /// Like [`send`](Self::send), but waits up to `wait` for room in a full queue.
    pub fn send_wait(&self, message: impl Into<Message>, wait: Duration) -> Result<Sent> {
        self.send_with(message.into(), |small| self.queue.send_message_wait(small, wait))
    }

    /// Sends several messages, in order: all of them or, on any error, none. Only their
    /// pointers count towards the size of the batch.
    pub fn send_batch(
        &self,
        messages: impl IntoIterator<Item: Into<Message>>,
    ) -> Result<Vec<Sent>> {
        let whole = self.queue.collect_batch(messages)?;
        let sent = cleanup::inline(|| {
            let small = whole.iter().map(|message| self.offload(message));
            self.queue.send_message_batch(small.collect::<Result<Vec<_>>>()?)
        });
        sent.map_err(|error| with_original_messages(error, whole))
    }

    /// Receives a message if one is available.
    pub fn receive(&self) -> Result<Option<Delivery>> {
        self.receive_wait(Duration::ZERO)
    }

    /// Receives a message, waiting up to `wait` for one.
    pub fn receive_wait(&self, wait: Duration) -> Result<Option<Delivery>> {
        self.queue.receive_wait(wait)?.map(|delivery| self.payloads.load(delivery)).transpose()
    }

    /// Receives a batch of messages. Each has its own result, so that one missing
    /// payload does not hold up the rest.
    pub fn receive_batch(
        &self,
        options: impl Into<ReceiveOptions>,
    ) -> Result<Vec<Result<Delivery>>> {
        let batch = self.queue.receive_batch(options)?;
        Ok(batch.into_iter().map(|delivery| self.payloads.load(delivery)).collect())
    }

    /// Receives messages one at a time, until the queue ends. It continues after an
    /// [`Error::Payload`].
    pub fn iter(&self) -> impl Iterator<Item = Result<Delivery>> {
        self.queue.iter().map(|delivery| self.payloads.load(delivery?))
    }

    /// Deletes a message and, unless another points at it, its payload.
    pub fn delete(&self, handle: impl Into<ReceiptHandle>) -> Result<()> {
        self.queue.delete(handle)
    }

    fn send_with(
        &self,
        whole: Message,
        send: impl FnOnce(Message) -> Result<Sent>,
    ) -> Result<Sent> {
        // If the queue drops the pointer, its payload is freed before this returns.
        let sent = cleanup::inline(|| send(self.offload(&whole)?));
        sent.map_err(|error| with_original_messages(error, vec![whole]))
    }

    /// Returns the message to send: a pointer if `whole` is large, and otherwise a clone.
    pub(super) fn offload(&self, whole: &Message) -> Result<Message> {
        let pointer = self.payloads.offload(whole, &self.queue, &mut WrittenPayloads::default())?;
        Ok(pointer.unwrap_or_else(|| whole.clone()))
    }
}

/// Makes an [`Error::Full`] contain the messages that the caller sent, instead of their pointers.
pub(crate) fn with_original_messages(mut error: Error, whole: Vec<Message>) -> Error {
    if let Error::Full { messages, .. } = &mut error {
        // The pointers may be the last references to their payloads.
        cleanup::inline(|| *messages = whole);
    }
    error
}
