//! A worker's retry and heartbeat decisions. Nothing here waits, locks or reads a clock.

use super::backend::Settlement;
use super::handler::Outcome;
use super::job::{Failure, Retry};
use super::report::Disposition;
use crate::message::{MessageView, mix64};
use std::collections::HashSet;
use std::time::Duration;
use uuid::Uuid;

/// How long to hide a message that failed permanently when there is no dead-letter queue.
pub(super) const KEPT_FOR: Duration = Duration::from_secs(15 * 60);

/// A safety margin below the maximum hold time, because the queue starts measuring that time
/// earlier than the worker does.
const MARGIN: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub(crate) struct Policy {
    /// `None` leaves a failed message to its visibility timeout, as Lambda does.
    pub(crate) backoff: Option<Backoff>,
    pub(crate) heartbeat: bool,
    pub(super) time_limit: Option<Duration>,
    /// After this many tries beyond the queue's own limit, the worker gives up on a message and
    /// leaves it in the queue.
    pub(super) max_extra_tries: Option<u32>,
    /// Whether a failure overrides the results of the later jobs in its FIFO group.
    pub(crate) keeps_order: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            backoff: Some(Backoff::default()),
            heartbeat: true,
            time_limit: None,
            max_extra_tries: None,
            keeps_order: true,
        }
    }
}

/// How long a delivery has been in flight, and the longest that it may be.
#[derive(Clone, Copy)]
pub(super) struct HoldTime {
    pub(super) elapsed: Duration,
    pub(super) longest: Duration,
}

impl HoldTime {
    fn left(self) -> Duration {
        self.longest.saturating_sub(self.elapsed).saturating_sub(MARGIN)
    }

    /// Returns the visibility timeout that a heartbeat should request, or `None` if it would not
    /// exceed `hidden`, the minimum time for which the message is still hidden.
    pub(super) fn extension(self, timeout: Duration, hidden: Duration) -> Option<Duration> {
        Some(timeout.min(self.left())).filter(|&extension| extension > hidden)
    }
}

impl Policy {
    /// Decides how to settle a message whose job has failed.
    pub(super) fn after_failure(
        &self,
        message: &MessageView,
        failure: &Failure,
        max_receives: Option<u32>,
        hold: HoldTime,
    ) -> Settlement {
        if let Retry::Postponed(delay) = failure.retry() {
            return Settlement::Hide(delay.min(hold.left()), Disposition::Postponed);
        }
        let tries = message.receive_count;
        let kept_for = KEPT_FOR.min(hold.left());
        let max_extra_tries =
            self.max_extra_tries.map(|more| more.saturating_add(max_receives.unwrap_or(0)));
        if max_extra_tries.is_some_and(|max_extra_tries| tries >= max_extra_tries) {
            return Settlement::Hide(kept_for, Disposition::Kept);
        }
        let Some(backoff) = &self.backoff else { return Settlement::Leave };
        let dead_letter = |over_max_receives, otherwise| Settlement::DeadLetter {
            reason: failure.reason().into(),
            over_max_receives,
            otherwise,
        };
        let delay = match failure.retry() {
            Retry::Never => return dead_letter(false, kept_for),
            Retry::After(delay) | Retry::Postponed(delay) => delay,
            Retry::WithBackoff => {
                let (id, _) = Uuid::from(message.stored.id(message.queue_id.key)).as_u64_pair();
                backoff.delay(tries, mix64(id ^ u64::from(tries)))
            }
        };
        let delay = delay.min(hold.left());
        // A dead letter's receive count includes its tries in other queues, so only the queue knows
        // whether this was its last.
        if message.stored.metadata.dlq_source().is_none() && is_last_try(message, max_receives) {
            dead_letter(true, delay)
        } else {
            Settlement::Hide(delay, Disposition::Retried)
        }
    }
}

pub(super) fn is_last_try(message: &MessageView, max_receives: Option<u32>) -> bool {
    max_receives.is_some_and(|max| message.receive_count >= max)
}

/// The FIFO groups of a batch in which a job has not succeeded.
#[derive(Default)]
pub(super) struct FailedGroups(HashSet<Box<str>>);

impl FailedGroups {
    #[inline]
    pub(super) fn contains(&self, message: &MessageView) -> bool {
        message.stored.metadata.group().is_some_and(|group| self.0.contains(group))
    }

    pub(super) fn record(&mut self, message: &MessageView, outcome: &Outcome) {
        if !outcome.is_success() {
            self.0.extend(message.stored.metadata.group().map(Into::into));
        }
    }
}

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
