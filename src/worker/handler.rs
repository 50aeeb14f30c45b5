//! Calling a handler: splitting batches, and turning results, panics and timeouts into outcomes.

use super::job::{Failure, Job};
use super::policy::{FailedGroups, is_last_try};
use super::pool::{Interruption, Stage, WorkerSlot};
use super::report::Disposition;
use crate::transaction::Transaction;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

/// How messages are grouped for a handler.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Batching {
    pub(crate) size: usize,
    /// How long a batch that has begun waits to fill.
    pub(crate) window: Duration,
    /// How many of these jobs go into the next call, given the queue's `max_receives`.
    pub(crate) split: fn(&[Job], Option<u32>) -> usize,
}

impl Default for Batching {
    fn default() -> Self {
        Self { size: 1, window: Duration::ZERO, split: isolate_last_tries }
    }
}

/// Splits a batch so that a message that has failed before has its last try by itself. When a whole
/// batch fails there is no telling which message caused it, and this keeps a poison message from
/// taking the others to the dead-letter queue.
fn isolate_last_tries(jobs: &[Job], max_receives: Option<u32>) -> usize {
    let alone = |job: &Job| job.receive_count() > 1 && is_last_try(&job.view, max_receives);
    jobs.iter().position(alone).unwrap_or(jobs.len()).max(1)
}

/// The common form of blocking, async, single-job and batch handlers.
pub(crate) trait Handler: FnMut(&mut [Job]) -> <Self as Handler>::Call {
    type Call: Future<Output: HandlerResult>;
}

impl<H: FnMut(&mut [Job]) -> F, F: Future<Output: HandlerResult>> Handler for H {
    type Call = F;
}

/// Calls the handler on a batch, divided into parts by its `split` function. A job that has an
/// entry in `failures` forms a part by itself, and fails without a call.
///
/// If a part fails as a whole and its jobs would get no other try, each is called again by itself.
pub(super) async fn call_in_parts(
    slot: &WorkerSlot,
    handler: &mut impl Handler,
    batching: Batching,
    jobs: &mut [Job],
    failures: &[Option<Failure>],
    outcomes: &mut Vec<Outcome>,
) {
    let context = &slot.context;
    let max_receives = slot.queue().backend.max_receives();
    let mut failed_groups = FailedGroups::default();
    // Without a backoff the worker follows Lambda, where only the queue dead-letters.
    let is_final = |(job, outcome): (&Job, &Outcome)| {
        context.policy.backoff.is_some()
            && matches!(outcome, Outcome::Failed(failure)
                if failure.is_permanent()
                    || (!failure.is_postponed() && is_last_try(&job.view, max_receives)))
    };
    let mut singly_until = 0;
    while let rest @ [_, ..] = &mut jobs[outcomes.len()..] {
        if failed_groups.contains(&rest[0].view) || context.has_reached(Stage::Stopping) {
            outcomes.push(Outcome::Untried);
            continue;
        }
        let start = outcomes.len();
        let length = if start < singly_until { 1 } else { (batching.split)(rest, max_receives) };
        let length =
            rest[..length].iter().take_while(|job| !failed_groups.contains(&job.view)).count();
        let failure = |offset: usize| failures.get(start + offset)?.as_ref();
        if let Some(failure) = failure(0) {
            outcomes.push(Outcome::Failed(failure.clone()));
        } else {
            let length = (1..length).find(|&offset| failure(offset).is_some()).unwrap_or(length);
            let failed_as_whole = call(slot, handler, &mut rest[..length], outcomes).await;
            if failed_as_whole && length > 1 && rest.iter().zip(&outcomes[start..]).any(is_final) {
                outcomes.truncate(start);
                singly_until = start + length;
                continue;
            }
        }
        if slot.queue().backend.is_fifo() {
            for (job, outcome) in rest.iter().zip(&mut outcomes[start..]) {
                if context.policy.keeps_order && failed_groups.contains(&job.view) {
                    *outcome = Outcome::Untried;
                }
                failed_groups.record(&job.view, outcome);
            }
        }
    }
}

