//! Applying a transaction's deletes and sends: all of them or none.
//!
//! Nothing can be undone once it is applied, so every step is checked, and capacity is reserved for
//! every send, under the same locks and before the first change.

use super::locked_queues::{LockedQueues, Shards, lock_order, with_queues};
use super::{Engine, Persistence, Phase};
use crate::config::{Dedup, Kind};
use crate::error::{Error, Result};
use crate::faults::{QueueCall, ScriptedFault};
use crate::message::{Message, ReceiptHandle, Sent, StoredMessage};
use crate::shard::{SendReason, ShardState, Usage};
use smallvec::SmallVec;
use std::collections::HashSet;
use std::sync::Arc;
use std::{ptr, slice};

#[derive(Clone)]
pub(crate) struct DeleteStep {
    pub(crate) queue: Arc<Engine>,
    pub(crate) receipt: ReceiptHandle,
}

#[derive(Clone)]
pub(crate) struct SendStep {
    pub(crate) queue: Arc<Engine>,
    pub(crate) message: Message,
}

/// The steps of a transaction, and the places for their results.
pub(crate) struct Steps<'t> {
    pub(crate) deletes: &'t [DeleteStep],
    /// A queue in memory moves the contents out of the messages that it stores.
    pub(crate) sends: &'t mut [SendStep],
    pub(crate) sent: &'t mut Vec<Sent>,
    /// The deleted messages, for the caller to drop after it has committed.
    pub(crate) removed: &'t mut Removed,
}

pub(crate) type Removed = SmallVec<[StoredMessage; 1]>;

/// Whether the steps can be applied under the locks that are held.
enum CheckResult {
    Ready,
    /// The queue of the send at this index has no room.
    Full(usize),
    /// A queue has not been used since its store was opened, and resuming its expiry takes all of
    /// its shards.
    NeedsAllShards,
}

