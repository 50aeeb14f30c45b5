//! Settling deliveries: routes each receipt handle to the shard that issued it.

use super::{Engine, Phase};
use crate::error::{BatchFailure, Error, Result};
use crate::faults::{QueueCall, ScriptedFault};
use crate::message::{ReceiptHandle, StoredMessage};
use crate::shard::{ExpiredReceipt, ShardState};
use crate::util::cleanup;
use std::time::Duration;

impl Engine {
    #[inline(always)]
    pub(crate) fn settle<T>(
        &self,
        receipt: ReceiptHandle,
        action: impl FnOnce(&mut ShardState) -> Result<T>,
    ) -> Result<T> {
        self.require_writable(Phase::Deleted)?;
        let settled = self.with_shard(self.shard_of(receipt)?, action)?;
        self.commit().map(|()| settled)
    }

    pub(crate) fn delete(&self, receipt: &ReceiptHandle) -> Result<()> {
        self.delete_uncommitted(receipt)?;
        self.commit()?;
        self.inject_scripted(QueueCall::Delete, ScriptedFault::LoseReply)
    }

    /// Deletes a message, and leaves the [commit](Self::commit) to the caller.
    #[inline(always)]
    pub(crate) fn delete_uncommitted(&self, &receipt: &ReceiptHandle) -> Result<()> {
        self.require_writable(Phase::Deleted)?;
        self.inject_call_faults(QueueCall::Delete)?;
        let mut removed = None;
        let outcome = self.with_stale_shard(
            self.shard_of(receipt)?,
            #[inline(always)]
            |state| {
                if state.delete_needs_time() {
                    self.advance_shard(state);
                }
                self.delete_in(state, receipt, &mut removed)
            },
        );
        outcome.map_err(|ExpiredReceipt| receipt.expired())?;
        match removed {
            Some(stored) if has_payload(&stored) => self.commit_and_free(stored),
            _ => Ok(()),
        }
    }

    #[cold]
    fn commit_and_free(&self, stored: StoredMessage) -> Result<()> {
        self.commit().map(|()| free_payloads(stored))
    }

    pub(crate) fn change_visibility(
        &self,
        receipt: ReceiptHandle,
        timeout: Duration,
    ) -> Result<()> {
        self.change_visibility_with(receipt, |state| state.change_visibility(receipt, timeout))
    }

    pub(crate) fn change_visibility_with(
        &self,
        receipt: ReceiptHandle,
        change: impl FnOnce(&mut ShardState) -> Result<()>,
    ) -> Result<()> {
        self.inject_call_faults(QueueCall::ChangeVisibility)?;
        self.settle(receipt, change)?;
        self.inject_scripted(QueueCall::ChangeVisibility, ScriptedFault::LoseReply)
    }

    pub(crate) fn delete_batch(&self, entries: &[(ReceiptHandle, ())]) -> Result<()> {
        let mut dropped_later = Vec::new();
        let outcome = self.settle_batch(QueueCall::Delete, entries, |state, receipt, ()| {
            let mut removed = None;
            self.delete_in(state, receipt, &mut removed)
                .map_err(|ExpiredReceipt| receipt.expired())?;
            if let Some(removed) = removed {
                dropped_later.reserve(entries.len() - dropped_later.len());
                dropped_later.push(removed);
            }
            Ok(())
        });
        if dropped_later.iter().any(has_payload) {
            free_payloads(dropped_later);
        }
        outcome
    }

    #[inline(always)]
    pub(super) fn delete_in(
        &self,
        state: &mut ShardState,
        receipt: ReceiptHandle,
        removed: &mut Option<StoredMessage>,
    ) -> Result<(), ExpiredReceipt> {
        if self.ignores_delete(state, receipt) {
            return Ok(());
        }
        match self.history() {
            None => state.delete(receipt, removed),
            Some(history) => self.delete_and_record(history, state, receipt, removed),
        }
    }

    /// Applies `action` to every entry, and collects the failures. Consecutive entries for the same
    /// shard are handled under one acquisition of its lock.
    #[inline]
    pub(crate) fn settle_batch<A: Copy>(
        &self,
        call: QueueCall,
        entries: &[(ReceiptHandle, A)],
        mut action: impl FnMut(&mut ShardState, ReceiptHandle, A) -> Result<()>,
    ) -> Result<()> {
        self.require_writable(Phase::Deleted)?;
        if entries.is_empty() {
            return Ok(());
        }
        self.inject_call_faults(call)?;
        let mut failures = Vec::new();
        let mut start = 0;
        let source = |receipt: ReceiptHandle| (receipt.queue, receipt.seq_no.shard());
        for run in entries.chunk_by(|a, b| source(a.0) == source(b.0)) {
            let numbered = (start..).zip(run);
            match self.shard_of(run[0].0) {
                Ok(shard) => self.with_shard(shard, |state| {
                    for (index, &(receipt, extra)) in numbered {
                        let fault = self.inject_scripted(call, ScriptedFault::FailEntry(index));
                        if let Err(error) = fault.and_then(|()| action(state, receipt, extra)) {
                            failures.push(BatchFailure { index, error });
                        }
                    }
                }),
                Err(_) => failures.extend(numbered.map(|(index, &(receipt, _))| BatchFailure {
                    index,
                    error: self.foreign_receipt(receipt),
                })),
            }
            start += run.len();
        }
        self.commit()?;
        if failures.is_empty() {
            self.inject_scripted(call, ScriptedFault::LoseReply)
        } else {
            Err(Error::Batch { failures })
        }
    }

    #[inline(always)]
    pub(crate) fn shard_of(&self, receipt: ReceiptHandle) -> Result<usize> {
        let shard = receipt.seq_no.shard();
        if receipt.queue == self.queue_id.key && shard < self.shards.len() {
            Ok(shard)
        } else {
            Err(self.foreign_receipt(receipt))
        }
    }

    #[cold]
    fn foreign_receipt(&self, receipt: ReceiptHandle) -> Error {
        Error::ReceiptInvalid { receipt: receipt.to_string(), queue: Some(self.name.to_string()) }
    }
}

#[inline(always)]
fn has_payload(stored: &StoredMessage) -> bool {
    stored.metadata.payload().is_some()
}

/// Drops deleted messages, and waits until the payloads that only they referred to are freed.
#[cold]
fn free_payloads<T>(messages: T) {
    cleanup::inline(|| drop(messages));
}
