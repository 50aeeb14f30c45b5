//! The callers that wait for one thing, and the rules for waking them.
//!
//! A wake-up carries no message: it only makes a waiter look again. Among the sleepers, one
//! *keeper* sleeps no later than the queue's next deadline, so that the others need not.
//!
//! A future can be kept and never polled again. So while other waiters rely on one, a watchdog
//! timer checks that it is polled in time, and wakes others if it is not.

use crate::clock::{Time, Timer};
use crate::util::sync::{AtomicUsize, Mutex, Ordering};
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};
use std::{io, iter, mem};

/// How long a woken future may go unpolled before others are woken in its place.
const GRACE: Duration = Duration::from_millis(10);

/// A waiter's place in line.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

/// How far other waiters can rely on this one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// A blocked thread. It acts on a wake-up or passes it on, and can be the keeper.
    Thread,
    /// A future, which does the same for as long as it is polled.
    Future,
    /// Nobody relies on it. It gets every wake-up, besides whoever that was for, and minds the
    /// deadlines for itself alone.
    Onlooker,
    /// A stream, which is often left unpolled. It is an onlooker while the line is short, which
    /// costs little and needs no watchdog, and then becomes a `Future`.
    Stream,
}

impl Role {
    pub(super) fn is_in_line(self) -> bool {
        matches!(self, Role::Thread | Role::Future)
    }
}

pub(crate) struct Waiters {
    /// The length of `line`, readable without its lock. The watchdog can leave it too high until
    /// the next edit, which costs only a look at the line.
    ///
    /// Relaxed is enough. A waiter enlists and then looks at the queue under a shard's lock;
    /// whoever changes the queue does so under that lock and then reads this. One of them has
    /// the lock second, and sees what the other did.
    count: AtomicUsize,
    line: Arc<Mutex<Line>>,
}

#[derive(Default)]
struct Line {
    myself: Weak<Mutex<Line>>,
    /// Those who have not been woken since they enlisted.
    sleepers: BTreeMap<Ticket, (Role, Waker)>,
    onlookers: BTreeMap<Ticket, Waker>,
    issued: u64,
    keeper: Option<Keeper>,
    /// The futures that others rely on, and by when each must be polled.
    expected: BTreeMap<Ticket, Instant>,
    /// Fires no later than the first of those times.
    watchdog: Option<Timer>,
}

/// Who will look at the queue again, and by when.
#[derive(Clone, Copy)]
struct Keeper {
    ticket: Ticket,
    role: Role,
    until: Time,
}

impl Default for Waiters {
    fn default() -> Self {
        let line = |myself: &Weak<_>| Line { myself: myself.clone(), ..Line::default() };
        Self { count: AtomicUsize::new(0), line: Arc::new_cyclic(|it| Mutex::new(line(it))) }
    }
}

impl Waiters {
    #[inline]
    pub(crate) fn any(&self) -> bool {
        self.len() > 0
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.count.load(Ordering::Relaxed)
    }

    /// Joins the line, or rejoins it at the place that `ticket` held.
    pub(crate) fn enlist(&self, ticket: Option<Ticket>, role: Role, waker: &Waker) -> Ticket {
        let waker = waker.clone();
        let (ticket, _replaced) = self.edit(|line| {
            line.issued += 1;
            let replaced = ticket.and_then(|ticket| line.remove(ticket));
            let ticket = ticket.unwrap_or(Ticket(line.issued));
            if role.is_in_line() {
                line.sleepers.insert(ticket, (role, waker));
            } else {
                line.onlookers.insert(ticket, waker);
            }
            (ticket, replaced)
        });
        ticket
    }

    /// When a waiter that has found nothing must look again: at `due` if nobody else will.
    ///
    /// `time_until` gives the real time after which to check on a keeper that sleeps until some
    /// time of the queue's clock, or `None` if there is no need.
    pub(super) fn next_look(
        &self,
        ticket: Ticket,
        role: Role,
        due: Time,
        time_until: impl FnOnce(Time) -> Option<Duration>,
    ) -> Time {
        if due == Time::NEVER {
            return due;
        }
        let mut line = self.line.lock();
        let other = line.keeper.filter(|keeper| keeper.until <= due);
        let keeper = *line.keeper.insert(other.unwrap_or(Keeper { ticket, role, until: due }));
        let is_relied_on = other.is_some() || line.sleepers.keys().any(|&it| it != ticket);
        let is_unwatched = keeper.role == Role::Future
            && is_relied_on
            && time_until(keeper.until).is_some_and(|it| line.expect(keeper.ticket, it).is_err());
        if is_unwatched && other.is_none() {
            // With no watchdog, each waiter has to learn the deadline and mind it for itself.
            let own = line.sleepers.remove_entry(&ticket);
            let others = line.take_all();
            line.sleepers.extend(own);
            drop(line);
            others.for_each(Waker::wake);
        }
        if other.is_some() && !is_unwatched { Time::NEVER } else { due }
    }

    pub(super) fn leave(&self, ticket: Ticket) {
        let _waker = self.edit(|line| line.remove(ticket));
    }

    /// Wakes the `count` that have waited longest.
    #[inline]
    pub(crate) fn wake(&self, count: usize) {
        if self.any() && count > 0 {
            self.wake_first(count);
        }
    }

