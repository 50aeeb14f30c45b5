//! What a worker needs of a queue, beyond the public calls.

use super::any::AnyQueue;
use crate::clock::Time;
use crate::config::Request;
use crate::engine::{Isolation, Need, Phase};
use crate::error::Result;
use crate::faults::{Cue, QueueCall};
use crate::message::{Delivery, ReceiptHandle};
use std::sync::Arc;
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

    /// Like `change_visibility`, but for any length of time under either `Limits`.
    pub(crate) fn hide_for(&self, receipt: ReceiptHandle, timeout: Duration) -> Result<()> {
        self.engine.change_visibility_with(receipt, |store| store.hide_for(receipt, timeout))
    }

    /// The lock that the jobs of a durable broker share. `None` for a queue in memory.
    pub(crate) fn isolation(&self) -> Option<Arc<Isolation>> {
        #[cfg(feature = "durable")]
        return self.engine.ledger.get().map(|ledger| ledger.vault.isolation.clone());
        #[cfg(not(feature = "durable"))]
        return None;
    }

    /// Whether this delivery must run alone, after [`start_isolated`](Self::start_isolated).
    pub(crate) fn needs_isolation(&self, receipt: ReceiptHandle) -> bool {
        let is_reserved = |shard| self.engine.with_stale_store(shard, |it| it.is_reserved(receipt));
        self.engine.shard_of(receipt).is_ok_and(is_reserved)
    }

    /// Counts the try of a message that is about to run alone, so that a crash cannot undo that.
    pub(crate) fn start_isolated(&self, receipt: ReceiptHandle) -> Result<()> {
        self.engine.settle(receipt, |store| store.start_isolated(receipt))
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
