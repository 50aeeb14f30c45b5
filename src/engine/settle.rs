//! Bringing a receipt to the shard that issued it.

use super::{Engine, Phase};
use crate::error::{BatchFailure, Error, Result};
use crate::faults::{Cue, QueueCall};
use crate::message::{Entry, ReceiptHandle};
use crate::shard::{Lapsed, Store};
use std::time::Duration;

impl Engine {
    #[inline(always)]
    pub(crate) fn settle<T>(
        &self,
        receipt: ReceiptHandle,
        action: impl FnOnce(&mut Store) -> Result<T>,
    ) -> Result<T> {
        self.require_before(Phase::Deleted)?;
        let settled = self.with_store(self.shard_of(receipt)?, action)?;
        self.commit().map(|()| settled)
    }

    pub(crate) fn delete(&self, &receipt: &ReceiptHandle) -> Result<()> {
        self.require_before(Phase::Deleted)?;
        self.begin(QueueCall::Delete)?;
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
        outcome.map_err(|Lapsed| receipt.expired())?;
        self.commit()?;
        self.cue(QueueCall::Delete, Cue::LoseReply)
    }

    pub(crate) fn change_visibility(
        &self,
        receipt: ReceiptHandle,
        timeout: Duration,
    ) -> Result<()> {
        self.change_visibility_with(receipt, |store| store.change_visibility(receipt, timeout))
    }

    pub(crate) fn change_visibility_with(
        &self,
        receipt: ReceiptHandle,
        change: impl FnOnce(&mut Store) -> Result<()>,
    ) -> Result<()> {
        self.begin(QueueCall::ChangeVisibility)?;
        self.settle(receipt, change)?;
        self.cue(QueueCall::ChangeVisibility, Cue::LoseReply)
    }

    pub(crate) fn delete_batch(&self, entries: &[(ReceiptHandle, ())]) -> Result<()> {
        let mut dropped_later = Vec::new();
        self.settle_batch(QueueCall::Delete, entries, |store, receipt, ()| {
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
    pub(crate) fn settle_batch<A: Copy>(
        &self,
        call: QueueCall,
        entries: &[(ReceiptHandle, A)],
        mut action: impl FnMut(&mut Store, ReceiptHandle, A) -> Result<()>,
    ) -> Result<()> {
        self.require_before(Phase::Deleted)?;
        if entries.is_empty() {
            return Ok(());
        }
        self.begin(call)?;
        let mut failures = Vec::new();
        let mut start = 0;
        let source = |receipt: ReceiptHandle| (receipt.queue, receipt.number.shard());
        for run in entries.chunk_by(|a, b| source(a.0) == source(b.0)) {
            let numbered = (start..).zip(run);
            match self.shard_of(run[0].0) {
                Ok(shard) => self.with_store(shard, |store| {
                    for (index, &(receipt, extra)) in numbered {
                        let cue = self.cue(call, Cue::FailEntry(index));
                        if let Err(error) = cue.and_then(|()| action(store, receipt, extra)) {
                            failures.push(BatchFailure { index, error });
                        }
                    }
                }),
                Err(_) => failures.extend(numbered.map(|(index, &(receipt, _))| BatchFailure {
                    index,
                    error: self.not_ours(receipt),
                })),
            }
            start += run.len();
        }
        self.commit()?;
        if failures.is_empty() {
            self.cue(call, Cue::LoseReply)
        } else {
            Err(Error::Batch { failures })
        }
    }

    #[inline(always)]
    pub(crate) fn shard_of(&self, receipt: ReceiptHandle) -> Result<usize> {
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