impl Steps<'_> {
    /// Applies every step, or none if it fails. The caller must commit.
    #[inline]
    pub(crate) fn apply(&mut self) -> Result<()> {
        self.check_before_locking()?;
        self.sent.reserve_exact(self.sends.len());
        if self.apply_through_inbox()? { Ok(()) } else { self.apply_to_shards() }
    }

    /// The queue of every step.
    #[inline]
    pub(crate) fn queues(&self) -> impl Iterator<Item = &Arc<Engine>> {
        self.deletes.iter().map(|it| &it.queue).chain(self.sends.iter().map(|it| &it.queue))
    }

    /// Fails if a test has scripted a lost reply for any of the steps.
    #[inline]
    pub(crate) fn inject_lost_reply(&self) -> Result<()> {
        let inject = |queue: &Engine, call| queue.inject_scripted(call, ScriptedFault::LoseReply);
        self.deletes.iter().try_for_each(|it| inject(&it.queue, QueueCall::Delete))?;
        self.sends.iter().try_for_each(|it| inject(&it.queue, QueueCall::Send))
    }

    #[inline]
    fn check_before_locking(&self) -> Result<()> {
        let store = |queue: &Engine| queue.store().map(Persistence::id);
        let mut queues = self.queues();
        if let Some(first) = queues.next()
            && let Some(other) = queues.find(|other| store(other) != store(first))
        {
            let (queue, other) = (first.name.to_string(), other.name.to_string());
            return Err(Error::MixedStores { queue, other });
        }
        for DeleteStep { queue, receipt } in self.deletes {
            queue.require_writable(Phase::Deleted)?;
            queue.shard_of(*receipt)?;
            queue.inject_call_faults(QueueCall::Delete)?;
        }
        for SendStep { queue, message } in &*self.sends {
            message.check_form(queue.queue_id.kind())?;
            queue.inject_send_faults(slice::from_ref(message))?;
        }
        Ok(())
    }

    /// The fast path, for one delete and one plain send in memory. It takes the same two locks as
    /// the separate calls. Returns `false`, having changed nothing, if it does not apply.
    #[inline]
    fn apply_through_inbox(&mut self) -> Result<bool> {
        let ([delete], [SendStep { queue: target, message }]) = (self.deletes, &mut *self.sends)
        else {
            return Ok(false);
        };
        if target.queue_id.kind() == Kind::Fifo || target.is_durable() {
            return Ok(false);
        }
        // No other thread can see the send without the delete, since the source stays locked.
        let applied =
            delete.queue.with_shard(delete.receipt.seq_no.shard(), |state| -> Result<_> {
                state.in_flight_slot(delete.receipt)?;
                let messages = slice::from_mut(message);
                let is_sent = target.push_to_inbox(messages, |sent| self.sent.push(sent))?;
                if is_sent {
                    delete.apply(state, self.removed);
                }
                Ok(is_sent)
            })?;
        if applied {
            target.receivers.wake(1);
        }
        Ok(applied)
    }

    #[inline(never)]
    fn apply_to_shards(&mut self) -> Result<()> {
        let (deletes, sent, removed) = (self.deletes, &mut *self.sent, &mut *self.removed);
        reject_repeated_receipts(deletes)?;
        let mut sends = SmallVec::<[Routed<'_>; 2]>::new();
        for SendStep { queue, message } in &mut *self.sends {
            queue.check_payload_refs(slice::from_ref(message))?;
            if queue.dedups_by_content() {
                message.set_content_dedup_id();
            }
            sends.push(Routed { queue, shard: queue.shard_for(&message.stored.metadata), message });
        }
        let check =
            || sends.iter().try_for_each(|it| it.queue.check_messages(slice::from_ref(it.message)));
        let messages = sends.iter().map(|it| &*it.message);
        let _reservation = match sends.first() {
            Some(first) => first.queue.reserve_space_if(messages, check)?,
            None => None,
        };
        // The second attempt locks all shards, because the capacity may be occupied by expired
        // messages in an inbox or in another shard.
        let mut all_shards = false;
        loop {
            let shards = |shard| if all_shards { Shards::All } else { Shards::One(shard) };
            let requests: SmallVec<[_; 4]> =
                (deletes.iter().map(|it| (&*it.queue, Shards::One(it.receipt.seq_no.shard()))))
                    .chain(sends.iter().map(|it| (it.queue, shards(it.shard))))
                    .collect();
            let checked = with_queues(requests, |locked| -> Result<_> {
                let checked = admit(locked, deletes, &mut sends, all_shards)?;
                if let CheckResult::Ready = checked {
                    for delete in deletes {
                        let state = locked.shard(&delete.queue, delete.receipt.seq_no.shard());
                        delete.apply(state, removed);
                    }
                    for Routed { queue, shard, message } in &mut sends {
                        let state = locked.shard(queue, *shard);
                        sent.push(queue.store_message(state, *shard, message, SendReason::Send));
                    }
                }
                Ok(checked)
            })?;
            match checked {
                CheckResult::Ready => return Ok(()),
                CheckResult::Full(index) if all_shards => {
                    let full = sends[index].queue;
                    let refused = sends.iter().filter(|it| ptr::eq(it.queue, full));
                    let messages = refused.map(|it| it.message.clone()).collect();
                    return Err(full.full_error(&full.config(), messages));
                }
                CheckResult::Full(_) | CheckResult::NeedsAllShards => all_shards = true,
            }
        }
    }
}

/// A send, with the shard that it goes to.
struct Routed<'t> {
    queue: &'t Engine,
    shard: usize,
    message: &'t mut Message,
}

impl DeleteStep {
    /// Deletes a message that is known to be in flight.
    #[inline(always)]
    fn apply(&self, state: &mut ShardState, removed: &mut Removed) {
        let mut message = None;
        let outcome = self.queue.delete_in(state, self.receipt, &mut message);
        debug_assert!(outcome.is_ok());
        if let Some(message) = message {
            removed.push(message);
        }
    }
}

