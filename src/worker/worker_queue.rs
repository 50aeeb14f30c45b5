//! The state that a worker keeps for each of its queues.

use super::backend::Backend;
use super::group_locks::GroupLocks;
use super::report::Reporter;
use crate::clock::Span;
use crate::engine::Isolation;
use crate::payload::Payloads;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub(super) struct WorkerQueue {
    pub(super) backend: Arc<dyn Backend>,
    pub(super) reporter: Arc<Reporter>,
    /// Where to read payloads that this process did not write.
    pub(super) payloads: Option<Payloads>,
    /// Present for a FIFO queue, if more than one job can run at once.
    pub(super) group_locks: Option<GroupLocks>,
    /// Present for a durable queue.
    pub(super) isolation: Option<Arc<Isolation>>,
    /// Computed at the first job, because a remote queue's visibility timeout is not known earlier.
    pub(super) heartbeat_interval: OnceLock<Span>,
}

impl WorkerQueue {
    /// A third of the visibility timeout, so that one heartbeat can be missed.
    #[inline]
    pub(super) fn heartbeat_interval(&self) -> Span {
        let third = || (self.backend.visibility_timeout() / 3).max(Duration::from_millis(1)).into();
        *self.heartbeat_interval.get_or_init(third)
    }
}
