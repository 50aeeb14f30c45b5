//! Receiving: a first attempt under no more locks than it needs, then any wait, then the result.
//!
//! `receive` tries the one shard or tours them all, each with `receive_with_one_lock`. It falls back on
//! `receive_with_all_locks` for whatever involves a second queue or a second shard at once.

use super::shards::LockedShards;
use super::wait::WaitFor;
use super::{Engine, Phase};
use crate::config::limits::{Limits, WAIT, check_name};
use crate::config::{Kind, ReceiveOptions, ReceiveRequest};
use crate::error::{NameKind, Result};
use crate::faults::{QueueCall, ScriptedFault};
use crate::message::Delivery;
use crate::shard::{DeliverySink, MovedMessage, ShardState};
use crate::util::sync::Ordering;
use std::time::Duration;

impl Engine {
    /// The first attempt of the commonest receive, whose request is known to the compiler.
    pub(crate) fn receive_one(&self, wait: Duration, sink: &mut Option<Delivery>) -> Result<()> {
        if wait.as_secs() >= WAIT.max(Limits::Sqs).as_secs() {
            WAIT.check(self.limits(), wait)?;
        }
        self.receive_first(ReceiveRequest::ONE, || wait, sink)
    }

    /// The first attempt of any other receive.
    pub(crate) fn receive_batch(&self, options: &ReceiveOptions) -> Result<Vec<Delivery>> {
        options.check(self.limits())?;
        let mut sink = Vec::new();
        self.receive_first(options.request(), || self.wait_time(options), &mut sink)?;
        Ok(sink)
    }

    pub(crate) fn wait_time(&self, options: &ReceiveOptions) -> Duration {
        options.wait.unwrap_or_else(|| self.config().default_wait)
    }

    #[inline(always)]
    fn receive_first(
        &self,
        request: ReceiveRequest,
        wait: impl FnOnce() -> Duration,
        sink: &mut impl DeliverySink,
    ) -> Result<()> {
        if !self.injector.is_active() {
            return self.receive(request, sink);
        }
        self.inject_call_faults(QueueCall::Receive)?;
        let max = if wait().is_zero() { self.short_poll_size(request.max) } else { request.max };
        self.receive_with_all_locks(self.shard_order(), ReceiveRequest { max, ..request }, sink)?;
        self.inject_lost_reply(sink)
    }

    /// Fails a receive that took something, if its reply is to be lost.
    #[inline]
    pub(crate) fn inject_lost_reply(&self, sink: &impl DeliverySink) -> Result<()> {
        if sink.deliveries().is_empty() {
            Ok(())
        } else {
            self.inject_scripted(QueueCall::Receive, ScriptedFault::LoseReply)
        }
    }

    /// Carries on a receive whose first attempt found nothing.
    #[inline(never)]
    pub(crate) fn receive_waiting<B: DeliverySink>(
        &self,
        request: ReceiveRequest,
        wait: Duration,
    ) -> Result<B> {
        self.require_not_finished()?;
        self.finish_receive(self.block_on(WaitFor::Message, wait, || self.try_receive(request))?)
    }

    /// Carries on a receive whose first attempt found nothing.
    #[cfg(feature = "tokio")]
    pub(crate) async fn receive_waiting_async<B: DeliverySink>(
        &self,
        request: ReceiveRequest<'_>,
        wait: Duration,
    ) -> Result<B> {
        self.require_not_finished()?;
        let poll = self.watch_for_cancellation(request, wait);
        let outcome = self.wait_async(WaitFor::Message, wait, || self.try_receive(request)).await;
        poll.finish();
        self.finish_receive(outcome?)
    }

    /// The result of a receive whose wait is over.
    pub(super) fn finish_receive<B: DeliverySink>(&self, sink: Option<B>) -> Result<B> {
        let Some(sink) = sink else {
            self.counters.empty_receives.fetch_add(1, Ordering::Relaxed);
            return Ok(B::default());
        };
        self.inject_lost_reply(&sink).map(|()| sink)
    }

