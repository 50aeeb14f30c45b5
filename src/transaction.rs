//! Deleting and sending on several queues in one atomic step.

use crate::engine::{DeleteStep, Engine, Operation, Removed, SendStep, Steps};
use crate::error::{Error, Result};
use crate::message::{Message, ReceiptHandle, Sent};
use crate::payload::{PayloadQueue, Payloads, WrittenPayloads};
use crate::queue::{AnyQueue, FifoQueue, Queue};
use crate::util::cleanup;
use crate::util::runtime::Executor;
use smallvec::SmallVec;
use std::sync::Arc;
use std::{fmt, mem};

/// Deletes and sends on any number of queues that take effect together, or not at all.
///
/// Use it to finish one step of a job and start the next exactly once. The queues must all be in
/// memory, or all belong to one durable broker, where a commit survives a crash whole and costs one
/// sync. Nothing is checked or locked until [`commit`](Self::commit).
///
/// ```
/// use inqueue::{FifoQueue, Message, Queue, Transaction};
///
/// let (jobs, mails) = (Queue::new("jobs")?, Queue::new("mails")?);
/// let orders = FifoQueue::new("orders.fifo")?;
/// jobs.send("charge order 1")?;
/// let job = jobs.receive()?.unwrap();
///
/// let mut step = Transaction::new();
/// step.delete(&jobs, &job)
///     .send(&mails, "receipt for order 1")
///     .send(&orders, Message::new("paid").group("customer-7").dedup_id("order-1"));
/// assert_eq!(step.commit()?.len(), 2);
///
/// // The receipt has been used, so repeating the step sends nothing.
/// assert!(Transaction::new().delete(&jobs, &job).send(&mails, "again").commit().is_err());
/// assert_eq!(mails.peek(10).len(), 1);
/// # inqueue::Result::<()>::Ok(())
/// ```
#[derive(Clone, Default)]
#[must_use = "a transaction does nothing until it is committed"]
pub struct Transaction {
    deletes: SmallVec<[DeleteStep; 1]>,
    sends: SmallVec<[SendStep; 1]>,
    /// The index and the store of each send that goes through a [`PayloadQueue`].
    payloads: Vec<(usize, Payloads)>,
    /// The results of sends that have been applied, until a commit returns them.
    sent: Vec<Sent>,
    /// A queue of the store that has yet to confirm the steps that have been applied.
    unconfirmed: Option<Arc<Engine>>,
}

/// A handle to a queue in this process: a [`Queue`], a [`FifoQueue`], an [`AnyQueue`] or a
/// [`PayloadQueue`]. It cannot be implemented outside this crate.
pub trait LocalQueue: sealed::Sealed {}

impl<Q: sealed::Sealed> LocalQueue for Q {}

mod sealed {
    use super::{AnyQueue, Arc, FifoQueue, PayloadQueue, Payloads, Queue};

    pub trait Sealed {
        fn parts(&self) -> (&AnyQueue, Option<&Payloads>);
    }

    macro_rules! impl_sealed {
        ($($handle:ty $(where $inner:ident)?: $this:ident => $parts:expr;)+) => {$(
            impl$(<$inner: Sealed>)? Sealed for $handle {
                #[inline]
                fn parts(&self) -> (&AnyQueue, Option<&Payloads>) {
                    let $this = self;
                    $parts
                }
            }
        )+};
    }

    impl_sealed! {
        AnyQueue: queue => (queue, None);
        Queue: queue => (queue, None);
        FifoQueue: queue => (queue, None);
        PayloadQueue: handle => (&handle.queue, Some(&handle.payloads));
        &Q where Q: handle => Q::parts(handle);
        Arc<Q> where Q: handle => Q::parts(handle);
    }
}

impl Transaction {
    /// An empty transaction.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the delete of a message that `queue` delivered.
    ///
    /// Unlike [`AnyQueue::delete`], it needs the delivery to be still in flight at the commit, on
    /// either kind of queue. So of two consumers that got the same message, at most one commits.
    #[inline]
    pub fn delete(
        &mut self,
        queue: &impl LocalQueue,
        handle: impl Into<ReceiptHandle>,
    ) -> &mut Self {
        let queue = queue.parts().0.engine.clone();
        self.deletes.push(DeleteStep { queue, receipt: handle.into() });
        self
    }

    /// Adds a send. For a FIFO queue, give the message a [group](Message::group).
    ///
    /// Each message is checked as a single send is, and the limits of a batch do not apply.
    #[inline]
    pub fn send(&mut self, queue: &impl LocalQueue, message: impl Into<Message>) -> &mut Self {
        let ((queue, payloads), message) = (queue.parts(), message.into());
        if let Some(payloads) = payloads {
            self.payloads.push((self.sends.len(), payloads.clone()));
        }
        self.sends.push(SendStep { queue: queue.engine.clone(), message });
        self
    }

