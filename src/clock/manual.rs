//! A clock that tests move by hand.

use super::time::Time;
use crate::util::sync::{AtomicU64, Condvar, Mutex, Ordering};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant, SystemTime};
use std::{fmt, mem};

/// A clock that moves only when told to, so that a test of a 12-hour timeout takes no time.
///
/// Clones share one time. A wait on this clock ends when [`advance`](Self::advance) passes
/// its deadline, or after its length in real time, so a forgotten `advance` cannot hang a test.
///
/// ```
/// use inqueue::{ManualClock, Queue};
/// use std::time::Duration;
///
/// let clock = ManualClock::new();
/// let jobs = Queue::builder("jobs").clock(&clock).build()?;
/// jobs.send("resize cat.png")?;
/// jobs.receive()?; // and never deleted
///
/// clock.advance(Duration::from_secs(30));
/// assert_eq!(jobs.receive()?.unwrap().receive_count(), 2);
/// # inqueue::Result::<()>::Ok(())
/// ```
#[derive(Clone)]
pub struct ManualClock(Arc<Shared>);

struct Shared {
    /// Written under `sleepers`.
    time: AtomicU64,
    sleepers: Mutex<Sleepers>,
    fell_asleep: Condvar,
}

#[derive(Default)]
struct Sleepers {
    wakers: BTreeMap<u64, Waker>,
    issued: u64,
}

/// One sleeper's request to be woken when the clock moves. Dropping it cancels it.
pub(crate) struct Reminder<'c> {
    clock: &'c ManualClock,
    number: u64,
}

impl ManualClock {
    /// A clock that stands still at the start of the current second.
    pub fn new() -> Self {
        let nanos = Time::from(SystemTime::now()).0;
        Self::starting_at(Time(nanos - nanos % 1_000_000_000).into())
    }

    /// A clock that stands still at `start`, for tests that compare timestamps.
    ///
    /// It can show any time from 1970 to 2554, and stops at the nearer end of that range.
    pub fn starting_at(start: SystemTime) -> Self {
        Self(Arc::new(Shared {
            time: AtomicU64::new(showable(start.into())),
            sleepers: Mutex::default(),
            fell_asleep: Condvar::default(),
        }))
    }

    /// The time that the clock shows.
    pub fn now(&self) -> SystemTime {
        self.time().into()
    }

    /// Moves the clock forward, and wakes every call that waits on it.
    pub fn advance(&self, span: Duration) {
        let mut sleepers = self.0.sleepers.lock();
        let time = showable(self.time().plus(span));
        self.0.time.store(time, Ordering::Release);
        let wakers = mem::take(&mut sleepers.wakers);
        drop(sleepers);
        wakers.into_values().for_each(Waker::wake);
    }

    /// Blocks until at least `count` calls are asleep on this clock, for at most `timeout` of
    /// real time. Returns whether they are.
    ///
    /// Call it between starting a long poll on another thread and advancing the clock, so
    /// that the poll counts its wait from the earlier time.
    pub fn wait_for_waiters(&self, count: usize, timeout: Duration) -> bool {
        let deadline = Instant::now().checked_add(timeout);
        let mut sleepers = self.0.sleepers.lock();
        while sleepers.wakers.len() < count {
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return false;
            }
            sleepers = self.0.fell_asleep.wait(sleepers, deadline);
        }
        true
    }

    #[inline]
    pub(super) fn time(&self) -> Time {
        Time(self.0.time.load(Ordering::Acquire))
    }

    pub(super) fn is(&self, other: &ManualClock) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Whether the clock shows `end`. If not, `reminder` has the next `advance` wake `waker`.
    pub(crate) fn poll_reach<'c>(
        &'c self,
        end: Time,
        waker: &Waker,
        reminder: &mut Option<Reminder<'c>>,
    ) -> Poll<()> {
        loop {
            let now = self.time();
            if now >= end {
                return Poll::Ready(());
            }
            *reminder = self.set_reminder(now, waker);
            if reminder.is_some() {
                return Poll::Pending;
            }
        }
    }

    /// Has the next `advance` wake `waker`, unless the clock has already moved on from `seen`.
    pub(crate) fn set_reminder(&self, seen: Time, waker: &Waker) -> Option<Reminder<'_>> {
        let waker = waker.clone();
        let mut sleepers = self.0.sleepers.lock();
        if self.time() != seen {
            return None;
        }
        sleepers.issued += 1;
        let number = sleepers.issued;
        sleepers.wakers.insert(number, waker);
        drop(sleepers);
        self.0.fell_asleep.notify_all();
        Some(Reminder { clock: self, number })
    }
}

impl Drop for Reminder<'_> {
    fn drop(&mut self) {
        // Bound to a name, so that it is dropped after the lock is released.
        let _waker = self.clock.0.sleepers.lock().wakers.remove(&self.number);
    }
}

fn showable(time: Time) -> u64 {
    time.0.min(Time::NEVER.0 - 1)
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ManualClock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ManualClock").field(&self.now()).finish()
    }
}
