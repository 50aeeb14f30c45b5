//! One slot's loop: receive messages, load their payloads, call the handler, settle.

use super::backend::{Order, may_pass};
use super::group_locks::Turn;
use super::handler::{Batching, Handler, Outcome, call, call_in_parts};
use super::job::{Failure, Job};
use super::pool::{Context, Desk, Member, Seat, Stage};
use super::report::Fate;
use crate::clock::{Reading, Time};
use crate::error::Result;
use crate::message::{Delivery, Entry, MessageId};
use crate::payload;
use parking_lot::MutexGuard;
use std::collections::HashSet;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// How long an order that the queue asked to have again waits first.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Why a try fails that would have run beside an earlier one.
const STILL_RUNNING: &str = "an earlier call of the handler on this message is still running";

/// Dropping it releases whatever it holds, which matters when a runtime drops its task.
pub(super) struct Consumer {
    member: Member,
    batching: Batching,
    hand: Hand,
}

/// What a consumer keeps to itself. The lists are reused, so a job allocates nothing.
#[derive(Default)]
struct Hand {
    /// Received, and not yet made into jobs.
    taken: Vec<Delivery>,
    jobs: Vec<Job>,
    outcomes: Vec<Outcome>,
    turn: Turn,
    reading: Reading,
    /// Present when running until idle: the messages that have been given up on.
    kept: Option<HashSet<MessageId>>,
}

impl Consumer {
    pub(super) fn new(member: Member, batching: Batching) -> Self {
        Self { member, batching, hand: Hand::default() }
    }

    pub(super) async fn run(mut self, handler: impl Handler) {
        // Moved here so that it is dropped before the seat is seen to have left.
        let mut handler = handler;
        while self.member.stays() {
            let mut received = self.take();
            if received.is_ok() && self.hand.jobs.is_empty() {
                received = self.poll(Duration::MAX).await;
            }
            match received {
                Ok(()) => self.work(&mut handler).await,
                Err(error) => self.member.crew.end(error),
            }
        }
    }

    /// Runs what can be had without waiting. Returns every message given up on so far.
    pub(super) async fn run_available(
        &mut self,
        handler: &mut impl Handler,
    ) -> Result<&HashSet<MessageId>> {
        self.hand.kept.get_or_insert_default();
        self.take()?;
        self.work(handler).await;
        Ok(self.hand.kept.get_or_insert_default())
    }

    #[inline]
    fn context(&self) -> &Context {
        &self.member.seat.context
    }

    fn room(&self) -> usize {
        self.batching.size - self.hand.jobs.len()
    }

    fn take(&mut self) -> Result<()> {
        self.member.seat.context.feed.take(self.room(), &mut self.hand.taken)?;
        self.hand.accept(&self.member.seat, self.member.seat.desk.lock());
        Ok(())
    }

    async fn poll(&mut self, wait: Duration) -> Result<()> {
        let crew = &*self.member.crew;
        let mut found =
            crew.context.feed.poll(self.room(), wait, &|| crew.needs_attention()).await?;
        self.hand.taken.append(&mut found);
        self.hand.accept(&self.member.seat, self.member.seat.desk.lock());
        Ok(())
    }

    /// Adds to a batch until it is full, or its window ends. An error ends the filling, and
    /// the next receive meets it again.
    async fn fill(&mut self) {
        let end = self.context().clock.time().plus(self.batching.window);
        while self.room() > 0 && !self.member.crew.needs_attention() {
            let (room, left) = (self.room(), end.since(self.context().clock.time()));
            let received = if left.is_zero() { self.take() } else { self.poll(left).await };
            if received.is_err() || self.room() == room {
                break;
            }
        }
    }

    /// Runs the jobs in hand, and then more for as long as they can be had without waiting.
    async fn work(&mut self, handler: &mut impl Handler) {
        while !self.hand.jobs.is_empty() {
            #[cfg(feature = "tokio")]
            if matches!(self.context().driver, crate::util::runtime::Driver::Tokio(_)) {
                tokio::task::coop::consume_budget().await;
            }
            if self.room() > 0 && self.first_isolated().is_none() {
                self.fill().await;
            }
            let (seat, Hand { jobs, outcomes, turn, .. }) = (&*self.member.seat, &mut self.hand);
            let context = &*seat.context;
            let mut can_start = true;
            if let Some(groups) = &context.groups {
                groups.ask(turn, jobs.iter().map(Job::group));
                if !groups.take(turn) {
                    let is_over = || context.has_reached(Stage::Stopping) || groups.take(turn);
                    groups.freed.until(is_over).await;
                    can_start = jobs.iter().all(|job| context.feed.holds(job.receipt));
                }
            }
            let is_repeat = |job: &Job| job.receive_count() > 1;
            if !can_start || context.has_reached(Stage::Stopping) {
                outcomes.resize(jobs.len(), Outcome::Untried);
            } else if context.isolation.is_some()
                || Loaded::is_needed(jobs)
                || jobs.iter().any(is_repeat)
            {
                // Boxed, so that other jobs have a small future.
                Box::pin(self.work_with_checks(handler)).await;
                continue;
            } else if jobs.len() == 1 {
                call(seat, handler, jobs, outcomes).await;
            } else {
                call_in_parts(seat, handler, self.batching, jobs, &[], outcomes).await;
            }
            while !self.settle_and_take() {
                self.pause().await;
            }
        }
    }

