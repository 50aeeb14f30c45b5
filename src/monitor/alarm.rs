//! Alarms: conditions on a queue's statistics, and notifications when their state changes.

use super::ticker::Ticker;
use crate::clock::Time;
use crate::error::Result;
use crate::queue::AnyQueue;
use crate::shard::Stats;
use crate::util::runtime::Executor;
use crossbeam_channel::{Receiver, Sender, TrySendError};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// How many unread changes a [`Watch`] keeps.
const UNREAD_KEPT: usize = 256;

/// A condition on a queue's [`Stats`] that fires once it has held for a given time.
///
/// It is checked independently of any consumer, so it fires even when they have all stopped.
///
/// ```
/// use inqueue::{Alarm, AlarmState, ManualClock, Queue};
/// use std::time::Duration;
///
/// let clock = ManualClock::new();
/// let jobs = Queue::builder("jobs").clock(&clock).build()?;
/// let stuck = Alarm::older_than(Duration::from_secs(600)).watch(&jobs)?;
///
/// jobs.send("resize cat.png")?;
/// clock.advance(Duration::from_secs(601));
/// assert_eq!(stuck.changes().recv().unwrap().state, AlarmState::Firing);
/// # inqueue::Result::<()>::Ok(())
/// ```
#[derive(Clone)]
#[must_use = "an alarm does nothing until it watches a queue"]
pub struct Alarm {
    name: Arc<str>,
    condition: Arc<dyn Fn(&Stats) -> bool + Send + Sync>,
    lasting: Duration,
    interval: Duration,
}

/// Whether an alarm's condition has held for long enough.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum AlarmState {
    /// The condition has not held for long enough. This is the initial state.
    Ok,
    /// The condition has held for long enough, and still holds.
    Firing,
}

/// A change in an alarm's state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AlarmChange {
    /// The alarm's name.
    pub alarm: String,
    /// The queue's name.
    pub queue: String,
    /// The new state.
    pub state: AlarmState,
    /// When it changed, by the queue's clock.
    pub at: SystemTime,
    /// The statistics that changed it.
    pub stats: Stats,
}

/// A running [`Alarm`] on a queue. Dropping it stops the alarm, and disconnects its channel.
#[must_use = "an alarm stops when its watch is dropped"]
pub struct Watch {
    watcher: Arc<Watcher>,
    _ticker: Ticker,
}

struct Watcher {
    alarm: Alarm,
    queue: AnyQueue,
    /// Held throughout a check, so that changes are sent in their order.
    status: Mutex<Status>,
    sender: Sender<AlarmChange>,
    receiver: Receiver<AlarmChange>,
}

struct Status {
    state: AlarmState,
    holding_since: Option<Time>,
}

impl Alarm {
    /// Creates an alarm on a custom condition. If the condition panics, it is treated as true.
    pub fn when(
        name: impl AsRef<str>,
        condition: impl Fn(&Stats) -> bool + Send + Sync + 'static,
    ) -> Self {
        let (name, condition) = (name.as_ref().into(), Arc::new(condition));
        Self { name, condition, lasting: Duration::ZERO, interval: Duration::from_secs(1) }
    }

    /// More than `count` messages are waiting to be received.
    pub fn backlog_above(count: usize) -> Self {
        Self::when(format!("backlog above {count}"), move |stats| stats.visible > count)
    }

    /// The [oldest message](Stats::oldest_age_with_retries) is older than `age`, whether it is
    /// waiting, running or failing again and again.
    pub fn older_than(age: Duration) -> Self {
        Self::when(format!("message older than {age:?}"), move |stats| {
            stats.oldest_age_with_retries > Some(age)
        })
    }

    /// The queue holds a message in any state. This is the alarm for a dead-letter queue.
    pub fn not_empty() -> Self {
        Self::when("not empty", |stats| stats.total() > 0)
    }

    /// Fires only once the condition has held at every check for this long. By default it fires
    /// at the first. It clears at the first check at which the condition does not hold.
    pub fn lasting(mut self, span: Duration) -> Self {
        self.lasting = span;
        self
    }

    /// How often the condition is checked, by the queue's clock: every second by default, and at
    /// most every millisecond.
    pub fn every(mut self, interval: Duration) -> Self {
        self.interval = interval;
        self
    }

    /// Checks `queue` now, and from then on from a thread of its own.
    pub fn watch(self, queue: &AnyQueue) -> Result<Watch> {
        self.start(queue, Executor::Threads)
    }

    /// Like [`watch`](Self::watch), but as a task of the current tokio runtime, so that it
    /// keeps up with paused time.
    #[cfg(feature = "tokio")]
    pub fn watch_async(self, queue: &AnyQueue) -> Result<Watch> {
        self.start(queue, Executor::tokio()?)
    }

    fn start(self, queue: &AnyQueue, executor: Executor) -> Result<Watch> {
        let (sender, receiver) = crossbeam_channel::bounded(UNREAD_KEPT);
        let (interval, clock) = (self.interval, queue.clock().clone());
        let status = Mutex::new(Status { state: AlarmState::Ok, holding_since: None });
        let watcher =
            Arc::new(Watcher { alarm: self, queue: queue.clone(), status, sender, receiver });
        let ticking = watcher.clone();
        let _ticker = Ticker::start(executor, clock, interval, move || _ = ticking.check())?;
        Ok(Watch { watcher, _ticker })
    }
}

impl Watch {
    /// The changes of state, in order. Of those that are not read, the latest 256 are kept.
    pub fn changes(&self) -> &Receiver<AlarmChange> {
        &self.watcher.receiver
    }

    /// Checks the condition now, and returns the resulting state.
    pub fn check(&self) -> AlarmState {
        self.watcher.check()
    }
}

impl Watcher {
    fn check(&self) -> AlarmState {
        let mut status = self.status.lock();
        let (stats, now) = (self.queue.stats(), self.queue.clock().time());
        let holds = catch_unwind(AssertUnwindSafe(|| (self.alarm.condition)(&stats)));
        if let Some(state) = status.observe(now, holds.unwrap_or(true), self.alarm.lasting) {
            let (alarm, queue) = (self.alarm.name.to_string(), self.queue.name().to_owned());
            #[cfg(feature = "tracing")]
            tracing::warn!(target: "inqueue", alarm, queue, ?state, "alarm changed state");
            let at = self.queue.clock().timeline().timestamp(now);
            let mut change = AlarmChange { alarm, queue, state, at, stats };
            while let Err(TrySendError::Full(unsent)) = self.sender.try_send(change) {
                let _oldest = self.receiver.try_recv();
                change = unsent;
            }
        }
        status.state
    }
}

impl Status {
    /// Returns the new state, if it has changed.
    fn observe(&mut self, now: Time, holds: bool, lasting: Duration) -> Option<AlarmState> {
        self.holding_since = holds.then(|| self.holding_since.unwrap_or(now));
        let firing = self.holding_since.is_some_and(|since| now.since(since) >= lasting);
        let state = if firing { AlarmState::Firing } else { AlarmState::Ok };
        (std::mem::replace(&mut self.state, state) != state).then_some(state)
    }
}

impl fmt::Debug for Alarm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Alarm")
            .field("name", &self.name)
            .field("lasting", &self.lasting)
            .field("every", &self.interval)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Watch").field(&self.watcher.alarm).field(&self.watcher.queue).finish()
    }
}
