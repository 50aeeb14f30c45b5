//! Logs a `tracing` warning when a queue's messages expire.
//!
//! Messages often expire one at a time, so the warnings are rate-limited. The first expiry in each
//! minute is logged immediately, followed by another warning each time that minute's count doubles.
//! Any remainder is included in the next warning, or logged when the queue is dropped.

use crate::clock::Time;
use parking_lot::Mutex;
use std::mem;
use std::time::Duration;

const PERIOD: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct ExpiryLog(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    period_end: Time,
    /// Expiries that have been logged in this period.
    logged: usize,
    pending: usize,
}

impl ExpiryLog {
    pub(crate) fn add(&self, queue: &str, count: usize, now: Time) {
        let mut counts = self.0.lock();
        if now >= counts.period_end {
            (counts.period_end, counts.logged) = (now.plus(PERIOD), 0);
        }
        counts.pending += count;
        if counts.pending >= counts.logged {
            let count = mem::take(&mut counts.pending);
            counts.logged += count;
            drop(counts);
            warn(queue, count);
        }
    }

    pub(super) fn flush(&mut self, queue: &str) {
        match mem::take(&mut self.0.get_mut().pending) {
            0 => {}
            count => warn(queue, count),
        }
    }
}

fn warn(queue: &str, count: usize) {
    tracing::warn!(target: "inqueue", queue, count, "messages expired at the end of their retention");
}
