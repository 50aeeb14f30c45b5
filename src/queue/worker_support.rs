//! Queue operations that only workers use.

use super::any::AnyQueue;
use crate::clock::Time;
use crate::config::ReceiveRequest;
use crate::engine::{Isolation, Operation, Phase, WaitFor};
use crate::error::Result;
use crate::faults::{QueueCall, ScriptedFault};
use crate::message::{Delivery, ReceiptHandle};
use std::sync::Arc;
use std::time::Duration;

/// Returns `true` when a poll should end early. Call [`AnyQueue::interrupt_polls`] after making it
/// true.
pub(crate) type CancelCheck<'a> = &'a (dyn Fn() -> bool + Sync);

impl AnyQueue {
    /// Receives into an empty vector, reusing its allocation. It never waits, and does not count an
    /// empty receive. Scripted faults apply to it, but throttling does not.
    #[inline]
    pub(crate) fn receive_into(
        &self,
        request: ReceiveRequest,
        deliveries: &mut Vec<Delivery>,
    ) -> Result<()> {
        self.engine.inject_scripted(QueueCall::Receive, ScriptedFault::Fail)?;
        self.engine.receive(&request, deliveries)?;
        self.engine.inject_lost_reply(deliveries).inspect_err(|_| deliveries.clear())?;
        if deliveries.is_empty() { self.engine.require_not_finished() } else { Ok(()) }
    }

    /// Like `delete`, but a durable queue writes the change together with the next receive, or at
    /// the next [`commit`](Self::commit).
    #[inline]
    pub(crate) fn delete_before_receive(&self, receipt: ReceiptHandle) -> Result<()> {
        self.engine.delete_uncommitted(&receipt)?;
        self.engine.inject_scripted(QueueCall::Delete, ScriptedFault::LoseReply)
    }

    pub(crate) fn commit(&self) -> Result<()> {
        self.engine.commit()
    }

    /// A long poll that can be cancelled, and has no limit on its length.
    pub(crate) fn poll_cancellable(
        &self,
        request: ReceiveRequest,
        wait: Duration,
        is_cancelled: CancelCheck,
    ) -> Result<Vec<Delivery>> {
        let attempt = || self.try_receive_cancellable(request, is_cancelled);
        self.engine.block_on(WaitFor::Message, wait, attempt).map(Option::unwrap_or_default)
    }

    #[cfg(feature = "tokio")]
    pub(crate) async fn poll_cancellable_async(
        &self,
        request: ReceiveRequest<'_>,
        wait: Duration,
        is_cancelled: CancelCheck<'_>,
    ) -> Result<Vec<Delivery>> {
        let attempt =
            |request: ReceiveRequest<'_>| self.try_receive_cancellable(request, is_cancelled);
        let found =
            self.engine.wait_to_receive(crate::engine::WaiterKind::Future, request, wait, attempt);
        found.await.map(Option::unwrap_or_default)
    }

    fn try_receive_cancellable(
        &self,
        request: ReceiveRequest,
        is_cancelled: CancelCheck,
    ) -> Result<Option<Vec<Delivery>>> {
        // Check under a shard's lock, like every other wake-up condition, so that no wake-up is
        // lost.
        let cancelled = self.engine.with_stale_shard(0, |_| is_cancelled());
        if cancelled {
            return Ok(Some(Vec::new()));
        }
        let found = self.engine.try_receive(request)?;
        found.map(|found| self.engine.inject_lost_reply(&found).map(|()| found)).transpose()
    }

    /// Returns whether an async receive may have to load its messages from disk first.
    #[cfg(feature = "tokio")]
    pub(crate) fn loads_async(&self) -> bool {
        self.engine.loads_async()
    }

    /// Wakes every waiting receive, so that it checks for cancellation.
    pub(crate) fn interrupt_polls(&self) {
        self.engine.with_stale_shard(0, |_| ());
        self.engine.receivers.wake_all();
    }

    /// Returns `true` if this delivery is still in flight.
    pub(crate) fn is_in_flight(&self, receipt: ReceiptHandle) -> bool {
        self.engine.settle(receipt, |state| state.in_flight_slot(receipt)).is_ok()
    }

    /// Like `change_visibility`, but the timeout is unlimited regardless of the queue's `Limits`.
    pub(crate) fn hide_for(&self, receipt: ReceiptHandle, timeout: Duration) -> Result<()> {
        self.engine.change_visibility_with(receipt, |state| state.hide_for(receipt, timeout))
    }

    /// Like [`hide_for`](Self::hide_for), for a message whose job has ended.
    pub(crate) fn back_off(&self, receipt: ReceiptHandle, delay: Duration) -> Result<()> {
        self.engine.change_visibility_with(receipt, |state| state.back_off(receipt, delay))
    }

    /// Like [`back_off`](Self::back_off), but the receive is not counted.
    pub(crate) fn postpone(&self, receipt: ReceiptHandle, delay: Duration) -> Result<()> {
        self.engine.change_visibility_with(receipt, |state| state.postpone(receipt, delay))
    }

    /// Returns the lock shared by all jobs of a durable broker, if it needs one.
    pub(crate) fn isolation(&self) -> Option<Arc<Isolation>> {
        self.engine.store()?.isolation().cloned()
    }

    /// Returns `true` if this delivery must run in isolation. Call
    /// [`start_isolated`](Self::start_isolated) before running it.
    pub(crate) fn needs_isolation(&self, receipt: ReceiptHandle) -> bool {
        let is_reserved = |shard| self.engine.with_stale_shard(shard, |it| it.is_reserved(receipt));
        self.engine.shard_of(receipt).is_ok_and(is_reserved)
    }

    /// Records the receive of a message that is about to run in isolation, so that it still counts
    /// after a crash.
    pub(crate) fn start_isolated(&self, receipt: ReceiptHandle) -> Result<()> {
        self.engine.settle(receipt, |state| state.start_isolated(receipt))?;
        self.engine.commit_as(Operation::Redelivery)
    }

    /// Returns `true` if the queue is shut down or deleted, so that every receive fails.
    pub(crate) fn is_shut_down(&self) -> bool {
        self.engine.has_reached(Phase::ShutDown)
    }

    /// Returns a lower bound on the time of the next timed change in the queue.
    pub(crate) fn next_deadline(&self) -> Time {
        self.engine.next_deadline()
    }
}
