//! Crash isolation for messages that were in flight when a durable store closed.
//!
//! Such a message may have crashed the process, or may only have been running at the same time as
//! one that did. To tell which, a worker runs its last try with no other job running. That receive
//! is not counted until the try starts, so a crash while the message waits does not use up the try.

use super::slot::SortBy;
use super::state::ShardState;
use crate::error::Result;
use crate::message::ReceiptHandle;
use crate::util::collections::Key;
use std::time::Duration;

/// The dead-letter reason for a message whose isolated try was also interrupted.
const INTERRUPTED_ALONE: &str = "the process ended during its last try, which it ran alone";

/// The crash isolation state of a message.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Recovery {
    /// The message was not in flight when the store closed, or has been tried since.
    #[default]
    None,
    /// The message was in flight when the store closed, and has not been tried since.
    Interrupted,
    /// A worker has received the message to run in isolation. The receive is not counted yet.
    Reserved,
    /// The latest delivery is the isolated try.
    Isolated,
}

/// What a worker's receive does with an interrupted message that has at most one try left.
pub(super) enum LastTry {
    Reserve,
    /// Dead-letter the message with this reason, because it has already had its extra try.
    DeadLetter(&'static str),
}

impl Recovery {
    pub(super) fn is_pending(self) -> bool {
        matches!(self, Self::Interrupted | Self::Reserved)
    }
}

impl ShardState {
    /// Decides how a worker's receive treats this message. Returns `None` if it needs no special
    /// handling.
    #[inline]
    pub(super) fn last_try(&self, key: Key) -> Option<LastTry> {
        let slot = &self.table.slots[key];
        let max = self.config.max_receives.filter(|_| slot.recovery.is_pending())?;
        match i64::from(max) - i64::from(slot.receives_here()) {
            2.. => None,
            -1 => Some(LastTry::DeadLetter(INTERRUPTED_ALONE)),
            // Below -1, the receives were made before the queue had this limit.
            _ => Some(LastTry::Reserve),
        }
    }

    /// Hides a message that a worker has finished with. Its job is not running, so a restart does
    /// not interrupt it.
    pub(crate) fn back_off(&mut self, receipt: ReceiptHandle, delay: Duration) -> Result<()> {
        let key = self.in_flight_slot(receipt)?;
        self.table.slots[key].end_job();
        self.hide_for(receipt, delay)
    }

    /// Returns whether the receipt's message is waiting for its isolated try.
    pub(crate) fn is_reserved(&self, receipt: ReceiptHandle) -> bool {
        self.slot_of(receipt).is_some_and(|slot| slot.recovery == Recovery::Reserved)
    }

    /// Counts the receive of a reserved message, whose try is about to start.
    pub(crate) fn start_isolated(&mut self, receipt: ReceiptHandle) -> Result<()> {
        let key = self.in_flight_slot(receipt)?;
        if self.is_reserved(receipt) {
            let until = self.table.slots[key].time(SortBy::VisibleAt);
            self.table.unindex(key);
            let slot = &mut self.table.slots[key];
            slot.receive_count = slot.receive_count.saturating_add(1);
            // Receives from before the queue had this limit are excluded, so that after a restart
            // the count shows that the extra try was made.
            let max = self.config.max_receives.unwrap_or(u32::MAX);
            slot.inherited_receives += slot.receives_here().saturating_sub(max.saturating_add(1));
            slot.recovery = Recovery::Isolated;
            self.table.set_in_flight(key, until);
            self.record_delivery_state(key);
        }
        Ok(())
    }
}
