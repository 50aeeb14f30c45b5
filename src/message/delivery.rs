//! The messages that a receive or a peek returns.

use super::attribute::Attribute;
use super::id::{MessageId, QueueId};
use super::outgoing::Message;
use super::receipt::ReceiptHandle;
use super::stored::StoredMessage;
use crate::clock::Time;
use crate::config::Kind;
use crate::error::{Error, Result};
use crate::util::collections::Key;
use crate::util::text::BytesExcerpt;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::fmt;
use std::num::NonZeroU32;
use std::time::SystemTime;

impl Message {
    /// A message whose body is `value` as JSON. Read it back with [`Delivery::json`].
    ///
    /// ```
    /// #[derive(serde::Serialize, serde::Deserialize)]
    /// struct Resize { width: u32 }
    ///
    /// let jobs = inqueue::Queue::new("jobs")?;
    /// jobs.send(inqueue::Message::json(&Resize { width: 640 })?)?;
    /// assert_eq!(jobs.receive()?.unwrap().json::<Resize>()?.width, 640);
    /// # inqueue::Result::<()>::Ok(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Json`] if the value has no JSON form, such as a map whose keys are not strings.
    pub fn json<T: Serialize + ?Sized>(value: &T) -> Result<Message> {
        serde_json::to_vec(value).map(Message::from).map_err(Error::Json)
    }
}

/// The maximum length, in bytes, of the reason for a failure or a dead letter.
const MAX_REASON_LEN: usize = 1024;

/// Truncates `reason` with an ellipsis if it is too long.
pub(crate) fn shorten_reason(reason: &str) -> Cow<'_, str> {
    const ELLIPSIS: &str = "…";
    if reason.len() <= MAX_REASON_LEN {
        return reason.into();
    }
    let end = (0..=MAX_REASON_LEN - ELLIPSIS.len()).rfind(|&end| reason.is_char_boundary(end));
    [&reason[..end.unwrap_or(0)], ELLIPSIS].concat().into()
}

/// A snapshot of a stored message: the part that [`Delivery`] and [`Peeked`] have in common.
#[derive(Clone)]
pub(crate) struct MessageView {
    pub(crate) stored: StoredMessage,
    pub(crate) queue_id: QueueId,
    pub(crate) receive_count: u32,
    /// Meaningless while `receive_count` is 0.
    pub(crate) first_received_at: Time,
}

impl MessageView {
    pub(crate) fn sequence(&self) -> Option<u128> {
        #[cfg(feature = "aws-sdk")]
        if let Some(remote) = self.stored.metadata.rare().and_then(|it| it.sequence.as_ref()) {
            return Some(**remote);
        }
        (self.queue_id.kind() == Kind::Fifo).then(|| self.stored.seq_no.sequence())
    }

    pub(crate) fn debug<'a, 'b>(
        &self,
        name: &str,
        f: &'a mut fmt::Formatter<'b>,
    ) -> fmt::DebugStruct<'a, 'b> {
        let mut fields = f.debug_struct(name);
        fields
            .field("id", &self.stored.id(self.queue_id.key))
            .field("body", &BytesExcerpt(&self.stored.body))
            .field("group", &self.stored.metadata.group())
            .field("receive_count", &self.receive_count);
        fields
    }
}

/// Defines the accessors of a message, for a type with a `view` field.
macro_rules! message_readers {
    () => {
        /// The body.
        #[inline]
        pub fn body(&self) -> &Bytes {
            &self.view.stored.body
        }

        /// The body as text.
        ///
        /// # Errors
        ///
        /// [`Error::NotText`] if it is not UTF-8.
        pub fn text(&self) -> Result<&str> {
            std::str::from_utf8(self.body()).map_err(Error::NotText)
        }

        /// The body, read as JSON.
        ///
        /// # Errors
        ///
        /// [`Error::Json`] if it is not JSON, or not a `T`.
        pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
            serde_json::from_slice(self.body()).map_err(Error::Json)
        }

        /// The id that the send returned.
        pub fn id(&self) -> MessageId {
            self.view.stored.id(self.view.queue_id.key)
        }

        /// How many times the message has been received, in this queue and any that it was
        /// dead-lettered from. For a delivery, this includes the current receive.
        pub fn receive_count(&self) -> u32 {
            self.view.receive_count
        }

        /// When the message was sent. Dead-lettering does not change it.
        pub fn sent_at(&self) -> SystemTime {
            self.view.queue_id.timeline().timestamp(self.view.stored.sent_at)
        }

        /// The message's group, if it has one.
        pub fn group(&self) -> Option<&str> {
            self.view.stored.metadata.group()
        }

        /// The deduplication id: the sender's, the body's SHA-256 in hex, or, after a
        /// dead-letter move or a redrive, the id that the message had before it.
        pub fn dedup_id(&self) -> Option<&str> {
            self.view.stored.metadata.dedup_id()
        }

        /// The [unique key](crate::Message::unique_key), if the sender set one.
        pub fn unique_key(&self) -> Option<&str> {
            self.view.stored.metadata.unique_key()
        }

        /// On a FIFO queue, a number that increases within the group.
        pub fn sequence(&self) -> Option<u128> {
            self.view.sequence()
        }

        /// The attribute of this name. Names are case-sensitive.
        pub fn attribute(&self, name: &str) -> Option<&Attribute> {
            self.view.stored.metadata.attribute(name)
        }

        /// The attributes, sorted by name.
        pub fn attributes(&self) -> impl ExactSizeIterator<Item = (&str, &Attribute)> {
            self.view.stored.metadata.attributes()
        }

        /// The trace header, if the sender set one.
        pub fn trace_header(&self) -> Option<&str> {
            self.view.stored.metadata.trace_header()
        }

        /// For a dead letter, the name of the queue that it last came from.
        pub fn dead_letter_source(&self) -> Option<&str> {
            Some(&self.view.stored.metadata.dlq_source()?.queue.name)
        }

        /// For a dead letter, why it was moved: the reason that a worker or a call of
        /// `dead_letter` gave, or else [`OUT_OF_RECEIVES`](crate::Delivery::OUT_OF_RECEIVES).
        pub fn dead_letter_reason(&self) -> Option<&str> {
            let reason = self.view.stored.metadata.dlq_source()?.reason.as_deref();
            Some(reason.unwrap_or($crate::Delivery::OUT_OF_RECEIVES))
        }
    };
}
pub(crate) use message_readers;

