//! One attempt to take messages, under no more locks than it needs.
//!
//! `take` tries the one shard or tours them all, each with `take_simply`. It falls back on
//! `take_with_all_locks` for whatever involves a second queue or a second shard at once.

use super::engine::{Engine, Phase};
use super::locks::Stores;
use crate::config::Kind;
use crate::error::{NameKind, Result};
use crate::limits::check_name;
use crate::options::Request;
use crate::store::{Basket, Letter, Store};

impl Engine {
    /// Visits each shard at most once, so that a timeout of zero cannot repeat a message.
    #[inline(always)]
    pub(super) fn take(&self, request: Request, basket: &mut impl Basket) -> Result<()> {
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
    pub(super) fn take_from(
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
