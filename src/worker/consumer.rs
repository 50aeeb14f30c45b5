//! One seat's loop: gather messages, call the handler, settle.

use super::crew::Member;
use super::failure::Failure;
use super::feed::Order;
use super::job::Job;
use super::outcome::{Outcome, Reply};
use super::policy::{Stalled, is_last_try};
use super::report::Fate;
use super::seat::{Context, Desk, Interruption, Seat, Stage};
use crate::clock::{Reading, Time};
use crate::delivery::Delivery;
use crate::drive::first_of;
use crate::error::{Error, Result};
use crate::message::MessageId;
use std::collections::HashSet;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

/// How long a throttled delete waits before it is tried again.
const THROTTLE_PAUSE: Duration = Duration::from_millis(100);

/// How messages are grouped for a handler.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Batching {
    pub(crate) size: usize,
    /// How long a batch that has begun waits to fill.
    pub(crate) window: Duration,
    /// How many of these jobs go into the next call, given the queue's `max_receives`.
    pub(crate) cut: fn(&[Job], Option<u32>) -> usize,
}

impl Default for Batching {
    fn default() -> Self {
        Self { size: 1, window: Duration::ZERO, cut: last_tries_alone }
    }
}

/// When a whole batch fails, nobody knows which message is to blame. So one that has failed
/// before has its last try alone, and cannot take the others to the dead-letter queue.
fn last_tries_alone(jobs: &[Job], max_receives: Option<u32>) -> usize {
    let alone = |job: &Job| job.receive_count() > 1 && is_last_try(&job.view, max_receives);
    jobs.iter().position(alone).unwrap_or(jobs.len()).max(1)
}

/// A handler of any kind, as the loop sees it.
pub(crate) trait Handler: FnMut(&[Job]) -> <Self as Handler>::Call {
    type Call: Future<Output: Reply>;
}

impl<H: FnMut(&[Job]) -> F, F: Future<Output: Reply>> Handler for H {
    type Call = F;
}

/// Dropping it releases whatever it holds, which matters when a runtime drops its task.
pub(super) struct Consumer {
    member: Member,
    batching: Batching,
    reading: Reading,
    taken: Vec<Delivery>,
    jobs: Vec<Job>,
    outcomes: Vec<Outcome>,
    /// Present when running until idle: the messages that have been given up on.
    pub(super) kept: Option<HashSet<MessageId>>,
}

impl Consumer {
    pub(super) fn new(member: Member, batching: Batching) -> Self {
        let (reading, taken, jobs, outcomes) = Default::default();
        Self { member, batching, reading, taken, jobs, outcomes, kept: None }
    }

    pub(super) async fn run(mut self, handler: impl Handler) {
        // Moved here so that it is dropped before the seat is seen to have left.
        let mut handler = handler;
        while self.member.stays() {
            #[cfg(feature = "tokio")]
            if matches!(self.context().driver, crate::drive::Driver::Tokio(_)) {
                tokio::task::coop::consume_budget().await;
            }
            let mut received = self.take();
            if received.is_ok() && self.jobs.is_empty() {
                received = self.poll(Duration::MAX).await;
            }
            match received {
                Ok(()) if self.jobs.is_empty() => {}
                Ok(()) => self.work(&mut handler).await,
                Err(error) => self.member.crew.end(error),
            }
        }
    }

    /// Runs one job or batch, if there is one to be had without waiting.
    pub(super) async fn run_once(&mut self, handler: &mut impl Handler) -> Result<bool> {
        self.take()?;
        let found = !self.jobs.is_empty();
        if found {
            self.work(handler).await;
        }
        Ok(found)
    }

    #[inline]
    fn context(&self) -> &Context {
        &self.member.seat.context
    }

    #[inline]
    fn take(&mut self) -> Result<()> {
        let room = self.batching.size - self.jobs.len();
        self.member.seat.context.feed.take(room, &mut self.taken)?;
        self.accept();
        Ok(())
    }

