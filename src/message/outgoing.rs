//! A message before it is sent, and the result of sending it.

use super::attribute::Attribute;
use super::buffer::trim_vec;
use super::id::{MessageId, QueueId, QueueKey, SeqNo};
use super::payload_ref::{PAYLOAD_MARKER, PointerRegistration};
use super::stored::{Metadata, StoredMessage};
use crate::clock::Time;
use crate::config::Kind;
use crate::util::text::BytesExcerpt;
use bytes::Bytes;
use std::borrow::Cow;
use std::time::{Duration, SystemTime};
use std::{fmt, mem};

/// A message to send: a body, with optional attributes, group, deduplication id and delay.
///
/// Strings and bytes convert into a plain message, so `send` accepts them directly. An owned
/// body is moved, not copied, unless it is a `Vec` or `String` that is mostly spare capacity.
/// Cloning a message shares its body. Nothing is checked until the send.
///
/// ```
/// use inqueue::{Message, Queue};
/// use std::time::Duration;
///
/// let jobs = Queue::new("jobs")?;
/// jobs.send("resize cat.png")?;
/// jobs.send(Message::new("digest").delay(Duration::from_secs(5)).attribute("kind", "mail"))?;
/// # inqueue::Result::<()>::Ok(())
/// ```
#[derive(Clone)]
#[must_use = "a message does nothing until it is sent"]
pub struct Message {
    /// When the queue accepts the send, it takes this and sets its time and sequence number.
    pub(crate) stored: StoredMessage,
    pub(crate) delay: Delay,
}

#[derive(Clone, Copy)]
pub(crate) enum Delay {
    OfQueue,
    Own(Duration),
    /// The sender has already validated it, and it may exceed the queue's retention.
    #[cfg_attr(not(feature = "sqs"), allow(dead_code))]
    Checked(Duration),
}

impl Message {
    /// A message with this body: `&str`, `&String`, `String`, `&[u8]`, `&[u8; N]`, `Vec<u8>`
    /// or [`Bytes`]. A body may hold any bytes, but must not be empty.
    #[inline]
    pub fn new(body: impl Into<Message>) -> Self {
        body.into()
    }

