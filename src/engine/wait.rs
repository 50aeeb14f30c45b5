//! The one loop through which every call waits, on a thread or in a task: register, try, sleep.

use super::Engine;
use super::shards::Shard;
use super::waiters::{Role, Ticket, Waiters};
#[cfg(feature = "tokio")]
use crate::clock;
use crate::clock::{Reminder, Time};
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

/// The most waiters that a stream can be among, and still be an onlooker.
const SHORT_LINE: usize = 4;

/// The longest real time between checks on a keeper whose runtime may be skipping ahead.
const PAUSED_CHECK: Duration = Duration::from_secs(1);

/// What a call waits for. Each kind has its own line, so that none takes another's wake-up.
#[derive(Clone, Copy)]
pub(crate) enum Need {
    Message,
    Room,
    Drain,
}

/// One call's wait. Dropping it leaves the line, and passes on whatever it was woken for.
pub(super) struct Wait<'q> {
    engine: &'q Engine,
    need: Need,
    role: Role,
    /// When the wait ends by the queue's clock.
    deadline: Time,
    ticket: Option<Ticket>,
    reminder: Option<Reminder<'q>>,
}

pub(super) enum Step<T> {
    /// The attempt's result, or `None` if the time ran out.
    Done(Option<T>),
    /// Poll again when woken. Failing that, poll when the queue's clock shows this time or,
    /// without one, when the wait is overdue.
    Sleep(Option<Time>),
}

impl<'q> Wait<'q> {
    pub(crate) fn new(engine: &'q Engine, need: Need, role: Role, length: Duration) -> Self {
        let deadline = engine.clock.time().plus(length);
        Self { engine, need, role, deadline, ticket: None, reminder: None }
    }

    /// Makes `attempt`, having arranged that `waker` hears of anything that it just missed.
    /// The wait is `overdue` once its length has passed for the caller, whatever the queue's
    /// clock shows.
    ///
    /// An attempt that comes to nothing must have brought every shard up to date.
    pub(crate) fn poll<T>(
        &mut self,
        waker: &Waker,
        overdue: bool,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<Step<T>> {
        self.reminder = None;
        loop {
            if self.role == Role::Stream && self.waiters().len() > SHORT_LINE {
                self.role = Role::Future;
            }
            let ticket = self.waiters().enlist(self.ticket, self.role, waker);
            self.ticket = Some(ticket);
            let now = self.engine.clock.time();
            let result = attempt()?;
            if result.is_some() || overdue || now >= self.deadline {
                return Ok(Step::Done(result));
            }
            let mut next_look = self.engine.due();
            if self.role.is_in_line() {
                let time_until = |time: Time| self.keeper_check(time.since(now));
                next_look = self.waiters().next_look(ticket, self.role, next_look, time_until);
            }
            if next_look <= now {
                continue;
            }
            let Some(clock) = self.engine.clock.manual() else {
                return Ok(Step::Sleep((next_look < self.deadline).then_some(next_look)));
            };
            self.reminder = clock.set_reminder(now, waker);
            if self.reminder.is_some() {
                return Ok(Step::Sleep(None));
            }
        }
    }

    /// After how much real time to check on a keeper that sleeps for `length` of the queue's.
    fn keeper_check(&self, length: Duration) -> Option<Duration> {
        let clock = &self.engine.clock;
        let length = if clock.follows_a_runtime() { length.min(PAUSED_CHECK) } else { length };
        // Advancing a manual clock wakes every waiter.
        clock.manual().is_none().then_some(length)
    }

    fn waiters(&self) -> &'q Waiters {
        match self.need {
            Need::Room => &self.engine.senders,
            Need::Drain => &self.engine.drainers,
            Need::Message => &self.engine.receivers,
        }
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.reminder = None;
        let (Some(ticket), waiters) = (self.ticket, self.waiters()) else { return };
        waiters.leave(ticket);
        if waiters.any() && self.role.is_in_line() {
            waiters.wake(self.engine.on_offer(self.need));
            waiters.watch(self.engine.due());
        }
    }
}

impl Engine {
    /// Repeats `attempt` until it has a result or `length` has passed, blocking in between.
    /// The caller has made a first attempt.
    pub(crate) fn block_on<T>(
        &self,
        need: Need,
        length: Duration,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        if length.is_zero() {
            return Ok(None);
        }
        // A sleeping thread does not notice a paused runtime skipping ahead.
        let role = if self.clock.follows_a_runtime() { Role::Onlooker } else { Role::Thread };
        let mut wait = Wait::new(self, need, role, length);
        let end = Instant::now().checked_add(length);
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
            let overdue = end.is_some_and(|end| Instant::now() >= end);
            let next_look = match wait.poll(&waker, overdue, &mut attempt)? {
                Step::Done(result) => return Ok(result),
                Step::Sleep(time) => time.map(|time| time.since(self.clock.time())),
            };
            let next_look = next_look.and_then(|span| Instant::now().checked_add(span));
            parker.park(next_look.into_iter().chain(end).min());
        }
    }

    /// A time before which nothing happens in any shard by itself.
    pub(crate) fn due(&self) -> Time {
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
            Need::Room => self.counters.held.room(&self.config()),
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

#[cfg(feature = "tokio")]
impl Engine {
    /// Repeats `attempt` until it has a result or `length` has passed. The caller has made a
    /// first attempt. A result is claimed only in the poll that returns it.
    pub(crate) async fn wait_for<T>(
        &self,
        need: Need,
        length: Duration,
        attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        self.wait_as(Role::Future, need, length, attempt).await
    }

    pub(crate) async fn wait_as<T>(
        &self,
        role: Role,
        need: Need,
        length: Duration,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        if length.is_zero() {
            return Ok(None);
        }
        let mut wait = Wait::new(self, need, role, length);
        let (start, real_start) = (tokio::time::Instant::now(), Instant::now());
        let sleep = |next_look| async move {
            match next_look {
                Some(time) => self.clock.try_reach(time).await,
                None => clock::sleep(length.saturating_sub(start.elapsed())).await,
            }
        };
        let mut timer = pin!(sleep(None));
        let mut set_for = None;
        let mut overdue = false;
        poll_fn(|cx| {
            loop {
                let next_look = match wait.poll(cx.waker(), overdue, &mut attempt)? {
                    Step::Done(result) => return Poll::Ready(Ok(result)),
                    Step::Sleep(next_look) => next_look,
                };
                if set_for != Some(next_look) {
                    // A paused runtime may sleep in real time, so not for a deadline that has gone.
                    if next_look.is_some() && self.sharpen() {
                        continue;
                    }
                    set_for = Some(next_look);
                    timer.set(sleep(next_look));
                }
                ready!(timer.as_mut().poll(cx)).map_err(Error::Spawn)?;
                (set_for, overdue) = (None, next_look.is_none() || real_start.elapsed() >= length);
            }
        })
        .await
    }

    /// Works out each shard's next deadline afresh, and returns whether any had been put off.
    fn sharpen(&self) -> bool {
        let moved = self.shards.iter().filter(|shard| {
            let mut store = shard.store.lock();
            let before = store.due();
            store.sharpen();
            store.due() != before
        });
        moved.count() > 0
    }
}
