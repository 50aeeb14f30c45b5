//! One slot's loop: receive messages, load their payloads, call the handler, settle.

use super::backend::{Settlement, is_transient};
use super::follow_ups;
use super::group_concurrency::GroupPermits;
use super::group_locks::HeldGroups;
use super::handler::{Batching, Handler, Outcome, call, call_in_parts};
use super::job::{Failure, Job};
use super::pool::{Context, HeldMessages, PoolMember, Stage, WorkerSlot};
use super::queue_watches::QueueWatches;
use super::report::Disposition;
use super::until_idle::GivenUp;
use super::worker_queue::WorkerQueue;
use crate::clock::{CachedTime, Time};
use crate::config::GroupLimit;
use crate::engine::Admission;
use crate::error::{Error, Result};
use crate::message::{Delivery, StoredMessage};
use crate::payload;
use crate::util::cleanup;
use parking_lot::MutexGuard;
use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// How long to wait before retrying a settlement that failed with a transient error.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// The failure reason for a delivery whose message is still being handled by an earlier call.
const STILL_RUNNING: &str = "an earlier call of the handler on this message is still running";

/// The loop that runs in one slot. Dropping it releases the messages that it holds, which matters
/// when a runtime drops its task.
pub(super) struct Consumer {
    member: PoolMember,
    batching: Batching,
    buffers: Buffers,
    /// Whether the worker has several queues or a limit for each group.
    is_selective: bool,
    /// Whether settling jobs also receives the next ones, which is faster.
    receives_on_settle: bool,
}

/// A consumer's private state. The vectors are reused, so running a job does not allocate.
#[derive(Default)]
struct Buffers {
    /// Received, and not yet made into jobs.
    deliveries: Vec<Delivery>,
    jobs: Vec<Job>,
    outcomes: Vec<Outcome>,
    held_groups: HeldGroups,
    cached_time: CachedTime,
    group_permits: Option<GroupPermits>,
    /// Only `run_until_idle` and `run_for` set this.
    given_up: Option<GivenUp>,
}

impl Consumer {
    pub(super) fn new(member: PoolMember, batching: Batching) -> Self {
        let context = &member.pool.context;
        let group_permits = context.group_concurrency.clone().map(GroupPermits::new);
        let is_selective = context.queues.len() > 1 || group_permits.is_some();
        let buffers = Buffers { group_permits, ..Buffers::default() };
        Self { member, batching, buffers, is_selective, receives_on_settle: !is_selective }
    }

    /// Makes [`run_available`](Self::run_available) return after each job or batch.
    pub(super) fn run_one_at_a_time(&mut self) {
        self.receives_on_settle = false;
    }

    pub(super) async fn run(mut self, handler: impl Handler) {
        // Moved into a local so that it is dropped before the slot leaves the pool.
        let mut handler = handler;
        while self.member.should_continue() {
            let mut received = self.receive().await;
            if received.is_ok() && self.buffers.jobs.is_empty() {
                received = self.poll(Duration::MAX).await;
            }
            match received {
                Ok(()) => self.work(&mut handler).await,
                Err(error) if error.is_temporary_store_error() => {
                    self.member.slot.queue().reporter.record_error(&error);
                    self.pause().await;
                }
                Err(error) => self.member.pool.end(error),
            }
        }
    }

    /// Runs jobs that are available without waiting. Returns whether there were any.
    pub(super) async fn run_available(&mut self, handler: &mut impl Handler) -> Result<bool> {
        self.buffers.given_up.get_or_insert_default();
        self.receive().await?;
        let has_jobs = !self.buffers.jobs.is_empty();
        self.work(handler).await;
        Ok(has_jobs)
    }

    pub(super) fn given_up(&mut self) -> &GivenUp {
        self.buffers.given_up.get_or_insert_default()
    }

    #[inline]
    fn context(&self) -> &Context {
        &self.member.slot.context
    }

    fn room(&self) -> usize {
        self.batching.size - self.buffers.jobs.len()
    }

    async fn receive(&mut self) -> Result<()> {
        if self.is_selective {
            return Box::pin(self.receive_by_priority()).await;
        }
        self.member.slot.queue().backend.receive(self.room(), &mut self.buffers.deliveries)?;
        self.buffers.accept(&self.member.slot, self.member.slot.held.lock());
        Ok(())
    }

