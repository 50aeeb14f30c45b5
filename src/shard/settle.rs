//! Operations that take a receipt: delete, change visibility, release and dead-letter.

use super::send::MovedMessage;
use super::slot::Slot;
use super::state::ShardState;
use crate::clock::Time;
use crate::config::limits::{VISIBILITY_TIMEOUT, out_of_range};
use crate::error::{Quantity, Result};
use crate::message::{MessageState, MessageView, ReceiptHandle, StoredMessage};
use crate::util::collections::Key;
use std::time::Duration;

/// The error for a FIFO receipt that is no longer valid.
pub(crate) struct ExpiredReceipt;

impl ShardState {
    /// Deletes a message. Anything that needs dropping is moved to `removed`, so that the caller
    /// can drop it outside the lock.
    ///
    /// A standard queue accepts any receipt ever issued for the message, and a FIFO queue only the
    /// current one. Deleting a message that is already gone succeeds.
    #[inline(always)]
    pub(crate) fn delete(
        &mut self,
        receipt: ReceiptHandle,
        removed: &mut Option<StoredMessage>,
    ) -> Result<(), ExpiredReceipt> {
        if self.counts_bytes() || !self.table.delete_fast(receipt.slot, receipt.seq_no, removed) {
            return self.delete_indexed(&receipt, removed);
        }
        self.totals.deleted += 1;
        self.changes.freed += 1;
        Ok(())
    }

    #[inline(never)]
    fn delete_indexed(
        &mut self,
        &receipt: &ReceiptHandle,
        removed: &mut Option<StoredMessage>,
    ) -> Result<(), ExpiredReceipt> {
        let slot = self.slot_of(receipt);
        if self.fifo.is_some() && self.is_receipt_expired(receipt, slot) {
            return Err(ExpiredReceipt);
        }
        if slot.is_some() {
            let key = self.key_of(receipt);
            self.table.unindex(key);
            self.remove(key, removed);
        }
        self.totals.deleted += 1;
        Ok(())
    }

    pub(crate) fn change_visibility(
        &mut self,
        receipt: ReceiptHandle,
        timeout: Duration,
    ) -> Result<()> {
        VISIBILITY_TIMEOUT.check(self.config.limits, timeout)?;
        let key = self.in_flight_slot(receipt)?;
        let until = self.deadline(self.now, timeout);
        let cap = VISIBILITY_TIMEOUT.max(self.config.limits);
        let latest = self.table.slots[key].received_at.plus(cap);
        if until > latest && !timeout.is_zero() {
            let allowed = format!(
                "within the {:?} left of the 12 hours that one receive can hide a message, as in \
                 SQS; `Limits::Relaxed` lifts this limit",
                latest.since(self.now)
            );
            return Err(out_of_range(Quantity::VisibilityExtension, timeout, allowed));
        }
        self.reschedule(key, timeout, until);
        Ok(())
    }

    /// Changes a message's visibility timeout for a worker, which is exempt from SQS's 12-hour
    /// limit.
    pub(crate) fn hide_for(&mut self, receipt: ReceiptHandle, timeout: Duration) -> Result<()> {
        let key = self.in_flight_slot(receipt)?;
        self.reschedule(key, timeout, self.deadline(self.now, timeout));
        Ok(())
    }

    fn reschedule(&mut self, key: Key, timeout: Duration, until: Time) {
        self.table.unindex(key);
        self.hide_unindexed(key, timeout, until);
    }

    fn hide_unindexed(&mut self, key: Key, timeout: Duration, until: Time) {
        self.table.slots[key].extended = true;
        if timeout.is_zero() {
            self.make_visible(key);
        } else {
            self.table.set_in_flight(key, until);
            self.add_deadline(until);
        }
        self.record_delivery_state(key);
    }

    pub(crate) fn release(&mut self, receipt: ReceiptHandle) -> Result<()> {
        let key = self.in_flight_slot(receipt)?;
        self.table.unindex(key);
        self.table.slots[key].uncount_receive();
        self.make_visible(key);
        self.record_delivery_state(key);
        Ok(())
    }

    /// Hides a message for `delay`, and undoes the count of its receive.
    pub(crate) fn postpone(&mut self, receipt: ReceiptHandle, delay: Duration) -> Result<()> {
        let key = self.in_flight_slot(receipt)?;
        self.table.unindex(key);
        let slot = &mut self.table.slots[key];
        slot.uncount_receive();
        slot.end_job();
        self.hide_unindexed(key, delay, self.deadline(self.now, delay));
        Ok(())
    }

    /// Releases a message, and puts its FIFO group ahead of those that were waiting.
    #[cfg(feature = "tokio")]
    pub(crate) fn release_to_front(&mut self, receipt: ReceiptHandle) -> Result<()> {
        self.release(receipt)?;
        let key = self.key_of(receipt);
        self.table.unindex(key);
        self.table.set_visible(key, crate::clock::Time::ZERO);
        Ok(())
    }

    /// Removes an [in-flight](Self::in_flight_slot) message, to be moved to the dead-letter queue.
    pub(crate) fn dead_letter(&mut self, key: Key) -> MovedMessage {
        self.table.unindex(key);
        self.remove_for_dlq(key)
    }

    /// The slot of the delivery that `receipt` names, if that is still in flight.
    pub(crate) fn in_flight_slot(&self, receipt: ReceiptHandle) -> Result<Key> {
        match self.slot_of(receipt) {
            Some(slot) if is_in_flight(slot, receipt) => Ok(self.key_of(receipt)),
            Some(_) => Err(receipt.expired()),
            None => Err(receipt.gone()),
        }
    }

    fn make_visible(&mut self, key: Key) {
        self.table.set_visible(key, self.now);
        self.changes.became_visible += 1;
    }

    /// Returns the message that `receipt` names, if it is still here. Its body may be missing.
    pub(crate) fn view_of(&self, receipt: ReceiptHandle) -> Option<MessageView> {
        let &Slot { ref stored, receive_count, first_received_at, .. } = self.slot_of(receipt)?;
        let (stored, queue_id) = (stored.clone(), self.queue_id);
        Some(MessageView { stored, queue_id, receive_count, first_received_at })
    }

    #[inline(always)]
    pub(crate) fn slot_of(&self, receipt: ReceiptHandle) -> Option<&Slot> {
        self.table
            .slots
            .get(self.key_of(receipt))
            .filter(|slot| slot.stored.seq_no == receipt.seq_no)
    }

    /// Finds the slot of the receipt's message, if it is still in the queue. This is the slot named
    /// in the receipt, unless the receipt was issued before a restart.
    #[inline(always)]
    pub(super) fn key_of(&self, receipt: ReceiptHandle) -> Key {
        if self.is_recorded() {
            self.restored_slot(receipt.seq_no).unwrap_or(receipt.slot)
        } else {
            receipt.slot
        }
    }

    #[inline]
    fn is_receipt_expired(&self, receipt: ReceiptHandle, slot: Option<&Slot>) -> bool {
        if let Some(slot) = slot {
            return !is_in_flight(slot, receipt);
        }
        let mut tombstones = self.fifo.iter().flat_map(|fifo| &fifo.tombstones);
        tombstones.rfind(|tombstone| tombstone.seq_no == receipt.seq_no).is_some_and(|last| {
            last.deliveries != receipt.delivery || last.hidden_until <= self.now
        })
    }
}

#[inline]
fn is_in_flight(slot: &Slot, receipt: ReceiptHandle) -> bool {
    slot.state == MessageState::InFlight && slot.deliveries == receipt.delivery
}
