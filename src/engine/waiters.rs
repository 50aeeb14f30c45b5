//! A list of callers waiting for the same condition, and the rules for waking them.
//!
//! A wake-up does not carry a message. It only makes the waiter check the queue again. One waiter,
//! the *timer owner*, sleeps no later than the queue's next deadline, so that the others need no
//! timer for it.
//!
//! A future can be kept alive without ever being polled again. While other waiters depend on a
//! future, a watchdog timer therefore checks that it is polled in time, and wakes other waiters if
//! it is not.

use crate::clock::{Time, Timer};
use crate::util::sync::{AtomicUsize, Mutex, Ordering};
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};
use std::{io, iter, mem};

/// How long a woken future may go unpolled before others are woken in its place.
const GRACE: Duration = Duration::from_millis(10);

/// Identifies a waiter. Ids increase, so they also give the order of arrival.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WaiterId(u64);

/// The type of a waiter, which determines whether other waiters can depend on it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WaiterKind {
    /// A blocked thread. It always handles a wake-up or forwards it, and can be the timer owner.
    Thread,
    /// A future. It behaves like a thread for as long as it is polled.
    Future,
    /// A waiter that no other depends on. It receives every wake-up, in addition to the waiter that
    /// was selected, and keeps its own timer for deadlines.
    Broadcast,
    /// A stream, which is often left unpolled. While the list is short it acts as `Broadcast`,
    /// which is cheap and needs no watchdog. When the list grows, it becomes a `Future`.
    Stream,
}

impl WaiterKind {
    pub(super) fn is_queued(self) -> bool {
        matches!(self, WaiterKind::Thread | WaiterKind::Future)
    }
}

pub(crate) struct Waiters {
    /// The length of `list`, readable without locking it. The watchdog can leave it too high until
    /// the next edit, which only causes an unnecessary check of the list.
    ///
    /// Relaxed ordering is sufficient. A waiter registers and then checks the queue under a shard's
    /// lock. A thread that changes the queue does so under the same lock, and then reads this
    /// count. Whichever acquires the lock second sees the other's write.
    count: AtomicUsize,
    list: Arc<Mutex<WaitList>>,
}

#[derive(Default)]
struct WaitList {
    weak_self: Weak<Mutex<WaitList>>,
    /// The queued waiters that have not been woken since they registered.
    sleepers: BTreeMap<WaiterId, (WaiterKind, Waker)>,
    broadcast: BTreeMap<WaiterId, Waker>,
    last_id: u64,
    timer_owner: Option<TimerOwner>,
    /// The futures that other waiters depend on, each with the time by which it must be polled.
    expected: BTreeMap<WaiterId, Instant>,
    /// Fires no later than the earliest time in `expected`.
    watchdog: Option<Timer>,
}

/// The waiter that has committed to checking the queue again by `until`.
#[derive(Clone, Copy)]
struct TimerOwner {
    id: WaiterId,
    kind: WaiterKind,
    until: Time,
}

impl Default for Waiters {
    fn default() -> Self {
        let list =
            |weak_self: &Weak<_>| WaitList { weak_self: weak_self.clone(), ..WaitList::default() };
        Self { count: AtomicUsize::new(0), list: Arc::new_cyclic(|it| Mutex::new(list(it))) }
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

    /// Adds a waiter to the end of the list or, if `id` is given, at its previous position.
    pub(crate) fn register(
        &self,
        id: Option<WaiterId>,
        kind: WaiterKind,
        waker: &Waker,
    ) -> WaiterId {
        let waker = waker.clone();
        let (id, _replaced) = self.edit(|list| {
            list.last_id += 1;
            let replaced = id.and_then(|id| list.remove(id));
            let id = id.unwrap_or(WaiterId(list.last_id));
            if kind.is_queued() {
                list.sleepers.insert(id, (kind, waker));
            } else {
                list.broadcast.insert(id, waker);
            }
            (id, replaced)
        });
        id
    }

    /// Returns the time at which a waiter whose attempt failed must check again: `next_deadline`,
    /// or `Time::NEVER` if another waiter owns the timer.
    ///
    /// `time_until` converts the timer owner's wake-up time on the queue's clock to the real delay
    /// after which the watchdog should check on it. It returns `None` if no check is needed.
    pub(super) fn next_check(
        &self,
        id: WaiterId,
        kind: WaiterKind,
        next_deadline: Time,
        time_until: impl FnOnce(Time) -> Option<Duration>,
    ) -> Time {
        if next_deadline == Time::NEVER {
            return next_deadline;
        }
        let mut list = self.list.lock();
        let other = list.timer_owner.filter(|timer_owner| timer_owner.until <= next_deadline);
        let timer_owner = *list.timer_owner.insert(other.unwrap_or(TimerOwner {
            id,
            kind,
            until: next_deadline,
        }));
        let is_relied_on = other.is_some() || list.sleepers.keys().any(|&it| it != id);
        let is_unwatched = timer_owner.kind == WaiterKind::Future
            && is_relied_on
            && time_until(timer_owner.until)
                .is_some_and(|it| list.expect_poll(timer_owner.id, it).is_err());
        if is_unwatched && other.is_none() {
            // The watchdog could not be started, so wake the other waiters to set their own timers.
            let own = list.sleepers.remove_entry(&id);
            let others = list.drain();
            list.sleepers.extend(own);
            drop(list);
            others.for_each(Waker::wake);
        }
        if other.is_some() && !is_unwatched { Time::NEVER } else { next_deadline }
    }

    pub(super) fn deregister(&self, id: WaiterId) {
        let _waker = self.edit(|list| list.remove(id));
    }

    /// Wakes the `count` waiters that have waited longest.
    #[inline]
    pub(crate) fn wake(&self, count: usize) {
        if self.any() && count > 0 {
            self.wake_first(count);
        }
    }

    fn wake_first(&self, count: usize) {
        // Waiters that register during this loop will see the change in their own attempt.
        for _ in 0..count.min(self.len()) {
            if !self.wake_with_broadcast(|list| list.pop_first().into_iter().flatten()) {
                break;
            }
        }
    }

    pub(crate) fn wake_all(&self) {
        if self.any() {
            self.wake_with_broadcast(WaitList::drain);
        }
    }

    /// Ensures that some waiter checks the queue by `next_deadline`.
    pub(super) fn ensure_timer(&self, next_deadline: Time) {
        if self.any() && next_deadline < Time::NEVER {
            self.wake_with_broadcast(|list| {
                list.assign_timer_owner(next_deadline).into_iter().flatten()
            });
        }
    }

    /// Wakes all broadcast waiters and those that `chosen` selects. Returns `true` if it selected
    /// any.
    fn wake_with_broadcast<W: Iterator<Item = Waker>>(
        &self,
        chosen: impl FnOnce(&mut WaitList) -> W,
    ) -> bool {
        let (broadcast, chosen) = self.edit(|list| (mem::take(&mut list.broadcast), chosen(list)));
        broadcast.into_values().for_each(Waker::wake);
        chosen.map(Waker::wake).count() > 0
    }

    /// Modifies the list and updates `count`. `edit` must return any wakers that it removes, so
    /// that they are woken or dropped after the lock is released.
    fn edit<R>(&self, edit: impl FnOnce(&mut WaitList) -> R) -> R {
        let mut list = self.list.lock();
        let result = edit(&mut list);
        self.count.store(list.sleepers.len() + list.broadcast.len(), Ordering::Relaxed);
        result
    }
}

/// The wakers to call for one selected waiter: its own and, if the watchdog could not be started,
/// those of all other waiters.
type Chosen = iter::Chain<iter::Once<Waker>, std::vec::IntoIter<Waker>>;

impl WaitList {
    fn remove(&mut self, id: WaiterId) -> Option<Waker> {
        self.timer_owner.take_if(|timer_owner| timer_owner.id == id);
        self.expected.remove(&id);
        let waker = self.sleepers.remove(&id).map(|(_, waker)| waker);
        waker.or_else(|| self.broadcast.remove(&id))
    }

