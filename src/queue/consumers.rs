//! What a worker needs of a queue, beyond the public calls.

use super::any::AnyQueue;
use super::engine::Phase;
use super::injector::Cue;
use super::wait::Need;
use crate::clock::Time;
use crate::delivery::Delivery;
use crate::error::Result;
use crate::faults::QueueCall;
use crate::options::Request;
use crate::receipt::ReceiptHandle;
use std::time::Duration;

/// Ends a poll early. Call [`AnyQueue::interrupt_polls`] once it is true.
pub(crate) type GiveUp<'a> = &'a (dyn Fn() -> bool + Sync);

impl AnyQueue {
    /// Receives into an empty list, whose memory is reused. It never waits, and does not count
    /// an empty receive. Scripted faults strike it, but it is not throttled.
    #[inline]
    pub(crate) fn take_into(&self, request: Request, taken: &mut Vec<Delivery>) -> Result<()> {
        self.engine.cue(QueueCall::Receive, Cue::Fail)?;
        self.engine.take_again(request, taken)?;
        self.engine.reply(taken).inspect_err(|_| taken.clear())?;
        if taken.is_empty() { self.engine.require_more_to_come() } else { Ok(()) }
    }

    /// A long poll of any length, which can be interrupted.
    pub(crate) fn poll_unless(
        &self,
        request: Request,
        wait: Duration,
        give_up: GiveUp,
    ) -> Result<Vec<Delivery>> {
        let attempt = || self.attempt_unless(request, give_up);
        self.engine.block_on(Need::Message, wait, attempt).map(Option::unwrap_or_default)
    }

    #[cfg(feature = "tokio")]
    pub(crate) async fn poll_unless_async(
        &self,
        request: Request<'_>,
        wait: Duration,
        give_up: GiveUp<'_>,
    ) -> Result<Vec<Delivery>> {
        let attempt = || self.attempt_unless(request, give_up);
        self.engine.wait_for(Need::Message, wait, attempt).await.map(Option::unwrap_or_default)
    }

    fn attempt_unless(&self, request: Request, give_up: GiveUp) -> Result<Option<Vec<Delivery>>> {
        // Read under a shard's lock, like everything else that a waiter may be woken for.
        let giving_up = self.engine.with_stale_store(0, |_| give_up());
        if giving_up {
            return Ok(Some(Vec::new()));
        }
        let found = self.engine.try_receive(request)?;
        found.map(|found| self.engine.reply(&found).map(|()| found)).transpose()
    }

    /// Makes every waiting receive look again.
    pub(crate) fn interrupt_polls(&self) {
        self.engine.with_stale_store(0, |_| ());
        self.engine.receivers.wake_all();
    }

    /// Whether this delivery is still in flight.
    pub(crate) fn holds(&self, receipt: ReceiptHandle) -> bool {
        self.engine.settle(receipt, |store| store.held(receipt)).is_ok()
    }

    /// Whether every receive fails from now on.
    pub(crate) fn is_shut_down(&self) -> bool {
        self.engine.has_reached(Phase::ShutDown)
    }

    /// A time before which nothing happens in the queue by itself.
    pub(crate) fn next_deadline(&self) -> Time {
        self.engine.due()
    }
}
