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

/// Whether other waiters can rely on this one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// It acts on a wake-up or passes it on, and can be the keeper.
    InLine,
    /// It may do neither, like a stream that is no longer polled. So it gets every wake-up,
    /// besides whoever that was for, and minds the deadlines for itself alone.
    Onlooker,
}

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
    pub(super) fn enlist(&self, ticket: Option<Ticket>, role: Role, waker: &Waker) -> Ticket {
        let waker = waker.clone();
        let (ticket, _replaced) = self.edit(|line| {
            line.issued += 1;
            let ticket = ticket.unwrap_or(Ticket(line.issued));
            line.relieve(ticket);
            let wakers = if role == Role::InLine { &mut line.wakers } else { &mut line.onlookers };
            (ticket, wakers.insert(ticket, waker))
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
    fn is_kept(&self, due: Time) -> bool {
        self.keeper.map_or(Time::NEVER, |(_, until)| until) <= due
    }

    fn relieve(&mut self, ticket: Ticket) {
        self.keeper.take_if(|(keeper, _)| *keeper == ticket);
    }
}
