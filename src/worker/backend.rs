//! The interface through which a worker receives and settles messages.

use super::local::LocalBackend;
use super::report::{Disposition, Reporter};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::message::{Delivery, ReceiptHandle};
use crate::payload::Payloads;
use crate::queue::{AnyQueue, CancelCheck};
use crate::util::runtime::Executor;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

/// A queue that a [`Worker`](crate::Worker) can consume.
///
/// Every kind of queue converts into one, by value or by reference: `Queue`, `FifoQueue`,
/// `AnyQueue`, `PayloadQueue` and, with the feature `aws-sdk`, `sqs::RemoteQueue`.
///
/// So does an array, a slice or a vector of local queues that share a clock. A worker then takes
/// each job from the first queue in the list that has one.
///
/// ```
/// use inqueue::{FifoQueue, Queue, Source, Worker};
///
/// let (urgent, bulk) = (Queue::new("urgent")?, Queue::new("bulk")?);
/// let builder = Worker::builder([&urgent, &bulk]);
///
/// // Queues of different types are converted first.
/// let orders = FifoQueue::new("orders.fifo")?;
/// let builder = Worker::builder([Source::from(&orders), Source::from(&bulk)]);
/// # inqueue::Result::<()>::Ok(())
/// ```
#[derive(Clone)]
pub struct Source(pub(crate) Vec<Arc<dyn OpenBackend>>);

impl Source {
    pub(crate) fn new(queue: impl OpenBackend + 'static) -> Self {
        Self(vec![Arc::new(queue)])
    }

    /// The name of the first queue, for errors.
    pub(crate) fn name(&self) -> &str {
        self.0.first().map_or("", |queue| queue.name())
    }
}

pub(crate) trait OpenBackend: Send + Sync {
    fn name(&self) -> &str;

    /// Returns the payload store that is attached to the queue, if any.
    fn payloads(&self) -> Option<&Payloads> {
        None
    }

    /// Returns the queue, if it is in this process.
    #[cfg(feature = "lambda")]
    fn local_queue(&self) -> Option<&crate::queue::AnyQueue> {
        None
    }

    /// Opens a backend for one worker.
    fn open(&self, setup: BackendSetup) -> Result<Arc<dyn Backend>>;
}

pub(crate) struct BackendSetup {
    pub(crate) executor: Executor,
    /// The worker's visibility timeout, if it overrides the queue's.
    pub(crate) visibility_timeout: Option<Duration>,
    pub(crate) reporter: Arc<Reporter>,
}

impl BackendSetup {
    /// Returns the visibility timeout that the worker uses. A queue's timeout of zero is replaced
    /// by a default, because the worker could not hold a message with it.
    pub(crate) fn visibility(&self, of_queue: Duration) -> Duration {
        let of_queue = if of_queue.is_zero() { Duration::from_secs(30) } else { of_queue };
        self.visibility_timeout.unwrap_or(of_queue)
    }
}

/// What to do with a message once its job has ended.
#[derive(Clone)]
pub(crate) enum Settlement {
    Delete,
    Release,
    /// Hide the message for this long, after which it is redelivered. If the disposition is
    /// `Postponed`, a local queue does not count the receive.
    Hide(Duration, Disposition),
    /// Let its visibility timeout run out.
    Leave,
    /// Move it to the dead-letter queue or, if that cannot be done, hide it.
    DeadLetter {
        reason: String,
        /// Whether the message has reached `max_receives`, so its next receive would move it
        /// anyway.
        over_max_receives: bool,
        otherwise: Duration,
    },
}

impl Settlement {
    /// Returns the disposition to report once this settlement has been applied.
    #[inline]
    pub(crate) fn disposition(&self) -> Disposition {
        match self {
            Self::Delete => Disposition::Succeeded,
            Self::Release => Disposition::Released,
            Self::Hide(_, disposition) => *disposition,
            Self::Leave => Disposition::Retried,
            Self::DeadLetter { .. } => Disposition::DeadLettered,
        }
    }
}