    async fn poll(&mut self, wait: Duration) -> Result<()> {
        if self.is_selective {
            return Box::pin(self.poll_by_priority(wait)).await;
        }
        let (pool, backend) = (&*self.member.pool, &self.member.slot.queue().backend);
        let mut found = backend.poll(self.room(), wait, &|| pool.should_stop_polling()).await?;
        self.buffers.deliveries.append(&mut found);
        self.buffers.accept(&self.member.slot, self.member.slot.held.lock());
        Ok(())
    }

    /// The indexes of the queues to receive from. A batch that has begun stays with its queue.
    fn eligible_queues(&self) -> Range<usize> {
        let current = self.member.slot.queue_index.load(Relaxed);
        if self.buffers.jobs.is_empty() {
            0..self.context().queues.len()
        } else {
            current..current + 1
        }
    }

    /// Receives from the first queue that has a message whose group has room. It fails with
    /// `Closed` only when every queue has ended.
    async fn receive_by_priority(&mut self) -> Result<()> {
        let (room, queues) = (self.room(), self.eligible_queues());
        let mut open = queues.len();
        for index in queues {
            self.member.slot.queue_index.store(index, Relaxed);
            match self.receive_within_limit().await {
                Err(Error::Closed { .. }) if open > 1 => open -= 1,
                Ok(()) if self.room() == room => {}
                outcome => return outcome,
            }
        }
        Ok(())
    }

    async fn receive_within_limit(&mut self) -> Result<()> {
        let (room, slot) = (self.room(), &self.member.slot);
        let Some(backend) = slot.queue().backend.as_local() else { return Ok(()) };
        loop {
            let Buffers { deliveries, group_permits, .. } = &mut self.buffers;
            let limit = group_permits.as_ref().map(|permits| permits as &dyn GroupLimit);
            let is_stopping = || slot.context.has_reached(Stage::Stopping);
            let outcome = backend.receive_available(room, limit, &is_stopping, deliveries).await;
            let is_empty = deliveries.is_empty();
            self.buffers.accept(slot, slot.held.lock());
            // A message that was dead-lettered instead of delivered has taken a permit too.
            let Buffers { jobs, group_permits, .. } = &mut self.buffers;
            let has_new_room =
                group_permits.as_mut().is_some_and(|it| it.release_except(jobs, &slot.context));
            if outcome.is_err() || !is_empty || !has_new_room {
                return outcome;
            }
        }
    }

    async fn poll_by_priority(&mut self, wait: Duration) -> Result<()> {
        let pool = self.member.pool.clone();
        let Context { clock, executor, .. } = &*pool.context;
        let (room, end) = (self.room(), clock.time().plus(wait));
        let mut watches = QueueWatches::new(&pool.context, self.eligible_queues());
        loop {
            let next_check = watches.register().min(end);
            if pool.should_stop_polling() {
                return Ok(());
            }
            self.receive_by_priority().await?;
            if self.room() < room || clock.time() >= end {
                return Ok(());
            }
            executor.timeout_at(clock, next_check, watches.changed()).await;
        }
    }

    /// Adds to a batch until it is full or its window ends. An error stops the filling, and is
    /// reported by the next receive, which gets the same error.
    async fn fill(&mut self) {
        let end = self.context().clock.time().plus(self.batching.window);
        while self.room() > 0 && !self.member.pool.should_stop_polling() {
            let (room, left) = (self.room(), end.since(self.context().clock.time()));
            let received =
                if left.is_zero() { self.receive().await } else { self.poll(left).await };
            if received.is_err() || self.room() == room {
                break;
            }
        }
    }

