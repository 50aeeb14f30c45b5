//! The supervisor, which does a worker's timed work: heartbeats, time limits and autoscaling.
//!
//! It sleeps with no deadline while the worker is idle.

use super::backend::Backend;
use super::pool::{Pool, PoolMember, Stage, WorkerSlot};
use crate::clock::{Span, Time};
use crate::error::Result;
use crate::util::runtime::Executor;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Starts the consumer for a new slot.
pub(super) type Starter = Box<dyn Fn(PoolMember) -> Result<()> + Send + Sync>;

pub(super) struct Supervisor {
    /// Holds the handler, so it is dropped before `finish`.
    start: Starter,
    scaler: Scaler,
    size: usize,
    pool: Arc<Pool>,
    _finish: FinishGuard,
}

/// Marks the worker as finished when dropped, even if a runtime drops the supervisor's task.
struct FinishGuard(Arc<Pool>);

impl Drop for FinishGuard {
    fn drop(&mut self) {
        self.0.set_stage(Stage::Finished);
    }
}

impl Supervisor {
    /// Creates the supervisor, and starts the worker's minimum number of slots.
    pub(super) fn new(pool: Arc<Pool>, scaler: Scaler, start: Starter) -> Result<Self> {
        let size = scaler.min;
        let supervisor = Self { start, scaler, size, _finish: FinishGuard(pool.clone()), pool };
        supervisor.resize_pool()?;
        Ok(supervisor)
    }

    pub(super) async fn run(mut self) {
        let (pool, context) = (self.pool.clone(), self.pool.context.clone());
        let is_over = || pool.is_empty() && context.is_settled();
        while !is_over() {
            let now = context.clock.time();
            if context.next_check.load(Relaxed) <= now.0 {
                // A job that starts after this point is either seen below or schedules its own
                // check.
                context.next_check.store(Time::NEVER.0, Relaxed);
                context.next_check.fetch_min(self.run_checks(now).0, Relaxed);
                // The watchdog may have seen no scheduled check, and gone to sleep.
                context.reporter.notify.notify_all();
            }
            let next = context.next_check.load(Relaxed);
            let woken = context
                .reporter
                .notify
                .wait_until(|| context.next_check.load(Relaxed) < next || is_over());
            context.executor.timeout_at(&context.clock, Time(next), woken).await;
        }
    }

    /// Runs the checks that are due, and returns the time of the next one.
    fn run_checks(&mut self, now: Time) -> Time {
        let due: Vec<_> =
            self.pool.slots().iter().filter_map(|slot| check_slot(slot, now)).collect();
        let context = &self.pool.context;
        if context.policy.time_limit.is_some() && !context.has_reached(Stage::Stopping) {
            self.pool.count_replaced();
            self.resize_pool().unwrap_or_else(|error| context.reporter.record_error(&error));
        }
        let sample = self.scale(now, due.len());
        due.into_iter().fold(sample, Time::min)
    }

    fn scale(&mut self, now: Time, busy: usize) -> Time {
        let context = &self.pool.context;
        if context.has_reached(Stage::Stopping) {
            context.next_sample.store(Time::NEVER.0, Relaxed);
        } else if context.next_sample.load(Relaxed) <= now.0 {
            context.next_sample.store(now.plus(SAMPLE_INTERVAL).0, Relaxed);
            let backlog = context.backends().map(Backend::backlog).sum();
            self.size = self.scaler.resize(now, self.size, backlog, busy);
            // If this fails, the existing slots keep running and the next sample tries again.
            self.resize_pool().unwrap_or_else(|error| context.reporter.record_error(&error));
        }
        let is_idle = busy == 0 && self.size == self.scaler.min;
        if is_idle { Time::NEVER } else { Time(context.next_sample.load(Relaxed)) }
    }

    fn resize_pool(&self) -> Result<()> {
        self.pool.resize(self.size).into_iter().try_for_each(&self.start)
    }
}

