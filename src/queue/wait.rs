//! The one loop through which every call waits: enlist, look, sleep.

use super::engine::{Engine, Shard};
use super::waiters::{Ticket, Waiters};
use crate::clock::{Alarm, Time};
use crate::error::Result;
use crate::sync::{self, Condvar, Mutex, Ordering};
use crossbeam_utils::Backoff;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

/// What a call waits for. Each kind has its own line, so that none takes another's wake-up.
#[derive(Clone, Copy)]
pub(super) enum Need {
    Message,
    Room,
    Drain,
}

/// One call's wait. Dropping it leaves the line, and passes on whatever it was woken for.
pub(super) struct Wait<'q> {
    engine: &'q Engine,
    need: Need,
    /// When the wait ends by the queue's clock.
    deadline: Time,
    /// When it ends in real time, which matters if that clock is manual.
    real_deadline: Option<Instant>,
    ticket: Option<Ticket>,
    alarm: Option<Alarm>,
}

pub(super) enum Step<T> {
    /// The attempt's result, or `None` if the time ran out.
    Done(Option<T>),
    /// Poll again when woken, or at this instant.
    Sleep(Option<Instant>),
}

impl<'q> Wait<'q> {
    pub(super) fn new(engine: &'q Engine, need: Need, length: Duration) -> Self {
        let deadline = engine.clock.now().plus(length);
        let real_deadline = Instant::now().checked_add(length);
        Self { engine, need, deadline, real_deadline, ticket: None, alarm: None }
    }

    /// Makes `attempt`, having arranged that `waker` hears of anything that it just missed.
    ///
    /// An attempt that comes to nothing must have brought every shard up to date.
    pub(super) fn poll<T>(
        &mut self,
        waker: &Waker,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<Step<T>> {
        self.cancel_alarm();
        loop {
            let ticket = self.waiters().enlist(self.ticket, waker);
            self.ticket = Some(ticket);
            let now = self.engine.clock.now();
            let result = attempt()?;
            if result.is_some() || self.is_over(now) {
                return Ok(Step::Done(result));
            }
            let next_look = self.waiters().next_look(ticket, self.engine.due());
            if next_look <= now {
                continue;
            }
            let Some(clock) = self.engine.clock.manual() else {
                let next_look = (next_look < self.deadline).then(|| next_look.since(now));
                let next_look = next_look.and_then(|span| Instant::now().checked_add(span));
                return Ok(Step::Sleep(next_look.or(self.real_deadline)));
            };
            self.alarm = clock.set_alarm(now, waker);
            if self.alarm.is_some() {
                return Ok(Step::Sleep(self.real_deadline));
            }
        }
    }

    fn is_over(&self, now: Time) -> bool {
        now >= self.deadline || self.real_deadline.is_some_and(|end| Instant::now() >= end)
    }

    fn waiters(&self) -> &'q Waiters {
        match self.need {
            Need::Message => &self.engine.receivers,
            Need::Room => &self.engine.senders,
            Need::Drain => &self.engine.drainers,
        }
    }

    fn cancel_alarm(&mut self) {
        if let (Some(alarm), Some(clock)) = (self.alarm.take(), self.engine.clock.manual()) {
            clock.cancel_alarm(alarm);
        }
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.cancel_alarm();
        let (Some(ticket), waiters) = (self.ticket, self.waiters()) else { return };
        waiters.leave(ticket);
        if waiters.any() {
            waiters.wake(self.engine.on_offer(self.need));
            waiters.watch(self.engine.due());
        }
    }
}

impl Engine {
    /// Repeats `attempt` until it has a result or `length` has passed, blocking in between.
    /// The caller has made a first attempt.
    pub(super) fn block_on<T>(
        &self,
        need: Need,
        length: Duration,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        if length.is_zero() {
            return Ok(None);
        }
        let mut wait = Wait::new(self, need, length);
        // On a busy queue the next message comes sooner than a thread can sleep and wake.
        let backoff = Backoff::new();
        while sync::SPIN && !backoff.is_completed() {
            backoff.snooze();
            if let Some(result) = attempt()? {
                return Ok(Some(result));
            }
        }
        let parker = Arc::new(Parker::default());
        let waker = Waker::from(parker.clone());
        loop {
            match wait.poll(&waker, &mut attempt)? {
                Step::Done(result) => return Ok(result),
                Step::Sleep(until) => parker.park(until),
            }
        }
    }

    /// A time before which nothing happens in any shard by itself.
    fn due(&self) -> Time {
        self.shards.iter().map(|shard| shard.store.lock().due()).min().unwrap_or(Time::NEVER)
    }

    /// How many waiters with this need could be served now.
    fn on_offer(&self, need: Need) -> usize {
        match need {
            Need::Message => {
                let in_shard = |shard: &Shard| {
                    let store = shard.store.lock();
                    store.available() + shard.inbox.lock().len()
                };
                self.shards.iter().map(in_shard).sum()
            }
            Need::Room => {
                let capacity = self.config().capacity.unwrap_or(usize::MAX);
                capacity.saturating_sub(self.counters.held.load(Ordering::Relaxed))
            }
            // They are only ever woken all together.
            Need::Drain => 0,
        }
    }
}

/// Puts a blocking caller to sleep.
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