    /// A later attempt.
    pub(crate) fn try_receive<B: DeliverySink>(
        &self,
        request: ReceiveRequest,
    ) -> Result<Option<B>> {
        let mut sink = B::default();
        self.receive_again(request, &mut sink)?;
        if sink.deliveries().is_empty() {
            return self.require_not_finished().map(|()| None);
        }
        Ok(Some(sink))
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn receive_one_again(&self, sink: &mut Option<Delivery>) -> Result<()> {
        self.receive_again(ReceiveRequest::ONE, sink)
    }

    /// An attempt that is neither throttled nor a short poll.
    #[inline(always)]
    pub(crate) fn receive_again(
        &self,
        request: ReceiveRequest,
        sink: &mut impl DeliverySink,
    ) -> Result<()> {
        if self.injector.is_active() {
            self.receive_with_all_locks(self.shard_order(), request, sink)
        } else {
            self.receive(request, sink)
        }
    }

    pub(crate) fn require_not_finished(&self) -> Result<()> {
        if self.has_reached(Phase::Closed) && self.is_drained() {
            Err(self.closed_error())
        } else {
            Ok(())
        }
    }

    /// Visits each shard at most once, so that a timeout of zero cannot repeat a message.
    #[inline(always)]
    pub(crate) fn receive(
        &self,
        request: ReceiveRequest,
        sink: &mut impl DeliverySink,
    ) -> Result<()> {
        let repeatable = request.attempt_id.is_some() && self.queue_id.kind() == Kind::Fifo;
        if self.shards.len() == 1 && !repeatable && self.receive_with_one_lock(0, request, sink) {
            return self.commit_receive();
        }
        self.receive_from_shards(request, repeatable, sink)
    }

    #[inline(never)]
    fn receive_from_shards(
        &self,
        request: ReceiveRequest,
        repeatable: bool,
        sink: &mut impl DeliverySink,
    ) -> Result<()> {
        let mut shard_order = self.shard_order().peekable();
        while let Some(&shard) =
            shard_order.peek().filter(|_| sink.deliveries().len() < request.max)
        {
            if repeatable
                || self.shards.len() == 1
                || !self.receive_with_one_lock(shard, request, sink)
            {
                return self.receive_with_all_locks(shard_order, request, sink);
            }
            shard_order.next();
        }
        self.commit_receive()
    }

    /// Takes what it can under one shard's lock, or returns `false` if that is not enough.
    #[inline(always)]
    fn receive_with_one_lock(
        &self,
        shard: usize,
        request: ReceiveRequest,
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

    /// The receive that may move dead letters, repeat an earlier one or meet a fault.
    #[inline(never)]
    pub(super) fn receive_with_all_locks(
        &self,
        shard_order: impl Iterator<Item = usize>,
        request: ReceiveRequest,
        sink: &mut impl DeliverySink,
    ) -> Result<()> {
        let attempt_id = request.attempt_id.filter(|_| self.queue_id.kind() == Kind::Fifo);
        attempt_id.map_or(Ok(()), |id| check_name(NameKind::AttemptId, id))?;
        self.with_dead_letters(None, |states, mut dead_letters| {
            if self.has_reached(Phase::ShutDown) {
                // What was taken before the shutdown is delivered.
                return if sink.deliveries().is_empty() {
                    Err(self.closed_error())
                } else {
                    Ok(())
                };
            }
            self.resume_expiry(states);
            if attempt_id.is_some_and(|id| repeat(states, id, request, sink)) {
                return Ok(());
            }
            for shard in shard_order {
                self.receive_with_faults(
                    shard,
                    &mut states[shard],
                    request,
                    sink,
                    dead_letters.as_deref_mut(),
                );
            }
            if let Some(id) = attempt_id {
                states[0].remember_attempt(id, sink.deliveries());
            }
            Ok(())
        })?;
        self.commit_receive()
    }

    #[inline(always)]
    pub(crate) fn receive_from_shard(
        &self,
        shard: usize,
        state: &mut ShardState,
        request: ReceiveRequest,
        sink: &mut impl DeliverySink,
        dead_letters: Option<&mut Vec<MovedMessage>>,
    ) {
        let before = state.delivered();
        state.receive(request, || self.shards[shard].inbox.lock(), sink, dead_letters);
        self.advance_cursor(shard, before, state.delivered());
    }
}

/// Repeats the receive with this attempt id, if it can be. The first shard keeps the record.
fn repeat(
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
