//! The operations that standard and FIFO queues have in common.

use crate::clock::Clock;
use crate::config::limits::collect_batch;
use crate::config::{Config, Kind, ReceiveOptions, ReceiveRequest};
#[cfg(doc)]
use crate::engine::Event;
use crate::engine::{Commit, Engine, Events, Phase, WaitFor};
use crate::error::{Error, Result};
use crate::faults::{Faults, QueueCall, ScriptedFault};
use crate::message::{Delivery, Message, Peeked, ReceiptHandle, Sent};
use crate::shard::Stats;
use std::fmt;
use std::iter::FusedIterator;
use std::sync::Arc;
use std::time::Duration;

/// A handle to a queue of either kind.
///
/// [`Queue`](crate::Queue) and [`FifoQueue`](crate::FifoQueue) both dereference to it, so the same
/// consumer code works with either. Clones refer to the same queue, and compare equal.
///
/// ```
/// use inqueue::{AnyQueue, Queue};
///
/// fn consume(queue: &AnyQueue) -> inqueue::Result<()> {
///     for job in queue.iter() {
///         let job = job?;
///         println!("{}", job.text()?);
///         queue.delete(&job)?;
///     }
///     Ok(())
/// }
///
/// let jobs = Queue::new("jobs")?;
/// jobs.send("resize cat.png")?;
/// jobs.close();
/// consume(&jobs)?;
/// # inqueue::Result::<()>::Ok(())
/// ```
///
/// After a queue has been deleted from its broker, every fallible method returns
/// [`Error::QueueDeleted`].
#[derive(Clone)]
pub struct AnyQueue {
    pub(crate) engine: Arc<Engine>,
}

/// # Sending messages
///
/// These methods work on either kind of queue. A message for a FIFO queue must have a
/// [group](Message::group). The errors are those of [`Queue::send`](crate::Queue::send) and
/// [`FifoQueue::send`](crate::FifoQueue::send).
impl AnyQueue {
    /// Sends a message without waiting for capacity.
    #[inline]
    pub fn send_message(&self, mut message: Message) -> Result<Sent> {
        self.engine.send(&mut message, Commit::Now)
    }

    /// Sends a message, waiting up to `wait` for capacity if the queue is full.
    pub fn send_message_wait(&self, message: Message, wait: Duration) -> Result<Sent> {
        self.engine.send_wait(message, wait)
    }

    /// Sends several messages in order. Either all are sent or, on any error, none is.
    ///
    /// Under [`Limits::Sqs`](crate::Limits::Sqs), a batch has 1 to 10 messages and at most 1 MiB.
    pub fn send_message_batch(
        &self,
        messages: impl IntoIterator<Item: Into<Message>>,
    ) -> Result<Vec<Sent>> {
        self.engine.send_batch(self.collect_batch(messages)?, Commit::Now)
    }

    /// Like [`send_message`](Self::send_message), but leaves the message intact after an error.
    #[inline]
    pub(crate) fn send_by_ref(&self, message: &mut Message) -> Result<Sent> {
        if self.engine.injector.is_active() {
            // These sends can fail after the message has been moved into the queue.
            return self.send_message(message.clone());
        }
        self.engine.send(message, Commit::Now)
    }

    /// Collects a batch, and fails early if it exceeds the queue's limit on batch length.
    pub(crate) fn collect_batch(
        &self,
        messages: impl IntoIterator<Item: Into<Message>>,
    ) -> Result<Vec<Message>> {
        collect_batch(self.engine.limits(), messages.into_iter().map(Into::into))
    }
}

/// # Receiving messages
///
/// A receive hides the messages that it returns for the visibility timeout. It fails with
/// [`Error::Closed`] once the queue is closed and drained, or shut down. It fails with
/// [`Error::OutOfRange`] if an argument exceeds the queue's [`Limits`](crate::Limits).
impl AnyQueue {
    /// Receives a message if one is available. It never waits, regardless of `default_wait`.
    #[inline]
    pub fn receive(&self) -> Result<Option<Delivery>> {
        self.receive_wait(Duration::ZERO)
    }

    /// Receives a message, waiting up to `wait` for one to become available (a long poll).
    #[inline]
    pub fn receive_wait(&self, wait: Duration) -> Result<Option<Delivery>> {
        let mut delivery = None;
        self.engine.receive_one(wait, &mut delivery)?;
        if delivery.is_none() {
            delivery = self.engine.receive_waiting(ReceiveRequest::ONE, wait)?;
        }
        Ok(delivery)
    }

