//! What both kinds of queue can do.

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
/// [`Queue`](crate::Queue) and [`FifoQueue`](crate::FifoQueue) both dereference to it, so a
/// consumer is written once. Clones share one queue, and compare equal.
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
/// Once a queue has been deleted from its broker, each call that can fail returns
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
        if self.engine.injector.is_active() || self.engine.is_durable() {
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

/// # Taking messages
///
/// A receive hides its messages for the visibility timeout. It fails with [`Error::Closed`]
/// once the queue is closed and drained, or shut down, and with [`Error::OutOfRange`] if it
/// asks for more than the queue's [`Limits`](crate::Limits) allow.
impl AnyQueue {
    /// Takes a message if one is available. It never waits, whatever the `default_wait`.
    #[inline]
    pub fn receive(&self) -> Result<Option<Delivery>> {
        self.receive_wait(Duration::ZERO)
    }

    /// Takes a message, waiting up to `wait` for one: a long poll.
    #[inline]
    pub fn receive_wait(&self, wait: Duration) -> Result<Option<Delivery>> {
        let mut delivery = None;
        self.engine.receive_one(wait, &mut delivery)?;
        if delivery.is_none() {
            delivery = self.engine.receive_waiting(ReceiveRequest::ONE, wait)?;
        }
        Ok(delivery)
    }

    /// Takes up to a number of messages. It returns as soon as it has any, without waiting to
    /// fill the batch. From a FIFO queue it takes all it can of one group before the next.
    pub fn receive_batch(&self, options: impl Into<ReceiveOptions>) -> Result<Vec<Delivery>> {
        let options = options.into();
        let batch = self.engine.receive_batch(&options)?;
        if batch.is_empty() {
            return self.engine.receive_waiting(options.request(), self.engine.wait_time(&options));
        }
        Ok(batch)
    }

    /// Takes messages one at a time, blocking for as long as it takes. It ends when the queue
    /// is closed and drained, or shut down.
    pub fn iter(&self) -> Iter<'_> {
        Iter { queue: Some(self) }
    }
}

/// # Settling a delivery
///
/// A *handle* is a [`ReceiptHandle`], or a [`Delivery`] by reference. One that another queue
/// issued is [`Error::ReceiptInvalid`]. Except in a delete, one whose timeout has ended is
/// [`Error::ReceiptExpired`], and one whose message has left is [`Error::MessageGone`].
impl AnyQueue {
    /// Deletes a message for good. Deleting it again succeeds.
    ///
    /// As in SQS, a standard queue accepts a handle whose timeout has ended, even if the
    /// message has been received again. A FIFO queue returns [`Error::ReceiptExpired`].
    #[inline]
    pub fn delete(&self, handle: impl Into<ReceiptHandle>) -> Result<()> {
        self.engine.delete(&handle.into())
    }

    /// Deletes several messages. It tries them all, and [`Error::Batch`] lists any that failed.
    /// An empty batch succeeds, so the result of any receive can be passed.
    pub fn delete_batch(
        &self,
        handles: impl IntoIterator<Item: Into<ReceiptHandle>>,
    ) -> Result<()> {
        let entries = handles.into_iter().map(|handle| (handle.into(), ()));
        self.engine.delete_batch(&collect_batch(self.engine.limits(), entries)?)
    }

    /// Keeps a message hidden for `timeout` from now, which may be sooner or later than
    /// before. Zero makes it visible at once.
    ///
    /// Under [`Limits::Sqs`](crate::Limits::Sqs), a timeout that would end more than 12 hours
    /// after the receive is [`Error::OutOfRange`].
    pub fn change_visibility(
        &self,
        handle: impl Into<ReceiptHandle>,
        timeout: Duration,
    ) -> Result<()> {
        self.engine.change_visibility(handle.into(), timeout)
    }

    /// Changes the visibility of several messages. It tries them all, and [`Error::Batch`]
    /// lists any that failed. An empty batch succeeds.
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

    /// Hands back a message that was not tried. It is visible at once, and this receive does
    /// not count towards the dead-letter queue.
    ///
    /// When a FIFO message fails, release those behind it in the batch, or they will follow it
    /// into the dead-letter queue.
    pub fn release(&self, handle: impl Into<ReceiptHandle>) -> Result<()> {
        let receipt = handle.into();
        self.engine.settle(receipt, |state| state.release(receipt))
    }

    /// Moves a message to the dead-letter queue now, with a reason that travels with it. A
    /// reason is cut to 1,024 bytes.
    ///
    /// Without an open dead-letter queue it returns [`Error::NoDeadLetterQueue`], and the
    /// message stays in flight.
    pub fn dead_letter(
        &self,
        handle: impl Into<ReceiptHandle>,
        reason: impl ToString,
    ) -> Result<()> {
        self.engine.dead_letter(handle.into(), &reason.to_string())
    }
}

/// # Looking
impl AnyQueue {
    /// The queue's counts and totals. It takes the same time however long the queue is.
    pub fn stats(&self) -> Stats {
        self.engine.stats()
    }

    /// Shows up to `max` messages of any state, those nearest to the end of their retention
    /// first. It receives nothing, and changes no count.
    pub fn peek(&self, max: usize) -> Vec<Peeked> {
        self.engine.peek(max)
    }

