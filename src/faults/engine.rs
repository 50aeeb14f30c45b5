//! What each injected fault does to a call.

use super::injector::Cue;
use super::{Faults, QueueCall};
use crate::config::{Kind, Request};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::message::{Message, ReceiptHandle};
use crate::shard::{Basket, Letter, Store};

/// The most messages, or FIFO groups, that a reordered receive passes over.
const PASSED_OVER: usize = 3;

impl Engine {
    pub(crate) fn set_faults(&self, faults: Faults) -> Result<()> {
        faults.check()?;
        self.injector.set(faults, &self.name);
        Ok(())
    }

    /// The faults that refuse a call before it does anything.
    #[inline(always)]
    pub(crate) fn begin(&self, call: QueueCall) -> Result<()> {
        if self.injector.is_active() { self.begin_under_faults(call, &[]) } else { Ok(()) }
    }

    /// [`begin`](Self::begin), for a call that sends these messages.
    #[inline(always)]
    pub(crate) fn begin_send(&self, messages: &[Message]) -> Result<()> {
        if self.injector.is_active() {
            self.begin_under_faults(QueueCall::Send, messages)
        } else {
            Ok(())
        }
    }

    #[cold]
    fn begin_under_faults(&self, call: QueueCall, sent: &[Message]) -> Result<()> {
        if self.home.kind() == Kind::Fifo {
            let mut groups: Vec<_> = sent.iter().filter_map(|it| it.entry.extras.group()).collect();
            groups.sort_unstable();
            groups.dedup();
            if let Some(limit) = self.injector.throttles(call, &groups, self.clock.time()) {
                return Err(Error::Throttled { queue: self.name.to_string(), limit });
            }
        }
        self.cue(call, Cue::Fail)
    }

    /// Fails if this fault is scripted.
    #[inline(always)]
    pub(crate) fn cue(&self, call: QueueCall, cue: Cue) -> Result<()> {
        if self.injector.is_active() && self.injector.takes_cue(call, cue) {
            return Err(self.injected());
        }
        Ok(())
    }

    #[cold]
    fn injected(&self) -> Error {
        Error::Injected { queue: self.name.to_string() }
    }

    /// How many of the `max` messages that it asked for a short poll finds.
    pub(crate) fn sample(&self, max: usize) -> usize {
        if self.injector.strikes(|faults| faults.short_polls) {
            self.injector.below(max)
        } else {
            max
        }
    }

    /// Takes from one shard: under faults, perhaps out of order or leaving copies behind.
    pub(crate) fn take_unreliably(
        &self,
        shard: usize,
        store: &mut Store,
        request: Request,
        basket: &mut impl Basket,
        mut dead_letters: Option<&mut Vec<Letter>>,
    ) {
        let inbox = || self.shards[shard].inbox.lock();
        let before = basket.deliveries().len();
        // An attempt that finds nothing rolls no dice: how many there are depends on timing.
        let finds_any = self.injector.is_active() && before < request.max && {
            store.refill(&mut inbox());
            store.available() > 0
        };
        if finds_any && self.injector.strikes(|faults| faults.reordering) {
            let passed_over = store.set_aside(1 + self.injector.below(PASSED_OVER), &mut inbox());
            self.take_from(shard, store, request, basket, dead_letters.as_deref_mut());
            store.put_back(passed_over);
        }
        self.take_from(shard, store, request, basket, dead_letters);
        for delivery in &basket.deliveries()[before..] {
            if store.can_duplicate(delivery) && self.injector.strikes(|faults| faults.duplicates) {
                store.duplicate(delivery, &mut inbox());
                self.counters.held.add(store.config(), 1);
            }
        }
    }

    /// Whether a delete succeeds here and now, without deleting anything.
    #[inline(always)]
    pub(crate) fn ignores_delete(&self, store: &mut Store, receipt: ReceiptHandle) -> bool {
        self.injector.is_active()
            && store.ignore_delete(receipt, || self.injector.strikes(|faults| faults.stale_deletes))
    }
}
