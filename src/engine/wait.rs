//! The wait loop shared by all blocking and async calls: register a waker, try the operation,
//! sleep.

use super::Engine;
use super::shards::Shard;
use super::waiters::{WaiterId, WaiterKind, Waiters};
#[cfg(feature = "tokio")]
use crate::clock;
use crate::clock::{Time, WakerRegistration};
#[cfg(feature = "tokio")]
use crate::error::Error;
use crate::error::Result;
use crate::util::sync::{self, Condvar, Mutex};
use crossbeam_utils::Backoff;
#[cfg(feature = "tokio")]
use std::future::poll_fn;
#[cfg(feature = "tokio")]
use std::pin::pin;
use std::sync::Arc;
#[cfg(feature = "tokio")]
use std::task::{Poll, ready};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

/// A stream remains a broadcast waiter while the wait list is no longer than this.
const SHORT_LIST: usize = 4;

/// The maximum real time between checks on a timer owner whose tokio runtime may be paused and
/// auto-advancing.
const PAUSED_CHECK: Duration = Duration::from_secs(1);

/// The condition that a call waits for. Each has its own wait list, so that a waiter cannot consume
/// a wake-up meant for a different condition.
#[derive(Clone, Copy)]
pub(crate) enum WaitFor {
    Message,
    Capacity,
    Drain,
}

/// The state of one waiting call. Dropping it deregisters the waiter, and forwards any wake-up that
/// it did not use.
pub(super) struct Wait<'q> {
    engine: &'q Engine,
    wait_for: WaitFor,
    kind: WaiterKind,
    /// The time at which the wait ends, on the queue's clock.
    deadline: Time,
    /// The clock's offset when the wait began.
    offset: Duration,
    id: Option<WaiterId>,
    registration: Option<WakerRegistration<'q>>,
}

pub(super) enum Step<T> {
    /// The result of the attempt, or `None` if the wait timed out.
    Done(Option<T>),
    /// Poll again when woken, or at the latest when the queue's clock reaches this time. If it is
    /// `None`, poll when the wait is overdue.
    Sleep(Option<Time>),
}

impl<'q> Wait<'q> {
    pub(crate) fn new(
        engine: &'q Engine,
        wait_for: WaitFor,
        kind: WaiterKind,
        length: Duration,
    ) -> Self {
        let (offset, deadline) = (engine.clock.offset(), engine.clock.time().plus(length));
        Self { engine, wait_for, kind, deadline, offset, id: None, registration: None }
    }

    /// Registers `waker` and then runs `attempt`, so that no change after the attempt can be
    /// missed. `overdue` means that the wait's length has elapsed on the caller's clock, regardless
    /// of the queue's clock.
    ///
    /// An attempt that returns `None` must have advanced every shard to the current time.
    pub(crate) fn poll<T>(
        &mut self,
        waker: &Waker,
        overdue: bool,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<Step<T>> {
        self.registration = self.engine.clock.wake_on_advance(waker);
        loop {
            if self.kind == WaiterKind::Stream && self.waiters().len() > SHORT_LIST {
                self.kind = WaiterKind::Future;
            }
            let id = self.waiters().register(self.id, self.kind, waker);
            self.id = Some(id);
            if let WaitFor::Message = self.wait_for {
                // A receive does not lock an inbox that seems empty. After this, either it sees a
                // send to that inbox, or the sender sees this waiter.
                self.engine.shards.iter().for_each(|shard| drop(shard.inbox.lock()));
            }
            let now = self.engine.clock.time();
            let result = attempt()?;
            if result.is_some() || overdue || now >= self.deadline {
                return Ok(Step::Done(result));
            }
            let mut next_check = self.engine.next_deadline();
            if self.kind.is_queued() {
                let time_until = |time: Time| self.timer_owner_check_delay(time.since(now));
                next_check = self.waiters().next_check(id, self.kind, next_check, time_until);
            }
            if next_check <= now {
                continue;
            }
            let Some(clock) = self.engine.clock.manual() else {
                // After an advance, the deadline comes before the wait is overdue.
                let is_early = next_check < self.deadline
                    || (self.engine.clock.offset() != self.offset && self.deadline < Time::NEVER);
                return Ok(Step::Sleep(is_early.then_some(next_check.min(self.deadline))));
            };
            self.registration = clock.register_waker(now, waker);
            if self.registration.is_some() {
                return Ok(Step::Sleep(None));
            }
        }
    }

    /// Returns the real time after which to check on a timer owner that sleeps for `length` on the
    /// queue's clock.
    fn timer_owner_check_delay(&self, length: Duration) -> Option<Duration> {
        let clock = &self.engine.clock;
        let length = if clock.is_tokio() { length.min(PAUSED_CHECK) } else { length };
        // Advancing a manual clock wakes every waiter.
        clock.manual().is_none().then_some(length)
    }

    fn waiters(&self) -> &'q Waiters {
        match self.wait_for {
            WaitFor::Capacity => &self.engine.senders,
            WaitFor::Drain => &self.engine.drain_waiters,
            WaitFor::Message => &self.engine.receivers,
        }
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.registration = None;
        let (Some(id), waiters) = (self.id, self.waiters()) else { return };
        waiters.deregister(id);
        if waiters.any() && self.kind.is_queued() {
            waiters.wake(self.engine.available_for(self.wait_for));
            waiters.ensure_timer(self.engine.next_deadline());
        }
    }
}