/// Returns whether a call on a local queue that failed with this error may succeed if retried.
pub(super) fn is_transient(error: &Error) -> bool {
    matches!(error, Error::Throttled { .. } | Error::Injected { .. })
        || error.is_temporary_store_error()
}

pub(crate) type PollFuture<'a> = Pin<Box<dyn Future<Output = Result<Vec<Delivery>>> + Send + 'a>>;

/// One worker's connection to its queue. An error from a receive ends the worker, unless it is a
/// temporary error of a store.
pub(crate) trait Backend: Send + Sync {
    fn clock(&self) -> &Clock;

    fn is_fifo(&self) -> bool;

    /// How long a receive, or a heartbeat, hides a message. Known after the first receive.
    fn visibility_timeout(&self) -> Duration;

    /// How long after its receive a message can stay hidden.
    fn max_hold_time(&self) -> Duration;

    /// How many tries a message gets, if the queue has a dead-letter queue.
    fn max_receives(&self) -> Option<u32>;

    /// Receives up to `max` messages into the empty `deliveries`, without waiting.
    fn receive(&self, max: usize, deliveries: &mut Vec<Delivery>) -> Result<()>;

    /// Long-polls for up to `max` messages. It may return early with none.
    fn poll<'a>(
        &'a self,
        max: usize,
        wait: Duration,
        is_cancelled: CancelCheck<'a>,
    ) -> PollFuture<'a>;

    /// Wakes pending polls, so that they check their `is_cancelled`.
    fn interrupt(&self);

    /// Called when the worker starts to stop, so that messages fetched in advance are released.
    fn stop_receiving(&self) {}

    /// Returns whether the delivery is still in flight, so that this worker still holds it.
    fn is_in_flight(&self, receipt: ReceiptHandle) -> bool;

    /// Hides the message for `timeout` from now. A failure is reported through
    /// [`is_in_flight`](Self::is_in_flight).
    fn extend(&self, receipt: ReceiptHandle, timeout: Duration);

    /// Applies a settlement. Returns `None` if it will be applied later, in which case the backend
    /// records the outcome with the reporter at that time.
    fn settle(
        &self,
        receipt: ReceiptHandle,
        settlement: &Settlement,
    ) -> Result<Option<Disposition>>;

    /// Deletes a prefix of `receipts` in one batch, and returns its length. This is only an
    /// optimization: the remaining receipts go through [`settle`](Self::settle).
    fn delete_first(&self, _receipts: &[ReceiptHandle]) -> usize {
        0
    }

    /// Completes the settlements that would otherwise be written together with the next receive.
    fn flush(&self) {}

    /// Returns whether every settlement has been applied. The reporter's `notify` is signalled when
    /// this becomes true.
    fn is_settled(&self) -> bool;

    /// Returns the approximate number of messages waiting to be received.
    fn backlog(&self) -> usize;

    /// The queue itself, if it is in this process.
    fn local(&self) -> Option<&AnyQueue>;

    /// This backend, if its queue is in this process.
    fn as_local(&self) -> Option<&LocalBackend> {
        None
    }
}

impl From<&Source> for Source {
    fn from(source: &Source) -> Self {
        source.clone()
    }
}

impl<Q: Into<Source>> FromIterator<Q> for Source {
    fn from_iter<I: IntoIterator<Item = Q>>(queues: I) -> Self {
        Self(queues.into_iter().flat_map(|queue| queue.into().0).collect())
    }
}

impl<Q: Into<Source>, const N: usize> From<[Q; N]> for Source {
    fn from(queues: [Q; N]) -> Self {
        queues.into_iter().collect()
    }
}

impl<Q: Into<Source>> From<Vec<Q>> for Source {
    fn from(queues: Vec<Q>) -> Self {
        queues.into_iter().collect()
    }
}

impl<Q: Into<Source> + Clone> From<&[Q]> for Source {
    fn from(queues: &[Q]) -> Self {
        queues.iter().cloned().collect()
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut tuple = f.debug_tuple("Source");
        self.0.iter().fold(&mut tuple, |tuple, queue| tuple.field(&queue.name())).finish()
    }
}
