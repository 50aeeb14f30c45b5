//! Messages that are due at a time of the wall clock.
//!
//! Such a message is delayed like any other, until the monotonic time at which the wall clock is
//! expected to show its time. The two clocks move apart when the machine sleeps, when the date is
//! set and between two openings of a store, and the deadlines are then computed again.

use super::slot::SortBy;
use super::state::ShardState;
use crate::clock::{Time, Timeline};
use std::time::Duration;

/// How often a shard with scheduled messages compares the clocks. A timer does not count the time
/// for which the machine sleeps, so a waiter has to wake up to notice it.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// A deadline that is wrong by less than this is left as it is.
const TOLERANCE: Duration = Duration::from_millis(1);

impl ShardState {
    /// Returns the deadline of a new message that is due when the wall clock shows `wall`.
    pub(super) fn schedule(&mut self, wall: Time) -> Time {
        self.follow_wall_clock();
        let due = self.time_at(wall);
        if due > self.now {
            self.watch_wall_clock();
        }
        due
    }

    /// Corrects the deadlines of scheduled messages, if the wall clock has stepped.
    #[inline]
    pub(super) fn follow_wall_clock(&mut self) {
        if let Some(offset) = self.wall_offset
            && (offset != self.current_wall_offset() || self.table.delayed() == 0)
        {
            self.reschedule_all();
        }
    }

    /// When the clocks should next be compared.
    pub(super) fn next_wall_check(&self) -> Time {
        self.wall_offset.map_or(Time::NEVER, |_| self.now.plus(CHECK_INTERVAL))
    }

    /// Computes the deadline of every scheduled message from the wall clock.
    #[cold]
    pub(super) fn reschedule_all(&mut self) {
        let due_at = |key| Some((key, self.table.slots[key].stored.metadata.deliver_at()?));
        let scheduled: Vec<_> = self.table.delayed_keys().filter_map(due_at).collect();
        self.wall_offset = None;
        if !scheduled.is_empty() {
            self.watch_wall_clock();
        }
        let ready = self.table.ready();
        for (key, wall) in scheduled {
            let old = self.table.slots[key].time(SortBy::VisibleAt);
            // A step past the message's time makes it due now. It must not also use up its retention.
            let due = self.time_at(wall).max(old.min(self.now));
            if due.since(old).max(old.since(due)) > TOLERANCE {
                self.table.unindex(key);
                self.table.set_retention_start(key, due);
                self.table.set_delay_end(key, due, self.now);
                self.record_slot(key);
                self.add_deadline(if due > self.now { due } else { self.expiry(due) });
            }
        }
        self.changes.became_visible += self.table.ready() - ready;
    }

    fn watch_wall_clock(&mut self) {
        if self.queue_id.timeline() == Timeline::System {
            self.wall_offset = Some(self.current_wall_offset());
            self.add_deadline(self.next_wall_check());
        }
    }

    /// How many nanoseconds the wall clock is ahead of the shard's time.
    fn current_wall_offset(&self) -> i64 {
        self.queue_id.timeline().wall(self.now).0.wrapping_sub(self.now.0) as i64
    }

    /// When the wall clock shows `wall`, if it does not step again.
    fn time_at(&self, wall: Time) -> Time {
        match wall {
            Time::NEVER => wall,
            _ => Time(wall.0.saturating_add_signed(self.current_wall_offset().saturating_neg())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::limits::Limits;
    use crate::config::{Config, Kind};
    use crate::message::{Message, QueueId};
    use crate::shard::Inbox;

    const HOUR: Duration = Duration::from_secs(3600);

    /// A test cannot set the date. Changing the message's time and the offset that the shard
    /// remembers has the same effect.
    #[test]
    fn a_step_of_the_wall_clock_is_noticed_within_the_check_interval() {
        let config = Config { retention: HOUR, ..Config::defaults(Kind::Standard, Limits::Sqs) };
        let (queue_id, now) = (QueueId::new(Kind::Standard, Timeline::System), Time(1 << 60));
        let mut inbox = Inbox::new(0, config.clone(), now);
        let mut state = ShardState::new(queue_id, 0, config);
        state.advance(now);
        for hours in [1, 20] {
            let mut message = Message::new("a").deliver_at(now.plus(hours * HOUR).into());
            state.send_standard(&mut inbox, &mut message, now);
        }
        assert_eq!(state.next_deadline(), now.plus(CHECK_INTERVAL));

        let step = (8 * HOUR).as_nanos() as u64;
        for key in Vec::from_iter(state.table.delayed_keys()) {
            let scheduling = state.table.slots[key].stored.metadata.scheduling_mut();
            scheduling.deliver_at = scheduling.deliver_at.map(|time| Time(time.0 - step));
        }
        state.wall_offset = Some(-(step as i64));
        state.advance(now.plus(CHECK_INTERVAL));
        assert_eq!((state.available(), state.changes().became_visible), (1, 1));
        assert_eq!(state.table.next_promotion(), now.plus(12 * HOUR));
    }
}
