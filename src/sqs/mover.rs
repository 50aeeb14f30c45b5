//! Carrying out message move tasks at their rate.
//!
//! Every call first moves what has come due, so what a test sees follows from the clock alone.
//! A background task does the same between calls, for long polls and native handles.

use super::account::Account;
use super::error::NO_SUCH_QUEUE;
use super::record::{MoveStatus, MoveTask, Record, elapsed};
use crate::broker::Broker;
use crate::error::Error;
use crate::queue::AnyQueue;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

/// Messages a second: the most that can be asked for, and the rate if none is.
pub(super) const MAX_RATE: u32 = 500;

const MAX_DURATION: Duration = Duration::from_secs(36 * 3600);

/// How long a task takes to stop once cancelled, unless it is listed meanwhile.
const CANCELLING: Duration = Duration::from_secs(1);

const TICK: Duration = Duration::from_millis(200);

/// Moves the messages whose time has come.
pub(super) fn catch_up(broker: &Broker) {
    let account = Account::of(broker);
    if !account.any_moving.load(Ordering::Relaxed) {
        return;
    }
    let mut moving = account.moving.lock();
    let now = broker.clock().now();
    moving.retain(|source| {
        let Some(mut task) = Record::of(source).move_tasks.front().cloned() else { return false };
        task.advance(broker, source, now);
        let is_active = task.status.is_active();
        Record::of(source).move_tasks[0] = task;
        is_active
    });
    account.any_moving.store(!moving.is_empty(), Ordering::Relaxed);
}

/// Takes up what was going on when a durable broker's store was last open: its active tasks, and
/// the throughput modes, which the engine does not store.
pub(super) fn resume(broker: &Broker) {
    let account = Account::of(broker);
    let mut moving = account.moving.lock();
    for source in broker.list("").into_iter().filter_map(|name| broker.get(name)) {
        source.set_high_throughput(Record::of(&source).attributes.throughput_per_group);
        if !moving.contains(&source) && Record::of(&source).active_task().is_some() {
            let task = &mut Record::of(&source).move_tasks[0];
            task.paced_until = broker.clock().now();
            drive(broker.clone(), source.clone(), task.id.clone());
            moving.push(source.clone());
        }
    }
    account.any_moving.store(!moving.is_empty(), Ordering::Relaxed);
}

/// Keeps the task of this id going until it ends, if there is a runtime to do it on.
pub(super) fn drive(broker: Broker, source: AnyQueue, id: String) {
    let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
    let is_active = move || Record::of(&source).active_task().is_some_and(|task| task.id == id);
    runtime.spawn(async move {
        while is_active() {
            broker.clock().sleep_async(TICK).await;
            catch_up(&broker);
        }
    });
}

impl MoveTask {
    fn advance(&mut self, broker: &Broker, source: &AnyQueue, now: SystemTime) {
        match self.status {
            MoveStatus::Running => self.status = self.run(broker, source, now),
            MoveStatus::Cancelling { since } if elapsed(since, now) >= CANCELLING => {
                self.status = MoveStatus::Cancelled;
            }
            _ => {}
        }
    }

    fn run(&mut self, broker: &Broker, source: &AnyQueue, now: SystemTime) -> MoveStatus {
        let failed = |reason: &str| MoveStatus::Failed { reason: reason.into() };
        let destination = match self.destination.as_ref().map(|name| broker.get(name)) {
            Some(None) => return failed(NO_SUCH_QUEUE.code),
            destination => destination.flatten(),
        };
        let interval = Duration::from_secs(1) / self.rate.unwrap_or(MAX_RATE);
        let deadline = self.started_at + MAX_DURATION;
        while self.moved < self.most && self.paced_until + interval <= now.min(deadline) {
            match source.redrive_next(destination.as_ref()) {
                Ok(true) => {
                    self.moved += 1;
                    self.paced_until += interval;
                }
                Ok(false) if !source.is_fifo() => return MoveStatus::Completed,
                // Waiting for a locked group, or for room, earns no allowance.
                Ok(false) | Err(Error::Full { .. }) => {
                    self.paced_until = pace_from(now, self.rate);
                    break;
                }
                Err(Error::NoDestination { .. }) => {
                    return failed("CouldNotDetermineMessageSource");
                }
                Err(Error::QueueDeleted { .. }) => return failed(NO_SUCH_QUEUE.code),
                Err(error) => return failed(&error.to_string()),
            }
        }
        let stats = source.stats();
        if self.moved == self.most || stats.visible + stats.in_flight == 0 {
            MoveStatus::Completed
        } else if now < deadline {
            MoveStatus::Running
        } else {
            failed("TaskTimedOut")
        }
    }
}

/// Where a task's allowance starts. With no rate to keep to, a second's worth moves at once.
pub(super) fn pace_from(now: SystemTime, rate: Option<u32>) -> SystemTime {
    now.checked_sub(Duration::from_secs(rate.is_none().into())).unwrap_or(now)
}
