//! Real-time timers that need no runtime. They share one thread, which starts with the first
//! timer and exits when there has been none for a while.

use parking_lot::{Condvar, Mutex, MutexGuard};
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Waker;
use std::time::{Duration, Instant};
use std::{io, thread};

/// How long the thread outlives the last timer.
const KEEP_ALIVE: Duration = Duration::from_secs(1);

static TIMERS: Mutex<Timers> =
    Mutex::new(Timers { wakers: BTreeMap::new(), last_id: 0, is_running: false });
static FIRST_CHANGED: Condvar = Condvar::new();

struct Timers {
    wakers: BTreeMap<(Instant, u64), Waker>,
    last_id: u64,
    is_running: bool,
}

/// A request to be woken at a deadline. Dropping it cancels it.
pub(crate) struct Timer {
    deadline: Instant,
    id: u64,
}

impl Timer {
    /// Fails if the thread is not running and cannot be started.
    pub(crate) fn start(deadline: Instant, waker: Waker) -> io::Result<Self> {
        let mut timers = TIMERS.lock();
        if !timers.is_running {
            thread::Builder::new().name("inqueue-timer".into()).spawn(run)?;
            timers.is_running = true;
        }
        timers.last_id += 1;
        let id = timers.last_id;
        if timers.first_deadline().is_none_or(|first| deadline < first) {
            FIRST_CHANGED.notify_one();
        }
        timers.wakers.insert((deadline, id), waker);
        Ok(Self { deadline, id })
    }

    pub(crate) fn deadline(&self) -> Instant {
        self.deadline
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        let mut timers = TIMERS.lock();
        let waker = timers.wakers.remove(&(self.deadline, self.id));
        if waker.is_some() && timers.wakers.is_empty() {
            FIRST_CHANGED.notify_one();
        }
        // The waker is dropped after the lock is released.
        drop(timers);
    }
}

impl Timers {
    fn first_deadline(&self) -> Option<Instant> {
        self.wakers.first_key_value().map(|(&(deadline, _), _)| deadline)
    }
}

fn run() {
    let mut timers = TIMERS.lock();
    loop {
        let now = Instant::now();
        if let Some(due) = timers.wakers.first_entry().filter(|first| first.key().0 <= now) {
            let waker = due.remove();
            // One executor's panicking waker must not stop every other timer.
            let wake = || drop(catch_unwind(AssertUnwindSafe(|| waker.wake())));
            MutexGuard::unlocked(&mut timers, wake);
        } else if let Some(deadline) = timers.first_deadline() {
            FIRST_CHANGED.wait_until(&mut timers, deadline);
        } else if FIRST_CHANGED.wait_for(&mut timers, KEEP_ALIVE).timed_out()
            && timers.wakers.is_empty()
        {
            timers.is_running = false;
            return;
        }
    }
}
