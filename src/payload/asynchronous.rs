//! The async versions of the calls that use the store.

use super::queue::{PayloadQueue, with_original_messages};
use super::reads::PendingReceive;
use crate::config::ReceiveOptions;
use crate::error::Result;
use crate::message::{Delivery, Message, ReceiptHandle, Sent};
use crate::util::cleanup;
use crate::util::runtime::unblock;
use std::time::Duration;

/// # Async calls
///
/// These need the feature `tokio`, and use the store from its blocking pool.
///
/// The receives are cancel-safe. One that is dropped while it reads a payload
/// [releases](crate::AnyQueue::release) its messages, and the next receive of them resumes the
/// read. A dropped send or delete may still take effect.
impl PayloadQueue {
    /// [`send`](Self::send), without blocking.
    pub async fn send_async(&self, message: impl Into<Message>) -> Result<Sent> {
        let (this, message) = (self.clone(), message.into());
        unblock(move || this.send(message)).await
    }

    /// [`send_wait`](Self::send_wait), without blocking.
    pub async fn send_wait_async(
        &self,
        message: impl Into<Message>,
        wait: Duration,
    ) -> Result<Sent> {
        let (this, whole) = (self.clone(), message.into());
        let (small, whole) = unblock(move || (this.offload(&whole), whole)).await;
        let small = small?;
        // If the send is refused, this reference lets its payload be freed before the call returns.
        let pointer = small.clone();
        match self.queue.send_message_wait_async(small, wait).await {
            Ok(sent) => Ok(sent),
            Err(error) => {
                let refuse = move || {
                    cleanup::inline(|| drop(pointer));
                    with_original_messages(error, vec![whole])
                };
                Err(unblock(refuse).await)
            }
        }
    }

    /// [`send_batch`](Self::send_batch), without blocking.
    pub async fn send_batch_async(
        &self,
        messages: impl IntoIterator<Item: Into<Message>>,
    ) -> Result<Vec<Sent>> {
        let (this, messages) = (self.clone(), self.queue.collect_batch(messages)?);
        unblock(move || this.send_batch(messages)).await
    }

    /// [`receive_wait`](Self::receive_wait), without blocking.
    pub async fn receive_wait_async(&self, wait: Duration) -> Result<Option<Delivery>> {
        let Some(delivery) = self.queue.receive_wait_async(wait).await? else { return Ok(None) };
        PendingReceive::new(self, vec![delivery]).load().await.pop().transpose()
    }

    /// [`receive_batch`](Self::receive_batch), without blocking.
    pub async fn receive_batch_async(
        &self,
        options: impl Into<ReceiveOptions>,
    ) -> Result<Vec<Result<Delivery>>> {
        let batch = self.queue.receive_batch_async(options).await?;
        Ok(PendingReceive::new(self, batch).load().await)
    }

    /// [`delete`](Self::delete), without blocking.
    pub async fn delete_async(&self, handle: impl Into<ReceiptHandle>) -> Result<()> {
        let (queue, receipt) = (self.queue.clone(), handle.into());
        unblock(move || queue.delete(receipt)).await
    }
}