/// Calls the handler once, and adds an outcome for each of `jobs`. An async handler is dropped at
/// its time limit, or when the grace period ends. Returns whether the batch failed as a whole.
pub(super) async fn call(
    slot: &WorkerSlot,
    handler: &mut impl Handler,
    jobs: &mut [Job],
    outcomes: &mut Vec<Outcome>,
) -> bool {
    let context = &*slot.context;
    if let Some(limit) = context.policy.time_limit {
        let deadline = context.clock.time().plus(limit);
        slot.held.lock().deadline = Some(deadline);
        context.schedule_check(deadline);
    }
    let first_outcome = outcomes.len();
    slot.in_handler.store(true, Relaxed);
    let telemetry = slot.queue().reporter.telemetry.call(jobs);
    #[cfg(feature = "tracing")]
    telemetry.prepare_span(context.span_hook.as_ref(), jobs);
    let finished = {
        let mut running = pin!(None);
        let mut cancelled = None;
        let finished = poll_fn(|cx| {
            let step = AssertUnwindSafe(|| {
                if running.is_none() {
                    running.set(Some(handler(jobs)));
                }
                let result = running.as_mut().as_pin_mut().map_or(Poll::Pending, |f| f.poll(cx));
                result.map(|result| {
                    let failed_as_whole = result.fails_whole_batch();
                    result.push_outcomes(jobs.len(), outcomes);
                    failed_as_whole
                })
            });
            match telemetry.within(|| catch_unwind(step)) {
                Ok(Poll::Ready(failed_as_whole)) => Poll::Ready(Some(Ok(failed_as_whole))),
                Err(panic) => Poll::Ready(Some(Err(Failure::from_panic(&*panic)))),
                // Cancellation is set up only now, because many calls complete on their first poll.
                Ok(Poll::Pending) => {
                    let cancelled = cancelled.get_or_insert_with(|| Box::pin(slot.cancelled()));
                    cancelled.as_mut().poll(cx).map(|()| None)
                }
            }
        })
        .await;
        // Dropping an unfinished handler runs its destructors, which may also panic.
        finished.or_else(|| {
            let panic = catch_unwind(AssertUnwindSafe(|| running.set(None))).err()?;
            Some(Err(Failure::from_panic(&*panic)))
        })
    };
    slot.in_handler.store(false, Relaxed);
    if slot.follow_ups.any() {
        slot.follow_ups.attach(jobs, &mut outcomes[first_outcome..]);
    }
    let late = context.policy.time_limit.is_some() && {
        let mut held = slot.held.lock();
        let late = slot.is_late(&held);
        if late {
            slot.count_timeout(&mut held);
        }
        (held.deadline, held.timed_out) = (None, false);
        late
    };
    let outcome = match finished {
        Some(Ok(failed_as_whole)) => return failed_as_whole,
        Some(Err(panic)) => {
            context.reporter.report.lock().panicked += 1;
            Outcome::Failed(panic)
        }
        None if late => Outcome::Failed(Interruption::TimedOut.into()),
        None => Outcome::Untried,
    };
    let failed_as_whole = matches!(outcome, Outcome::Failed(_));
    outcome.push_outcomes(jobs.len(), outcomes);
    failed_as_whole
}

#[derive(Clone)]
pub(crate) enum Outcome {
    Done,
    Failed(Failure),
    Untried,
    /// The job must run in isolation, which is not possible for this long.
    AwaitsIsolation(Duration),
    /// The job succeeded, and must be deleted in one transaction with these sends.
    Uncommitted(Box<Transaction>),
    /// Its transaction has ended, and there is nothing left to do with the message.
    Settled(Disposition),
}

impl Outcome {
    #[inline]
    pub(super) fn is_success(&self) -> bool {
        matches!(self, Self::Done | Self::Uncommitted(_) | Self::Settled(Disposition::Succeeded))
    }
}

/// What a handler returns.
pub(crate) trait HandlerResult {
    /// Adds exactly `count` outcomes, one for each job that the handler was given.
    fn push_outcomes(self, count: usize, outcomes: &mut Vec<Outcome>);

    /// Whether this is one failure for a batch, which does not say which job caused it.
    #[inline]
    fn fails_whole_batch(&self) -> bool {
        false
    }
}

impl From<Result<(), Failure>> for Outcome {
    #[inline]
    fn from(result: Result<(), Failure>) -> Self {
        result.map_or_else(Self::Failed, |()| Self::Done)
    }
}

impl HandlerResult for Outcome {
    #[inline]
    fn push_outcomes(self, count: usize, outcomes: &mut Vec<Outcome>) {
        if count == 1 {
            outcomes.push(self);
        } else {
            outcomes.resize(outcomes.len() + count, self);
        }
    }
}

impl HandlerResult for Result<(), Failure> {
    #[inline]
    fn push_outcomes(self, count: usize, outcomes: &mut Vec<Outcome>) {
        Outcome::from(self).push_outcomes(count, outcomes);
    }
}

impl HandlerResult for Result<Vec<Result<(), Failure>>, Failure> {
    fn push_outcomes(self, count: usize, outcomes: &mut Vec<Outcome>) {
        match self {
            Ok(results)
                if results.len() == count
                    || (results.len() < count && results.last().is_some_and(Result::is_err)) =>
            {
                let end = outcomes.len() + count;
                outcomes.extend(results.into_iter().map(Outcome::from));
                outcomes.resize(end, Outcome::Untried);
            }
            Ok(results) => {
                let failure = Failure::new(format_args!(
                    "the handler returned {} results for {count} jobs; return one for each, or \
                     stop at a failure",
                    results.len()
                ));
                Outcome::Failed(failure).push_outcomes(count, outcomes);
            }
            Err(failure) => Outcome::Failed(failure).push_outcomes(count, outcomes),
        }
    }

    fn fails_whole_batch(&self) -> bool {
        self.is_err()
    }
}
