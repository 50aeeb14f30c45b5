//! Async versions of the methods that can wait.

use super::any::AnyQueue;
use super::kinds::{FifoQueue, Queue, in_group};
use crate::clock;
use crate::config::limits::WAIT;
use crate::config::{ReceiveOptions, ReceiveRequest};
use crate::engine::{Commit, WaitFor};
use crate::error::{Error, Result};
use crate::message::{Delivery, Message, ReceiptHandle, Sent};
use std::slice;
use std::time::{Duration, Instant};
use tokio::task::coop::consume_budget;

/// # Async calls
///
/// These methods require the `tokio` feature. They can be mixed with blocking calls on the same
/// queue, and share its wait lists. Methods without an async version never wait, so async code can
/// call them directly.
///
/// Each method is *cancel-safe*: a future that is dropped before it completes has neither received
/// nor sent a message, and forwards any wake-up to another waiter. If a woken future is kept but
/// not polled, other waiters are woken after 10 ms.
///
/// The exception is a send to a durable queue. If it is dropped while waiting for the disk, its
/// message has already been sent.
///
/// A wait ends when its length has elapsed on either the queue's clock or the runtime's. Under
/// `start_paused`, use [`Clock::tokio`](crate::Clock::tokio) to skip delays and visibility timeouts
/// as well. The runtime must have its timer enabled. Outside a tokio runtime, a wait uses a shared
/// timer thread, and fails with [`Error::Spawn`] if that thread cannot be started.
///
/// ```
/// use std::time::Duration;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> inqueue::Result<()> {
/// let jobs = inqueue::Queue::new("jobs")?;
/// jobs.send("resize cat.png")?;
///
/// if let Some(job) = jobs.receive_wait_async(Duration::from_secs(20)).await? {
///     jobs.delete(&job)?;
/// }
/// # Ok(()) }
/// ```
impl AnyQueue {
    /// The async version of [`receive_wait`](Self::receive_wait). Cancel-safe.
    pub async fn receive_wait_async(&self, wait: Duration) -> Result<Option<Delivery>> {
        consume_budget().await;
        if self.engine.loads_async() {
            WAIT.check(self.engine.limits(), wait)?;
        } else {
            let mut delivery = None;
            self.engine.receive_one(wait, &mut delivery)?;
            if delivery.is_some() {
                return Ok(delivery);
            }
        }
        // Boxed to keep the future small, which speeds up receives that do not wait.
        Box::pin(self.engine.receive_waiting_async(ReceiveRequest::ONE, wait)).await
    }

    /// The async version of [`receive_batch`](Self::receive_batch). Cancel-safe.
    pub async fn receive_batch_async(
        &self,
        options: impl Into<ReceiveOptions>,
    ) -> Result<Vec<Delivery>> {
        let options = options.into();
        consume_budget().await;
        if self.engine.loads_async() {
            options.check(self.engine.limits())?;
        } else {
            let batch = self.engine.receive_batch(&options)?;
            if !batch.is_empty() {
                return Ok(batch);
            }
        }
        let wait = self.engine.wait_time(&options);
        Box::pin(self.engine.receive_waiting_async(options.request(), wait)).await
    }

    /// The async version of [`send_message`](Self::send_message). Cancel-safe.
    pub async fn send_message_async(&self, mut message: Message) -> Result<Sent> {
        consume_budget().await;
        if self.engine.is_durable() {
            Box::pin(self.engine.make_room_async(slice::from_ref(&message))).await?;
        }
        let sent = self.engine.send(&mut message, Commit::ByCaller)?;
        self.engine.commit_send_async().await.map(|()| sent)
    }

    /// The async version of [`wait_drained`](Self::wait_drained). Cancel-safe.
    pub async fn wait_drained_async(&self, wait: Duration) -> bool {
        consume_budget().await;
        let mut start = None::<Instant>;
        let wait_once = || {
            let elapsed = start.map_or(Duration::ZERO, |start| start.elapsed());
            start.get_or_insert_with(Instant::now);
            let attempt = self.engine.drain_attempt();
            let outcome =
                self.engine.wait_async(WaitFor::Drain, wait.saturating_sub(elapsed), attempt);
            async {
                match outcome.await {
                    Err(Error::Spawn(cause)) => Err(cause),
                    outcome => Ok(matches!(outcome, Ok(Some(true)))),
                }
            }
        };
        self.engine.is_drained() || clock::retry_until_ok(wait_once).await
    }

