//! Time sources: the system clock, a manual clock and tokio's clock.

mod manual;
mod system;
mod time;
#[cfg(feature = "tokio")]
mod timer;
mod timer_thread;
#[cfg(feature = "tokio")]
mod tokio;

pub use manual::ManualClock;
pub(crate) use manual::WakerRegistration;
pub(crate) use system::CachedTime;
pub(crate) use time::{Span, Time};
#[cfg(feature = "tokio")]
pub(crate) use timer::{retry_until_ok, sleep};
pub(crate) use timer_thread::Timer;

use std::task::Waker;
use std::time::{Duration, SystemTime};

/// The clock of a queue or a broker: the system's, which is the default, a [`ManualClock`] or
/// a tokio runtime's.
///
/// Two clocks are equal if they always show the same time.
#[derive(Clone, Debug, Default)]
pub struct Clock(Source);

#[derive(Clone, Debug, Default)]
enum Source {
    #[default]
    System,
    Manual(ManualClock),
    #[cfg(feature = "tokio")]
    Tokio(tokio::TokioClock),
}

impl Clock {
    /// The system's clock. Deadlines follow its monotonic time, so setting the date moves none.
    pub fn system() -> Self {
        Self(Source::System)
    }

    /// A clock that follows tokio's, so that under `start_paused` delays, timeouts and long
    /// polls cost no real time. It needs the feature `tokio`.
    ///
    /// It follows the first runtime that it is made or used in, and shows that runtime's time on
    /// every thread. When that runtime ends, it carries on with the next one, or in real time. Each
    /// call makes a new clock: give queues that dead-letter to one another clones of one.
    #[cfg(feature = "tokio")]
    pub fn tokio() -> Self {
        Self(Source::Tokio(tokio::TokioClock::new()))
    }

    /// The time that the clock shows.
    pub fn now(&self) -> SystemTime {
        let time = self.read(&mut CachedTime::default());
        self.timeline().timestamp(time)
    }

    pub(crate) fn time(&self) -> Time {
        match &self.0 {
            Source::System => system::now(),
            Source::Manual(clock) => clock.time(),
            #[cfg(feature = "tokio")]
            Source::Tokio(clock) => clock.time(),
        }
    }

    /// Returns the current time, reusing the `last` reading if it is recent enough.
    #[inline]
    pub(crate) fn read(&self, last: &mut CachedTime) -> Time {
        match &self.0 {
            Source::System => last.now(),
            _ => last.at_least(self.time()),
        }
    }

    /// Moves a manual or tokio clock forward, and wakes every call that waits on it.
    #[cfg(feature = "sqs")]
    pub(crate) fn advance(&self, span: Duration) -> crate::Result<()> {
        /// The start of the year 2500, which leaves room for deadlines before [`Time::NEVER`].
        const LATEST: Time = Time(16_725_225_600_000_000_000);
        match &self.0 {
            Source::System => return Err(crate::Error::SystemClock),
            _ if self.time().plus(span) > LATEST => {
                let allowed = "short enough to end before the year 2500";
                let quantity = crate::Quantity::Advance;
                return Err(crate::config::limits::out_of_range(quantity, span, allowed));
            }
            Source::Manual(clock) => clock.advance(span),
            Source::Tokio(clock) => clock.advance(span),
        }
        Ok(())
    }

    /// Returns how far a tokio clock has been advanced in total. When this changes, any timer that
    /// was set from an earlier reading is late.
    pub(crate) fn offset(&self) -> Duration {
        match &self.0 {
            #[cfg(feature = "tokio")]
            Source::Tokio(clock) => clock.offset(),
            _ => Duration::ZERO,
        }
    }

    /// Makes the next advance of a tokio clock wake `waker`. Call this before reading the time.
    #[cfg_attr(not(feature = "tokio"), allow(unused_variables))]
    pub(crate) fn wake_on_advance(&self, waker: &Waker) -> Option<WakerRegistration<'_>> {
        match &self.0 {
            #[cfg(feature = "tokio")]
            Source::Tokio(clock) => Some(clock.wake_on_advance(waker)),
            _ => None,
        }
    }

    pub(crate) fn manual(&self) -> Option<&ManualClock> {
        match &self.0 {
            Source::Manual(clock) => Some(clock),
            _ => None,
        }
    }

    pub(crate) fn is_tokio(&self) -> bool {
        !matches!(self.0, Source::System | Source::Manual(_))
    }

    pub(crate) fn timeline(&self) -> Timeline {
        match self.0 {
            Source::System => Timeline::System,
            _ => Timeline::Simulated,
        }
    }
}

impl PartialEq for Clock {
    fn eq(&self, other: &Clock) -> bool {
        match (&self.0, &other.0) {
            (Source::System, Source::System) => true,
            (Source::Manual(ours), Source::Manual(theirs)) => ours.is(theirs),
            #[cfg(feature = "tokio")]
            (Source::Tokio(ours), Source::Tokio(theirs)) => ours.is(theirs),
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
    /// Returns the span to add to a reading so that at least `length` has passed by the deadline.
    #[inline]
    pub(crate) fn span(self, length: Duration) -> Span {
        let lags = self == Timeline::System && !length.is_zero();
        Span(Span::from(length).0.saturating_add(if lags { system::LAG.0 } else { 0 }))
    }

    pub(crate) fn timestamp(self, time: Time) -> SystemTime {
        self.wall(time).into()
    }

    /// Converts `time` to the wall-clock time at that moment.
    pub(crate) fn wall(self, time: Time) -> Time {
        match self {
            Timeline::System => system::wall(time),
            Timeline::Simulated => time,
        }
    }

    /// Converts the wall-clock time `wall` to a time on this timeline.
    #[cfg(feature = "durable")]
    pub(crate) fn time_at(self, wall: Time) -> Time {
        match self {
            Timeline::System => system::time_at(wall),
            Timeline::Simulated => wall,
        }
    }
}
