//! A point in time, in eight bytes.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Nanoseconds since the Unix epoch, on a timeline that never runs backwards.
///
/// Arithmetic saturates: a deadline too far away to represent is [`Time::NEVER`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(pub(crate) u64);

impl Time {
    pub(crate) const ZERO: Time = Time(0);
    /// Later than any reading of any clock.
    pub(crate) const NEVER: Time = Time(u64::MAX);

    #[inline]
    pub(crate) fn plus(self, span: impl Into<Span>) -> Time {
        Time(self.0.saturating_add(span.into().0))
    }

    /// The time from `earlier` to `self`, or zero if `earlier` is later.
    pub(crate) fn since(self, earlier: Time) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// A [`Duration`] in nanoseconds, which is quicker to add.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span(pub(crate) u64);

impl From<Duration> for Span {
    #[inline]
    fn from(span: Duration) -> Span {
        Span(u64::try_from(span.as_nanos()).unwrap_or(u64::MAX))
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Time {
        Time::ZERO.plus(time.duration_since(UNIX_EPOCH).unwrap_or_default())
    }
}

impl From<Time> for SystemTime {
    fn from(time: Time) -> SystemTime {
        UNIX_EPOCH + time.since(Time::ZERO)
    }
}