    fn wake_first(&self, count: usize) {
        // Those who enlist meanwhile have seen the change for themselves.
        for _ in 0..count.min(self.len()) {
            if !self.wake_with_onlookers(|line| line.take_first().into_iter().flatten()) {
                break;
            }
        }
    }

    pub(crate) fn wake_all(&self) {
        if self.any() {
            self.wake_with_onlookers(Line::take_all);
        }
    }

    /// Makes sure that somebody looks at the queue by `due`.
    pub(super) fn watch(&self, due: Time) {
        if self.any() && due < Time::NEVER {
            self.wake_with_onlookers(|line| line.take_keeper(due).into_iter().flatten());
        }
    }

    /// Wakes the onlookers and those `chosen`, and returns whether any were.
    fn wake_with_onlookers<W: Iterator<Item = Waker>>(
        &self,
        chosen: impl FnOnce(&mut Line) -> W,
    ) -> bool {
        let (onlookers, chosen) = self.edit(|line| (mem::take(&mut line.onlookers), chosen(line)));
        onlookers.into_values().for_each(Waker::wake);
        chosen.map(Waker::wake).count() > 0
    }

    /// Wakers come out through the result, to be woken or dropped after the lock is released.
    fn edit<R>(&self, edit: impl FnOnce(&mut Line) -> R) -> R {
        let mut line = self.line.lock();
        let result = edit(&mut line);
        self.count.store(line.sleepers.len() + line.onlookers.len(), Ordering::Relaxed);
        result
    }
}

/// The wakers to wake for one chosen sleeper: its own and, if it cannot be watched, all others.
type Chosen = iter::Chain<iter::Once<Waker>, std::vec::IntoIter<Waker>>;

impl Line {
    fn remove(&mut self, ticket: Ticket) -> Option<Waker> {
        self.keeper.take_if(|keeper| keeper.ticket == ticket);
        self.expected.remove(&ticket);
        let waker = self.sleepers.remove(&ticket).map(|(_, waker)| waker);
        waker.or_else(|| self.onlookers.remove(&ticket))
    }

    fn take_all(&mut self) -> impl Iterator<Item = Waker> + use<> {
        mem::take(&mut self.sleepers).into_values().map(|(_, waker)| waker)
    }

    fn take_first(&mut self) -> Option<Chosen> {
        let (ticket, (role, waker)) = self.sleepers.pop_first()?;
        Some(self.rely_on(ticket, role, waker))
    }

    /// Appoints a keeper, unless there is one that will look by `due`.
    fn take_keeper(&mut self, due: Time) -> Option<Chosen> {
        if self.keeper.is_some_and(|keeper| keeper.until <= due) {
            return None;
        }
        // The last in line is the least likely to leave soon, and have to hand over.
        let (ticket, (role, waker)) = self.sleepers.pop_last()?;
        self.keeper = Some(Keeper { ticket, role, until: due });
        Some(self.rely_on(ticket, role, waker))
    }

    fn rely_on(&mut self, ticket: Ticket, role: Role, waker: Waker) -> Chosen {
        let is_unwatched = role == Role::Future
            && !self.sleepers.is_empty()
            && self.expect(ticket, Duration::ZERO).is_err();
        iter::once(waker).chain(if is_unwatched { self.take_all().collect() } else { Vec::new() })
    }

    /// Has the watchdog check on a future that should be polled after `delay`.
    fn expect(&mut self, ticket: Ticket, delay: Duration) -> io::Result<()> {
        let Some(deadline) = Instant::now().checked_add(delay.saturating_add(GRACE)) else {
            return Ok(());
        };
        self.set_watchdog(deadline)?;
        let expected = self.expected.entry(ticket).or_insert(deadline);
        *expected = deadline.min(*expected);
        Ok(())
    }

    fn set_watchdog(&mut self, deadline: Instant) -> io::Result<()> {
        if self.watchdog.as_ref().is_none_or(|timer| deadline < timer.deadline()) {
            let waker = Arc::new(Watchdog(self.myself.clone())).into();
            self.watchdog = Some(Timer::start(deadline, waker)?);
        }
        Ok(())
    }

    /// Gives up on the futures that are overdue, and returns the wakers to wake.
    fn replace_overdue(&mut self) -> Vec<Waker> {
        let now = Instant::now();
        let overdue = self.expected.iter().filter(|&(_, &deadline)| deadline <= now);
        let overdue: Vec<_> = overdue.map(|(&ticket, _)| ticket).collect();
        let mut wakers: Vec<_> = overdue.iter().filter_map(|&ticket| self.remove(ticket)).collect();
        self.watchdog = None;
        // Two for each, so that a long run of stalled futures is passed in a few rounds.
        wakers.extend(iter::from_fn(|| self.take_first()).take(2 * overdue.len()).flatten());
        if self.expected.values().min().copied().is_some_and(|it| self.set_watchdog(it).is_err()) {
            wakers.extend(self.take_all());
        }
        wakers
    }
}

struct Watchdog(Weak<Mutex<Line>>);

impl Wake for Watchdog {
    fn wake(self: Arc<Self>) {
        let wakers = self.0.upgrade().map(|line| line.lock().replace_overdue());
        wakers.into_iter().flatten().for_each(Waker::wake);
    }
}