    /// Receives up to a given number of messages. It returns as soon as any are available, without
    /// waiting to fill the batch. From a FIFO queue, it receives as many messages as possible from
    /// one group before moving to the next.
    pub fn receive_batch(&self, options: impl Into<ReceiveOptions>) -> Result<Vec<Delivery>> {
        let options = options.into();
        let batch = self.engine.receive_batch(&options)?;
        if batch.is_empty() {
            return self.engine.receive_waiting(options.request(), self.engine.wait_time(&options));
        }
        Ok(batch)
    }

    /// Returns an iterator that receives one message at a time, blocking until one is available. It
    /// ends when the queue is closed and drained, or shut down.
    pub fn iter(&self) -> Iter<'_> {
        Iter { queue: Some(self) }
    }
}

/// # Settling a delivery
///
/// These methods take a [`ReceiptHandle`] or a reference to a [`Delivery`]. A handle from another
/// queue fails with [`Error::ReceiptInvalid`]. Except in a delete, a handle whose visibility
/// timeout has ended fails with [`Error::ReceiptExpired`], and one whose message is no longer in
/// the queue fails with [`Error::MessageGone`].
impl AnyQueue {
    /// Permanently deletes a message. Deleting it again also succeeds.
    ///
    /// As in SQS, a standard queue accepts a handle whose timeout has ended, even if the
    /// message has been received again. A FIFO queue returns [`Error::ReceiptExpired`].
    #[inline]
    pub fn delete(&self, handle: impl Into<ReceiptHandle>) -> Result<()> {
        self.engine.delete(&handle.into())
    }

    /// Deletes several messages. Every entry is attempted, and [`Error::Batch`] lists those that
    /// failed. An empty batch succeeds, so you can pass the result of any receive.
    pub fn delete_batch(
        &self,
        handles: impl IntoIterator<Item: Into<ReceiptHandle>>,
    ) -> Result<()> {
        let entries = handles.into_iter().map(|handle| (handle.into(), ()));
        self.engine.delete_batch(&collect_batch(self.engine.limits(), entries)?)
    }

    /// Hides a message for `timeout` from now, which can shorten or extend its current timeout.
    /// Zero makes it visible immediately.
    ///
    /// Under [`Limits::Sqs`](crate::Limits::Sqs), a timeout that would end more than 12 hours after
    /// the receive fails with [`Error::OutOfRange`].
    pub fn change_visibility(
        &self,
        handle: impl Into<ReceiptHandle>,
        timeout: Duration,
    ) -> Result<()> {
        self.engine.change_visibility(handle.into(), timeout)
    }

    /// Changes the visibility timeout of several messages. Every entry is attempted, and
    /// [`Error::Batch`] lists those that failed. An empty batch succeeds.
    pub fn change_visibility_batch<H: Into<ReceiptHandle>>(
        &self,
        entries: impl IntoIterator<Item = (H, Duration)>,
    ) -> Result<()> {
        let entries = entries.into_iter().map(|(handle, timeout)| (handle.into(), timeout));
        let entries = collect_batch(self.engine.limits(), entries)?;
        self.engine.settle_batch(
            QueueCall::ChangeVisibility,
            &entries,
            |state, receipt, timeout| state.change_visibility(receipt, timeout),
        )
    }

    /// Returns an unprocessed message to the queue. It becomes visible immediately, and this
    /// receive does not count towards `max_receives`.
    ///
    /// When processing of a FIFO message fails, release the later messages of its group in the
    /// batch. Otherwise they use up their receives too, and follow it into the dead-letter queue.
    pub fn release(&self, handle: impl Into<ReceiptHandle>) -> Result<()> {
        let receipt = handle.into();
        self.engine.settle(receipt, |state| state.release(receipt))
    }

    /// Moves a message to the dead-letter queue immediately, and stores `reason` with it. The
    /// reason is truncated to 1,024 bytes.
    ///
    /// If there is no open dead-letter queue, this returns [`Error::NoDeadLetterQueue`] and the
    /// message stays in flight.
    pub fn dead_letter(
        &self,
        handle: impl Into<ReceiptHandle>,
        reason: impl ToString,
    ) -> Result<()> {
        self.engine.dead_letter(handle.into(), &reason.to_string())
    }
}

/// # Inspecting a queue
impl AnyQueue {
    /// Returns the queue's message counts and totals. The cost does not depend on the queue's
    /// length.
    pub fn stats(&self) -> Stats {
        self.engine.stats()
    }

