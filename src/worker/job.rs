//! A message as a handler sees it.

use super::seat::{Interruption, Seat};
use crate::delivery::{Delivery, View, message_readers};
use crate::error::{Error, Result};
use crate::message::{Attribute, MessageId};
use crate::receipt::ReceiptHandle;
use bytes::Bytes;
use serde::Deserialize;
use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

/// A message that a [`Worker`](crate::Worker) has given to its handler.
///
/// It reads like a [`Delivery`], but has no receipt: the worker settles it by what the handler
/// returns. Clones share the body.
#[derive(Clone)]
pub struct Job {
    pub(crate) view: View,
    pub(crate) receipt: ReceiptHandle,
    seat: Arc<Seat>,
}

impl Job {
    #[inline]
    pub(super) fn new(delivery: Delivery, seat: &Arc<Seat>) -> Self {
        Self { receipt: delivery.receipt_handle(), view: delivery.view, seat: seat.clone() }
    }

    /// Becomes the seat's next job, which spares counting a new reference to the seat.
    #[inline]
    pub(super) fn reuse(&mut self, delivery: Delivery) {
        self.receipt = delivery.receipt_handle();
        self.view = delivery.view;
    }

    /// A job for a handler to own. The body goes with it, as settling has no need of that.
    #[cfg(feature = "tokio")]
    #[inline]
    pub(super) fn hand_over(&mut self) -> Job {
        let body = std::mem::take(&mut self.view.entry.body);
        let mut job = self.clone();
        job.view.entry.body = body;
        job
    }

    #[cfg(feature = "lambda")]
    pub(crate) fn delivery(&self) -> Delivery {
        Delivery {
            view: self.view.clone(),
            slot: self.receipt.slot,
            delivery: self.receipt.delivery,
        }
    }

    message_readers!();

    /// When the message was first received.
    pub fn first_received_at(&self) -> SystemTime {
        self.view.home.timeline().timestamp(self.view.first_received_at)
    }

    /// Why the job should stop early, if it should.
    pub fn interruption(&self) -> Option<Interruption> {
        self.seat.interruption(self.receipt)
    }

    /// Fails if the job should stop early. A long job calls `job.check()?` between its steps.
    ///
    /// A job that fails after it was told of a shutdown is released, so that try is not counted.
    pub fn check(&self) -> Result<(), Interruption> {
        self.interruption().map_or(Ok(()), Err)
    }

    /// Waits until the job should stop early. It notices a lost message, or the queue's
    /// shutdown, by the next heartbeat. Cancel-safe.
    pub async fn interrupted(&self) -> Interruption {
        self.seat.bell.until_some(|| self.interruption()).await
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view.debug("Job", f).finish_non_exhaustive()
    }
}
