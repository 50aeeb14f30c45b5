//! Receiving messages.
//!
//! A receive call makes a first attempt and, if that finds nothing, waits and tries again. Every
//! attempt goes through [`Engine::receive`], which normally locks one shard at a time. It locks the
//! whole queue only to move dead letters, repeat a FIFO receive, resume expiry or inject faults.

use super::shards::LockedShards;
use super::wait::WaitFor;
use super::{Engine, Phase};
use crate::config::limits::{Limits, WAIT, check_name};
use crate::config::{Kind, ReceiveOptions, ReceiveRequest};
use crate::error::{NameKind, Result};
use crate::message::Delivery;
use crate::shard::{DeadLetters, DeliverySink, ShardState};
use crate::util::sync::Ordering;
use std::time::Duration;

/// Receive calls: validation, the first attempt and waiting.
impl Engine {
    /// Makes the first attempt of a single-message receive. It is separate from `receive_batch` so
    /// that the compiler can specialize it for a constant request.
    pub(crate) fn receive_one(&self, wait: Duration, sink: &mut Option<Delivery>) -> Result<()> {
        if wait.as_secs() >= WAIT.max(Limits::Sqs).as_secs() {
            WAIT.check(self.limits(), wait)?;
        }
        if self.injector.is_active() {
            return self.first_receive_with_faults(ReceiveRequest::ONE, wait, sink);
        }
        self.receive(&ReceiveRequest::ONE, sink)
    }

    /// Makes the first attempt of a batch receive.
    #[inline]
    pub(crate) fn receive_batch(&self, options: &ReceiveOptions) -> Result<Vec<Delivery>> {
        options.check(self.limits())?;
        let mut sink = Vec::new();
        if self.injector.is_active() {
            self.first_receive_with_faults(options.request(), self.wait_time(options), &mut sink)?;
        } else {
            self.receive(&options.request(), &mut sink)?;
        }
        Ok(sink)
    }

    pub(crate) fn wait_time(&self, options: &ReceiveOptions) -> Duration {
        options.wait.unwrap_or_else(|| self.config().default_wait)
    }

    /// Blocks for up to `wait` after a first attempt that found nothing.
    #[inline(never)]
    pub(crate) fn receive_waiting<S: DeliverySink>(
        &self,
        request: ReceiveRequest,
        wait: Duration,
    ) -> Result<S> {
        self.require_not_finished()?;
        self.finish_receive(self.block_on(WaitFor::Message, wait, || self.try_receive(request))?)
    }

    /// The async version of [`receive_waiting`](Self::receive_waiting).
    #[cfg(feature = "tokio")]
    pub(crate) async fn receive_waiting_async<S: DeliverySink>(
        &self,
        request: ReceiveRequest<'_>,
        wait: Duration,
    ) -> Result<S> {
        self.require_not_finished()?;
        let poll = self.watch_for_cancellation(request, wait);
        let attempt = |request: ReceiveRequest<'_>| self.try_receive(request);
        let outcome = self.wait_to_receive(super::WaiterKind::Future, request, wait, attempt).await;
        poll.finish();
        self.finish_receive(outcome?)
    }

    /// Converts the outcome of a wait into the call's result, and counts it if it is empty.
    fn finish_receive<S: DeliverySink>(&self, sink: Option<S>) -> Result<S> {
        let Some(sink) = sink else {
            self.counters.empty_receives.fetch_add(1, Ordering::Relaxed);
            return Ok(S::default());
        };
        self.inject_lost_reply(&sink).map(|()| sink)
    }

    /// Makes one attempt for a wait loop. Returns `None` if the caller should keep waiting.
    pub(crate) fn try_receive<S: DeliverySink>(
        &self,
        request: ReceiveRequest,
    ) -> Result<Option<S>> {
        let mut sink = S::default();
        self.receive(&request, &mut sink)?;
        if sink.deliveries().is_empty() {
            return self.require_not_finished().map(|()| None);
        }
        Ok(Some(sink))
    }

    /// Fails if the queue is closed and drained, so that no message can ever arrive.
    pub(crate) fn require_not_finished(&self) -> Result<()> {
        if self.has_reached(Phase::Closed) && self.is_drained() {
            Err(self.closed_error())
        } else {
            Ok(())
        }
    }
}

/// A single attempt.
impl Engine {
    /// Moves available messages into `sink` without waiting.
    ///
    /// Every receive attempt passes through here, with no lock held.
    /// Each shard is visited at most once, so a visibility timeout of zero cannot deliver the same
    /// message twice in one batch. `request` is a reference so that a constant one is not copied to
    /// the stack, which would stop the compiler from specializing this function for it.
    #[inline(always)]
    pub(crate) fn receive(
        &self,
        request: &ReceiveRequest,
        sink: &mut impl DeliverySink,
    ) -> Result<()> {
        match self.store() {
            Some(store) => self.receive_stored(store, request, sink),
            None => self.receive_from_shards(request, sink),
        }
    }