    fn drain(&mut self) -> impl Iterator<Item = Waker> + use<> {
        mem::take(&mut self.sleepers).into_values().map(|(_, waker)| waker)
    }

    fn pop_first(&mut self) -> Option<Chosen> {
        let (id, (kind, waker)) = self.sleepers.pop_first()?;
        Some(self.select(id, kind, waker))
    }

    /// Selects a new timer owner, unless the current one will wake by `next_deadline`.
    fn assign_timer_owner(&mut self, next_deadline: Time) -> Option<Chosen> {
        if self.timer_owner.is_some_and(|timer_owner| timer_owner.until <= next_deadline) {
            return None;
        }
        // The newest waiter is the least likely to leave soon and have to hand over the timer.
        let (id, (kind, waker)) = self.sleepers.pop_last()?;
        self.timer_owner = Some(TimerOwner { id, kind, until: next_deadline });
        Some(self.select(id, kind, waker))
    }

    fn select(&mut self, id: WaiterId, kind: WaiterKind, waker: Waker) -> Chosen {
        let is_unwatched = kind == WaiterKind::Future
            && !self.sleepers.is_empty()
            && self.expect_poll(id, Duration::ZERO).is_err();
        iter::once(waker).chain(if is_unwatched { self.drain().collect() } else { Vec::new() })
    }

    /// Schedules a watchdog check for a future that should be polled after `delay`.
    fn expect_poll(&mut self, id: WaiterId, delay: Duration) -> io::Result<()> {
        let Some(deadline) = Instant::now().checked_add(delay.saturating_add(GRACE)) else {
            return Ok(());
        };
        self.set_watchdog(deadline)?;
        let expected = self.expected.entry(id).or_insert(deadline);
        *expected = deadline.min(*expected);
        Ok(())
    }

    fn set_watchdog(&mut self, deadline: Instant) -> io::Result<()> {
        if self.watchdog.as_ref().is_none_or(|timer| deadline < timer.deadline()) {
            let waker = Arc::new(Watchdog(self.weak_self.clone())).into();
            self.watchdog = Some(Timer::start(deadline, waker)?);
        }
        Ok(())
    }

    /// Removes the futures that were not polled in time, and returns the wakers to call.
    fn replace_overdue(&mut self) -> Vec<Waker> {
        let now = Instant::now();
        let overdue = self.expected.iter().filter(|&(_, &deadline)| deadline <= now);
        let overdue: Vec<_> = overdue.map(|(&id, _)| id).collect();
        let mut wakers: Vec<_> = overdue.iter().filter_map(|&id| self.remove(id)).collect();
        self.watchdog = None;
        // Wake two replacements for each, so that a long run of stalled futures is skipped in a few
        // rounds.
        wakers.extend(iter::from_fn(|| self.pop_first()).take(2 * overdue.len()).flatten());
        if self.expected.values().min().copied().is_some_and(|it| self.set_watchdog(it).is_err()) {
            wakers.extend(self.drain());
        }
        wakers
    }
}

struct Watchdog(Weak<Mutex<WaitList>>);

impl Wake for Watchdog {
    fn wake(self: Arc<Self>) {
        let wakers = self.0.upgrade().map(|list| list.lock().replace_overdue());
        wakers.into_iter().flatten().for_each(Waker::wake);
    }
}
