//! The effects of injected faults on the engine's operations.

use super::injector::ScriptedFault;
use super::{Faults, QueueCall};
use crate::config::{Kind, ReceiveRequest};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::message::{Message, ReceiptHandle};
use crate::shard::{DeadLetters, DeliverySink, ShardState};
use std::time::Duration;

/// The maximum number of messages, or FIFO groups, that a reordered receive skips.
const MAX_SKIPPED: usize = 3;

impl Engine {
    pub(crate) fn set_faults(&self, faults: Faults) -> Result<()> {
        faults.check()?;
        self.injector.set(faults, &self.name);
        Ok(())
    }

    /// Applies the faults that reject a call before it has any effect: throttling and scripted
    /// failures.
    #[inline(always)]
    pub(crate) fn inject_call_faults(&self, call: QueueCall) -> Result<()> {
        if self.injector.is_active() { self.inject_before_call(call, &[]) } else { Ok(()) }
    }

    /// Like [`inject_call_faults`](Self::inject_call_faults), for a call that sends `messages`.
    #[inline(always)]
    pub(crate) fn inject_send_faults(&self, messages: &[Message]) -> Result<()> {
        if self.injector.is_active() {
            self.inject_before_call(QueueCall::Send, messages)
        } else {
            Ok(())
        }
    }

    #[cold]
    fn inject_before_call(&self, call: QueueCall, sent: &[Message]) -> Result<()> {
        if self.queue_id.kind() == Kind::Fifo {
            let mut groups: Vec<_> =
                sent.iter().filter_map(|it| it.stored.metadata.group()).collect();
            groups.sort_unstable();
            groups.dedup();
            if let Some(limit) = self.injector.throttles(call, &groups, self.clock.time()) {
                return Err(Error::Throttled { queue: self.name.to_string(), limit });
            }
        }
        self.inject_scripted(call, ScriptedFault::Fail)
    }

    /// Consumes this fault and returns an error, if it is scripted.
    #[inline(always)]
    pub(crate) fn inject_scripted(&self, call: QueueCall, fault: ScriptedFault) -> Result<()> {
        if self.injector.is_active() && self.injector.take_scripted(call, fault) {
            return Err(self.injected());
        }
        Ok(())
    }

    #[cold]
    fn injected(&self) -> Error {
        Error::Injected { queue: self.name.to_string() }
    }

    /// Fails a receive that got messages, if a lost reply is scripted.
    #[inline]
    pub(crate) fn inject_lost_reply(&self, sink: &impl DeliverySink) -> Result<()> {
        if sink.deliveries().is_empty() {
            return Ok(());
        }
        self.inject_scripted(QueueCall::Receive, ScriptedFault::LoseReply)
    }

    /// Makes the first attempt of a receive call, which may be throttled, fail, return fewer
    /// messages than are available or lose its reply.
    #[cold]
    pub(crate) fn first_receive_with_faults(
        &self,
        mut request: ReceiveRequest,
        wait: Duration,
        sink: &mut impl DeliverySink,
    ) -> Result<()> {
        self.inject_call_faults(QueueCall::Receive)?;
        if wait.is_zero() && self.injector.should_inject(|faults| faults.short_polls) {
            request.max = self.injector.random_below(request.max);
        }
        self.receive(&request, sink)?;
        self.inject_lost_reply(sink)
    }

    /// Receives from a locked shard, possibly out of order or leaving duplicates behind.
    #[cold]
    pub(crate) fn receive_from_shard_with_faults(
        &self,
        shard: usize,
        state: &mut ShardState,
        request: ReceiveRequest,
        sink: &mut impl DeliverySink,
        mut dead_letters: Option<&mut DeadLetters>,
    ) {
        let inbox = || self.shards[shard].inbox.lock();
        let before = sink.deliveries().len();
        // An empty attempt must not draw a random number, because the number of such attempts
        // depends on timing.
        let finds_any = before < request.max && {
            state.refill(&mut inbox());
            state.available() > 0
        };
        if finds_any && self.injector.should_inject(|faults| faults.reordering) {
            let skipped =
                state.skip_next(1 + self.injector.random_below(MAX_SKIPPED), &mut inbox());
            self.receive_from_shard(shard, state, &request, sink, dead_letters.as_deref_mut());
            state.put_back(skipped);
        }
        self.receive_from_shard(shard, state, &request, sink, dead_letters);
        for delivery in &sink.deliveries()[before..] {
            if state.can_duplicate(delivery)
                && self.injector.should_inject(|faults| faults.duplicates)
            {
                state.duplicate(delivery, &mut inbox());
                self.counters
                    .capacity
                    .add(state.config(), state.receipt_usage(delivery.receipt_handle()));
            }
        }
    }

    /// Returns `true` if this delete should report success without deleting the message.
    #[inline(always)]
    pub(crate) fn ignores_delete(&self, state: &mut ShardState, receipt: ReceiptHandle) -> bool {
        self.injector.is_active()
            && state.ignore_delete(receipt, || {
                self.injector.should_inject(|faults| faults.stale_deletes)
            })
    }
}
