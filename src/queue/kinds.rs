//! The handles for standard and FIFO queues, which differ only in their send methods.

use super::any::AnyQueue;
use crate::config::Kind;
use crate::config::limits::collect_batch;
use crate::engine::Commit;
use crate::error::{Error, Result};
use crate::message::{Message, Sent};
use crate::util::text::excerpt;
use std::fmt;
use std::ops::Deref;
use std::time::Duration;

/// A standard queue: each message is delivered at least once, to one receiver at a time.
///
/// It dereferences to [`AnyQueue`], which has the methods for receiving, settling and managing.
/// Clones refer to the same queue.
///
/// ```
/// let jobs = inqueue::Queue::new("jobs")?;
/// jobs.send("resize cat.png")?;
///
/// let job = jobs.receive()?.unwrap();
/// assert_eq!(job.text()?, "resize cat.png");
/// jobs.delete(&job)?;
/// # inqueue::Result::<()>::Ok(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Queue(pub(super) AnyQueue);

/// A FIFO queue: each group's messages are delivered in order, and duplicate sends are dropped.
///
/// While a group's first message is in flight, its later messages are not delivered. Other groups
/// are unaffected. It dereferences to [`AnyQueue`], which has the methods for receiving, settling
/// and managing.
///
/// ```
/// use inqueue::{FifoQueue, Message};
///
/// let orders = FifoQueue::new("orders.fifo")?;
/// orders.send("customer-7", Message::new("paid").dedup_id("order-1-paid"))?;
/// orders.send("customer-7", Message::new("shipped").dedup_id("order-1-shipped"))?;
///
/// let paid = orders.receive()?.unwrap();
/// assert!(orders.receive()?.is_none());
/// orders.delete(&paid)?;
/// assert_eq!(orders.receive()?.unwrap().text()?, "shipped");
/// # inqueue::Result::<()>::Ok(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct FifoQueue(pub(super) AnyQueue);

impl Queue {
    /// Sends a message without waiting for capacity.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Full`], which contains the message, if the queue is full, and
    /// [`Error::Closed`] if it is closed. An invalid message gets a specific error, such as
    /// [`Error::MessageTooLarge`].
    #[inline]
    pub fn send(&self, message: impl Into<Message>) -> Result<Sent> {
        self.send_message(message.into())
    }

    /// Like [`send`](Self::send), but waits up to `wait` for capacity if the queue is full.
    pub fn send_wait(&self, message: impl Into<Message>, wait: Duration) -> Result<Sent> {
        self.send_message_wait(message.into(), wait)
    }

    /// Sends several messages in order. Either all are sent or, on any error, none is.
    ///
    /// Under [`Limits::Sqs`](crate::Limits::Sqs), a batch has 1 to 10 messages and at most 1 MiB.
    pub fn send_batch(
        &self,
        messages: impl IntoIterator<Item: Into<Message>>,
    ) -> Result<Vec<Sent>> {
        self.send_message_batch(messages)
    }
}

impl FifoQueue {
    /// Appends a message to `group` without waiting for capacity. Sending a duplicate succeeds,
    /// even if the queue is full, and stores nothing.
    ///
    /// # Errors
    ///
    /// Returns the errors of [`Queue::send`], as well as [`Error::MissingDedupId`] and
    /// [`Error::GroupMismatch`].
    #[inline]
    pub fn send(&self, group: impl AsRef<str>, message: impl Into<Message>) -> Result<Sent> {
        let mut message = message.into();
        set_group(&mut message, group.as_ref())?;
        self.engine.send(&mut message, Commit::Now)
    }

    /// Like [`send`](Self::send), but waits up to `wait` for capacity if the queue is full.
    pub fn send_wait(
        &self,
        group: impl AsRef<str>,
        message: impl Into<Message>,
        wait: Duration,
    ) -> Result<Sent> {
        self.send_message_wait(in_group(group.as_ref(), message.into())?, wait)
    }

    /// Sends several `(group, message)` pairs in order. Either all are sent or, on any error, none
    /// is.
    ///
    /// Under [`Limits::Sqs`](crate::Limits::Sqs), a batch has 1 to 10 messages and at most 1 MiB.
    pub fn send_batch<G: AsRef<str>, M: Into<Message>>(
        &self,
        messages: impl IntoIterator<Item = (G, M)>,
    ) -> Result<Vec<Sent>> {
        self.engine.send_batch(self.collect_grouped(messages)?, Commit::Now)
    }

    /// Collects a batch, and sets the group of each message.
    pub(super) fn collect_grouped<G: AsRef<str>, M: Into<Message>>(
        &self,
        messages: impl IntoIterator<Item = (G, M)>,
    ) -> Result<Vec<Message>> {
        let pairs = collect_batch(self.engine.limits(), messages.into_iter())?.into_iter();
        pairs.map(|(group, message)| in_group(group.as_ref(), message.into())).collect()
    }
}

impl From<&AnyQueue> for AnyQueue {
    fn from(queue: &AnyQueue) -> AnyQueue {
        queue.clone()
    }
}

#[inline]
pub(super) fn in_group(group: &str, mut message: Message) -> Result<Message> {
    set_group(&mut message, group).map(|()| message)
}

#[inline]
fn set_group(message: &mut Message, group: &str) -> Result<()> {
    match message.stored.metadata.group() {
        None => message.stored.metadata.fields_mut().group = Some(group.into()),
        Some(own) if own == group => {}
        Some(own) => {
            return Err(Error::GroupMismatch { argument: excerpt(group), message: excerpt(own) });
        }
    }
    Ok(())
}

macro_rules! wraps_any_queue {
    ($($queue:ident: $kind:expr),+) => {$(
        impl Deref for $queue {
            type Target = AnyQueue;

            #[inline]
            fn deref(&self) -> &AnyQueue {
                &self.0
            }
        }

        impl From<$queue> for AnyQueue {
            fn from(queue: $queue) -> AnyQueue {
                queue.0
            }
        }

        impl From<&$queue> for AnyQueue {
            fn from(queue: &$queue) -> AnyQueue {
                queue.0.clone()
            }
        }

        impl TryFrom<AnyQueue> for $queue {
            type Error = Error;

            /// Fails with [`Error::WrongKind`] for a queue of the other kind.
            fn try_from(queue: AnyQueue) -> Result<Self> {
                queue.engine.require_kind($kind)?;
                Ok(Self(queue))
            }
        }

        impl fmt::Debug for $queue {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )+};
}

wraps_any_queue!(Queue: Kind::Standard, FifoQueue: Kind::Fifo);
