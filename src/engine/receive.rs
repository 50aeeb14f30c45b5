//! Receiving: a first attempt under no more locks than it needs, then any wait, then the result.
//!
//! `take` tries the one shard or tours them all, each with `take_simply`. It falls back on
//! `take_with_all_locks` for whatever involves a second queue or a second shard at once.

use super::shards::Stores;
use super::wait::Need;
use super::{Engine, Phase};
use crate::config::limits::{Limits, WAIT, check_name};
use crate::config::{Kind, ReceiveOptions, Request};
use crate::error::{NameKind, Result};
use crate::faults::{Cue, QueueCall};
use crate::message::Delivery;
use crate::shard::{Basket, Letter, Store};
use crate::util::sync::Ordering;
use std::time::Duration;

impl Engine {
    /// The first attempt of the commonest receive, whose request is known to the compiler.
    pub(crate) fn take_one(&self, wait: Duration, basket: &mut Option<Delivery>) -> Result<()> {
        if wait.as_secs() >= WAIT.max(Limits::Sqs).as_secs() {
            WAIT.check(self.limits(), wait)?;
        }
        self.take_first(Request::ONE, || wait, basket)
    }

    /// The first attempt of any other receive.
    pub(crate) fn take_batch(&self, options: &ReceiveOptions) -> Result<Vec<Delivery>> {
        options.check(self.limits())?;
        let mut basket = Vec::new();
        self.take_first(options.request(), || self.wait_of(options), &mut basket)?;
        Ok(basket)
    }

    pub(crate) fn wait_of(&self, options: &ReceiveOptions) -> Duration {
        options.wait.unwrap_or_else(|| self.config().default_wait)
    }

    #[inline(always)]
    fn take_first(
        &self,
        request: Request,
        wait: impl FnOnce() -> Duration,
        basket: &mut impl Basket,
    ) -> Result<()> {
        if !self.injector.is_active() {
            return self.take(request, basket);
        }
        self.begin(QueueCall::Receive)?;
        let max = if wait().is_zero() { self.sample(request.max) } else { request.max };
        self.take_with_all_locks(self.tour(), Request { max, ..request }, basket)?;
        self.reply(basket)
    }

    /// Fails a receive that took something, if its reply is to be lost.
    #[inline]
    pub(crate) fn reply(&self, basket: &impl Basket) -> Result<()> {
        if basket.deliveries().is_empty() {
            Ok(())
        } else {
            self.cue(QueueCall::Receive, Cue::LoseReply)
        }
    }

    /// Carries on a receive whose first attempt found nothing.
    #[inline(never)]
    pub(crate) fn receive_later<B: Basket>(&self, request: Request, wait: Duration) -> Result<B> {
        self.require_more_to_come()?;
        self.conclude(self.block_on(Need::Message, wait, || self.try_receive(request))?)
    }

    /// Carries on a receive whose first attempt found nothing.
    #[cfg(feature = "tokio")]
    pub(crate) async fn receive_later_async<B: Basket>(
        &self,
        request: Request<'_>,
        wait: Duration,
    ) -> Result<B> {
        self.require_more_to_come()?;
        let poll = self.watch_for_cancellation(request, wait);
        let outcome = self.wait_for(Need::Message, wait, || self.try_receive(request)).await;
        poll.finish();
        self.conclude(outcome?)
    }

    /// The result of a receive whose wait is over.
    pub(super) fn conclude<B: Basket>(&self, basket: Option<B>) -> Result<B> {
        let Some(basket) = basket else {
            self.counters.empty_receives.fetch_add(1, Ordering::Relaxed);
            return Ok(B::default());
        };
        self.reply(&basket).map(|()| basket)
    }

