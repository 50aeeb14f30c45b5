//! The backend for a queue in this process.

use super::backend::{
    Backend, BackendSetup, OpenBackend, PollFuture, Settlement, Source, is_transient,
};
use super::report::{Disposition, Reporter};
use crate::clock::Clock;
use crate::config::limits::{BATCH_LENGTH, Limits, VISIBILITY_TIMEOUT};
use crate::config::{GroupLimit, ReceiveRequest};
use crate::error::{Error, Result};
use crate::message::{Delivery, ReceiptHandle};
use crate::payload::{PayloadQueue, Payloads};
use crate::queue::{AnyQueue, CancelCheck, FifoQueue, Queue};
use crate::util::runtime::Executor;
use std::sync::Arc;
use std::time::Duration;

pub(crate) struct LocalBackend {
    queue: AnyQueue,
    clock: Clock,
    executor: Executor,
    reporter: Arc<Reporter>,
    visibility_timeout: Duration,
}

impl OpenBackend for AnyQueue {
    #[cfg(feature = "lambda")]
    fn local_queue(&self) -> Option<&AnyQueue> {
        Some(self)
    }

    fn name(&self) -> &str {
        self.name()
    }

    fn open(&self, setup: BackendSetup) -> Result<Arc<dyn Backend>> {
        let config = self.config();
        let visibility_timeout = setup.visibility(config.visibility_timeout);
        VISIBILITY_TIMEOUT.check(config.limits, visibility_timeout)?;
        let (queue, clock) = (self.clone(), self.clock().clone());
        let BackendSetup { executor, reporter, .. } = setup;
        Ok(Arc::new(LocalBackend { queue, clock, executor, reporter, visibility_timeout }))
    }
}

impl OpenBackend for PayloadQueue {
    #[cfg(feature = "lambda")]
    fn local_queue(&self) -> Option<&AnyQueue> {
        Some(&self.queue)
    }

    fn name(&self) -> &str {
        self.queue.name()
    }

    fn payloads(&self) -> Option<&Payloads> {
        Some(&self.payloads)
    }

    fn open(&self, setup: BackendSetup) -> Result<Arc<dyn Backend>> {
        self.queue.open(setup)
    }
}

impl LocalBackend {
    #[inline]
    fn request(&self, max: usize) -> ReceiveRequest<'static> {
        let visibility_timeout = Some(self.visibility_timeout);
        let cached_only = !matches!(self.executor, Executor::Threads);
        ReceiveRequest {
            max,
            visibility_timeout,
            attempt_id: None,
            can_isolate: true,
            cached_only,
            group_limit: None,
        }
    }

    #[inline]
    fn receive_into(&self, request: ReceiveRequest, deliveries: &mut Vec<Delivery>) -> Result<()> {
        loop {
            match self.queue.receive_into(request, deliveries) {
                Err(error) if self.record_if_passed(&error) => {}
                outcome => return outcome,
            }
        }
    }

    /// Receives without waiting for a message to arrive. Unlike [`Backend::receive`], it also
    /// finds the messages that an async worker must first load from disk. It takes none if it is
    /// cancelled while they load.
    #[cfg_attr(not(feature = "tokio"), expect(unused_variables))]
    pub(super) async fn receive_available(
        &self,
        max: usize,
        group_limit: Option<&dyn GroupLimit>,
        is_cancelled: CancelCheck<'_>,
        deliveries: &mut Vec<Delivery>,
    ) -> Result<()> {
        let request = ReceiveRequest { group_limit, ..self.request(max) };
        #[cfg(feature = "tokio")]
        if request.cached_only && self.queue.loads_async() {
            self.receive_into(request, deliveries)?;
            if deliveries.is_empty() {
                let loaded =
                    self.queue.poll_cancellable_async(request, Duration::ZERO, is_cancelled);
                deliveries.append(&mut loaded.await?);
            }
            return Ok(());
        }
        self.receive_into(ReceiveRequest { cached_only: false, ..request }, deliveries)
    }

    /// Returns whether the error is transient, and records it with the reporter if so.
    #[cold]
    fn record_if_transient(&self, error: &Error) -> bool {
        is_transient(error).then(|| self.reporter.record_error(error)).is_some()
    }

    /// Records the error of a receive that can be repeated at once. Each scripted fault and each
    /// damaged message fails only one receive.
    #[cold]
    fn record_if_passed(&self, error: &Error) -> bool {
        (error.is_damaged_message() || !error.is_temporary_store_error())
            && self.record_if_transient(error)
    }
}

