//! The async twins of the calls that can wait.

use super::any::AnyQueue;
use super::kinds::{FifoQueue, Queue, in_group};
use crate::clock;
use crate::config::{ReceiveOptions, ReceiveRequest};
use crate::engine::{Commit, WaitFor};
use crate::error::{Error, Result};
use crate::message::{Delivery, Message, ReceiptHandle, Sent};
use std::slice;
use std::time::{Duration, Instant};
use tokio::task::coop::consume_budget;

/// # Async calls
///
/// These need the feature `tokio`. They share a queue, and its line of waiters, with the
/// blocking calls. The calls that have no twin never wait, so async code uses them as they are.
///
/// Each is *cancel-safe*: a future that is dropped before it is ready has taken no message and
/// sent none, and passes on any wake-up that it was given. If one is kept but not polled, its
/// wake-up goes to other waiters after 10 ms.
///
/// The exception is a send to a durable queue that is dropped while it waits for the disk: its
/// message has been sent.
///
/// A wait ends when the queue's clock says so, or after its length in the runtime's time.
/// Under `start_paused`, use [`Clock::tokio`](crate::Clock::tokio) to skip delays and
/// visibility timeouts as well. The runtime must have its timer enabled. Outside a tokio runtime
/// a wait uses a shared timer thread, and fails with [`Error::Spawn`] if that cannot be started.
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
    /// [`receive_wait`](Self::receive_wait), without blocking. Cancel-safe.
    pub async fn receive_wait_async(&self, wait: Duration) -> Result<Option<Delivery>> {
        consume_budget().await;
        {
            let mut delivery = None;
            self.engine.receive_one(wait, &mut delivery)?;
            if delivery.is_some() {
                return Ok(delivery);
            }
        }
        // Boxed, so that a receive which need not wait has a small future to set up.
        Box::pin(self.engine.receive_waiting_async(ReceiveRequest::ONE, wait)).await
    }

    /// [`receive_batch`](Self::receive_batch), without blocking. Cancel-safe.
    pub async fn receive_batch_async(
        &self,
        options: impl Into<ReceiveOptions>,
    ) -> Result<Vec<Delivery>> {
        let options = options.into();
        consume_budget().await;
        let batch = self.engine.receive_batch(&options)?;
        if !batch.is_empty() {
            return Ok(batch);
        }
        let wait = self.engine.wait_time(&options);
        Box::pin(self.engine.receive_waiting_async(options.request(), wait)).await
    }

    /// [`send_message`](Self::send_message), without blocking. Cancel-safe.
    pub async fn send_message_async(&self, mut message: Message) -> Result<Sent> {
        consume_budget().await;
        let sent = self.engine.send(&mut message, Commit::ByCaller)?;
        self.engine.commit_send_async().await.map(|()| sent)
    }

    /// [`wait_drained`](Self::wait_drained), without blocking. Cancel-safe.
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

    /// [`release`](Self::release), for a receive that was dropped: its FIFO group is served next.
    pub(crate) fn release_to_front(&self, receipt: ReceiptHandle) -> Result<()> {
        self.engine.settle(receipt, |state| state.release_to_front(receipt))
    }

    /// The async version of [`send_message_batch`](Self::send_message_batch). Cancel-safe.
    pub async fn send_message_batch_async(
        &self,
        messages: impl IntoIterator<Item: Into<Message>>,
    ) -> Result<Vec<Sent>> {
        consume_budget().await;
        let sent = self.engine.send_batch(self.collect_batch(messages)?, Commit::ByCaller)?;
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
        self.engine.inject_send_faults(slice::from_ref(&message))?;
        let mut attempt = || self.engine.try_send(&mut message);
        let mut sent = attempt()?;
        if sent.is_none() {
            sent = Box::pin(self.engine.wait_async(WaitFor::Capacity, wait, attempt)).await?;
        }
        let sent = self.engine.finish_send(sent, &mut message)?;
        self.engine.commit_send_async().await.map(|()| sent)
    }
}

/// # Async sends
///
/// These need the feature `tokio`, and are [cancel-safe](AnyQueue#async-calls).
impl Queue {
    /// [`send`](Self::send), without blocking. Cancel-safe.
    pub async fn send_async(&self, message: impl Into<Message>) -> Result<Sent> {
        consume_budget().await;
        if self.engine.is_durable() {
            return Box::pin(self.send_message_async(message.into())).await;
        }
        self.send(message)
    }

    /// [`send_wait`](Self::send_wait), without blocking. Cancel-safe: a dropped future drops
    /// its message unsent.
    pub async fn send_wait_async(
        &self,
        message: impl Into<Message>,
        wait: Duration,
    ) -> Result<Sent> {
        self.send_message_wait_async(message.into(), wait).await
    }

    /// [`send_batch`](Self::send_batch), without blocking. Cancel-safe.
    pub async fn send_batch_async(
        &self,
        messages: impl IntoIterator<Item: Into<Message>>,
    ) -> Result<Vec<Sent>> {
        self.send_message_batch_async(messages).await
    }
}

/// # Async sends
///
/// These need the feature `tokio`, and are [cancel-safe](AnyQueue#async-calls).
impl FifoQueue {
    /// [`send`](Self::send), without blocking. Cancel-safe.
    pub async fn send_async(
        &self,
        group: impl AsRef<str>,
        message: impl Into<Message>,
    ) -> Result<Sent> {
        let message = in_group(group.as_ref(), message.into())?;
        self.send_message_async(message).await
    }

    /// [`send_wait`](Self::send_wait), without blocking. Cancel-safe: a dropped future drops
    /// its message unsent.
    pub async fn send_wait_async(
        &self,
        group: impl AsRef<str>,
        message: impl Into<Message>,
        wait: Duration,
    ) -> Result<Sent> {
        let message = in_group(group.as_ref(), message.into())?;
        self.send_message_wait_async(message, wait).await
    }

    /// [`send_batch`](Self::send_batch), without blocking. Cancel-safe.
    pub async fn send_batch_async<G: AsRef<str>, M: Into<Message>>(
        &self,
        messages: impl IntoIterator<Item = (G, M)>,
    ) -> Result<Vec<Sent>> {
        let messages = self.collect_grouped(messages)?;
        self.send_message_batch_async(messages).await
    }
}