impl Engine {
    /// Starts waiting for a message, for a caller that waits on several queues at once and makes
    /// its own attempts. `may_decline` means that it may leave an available message and go on
    /// waiting.
    ///
    /// Call the result before each attempt. It registers a waker for the next change, and returns
    /// the time by which to make another attempt even if not woken. Dropping it forwards any
    /// wake-up that the caller did not use.
    pub(crate) fn watch_messages(
        &self,
        is_async: bool,
        may_decline: bool,
    ) -> impl FnMut(&Waker) -> Time + Send {
        // A waiter that may decline a message must not use up another waiter's wake-up.
        let kind = match (may_decline, is_async) {
            (true, _) => WaiterKind::Broadcast,
            (false, true) => WaiterKind::Future,
            (false, false) => self.thread_waiter_kind(),
        };
        let mut wait = Wait::new(self, WaitFor::Message, kind, Duration::MAX);
        let advance = || {
            for shard in 0..self.shards.len() {
                self.with_shard(shard, |state| state.recompute_deadline());
            }
            Ok(None::<()>)
        };
        move |waker| match wait.poll(waker, false, advance) {
            Ok(Step::Sleep(Some(time))) => time,
            _ => Time::NEVER,
        }
    }

    fn thread_waiter_kind(&self) -> WaiterKind {
        // A sleeping thread cannot notice a paused runtime auto-advancing, so it must not own the
        // timer.
        if self.clock.is_tokio() { WaiterKind::Broadcast } else { WaiterKind::Thread }
    }

    /// Repeats `attempt` until it returns a result or `length` has elapsed, blocking in between.
    /// It makes no attempt if `length` is zero.
    pub(crate) fn block_on<T>(
        &self,
        wait_for: WaitFor,
        length: Duration,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        if length.is_zero() {
            return Ok(None);
        }
        let mut wait = Wait::new(self, wait_for, self.thread_waiter_kind(), length);
        let end = Instant::now().checked_add(length);
        // Spin first. On a busy queue, the next message arrives sooner than a thread can sleep and
        // wake.
        let backoff = Backoff::new();
        while sync::SPIN && !backoff.is_completed() {
            backoff.snooze();
            let is_futile =
                matches!(wait_for, WaitFor::Capacity) && self.counters.capacity.seems_full();
            if !is_futile && let Some(result) = attempt()? {
                return Ok(Some(result));
            }
        }
        let parker = Arc::new(Parker::default());
        let waker = Waker::from(parker.clone());
        loop {
            let overdue = end.is_some_and(|end| Instant::now() >= end);
            let next_check = match wait.poll(&waker, overdue, &mut attempt)? {
                Step::Done(result) => return Ok(result),
                Step::Sleep(time) => time.map(|time| time.since(self.clock.time())),
            };
            let next_check = next_check.and_then(|span| Instant::now().checked_add(span));
            parker.park(next_check.into_iter().chain(end).min());
        }
    }

