//! Bringing a receipt to the shard that issued it.

use super::engine::{Engine, Phase};
use super::injector::Call;
use crate::error::{BatchFailure, Error, Result};
use crate::message::Entry;
use crate::receipt::ReceiptHandle;
use crate::store::{Lapsed, Store};

impl Engine {
    #[inline(always)]
    pub(super) fn settle<T>(
        &self,
        receipt: ReceiptHandle,
        action: impl FnOnce(&mut Store) -> Result<T>,
    ) -> Result<T> {
        self.require_before(Phase::Deleted)?;
        self.with_store(self.shard_of(receipt)?, action)
    }

    pub(super) fn delete(&self, &receipt: &ReceiptHandle) -> Result<()> {
        self.require_before(Phase::Deleted)?;
        self.throttle(Call::Delete)?;
        let mut remains = None;
        let outcome = self.with_stale_store(
            self.shard_of(receipt)?,
            #[inline(always)]
            |store| {
                if store.deletes_by_the_clock() {
                    self.catch_up(store);
                }
                self.delete_in(store, receipt, &mut remains)
            },
        );
        outcome.map_err(|Lapsed| receipt.expired())
    }

    pub(super) fn delete_batch(&self, entries: &[(ReceiptHandle, ())]) -> Result<()> {
        if !entries.is_empty() {
            self.throttle(Call::Delete)?;
        }
        let mut dropped_later = Vec::new();
        self.settle_batch(entries, |store, receipt, ()| {
            let mut remains = None;
            self.delete_in(store, receipt, &mut remains).map_err(|Lapsed| receipt.expired())?;
            if let Some(remains) = remains {
                dropped_later.reserve(entries.len() - dropped_later.len());
                dropped_later.push(remains);
            }
            Ok(())
        })
    }

    #[inline(always)]
    fn delete_in(
        &self,
        store: &mut Store,
        receipt: ReceiptHandle,
        remains: &mut Option<Entry>,
    ) -> Result<(), Lapsed> {
        if self.ignores_delete(store, receipt) { Ok(()) } else { store.delete(receipt, remains) }
    }

    /// Tries every entry. Neighbours from one shard share a lock.
    #[inline]
    pub(super) fn settle_batch<A: Copy>(
        &self,
        entries: &[(ReceiptHandle, A)],
        mut action: impl FnMut(&mut Store, ReceiptHandle, A) -> Result<()>,
    ) -> Result<()> {
        self.require_before(Phase::Deleted)?;
        let mut failures = Vec::new();
        let mut index = 0;
        let mut record = |outcome: Result<()>| {
            if let Err(error) = outcome {
                failures.push(BatchFailure { index, error });
            }
            index += 1;
        };
        let source = |receipt: ReceiptHandle| (receipt.queue, receipt.number.shard());
        for run in entries.chunk_by(|a, b| source(a.0) == source(b.0)) {
            match self.shard_of(run[0].0) {
                Ok(shard) => self.with_store(shard, |store| {
                    run.iter().for_each(|&(receipt, extra)| record(action(store, receipt, extra)));
                }),
                Err(_) => run.iter().for_each(|&(receipt, _)| record(Err(self.not_ours(receipt)))),
            }
        }
        if failures.is_empty() { Ok(()) } else { Err(Error::Batch { failures }) }
    }

    #[inline(always)]
    pub(super) fn shard_of(&self, receipt: ReceiptHandle) -> Result<usize> {
        let shard = receipt.number.shard();
        if receipt.queue == self.home.key && shard < self.shards.len() {
            Ok(shard)
        } else {
            Err(self.not_ours(receipt))
        }
    }

    #[cold]
    fn not_ours(&self, receipt: ReceiptHandle) -> Error {
        Error::ReceiptInvalid { receipt: receipt.to_string(), queue: Some(self.name.to_string()) }
    }
}