    /// Returns up to `max` messages in any state, starting with those closest to the end of their
    /// retention. It does not receive them or change any count.
    ///
    /// A durable queue reads the messages from disk, and leaves out any that it cannot read.
    pub fn peek(&self, max: usize) -> Vec<Peeked> {
        self.engine.peek(max)
    }

    /// Returns the queue's name.
    pub fn name(&self) -> &str {
        &self.engine.name
    }

    /// Returns `true` if this is a FIFO queue.
    pub fn is_fifo(&self) -> bool {
        self.engine.queue_id.kind() == Kind::Fifo
    }

    /// Returns a copy of the queue's settings.
    pub fn config(&self) -> Config {
        self.engine.config()
    }

    /// Returns the queue's clock.
    pub fn clock(&self) -> &Clock {
        &self.engine.clock
    }

    /// Returns the faults that are being injected.
    pub fn faults(&self) -> Faults {
        self.engine.injector.faults()
    }

    /// Returns the dead-letter queue, or `None` if there is none or it has been deleted.
    pub fn dead_letter_queue(&self) -> Option<AnyQueue> {
        self.engine.dead_letter_queue().map(|engine| AnyQueue { engine })
    }

    /// Subscribes to events for expired messages, and for messages that are dead-lettered from or
    /// into this queue.
    ///
    /// The channel buffers at most `capacity` events. The queue never waits for a subscriber: it
    /// drops further events, and reports how many in one [`Event::Missed`]. Drop the returned value
    /// to unsubscribe. The channel disconnects when the queue is deleted or dropped.
    ///
    /// A queue has no background thread, so an expiry is reported during a later call on the queue,
    /// or by a call that is already waiting.
    ///
    /// ```
    /// use inqueue::{Event, Queue};
    ///
    /// let failed = Queue::new("failed")?;
    /// let jobs = Queue::builder("jobs").dead_letter_queue(&failed, 3).build()?;
    /// let events = failed.events(100);
    ///
    /// jobs.send("resize cat.txt")?;
    /// jobs.dead_letter(&jobs.receive()?.unwrap(), "not an image")?;
    /// assert!(matches!(events.try_recv(), Ok(Event::DeadLettered { .. })));
    /// # inqueue::Result::<()>::Ok(())
    /// ```
    pub fn events(&self, capacity: usize) -> Events {
        let events = self.engine.subscribers.subscribe(capacity);
        if self.engine.has_reached(Phase::Deleted) {
            self.engine.subscribers.end();
        }
        events
    }
}

/// # Managing a queue
impl AnyQueue {
    /// Removes every message, including those that are in flight or delayed, and clears all
    /// deduplication ids.
    pub fn purge(&self) -> Result<()> {
        self.engine.require_writable(Phase::Deleted)?;
        self.engine.purge();
        self.engine.commit()
    }

    /// Moves the available messages of this dead-letter queue back to their source queues, oldest
    /// first. Returns the number of messages moved.
    ///
    /// Each arrives as a new message, with a new id and a receive count of zero. Hidden messages
    /// are not moved, nor are messages behind them in a FIFO group.
    ///
    /// # Errors
    ///
    /// Returns [`Error::RedriveIncomplete`] if some messages could not be moved, because their
    /// destination was full, closed or deleted, or rejected them, or because they were sent
    /// directly to this queue and have no source, or because their
    /// [unique key](Message::unique_key) is taken.
    pub fn redrive(&self) -> Result<usize> {
        self.engine.redrive(None)
    }

    /// Like [`redrive`](Self::redrive), but moves the messages to `destination`, which must be
    /// another queue of the same kind.
    pub fn redrive_to(&self, destination: &AnyQueue) -> Result<usize> {
        self.engine.redrive(Some(&destination.engine))
    }

    /// Changes the queue's settings atomically. If any value that `edit` sets is invalid, nothing
    /// changes.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let jobs = inqueue::Queue::new("jobs")?;
    /// jobs.configure(|c| c.retention = Duration::from_secs(3600))?;
    /// assert!(jobs.configure(|c| c.retention = Duration::from_secs(1)).is_err());
    /// assert_eq!(jobs.config().retention, Duration::from_secs(3600));
    /// # inqueue::Result::<()>::Ok(())
    /// ```
    pub fn configure(&self, edit: impl FnOnce(&mut Config)) -> Result<()> {
        self.engine.configure(edit, None)
    }

