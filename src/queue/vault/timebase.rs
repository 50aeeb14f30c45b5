//! A time that carries on from one process to the next.
//!
//! Deadlines are stored in *store time*. While the store is open that follows the broker's
//! clock, which never runs backwards. While it is closed, it moves on by as much as the wall
//! clock does, or stands still if that has stepped back.

use super::format::Record;
use crate::clock::{Clock, Reading, Time, Timeline};

/// A store time, and what the wall clock showed then.
#[derive(Clone, Copy)]
pub(super) struct Anchor {
    pub(super) time: u64,
    pub(super) wall: u64,
}

/// The two anchors that matter.
#[derive(Clone, Copy)]
pub(in crate::queue) struct Anchors {
    latest: Anchor,
    /// The one with the highest wall time, which is the latest unless the clock has stepped back.
    pub(super) highest: Anchor,
}

impl Anchor {
    pub(super) fn add_to(self, frame: &mut Vec<u8>) {
        Record::Clock { time: self.time, wall: self.wall }.add_to(frame);
    }

    fn carried_to(self, wall: u64) -> u64 {
        self.time.saturating_add(wall.saturating_sub(self.wall))
    }
}

impl Anchors {
    pub(super) fn new(only: Anchor) -> Self {
        Self { latest: only, highest: only }
    }

    pub(super) fn note(&mut self, anchor: Anchor) {
        if anchor.time >= self.latest.time {
            self.latest = anchor;
        }
        if anchor.wall >= self.highest.wall {
            self.highest = anchor;
        }
    }

    /// The store time at which to open. A clock that stepped back and has been put right has not
    /// leapt forward, or a machine that once started in 1970 would expire every message.
    fn resume_at(self, wall: u64) -> u64 {
        let trusted = if wall >= self.highest.wall { self.highest } else { self.latest };
        trusted.carried_to(wall).max(self.latest.time)
    }
}

/// Converts between the broker's time and the times in records.
#[derive(Clone, Copy)]
pub(in crate::queue) struct Timebase {
    timeline: Timeline,
    /// Store time less the broker's.
    shift: i128,
}

impl Timebase {
    /// Carries on from the store's anchors, if it has any.
    pub(super) fn resume(clock: &Clock, anchors: Option<Anchors>) -> (Self, Anchors) {
        let (now, wall) = read(clock);
        let anchors = anchors.unwrap_or(Anchors::new(Anchor { time: wall, wall }));
        let shift = i128::from(anchors.resume_at(wall)) - i128::from(now.0);
        (Self { timeline: clock.timeline(), shift }, anchors)
    }

    pub(super) fn anchor(self, clock: &Clock) -> Anchor {
        let (now, wall) = read(clock);
        Anchor { time: self.store_time(now), wall }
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
