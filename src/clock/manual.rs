//! A clock that tests advance manually.

use super::system;
use super::time::Time;
use crate::util::notify::WakerList;
use crate::util::sync::{AtomicU64, Condvar, Mutex, Ordering};
use std::fmt;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant, SystemTime};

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
    sleepers: Mutex<WakerList>,
    sleeper_added: Condvar,
}

/// A waker that is registered to be woken when the clock advances. Dropping this deregisters it.
pub(crate) struct WakerRegistration<'c> {
    clock: &'c ManualClock,
    id: u64,
}

impl ManualClock {
    /// A clock that stands still at the start of the current second.
    pub fn new() -> Self {
        let nanos = system::read_wall_clock().0;
        Self::starting_at(Time(nanos - nanos % 1_000_000_000).into())
    }

    /// A clock that stands still at `start`, for tests that compare timestamps.
    ///
    /// It can show any time from 1970 to 2554, and stops at the nearer end of that range.
    pub fn starting_at(start: SystemTime) -> Self {
        Self(Arc::new(Shared {
            time: AtomicU64::new(clamp_time(start.into())),
            sleepers: Mutex::default(),
            sleeper_added: Condvar::default(),
        }))
    }

    /// The time that the clock shows.
    pub fn now(&self) -> SystemTime {
        self.time().into()
    }

    /// Moves the clock forward, and wakes every call that waits on it.
    pub fn advance(&self, span: Duration) {
        let mut sleepers = self.0.sleepers.lock();
        let time = clamp_time(self.time().plus(span));
        self.0.time.store(time, Ordering::Release);
        let wakers = sleepers.take_all();
        drop(sleepers);
        wakers.for_each(Waker::wake);
    }

    /// Blocks until at least `count` calls are asleep on this clock, for at most `timeout` of
    /// real time. Returns whether they are.
    ///
    /// Call it between starting a long poll on another thread and advancing the clock, so
    /// that the poll counts its wait from the earlier time.
    pub fn wait_for_waiters(&self, count: usize, timeout: Duration) -> bool {
        let deadline = Instant::now().checked_add(timeout);
        let mut sleepers = self.0.sleepers.lock();
        while sleepers.len() < count {
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return false;
            }
            sleepers = self.0.sleeper_added.wait(sleepers, deadline);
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

    /// Returns whether the clock has reached `end`. If not, registers `waker` in `registration`, to
    /// be woken by the next `advance`.
    pub(crate) fn poll_until<'c>(
        &'c self,
        end: Time,
        waker: &Waker,
        registration: &mut Option<WakerRegistration<'c>>,
    ) -> Poll<()> {
        loop {
            let now = self.time();
            if now >= end {
                return Poll::Ready(());
            }
            *registration = self.register_waker(now, waker);
            if registration.is_some() {
                return Poll::Pending;
            }
        }
    }

    /// Registers `waker` for the next `advance`, unless the clock has already advanced past `seen`.
    pub(crate) fn register_waker(
        &self,
        seen: Time,
        waker: &Waker,
    ) -> Option<WakerRegistration<'_>> {
        let waker = waker.clone();
        let mut sleepers = self.0.sleepers.lock();
        if self.time() != seen {
            return None;
        }
        let id = sleepers.next_id();
        sleepers.insert(id, waker);
        drop(sleepers);
        self.0.sleeper_added.notify_all();
        Some(WakerRegistration { clock: self, id })
    }
}

impl Drop for WakerRegistration<'_> {
    fn drop(&mut self) {
        // Bound to a name, so that it is dropped after the lock is released.
        let _waker = self.clock.0.sleepers.lock().remove(self.id);
    }
}

fn clamp_time(time: Time) -> u64 {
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
