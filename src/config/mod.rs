//! A queue's settings.

pub(crate) mod limits;
mod receive;
mod validation;

pub use limits::Limits;
pub use receive::ReceiveOptions;
pub(crate) use receive::{GroupLimit, ReceiveRequest};

use crate::error::{Error, NameKind, Quantity, Result};
use limits::{check_name, out_of_range};
use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Standard,
    Fifo,
}

impl Kind {
    /// The kind of a queue or a topic that has this name.
    pub(crate) fn of_name(name: &str) -> Self {
        if name.ends_with(".fifo") { Self::Fifo } else { Self::Standard }
    }

    pub(crate) fn check_queue_name(self, name: &str) -> Result<()> {
        check_name(if self == Self::Fifo { NameKind::FifoQueue } else { NameKind::Queue }, name)
    }
}

/// How a FIFO queue recognises a repeated send.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Dedup {
    /// By [`Message::dedup_id`](crate::Message::dedup_id), which every message must have.
    #[default]
    ById,
    /// By the SHA-256 of the body, unless the message has an id of its own.
    ByContent,
    /// Not at all: every send is stored. SQS has no such mode.
    Off,
}

/// Which earlier sends a FIFO queue compares a message with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum DedupScope {
    /// Those to any group.
    #[default]
    Queue,
    /// Those to the same group.
    Group,
}

/// A queue's settings: read them with [`config`], and change them with [`configure`].
///
/// The methods of [`QueueBuilder`] say more about each. When deserializing, a missing field takes
/// its default. Only `dedup` is required, because its default depends on the kind of queue: it is
/// `"Off"` for a standard queue and `"ById"` for a FIFO queue.
///
/// [`config`]: crate::AnyQueue::config
/// [`configure`]: crate::AnyQueue::configure
/// [`QueueBuilder`]: crate::QueueBuilder
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Config {
    /// How long a receive hides a message. A change leaves messages in flight as they are.
    #[serde(default = "default::visibility_timeout")]
    pub visibility_timeout: Duration,
    /// How long a new message is hidden. On a FIFO queue, a change also applies to the stored
    /// messages that have never been received.
    #[serde(default)]
    pub delay: Duration,
    /// How long a message is kept. [`Duration::MAX`], the default, keeps it until it is deleted.
    /// A change applies to the stored messages too, and is refused if a delayed one would expire
    /// before it is due.
    #[serde(default = "default::retention")]
    pub retention: Duration,
    /// How long `receive_batch` waits, unless its options override this.
    #[serde(default)]
    pub default_wait: Duration,
    /// The largest message, in bytes, attributes included.
    #[serde(default = "default::max_message_size")]
    pub max_message_size: usize,
    /// How many times a message is delivered before it is dead-lettered. It is `Some` exactly
    /// when the queue has a dead-letter queue, and setting it to `None` detaches that.
    pub max_receives: Option<u32>,
    /// The most messages that the queue holds. Lowering it evicts nothing.
    pub capacity: Option<usize>,
    /// The most bytes of messages that the queue holds. Lowering it evicts nothing.
    pub capacity_bytes: Option<usize>,
    /// The ranges that the queue enforces.
    #[serde(default)]
    pub limits: Limits,
    /// How many separately locked parts the queue has. It cannot change.
    #[serde(default = "default::shards")]
    pub shards: usize,
    /// How repeated sends are recognised. FIFO only.
    pub dedup: Dedup,
    /// Which sends are compared. FIFO only.
    #[serde(default)]
    pub dedup_scope: DedupScope,
    /// How long a send is remembered. FIFO only.
    #[serde(default = "default::dedup_window")]
    pub dedup_window: Duration,
}

/// The defaults that differ from those of the fields' types.
mod default {
    use std::time::Duration;

    pub(super) fn visibility_timeout() -> Duration {
        Duration::from_secs(30)
    }

    pub(super) fn retention() -> Duration {
        Duration::MAX
    }

    pub(super) fn max_message_size() -> usize {
        256 * 1024
    }

    pub(super) fn shards() -> usize {
        1
    }