    /// Sets or replaces the dead-letter queue, with the same requirements as the [builder's
    /// method](crate::QueueBuilder::dead_letter_queue). Only queues that belong to a broker may
    /// form a cycle. To remove the dead-letter queue, set [`Config::max_receives`] to `None`.
    pub fn set_dead_letter_queue(&self, queue: &AnyQueue, max_receives: u32) -> Result<()> {
        self.engine
            .configure(|config| config.max_receives = Some(max_receives), Some(&queue.engine))
    }

    /// Replaces the injected faults, and restarts the random sequence from their seed.
    ///
    /// # Errors
    ///
    /// Returns [`Error::OutOfRange`] if a probability is not between 0 and 1.
    pub fn set_faults(&self, faults: Faults) -> Result<()> {
        self.engine.set_faults(faults)
    }

    /// Closes the queue to new messages. Sends, including those that are waiting, fail with
    /// [`Error::Closed`]. Receives continue until the queue is drained, and then fail with the same
    /// error.
    pub fn close(&self) {
        self.engine.end(Phase::Closed);
    }

    /// Stops sends and receives immediately, and wakes every waiting call. Messages stay in the
    /// queue, and those in flight can still be settled.
    pub fn shutdown(&self) {
        self.engine.end(Phase::ShutDown);
    }

    /// Waits until no message is visible, delayed or in flight. Returns `false` if `wait` elapses
    /// first, or if the queue is shut down during the wait.
    pub fn wait_drained(&self, wait: Duration) -> bool {
        self.engine.wait_drained(wait)
    }
}

impl PartialEq for AnyQueue {
    fn eq(&self, other: &AnyQueue) -> bool {
        Arc::ptr_eq(&self.engine, &other.engine)
    }
}

impl Eq for AnyQueue {}

impl fmt::Debug for AnyQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple(if self.is_fifo() { "FifoQueue" } else { "Queue" })
            .field(&self.name())
            .finish()
    }
}

/// The blocking iterator returned by [`AnyQueue::iter`]. It ends after yielding an error.
#[derive(Debug)]
pub struct Iter<'q> {
    queue: Option<&'q AnyQueue>,
}

impl Iterator for Iter<'_> {
    type Item = Result<Delivery>;

    fn next(&mut self) -> Option<Result<Delivery>> {
        let engine = &self.queue?.engine;
        let attempt = || engine.try_receive(ReceiveRequest::ONE);
        let outcome = match attempt() {
            Ok(None) => engine.block_on(WaitFor::Message, Duration::MAX, attempt),
            outcome => outcome,
        };
        next_item(outcome.map(Option::flatten), &mut self.queue)
    }
}

impl FusedIterator for Iter<'_> {}

/// Converts the outcome of a receive into an iterator or stream item. Any error but that for one
/// damaged message clears `queue`, which ends the iteration. [`Error::Closed`] is not yielded.
pub(super) fn next_item<Q>(
    outcome: Result<Option<Delivery>>,
    queue: &mut Option<Q>,
) -> Option<Result<Delivery>> {
    if outcome.as_ref().is_err_and(|error| !error.is_damaged_message()) {
        *queue = None;
    }
    outcome.transpose().filter(|outcome| !matches!(outcome, Err(Error::Closed { .. })))
}

/// # Scripted faults
///
/// Each scripted fault causes one [`Error::Injected`], and they apply in the order in which they
/// were added. [`set_faults`](Self::set_faults) cancels any that are still pending.
///
/// ```
/// use inqueue::{Queue, QueueCall};
///
/// let jobs = Queue::new("jobs")?;
/// jobs.lose_next_reply(QueueCall::Send);
/// jobs.send("charge the card").or_else(|_| jobs.send("charge the card"))?;
/// assert_eq!(jobs.stats().visible, 2);
/// # inqueue::Result::<()>::Ok(())
/// ```
impl AnyQueue {
    /// Makes the next call of this kind fail without having any effect.
    pub fn fail_next(&self, call: QueueCall) {
        self.engine.injector.script(call, ScriptedFault::Fail);
    }

    /// Makes the entry at `index` fail in the next batch of this kind that has such an entry. The
    /// other entries are processed, except in a send, which stores all messages or none. This has
    /// no effect on receives, which have no entries.
    pub fn fail_next_entry(&self, call: QueueCall, index: usize) {
        self.engine.injector.script(call, ScriptedFault::FailEntry(index));
    }

    /// Makes the next successful call of this kind report failure after it has taken effect. For
    /// receives, this applies to the next one that gets a message, which then stays hidden until
    /// its visibility timeout ends.
    pub fn lose_next_reply(&self, call: QueueCall) {
        self.engine.injector.script(call, ScriptedFault::LoseReply);
    }
}