    /// Hides the message for this long after it is sent, in place of the queue's delay.
    ///
    /// A FIFO queue refuses any delay but zero, and applies its own regardless.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.delay = Delay::Own(delay);
        self
    }

    /// Hides the message until `time`, in place of any delay. A time in the past means now.
    ///
    /// It can be any time, under either [`Limits`](crate::Limits), and the message's retention
    /// starts when it is due. On the system clock it follows the wall clock, across restarts and
    /// while the machine sleeps.
    ///
    /// A FIFO queue refuses it. A `RemoteQueue` accepts a time up to 15 minutes ahead.
    pub fn deliver_at(mut self, time: SystemTime) -> Self {
        self.stored.metadata.scheduling_mut().deliver_at = Some(time.into());
        self
    }

    /// Sets a key of 1 to 128 bytes, which at most one message in the queue can have.
    ///
    /// While a message with this key is delayed, visible or in flight, sending another stores
    /// nothing and returns a [duplicate](Sent::is_duplicate) with the first one's id. The key is free
    /// as soon as that message leaves the queue. A FIFO queue and a `RemoteQueue` refuse it.
    ///
    /// ```
    /// use inqueue::{Message, Queue};
    /// use std::time::{Duration, SystemTime};
    ///
    /// let jobs = Queue::new("jobs")?;
    /// let tomorrow = SystemTime::now() + Duration::from_secs(86_400);
    /// let report = Message::new("report").deliver_at(tomorrow).unique_key("daily-report");
    /// let (first, second) = (jobs.send(&report)?, jobs.send(&report)?);
    /// assert!(second.is_duplicate());
    /// assert_eq!(second.id(), first.id());
    /// # inqueue::Result::<()>::Ok(())
    /// ```
    pub fn unique_key(mut self, key: impl AsRef<str>) -> Self {
        self.stored.metadata.scheduling_mut().unique_key = Some(key.as_ref().into());
        self
    }

    /// Adds an attribute, or replaces the one of that name. Names are case-sensitive.
    #[inline]
    pub fn attribute(mut self, name: impl AsRef<str>, value: impl Into<Attribute>) -> Self {
        let name = name.as_ref();
        self.stored.metadata.set_attribute(name, &value.into());
        if name == PAYLOAD_MARKER {
            // The message may be a copy of a pointer, which must keep the payload alive.
            self.stored.metadata.set_payload(PointerRegistration::find(&self.stored.body));
        }
        self
    }

    /// Sets the id by which a FIFO queue recognises a repeated send: 1 to 128 ASCII
    /// characters, without spaces. A standard queue refuses it.
    #[inline]
    pub fn dedup_id(mut self, id: impl AsRef<str>) -> Self {
        self.stored.metadata.fields_mut().dedup_id = Some(id.as_ref().into());
        self
    }

    /// Sets the message's group: 1 to 128 ASCII characters, without spaces.
    ///
    /// A FIFO queue delivers each group in order.
    ///
    /// On a standard queue it names a tenant, so that one tenant's flood does not delay the
    /// others. A tenant with at least 30 messages in flight, and over a tenth of all that are,
    /// becomes *noisy*: it is served only when no other message is waiting. It is quiet again
    /// once its backlog is empty, or after 5 minutes with nothing in flight.
    ///
    /// However few messages are in flight, a tenant that has had 30 deliveries from one backlog
    /// takes turns with the others for the rest of it. A queue made by the SQS protocol's
    /// `CreateQueue` does not do this, since SQS does not.
    #[inline]
    pub fn group(mut self, group: impl AsRef<str>) -> Self {
        self.stored.metadata.fields_mut().group = Some(group.as_ref().into());
        self
    }

    /// Sets the X-Ray trace header, as in `Root=1-5759e988-bd862e3fe1be46a994272793`. It
    /// counts towards neither the size nor the number of attributes.
    pub fn trace_header(mut self, header: impl AsRef<str>) -> Self {
        self.stored.metadata.rare_mut().trace_header = Some(header.as_ref().into());
        self
    }

    /// The body.
    pub fn body(&self) -> &Bytes {
        &self.stored.body
    }

    /// The message's own [delay](Self::delay), if it has one.
    #[inline]
    pub fn get_delay(&self) -> Option<Duration> {
        match self.delay {
            Delay::OfQueue => None,
            Delay::Own(delay) | Delay::Checked(delay) => Some(delay),
        }
    }

    /// The [time at which it is due](Self::deliver_at), if it has one.
    pub fn get_deliver_at(&self) -> Option<SystemTime> {
        self.stored.metadata.deliver_at().map(SystemTime::from)
    }

    /// The [unique key](Self::unique_key), if it has one.
    pub fn get_unique_key(&self) -> Option<&str> {
        self.stored.metadata.unique_key()
    }

    /// The [group](Self::group), if it has one.
    pub fn get_group(&self) -> Option<&str> {
        self.stored.metadata.group()
    }

    /// The [deduplication id](Self::dedup_id), if it has one.
    pub fn get_dedup_id(&self) -> Option<&str> {
        self.stored.metadata.dedup_id()
    }

    /// The attribute of this name. Names are case-sensitive.
    pub fn get_attribute(&self, name: &str) -> Option<&Attribute> {
        self.stored.metadata.attribute(name)
    }

    /// The attributes, sorted by name.
    pub fn attributes(&self) -> impl ExactSizeIterator<Item = (&str, &Attribute)> {
        self.stored.metadata.attributes()
    }

    /// The bytes that count against a queue's size limit: the body, and each attribute's
    /// name, data type and value.
    #[inline]
    pub fn size(&self) -> usize {
        self.stored.body.len() + self.stored.metadata.attributes_size()
    }

    #[inline(always)]
    pub(crate) fn from_stored(stored: StoredMessage) -> Self {
        Self { stored, delay: Delay::OfQueue }
    }

    /// Moves the contents out of a message that the queue has accepted.
    #[inline(always)]
    pub(crate) fn take_stored(&mut self, sent_at: Time, seq_no: SeqNo) -> StoredMessage {
        let (body, metadata) =
            (mem::take(&mut self.stored.body), mem::take(&mut self.stored.metadata));
        StoredMessage { body, metadata, sent_at, seq_no }
    }

    /// Like [`take_stored`](Self::take_stored), given the metadata of an `earlier` message of the
    /// same group. If neither has anything but the group, the result shares that allocation.
    #[inline(always)]
    pub(crate) fn take_stored_sharing(
        &mut self,
        earlier: &Metadata,
        sent_at: Time,
        seq_no: SeqNo,
    ) -> StoredMessage {
        if !(self.stored.metadata.has_only_group() && earlier.has_only_group()) {
            return self.take_stored(sent_at, seq_no);
        }
        let body = mem::take(&mut self.stored.body);
        StoredMessage { body, metadata: earlier.clone(), sent_at, seq_no }
    }
}

