//! Receiving, with or without a wait.

use super::engine::{Engine, Phase};
use super::locks::Stores;
use super::wait::Need;
use crate::config::Kind;
use crate::delivery::View;
use crate::error::{NameKind, Result};
use crate::limits::check_name;
use crate::options::ReceiveOptions;
use crate::store::{Basket, Store};
use crate::sync::Ordering;
use std::time::Duration;

impl Engine {
    #[inline(always)]
    pub(super) fn receive<B: Basket>(&self, options: &ReceiveOptions) -> Result<B> {
        options.check(self.limits())?;
        let mut basket = B::default();
        self.take(options, &mut basket)?;
        if basket.deliveries().is_empty() {
            let wait = options.wait.unwrap_or_else(|| self.config().default_wait);
            return self.receive_later(options, wait);
        }
        Ok(basket)
    }

    /// Carries on a receive whose first attempt found nothing.
    #[inline(never)]
    pub(super) fn receive_later<B: Basket>(
        &self,
        options: &ReceiveOptions,
        wait: Duration,
    ) -> Result<B> {
        self.require_more_to_come()?;
        let basket = self.block_on(Need::Message, wait, || self.try_receive(options))?;
        Ok(basket.unwrap_or_else(|| {
            self.counters.empty_receives.fetch_add(1, Ordering::Relaxed);
            B::default()
        }))
    }

    pub(super) fn try_receive<B: Basket>(&self, options: &ReceiveOptions) -> Result<Option<B>> {
        let mut basket = B::default();
        self.take(options, &mut basket)?;
        if basket.deliveries().is_empty() {
            return self.require_more_to_come().map(|()| None);
        }
        Ok(Some(basket))
    }

    fn require_more_to_come(&self) -> Result<()> {
        if self.has_reached(Phase::Closed) && self.is_drained() {
            Err(self.ended())
        } else {
            Ok(())
        }
    }

    /// Visits each shard at most once, so that a timeout of zero cannot repeat a message.
    #[inline(always)]
    fn take(&self, options: &ReceiveOptions, basket: &mut impl Basket) -> Result<()> {
        let mut tour = self.tour();
        if options.attempt_id.is_some() && self.home.kind == Kind::Fifo {
            return self.take_with_all_locks(tour, options, basket);
        }
        while let Some(shard) = tour.next() {
            let served = self.with_store(shard, |store| {
                let simple = !store.any_spent() && !self.has_reached(Phase::ShutDown);
                if simple {
                    self.take_from(shard, store, options, basket, None);
                }
                simple
            });
            if !served {
                return self.take_with_all_locks([shard].into_iter().chain(tour), options, basket);
            }
            if basket.deliveries().len() == options.max {
                break;
            }
        }
        Ok(())
    }

    /// The receive that may move dead letters, or repeat an earlier one.
    #[inline(never)]
    fn take_with_all_locks(
        &self,
        tour: impl Iterator<Item = usize>,
        options: &ReceiveOptions,
        basket: &mut impl Basket,
    ) -> Result<()> {
        let attempt_id = options.attempt_id.as_deref().filter(|_| self.home.kind == Kind::Fifo);
        attempt_id.map_or(Ok(()), |id| check_name(NameKind::AttemptId, id))?;
        self.with_dead_letters(None, |stores, mut dead_letters| {
            if self.has_reached(Phase::ShutDown) {
                // What was taken before the shutdown is delivered.
                return if basket.deliveries().is_empty() { Err(self.ended()) } else { Ok(()) };
            }
            if attempt_id.is_some_and(|id| repeat(stores, id, options, basket)) {
                return Ok(());
            }
            for shard in tour {
                self.take_from(
                    shard,
                    &mut stores[shard],
                    options,
                    basket,
                    dead_letters.as_deref_mut(),
                );
            }
            if let Some(id) = attempt_id {
                stores[0].note_attempt(id, basket.deliveries());
            }
            Ok(())
        })
    }

    #[inline(always)]
    fn take_from(
        &self,
        shard: usize,
        store: &mut Store,
        options: &ReceiveOptions,
        basket: &mut impl Basket,
        dead_letters: Option<&mut Vec<View>>,
    ) {
        let before = store.delivered();
        store.take(options, || self.shards[shard].inbox.lock(), basket, dead_letters);
        self.rotate(before, store.delivered());
    }
}

/// Repeats the receive with this attempt id, if it can be. The first shard keeps the record.
fn repeat(
    stores: &mut Stores<'_>,
    id: &str,
    options: &ReceiveOptions,
    basket: &mut impl Basket,
) -> bool {
    let Some(receipts) = stores[0].attempt(id) else { return false };
    let repeatable =
        receipts.iter().all(|&receipt| stores[receipt.number.shard()].is_repeatable(receipt));
    if repeatable {
        for &receipt in &receipts {
            basket.put(stores[receipt.number.shard()].repeat(receipt, options), receipts.len());
        }
    }
    repeatable
}
