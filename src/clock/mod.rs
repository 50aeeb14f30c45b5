//! Where a queue gets the time.

mod manual;
mod system;
mod time;

pub(crate) use manual::Alarm;
pub use manual::ManualClock;
pub(crate) use system::Reading;
pub(crate) use time::{Span, Time};

use std::time::{Duration, SystemTime};

/// The clock of a queue or a broker: the system's, which is the default, or a [`ManualClock`].
///
/// Two clocks are equal if they always show the same time.
#[derive(Clone, Debug, Default)]
pub struct Clock(Source);

#[derive(Clone, Debug, Default)]
enum Source {
    #[default]
    System,
    Manual(ManualClock),
}

impl Clock {
    /// The system's clock. Deadlines follow its monotonic time, so setting the date moves none.
    pub fn system() -> Self {
        Self(Source::System)
    }

    pub(crate) fn now(&self) -> Time {
        match &self.0 {
            Source::System => system::now(),
            Source::Manual(clock) => clock.time(),
        }
    }

    /// The time, or the `last` reading if that is only moments old.
    #[inline]
    pub(crate) fn read(&self, last: &mut Reading) -> Time {
        match &self.0 {
            Source::System => last.now(),
            Source::Manual(clock) => clock.time(),
        }
    }

    pub(crate) fn manual(&self) -> Option<&ManualClock> {
        match &self.0 {
            Source::System => None,
            Source::Manual(clock) => Some(clock),
        }
    }

    pub(crate) fn timeline(&self) -> Timeline {
        match self.0 {
            Source::System => Timeline::System,
            Source::Manual(_) => Timeline::Simulated,
        }
    }
}

impl PartialEq for Clock {
    fn eq(&self, other: &Clock) -> bool {
        match (&self.0, &other.0) {
            (Source::System, Source::System) => true,
            (Source::Manual(ours), Source::Manual(theirs)) => ours.is(theirs),
            _ => false,
        }
    }
}

impl Eq for Clock {}

impl From<ManualClock> for Clock {
    fn from(clock: ManualClock) -> Self {
        Self(Source::Manual(clock))
    }
}

impl From<&ManualClock> for Clock {
    fn from(clock: &ManualClock) -> Self {
        clock.clone().into()
    }
}

impl From<&Clock> for Clock {
    fn from(clock: &Clock) -> Self {
        clock.clone()
    }
}

/// What kind of clock a [`Time`] was read from, which says how to interpret it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Timeline {
    System,
    Simulated,
}

impl Timeline {
    /// How far from a reading to set a deadline, for `length` to have surely passed by then.
    #[inline]
    pub(crate) fn span(self, length: Duration) -> Span {
        let lags = self == Timeline::System && !length.is_zero();
        Span(Span::from(length).0.saturating_add(if lags { system::LAG.0 } else { 0 }))
    }

    pub(crate) fn timestamp(self, time: Time) -> SystemTime {
        match self {
            Timeline::System => system::wall(time).into(),
            Timeline::Simulated => time.into(),
        }
    }
}
