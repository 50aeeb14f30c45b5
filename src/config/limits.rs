//! SQS's ranges and name rules, all in one place.

use crate::error::{Error, NameKind, Quantity, Result};
use crate::message::SeqNo;
use crate::util::text::{all_bytes, excerpt, is_word};
use serde::{Deserialize, Serialize};
use std::fmt::{Debug, Display};
use std::time::Duration;

/// Which ranges a queue enforces.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Limits {
    /// SQS's ranges, so that code which works with this queue also works with SQS.
    ///
    /// | What | Range |
    /// |---|---|
    /// | batch | up to 10 messages and 1 MiB |
    /// | wait | up to 20 seconds |
    /// | delay | up to 15 minutes |
    /// | visibility timeout | up to 12 hours from the receive |
    /// | retention | 60 seconds to 14 days, or none |
    /// | `max_message_size` | 1 KiB to 1 MiB |
    /// | attributes | up to 10 |
    /// | maximum receives | 1 to 1,000 |
    #[default]
    Sqs,
    /// None of SQS's ranges is enforced.
    Relaxed,
}

/// The values that a quantity may take.
pub(crate) struct Range<T> {
    quantity: Quantity,
    sqs: (T, T),
    relaxed: (T, T),
}

const MIB: usize = 1 << 20;
const ANY_SPAN: (Duration, Duration) = (Duration::ZERO, Duration::MAX);
const SOME_SPAN: (Duration, Duration) = (Duration::from_nanos(1), Duration::MAX);
const SOME: (usize, usize) = (1, usize::MAX);

const fn seconds(min: u64, max: u64) -> (Duration, Duration) {
    (Duration::from_secs(min), Duration::from_secs(max))
}

macro_rules! ranges {
    ($($name:ident: $type:ty = $quantity:ident, $sqs:expr, $relaxed:expr;)+) => {$(
        pub(crate) const $name: Range<$type> =
            Range { quantity: Quantity::$quantity, sqs: $sqs, relaxed: $relaxed };
    )+};
}

ranges! {
    VISIBILITY_TIMEOUT: Duration = VisibilityTimeout, seconds(0, 12 * 3600), ANY_SPAN;
    DELAY: Duration = Delay, seconds(0, 15 * 60), ANY_SPAN;
    RETENTION: Duration = Retention, seconds(60, 14 * 86_400), SOME_SPAN;
    WAIT: Duration = Wait, seconds(0, 20), ANY_SPAN;
    DEDUP_WINDOW: Duration = DedupWindow, SOME_SPAN, SOME_SPAN;
    MAX_MESSAGE_SIZE: usize = MaxMessageSize, (1024, MIB), SOME;
    MAX_RECEIVES: usize = MaxReceives, (1, 1000), SOME;
    CAPACITY: usize = Capacity, SOME, SOME;
    CAPACITY_BYTES: usize = CapacityBytes, SOME, SOME;
    SHARDS: usize = Shards, (1, SeqNo::SHARDS), (1, SeqNo::SHARDS);
    BATCH_LENGTH: usize = BatchLength, (1, 10), SOME;
    BATCH_SIZE: usize = BatchSize, (0, MIB), (0, usize::MAX);
    ATTRIBUTE_COUNT: usize = AttributeCount, (0, 10), (0, usize::MAX);
}

/// SQS's default retention period.
#[cfg(feature = "sqs")]
pub(crate) const SQS_DEFAULT_RETENTION: Duration = Duration::from_secs(4 * 86_400);

/// How long SQS and SNS remember a deduplication id.
pub(crate) const DEFAULT_DEDUP_WINDOW: Duration = Duration::from_secs(5 * 60);

/// The most messages that SQS lets a queue have in flight. Only the protocol enforces it.
#[cfg(feature = "sqs")]
pub(crate) const IN_FLIGHT_QUOTA: usize = 120_000;

/// A type whose largest value stands for "no upper limit".
pub(crate) trait Measure: Copy + PartialOrd + Debug {
    const UNLIMITED: Self;
}

impl Measure for Duration {
    const UNLIMITED: Self = Duration::MAX;
}

impl Measure for usize {
    const UNLIMITED: Self = usize::MAX;
}

impl<T: Measure> Range<T> {
    #[inline]
    fn bounds(&self, limits: Limits) -> (T, T) {
        match limits {
            Limits::Sqs => self.sqs,
            Limits::Relaxed => self.relaxed,
        }
    }

