//! The feed from a queue in this process.

use super::backend::{Feed, Open, Order, Polling, Setup, Source, may_pass};
use super::report::{Fate, Ledger};
use crate::clock::Clock;
use crate::config::Request;
use crate::config::limits::{BATCH_LENGTH, Limits, VISIBILITY_TIMEOUT};
use crate::error::{Error, Result};
use crate::message::{Delivery, ReceiptHandle};
use crate::payload::{PayloadQueue, Payloads};
use crate::queue::{AnyQueue, FifoQueue, GiveUp, Queue};
use crate::util::runtime::Driver;
use std::sync::Arc;
use std::time::Duration;

struct Local {
    queue: AnyQueue,
    clock: Clock,
    driver: Driver,
    ledger: Arc<Ledger>,
    visibility_timeout: Duration,
}

impl Open for AnyQueue {
    fn name(&self) -> &str {
        self.name()
    }

    fn open(&self, setup: Setup) -> Result<Arc<dyn Feed>> {
        let config = self.config();
        let visibility_timeout = setup.visibility(config.visibility_timeout);
        VISIBILITY_TIMEOUT.check(config.limits, visibility_timeout)?;
        let (queue, clock) = (self.clone(), self.clock().clone());
        let Setup { driver, ledger, .. } = setup;
        Ok(Arc::new(Local { queue, clock, driver, ledger, visibility_timeout }))
    }
}

impl Open for PayloadQueue {
    fn name(&self) -> &str {
        self.queue.name()
    }

    fn payloads(&self) -> Option<&Payloads> {
        Some(&self.payloads)
    }

    fn open(&self, setup: Setup) -> Result<Arc<dyn Feed>> {
        self.queue.open(setup)
    }
}

impl Local {
    #[inline]
    fn request(&self, max: usize) -> Request<'static> {
        let visibility_timeout = Some(self.visibility_timeout);
        Request { max, visibility_timeout, attempt_id: None, can_isolate: true }
    }

    /// Whether the error may pass, in which case it is entered in the ledger.
    #[cold]
    fn tolerates(&self, error: &Error) -> bool {
        may_pass(error).then(|| self.ledger.record_error(error)).is_some()
    }
}

impl Feed for Local {
    fn clock(&self) -> &Clock {
        &self.clock
    }

    fn is_fifo(&self) -> bool {
        self.queue.is_fifo()
    }

    fn visibility_timeout(&self) -> Duration {
        self.visibility_timeout
    }

    fn longest_hold(&self) -> Duration {
        Duration::MAX
    }

    fn max_receives(&self) -> Option<u32> {
        self.queue.config().max_receives
    }

    fn take(&self, max: usize, taken: &mut Vec<Delivery>) -> Result<()> {
        loop {
            match self.queue.take_into(self.request(max), taken) {
                // Each scripted fault strikes once, so this ends.
                Err(error) if self.tolerates(&error) => {}
                outcome => return outcome,
            }
        }
    }

    fn poll<'a>(&'a self, max: usize, wait: Duration, give_up: GiveUp<'a>) -> Polling<'a> {
        let request = self.request(max);
        Box::pin(async move {
            let found = match self.driver {
                Driver::Threads => self.queue.poll_unless(request, wait, give_up),
                #[cfg(feature = "tokio")]
                Driver::Tokio(_) => self.queue.poll_unless_async(request, wait, give_up).await,
            };
            found.or_else(|error| if self.tolerates(&error) { Ok(Vec::new()) } else { Err(error) })
        })
    }

    fn interrupt(&self) {
        self.queue.interrupt_polls();
    }

    fn holds(&self, receipt: ReceiptHandle) -> bool {
        self.queue.holds(receipt)
    }

    fn extend(&self, receipt: ReceiptHandle, timeout: Duration) {
        if let Err(error) = self.queue.hide_for(receipt, timeout) {
            self.tolerates(&error);
        }
    }

    fn settle(&self, receipt: ReceiptHandle, order: &Order) -> Result<Option<Fate>> {
        let outcome = match *order {
            Order::Delete => self.queue.delete(receipt),
            Order::Release => self.queue.release(receipt),
            Order::Hide(delay, _) => self.queue.hide_for(receipt, delay),
            Order::Leave => Ok(()),
            Order::DeadLetter { ref reason, spent, otherwise } => {
                match self.queue.dead_letter(receipt, reason) {
                    Err(Error::NoDeadLetterQueue { .. }) => {
                        let fate = if spent { Fate::Retried } else { Fate::Kept };
                        return self.settle(receipt, &Order::Hide(otherwise, fate));
                    }
                    outcome => outcome,
                }
            }
        };
        match outcome {
            Ok(()) => Ok(Some(order.fate())),
            Err(
                Error::ReceiptExpired { .. }
                | Error::MessageGone { .. }
                | Error::QueueDeleted { .. },
            ) => Ok(Some(Fate::Lost)),
            Err(error) => Err(error),
        }
    }

    fn delete_first(&self, receipts: &[ReceiptHandle]) -> usize {
        let batch = &receipts[..receipts.len().min(BATCH_LENGTH.max(Limits::Sqs))];
        match self.queue.delete_batch(batch) {
            Ok(()) => batch.len(),
            Err(Error::Batch { failures }) => failures.first().map_or(0, |first| {
                self.tolerates(&first.error);
                first.index
            }),
            Err(error) => {
                self.tolerates(&error);
                0
            }
        }
    }

    fn is_settled(&self) -> bool {
        true
    }

    fn backlog(&self) -> usize {
        self.queue.stats().visible
    }

    fn local(&self) -> Option<&AnyQueue> {
        Some(&self.queue)
    }
}

macro_rules! source_from {
    ($($queue:ty => $opened:ty),+) => {$(
        impl From<$queue> for Source {
            fn from(queue: $queue) -> Self {
                Self(Arc::new(<$opened>::from(queue)))
            }
        }

        impl From<&$queue> for Source {
            fn from(queue: &$queue) -> Self {
                queue.clone().into()
            }
        }
    )+};
}

source_from!(AnyQueue => AnyQueue, Queue => AnyQueue, FifoQueue => AnyQueue, PayloadQueue => PayloadQueue);