    /// Runs and settles jobs that are durable, have payloads, or have been delivered before.
    async fn work_with_checks(&mut self, handler: &mut impl Handler) {
        let admitted = self.admit().await;
        let (seat, Hand { jobs, outcomes, .. }) = (&*self.member.seat, &mut self.hand);
        let (context, count, jobs) = (&*seat.context, jobs.len(), &mut jobs[..admitted]);
        let mut loaded = Loaded::default();
        if Loaded::is_needed(jobs) {
            loaded = Loaded::load(jobs, context).await;
        }
        // A FIFO job has waited for its group instead.
        if !context.feed.is_fifo() && jobs.iter().any(|job| job.receive_count() > 1) {
            for index in self.member.crew.still_running(jobs) {
                let delay = context.feed.visibility_timeout();
                loaded.failures.resize(jobs.len(), None);
                loaded.failures[index] = Some(Failure::retry_after(delay, STILL_RUNNING));
            }
        }
        call_in_parts(seat, handler, self.batching, jobs, &loaded.failures, outcomes).await;
        outcomes.resize(count, Outcome::Untried);
        while !self.settle_and_take() {
            self.pause().await;
        }
        if loaded.has_payloads() {
            self.context().driver.blocking(move || drop(loaded)).await;
        }
    }

    /// The position of the first job in hand that must run alone.
    fn first_isolated(&self) -> Option<usize> {
        let context = self.context();
        let queue = context.isolation.as_ref().and_then(|_| context.feed.local())?;
        let jobs = &self.hand.jobs;
        jobs.iter().position(|job| job.receive_count() > 1 && queue.needs_isolation(job.receipt))
    }

    /// Waits until the broker lets the jobs in hand run, and returns how many of the first may.
    async fn admit(&self) -> usize {
        let (context, jobs) = (self.context(), &self.hand.jobs);
        let (Some(isolation), Some(queue)) = (&context.isolation, context.feed.local()) else {
            return jobs.len();
        };
        let first_isolated = self.first_isolated();
        let is_alone = first_isolated == Some(0);
        let mut permit = isolation.request(is_alone);
        if !permit.try_acquire() {
            let is_stopping = || context.has_reached(Stage::Stopping);
            isolation.changed.until(|| is_stopping() || permit.try_acquire()).await;
            if is_stopping() || !jobs.iter().all(|job| queue.holds(job.receipt)) {
                return 0;
            }
        }
        // The release that follows meets the same error, and reports it.
        if is_alone && queue.start_isolated(jobs[0].receipt).is_err() {
            return 0;
        }
        self.member.seat.desk.lock().permit = Some(permit);
        first_isolated.unwrap_or(jobs.len()).max(1)
    }

    /// Both under one lock of the desk. Returns `false` if it must be called again.
    #[inline]
    fn settle_and_take(&mut self) -> bool {
        let seat = &self.member.seat;
        let mut desk = seat.desk.lock();
        if !self.hand.settle(seat, &mut desk) {
            return false;
        }
        let was_replaced = mem::take(&mut desk.replaced);
        if !was_replaced && !self.member.crew.needs_attention() {
            let _met_again_by_the_next_take =
                seat.context.feed.take(self.batching.size, &mut self.hand.taken);
        }
        self.hand.accept(seat, desk);
        if was_replaced {
            self.member.crew.count_replaced();
        }
        true
    }

    async fn pause(&self) {
        let Context { clock, driver, .. } = self.context();
        if let Some(clock) = clock.manual().filter(|_| self.hand.kept.is_some()) {
            return clock.advance(RETRY_PAUSE);
        }
        let overdue = self.member.seat.bell.until(|| self.context().has_reached(Stage::Overdue));
        driver.before(clock, clock.time().plus(RETRY_PAUSE), overdue).await;
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.hand.outcomes.resize(self.hand.jobs.len(), Outcome::Untried);
        self.hand.settle(&self.member.seat, &mut self.member.seat.desk.lock());
    }
}

