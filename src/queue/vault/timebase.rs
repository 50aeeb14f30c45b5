//! A time that carries on from one process to the next.
//!
//! Deadlines are stored in *store time*. While the store is open that follows the broker's
//! clock, which never runs backwards. While it is closed, it moves on by as much as the wall
//! clock does, or stands still if that has stepped back.

use super::format::Record;
use crate::clock::{Clock, Reading, Time, Timeline};

/// A store time, and what the wall clock showed then.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Anchor {
    pub(super) time: u64,
    pub(super) wall: u64,
}

/// Converts between the broker's time and the times in records.
#[derive(Clone, Copy)]
pub(in crate::queue) struct Timebase {
    timeline: Timeline,
    /// Store time less the broker's.
    shift: i128,
}

impl Timebase {
    /// Carries on from the latest anchor, if the store has one.
    pub(super) fn resume(clock: &Clock, latest: Option<Anchor>) -> Self {
        let (now, wall) = read(clock);
        let resumed = |last: Anchor| last.time.saturating_add(wall.saturating_sub(last.wall));
        let shift = i128::from(latest.map_or(wall, resumed)) - i128::from(now.0);
        Self { timeline: clock.timeline(), shift }
    }

    pub(super) fn anchor(self, clock: &Clock) -> Record<'static> {
        let (now, wall) = read(clock);
        Record::Clock { time: self.store_time(now), wall }
    }

    pub(super) fn store_time(self, time: Time) -> u64 {
        shifted(time.0, self.shift)
    }

    pub(super) fn of_store_time(self, time: Time) -> Time {
        Time(shifted(time.0, -self.shift))
    }

    pub(super) fn wall(self, time: Time) -> u64 {
        self.timeline.wall(time).0
    }

    pub(super) fn of_wall(self, wall: Time) -> Time {
        self.timeline.time_at(wall)
    }
}

fn read(clock: &Clock) -> (Time, u64) {
    let now = clock.read(&mut Reading::default());
    (now, clock.timeline().wall(now).0)
}

/// A deadline that never comes stays so.
fn shifted(time: u64, by: i128) -> u64 {
    if time == Time::NEVER.0 {
        return time;
    }
    (i128::from(time) + by).clamp(0, u64::MAX.into()) as u64
}
