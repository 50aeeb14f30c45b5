//! What a receipt can do to its message.

use super::recovery::Recovery;
use super::send::Letter;
use super::slot::Slot;
use super::state::Store;
use crate::clock::Time;
use crate::config::limits::{VISIBILITY_TIMEOUT, out_of_range};
use crate::error::{Quantity, Result};
use crate::message::{Entry, MessageState, ReceiptHandle};
use crate::util::collections::Key;
use std::time::Duration;

/// A FIFO queue's refusal of a receipt that is no longer in force.
pub(crate) struct Lapsed;

impl Store {
    /// Deletes a message, and leaves its `remains` to be dropped outside the lock.
    ///
    /// A standard queue honours any receipt that the message ever had, and a FIFO queue only
    /// the one in force. Deleting a message that has gone succeeds.
    #[inline(always)]
    pub(crate) fn delete(
        &mut self,
        receipt: ReceiptHandle,
        remains: &mut Option<Entry>,
    ) -> Result<(), Lapsed> {
        if !self.table.land(receipt.slot, receipt.number, remains) {
            return self.delete_indexed(&receipt, remains);
        }
        self.totals.deleted += 1;
        self.changes.freed += 1;
        Ok(())
    }

    #[inline(never)]
    fn delete_indexed(
        &mut self,
        &receipt: &ReceiptHandle,
        remains: &mut Option<Entry>,
    ) -> Result<(), Lapsed> {
        if self.fifo.is_some() && self.has_lapsed(receipt) {
            return Err(Lapsed);
        }
        self.totals.deleted += 1;
        if self.slot_of(receipt).is_some() {
            let key = self.key_of(receipt);
            self.table.lift(key);
            self.remove(key, remains);
        }
        Ok(())
    }

    pub(crate) fn change_visibility(
        &mut self,
        receipt: ReceiptHandle,
        timeout: Duration,
    ) -> Result<()> {
        VISIBILITY_TIMEOUT.check(self.config.limits, timeout)?;
        let key = self.held(receipt)?;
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

    /// Changes a message's visibility for a worker, which SQS's 12 hours do not bind.
    pub(crate) fn hide_for(&mut self, receipt: ReceiptHandle, timeout: Duration) -> Result<()> {
        let key = self.held(receipt)?;
        self.reschedule(key, timeout, self.deadline(self.now, timeout));
        Ok(())
    }

    fn reschedule(&mut self, key: Key, timeout: Duration, until: Time) {
        self.table.lift(key);
        self.table.slots[key].extended = true;
        if timeout.is_zero() {
            self.reveal(key);
        } else {
            self.table.hide(key, until);
            self.expect(until);
        }
        self.record_progress(key);
    }

    pub(crate) fn release(&mut self, receipt: ReceiptHandle) -> Result<()> {
        let key = self.held(receipt)?;
        self.table.lift(key);
        let slot = &mut self.table.slots[key];
        if slot.recovery != Recovery::Reserved {
            slot.receive_count = (slot.receive_count - 1).max(slot.inherited_receives);
        }
        slot.recovery = match slot.recovery {
            Recovery::Reserved | Recovery::Isolated => Recovery::Interrupted,
            Recovery::None | Recovery::Interrupted => Recovery::None,
        };
        self.reveal(key);
        self.record_progress(key);
        Ok(())
    }

    /// Releases a message, and puts its FIFO group ahead of those that were waiting.
    #[cfg(feature = "tokio")]
    pub(crate) fn release_to_front(&mut self, receipt: ReceiptHandle) -> Result<()> {
        self.release(receipt)?;
        let key = self.key_of(receipt);
        self.table.lift(key);
        self.table.show(key, crate::clock::Time::ZERO);
        Ok(())
    }

    /// Removes a [held](Self::held) message for the dead-letter queue.
    pub(crate) fn dead_letter(&mut self, key: Key) -> Letter {
        self.table.lift(key);
        self.expel(key)
    }

    /// The slot of the delivery that `receipt` names, if that is still in flight.
    pub(crate) fn held(&self, receipt: ReceiptHandle) -> Result<Key> {
        match self.slot_of(receipt) {
            Some(slot) if is_held(slot, receipt) => Ok(self.key_of(receipt)),
            Some(_) => Err(receipt.expired()),
            None => Err(receipt.gone()),
        }
    }

    fn reveal(&mut self, key: Key) {
        self.table.show(key, self.now);
        self.changes.readied += 1;
    }

    #[inline(always)]
    pub(crate) fn slot_of(&self, receipt: ReceiptHandle) -> Option<&Slot> {
        self.table
            .slots
            .get(self.key_of(receipt))
            .filter(|slot| slot.entry.number == receipt.number)
    }

    /// Where the receipt's message is, if anywhere: where it says, unless it predates a restart.
    #[inline(always)]
    pub(super) fn key_of(&self, receipt: ReceiptHandle) -> Key {
        if self.is_recorded() {
            self.moved(receipt.number).unwrap_or(receipt.slot)
        } else {
            receipt.slot
        }
    }

    #[inline]
    fn has_lapsed(&self, receipt: ReceiptHandle) -> bool {
        if let Some(slot) = self.slot_of(receipt) {
            return !is_held(slot, receipt);
        }
        let mut departed = self.fifo.iter().flat_map(|fifo| &fifo.departed);
        departed.rfind(|departed| departed.number == receipt.number).is_some_and(|last| {
            last.deliveries != receipt.delivery || last.hidden_until <= self.now
        })
    }
}

#[inline]
fn is_held(slot: &Slot, receipt: ReceiptHandle) -> bool {
    slot.state == MessageState::InFlight && slot.deliveries == receipt.delivery
}