impl From<Bytes> for Message {
    #[inline]
    fn from(body: Bytes) -> Self {
        Self::from_stored(body.into())
    }
}

macro_rules! message_from {
    ($($source:ty => $convert:expr;)+) => {$(
        impl From<$source> for Message {
            #[inline]
            fn from(body: $source) -> Self {
                $convert(body).into()
            }
        }
    )+};
}

message_from! {
    Vec<u8> => trim_vec;
    String => String::into_bytes;
    &[u8] => Bytes::copy_from_slice;
    &str => str::as_bytes;
    &String => String::as_bytes;
    &&str => |text: &&str| Message::from(*text);
    Cow<'_, str> => Cow::<str>::into_owned;
    &Vec<u8> => Vec::as_slice;
    &Bytes => Bytes::clone;
    &Message => Message::clone;
}

impl<const N: usize> From<&[u8; N]> for Message {
    fn from(body: &[u8; N]) -> Self {
        body.as_slice().into()
    }
}

impl<const N: usize> From<[u8; N]> for Message {
    fn from(body: [u8; N]) -> Self {
        body.as_slice().into()
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("body", &BytesExcerpt(&self.stored.body))
            .field("delay", &self.get_delay())
            .field("deliver_at", &self.get_deliver_at())
            .field("unique_key", &self.get_unique_key())
            .field("group", &self.stored.metadata.group())
            .field("dedup_id", &self.stored.metadata.dedup_id())
            .field("attributes", &Vec::from_iter(self.attributes()))
            .finish()
    }
}

/// The result of a successful send.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Sent {
    pub(crate) id: SentId,
    pub(crate) seq_no: SeqNo,
    pub(crate) kind: Kind,
    pub(crate) duplicate: bool,
}

/// Most senders never read the id, so it is computed on demand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SentId {
    Numbered(QueueKey),
    Known(MessageId),
}

impl SentId {
    #[inline]
    pub(crate) fn resolve(self, seq_no: SeqNo) -> MessageId {
        match self {
            Self::Numbered(key) => MessageId::derive(key, seq_no),
            Self::Known(id) => id,
        }
    }
}

impl Sent {
    #[inline]
    pub(crate) fn new(queue_id: QueueId, seq_no: SeqNo) -> Self {
        Self { id: SentId::Numbered(queue_id.key), seq_no, kind: queue_id.kind(), duplicate: false }
    }

    /// The message's id. For a duplicate, the original's.
    pub fn id(&self) -> MessageId {
        self.id.resolve(self.seq_no)
    }

    /// On a FIFO queue, a number that increases within the group. For a duplicate, the original's.
    pub fn sequence(&self) -> Option<u128> {
        (self.kind == Kind::Fifo).then(|| self.seq_no.sequence())
    }

    /// Whether the queue stored nothing, because it had seen this deduplication id or has a message
    /// with this [unique key](Message::unique_key).
    pub fn is_duplicate(&self) -> bool {
        self.duplicate
    }
}

impl fmt::Debug for Sent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sent")
            .field("id", &self.id())
            .field("sequence", &self.sequence())
            .field("duplicate", &self.duplicate)
            .finish()
    }
}
