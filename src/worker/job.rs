//! A message as a handler sees it, and the failure that a handler can return.

use super::pool::{Interruption, WorkerSlot};
use crate::error::{Error, Result};
use crate::message::{
    Attribute, Delivery, Message, MessageId, MessageView, ReceiptHandle, message_readers,
    shorten_reason,
};
use crate::transaction::LocalQueue;
use bytes::Bytes;
use serde::Deserialize;
use std::any::Any;
use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// A message that a [`Worker`](crate::Worker) has given to its handler.
///
/// It has the accessors of a [`Delivery`], but no receipt: the worker settles the message according
/// to the handler's result. Clones share the body.
#[derive(Clone)]
pub struct Job {
    pub(crate) view: MessageView,
    pub(crate) receipt: ReceiptHandle,
    slot: Arc<WorkerSlot>,
}

impl Job {
    #[inline]
    pub(super) fn new(delivery: Delivery, slot: &Arc<WorkerSlot>) -> Self {
        Self { receipt: delivery.receipt_handle(), view: delivery.view, slot: slot.clone() }
    }

    /// Reuses this value for the slot's next job, which avoids cloning the `Arc` of the slot.
    #[inline]
    pub(super) fn reuse(&mut self, delivery: Delivery) {
        self.receipt = delivery.receipt_handle();
        self.view = delivery.view;
    }

    /// Returns an owned job for an async handler. The body is moved, since settling does not need
    /// it.
    #[cfg(feature = "tokio")]
    #[inline]
    pub(super) fn detach(&mut self) -> Job {
        let body = std::mem::take(&mut self.view.stored.body);
        let mut job = self.clone();
        job.view.stored.body = body;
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
        self.view.queue_id.timeline().timestamp(self.view.first_received_at)
    }

    /// Sends a message if the job succeeds, in one [`Transaction`](crate::Transaction) with the
    /// job's delete. So a chain of jobs neither drops nor doubles a step, even if the process is
    /// killed. A job can make any number of such sends, before its handler returns.
    ///
    /// A job that fails, or has lost its message, sends nothing. While `queue` or the disk is full,
    /// the worker keeps the job hidden and retries the commit, without spending a try. Any other
    /// refusal fails the job with that reason. That includes a `queue` which is not kept in the
    /// same place as the job's own, and a job from a remote queue.
    ///
    /// ```
    /// use inqueue::{Job, ManualClock, Queue, Worker};
    ///
    /// let jobs = Queue::builder("jobs").clock(ManualClock::new()).build()?;
    /// let mails = Queue::new("mails")?;
    /// jobs.send("order 1")?;
    ///
    /// Worker::builder(&jobs).run_until_idle(|job: &Job| {
    ///     job.send_on_success(&mails, format!("receipt for {}", job.text()?));
    ///     Ok(())
    /// })?;
    /// assert_eq!(mails.peek(1)[0].text()?, "receipt for order 1");
    /// # inqueue::Result::<()>::Ok(())
    /// ```
    pub fn send_on_success(&self, queue: &impl LocalQueue, message: impl Into<Message>) {
        self.slot.follow_ups.add(self.receipt, queue, message.into());
    }

    /// Why the job should stop early, if it should.
    pub fn interruption(&self) -> Option<Interruption> {
        self.slot.interruption(self.receipt)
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
        self.slot.notify.wait_for(|| self.interruption()).await
    }
}

/// A message to send on, as from a [`Delivery`].
impl From<&Job> for Message {
    fn from(job: &Job) -> Self {
        job.view.to_message()
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view.debug("Job", f).finish_non_exhaustive()
    }
}

/// Why a job failed, and whether to try it again.
///
/// Anything that can be displayed converts into a failure that is retried, so `?` works on any
/// error. For that reason `Failure` is not `Display` itself: read its [`reason`](Self::reason).
///
/// ```
/// use inqueue::{Failure, Job};
///
/// fn count_lines(job: &Job) -> Result<(), Failure> {
///     // No retry will make the body text.
///     let path = job.text().map_err(Failure::permanent)?;
///     // The file may be there next time.
///     println!("{}", std::fs::read_to_string(path)?.lines().count());
///     Ok(())
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure(Box<(String, Retry)>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Retry {
    WithBackoff,
    After(Duration),
    /// After this delay, without counting the try.
    Postponed(Duration),
    Never,
}

impl Failure {
    /// A failure that is retried after the worker's backoff.
    pub fn new(reason: impl Display) -> Self {
        Self::with(reason, Retry::WithBackoff)
    }

    /// A failure that is retried after `delay`, in place of the worker's backoff.
    pub fn retry_after(delay: Duration, reason: impl Display) -> Self {
        Self::with(reason, Retry::After(delay))
    }

    /// Runs the job again after `delay`, without spending one of its tries. Use it for a job that
    /// cannot run yet, such as one that has met a rate limit.
    ///
    /// The job counts in [`Report::postponed`](crate::Report::postponed), and is not logged as a
    /// failure. On a FIFO queue, the rest of its group waits for it.
    ///
    /// Amazon SQS cannot undo a receive. On a remote queue the receive therefore stays counted, and
    /// a job that is postponed often enough is dead-lettered.
    pub fn postpone(delay: Duration) -> Self {
        Self::with("the job was postponed", Retry::Postponed(delay))
    }

    /// A failure that retrying cannot fix. The message moves to the dead-letter queue at once, with
    /// this reason. If there is no dead-letter queue, it is kept and redelivered every 15 minutes.
    pub fn permanent(reason: impl Display) -> Self {
        Self::with(reason, Retry::Never)
    }

    /// Returns the reason for the failure, truncated to 1,024 bytes.
    pub fn reason(&self) -> &str {
        &self.0.0
    }

    /// Whether it was made by [`permanent`](Self::permanent).
    pub fn is_permanent(&self) -> bool {
        self.retry() == Retry::Never
    }

    /// Whether it was made by [`postpone`](Self::postpone).
    pub fn is_postponed(&self) -> bool {
        matches!(self.retry(), Retry::Postponed(_))
    }

    #[cold]
    fn with(reason: impl Display, retry: Retry) -> Self {
        // The alternate format makes anyhow and similar error types include their causes.
        Self(Box::new((shorten_reason(&format!("{reason:#}")).into_owned(), retry)))
    }

    pub(super) fn retry(&self) -> Retry {
        self.0.1
    }

    pub(super) fn from_panic(payload: &(dyn Any + Send)) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        match text.or_else(|| payload.downcast_ref::<&str>().copied()) {
            Some(text) => Self::new(format_args!("the handler panicked: {text}")),
            None => Self::new("the handler panicked"),
        }
    }
}

impl<E: Display> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::new(error)
    }
}