impl Backend for LocalBackend {
    fn clock(&self) -> &Clock {
        &self.clock
    }

    fn is_fifo(&self) -> bool {
        self.queue.is_fifo()
    }

    fn visibility_timeout(&self) -> Duration {
        self.visibility_timeout
    }

    fn max_hold_time(&self) -> Duration {
        Duration::MAX
    }

    fn max_receives(&self) -> Option<u32> {
        self.queue.config().max_receives
    }

    fn receive(&self, max: usize, deliveries: &mut Vec<Delivery>) -> Result<()> {
        self.receive_into(self.request(max), deliveries)
    }

    fn poll<'a>(
        &'a self,
        max: usize,
        wait: Duration,
        is_cancelled: CancelCheck<'a>,
    ) -> PollFuture<'a> {
        let request = self.request(max);
        Box::pin(async move {
            let found = match self.executor {
                Executor::Threads => self.queue.poll_cancellable(request, wait, is_cancelled),
                #[cfg(feature = "tokio")]
                Executor::Tokio(_) => {
                    self.queue.poll_cancellable_async(request, wait, is_cancelled).await
                }
            };
            found.or_else(
                |error| {
                    if self.record_if_passed(&error) { Ok(Vec::new()) } else { Err(error) }
                },
            )
        })
    }

    fn interrupt(&self) {
        self.queue.interrupt_polls();
    }

    fn is_in_flight(&self, receipt: ReceiptHandle) -> bool {
        self.queue.is_in_flight(receipt)
    }

    fn extend(&self, receipt: ReceiptHandle, timeout: Duration) {
        if let Err(error) = self.queue.hide_for(receipt, timeout) {
            self.record_if_transient(&error);
        }
    }

    fn settle(
        &self,
        receipt: ReceiptHandle,
        settlement: &Settlement,
    ) -> Result<Option<Disposition>> {
        let outcome = match *settlement {
            Settlement::Delete => self.queue.delete_before_receive(receipt),
            Settlement::Release => self.queue.release(receipt),
            Settlement::Hide(delay, Disposition::Postponed) => self.queue.postpone(receipt, delay),
            Settlement::Hide(delay, _) => self.queue.back_off(receipt, delay),
            Settlement::Leave => Ok(()),
            Settlement::DeadLetter { ref reason, over_max_receives, otherwise } => {
                match self.queue.dead_letter(receipt, reason) {
                    Err(Error::NoDeadLetterQueue { .. }) => {
                        let disposition = if over_max_receives {
                            Disposition::Retried
                        } else {
                            Disposition::Kept
                        };
                        return self.settle(receipt, &Settlement::Hide(otherwise, disposition));
                    }
                    outcome => outcome,
                }
            }
        };
        match outcome {
            Ok(()) => Ok(Some(settlement.disposition())),
            Err(
                Error::ReceiptExpired { .. }
                | Error::MessageGone { .. }
                | Error::QueueDeleted { .. },
            ) => Ok(Some(Disposition::Lost)),
            Err(error) => Err(error),
        }
    }

    fn delete_first(&self, receipts: &[ReceiptHandle]) -> usize {
        let batch = &receipts[..receipts.len().min(BATCH_LENGTH.max(Limits::Sqs))];
        match self.queue.delete_batch(batch) {
            Ok(()) => batch.len(),
            Err(Error::Batch { failures }) => failures.first().map_or(0, |first| {
                self.record_if_transient(&first.error);
                first.index
            }),
            Err(error) => {
                self.record_if_transient(&error);
                0
            }
        }
    }

    fn flush(&self) {
        if let Err(error) = self.queue.commit() {
            self.reporter.record_error(&error);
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

    fn as_local(&self) -> Option<&LocalBackend> {
        Some(self)
    }
}

macro_rules! source_from {
    ($($queue:ty => $opened:ty),+) => {$(
        impl From<$queue> for Source {
            fn from(queue: $queue) -> Self {
                Self::new(<$opened>::from(queue))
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
