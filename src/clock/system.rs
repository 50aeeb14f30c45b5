//! The machine's clock: monotonic for deadlines, and mapped to the wall clock for timestamps.

use super::time::{Span, Time};
use parking_lot::RwLock;
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

/// How many processor ticks a [`CachedTime`] is reused for.
const FRESH_TICKS: u64 = 4096;

/// The most that a reused reading lags, given that no processor ticks slower than 1 GHz.
/// Deadlines are pushed back by this much, so that none fires early.
pub(super) const LAG: Span = Span(FRESH_TICKS);

/// How often a busy clock is compared with the wall clock, and the least difference that
/// counts as a step.
const STEP: Duration = Duration::from_millis(10);

static START: LazyLock<(Instant, Time)> = LazyLock::new(|| {
    // The first reading of each clock is slow, which would skew the two readings of the pair.
    let _ = (Instant::now(), read_wall_clock());
    (Instant::now(), read_wall_clock())
});

/// The history of the wall clock's offset: from each time on, how many nanoseconds it was ahead.
/// The offset changes when the machine resumes from sleep, or when the clock is set.
static STEPS: RwLock<Vec<(Time, i64)>> = RwLock::new(Vec::new());

pub(super) fn now() -> Time {
    let (instant, time) = *START;
    time.plus(instant.elapsed())
}

/// Reads the wall clock.
///
/// Miri aborts a program that does so, unless its isolation is disabled. An isolated program gets
/// a clock that starts on 1 January 2025 instead.
pub(super) fn read_wall_clock() -> Time {
    #[cfg(miri)]
    if !option_env!("MIRIFLAGS").is_some_and(|flags| flags.contains("-Zmiri-disable-isolation")) {
        static FIRST_READING: LazyLock<Instant> = LazyLock::new(Instant::now);
        return Time(1_735_689_600_000_000_000).plus(FIRST_READING.elapsed());
    }
    SystemTime::now().into()
}

/// What the wall clock showed at `time`.
pub(super) fn wall(time: Time) -> Time {
    let steps = STEPS.read();
    let step = steps.iter().rfind(|(since, _)| *since <= time);
    Time(time.0.saturating_add_signed(step.map_or(0, |step| step.1)))
}

/// The latest time at which the wall clock showed `wall`.
#[cfg(feature = "durable")]
pub(super) fn time_at(wall: Time) -> Time {
    let under = |&(since, ahead): &(Time, i64)| {
        Some(Time(wall.0.saturating_add_signed(-ahead))).filter(|&time| time >= since)
    };
    STEPS.read().iter().rev().find_map(under).unwrap_or(wall)
}

fn follow_wall_clock(before: Time) {
    let actual = read_wall_clock();
    let stepped = || Duration::from_nanos(actual.0.abs_diff(wall(before).0)) > STEP;
    // Discard the measurement if the thread was descheduled between its readings.
    if stepped() && now().since(before) < STEP / 10 {
        STEPS.write().push((before, actual.0.wrapping_sub(before.0) as i64));
    }
}

/// The most recent clock reading, which is reused by calls in the next microsecond or so.
///
/// Reading the system clock costs as much as the rest of a send. The processor's tick counter is
/// far cheaper, and is used only to detect that almost no time has passed.
#[derive(Debug, Default)]
pub(crate) struct CachedTime {
    ticks: u64,
    time: Time,
    next_wall_check: Time,
}

impl CachedTime {
    #[inline]
    pub(super) fn now(&mut self) -> Time {
        match ticks() {
            Some(ticks) if ticks.wrapping_sub(self.ticks) < FRESH_TICKS => self.time,
            ticks => self.refresh(ticks.unwrap_or(0)),
        }
    }

    /// Records a reading from another clock, clamped so that time never runs backwards.
    #[inline]
    pub(super) fn at_least(&mut self, time: Time) -> Time {
        self.time = self.time.max(time);
        self.time
    }

    fn refresh(&mut self, ticks: u64) -> Time {
        self.ticks = ticks;
        self.time = now();
        if self.time >= self.next_wall_check {
            self.next_wall_check = self.time.plus(STEP);
            follow_wall_clock(self.time);
        }
        self.time
    }
}

/// Reads the processor's tick counter. Miri does not emulate one.
#[inline]
fn ticks() -> Option<u64> {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    return Some(safe_arch::read_timestamp_counter());
    #[cfg(any(not(target_arch = "x86_64"), miri))]
    return None;
}
