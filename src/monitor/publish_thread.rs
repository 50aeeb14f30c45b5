//! The one thread that publishes the metrics of all queues.

use crate::clock::{Clock, Time};
use crate::error::{Error, Result};
use crate::util::runtime::thread_waker;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::Duration;

type Publish = Arc<dyn Fn() + Send + Sync>;

static STATE: Mutex<State> = Mutex::new(State { schedules: Vec::new(), thread: None, last_id: 0 });

struct State {
    schedules: Vec<Schedule>,
    /// `None` while no thread is running.
    thread: Option<Thread>,
    last_id: u64,
}

/// The publishers that share a clock and an interval. They run together, so that the thread wakes
/// once for each interval, however many queues there are.
struct Schedule {
    clock: Clock,
    interval: Duration,
    due: Time,
    publishers: BTreeMap<u64, Publish>,
}

/// Keeps a publisher on its schedule until it is dropped.
pub(super) struct Registration(u64);

impl Registration {
    pub(super) fn new(clock: &Clock, interval: Duration, publish: Publish) -> Result<Self> {
        let mut state = STATE.lock();
        match &state.thread {
            Some(thread) => thread.unpark(),
            None => {
                let thread = thread::Builder::new().name("inqueue-metrics".into()).spawn(run);
                state.thread = Some(thread.map_err(Error::Spawn)?.thread().clone());
            }
        }
        state.last_id += 1;
        let id = state.last_id;
        match state.schedules.iter_mut().find(|it| it.clock == *clock && it.interval == interval) {
            Some(schedule) => _ = schedule.publishers.insert(id, publish),
            None => state.schedules.push(Schedule {
                clock: clock.clone(),
                interval,
                due: clock.time().plus(interval),
                publishers: [(id, publish)].into(),
            }),
        }
        Ok(Self(id))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut state = STATE.lock();
        // This may hold the last handle of its queue, so it is dropped after the lock is released.
        let _publish = state.schedules.iter_mut().find_map(|it| it.publishers.remove(&self.0));
        state.schedules.retain(|schedule| !schedule.publishers.is_empty());
        state.thread.iter().for_each(Thread::unpark);
        drop(state);
    }
}

fn run() {
    loop {
        let mut state = STATE.lock();
        if state.schedules.is_empty() {
            state.thread = None;
            return;
        }
        let (mut due, mut deadlines) = (Vec::new(), Vec::new());
        for schedule in &mut state.schedules {
            let now = schedule.clock.time();
            if schedule.due <= now {
                schedule.due = now.plus(schedule.interval);
                due.extend(schedule.publishers.values().cloned());
            }
            deadlines.push((schedule.clock.clone(), schedule.due));
        }
        drop(state);
        if due.is_empty() {
            park_until_any(&deadlines);
        }
        for publish in due {
            // A recorder that panics for one queue must not end the metrics of the others.
            let _panicked = catch_unwind(AssertUnwindSafe(|| publish()));
        }
    }
}

/// Parks the thread until one of the clocks reaches its deadline. It may return early.
fn park_until_any(deadlines: &[(Clock, Time)]) {
    let (waker, mut registrations, mut timeout) = (thread_waker(), Vec::new(), Duration::MAX);
    for (clock, deadline) in deadlines {
        let mut registration = clock.wake_on_advance(&waker);
        match clock.manual().map(|clock| clock.poll_until(*deadline, &waker, &mut registration)) {
            Some(reached) if reached.is_ready() => return,
            Some(_) => {}
            None => timeout = timeout.min(deadline.since(clock.time())),
        }
        registrations.push(registration);
    }
    thread::park_timeout(timeout);
}
