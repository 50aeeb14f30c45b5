//! The two kinds of queue, which differ in how they send.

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
/// It dereferences to [`AnyQueue`], which has everything but sending. Clones share one queue.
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

/// A FIFO queue: each group's messages are delivered in order, and repeated sends are dropped.
///
/// While a group's first message is in flight, nothing behind it is delivered; other groups go
/// on. It dereferences to [`AnyQueue`], which has everything but sending.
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
    /// Sends a message, without waiting.
    ///
    /// # Errors
    ///
    /// [`Error::Full`], which hands the message back; [`Error::Closed`]; or the rule that the
    /// message breaks, such as [`Error::MessageTooLarge`].
    #[inline]
    pub fn send(&self, message: impl Into<Message>) -> Result<Sent> {
        self.send_message(message.into())
    }

    /// Like [`send`](Self::send), but waits up to `wait` for room in a full queue.
    pub fn send_wait(&self, message: impl Into<Message>, wait: Duration) -> Result<Sent> {
        self.send_message_wait(message.into(), wait)
    }

    /// Sends several messages, in order: all of them or, on any error, none.
    ///
    /// Under [`Limits::Sqs`](crate::Limits::Sqs) a batch has 1 to 10 messages, and 1 MiB in all.
    pub fn send_batch(
        &self,
        messages: impl IntoIterator<Item: Into<Message>>,
    ) -> Result<Vec<Sent>> {
        self.send_message_batch(messages)
    }
}

impl FifoQueue {
    /// Sends a message to the end of `group`, without waiting. A duplicate succeeds, even on a
    /// full queue, and stores nothing.
    ///
    /// # Errors
    ///
    /// Those of [`Queue::send`], [`Error::MissingDedupId`] and [`Error::GroupMismatch`].
    pub fn send(&self, group: impl AsRef<str>, message: impl Into<Message>) -> Result<Sent> {
        let mut message = message.into();
        set_group(&mut message, group.as_ref())?;
        self.engine.send(&mut message, Commit::Now)
    }

    /// Like [`send`](Self::send), but waits up to `wait` for room in a full queue.
    pub fn send_wait(
        &self,
        group: impl AsRef<str>,
        message: impl Into<Message>,
        wait: Duration,
    ) -> Result<Sent> {
        self.send_message_wait(in_group(group.as_ref(), message.into())?, wait)
    }

    /// Sends several messages, each with its group, in order: all of them or, on any error, none.
    ///
    /// Under [`Limits::Sqs`](crate::Limits::Sqs) a batch has 1 to 10 messages, and 1 MiB in all.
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