/// A received message, hidden from other receivers until its visibility timeout ends.
///
/// Pass it by reference to [`delete`](crate::AnyQueue::delete) when the work is done. Dropping
/// it does nothing: the message is delivered again when its timeout ends.
#[derive(Clone)]
pub struct Delivery {
    pub(crate) view: MessageView,
    pub(crate) slot: Key,
    pub(crate) delivery: u32,
}

impl Delivery {
    /// The [reason](Self::dead_letter_reason) of a dead letter that a receive moved, because it
    /// had been received `max_receives` times.
    pub const OUT_OF_RECEIVES: &str = "it used up its receives without being deleted";

    message_readers!();

    /// Creates an empty delivery, for a receive to fill in.
    #[inline(always)]
    pub(crate) fn blank(queue_id: QueueId) -> Self {
        let view = MessageView {
            stored: StoredMessage::default(),
            queue_id,
            receive_count: 0,
            first_received_at: Time::ZERO,
        };
        Self { view, slot: Key(NonZeroU32::MAX), delivery: 0 }
    }

    /// Returns the time of this receive if it was the first. Later ones do not carry their time.
    #[inline]
    pub(crate) fn received_at(&self) -> Option<Time> {
        (self.delivery == 1 && self.view.receive_count == 1).then_some(self.view.first_received_at)
    }

    /// The handle with which to delete this delivery or change its visibility.
    #[inline]
    pub fn receipt_handle(&self) -> ReceiptHandle {
        ReceiptHandle {
            queue: self.view.queue_id.key,
            seq_no: self.view.stored.seq_no,
            slot: self.slot,
            delivery: self.delivery,
        }
    }

    /// When the message was first received.
    pub fn first_received_at(&self) -> SystemTime {
        self.view.queue_id.timeline().timestamp(self.view.first_received_at)
    }
}

impl From<&Delivery> for ReceiptHandle {
    #[inline]
    fn from(delivery: &Delivery) -> Self {
        delivery.receipt_handle()
    }
}

impl From<&&Delivery> for ReceiptHandle {
    fn from(delivery: &&Delivery) -> Self {
        delivery.receipt_handle()
    }
}

impl From<Delivery> for ReceiptHandle {
    #[inline]
    fn from(delivery: Delivery) -> Self {
        delivery.receipt_handle()
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view.debug("Delivery", f).finish_non_exhaustive()
    }
}

/// The state of a stored message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum MessageState {
    /// Waiting to be received, or waiting behind an earlier message of its FIFO group.
    #[default]
    Visible,
    /// Received, and hidden until it is deleted or its visibility timeout ends.
    InFlight,
    /// Hidden until its delay ends.
    Delayed,
}

/// A stored message, seen through [`peek`](crate::AnyQueue::peek) without being received.
#[derive(Clone)]
pub struct Peeked {
    pub(crate) view: MessageView,
    pub(crate) state: MessageState,
    /// By the wall clock.
    pub(crate) visible_at: Option<Time>,
}

impl Peeked {
    message_readers!();

    /// A visible message that has never been received.
    pub(crate) fn fresh(stored: StoredMessage, queue_id: QueueId) -> Self {
        let view =
            MessageView { stored, queue_id, receive_count: 0, first_received_at: Time::ZERO };
        Self { view, state: MessageState::Visible, visible_at: None }
    }

    /// When a delayed or in-flight message becomes visible. It is `None` for a visible message.
    pub fn visible_at(&self) -> Option<SystemTime> {
        self.visible_at.map(SystemTime::from)
    }

    /// The message's state at the time of the peek.
    pub fn state(&self) -> MessageState {
        self.state
    }

    /// When the message was first received, if it has been.
    pub fn first_received_at(&self) -> Option<SystemTime> {
        let MessageView { queue_id, receive_count, first_received_at, .. } = self.view;
        (receive_count > 0).then(|| queue_id.timeline().timestamp(first_received_at))
    }
}

impl MessageView {
    /// A new message with this one's body, attributes, group and trace header.
    pub(crate) fn to_message(&self) -> Message {
        let mut message = Message::from(&self.stored.body);
        message.stored.metadata = self.stored.metadata.for_forwarding();
        message
    }
}

/// A message to send on, with the delivery's body, attributes, group and trace header. If the body
/// points at a large payload, the message shares that payload.
///
/// It has no deduplication id, so that a FIFO queue does not drop it as a repeat of the original.
impl From<&Delivery> for Message {
    fn from(delivery: &Delivery) -> Self {
        delivery.view.to_message()
    }
}

/// A message to send on, as from a [`Delivery`].
impl From<&Peeked> for Message {
    fn from(peeked: &Peeked) -> Self {
        peeked.view.to_message()
    }
}

impl fmt::Debug for Peeked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view.debug("Peeked", f).field("state", &self.state).finish_non_exhaustive()
    }
}
