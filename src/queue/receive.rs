//! A receive, from its first attempt through any wait to its result.

use super::engine::{Engine, Phase};
use super::injector::Cue;
use super::wait::Need;
use crate::delivery::Delivery;
use crate::error::Result;
use crate::faults::QueueCall;
use crate::limits::{Limits, WAIT};
use crate::options::{ReceiveOptions, Request};
use crate::store::Basket;
use crate::sync::Ordering;
use std::time::Duration;

impl Engine {
    /// The first attempt of the commonest receive, whose request is known to the compiler.
    pub(super) fn take_one(&self, wait: Duration, basket: &mut Option<Delivery>) -> Result<()> {
        if wait.as_secs() >= WAIT.max(Limits::Sqs).as_secs() {
            WAIT.check(self.limits(), wait)?;
        }
        self.take_first(Request::ONE, || wait, basket)
    }

    /// The first attempt of any other receive.
    pub(super) fn take_batch(&self, options: &ReceiveOptions) -> Result<Vec<Delivery>> {
        options.check(self.limits())?;
        let mut basket = Vec::new();
        self.take_first(options.request(), || self.wait_of(options), &mut basket)?;
        Ok(basket)
    }

    pub(super) fn wait_of(&self, options: &ReceiveOptions) -> Duration {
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
    pub(super) fn reply(&self, basket: &impl Basket) -> Result<()> {
        if basket.deliveries().is_empty() {
            Ok(())
        } else {
            self.cue(QueueCall::Receive, Cue::LoseReply)
        }
    }

    /// Carries on a receive whose first attempt found nothing.
    #[inline(never)]
    pub(super) fn receive_later<B: Basket>(&self, request: Request, wait: Duration) -> Result<B> {
        self.require_more_to_come()?;
        self.conclude(self.block_on(Need::Message, wait, || self.try_receive(request))?)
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
    pub(super) fn try_receive<B: Basket>(&self, request: Request) -> Result<Option<B>> {
        let mut basket = B::default();
        self.take_again(request, &mut basket)?;
        if basket.deliveries().is_empty() {
            return self.require_more_to_come().map(|()| None);
        }
        Ok(Some(basket))
    }

    #[cfg(feature = "tokio")]
    pub(super) fn take_one_again(&self, basket: &mut Option<Delivery>) -> Result<()> {
        self.take_again(Request::ONE, basket)
    }

    /// An attempt that is neither throttled nor a short poll.
    #[inline(always)]
    pub(super) fn take_again(&self, request: Request, basket: &mut impl Basket) -> Result<()> {
        if self.injector.is_active() {
            self.take_with_all_locks(self.tour(), request, basket)
        } else {
            self.take(request, basket)
        }
    }

    pub(super) fn require_more_to_come(&self) -> Result<()> {
        if self.has_reached(Phase::Closed) && self.is_drained() {
            Err(self.ended())
        } else {
            Ok(())
        }
    }
}
