//! A worker's job counters.

use super::telemetry::Telemetry;
use crate::error::Error;
use crate::util::notify::Notify;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// What a worker has done since it started, and what it is doing.
///
/// Each delivery is eventually counted in exactly one of the first seven totals.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Report {
    /// Jobs that succeeded, and were deleted.
    pub succeeded: u64,
    /// Jobs that failed, and were left for another try.
    pub retried: u64,
    /// Jobs that failed permanently or on their last try, and went to the dead-letter queue.
    pub dead_lettered: u64,
    /// Jobs that failed permanently, and stay in the queue because it has no dead-letter queue.
    pub kept: u64,
    /// Messages released without being tried, or because a shutdown interrupted their job.
    pub released: u64,
    /// Jobs that returned [`Failure::postpone`](crate::Failure::postpone), and will run again.
    pub postponed: u64,
    /// Messages that the worker no longer held when it tried to settle them, or that the queue
    /// refused to settle.
    pub lost: u64,
    /// Calls of the handler that panicked.
    pub panicked: u64,
    /// Calls of the handler that passed the time limit, whether or not they have returned.
    pub timed_out: u64,
    /// Calls on the queue that failed, those that were then retried included.
    pub queue_errors: u64,
    /// Messages that the worker holds now. After a shutdown, those whose handlers outlasted the
    /// grace period.
    pub running: usize,
    /// How many calls of the handler can run at once now, besides those past the time limit.
    pub concurrency: usize,
    /// The reason of the latest job that failed.
    pub last_failure: Option<String>,
    /// The text of the latest of the `queue_errors`.
    pub last_queue_error: Option<String>,
}

/// How a delivery ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Disposition {
    Succeeded,
    Retried,
    DeadLettered,
    Kept,
    Released,
    Postponed,
    Lost,
}

/// Collects the report and the telemetry from all parts of a worker. Each of its queues has a
/// reporter, and they share everything but the telemetry.
pub(crate) struct Reporter {
    pub(super) report: Arc<Mutex<Report>>,
    pub(super) telemetry: Telemetry,
    /// Notified of any change that the supervisor, or a caller waiting for the worker, must check.
    pub(crate) notify: Arc<Notify>,
}

impl Reporter {
    pub(super) fn new(queue: &str, report: Arc<Mutex<Report>>, notify: Arc<Notify>) -> Self {
        Self { report, telemetry: Telemetry::new(queue), notify }
    }

    pub(crate) fn record(&self, disposition: Disposition) {
        self.telemetry.settled(disposition as usize, 1);
        let mut report = self.report.lock();
        *match disposition {
            Disposition::Succeeded => &mut report.succeeded,
            Disposition::Retried => &mut report.retried,
            Disposition::DeadLettered => &mut report.dead_lettered,
            Disposition::Kept => &mut report.kept,
            Disposition::Released => &mut report.released,
            Disposition::Postponed => &mut report.postponed,
            Disposition::Lost => &mut report.lost,
        } += 1;
    }

    #[cold]
    pub(crate) fn record_error(&self, error: &Error) {
        self.telemetry.queue_failed(error);
        let mut report = self.report.lock();
        report.queue_errors += 1;
        report.last_queue_error = Some(error.to_string());
    }
}