    /// A later attempt.
    pub(crate) fn try_receive<B: Basket>(&self, request: Request) -> Result<Option<B>> {
        let mut basket = B::default();
        self.take_again(request, &mut basket)?;
        if basket.deliveries().is_empty() {
            return self.require_more_to_come().map(|()| None);
        }
        Ok(Some(basket))
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn take_one_again(&self, basket: &mut Option<Delivery>) -> Result<()> {
        self.take_again(Request::ONE, basket)
    }

    /// An attempt that is neither throttled nor a short poll.
    #[inline(always)]
    pub(crate) fn take_again(&self, request: Request, basket: &mut impl Basket) -> Result<()> {
        if self.injector.is_active() {
            self.take_with_all_locks(self.tour(), request, basket)
        } else {
            self.take(request, basket)
        }
    }

    pub(crate) fn require_more_to_come(&self) -> Result<()> {
        if self.has_reached(Phase::Closed) && self.is_drained() {
            Err(self.ended())
        } else {
            Ok(())
        }
    }

    /// Visits each shard at most once, so that a timeout of zero cannot repeat a message.
    #[inline(always)]
    pub(crate) fn take(&self, request: Request, basket: &mut impl Basket) -> Result<()> {
        let repeatable = request.attempt_id.is_some() && self.home.kind() == Kind::Fifo;
        if self.shards.len() == 1 && !repeatable && self.take_simply(0, request, basket) {
            return self.commit_receive();
        }
        self.take_on_tour(request, repeatable, basket)
    }

    #[inline(never)]
    fn take_on_tour(
        &self,
        request: Request,
        repeatable: bool,
        basket: &mut impl Basket,
    ) -> Result<()> {
        let mut tour = self.tour().peekable();
        while let Some(&shard) = tour.peek().filter(|_| basket.deliveries().len() < request.max) {
            if repeatable || self.shards.len() == 1 || !self.take_simply(shard, request, basket) {
                return self.take_with_all_locks(tour, request, basket);
            }
            tour.next();
        }
        self.commit_receive()
    }

    /// Takes what it can under one shard's lock, or returns `false` if that is not enough.
    #[inline(always)]
    fn take_simply(&self, shard: usize, request: Request, basket: &mut impl Basket) -> bool {
        self.with_store(
            shard,
            #[inline(always)]
            |store| {
                let simple = !(store.any_spent() | store.is_expiry_paused())
                    && !self.has_reached(Phase::ShutDown);
                if simple {
                    self.take_from(shard, store, request, basket, None);
                }
                simple
            },
        )
    }

    /// The receive that may move dead letters, repeat an earlier one or meet a fault.
    #[inline(never)]
    pub(super) fn take_with_all_locks(
        &self,
        tour: impl Iterator<Item = usize>,
        request: Request,
        basket: &mut impl Basket,
    ) -> Result<()> {
        let attempt_id = request.attempt_id.filter(|_| self.home.kind() == Kind::Fifo);
        attempt_id.map_or(Ok(()), |id| check_name(NameKind::AttemptId, id))?;
        self.with_dead_letters(None, |stores, mut dead_letters| {
            if self.has_reached(Phase::ShutDown) {
                // What was taken before the shutdown is delivered.
                return if basket.deliveries().is_empty() { Err(self.ended()) } else { Ok(()) };
            }
            self.resume_expiry(stores);
            if attempt_id.is_some_and(|id| repeat(stores, id, request, basket)) {
                return Ok(());
            }
            for shard in tour {
                self.take_unreliably(
                    shard,
                    &mut stores[shard],
                    request,
                    basket,
                    dead_letters.as_deref_mut(),
                );
            }
            if let Some(id) = attempt_id {
                stores[0].note_attempt(id, basket.deliveries());
            }
            Ok(())
        })?;
        self.commit_receive()
    }

    #[inline(always)]
    pub(crate) fn take_from(
        &self,
        shard: usize,
        store: &mut Store,
        request: Request,
        basket: &mut impl Basket,
        dead_letters: Option<&mut Vec<Letter>>,
    ) {
        let before = store.delivered();
        store.take(request, || self.shards[shard].inbox.lock(), basket, dead_letters);
        self.rotate(shard, before, store.delivered());
    }
}

/// Repeats the receive with this attempt id, if it can be. The first shard keeps the record.
fn repeat(stores: &mut Stores<'_>, id: &str, request: Request, basket: &mut impl Basket) -> bool {
    let Some(receipts) = stores[0].attempt(id) else { return false };
    let repeatable =
        receipts.iter().all(|&receipt| stores[receipt.number.shard()].is_repeatable(receipt));
    if repeatable {
        for &receipt in &receipts {
            stores[receipt.number.shard()].repeat(receipt, request, basket);
        }
    }
    repeatable
}
