//! Putting back what a shard held before a restart.

use super::change::{DedupRecord, DeliveryState};
use super::inbox::Inbox;
use super::recovery::Recovery;
use super::slot::SortBy;
use super::state::ShardState;
use crate::clock::Time;
use crate::message::{MessageState, SeqNo, StoredMessage};
use std::time::Duration;

/// A ring keeps one time for a message's timestamp and its retention. They may differ by this
/// much, which covers the noise of comparing two clocks but not the setting of one.
const SAME_TIME: Duration = Duration::from_millis(50);

impl ShardState {
    /// Fills an empty store. `messages` and `dedup_records` come in order of number, and new messages
    /// are numbered after `last`. No deadline is applied until recording starts.
    pub(crate) fn restore(
        &mut self,
        inbox: &mut Inbox,
        messages: impl Iterator<Item = (StoredMessage, DeliveryState)>,
        dedup_records: impl Iterator<Item = DedupRecord<Box<str>>>,
        last: SeqNo,
    ) {
        for (stored, delivery_state) in messages {
            let is_plain = self.fifo.is_none()
                && stored.metadata.group().is_none()
                && delivery_state == DeliveryState::fresh(delivery_state.retention_start)
                && Duration::from_nanos(
                    stored.sent_at.0.abs_diff(delivery_state.retention_start.0),
                ) < SAME_TIME;
            if is_plain {
                self.ring.push_back(stored)
            } else {
                self.restore_slot(stored, delivery_state)
            }
        }
        match &mut self.fifo {
            Some(fifo) => {
                dedup_records.for_each(|dedup_record| {
                    fifo.dedup.restore(dedup_record, self.config.dedup_scope)
                });
                fifo.last_seq_no = last;
            }
            None => inbox.last_seq_no = last,
        }
    }

    fn restore_slot(&mut self, stored: StoredMessage, delivery_state: DeliveryState) {
        let key = self.table.insert(|slot| {
            slot.fill(stored);
            slot.times[SortBy::Retention as usize] = delivery_state.retention_start;
            slot.times[SortBy::Age as usize] = delivery_state.delay_ends_at;
            slot.received_at = delivery_state.received_at;
            slot.first_received_at = delivery_state.first_received_at;
            slot.receive_count = delivery_state.receive_count;
            slot.inherited_receives = delivery_state.inherited_receives;
            slot.deliveries = delivery_state.deliveries;
            if delivery_state.state == MessageState::InFlight && slot.received_at != Time::NEVER {
                slot.recovery = Recovery::Interrupted;
            }
        });
        match delivery_state.state {
            MessageState::Visible => self.table.set_visible(key, delivery_state.visible_at),
            MessageState::InFlight => self.table.set_in_flight(key, delivery_state.visible_at),
            MessageState::Delayed => {
                self.table.set_delay_end(key, delivery_state.delay_ends_at, Time::ZERO)
            }
        }
    }
}
