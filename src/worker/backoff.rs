//! How long a failed message waits.

use std::time::Duration;

/// How long a message stays hidden after its job has failed.
///
/// The default doubles from 1 second up to 5 minutes, with jitter. A [`Duration`] converts into
/// a fixed backoff.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    jitter: bool,
}

impl Backoff {
    /// Waits `first` after the first try, and twice as long after each further one, but never
    /// more than `longest`. It has [jitter](Self::jitter).
    pub const fn exponential(first: Duration, longest: Duration) -> Self {
        Self { first, longest, jitter: true }
    }

    /// Waits exactly `delay` after every try.
    pub const fn fixed(delay: Duration) -> Self {
        Self { first: delay, longest: delay, jitter: false }
    }

    /// Whether each wait is shortened at random by up to a half, so that messages which failed
    /// together do not all come back together.
    pub const fn jitter(mut self, jitter: bool) -> Self {
        self.jitter = jitter;
        self
    }

    /// The wait after try number `tries`, given some random bits.
    pub(crate) fn delay(&self, tries: u32, noise: u64) -> Duration {
        // 128 doublings take a nanosecond past the longest `Duration`.
        let doubled = (1..tries.min(128)).fold(self.first, |delay, _| delay.saturating_mul(2));
        let delay = doubled.min(self.longest);
        if self.jitter { delay - delay / 2048 * (noise % 1024) as u32 } else { delay }
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self::exponential(Duration::from_secs(1), Duration::from_secs(5 * 60))
    }
}

impl From<Duration> for Backoff {
    fn from(delay: Duration) -> Self {
        Self::fixed(delay)
    }
}