    /// Runs the jobs already received, and continues while more are available without waiting.
    async fn work(&mut self, handler: &mut impl Handler) {
        while !self.buffers.jobs.is_empty() {
            #[cfg(feature = "tokio")]
            if matches!(self.context().executor, crate::util::runtime::Executor::Tokio(_)) {
                tokio::task::coop::consume_budget().await;
            }
            if self.room() > 0 && self.first_isolated().is_none() {
                self.fill().await;
            }
            let (slot, Buffers { jobs, outcomes, held_groups, .. }) =
                (&*self.member.slot, &mut self.buffers);
            let (context, queue) = (&*slot.context, slot.queue());
            let mut can_start = true;
            if let Some(group_locks) = &queue.group_locks {
                group_locks.request(held_groups, jobs.iter().map(Job::group));
                if !group_locks.try_lock(held_groups) {
                    let is_over = || {
                        context.has_reached(Stage::Stopping) || group_locks.try_lock(held_groups)
                    };
                    group_locks.unlocked.wait_until(is_over).await;
                    can_start = jobs.iter().all(|job| queue.backend.is_in_flight(job.receipt));
                }
            }
            let is_repeat = |job: &Job| job.receive_count() > 1;
            if !can_start || context.has_reached(Stage::Stopping) {
                outcomes.resize(jobs.len(), Outcome::Untried);
            } else if queue.isolation.is_some()
                || LoadedPayloads::is_needed(jobs)
                || jobs.iter().any(is_repeat)
            {
                // Boxed to keep the future small for jobs that do not take this path.
                Box::pin(self.work_with_checks(handler)).await;
                continue;
            } else if jobs.len() == 1 {
                call(slot, handler, jobs, outcomes).await;
            } else {
                call_in_parts(slot, handler, self.batching, jobs, &[], outcomes).await;
            }
            if self.has_uncommitted() {
                Box::pin(self.commit_follow_ups()).await;
            }
            while !self.settle_and_receive() {
                self.pause().await;
            }
        }
    }

    /// Runs and settles jobs that are durable, have payloads, or have been delivered before.
    async fn work_with_checks(&mut self, handler: &mut impl Handler) {
        let admitted = self.acquire_permit().await;
        let (slot, Buffers { jobs, outcomes, .. }) = (&*self.member.slot, &mut self.buffers);
        let (queue, count, jobs) = (slot.queue(), jobs.len(), &mut jobs[..admitted]);
        let mut loaded = LoadedPayloads::default();
        if LoadedPayloads::is_needed(jobs) {
            loaded = LoadedPayloads::load(jobs, slot).await;
        }
        // A FIFO job does not need this check, because it has waited for its group's lock.
        if !queue.backend.is_fifo() && jobs.iter().any(|job| job.receive_count() > 1) {
            for index in self.member.pool.still_running(jobs) {
                let delay = queue.backend.visibility_timeout();
                loaded.failures.resize(jobs.len(), None);
                loaded.failures[index] = Some(Failure::retry_after(delay, STILL_RUNNING));
            }
        }
        if admitted > 0 {
            call_in_parts(slot, handler, self.batching, jobs, &loaded.failures, outcomes).await;
        }
        outcomes.resize(count, Outcome::Untried);
        if self.has_uncommitted() {
            Box::pin(self.commit_follow_ups()).await;
        }
        while !self.settle_and_receive() {
            self.pause().await;
        }
        if loaded.has_payloads() {
            self.context().executor.run_blocking(|| cleanup::inline(|| drop(loaded))).await;
        }
    }

    #[inline]
    fn has_uncommitted(&self) -> bool {
        self.buffers.outcomes.iter().any(|outcome| matches!(outcome, Outcome::Uncommitted(_)))
    }

    async fn commit_follow_ups(&mut self) {
        let Buffers { jobs, outcomes, given_up, .. } = &mut self.buffers;
        follow_ups::commit_all(&self.member.slot, jobs, outcomes, given_up.as_mut()).await;
    }

    /// Returns the index of the first held job that must run in isolation.
    fn first_isolated(&self) -> Option<usize> {
        let WorkerQueue { isolation, backend, .. } = self.member.slot.queue();
        let queue = isolation.as_ref().and_then(|_| backend.local())?;
        let jobs = &self.buffers.jobs;
        jobs.iter().position(|job| job.receive_count() > 1 && queue.needs_isolation(job.receipt))
    }

    /// Waits for the broker's isolation permit, and returns how many of the held jobs, counting
    /// from the first, may run under it.
    async fn acquire_permit(&mut self) -> usize {
        let (context, jobs) = (&*self.member.slot.context, &self.buffers.jobs);
        let WorkerQueue { isolation, backend, .. } = self.member.slot.queue();
        let (Some(isolation), Some(queue)) = (isolation, backend.local()) else {
            return jobs.len();
        };
        let first_isolated = self.first_isolated();
        let is_alone = first_isolated == Some(0);
        let mut permit = isolation.request(is_alone);
        let mut admission = permit.try_acquire();
        if admission.is_none() {
            let is_stopping = || context.has_reached(Stage::Stopping);
            let is_over = || {
                admission = permit.try_acquire();
                admission.is_some() || is_stopping()
            };
            isolation.changed.wait_until(is_over).await;
            if is_stopping() || !jobs.iter().all(|job| queue.is_in_flight(job.receipt)) {
                return 0;
            }
        }
        if let Some(Admission::Postponed(delay)) = admission {
            self.buffers.outcomes.push(Outcome::AwaitsIsolation(delay));
            return 0;
        }
        // The release that follows meets the same error, and reports it.
        if is_alone && queue.start_isolated(jobs[0].receipt).is_err() {
            return 0;
        }
        let now = context.clock.time();
        let next_check = permit.age(now, now);
        self.member.slot.held.lock().permit = Some((permit, now));
        if let Some(time) = next_check {
            context.schedule_check(time);
        }
        first_isolated.unwrap_or(jobs.len()).max(1)
    }

