//! Shard operations that only the SQS protocol uses.

use super::slot::{Slot, SortBy};
use super::state::ShardState;
use crate::config::Kind;
use crate::error::Result;
use crate::message::{MessageState, ReceiptHandle};
use std::time::Duration;

impl ShardState {
    pub(crate) fn in_flight(&self) -> usize {
        self.table.in_flight()
    }

    /// Changes a visibility timeout with SQS's semantics. On a standard queue, any receipt ever
    /// issued for the message acts on its current delivery, and does nothing if it is not in
    /// flight.
    pub(crate) fn change_visibility_as_sqs(
        &mut self,
        receipt: ReceiptHandle,
        timeout: Duration,
    ) -> Result<()> {
        match self.slot_of(receipt).filter(|_| self.queue_id.kind() == Kind::Standard) {
            Some(&Slot { state: MessageState::InFlight, deliveries: delivery, .. }) => {
                self.change_visibility(ReceiptHandle { delivery, ..receipt }, timeout)
            }
            Some(_) => Ok(()),
            None => self.change_visibility(receipt, timeout),
        }
    }

    /// Hides a message for at least `span`, unless it has been delivered again since `receipt`.
    pub(crate) fn keep_hidden(&mut self, receipt: ReceiptHandle, span: Duration) {
        let until = self.deadline(self.now, span);
        let is_due_sooner = |slot: &Slot| {
            slot.deliveries == receipt.delivery && slot.time(SortBy::VisibleAt) < until
        };
        if self.slot_of(receipt).is_some_and(is_due_sooner) {
            let key = self.key_of(receipt);
            self.table.unindex(key);
            self.table.set_in_flight(key, until);
            self.record_delivery_state(key);
            self.add_deadline(until);
        }
    }
}
