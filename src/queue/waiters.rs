//! The callers that wait for one thing, and the rules for waking them.
//!
//! A wake-up carries no message: it only makes a waiter look again. Among the sleepers, one
//! *keeper* sleeps no later than the queue's next deadline, so that the others need not.

use crate::clock::Time;
use crate::sync::{AtomicUsize, Mutex, Ordering};
use std::collections::BTreeMap;
use std::mem;
use std::task::Waker;

/// A waiter's place in line.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(u64);

#[derive(Default)]
pub(super) struct Waiters {
    /// The length of `line`, readable without its lock.
    ///
    /// Relaxed is enough. A waiter enlists and then looks at the queue under a shard's lock;
    /// whoever changes the queue does so under that lock and then reads this. One of them has
    /// the lock second, and sees what the other did.
    count: AtomicUsize,
    line: Mutex<Line>,
}

#[derive(Default)]
struct Line {
    /// Those who have not been woken since they enlisted.
    wakers: BTreeMap<Ticket, Waker>,
    /// Waiters that may never act on a wake-up, such as a stream that is no longer polled. All
    /// of them get every one, besides whoever it was for, and each minds the deadlines itself.
    onlookers: BTreeMap<Ticket, Waker>,
    issued: u64,
    /// Who will look at the queue again, and by when.
    keeper: Option<(Ticket, Time)>,
}

impl Waiters {
    #[inline]
    pub(super) fn any(&self) -> bool {
        self.count.load(Ordering::Relaxed) > 0
    }

    /// Joins the line, or rejoins it at the place that `ticket` held.
    pub(super) fn enlist(&self, ticket: Option<Ticket>, waker: &Waker) -> Ticket {
        let waker = waker.clone();
        let (ticket, _replaced) = self.edit(|line| {
            let ticket = ticket.unwrap_or_else(|| line.issue());
            line.relieve(ticket);
            (ticket, line.wakers.insert(ticket, waker))
        });
        ticket
    }

    /// Like [`enlist`](Self::enlist), but as an onlooker.
    #[cfg(feature = "tokio")]
    pub(super) fn look_on(&self, ticket: Option<Ticket>, waker: &Waker) -> Ticket {
        let waker = waker.clone();
        let (ticket, _replaced) = self.edit(|line| {
            let ticket = ticket.unwrap_or_else(|| line.issue());
            (ticket, line.onlookers.insert(ticket, waker))
        });
        ticket
    }

    /// When a waiter that has found nothing must look again: at `due` if nobody else will.
    pub(super) fn next_look(&self, ticket: Ticket, due: Time) -> Time {
        let mut line = self.line.lock();
        if line.is_kept(due) {
            return Time::NEVER;
        }
        line.keeper = Some((ticket, due));
        due
    }

    pub(super) fn leave(&self, ticket: Ticket) {
        let _waker = self.edit(|line| {
            line.relieve(ticket);
            line.wakers.remove(&ticket).or_else(|| line.onlookers.remove(&ticket))
        });
    }

    /// Wakes the `count` that have waited longest.
    #[inline]
    pub(super) fn wake(&self, count: usize) {
        if self.any() && count > 0 {
            self.wake_first(count);
        }
    }

    fn wake_first(&self, count: usize) {
        // Those who enlist meanwhile have seen the change for themselves.
        for _ in 0..count.min(self.count.load(Ordering::Relaxed)) {
            if !self.wake_with_onlookers(|line| line.wakers.pop_first().map(|(_, waker)| waker)) {
                break;
            }
        }
    }

    pub(super) fn wake_all(&self) {
        if self.any() {
            self.wake_with_onlookers(|line| mem::take(&mut line.wakers).into_values());
        }
    }

    /// Makes sure that somebody looks at the queue by `due`.
    pub(super) fn watch(&self, due: Time) {
        if !self.any() || due == Time::NEVER {
            return;
        }
        self.wake_with_onlookers(|line| {
            if line.is_kept(due) {
                return None;
            }
            // The last in line is the least likely to leave soon, and have to hand over.
            let (ticket, waker) = line.wakers.pop_last()?;
            line.keeper = Some((ticket, due));
            Some(waker)
        });
    }

    /// Wakes the onlookers and those `chosen`, and returns whether any were.
    fn wake_with_onlookers<W: IntoIterator<Item = Waker>>(
        &self,
        chosen: impl FnOnce(&mut Line) -> W,
    ) -> bool {
        let (onlookers, chosen) = self.edit(|line| (mem::take(&mut line.onlookers), chosen(line)));
        onlookers.into_values().for_each(Waker::wake);
        chosen.into_iter().map(Waker::wake).count() > 0
    }

    /// Wakers come out through the result, to be woken or dropped after the lock is released.
    fn edit<R>(&self, edit: impl FnOnce(&mut Line) -> R) -> R {
        let mut line = self.line.lock();
        let result = edit(&mut line);
        self.count.store(line.wakers.len() + line.onlookers.len(), Ordering::Relaxed);
        result
    }
}

impl Line {
    fn issue(&mut self) -> Ticket {
        self.issued += 1;
        Ticket(self.issued)
    }

    fn is_kept(&self, due: Time) -> bool {
        self.keeper.map_or(Time::NEVER, |(_, until)| until) <= due
    }

    fn relieve(&mut self, ticket: Ticket) {
        self.keeper.take_if(|(keeper, _)| *keeper == ticket);
    }
}
