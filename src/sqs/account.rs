//! What the protocol remembers of a whole broker. Every [`Sqs`](super::Sqs) on it sees the same.

use super::record::is_settling;
use crate::broker::Broker;
use crate::queue::AnyQueue;
use parking_lot::{Mutex, MutexGuard};
use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::time::SystemTime;

#[derive(Default)]
pub(super) struct Account {
    deletions: Mutex<Deletions>,
    /// The queues that have an active move task.
    pub(super) moving: Mutex<Vec<AnyQueue>>,
    /// Whether `moving` has any. Written under its lock.
    pub(super) any_moving: AtomicBool,
}

impl Account {
    pub(super) fn of(broker: &Broker) -> &Account {
        broker.attachment()
    }

    /// Lets one call at a time create, delete or change a queue.
    pub(super) fn administer(&self) -> MutexGuard<'_, Deletions> {
        self.deletions.lock()
    }
}

/// When queues were last deleted, by name.
#[derive(Default)]
pub(super) struct Deletions(HashMap<String, SystemTime>);

impl Deletions {
    pub(super) fn note(&mut self, queue: &str, now: SystemTime) {
        // Sweeping only before the table would grow keeps the cost of a deletion constant.
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, at| is_settling(*at, now));
            self.0.reserve(self.0.len());
        }
        self.0.insert(queue.into(), now);
    }

    pub(super) fn is_recent(&self, queue: &str, now: SystemTime) -> bool {
        self.0.get(queue).is_some_and(|&at| is_settling(at, now))
    }
}