    pub(super) fn dedup_window() -> Duration {
        super::limits::DEFAULT_DEDUP_WINDOW
    }
}

impl Config {
    pub(crate) fn defaults(kind: Kind, limits: Limits) -> Self {
        Self {
            visibility_timeout: default::visibility_timeout(),
            delay: Duration::ZERO,
            retention: default::retention(),
            default_wait: Duration::ZERO,
            max_message_size: default::max_message_size(),
            max_receives: None,
            capacity: None,
            capacity_bytes: None,
            limits,
            shards: default::shards(),
            dedup: match kind {
                Kind::Standard => Dedup::Off,
                Kind::Fifo => Dedup::ById,
            },
            dedup_scope: DedupScope::Queue,
            dedup_window: default::dedup_window(),
        }
    }

    /// Whether the queue has a capacity of either kind.
    #[inline(always)]
    pub(crate) fn is_bounded(&self) -> bool {
        self.capacity.is_some() | self.capacity_bytes.is_some()
    }

    /// Whether messages ever expire.
    pub(crate) fn has_retention(&self) -> bool {
        self.retention != Duration::MAX
    }

    pub(crate) fn check(&self, queue: &str, kind: Kind) -> Result<()> {
        limits::VISIBILITY_TIMEOUT.check(self.limits, self.visibility_timeout)?;
        if self.has_retention() {
            limits::RETENTION.check(self.limits, self.retention)?;
        }
        self.check_delay(self.delay)?;
        limits::WAIT.check(self.limits, self.default_wait)?;
        limits::MAX_MESSAGE_SIZE.check(self.limits, self.max_message_size)?;
        limits::MAX_RECEIVES.check(self.limits, self.max_receives.unwrap_or(1) as usize)?;
        limits::CAPACITY.check(self.limits, self.capacity.unwrap_or(1))?;
        limits::CAPACITY_BYTES.check(self.limits, self.capacity_bytes.unwrap_or(1))?;
        limits::SHARDS.check(self.limits, self.shards)?;
        limits::DEDUP_WINDOW.check(self.limits, self.dedup_window)?;

        let dedup = |config: &Config| (config.dedup, config.dedup_scope, config.dedup_window);
        if kind == Kind::Standard && dedup(self) != dedup(&Config::defaults(kind, self.limits)) {
            let problem = "a standard queue does not deduplicate; use a FIFO queue";
            return Err(invalid_config(queue, problem));
        }
        if self.shards > 1 && self.dedup != Dedup::Off && self.dedup_scope == DedupScope::Queue {
            let problem = format!(
                "{} shards cannot deduplicate across groups; use 1 shard, `DedupScope::Group` or \
                 `Dedup::Off`",
                self.shards
            );
            return Err(invalid_config(queue, problem));
        }
        Ok(())
    }

    /// Like [`check`](Self::check), but a delay that already outlasts the retention may stay.
    pub(crate) fn check_change(&self, old: &Config, queue: &str, kind: Kind) -> Result<()> {
        if (self.delay, self.retention) == (old.delay, old.retention) {
            self.check_as_sqs(queue, kind)
        } else {
            self.check(queue, kind)
        }
    }

    /// Like [`check`](Self::check), but the delay may outlast the retention, as SQS allows.
    pub(crate) fn check_as_sqs(&self, queue: &str, kind: Kind) -> Result<()> {
        limits::DELAY.check(self.limits, self.delay)?;
        Self { delay: Duration::ZERO, ..self.clone() }.check(queue, kind)
    }

    pub(crate) fn check_delay(&self, delay: Duration) -> Result<()> {
        limits::DELAY.check(self.limits, delay)?;
        if delay >= self.retention && self.has_retention() {
            let allowed = format!(
                "shorter than the retention of {:?}, or messages would expire unseen",
                self.retention
            );
            return Err(out_of_range(Quantity::Delay, delay, allowed));
        }
        Ok(())
    }
}

pub(crate) fn invalid_config(queue: &str, problem: impl Into<String>) -> Error {
    Error::InvalidConfig { queue: queue.into(), problem: problem.into() }
}