    /// Settles the finished jobs and receives more, locking the slot's held messages only once.
    /// Returns `false` if it must be called again.
    #[inline]
    fn settle_and_receive(&mut self) -> bool {
        let slot = &self.member.slot;
        let mut held = slot.held.lock();
        if !self.buffers.settle(slot, &mut held) {
            slot.queue().backend.flush();
            return false;
        }
        let was_replaced = mem::take(&mut held.replaced);
        let (backend, deliveries) = (&slot.queue().backend, &mut self.buffers.deliveries);
        // If the receive fails, the next one meets the same error and reports it.
        if was_replaced
            || !self.receives_on_settle
            || self.member.pool.should_stop_polling()
            || backend.receive(self.batching.size, deliveries).is_err()
        {
            backend.flush();
        }
        self.buffers.accept(slot, held);
        if was_replaced {
            self.member.pool.count_replaced();
        }
        true
    }

    async fn pause(&self) {
        let Context { clock, executor, .. } = self.context();
        if let Some(clock) = clock.manual().filter(|_| self.buffers.given_up.is_some()) {
            return clock.advance(RETRY_PAUSE);
        }
        let overdue =
            self.member.slot.notify.wait_until(|| self.context().has_reached(Stage::GraceExpired));
        executor.timeout_at(clock, clock.time().plus(RETRY_PAUSE), overdue).await;
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.buffers.outcomes.resize(self.buffers.jobs.len(), Outcome::Untried);
        self.buffers.settle(&self.member.slot, &mut self.member.slot.held.lock());
        if !self.buffers.jobs.is_empty() {
            self.member.slot.queue().backend.flush();
        }
    }
}

impl Buffers {
    /// Adds the new deliveries to the slot's held messages, where the supervisor sends heartbeats
    /// for them. They replace any jobs that have been settled.
    #[inline]
    fn accept(&mut self, slot: &Arc<WorkerSlot>, mut held: MutexGuard<'_, HeldMessages>) {
        let context = &*slot.context;
        let already_held = held.receipts.len();
        held.receipts.extend(self.deliveries.iter().map(Delivery::receipt_handle));
        if context.is_remote {
            held.ids.truncate(already_held);
            held.ids.extend(self.deliveries.iter().map(Delivery::id));
        }
        let count = held.receipts.len();
        let first = self.deliveries.first().filter(|_| already_held == 0);
        let now = first.map(|first| {
            let now =
                first.received_at().unwrap_or_else(|| context.clock.read(&mut self.cached_time));
            (held.received, held.hidden, held.last_checked) = (now, now, now);
            now
        });
        drop(held);

        self.jobs.truncate(count);
        for (index, delivery) in (already_held..).zip(self.deliveries.drain(..)) {
            match self.jobs.get_mut(index) {
                Some(settled) => settled.reuse(delivery),
                None => self.jobs.push(Job::new(delivery, slot)),
            }
        }
        if let Some(now) = now {
            let first_heartbeat = now.plus(slot.queue().heartbeat_interval());
            context.schedule_check(first_heartbeat.min(Time(context.next_sample.load(Relaxed))));
        }
    }