    #[inline(always)]
    pub(super) fn receive_from_shards(
        &self,
        request: &ReceiveRequest,
        sink: &mut impl DeliverySink,
    ) -> Result<()> {
        let repeatable = request.attempt_id.is_some() && self.queue_id.kind() == Kind::Fifo;
        let needs_all_locks = repeatable || self.injector.is_active();
        if needs_all_locks
            || self.shards.len() != 1
            || !self.receive_with_one_lock(0, request, sink)
        {
            self.receive_slow(*request, needs_all_locks || self.shards.len() == 1, sink)?;
        }
        Ok(())
    }

    /// Visits the shards in turn until `sink` is full, and takes all of the locks if necessary.
    #[inline(never)]
    fn receive_slow(
        &self,
        request: ReceiveRequest,
        needs_all_locks: bool,
        sink: &mut impl DeliverySink,
    ) -> Result<()> {
        let mut shard_order = self.shard_order().peekable();
        while let Some(&shard) = shard_order.peek() {
            if needs_all_locks || !self.receive_with_one_lock(shard, &request, sink) {
                return self.receive_with_all_locks(shard_order, request, sink);
            }
            if sink.deliveries().len() >= request.max {
                break;
            }
            shard_order.next();
        }
        Ok(())
    }

    /// Receives from one shard under its own lock. Returns `false`, having received nothing, if the
    /// attempt needs all of the locks.
    #[inline(always)]
    fn receive_with_one_lock(
        &self,
        shard: usize,
        request: &ReceiveRequest,
        sink: &mut impl DeliverySink,
    ) -> bool {
        self.with_shard(
            shard,
            #[inline(always)]
            |state| {
                let simple = !(state.any_over_max_receives() | state.is_expiry_paused())
                    && !self.has_reached(Phase::ShutDown);
                if simple {
                    self.receive_from_shard(shard, state, request, sink, None);
                }
                simple
            },
        )
    }

    /// Receives with every shard of this queue and of its dead-letter queue locked.
    #[inline(never)]
    fn receive_with_all_locks(
        &self,
        shard_order: impl Iterator<Item = usize>,
        request: ReceiveRequest,
        sink: &mut impl DeliverySink,
    ) -> Result<()> {
        let attempt_id = request.attempt_id.filter(|_| self.queue_id.kind() == Kind::Fifo);
        attempt_id.map_or(Ok(()), |id| check_name(NameKind::AttemptId, id))?;
        self.with_dead_letters(None, |states, mut dead_letters| {
            if self.has_reached(Phase::ShutDown) {
                // Messages received from earlier shards before the shutdown are still delivered.
                let is_empty = sink.deliveries().is_empty();
                return if is_empty { Err(self.closed_error()) } else { Ok(()) };
            }
            self.resume_expiry(states);
            if attempt_id.is_some_and(|id| repeat_attempt(states, id, request, sink)) {
                return Ok(());
            }
            for shard in shard_order {
                let (state, dead_letters) = (&mut *states[shard], dead_letters.as_deref_mut());
                if self.injector.is_active() {
                    self.receive_from_shard_with_faults(shard, state, request, sink, dead_letters);
                } else {
                    self.receive_from_shard(shard, state, &request, sink, dead_letters);
                }
            }
            if let Some(id) = attempt_id {
                states[0].remember_attempt(id, sink.deliveries());
            }
            Ok(())
        })
    }

    /// Receives from a shard that the caller has locked.
    #[inline(always)]
    pub(crate) fn receive_from_shard(
        &self,
        shard: usize,
        state: &mut ShardState,
        request: &ReceiveRequest,
        sink: &mut impl DeliverySink,
        dead_letters: Option<&mut DeadLetters>,
    ) {
        let before = state.delivered();
        state.receive(request, &*self.shards[shard].inbox, sink, dead_letters);
        self.advance_cursor(shard, before, state.delivered());
    }
}

/// Repeats the deliveries of the earlier receive with this attempt id. Returns `false` if there was
/// none, or if any of its deliveries has changed since. Attempts are recorded in the first shard.
fn repeat_attempt(
    states: &mut LockedShards<'_>,
    id: &str,
    request: ReceiveRequest,
    sink: &mut impl DeliverySink,
) -> bool {
    let Some(receipts) = states[0].attempt(id) else { return false };
    let repeatable =
        receipts.iter().all(|&receipt| states[receipt.seq_no.shard()].is_repeatable(receipt));
    if repeatable {
        for &receipt in &receipts {
            states[receipt.seq_no.shard()].repeat(receipt, request, sink);
        }
    }
    repeatable
}