    /// Applies the deletes and then the sends, and returns the result of each send, in order. The
    /// room that the deletes make is available to the sends. A [duplicate](Sent::is_duplicate) send
    /// is not a failure.
    ///
    /// After a success the transaction is empty, and can be used again. After a failure it is
    /// unchanged, so the commit can be retried. That never applies a step twice, even if the disk
    /// failed after the steps had been applied.
    ///
    /// # Errors
    ///
    /// - [`Error::ReceiptExpired`] if a delivery is no longer in flight, and
    ///   [`Error::MessageGone`] if its message has left the queue or is deleted twice.
    /// - [`Error::Full`], with the messages for that queue, and any other error of a send.
    /// - [`Error::ExceedsCapacity`] if the sends to a queue would not fit even if it were empty.
    /// - [`Error::MixedStores`] unless the queues are all in memory or all in one store.
    pub fn commit(&mut self) -> Result<Vec<Sent>> {
        self.confirm()?;
        let mut removed = Removed::new();
        let reply = if self.payloads.is_empty() {
            self.apply(None, &mut removed)?
        } else {
            // The payloads that no queue accepts are freed before this returns.
            cleanup::inline(|| {
                let mut sends = offload(self.sends.to_vec(), &self.payloads)?;
                self.apply(Some(&mut sends), &mut removed)
            })?
        };
        self.confirm()?;
        if removed.iter().any(|message| message.metadata.payload().is_some()) {
            cleanup::inline(|| drop(removed));
        }
        reply.map(|()| mem::take(&mut self.sent))
    }

    /// The async version of [`commit`](Self::commit). It needs the feature `tokio`.
    ///
    /// If the future is dropped, the steps have either all been applied or none has. Committing
    /// again finishes the transaction in both cases. Payloads are freed in the background.
    #[cfg(feature = "tokio")]
    pub async fn commit_async(&mut self) -> Result<Vec<Sent>> {
        tokio::task::coop::consume_budget().await;
        self.confirm_async().await?;
        let mut offloaded = None;
        if !self.payloads.is_empty() {
            let (sends, payloads) = (self.sends.to_vec(), self.payloads.clone());
            let write = crate::util::runtime::unblock(move || offload(sends, &payloads));
            offloaded = Some(Box::pin(write).await?);
        }
        let sends = offloaded.as_deref().unwrap_or(&self.sends);
        if let Some(first) = sends.first() {
            let bytes = first.queue.space_for(sends.iter().map(|send| &send.message));
            let check = || {
                sends
                    .iter()
                    .try_for_each(|it| it.queue.check_messages(std::slice::from_ref(&it.message)))
            };
            first.queue.make_room_for_async(bytes, check).await?;
        }
        let reply = self.apply(offloaded.as_deref_mut(), &mut Removed::new())?;
        self.confirm_async().await?;
        reply.map(|()| mem::take(&mut self.sent))
    }

    /// Writes the large bodies to their stores now, so that repeated commits do not each write
    /// them. They are freed if the transaction is dropped without a successful commit.
    pub(crate) async fn write_payloads(&mut self, executor: &Executor) -> Result<()> {
        if !self.payloads.is_empty() {
            let (sends, payloads) = (self.sends.to_vec(), self.payloads.clone());
            self.sends = executor.run_blocking(move || offload(sends, &payloads)).await?.into();
            self.payloads.clear();
        }
        Ok(())
    }

    /// Applies the steps and forgets them, with `offloaded` in place of the sends if it is given.
    /// The inner result is an error if a test has scripted a lost reply.
    #[inline]
    fn apply(
        &mut self,
        offloaded: Option<&mut [SendStep]>,
        removed: &mut Removed,
    ) -> Result<Result<()>> {
        let sends = offloaded.unwrap_or(&mut self.sends);
        let mut steps = Steps { deletes: &self.deletes, sends, sent: &mut self.sent, removed };
        if let Err(error) = steps.apply() {
            return Err(self.with_original_messages(error));
        }
        self.unconfirmed = steps.queues().next().filter(|queue| queue.is_durable()).cloned();
        let reply = steps.inject_lost_reply();
        self.deletes.clear();
        self.sends.clear();
        self.payloads.clear();
        Ok(reply)
    }

    /// Makes an [`Error::Full`] contain the messages as they were given, instead of pointers.
    #[cold]
    fn with_original_messages(&self, mut error: Error) -> Error {
        if let Error::Full { queue, messages, .. } = &mut error
            && !self.payloads.is_empty()
        {
            let refused = self.sends.iter().filter(|send| *send.queue.name == **queue);
            *messages = refused.map(|send| send.message.clone()).collect();
        }
        error
    }

    /// Waits until the steps that have been applied are as durable as the separate calls would be.
    #[inline]
    fn confirm(&mut self) -> Result<()> {
        if let Some(queue) = &self.unconfirmed {
            queue.commit_as(if self.sent.is_empty() {
                Operation::Other
            } else {
                Operation::Send
            })?;
            self.unconfirmed = None;
        }
        Ok(())
    }

    #[cfg(feature = "tokio")]
    async fn confirm_async(&mut self) -> Result<()> {
        if let Some(queue) = self.unconfirmed.as_ref().filter(|_| !self.sent.is_empty()) {
            queue.commit_send_async().await?;
            self.unconfirmed = None;
        }
        self.confirm()
    }
}

/// Writes the large bodies to their stores, and returns the sends with pointers in their place.
fn offload(mut sends: Vec<SendStep>, payloads: &[(usize, Payloads)]) -> Result<Vec<SendStep>> {
    let mut written = WrittenPayloads::default();
    for (index, payloads) in payloads {
        let SendStep { queue, message } = &mut sends[*index];
        let queue = AnyQueue { engine: queue.clone() };
        if let Some(pointer) = payloads.offload(message, &queue, &mut written)? {
            *message = pointer;
        }
    }
    Ok(sends)
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let deletes = self.deletes.iter().map(|step| (&step.queue.name, step.receipt));
        let sends = self.sends.iter().map(|step| (&step.queue.name, &step.message));
        f.debug_struct("Transaction")
            .field("deletes", &Vec::from_iter(deletes))
            .field("sends", &Vec::from_iter(sends))
            .finish_non_exhaustive()
    }
}
