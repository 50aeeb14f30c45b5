//! The extra care that a worker takes with a message which was in flight when its store closed.
//!
//! Such a message may have killed the process, or may only have been running beside one that did.
//! A worker runs its last try alone. That receive is not counted until the try starts, so a crash
//! while it waits costs it nothing.

use super::slot::SortBy;
use super::state::ShardState;
use crate::error::Result;
use crate::message::ReceiptHandle;
use crate::util::collections::Key;

/// The reason of a dead letter whose extra try was interrupted too.
const INTERRUPTED_ALONE: &str = "the process ended during its last try, which it ran alone";

/// How far a message has come since the store was opened with it in flight.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Recovery {
    /// It was not in flight, or has had a try since.
    #[default]
    None,
    /// It has had no try since.
    Interrupted,
    /// A worker has received it to run alone, and that receive is not counted yet.
    Reserved,
    /// The latest delivery is the one that runs alone.
    Isolated,
}

/// What a worker's receive does with an interrupted message that has at most one try left.
pub(super) enum LastTry {
    Reserve,
    /// It has had its extra try already.
    DeadLetter(&'static str),
}

impl Recovery {
    pub(super) fn is_pending(self) -> bool {
        matches!(self, Self::Interrupted | Self::Reserved)
    }
}

impl ShardState {
    /// `None` for a message that a worker receives like any other.
    #[inline]
    pub(super) fn last_try(&self, key: Key) -> Option<LastTry> {
        let slot = &self.table.slots[key];
        let max = self.config.max_receives.filter(|_| slot.recovery.is_pending())?;
        match max.checked_sub(slot.receives_here()) {
            None => Some(LastTry::DeadLetter(INTERRUPTED_ALONE)),
            Some(0 | 1) => Some(LastTry::Reserve),
            Some(_) => None,
        }
    }

    /// Whether the receipt's message is waiting to run alone.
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
            slot.recovery = Recovery::Isolated;
            self.table.set_in_flight(key, until);
            self.record_delivery_state(key);
        }
        Ok(())
    }
}