    /// Returns a lower bound on the time of the next timed change in any shard.
    pub(crate) fn next_deadline(&self) -> Time {
        self.shards
            .iter()
            .map(|shard| shard.state.lock().next_deadline())
            .min()
            .unwrap_or(Time::NEVER)
    }

    /// Returns how many waiters for this condition could proceed now.
    fn available_for(&self, wait_for: WaitFor) -> usize {
        match wait_for {
            WaitFor::Message => {
                let in_shard = |shard: &Shard| {
                    let state = shard.state.lock();
                    state.available() + shard.inbox.lock().len()
                };
                self.shards.iter().map(in_shard).sum()
            }
            WaitFor::Capacity => self.counters.capacity.room(&self.config()),
            // Drain waiters are always woken all at once.
            WaitFor::Drain => 0,
        }
    }
}

/// Parks a blocking caller's thread until its waker is called.
#[derive(Default)]
struct Parker {
    woken: Mutex<bool>,
    condvar: Condvar,
}

impl Parker {
    fn park(&self, until: Option<Instant>) {
        let mut woken = self.woken.lock();
        if !*woken {
            woken = self.condvar.wait(woken, until);
        }
        *woken = false;
    }
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        *self.woken.lock() = true;
        self.condvar.notify_all();
    }
}

#[cfg(feature = "tokio")]
impl Engine {
    /// Repeats `attempt` until it returns a result or `length` has elapsed. It makes no attempt if
    /// `length` is zero.
    ///
    /// This is cancel-safe, because a successful attempt is returned from the same poll.
    pub(crate) async fn wait_async<T>(
        &self,
        wait_for: WaitFor,
        length: Duration,
        attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        self.wait_async_as(WaiterKind::Future, wait_for, length, attempt).await
    }

    pub(crate) async fn wait_async_as<T>(
        &self,
        kind: WaiterKind,
        wait_for: WaitFor,
        length: Duration,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        if length.is_zero() {
            return Ok(None);
        }
        let mut wait = Wait::new(self, wait_for, kind, length);
        let (start, real_start) = (tokio::time::Instant::now(), Instant::now());
        let sleep = |next_check| async move {
            match next_check {
                Some(time) => self.clock.try_sleep_until(time).await,
                None => clock::sleep(length.saturating_sub(start.elapsed())).await,
            }
        };
        let mut timer = pin!(sleep(None));
        let mut set_for = None;
        let mut overdue = false;
        poll_fn(|cx| {
            loop {
                let next_check = match wait.poll(cx.waker(), overdue, &mut attempt)? {
                    Step::Done(result) => return Poll::Ready(Ok(result)),
                    Step::Sleep(next_check) => next_check,
                };
                if set_for != Some(next_check) {
                    // Even a paused runtime may sleep in real time, so check that the deadline
                    // still exists.
                    if next_check.is_some() && self.recompute_deadlines() {
                        continue;
                    }
                    set_for = Some(next_check);
                    timer.set(sleep(next_check));
                }
                ready!(timer.as_mut().poll(cx)).map_err(Error::Spawn)?;
                (set_for, overdue) = (None, next_check.is_none() || real_start.elapsed() >= length);
            }
        })
        .await
    }

    /// Recomputes each shard's next deadline. Returns `true` if any of them moved later.
    fn recompute_deadlines(&self) -> bool {
        let moved = self.shards.iter().filter(|shard| {
            let mut state = shard.state.lock();
            let before = state.next_deadline();
            state.recompute_deadline();
            state.next_deadline() != before
        });
        moved.count() > 0
    }
}
