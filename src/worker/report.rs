//! The account that a worker keeps of its jobs.

use super::telemetry::Telemetry;
use crate::error::Error;
use crate::util::notify::Notify;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// What a worker has done since it started, and what it is doing.
///
/// Each delivery ends in one of the first six totals.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// Jobs that succeeded, and were deleted.
    pub succeeded: u64,
    /// Jobs that failed, and were left for another try.
    pub retried: u64,
    /// Jobs that failed permanently or on their last try, and went to the dead-letter queue.
    pub dead_lettered: u64,
    /// Jobs that failed permanently, and stay in the queue for want of a dead-letter queue.
    pub kept: u64,
    /// Messages handed back untried, or because a shutdown cut their job short.
    pub released: u64,
    /// Messages that were no longer the worker's when it came to settle them, or that the
    /// queue would not settle.
    pub lost: u64,
    /// Calls of the handler that panicked.
    pub panicked: u64,
    /// Calls of the handler that passed the time limit, whether or not they have returned.
    pub timed_out: u64,
    /// Calls on the queue that failed, those that were then retried included.
    pub queue_errors: u64,
    /// Messages in hand now. After a shutdown, those whose handlers outlasted the grace.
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
    Lost,
}

/// Where a worker's parts write down what happened.
pub(crate) struct Reporter {
    pub(super) report: Mutex<Report>,
    pub(super) telemetry: Telemetry,
    /// Rung for whatever the keeper, or a caller that waits for the worker, should look at.
    pub(crate) notify: Notify,
}

impl Reporter {
    pub(super) fn new(queue: &str) -> Self {
        Self {
            report: Mutex::default(),
            telemetry: Telemetry::new(queue),
            notify: Notify::default(),
        }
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