fn reject_repeated_receipts(deletes: &[DeleteStep]) -> Result<()> {
    if deletes.len() < 2 {
        return Ok(());
    }
    let mut seen = HashSet::new();
    deletes.iter().find(|it| !seen.insert(it.receipt)).map_or(Ok(()), |it| Err(it.receipt.gone()))
}

/// Checks every step against the locked shards, and reserves capacity for the sends. Unless it
/// returns [`CheckResult::Ready`], nothing stays reserved.
fn admit(
    locked: &mut LockedQueues<'_>,
    deletes: &[DeleteStep],
    sends: &mut [Routed<'_>],
    all_shards: bool,
) -> Result<CheckResult> {
    check_receipts(locked, deletes)?;
    let (mut any_paused, mut any_bounded) = (false, false);
    for Routed { queue, shard, message } in &mut *sends {
        queue.require_before(Phase::Closed)?;
        let state = locked.shard(queue, *shard);
        if state.config().dedup == Dedup::ByContent {
            // This was already done outside the lock, unless the setting has just changed.
            message.set_content_dedup_id();
        }
        state.config().check_messages(slice::from_ref(message))?;
        any_paused |= state.is_expiry_paused();
        any_bounded |= state.config().is_bounded();
    }
    if any_paused {
        if !all_shards {
            return Ok(CheckResult::NeedsAllShards);
        }
        sends.iter().for_each(|it| it.queue.resume_expiry(locked.shards(it.queue).1));
        check_receipts(locked, deletes)?;
    }
    if any_bounded { reserve_capacity(locked, deletes, sends) } else { Ok(CheckResult::Ready) }
}

fn check_receipts(locked: &mut LockedQueues<'_>, deletes: &[DeleteStep]) -> Result<()> {
    deletes.iter().try_for_each(|&DeleteStep { ref queue, receipt }| {
        locked.shard(queue, receipt.seq_no.shard()).in_flight_slot(receipt).map(drop)
    })
}

/// Reserves capacity in every target, counting the room that the deletes will make.
fn reserve_capacity(
    locked: &mut LockedQueues<'_>,
    deletes: &[DeleteStep],
    sends: &[Routed<'_>],
) -> Result<CheckResult> {
    let mut order: SmallVec<[usize; 4]> = (0..sends.len()).collect();
    order.sort_by(|&a, &b| lock_order(sends[a].queue, sends[b].queue));
    let mut reserved = SmallVec::<[(&Engine, Usage); 2]>::new();
    for indexes in order.chunk_by(|&a, &b| ptr::eq(sends[a].queue, sends[b].queue)) {
        let queue = sends[indexes[0]].queue;
        let (first, states) = locked.shards(queue);
        let (mut freed, mut needed) = (Usage::default(), Usage::default());
        for (shard, state) in (first..).zip(&*states) {
            let deleted = deletes.iter().filter(|it| ptr::eq(&*it.queue, queue));
            let deleted = deleted.map(|it| it.receipt).filter(|it| it.seq_no.shard() == shard);
            freed = freed + state.freed() + deleted.clone().map(|it| state.receipt_usage(it)).sum();
            let here = indexes.iter().map(|&index| &sends[index]).filter(|it| it.shard == shard);
            let is_deleted = |seq_no| deleted.clone().any(|it| it.seq_no == seq_no);
            let here = here.map(|it| &*it.message);
            needed = needed + state.count_new(here, SendReason::Send, is_deleted);
        }
        if !queue.counters.capacity.reserve(states[0].config(), freed, || needed) {
            for (queue, usage) in reserved {
                queue.counters.capacity.remove(locked.shards(queue).1[0].config(), usage);
            }
            queue.check_could_fit(locked.shards(queue).1[0].config(), needed)?;
            return Ok(CheckResult::Full(indexes[0]));
        }
        reserved.push((queue, needed));
    }
    Ok(CheckResult::Ready)
}