    async fn poll(&mut self, wait: Duration) -> Result<()> {
        let (crew, room) = (&*self.member.crew, self.batching.size - self.jobs.len());
        let mut found = crew.context.feed.poll(room, wait, &|| crew.needs_attention()).await?;
        self.taken.append(&mut found);
        self.accept();
        Ok(())
    }

    /// Puts what was taken on the desk, where the keeper keeps it hidden.
    #[inline]
    fn accept(&mut self) {
        if self.taken.is_empty() {
            return;
        }
        let seat = &self.member.seat;
        let context = &*seat.context;
        let now = context.clock.read(&mut self.reading);
        let mut desk = seat.desk.lock();
        if desk.receipts.is_empty() {
            (desk.received, desk.hidden, desk.tended) = (now, now, now);
        }
        for delivery in self.taken.drain(..) {
            desk.receipts.push(delivery.receipt_handle());
            self.jobs.push(Job::new(delivery, seat));
        }
        drop(desk);
        let first_beat = now.plus(context.beat_interval());
        context.look_by(first_beat.min(Time(context.next_sample.load(Relaxed))));
    }

    /// Adds to a batch until it is full, or its window ends. An error ends the filling, and
    /// the next receive meets it again.
    async fn fill(&mut self) {
        let end = self.context().clock.time().plus(self.batching.window);
        while self.jobs.len() < self.batching.size && !self.member.crew.needs_attention() {
            let (count, left) = (self.jobs.len(), end.since(self.context().clock.time()));
            let received = if left.is_zero() { self.take() } else { self.poll(left).await };
            if received.is_err() || self.jobs.len() == count {
                break;
            }
        }
    }

    async fn work(&mut self, handler: &mut impl Handler) {
        if self.jobs.len() < self.batching.size {
            self.fill().await;
        }
        let (seat, jobs, outcomes) = (&*self.member.seat, &self.jobs[..], &mut self.outcomes);
        let context = &*seat.context;
        let mut turn = None;
        let mut can_start = true;
        if let Some(groups) = &context.groups {
            let try_turn = || groups.try_turn(jobs.iter().map(Job::group));
            turn = try_turn();
            if turn.is_none() {
                let stopping = || context.has_reached(Stage::Stopping).then_some(None);
                turn =
                    groups.freed.until_some(|| stopping().or_else(|| try_turn().map(Some))).await;
                can_start = jobs.iter().all(|job| context.feed.holds(job.receipt));
            }
        }
        if !can_start || context.has_reached(Stage::Stopping) {
            outcomes.resize(jobs.len(), Outcome::Untried);
        } else if jobs.len() == 1 {
            call(seat, handler, jobs, outcomes).await;
        } else {
            call_in_parts(seat, handler, self.batching, jobs, outcomes).await;
        }
        drop(turn);
        while !self.settle() {
            self.wait_out_throttling().await;
        }
    }

    /// Returns `false` if it was throttled, and has more to do.
    #[inline]
    fn settle(&mut self) -> bool {
        let seat = &*self.member.seat;
        let context = &*seat.context;
        let mut desk = seat.desk.lock();
        let first = self.jobs.len() - desk.receipts.len();
        for (index, (job, outcome)) in self.jobs.iter().zip(&self.outcomes).enumerate().skip(first)
        {
            let order = match outcome {
                Outcome::Done => Order::Delete,
                Outcome::Untried => Order::Release,
                Outcome::Failed(failure) => order_after(seat, &desk, job, failure),
            };
            match context.feed.settle(job.receipt, &order) {
                Ok(Some(Fate::Succeeded)) => {
                    desk.succeeded += 1;
                    context.ledger.telemetry.settled(Fate::Succeeded as usize);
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
                    if matches!(error, Error::Throttled { .. })
                        && !context.has_reached(Stage::Overdue)
                    {
                        desk.receipts.drain(..index - first);
                        return false;
                    }
                }
            }
        }
        desk.receipts.clear();
        desk.told_to_stop = false;
        drop(desk);
        self.jobs.clear();
        self.outcomes.clear();
        true
    }

