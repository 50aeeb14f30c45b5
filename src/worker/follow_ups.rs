//! The sends that a handler asks for with [`Job::send_on_success`], and their commit together with
//! the job's delete.

use super::backend::is_transient;
use super::handler::Outcome;
use super::job::{Failure, Job};
use super::policy::{FailedGroups, KEPT_FOR};
use super::pool::{Context, Stage, WorkerSlot};
use super::report::Disposition;
use super::until_idle::GivenUp;
use crate::error::{Error, Result};
use crate::message::{Message, ReceiptHandle};
use crate::transaction::{LocalQueue, Transaction};
use crate::util::runtime::Executor;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

/// The pause between attempts to commit doubles from the first of these to the second.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// How long a slot waits for room in a queue that its own worker consumes. All slots may be
/// waiting, and then none is left to make room.
const OWN_QUEUE_WAIT: Duration = Duration::from_secs(5);

const REMOTE_SOURCE: &str = "`send_on_success` needs a job from a local queue, because SQS cannot \
                             delete and send atomically; send in the handler instead";

/// The sends that a slot's current handler call has asked for.
#[derive(Default)]
pub(super) struct FollowUps {
    /// Lets a call that asked for nothing skip the lock.
    any: AtomicBool,
    by_receipt: Mutex<HashMap<ReceiptHandle, Transaction>>,
}

impl FollowUps {
    pub(super) fn add(&self, receipt: ReceiptHandle, queue: &impl LocalQueue, message: Message) {
        let mut by_receipt = self.by_receipt.lock();
        by_receipt.entry(receipt).or_default().send(queue, message);
        self.any.store(true, Relaxed);
    }

    #[inline]
    pub(super) fn any(&self) -> bool {
        self.any.load(Relaxed)
    }

    /// Ends a call. `outcomes` has one entry for each of `jobs`, or none if the call did not
    /// return. The sends of the jobs that succeeded move to their outcomes, and the rest are
    /// dropped.
    #[inline(never)]
    pub(super) fn attach(&self, jobs: &[Job], outcomes: &mut [Outcome]) {
        self.any.store(false, Relaxed);
        let mut by_receipt = mem::take(&mut *self.by_receipt.lock());
        for (job, outcome) in jobs.iter().zip(outcomes) {
            if let (Outcome::Done, Some(sends)) = (&outcome, by_receipt.remove(&job.receipt)) {
                *outcome = Outcome::Uncommitted(Box::new(sends));
            }
        }
    }
}

/// Commits every [`Outcome::Uncommitted`] in order, and replaces it with the result. `given_up` is
/// set if the jobs run on the caller's thread.
pub(super) async fn commit_all(
    slot: &WorkerSlot,
    jobs: &[Job],
    outcomes: &mut [Outcome],
    mut given_up: Option<&mut GivenUp>,
) {
    let backend = &slot.queue().backend;
    let is_ordered = backend.is_fifo() && slot.context.policy.keeps_order;
    let mut failed_groups = FailedGroups::default();
    for (job, outcome) in jobs.iter().zip(outcomes) {
        if is_ordered && outcome.is_success() {
            if failed_groups.contains(&job.view) {
                *outcome = Outcome::Untried;
            } else if matches!(outcome, Outcome::Done) && backend.local().is_some() {
                // It must be deleted before any later job of its group is.
                *outcome = Outcome::Uncommitted(Box::default());
            }
        }
        if let Outcome::Uncommitted(transaction) = outcome {
            *outcome = commit(slot, job, transaction, given_up.as_deref_mut()).await;
            failed_groups.record(&job.view, outcome);
        }
    }
}

/// Commits one job, retrying while there is no room. The supervisor keeps it hidden meanwhile.
async fn commit(
    slot: &WorkerSlot,
    job: &Job,
    transaction: &mut Transaction,
    mut given_up: Option<&mut GivenUp>,
) -> Outcome {
    let (context, queue) = (&*slot.context, slot.queue());
    let Some(source) = queue.backend.local() else {
        return Outcome::Failed(Failure::new(REMOTE_SOURCE));
    };
    transaction.delete(source, job.receipt);
    let (mut pause, mut waited) = (FIRST_PAUSE, Duration::ZERO);
    loop {
        let error = match try_commit(&context.executor, transaction, !waited.is_zero()).await {
            Ok(()) => return Outcome::Settled(Disposition::Succeeded),
            Err(Error::ReceiptExpired { .. } | Error::MessageGone { .. }) => {
                return Outcome::Settled(Disposition::Lost);
            }
            Err(error) if matches!(error, Error::Full { .. }) || is_transient(&error) => error,
            Err(error) => return Outcome::Failed(error.into()),
        };
        if waited.is_zero() {
            queue.reporter.record_error(&error);
            // The handler has returned, so a job that must run alone need not wait for this one.
            let _permit = slot.held.lock().permit.take();
        }
        if context.has_reached(Stage::GraceExpired) || source.is_shut_down() {
            return Outcome::Untried;
        }
        if is_own_queue_full(context, &error) && (given_up.is_some() || waited >= OWN_QUEUE_WAIT) {
            return Outcome::Failed(Failure::postpone(LONGEST_PAUSE));
        }
        match (&mut given_up, context.clock.manual()) {
            // Nothing else runs on this thread, so waiting would not make room.
            (Some(given_up), _) if waited >= OWN_QUEUE_WAIT || !is_transient(&error) => {
                given_up.insert(job.id());
                return Outcome::Failed(Failure::postpone(KEPT_FOR));
            }
            (Some(_), Some(clock)) => clock.advance(pause),
            _ => {
                let overdue = slot.notify.wait_until(|| context.has_reached(Stage::GraceExpired));
                let end = context.clock.time().plus(pause);
                context.executor.timeout_at(&context.clock, end, overdue).await;
            }
        }
        (waited, pause) = (waited + pause, LONGEST_PAUSE.min(2 * pause));
    }
}

async fn try_commit(
    executor: &Executor,
    transaction: &mut Transaction,
    is_retry: bool,
) -> Result<()> {
    if is_retry {
        transaction.write_payloads(executor).await?;
    }
    let sent = match executor {
        Executor::Threads => transaction.commit(),
        #[cfg(feature = "tokio")]
        Executor::Tokio(_) => transaction.commit_async().await,
    };
    sent.map(drop)
}

fn is_own_queue_full(context: &Context, error: &Error) -> bool {
    let Error::Full { queue: full, .. } = error else { return false };
    context.backends().filter_map(|backend| backend.local()).any(|queue| queue.name() == full)
}