impl Hand {
    /// Puts what was taken on the desk, where the keeper keeps it hidden. It takes the place of
    /// any jobs that have been settled.
    #[inline]
    fn accept(&mut self, seat: &Arc<Seat>, mut desk: MutexGuard<'_, Desk>) {
        let context = &*seat.context;
        let held = desk.receipts.len();
        desk.receipts.extend(self.taken.iter().map(Delivery::receipt_handle));
        if context.is_remote {
            desk.ids.truncate(held);
            desk.ids.extend(self.taken.iter().map(Delivery::id));
        }
        let count = desk.receipts.len();
        let first = self.taken.first().filter(|_| held == 0);
        let now = first.map(|first| {
            let now = first.received_at().unwrap_or_else(|| context.clock.read(&mut self.reading));
            (desk.received, desk.hidden, desk.tended) = (now, now, now);
            now
        });
        drop(desk);

        self.jobs.truncate(count);
        for (index, delivery) in (held..).zip(self.taken.drain(..)) {
            match self.jobs.get_mut(index) {
                Some(settled) => settled.reuse(delivery),
                None => self.jobs.push(Job::new(delivery, seat)),
            }
        }
        if let Some(now) = now {
            let first_beat = now.plus(context.beat_interval());
            context.look_by(first_beat.min(Time(context.next_sample.load(Relaxed))));
        }
    }

    /// Clears the desk, unless the queue asks to have an order again later.
    #[inline]
    fn settle(&mut self, seat: &Seat, desk: &mut Desk) -> bool {
        let context = &*seat.context;
        if let Some(groups) = &context.groups {
            groups.give_back(&mut self.turn);
        }
        if desk.receipts.len() > 1 && self.outcomes.iter().all(|it| matches!(it, Outcome::Done)) {
            delete_in_batches(context, desk);
        }
        let done = self.jobs.len() - desk.receipts.len();
        for (index, (job, outcome)) in self.jobs.iter().zip(&self.outcomes).skip(done).enumerate() {
            let order = match outcome {
                Outcome::Done => Order::Delete,
                Outcome::Untried => Order::Release,
                Outcome::Failed(failure) => order_after(seat, desk, job, failure),
            };
            match context.feed.settle(job.receipt, &order) {
                Ok(Some(Fate::Succeeded)) => {
                    desk.succeeded += 1;
                    context.ledger.telemetry.settled(Fate::Succeeded as usize, 1);
                }
                Ok(Some(fate)) => {
                    context.ledger.record(fate);
                    if let (Fate::Kept, Some(kept)) = (fate, &mut self.kept) {
                        kept.insert(job.id());
                    }
                }
                Ok(None) => {}
                Err(error) => {
                    context.ledger.record_error(&error);
                    if may_pass(&error) && !context.has_reached(Stage::Overdue) {
                        desk.receipts.drain(..index);
                        return false;
                    }
                    context.ledger.record(Fate::Lost);
                }
            }
        }
        desk.receipts.clear();
        desk.told_to_stop = false;
        desk.permit = None;
        self.outcomes.clear();
        true
    }
}

/// Takes off the desk whatever the feed can delete in batches.
fn delete_in_batches(context: &Context, desk: &mut Desk) {
    let mut deleted = 0;
    while deleted < desk.receipts.len()
        && let more @ 1.. = context.feed.delete_first(&desk.receipts[deleted..])
    {
        deleted += more;
    }
    desk.receipts.drain(..deleted);
    desk.succeeded += deleted as u64;
    context.ledger.telemetry.settled(Fate::Succeeded as usize, deleted as u64);
}

#[cold]
fn order_after(seat: &Seat, desk: &Desk, job: &Job, failure: &Failure) -> Order {
    let context = &seat.context;
    if desk.told_to_stop && !failure.is_permanent() {
        return Order::Release;
    }
    context.ledger.telemetry.job_failed(&job.view, failure.reason());
    context.ledger.report.lock().last_failure = Some(failure.reason().into());
    let hold = seat.hold(desk, context.clock.time());
    context.policy.after_failure(&job.view, failure, context.feed.max_receives(), hold)
}

/// What is left over from loading a batch.
#[derive(Default)]
pub(super) struct Loaded {
    /// For each job, why it has no body to give the handler.
    pub(super) failures: Vec<Option<Failure>>,
    /// Kept until the jobs are settled, so that no payload is freed under the desk's lock or on a
    /// runtime's thread.
    pointers: Vec<Entry>,
}

impl Loaded {
    #[inline]
    pub(super) fn is_needed(jobs: &[Job]) -> bool {
        jobs.iter().any(|job| payload::is_pointer(&job.view.entry))
    }

    pub(super) fn has_payloads(&self) -> bool {
        !self.pointers.is_empty()
    }

    /// Replaces the jobs' pointers with their payloads.
    pub(super) async fn load(jobs: &mut [Job], context: &Context) -> Self {
        let mut loaded = Self::default();
        for Job { view, .. } in jobs {
            let mut failure = None;
            if payload::is_pointer(&view.entry) {
                loaded.pointers.push(view.entry.clone());
                let (mut entry, attached) = (view.entry.clone(), context.payloads.clone());
                let load = move || payload::load(&mut entry, attached.as_ref()).map(|()| entry);
                match context.driver.blocking(load).await {
                    Ok(whole) => view.entry = whole,
                    Err(fault) => failure = Some(Failure::new(fault)),
                }
            }
            loaded.failures.push(failure);
        }
        loaded
    }
}
