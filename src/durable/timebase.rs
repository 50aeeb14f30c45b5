//! Time that continues from one process to the next.
//!
//! Deadlines are stored in *store time*. While the store is open that follows the broker's
//! clock, which never runs backwards. While it is closed, it moves on by as much as the wall
//! clock does, or stands still if that has stepped back or may have been corrected.

use super::format::Record;
use crate::clock::{CachedTime, Clock, Time, Timeline};

const SECOND: u64 = 1_000_000_000;

/// The start of 2020. A wall clock that shows an earlier time has not been set.
const EARLIEST_SET: u64 = 1_577_836_800 * SECOND;

/// A difference between two readings of the wall clock that is too small to be taken for an error.
const TOLERANCE: u64 = 60 * SECOND;

/// A store time, and what the wall clock showed then.
#[derive(Clone, Copy)]
pub(super) struct ClockReading {
    pub(super) time: u64,
    pub(super) wall: u64,
}

/// The two readings of the clock that an opening needs.
#[derive(Clone, Copy)]
pub(super) struct ClockReadings {
    latest: ClockReading,
    /// The one with the highest wall time, which is the latest unless the clock has stepped back.
    pub(super) highest: ClockReading,
}

impl ClockReading {
    pub(super) fn add_to(self, records: &mut Vec<u8>) {
        Record::Clock { time: self.time, wall: self.wall }.add_to(records);
    }

    fn carried_to(self, wall: u64) -> u64 {
        self.time.saturating_add(wall.saturating_sub(self.wall))
    }
}

impl ClockReadings {
    pub(super) fn new(only: ClockReading) -> Self {
        Self { latest: only, highest: only }
    }

    pub(super) fn observe(&mut self, reading: ClockReading) {
        if reading.time >= self.latest.time {
            self.latest = reading;
        }
        if reading.wall >= self.highest.wall {
            self.highest = reading;
        }
    }

    /// The store time at which to open, when the wall clock shows `wall`.
    ///
    /// If the clock was behind when the store was last open, its advance since then may be time
    /// that passed, or a correction. If messages `can_expire`, it is treated as a correction, so
    /// that none expires early. Otherwise the likelier explanation is used, so that delays and
    /// timeouts still end.
    fn resume_at(self, wall: u64, can_expire: bool) -> u64 {
        let Self { latest, highest } = self;
        let advance = wall.saturating_sub(latest.wall);
        let behind = highest.wall.saturating_sub(latest.wall);
        let was_never_set = highest.wall < EARLIEST_SET && wall >= EARLIEST_SET;
        let is_ambiguous = behind > TOLERANCE && advance > TOLERANCE;
        if was_never_set || (is_ambiguous && can_expire) {
            return latest.time;
        }
        let nearer = if advance < behind / 2 { latest } else { highest };
        nearer.carried_to(wall).max(latest.time)
    }
}

/// Converts between the broker's time and the times in records.
#[derive(Clone, Copy)]
pub(super) struct Timebase {
    timeline: Timeline,
    /// Store time minus the broker's time.
    shift: i128,
}

impl Timebase {
    /// Carries on from the store's readings, if it has any. `can_expire` says whether it holds a
    /// message in a queue with a retention.
    pub(super) fn resume(
        clock: &Clock,
        readings: Option<ClockReadings>,
        can_expire: bool,
    ) -> (Self, ClockReadings) {
        let (now, wall) = read(clock);
        let readings = readings.unwrap_or(ClockReadings::new(ClockReading { time: wall, wall }));
        let shift = i128::from(readings.resume_at(wall, can_expire)) - i128::from(now.0);
        (Self { timeline: clock.timeline(), shift }, readings)
    }

    pub(super) fn read_clock(self, clock: &Clock) -> ClockReading {
        let (now, wall) = read(clock);
        ClockReading { time: self.store_time(now), wall }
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
    let now = clock.read(&mut CachedTime::default());
    (now, clock.timeline().wall(now).0)
}

/// `Time::NEVER` is preserved.
fn shifted(time: u64, by: i128) -> u64 {
    if time == Time::NEVER.0 {
        return time;
    }
    (i128::from(time) + by).clamp(0, u64::MAX.into()) as u64
}
