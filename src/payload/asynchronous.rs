//! The async twins of the calls that use the store.

use super::pointer::is_pointer;
use super::queue::{PayloadQueue, handing_back};
use crate::blocking::unblock;
use crate::delivery::Delivery;
use crate::error::Result;
use crate::message::Message;
use crate::options::ReceiveOptions;
use crate::receipt::ReceiptHandle;
use crate::sent::Sent;
use std::time::Duration;

/// # Async calls
///
/// These need the feature `tokio`, and use the store from its blocking pool.
///
/// They are not cancel-safe, but lose nothing. A dropped send or delete may still take effect. A
/// receive that is dropped while it reads a payload leaves its message to come back when the
/// visibility timeout ends.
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
        let (small, whole) = unblock(move || (this.shrink(&whole), whole)).await;
        let sent = self.queue.send_when_room(small?, wait).await;
        sent.map_err(|error| handing_back(error, vec![whole]))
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
        self.load_async(delivery).await.map(Some)
    }

    /// [`receive_batch`](Self::receive_batch), without blocking.
    pub async fn receive_batch_async(
        &self,
        options: impl Into<ReceiveOptions>,
    ) -> Result<Vec<Result<Delivery>>> {
        let mut batch = Vec::new();
        for delivery in self.queue.receive_batch_async(options).await? {
            batch.push(self.load_async(delivery).await);
        }
        Ok(batch)
    }

    /// [`delete`](Self::delete), without blocking.
    pub async fn delete_async(&self, handle: impl Into<ReceiptHandle>) -> Result<()> {
        let (queue, receipt) = (self.queue.clone(), handle.into());
        unblock(move || queue.delete(receipt)).await
    }

    async fn load_async(&self, delivery: Delivery) -> Result<Delivery> {
        if !is_pointer(&delivery.view.entry) {
            return Ok(delivery);
        }
        let payloads = self.payloads.clone();
        unblock(move || payloads.load(delivery)).await
    }
}
