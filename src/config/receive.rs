//! The options of a receive.

use super::limits::{self, Limits};
use crate::error::Result;
use std::time::Duration;

/// The options for [`receive_batch`](crate::AnyQueue::receive_batch): how many messages to receive,
/// how long to wait, and how long to hide them.
///
/// A plain number converts into options that take up to that many.
///
/// ```
/// use inqueue::ReceiveOptions;
/// use std::time::Duration;
///
/// # let jobs = inqueue::Queue::new("jobs")?;
/// # jobs.send("resize cat.png")?;
/// let batch = jobs.receive_batch(ReceiveOptions::max(10).wait(Duration::from_secs(20)))?;
/// assert_eq!(batch.len(), 1);
/// # inqueue::Result::<()>::Ok(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct ReceiveOptions {
    pub(crate) max: usize,
    pub(crate) wait: Option<Duration>,
    visibility_timeout: Option<Duration>,
    attempt_id: Option<Box<str>>,
}

/// What each attempt of a receive asks for.
#[derive(Clone, Copy)]
pub(crate) struct ReceiveRequest<'a> {
    pub(crate) max: usize,
    pub(crate) visibility_timeout: Option<Duration>,
    pub(crate) attempt_id: Option<&'a str>,
    /// Whether the receiver is a worker, which can run a message alone after a crash.
    pub(crate) can_isolate: bool,
    /// Whether a durable queue delivers only messages that it need not read from disk.
    pub(crate) cached_only: bool,
    pub(crate) group_limit: Option<&'a dyn GroupLimit>,
}

/// A receiver's limit on how many messages of each tenant it takes from a standard queue. It is
/// called under a shard's lock.
pub(crate) trait GroupLimit: Send + Sync {
    fn has_room(&self, group: &str) -> bool;

    /// Counts a message that is about to be delivered. Returns `false` if its group has no room.
    fn try_acquire(&self, group: &str) -> bool;

    /// Returns an owned handle to the same limit, with which another thread can check for room.
    #[cfg(feature = "tokio")]
    fn share(&self) -> Box<dyn GroupLimit>;
}

impl ReceiveRequest<'_> {
    pub(crate) const ONE: Self = Self {
        max: 1,
        visibility_timeout: None,
        attempt_id: None,
        can_isolate: false,
        cached_only: false,
        group_limit: None,
    };
}

impl ReceiveOptions {
    /// Takes up to `max` messages: 1 to 10 under [`Limits::Sqs`].
    #[inline]
    pub fn max(max: usize) -> Self {
        Self { max, wait: None, visibility_timeout: None, attempt_id: None }
    }

    /// Waits this long for a first message, in place of the queue's `default_wait`.
    #[inline]
    pub fn wait(mut self, wait: Duration) -> Self {
        self.wait = Some(wait);
        self
    }

    /// Hides the messages for this long, in place of the queue's `visibility_timeout`.
    pub fn visibility_timeout(mut self, timeout: Duration) -> Self {
        self.visibility_timeout = Some(timeout);
        self
    }

    /// Makes a receive from a FIFO queue repeatable for 5 minutes. A standard queue ignores it.
    ///
    /// A receive with the same id returns the same messages and receipts, and restarts their
    /// timeouts, as long as all are still hidden and none has been settled or extended.
    pub fn attempt_id(mut self, id: impl AsRef<str>) -> Self {
        self.attempt_id = Some(id.as_ref().into());
        self
    }

    /// Returns the options for a follow-up receive within the same call, which does not wait.
    #[cfg(feature = "sqs")]
    pub(crate) fn follow_up(&self) -> Self {
        Self { wait: Some(Duration::ZERO), attempt_id: None, ..*self }
    }

    #[inline(always)]
    pub(crate) fn request(&self) -> ReceiveRequest<'_> {
        let Self { max, visibility_timeout, .. } = *self;
        ReceiveRequest {
            max,
            visibility_timeout,
            attempt_id: self.attempt_id.as_deref(),
            can_isolate: false,
            cached_only: false,
            group_limit: None,
        }
    }

    #[inline(always)]
    pub(crate) fn check(&self, limits: Limits) -> Result<()> {
        limits::BATCH_LENGTH.check(limits, self.max)?;
        if let Some(wait) = self.wait {
            limits::WAIT.check(limits, wait)?;
        }
        if let Some(timeout) = self.visibility_timeout {
            limits::VISIBILITY_TIMEOUT.check(limits, timeout)?;
        }
        Ok(())
    }
}

impl From<usize> for ReceiveOptions {
    fn from(max: usize) -> Self {
        Self::max(max)
    }
}

impl From<&ReceiveOptions> for ReceiveOptions {
    fn from(options: &ReceiveOptions) -> Self {
        options.clone()
    }
}