    /// Like [`release`](Self::release), but the message's FIFO group is served next. Used when a
    /// receive is cancelled.
    pub(crate) fn release_to_front(&self, receipt: ReceiptHandle) -> Result<()> {
        self.engine.settle(receipt, |state| state.release_to_front(receipt))
    }

    /// The async version of [`send_message_batch`](Self::send_message_batch). Cancel-safe.
    pub async fn send_message_batch_async(
        &self,
        messages: impl IntoIterator<Item: Into<Message>>,
    ) -> Result<Vec<Sent>> {
        consume_budget().await;
        let messages = self.collect_batch(messages)?;
        if self.engine.is_durable() {
            Box::pin(self.engine.make_room_async(&messages)).await?;
        }
        let sent = self.engine.send_batch(messages, Commit::ByCaller)?;
        self.engine.commit_send_async().await.map(|()| sent)
    }

    /// The async version of [`send_message_wait`](Self::send_message_wait). Cancel-safe: dropping
    /// the future drops the message without sending it.
    pub async fn send_message_wait_async(
        &self,
        mut message: Message,
        wait: Duration,
    ) -> Result<Sent> {
        consume_budget().await;
        if self.engine.is_durable() {
            Box::pin(self.engine.make_room_async(slice::from_ref(&message))).await?;
        }
        self.engine.inject_send_faults(slice::from_ref(&message))?;
        let mut sent = self.engine.try_send_unless_full(&mut message)?;
        if sent.is_none() {
            sent = Box::pin(self.engine.send_waiting_async(&mut message, wait)).await?;
        }
        let sent = self.engine.finish_send(sent, &mut message)?;
        self.engine.commit_send_async().await.map(|()| sent)
    }
}

/// # Async sends
///
/// These methods require the `tokio` feature, and are [cancel-safe](AnyQueue#async-calls).
impl Queue {
    /// The async version of [`send`](Self::send). Cancel-safe.
    pub async fn send_async(&self, message: impl Into<Message>) -> Result<Sent> {
        consume_budget().await;
        // An in-memory send never waits, so it skips the cost of setting up the larger future.
        if self.engine.is_durable() {
            return Box::pin(self.send_message_async(message.into())).await;
        }
        self.send(message)
    }

    /// The async version of [`send_wait`](Self::send_wait). Cancel-safe: dropping the future drops
    /// the message without sending it.
    pub async fn send_wait_async(
        &self,
        message: impl Into<Message>,
        wait: Duration,
    ) -> Result<Sent> {
        self.send_message_wait_async(message.into(), wait).await
    }

    /// The async version of [`send_batch`](Self::send_batch). Cancel-safe.
    pub async fn send_batch_async(
        &self,
        messages: impl IntoIterator<Item: Into<Message>>,
    ) -> Result<Vec<Sent>> {
        self.send_message_batch_async(messages).await
    }
}

/// # Async sends
///
/// These methods require the `tokio` feature, and are [cancel-safe](AnyQueue#async-calls).
impl FifoQueue {
    /// The async version of [`send`](Self::send). Cancel-safe.
    pub async fn send_async(
        &self,
        group: impl AsRef<str>,
        message: impl Into<Message>,
    ) -> Result<Sent> {
        let message = in_group(group.as_ref(), message.into())?;
        self.send_message_async(message).await
    }

    /// The async version of [`send_wait`](Self::send_wait). Cancel-safe: dropping the future drops
    /// the message without sending it.
    pub async fn send_wait_async(
        &self,
        group: impl AsRef<str>,
        message: impl Into<Message>,
        wait: Duration,
    ) -> Result<Sent> {
        let message = in_group(group.as_ref(), message.into())?;
        self.send_message_wait_async(message, wait).await
    }

    /// The async version of [`send_batch`](Self::send_batch). Cancel-safe.
    pub async fn send_batch_async<G: AsRef<str>, M: Into<Message>>(
        &self,
        messages: impl IntoIterator<Item = (G, M)>,
    ) -> Result<Vec<Sent>> {
        let messages = self.collect_grouped(messages)?;
        self.send_message_batch_async(messages).await
    }
}
