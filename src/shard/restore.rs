//! Putting back what a shard held before a restart.

use super::change::{Note, Progress};
use super::inbox::Inbox;
use super::recovery::Recovery;
use super::slot::Order;
use super::state::Store;
use crate::clock::Time;
use crate::message::{Entry, MessageState, Number};
use std::time::Duration;

/// A ring keeps one time for a message's timestamp and its retention. They may differ by this
/// much, which covers the noise of comparing two clocks but not the setting of one.
const SAME_TIME: Duration = Duration::from_millis(50);

impl Store {
    /// Fills an empty store. `messages` and `notes` come in order of number, and new messages
    /// are numbered after `last`. No deadline is applied until recording starts.
    pub(crate) fn restore(
        &mut self,
        inbox: &mut Inbox,
        messages: impl Iterator<Item = (Entry, Progress)>,
        notes: impl Iterator<Item = Note<Box<str>>>,
        last: Number,
    ) {
        for (entry, progress) in messages {
            let is_plain = self.fifo.is_none()
                && entry.extras.group().is_none()
                && progress == Progress::fresh(progress.kept_since)
                && Duration::from_nanos(entry.sent_at.0.abs_diff(progress.kept_since.0))
                    < SAME_TIME;
            if is_plain { self.ring.push_back(entry) } else { self.restore_slot(entry, progress) }
        }
        match &mut self.fifo {
            Some(fifo) => {
                notes.for_each(|note| fifo.accepted.restore(note, self.config.dedup_scope));
                fifo.last_number = last;
            }
            None => inbox.last_number = last,
        }
    }

    fn restore_slot(&mut self, entry: Entry, progress: Progress) {
        let key = self.table.insert(|slot| {
            slot.fill(entry);
            slot.times[Order::Retention as usize] = progress.kept_since;
            slot.times[Order::Age as usize] = progress.opening;
            slot.received_at = progress.received_at;
            slot.first_received_at = progress.first_received_at;
            slot.receive_count = progress.receive_count;
            slot.inherited_receives = progress.inherited_receives;
            slot.deliveries = progress.deliveries;
            if progress.state == MessageState::InFlight {
                slot.recovery = Recovery::Interrupted;
            }
        });
        match progress.state {
            MessageState::Visible => self.table.show(key, progress.turn),
            MessageState::InFlight => self.table.hide(key, progress.turn),
            MessageState::Delayed => self.table.open_at(key, progress.opening, Time::ZERO),
        }
    }
}