    #[inline]
    fn allows(&self, limits: Limits, value: T) -> bool {
        let (min, max) = self.bounds(limits);
        min <= value && value <= max
    }

    #[inline]
    pub(crate) fn max(&self, limits: Limits) -> T {
        self.bounds(limits).1
    }

    #[inline]
    pub(crate) fn check(&self, limits: Limits, value: T) -> Result<()> {
        if self.allows(limits, value) { Ok(()) } else { Err(self.refuse(limits, value)) }
    }

    /// The value, if SQS allows it.
    #[cfg(feature = "sqs")]
    pub(crate) fn in_sqs(&self, value: T) -> Option<T> {
        self.allows(Limits::Sqs, value).then_some(value)
    }

    #[cold]
    fn refuse(&self, limits: Limits, value: T) -> Error {
        let mut allowed = match self.bounds(limits) {
            (min, max) if max == T::UNLIMITED => format!("at least {min:?}"),
            (min, max) => format!("from {min:?} to {max:?}"),
        };
        if self.allows(Limits::Relaxed, value) {
            allowed.push_str(", as in SQS; `Limits::Relaxed` lifts this limit");
        }
        out_of_range(self.quantity, value, allowed)
    }
}

#[cold]
pub(crate) fn out_of_range(quantity: Quantity, value: impl Debug, allowed: impl Display) -> Error {
    Error::OutOfRange { quantity, value: format!("{value:?}"), allowed: allowed.to_string() }
}

/// Collects a batch from a user's iterator, which may be far too long, or endless.
#[inline]
pub(crate) fn collect_batch<T>(
    limits: Limits,
    mut entries: impl Iterator<Item = T>,
) -> Result<Vec<T>> {
    let batch: Vec<T> = entries.by_ref().take(BATCH_LENGTH.max(limits)).collect();
    if batch.len() == BATCH_LENGTH.max(limits) && entries.next().is_some() {
        let at_least = entries.size_hint().0.saturating_add(batch.len() + 1);
        BATCH_LENGTH.check(limits, at_least)?;
    }
    Ok(batch)
}

/// Checks that `text` has the form that SQS gives names of this kind, under either [`Limits`].
#[inline]
pub(crate) fn check_name(kind: NameKind, text: &str) -> Result<()> {
    let valid = match kind {
        NameKind::Queue => text.len() <= 80 && is_word(text),
        NameKind::FifoQueue => text.len() <= 80 && text.strip_suffix(".fifo").is_some_and(is_word),
        NameKind::Topic => text.len() <= 256 && is_word(text.strip_suffix(".fifo").unwrap_or(text)),
        NameKind::Group | NameKind::DedupId | NameKind::AttemptId => {
            (1..=128).contains(&text.len()) && all_bytes(text, |byte| byte.is_ascii_graphic())
        }
        NameKind::UniqueKey => (1..=128).contains(&text.len()),
        NameKind::TraceHeader => is_trace_header(text),
        NameKind::Account => text.len() == 12 && text.bytes().all(|byte| byte.is_ascii_digit()),
        NameKind::Region => is_label(text),
        NameKind::Host => text.split('.').all(is_word),
        NameKind::Service => text.contains('.') && text.split('.').all(is_label),
        NameKind::Role => text.split('/').all(|name| {
            let is_letter = |byte: u8| byte.is_ascii_alphanumeric() || b"+=,.@_-".contains(&byte);
            (1..=64).contains(&name.len()) && name.bytes().all(is_letter)
        }),
        NameKind::Arn => text.starts_with("arn:") && text.split(':').nth(5).is_some(),
    };
    if valid { Ok(()) } else { Err(Error::InvalidName { kind, value: excerpt(text) }) }
}

/// Whether `text` is one part of a host name.
fn is_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

fn is_trace_header(text: &str) -> bool {
    let is_hex = |digits: &str, count| {
        digits.len() == count && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
    };
    let is_root = |field: &str| {
        let root = field.trim().strip_prefix("Root=1-").and_then(|root| root.split_once('-'));
        root.is_some_and(|(time, random)| is_hex(time, 8) && is_hex(random, 24))
    };
    text.len() <= 1024
        && text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && text.split(';').any(is_root)
}