/// Sends a slot's heartbeat and enforces its time limit. If the slot is busy, returns when it next
/// needs checking.
pub(super) fn check_slot(slot: &WorkerSlot, now: Time) -> Option<Time> {
    let context = &slot.context;
    let mut held = slot.held.lock();
    if held.receipts.is_empty() {
        return None;
    }
    let queue = slot.queue();
    let interval = queue.heartbeat_interval();
    let late = held.deadline.is_some_and(|deadline| deadline <= now);
    if late {
        slot.count_timeout(&mut held);
        held.replaced = matches!(context.executor, Executor::Threads);
    }
    let is_grace_expired = context.has_reached(Stage::GraceExpired);
    // A thread that may never return must not keep the broker's other jobs waiting.
    let is_stuck = (late || is_grace_expired) && matches!(context.executor, Executor::Threads);
    // Without a time limit, the same applies to any job that has been running for a long time.
    let permit_check = match (&held.permit, context.policy.time_limit) {
        (Some((permit, granted_at)), None) => permit.age(*granted_at, now),
        _ => Some(Time::NEVER),
    };
    let _permit = held.permit.take_if(|_| is_stuck || permit_check.is_none());
    // Heartbeats that are nearly due are sent now too, so that they can be batched.
    let heartbeat_due = held.last_checked.plus(Span(interval.0 / 2)) <= now;
    if heartbeat_due {
        held.last_checked = now;
        // A thread cannot be stopped, so a late job's message is left to be redelivered. A FIFO
        // job's is not, because its group would then run twice at once. Nor is a batch's, because
        // its healthy messages would use up their tries along with the bad one.
        let abandoned =
            (is_grace_expired || (late && held.receipts.len() == 1)) && !queue.backend.is_fifo();
        // Messages still waiting for the handler always get heartbeats. Otherwise they could use up
        // their tries without being run.
        let wanted = context.policy.heartbeat || !slot.in_handler.load(Relaxed);
        let timeout = queue.backend.visibility_timeout();
        let hidden = timeout.saturating_sub(now.since(held.hidden));
        if let Some(extension) = slot.hold_time(&held, now).extension(timeout, hidden)
            && wanted
            && !abandoned
        {
            held.receipts.iter().for_each(|&receipt| queue.backend.extend(receipt, extension));
            held.hidden = now;
        }
    }
    let deadline = held.deadline.filter(|_| !late).unwrap_or(Time::NEVER);
    let next =
        held.last_checked.plus(interval).min(deadline).min(permit_check.unwrap_or(Time::NEVER));
    drop(held);
    if heartbeat_due || late {
        slot.notify.notify_all();
    }
    Some(next)
}

/// How often a busy worker samples the backlog.
pub(super) const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);

/// The autoscaling policy. The pool grows at once. It shrinks only after the load has been lower
/// for a whole `cooldown`, and then only to the peak size needed in that time, so that a bursty
/// load does not make it flap.
#[derive(Clone, Debug)]
pub(super) struct Scaler {
    pub(super) min: usize,
    pub(super) max: usize,
    pub(super) backlog_per_slot: usize,
    pub(super) cooldown: Duration,
    low_load: Option<LowLoad>,
}

#[derive(Clone, Copy, Debug)]
struct LowLoad {
    since: Time,
    peak: usize,
}

impl Default for Scaler {
    fn default() -> Self {
        let cooldown = Duration::from_secs(30);
        Self { min: 1, max: 1, backlog_per_slot: 1, cooldown, low_load: None }
    }
}

impl Scaler {
    pub(super) fn is_fixed(&self) -> bool {
        self.min == self.max
    }

    /// Returns the new pool size, given the current `size`, `backlog` waiting messages and `busy`
    /// slots.
    pub(super) fn resize(&mut self, now: Time, size: usize, backlog: usize, busy: usize) -> usize {
        let wanted = backlog.saturating_add(busy).div_ceil(self.backlog_per_slot);
        // Running jobs never make the pool grow, but they do stop it from shrinking.
        let wanted = wanted.max(busy.min(size)).clamp(self.min, self.max);
        if wanted >= size {
            self.low_load = None;
            return wanted;
        }
        let low_load = self.low_load.get_or_insert(LowLoad { since: now, peak: wanted });
        low_load.peak = low_load.peak.max(wanted);
        self.low_load
            .take_if(|low_load| now.since(low_load.since) >= self.cooldown)
            .map_or(size, |l| l.peak)
    }
}