    async fn wait_out_throttling(&self) {
        let Context { clock, driver, .. } = self.context();
        if let Some(clock) = clock.manual().filter(|_| self.kept.is_some()) {
            return clock.advance(THROTTLE_PAUSE);
        }
        let overdue = self.member.seat.bell.until(|| self.context().has_reached(Stage::Overdue));
        driver.before(clock, clock.time().plus(THROTTLE_PAUSE), overdue).await;
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.outcomes.resize(self.jobs.len(), Outcome::Untried);
        self.settle();
    }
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

/// Calls the handler on a batch, in as many parts as its `cut` asks for.
async fn call_in_parts(
    seat: &Seat,
    handler: &mut impl Handler,
    batching: Batching,
    jobs: &[Job],
    outcomes: &mut Vec<Outcome>,
) {
    let context = &seat.context;
    let max_receives = context.feed.max_receives();
    let mut stalled = Stalled::default();
    while let rest @ [next, ..] = &jobs[outcomes.len()..] {
        if stalled.contains(&next.view) || context.has_reached(Stage::Stopping) {
            outcomes.push(Outcome::Untried);
            continue;
        }
        let part = &rest[..(batching.cut)(rest, max_receives)];
        let length = part.iter().position(|job| stalled.contains(&job.view)).unwrap_or(part.len());
        let start = outcomes.len();
        call(seat, handler, &part[..length], outcomes).await;
        if context.feed.is_fifo() {
            for (job, outcome) in part.iter().zip(&mut outcomes[start..]) {
                if context.policy.keeps_order && stalled.contains(&job.view) {
                    *outcome = Outcome::Untried;
                }
                stalled.note(&job.view, outcome);
            }
        }
    }
}

/// Calls the handler once, and adds an outcome for each of `jobs`. An async handler is dropped
/// at its time limit, or when the grace ends.
async fn call(seat: &Seat, handler: &mut impl Handler, jobs: &[Job], outcomes: &mut Vec<Outcome>) {
    let context = &*seat.context;
    if let Some(limit) = context.policy.time_limit {
        let deadline = context.clock.time().plus(limit);
        seat.desk.lock().deadline = Some(deadline);
        context.look_by(deadline);
    }
    seat.in_handler.store(true, Relaxed);
    let telemetry = context.ledger.telemetry.call(&jobs[0].view, jobs.len());
    let finished = {
        let mut running = pin!(None);
        let attempt = poll_fn(|cx| {
            let step = AssertUnwindSafe(|| {
                if running.is_none() {
                    running.set(Some(handler(jobs)));
                }
                let reply = running.as_mut().as_pin_mut().map_or(Poll::Pending, |f| f.poll(cx));
                reply.map(|reply| reply.unpack(jobs.len(), outcomes))
            });
            match telemetry.within(|| catch_unwind(step)) {
                Ok(progress) => progress.map(Ok),
                Err(panic) => Poll::Ready(Err(Failure::from_panic(&*panic))),
            }
        });
        let cut_off = || context.has_reached(Stage::Overdue) || seat.is_late(&seat.desk.lock());
        first_of(attempt, seat.bell.until(cut_off)).await
    };
    seat.in_handler.store(false, Relaxed);
    let late = context.policy.time_limit.is_some() && {
        let mut desk = seat.desk.lock();
        let late = seat.is_late(&desk);
        desk.deadline = None;
        late
    };
    if late {
        context.ledger.report.lock().timed_out += 1;
    }
    let outcome = match finished {
        Some(Ok(())) => return,
        Some(Err(panic)) => {
            context.ledger.report.lock().panicked += 1;
            Outcome::Failed(panic)
        }
        None if late => Outcome::Failed(Interruption::TimedOut.into()),
        None => Outcome::Untried,
    };
    outcome.unpack(jobs.len(), outcomes);
}
