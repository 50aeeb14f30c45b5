//! Pausing and resuming expiry, and validating changes to the retention period.

use super::inbox::Inbox;
use super::slot::{Slot, SortBy};
use super::state::{ShardState, Spans};
use crate::clock::Time;
use crate::config::limits::out_of_range;
use crate::error::{Quantity, Result};
use crate::message::MessageState;
use crate::util::collections::Key;
use std::mem;
use std::time::Duration;

impl ShardState {
    #[inline(always)]
    pub(crate) fn is_expiry_paused(&self) -> bool {
        cfg!(feature = "durable") && self.is_expiry_paused
    }

    /// Stops messages from expiring until [`resume_expiry`](Self::resume_expiry) is called.
    #[cfg(feature = "durable")]
    pub(crate) fn pause_expiry(&mut self) {
        self.is_expiry_paused = true;
        self.spans = Spans::new(self.queue_id, &self.config, true);
    }

    /// Resumes expiry, and removes the messages whose retention has already ended.
    pub(crate) fn resume_expiry(&mut self, inbox: &mut Inbox) {
        self.is_expiry_paused = false;
        self.spans = Spans::new(self.queue_id, &self.config, false);
        // Tombstones are not persisted. These expiries leave none either, so that the result of a
        // delete does not depend on whether a message expired before or after a restart.
        let tombstones = self.fifo.as_mut().map(|fifo| mem::take(&mut fifo.tombstones));
        self.apply_deadlines();
        self.refill(inbox);
        if let Some((fifo, tombstones)) = self.fifo.as_mut().zip(tombstones) {
            fifo.tombstones = tombstones;
        }
        // Existing waiters computed their deadlines while expiry was paused, so they must recompute
        // them.
        self.changes.deadline_moved_up = true;
    }

    /// Refuses a new retention that would make a delayed message expire before it is due.
    pub(crate) fn check_retention(&self, retention: Duration) -> Result<()> {
        // A FIFO queue's messages all have the queue's delay, which is checked with the settings.
        if retention >= self.config.retention || self.table.delayed() == 0 || self.fifo.is_some() {
            return Ok(());
        }
        let expires_unseen = |slot: &Slot, retention| {
            self.deadline(slot.time(SortBy::Retention), retention) <= slot.time(SortBy::Age)
        };
        let longest_delay = (self.table.iter().map(|sort_key| &self.table.slots[sort_key.key]))
            .filter(|slot| slot.state == MessageState::Delayed && expires_unseen(slot, retention))
            // The SQS protocol may have set a delay that outlasts the old retention already.
            .filter(|slot| {
                !self.config.has_retention() || !expires_unseen(slot, self.config.retention)
            })
            .map(|slot| slot.time(SortBy::Age).since(slot.time(SortBy::Retention)))
            .max();
        let Some(delay) = longest_delay else { return Ok(()) };
        // The system clock adds a few microseconds to each deadline.
        let delay = Duration::new(delay.as_secs(), delay.subsec_millis() * 1_000_000);
        let allowed = format!(
            "longer than the delay of {delay:?} of a message in the queue, or that would expire unseen"
        );
        Err(out_of_range(Quantity::Retention, retention, allowed))
    }

    /// Returns the time from which a standard dead-letter queue measures this message's retention.
    /// As in SQS, the message keeps its age. The exception is a source queue with unlimited
    /// retention, where that age is unbounded, so retention starts at the move.
    pub(super) fn dlq_retention_start(&self, key: Key) -> Time {
        if self.config.has_retention() {
            self.table.slots[key].time(SortBy::Retention)
        } else {
            self.now
        }
    }
}