    /// The queue's name.
    pub fn name(&self) -> &str {
        &self.engine.name
    }

    /// Whether this is a FIFO queue.
    pub fn is_fifo(&self) -> bool {
        self.engine.queue_id.kind() == Kind::Fifo
    }

    /// The queue's settings.
    pub fn config(&self) -> Config {
        self.engine.config()
    }

    /// The queue's clock.
    pub fn clock(&self) -> &Clock {
        &self.engine.clock
    }

    /// The faults that are being injected.
    pub fn faults(&self) -> Faults {
        self.engine.injector.faults()
    }

    /// The dead-letter queue, unless there is none or it has been deleted.
    pub fn dead_letter_queue(&self) -> Option<AnyQueue> {
        self.engine.dead_letter_queue().map(|engine| AnyQueue { engine })
    }

    /// Subscribes to dead-letterings, from this queue or into it, and to expiries.
    ///
    /// At most `capacity` events wait in the channel. The queue never waits for a subscriber:
    /// further events are dropped, and one [`Event::Missed`] in their place counts them. Drop
    /// the result to unsubscribe. The channel disconnects when the queue is deleted or dropped.
    ///
    /// A queue has no thread of its own, so an expiry is reported by a later call on the
    /// queue, or by one that is waiting.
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

/// # Managing
impl AnyQueue {
    /// Removes every message, in flight and delayed too, and forgets all deduplication ids.
    pub fn purge(&self) -> Result<()> {
        self.engine.require_before(Phase::Deleted)?;
        self.engine.purge();
        self.engine.commit()
    }

    /// Moves this dead-letter queue's available messages back to the queues that they came
    /// from, oldest first, and returns how many moved.
    ///
    /// Each arrives as a new message, with a new id and a receive count of zero. Hidden
    /// messages stay, as do those behind them in a FIFO group.
    ///
    /// # Errors
    ///
    /// [`Error::RedriveIncomplete`] if some were left here, because their destination was
    /// full, closed or gone, or refused them, or because they were sent straight to this queue.
    pub fn redrive(&self) -> Result<usize> {
        self.engine.redrive(None)
    }

    /// Like [`redrive`](Self::redrive), but to one other queue of the same kind.
    pub fn redrive_to(&self, destination: &AnyQueue) -> Result<usize> {
        self.engine.redrive(Some(&destination.engine))
    }

    /// Changes settings: all that `edit` sets or, if any is refused, none.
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

    /// Gives the queue a dead-letter queue, or another one, on the terms of the
    /// [builder's method](crate::QueueBuilder::dead_letter_queue). Only the queues of a broker
    /// may form a cycle. To detach it, set [`Config::max_receives`] to `None`.
    pub fn set_dead_letter_queue(&self, queue: &AnyQueue, max_receives: u32) -> Result<()> {
        self.engine
            .configure(|config| config.max_receives = Some(max_receives), Some(&queue.engine))
    }

    /// Replaces the injected faults, and starts again from their seed.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`] if a probability is not from 0 to 1.
    pub fn set_faults(&self, faults: Faults) -> Result<()> {
        self.engine.set_faults(faults)
    }

    /// Stops sends, waiting ones too, with [`Error::Closed`]. Receives go on until the queue
    /// has drained, and then fail likewise.
    pub fn close(&self) {
        self.engine.end(Phase::Closed);
    }

    /// Stops sends and receives at once, and wakes every waiting call. The messages stay, and
    /// those in flight can still be settled.
    pub fn shutdown(&self) {
        self.engine.end(Phase::ShutDown);
    }

    /// Waits until nothing is visible, delayed or in flight, and returns whether that came
    /// about. It gives up after `wait`, or if the queue is shut down meanwhile.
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

/// The blocking iterator of [`AnyQueue::iter`]. It ends after an error.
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

/// What an endless receive yields. Any error lets go of the `queue`, and closing is no error.
pub(super) fn next_item<Q>(
    outcome: Result<Option<Delivery>>,
    queue: &mut Option<Q>,
) -> Option<Result<Delivery>> {
    if outcome.is_err() {
        *queue = None;
    }
    outcome.transpose().filter(|outcome| !matches!(outcome, Err(Error::Closed { .. })))
}

/// # Scripted faults
///
/// Each strikes once, as [`Error::Injected`], and they strike in the
/// order given. [`set_faults`](Self::set_faults) cancels any that have not.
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
    /// Makes the next call of this kind fail, and do nothing.
    pub fn fail_next(&self, call: QueueCall) {
        self.engine.injector.script(call, ScriptedFault::Fail);
    }

    /// Makes the entry at `index` fail, in the next batch of this kind that has one. The other
    /// entries go ahead, except in a send, which stores all or nothing. A receive has no entries.
    pub fn fail_next_entry(&self, call: QueueCall, index: usize) {
        self.engine.injector.script(call, ScriptedFault::FailEntry(index));
    }

    /// Makes the next call of this kind that succeeds report failure. For a receive, that is
    /// the next one that takes a message, which stays hidden until its timeout ends.
    pub fn lose_next_reply(&self, call: QueueCall) {
        self.engine.injector.script(call, ScriptedFault::LoseReply);
    }
}
