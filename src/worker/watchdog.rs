//! A thread that sends an async worker's heartbeats while its runtime is blocked.
//!
//! The supervisor itself remains a task, because only a task can follow tokio's paused time.

use super::pool::{Pool, Stage};
use super::supervisor::check_slot;
use crate::clock::{Clock, Span, Time};
use crate::error::Result;
use crate::util::runtime::Executor;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Starts the thread. It sleeps while the worker is idle, and ends when the worker has finished.
pub(super) fn spawn(pool: &Arc<Pool>) -> Result<()> {
    // Weak, so that the thread does not keep a finished worker's queue open.
    let (reporter, pool) = (pool.context.reporter.clone(), Arc::downgrade(pool));
    Executor::Threads.spawn("inqueue-watchdog", async move {
        let live = || pool.upgrade().filter(|pool| !pool.context.has_reached(Stage::Finished));
        let next_pause = || live().map_or(Some(None), |pool| pause(&pool).map(Some));
        let clock = Clock::system();
        while let Some(pause) = reporter.notify.wait_for(next_pause).await {
            let finished = reporter.notify.wait_until(|| live().is_none());
            Executor::Threads.timeout_at(&clock, clock.time().plus(pause), finished).await;
            if let Some(pool) = live() {
                check_if_late(&pool);
            }
        }
    })
}

/// Returns how long to wait before checking on the supervisor, or `None` if it has nothing
/// scheduled.
fn pause(pool: &Pool) -> Option<Span> {
    let intervals = pool.context.queues.iter().filter_map(|queue| queue.heartbeat_interval.get());
    let interval = intervals.min_by_key(|interval| interval.0)?;
    (pool.context.next_check.load(Relaxed) != Time::NEVER.0).then_some(Span(interval.0 / 2))
}

/// Checks the slots on the supervisor's behalf if it is late.
fn check_if_late(pool: &Pool) {
    let now = pool.context.clock.time();
    if pool.context.next_check.load(Relaxed) <= now.0 {
        for slot in pool.slots() {
            check_slot(&slot, now);
        }
    }
}
