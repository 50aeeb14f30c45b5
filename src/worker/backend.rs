//! Where a worker's messages come from, and its orders go.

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
#[derive(Clone)]
pub struct Source(pub(crate) Arc<dyn OpenBackend>);

pub(crate) trait OpenBackend: Send + Sync {
    fn name(&self) -> &str;

    /// The store that is attached to the queue.
    fn payloads(&self) -> Option<&Payloads> {
        None
    }

    /// Makes the feed of one worker.
    fn open(&self, setup: BackendSetup) -> Result<Arc<dyn Backend>>;
}

pub(crate) struct BackendSetup {
    pub(crate) executor: Executor,
    /// The worker's own, if it does not use the queue's.
    pub(crate) visibility_timeout: Option<Duration>,
    pub(crate) reporter: Arc<Reporter>,
}

impl BackendSetup {
    /// How long the worker hides a message. It could not hold one for no time at all.
    pub(crate) fn visibility(&self, of_queue: Duration) -> Duration {
        let of_queue = if of_queue.is_zero() { Duration::from_secs(30) } else { of_queue };
        self.visibility_timeout.unwrap_or(of_queue)
    }
}

/// What to do with a message whose job is over.
#[derive(Clone)]
pub(crate) enum Settlement {
    Delete,
    Release,
    /// Let it come back after this long.
    Hide(Duration, Disposition),
    /// Let its visibility timeout run out.
    Leave,
    /// Move it to the dead-letter queue or, if that cannot be done, hide it.
    DeadLetter {
        reason: String,
        /// Whether its next receive would move it anyway.
        over_max_receives: bool,
        otherwise: Duration,
    },
}

impl Settlement {
    /// How the delivery has ended once the order is carried out.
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

/// Whether a local queue may well take the same call a little later.
pub(super) fn is_transient(error: &Error) -> bool {
    matches!(error, Error::Throttled { .. } | Error::Injected { .. })
}

pub(crate) type PollFuture<'a> = Pin<Box<dyn Future<Output = Result<Vec<Delivery>>> + Send + 'a>>;

/// One worker's connection to its queue. An error from a receive ends the worker.
pub(crate) trait Backend: Send + Sync {
    fn clock(&self) -> &Clock;

    fn is_fifo(&self) -> bool;

    /// How long a receive, or a heartbeat, hides a message. Known after the first receive.
    fn visibility_timeout(&self) -> Duration;

    /// How long after its receive a message can stay hidden.
    fn max_hold_time(&self) -> Duration;

    /// How many tries a message gets, if the queue has a dead-letter queue.
    fn max_receives(&self) -> Option<u32>;

    /// Fills an empty list with up to `max` messages that can be had without waiting.
    fn receive(&self, max: usize, deliveries: &mut Vec<Delivery>) -> Result<()>;

    /// Waits for up to `max` messages. It may come back early with none.
    fn poll<'a>(
        &'a self,
        max: usize,
        wait: Duration,
        is_cancelled: CancelCheck<'a>,
    ) -> PollFuture<'a>;

    /// Makes the polls consult their `is_cancelled`.
    fn interrupt(&self);

    /// Called when the worker starts to stop, so that messages fetched in advance are released.
    fn stop_receiving(&self) {}

    /// Whether the message is still this worker's.
    fn is_in_flight(&self, receipt: ReceiptHandle) -> bool;

    /// Hides the message for `timeout` from now. A failure shows in [`is_in_flight`](Self::is_in_flight).
    fn extend(&self, receipt: ReceiptHandle, timeout: Duration);

    /// `None` if the order will be carried out later, and entered in the ledger then.
    fn settle(
        &self,
        receipt: ReceiptHandle,
        settlement: &Settlement,
    ) -> Result<Option<Disposition>>;

    /// Deletes some of the first of `receipts` in one go, and returns how many. It is only a
    /// short cut: the others go through [`settle`](Self::settle).
    fn delete_first(&self, _receipts: &[ReceiptHandle]) -> usize {
        0
    }

    /// Whether every order has been carried out. The ledger's bell rings when that comes about.
    fn is_settled(&self) -> bool;

    /// About how many messages wait to be received.
    fn backlog(&self) -> usize;

    /// The queue itself, if it is in this process.
    fn local(&self) -> Option<&AnyQueue>;
}

impl From<&Source> for Source {
    fn from(source: &Source) -> Self {
        source.clone()
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Source").field(&self.0.name()).finish()
    }
}
