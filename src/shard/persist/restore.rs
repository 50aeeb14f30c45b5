//! Filling a shard with what it held before a restart.

use super::Location;
use super::backlog::Backlog;
use super::record::{DedupRecord, DeliveryState};
use crate::clock::Time;
use crate::message::{MessageState, SeqNo, StoredMessage};
use crate::shard::inbox::Inbox;
use crate::shard::recovery::Recovery;
use crate::shard::slot::SortBy;
use crate::shard::state::ShardState;

impl ShardState {
    /// Fills an empty durable shard. `slots` and `dedup` come in order of sequence number, and new
    /// messages are numbered after `last`. Deadlines are applied by the next `advance`.
    pub(crate) fn restore(
        &mut self,
        inbox: &mut Inbox,
        backlog: Backlog,
        slots: impl Iterator<Item = (StoredMessage, Location, DeliveryState)>,
        dedup: impl Iterator<Item = DedupRecord<Box<str>>>,
        last: SeqNo,
    ) {
        for (stored, location, delivery_state) in slots {
            self.restore_slot(stored, location, delivery_state);
        }
        self.record(|recording, _| recording.backlog = backlog);
        match &mut self.fifo {
            Some(fifo) => {
                dedup.for_each(|record| fifo.dedup.restore(record, self.config.dedup_scope));
                fifo.last_seq_no = last;
            }
            None => inbox.last_seq_no = last,
        }
        self.reschedule_all();
        self.next_deadline = Time::ZERO;
    }

    fn restore_slot(&mut self, stored: StoredMessage, location: Location, state: DeliveryState) {
        let group = self.table.group_for(&stored);
        let key = self.table.insert(group, |slot| {
            slot.fill(stored);
            slot.set_location(location);
            slot.times[SortBy::Retention as usize] = state.retention_start;
            slot.times[SortBy::Age as usize] = state.delay_ends_at;
            slot.received_at = state.received_at;
            slot.first_received_at = state.first_received_at;
            slot.receive_count = state.receive_count;
            slot.inherited_receives = state.inherited_receives;
            slot.deliveries = state.deliveries;
            if state.state == MessageState::InFlight && slot.received_at != Time::NEVER {
                slot.recovery = Recovery::Interrupted;
            }
        });
        self.table.hold_unique_key(key);
        match state.state {
            MessageState::Visible => self.table.set_visible(key, state.visible_at),
            MessageState::InFlight => self.table.set_in_flight(key, state.visible_at),
            MessageState::Delayed => self.table.set_delay_end(key, state.delay_ends_at, Time::ZERO),
        }
        self.record(|recording, shard| {
            let slot = &shard.table.slots[key];
            recording.count_slot(slot);
            if slot.deliveries > 0 {
                recording.restored_slots.insert(slot.stored.seq_no, key);
            }
        });
    }
}