    /// Settles the held messages. Those that fail with a transient error stay held for a retry.
    #[inline]
    fn settle(&mut self, slot: &WorkerSlot, held: &mut HeldMessages) -> bool {
        let (context, queue) = (&*slot.context, slot.queue());
        if let Some(permits) = &mut self.group_permits {
            permits.release_except(&[], context);
        }
        if let Some(group_locks) = &queue.group_locks {
            group_locks.unlock(&mut self.held_groups);
        }
        if held.receipts.len() > 1 && self.outcomes.iter().all(|it| matches!(it, Outcome::Done)) {
            delete_in_batches(queue, held);
        }
        let done = self.jobs.len() - held.receipts.len();
        for (index, (job, outcome)) in self.jobs.iter().zip(&self.outcomes).skip(done).enumerate() {
            let settlement = match outcome {
                Outcome::Done => Settlement::Delete,
                Outcome::Untried | Outcome::Uncommitted(_) => Settlement::Release,
                Outcome::Settled(_) => Settlement::Leave,
                Outcome::AwaitsIsolation(delay) => Settlement::Hide(*delay, Disposition::Released),
                Outcome::Failed(failure) => {
                    let settlement = settlement_after_failure(slot, held, job, failure);
                    match &mut self.given_up {
                        Some(given_up) => given_up.limit_postponing(job.id(), settlement),
                        None => settlement,
                    }
                }
            };
            let settled = match outcome {
                Outcome::Settled(disposition) => Ok(Some(*disposition)),
                _ => queue.backend.settle(job.receipt, &settlement),
            };
            match settled {
                Ok(Some(Disposition::Succeeded)) => {
                    held.succeeded += 1;
                    queue.reporter.telemetry.settled(Disposition::Succeeded as usize, 1);
                }
                Ok(Some(disposition)) => {
                    queue.reporter.record(disposition);
                    if let (Disposition::Kept, Some(given_up)) = (disposition, &mut self.given_up) {
                        given_up.insert(job.id());
                    }
                }
                Ok(None) => {}
                Err(error) => {
                    queue.reporter.record_error(&error);
                    if is_transient(&error) && !context.has_reached(Stage::GraceExpired) {
                        held.receipts.drain(..index);
                        return false;
                    }
                    queue.reporter.record(Disposition::Lost);
                }
            }
        }
        held.receipts.clear();
        held.saw_shutdown = false;
        held.permit = None;
        self.outcomes.clear();
        true
    }
}

/// Deletes as many held messages as the backend can delete in batches.
fn delete_in_batches(queue: &WorkerQueue, held: &mut HeldMessages) {
    let mut deleted = 0;
    while deleted < held.receipts.len()
        && let more @ 1.. = queue.backend.delete_first(&held.receipts[deleted..])
    {
        deleted += more;
    }
    held.receipts.drain(..deleted);
    held.succeeded += deleted as u64;
    queue.reporter.telemetry.settled(Disposition::Succeeded as usize, deleted as u64);
}

#[cold]
fn settlement_after_failure(
    slot: &WorkerSlot,
    held: &HeldMessages,
    job: &Job,
    failure: &Failure,
) -> Settlement {
    let (context, queue) = (&slot.context, slot.queue());
    if !failure.is_postponed() {
        if held.saw_shutdown && !failure.is_permanent() {
            return Settlement::Release;
        }
        queue.reporter.telemetry.job_failed(&job.view, failure.reason());
        queue.reporter.report.lock().last_failure = Some(failure.reason().into());
    }
    let hold = slot.hold_time(held, context.clock.time());
    context.policy.after_failure(&job.view, failure, queue.backend.max_receives(), hold)
}

/// The result of loading the payloads of a batch.
#[derive(Default)]
pub(super) struct LoadedPayloads {
    /// For each job, the reason that its payload could not be loaded, if any.
    pub(super) failures: Vec<Option<Failure>>,
    /// The original pointer messages. They are kept until the jobs are settled, so that no payload
    /// is deleted under the lock on the held messages or on a runtime thread.
    pointers: Vec<StoredMessage>,
}

impl LoadedPayloads {
    #[inline]
    pub(super) fn is_needed(jobs: &[Job]) -> bool {
        jobs.iter().any(|job| payload::is_pointer(&job.view.stored))
    }

    pub(super) fn has_payloads(&self) -> bool {
        !self.pointers.is_empty()
    }

    /// Replaces the jobs' pointers with their payloads.
    pub(super) async fn load(jobs: &mut [Job], slot: &WorkerSlot) -> Self {
        let mut loaded = Self::default();
        for Job { view, .. } in jobs {
            let mut failure = None;
            if payload::is_pointer(&view.stored) {
                loaded.pointers.push(view.stored.clone());
                let (mut stored, attached) = (view.stored.clone(), slot.queue().payloads.clone());
                let load = move || payload::load(&mut stored, attached.as_ref()).map(|()| stored);
                match slot.context.executor.run_blocking(load).await {
                    Ok(whole) => view.stored = whole,
                    Err(fault) => failure = Some(Failure::new(fault)),
                }
            }
            loaded.failures.push(failure);
        }
        loaded
    }
}
