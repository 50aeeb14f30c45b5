//! Messages that a worker has received but not started, and how many to ask a FIFO queue for.
//!
//! A FIFO receive can return several messages of one group. They run one after another, and if
//! one fails, those behind it must be released so that the server can deliver it again. The server
//! counts that receive against their `maxReceiveCount` although they never ran, so
//! [`FifoBatchSize`] asks for several only while jobs are succeeding.

use super::leases::{Lease, Leases};
use crate::clock::Time;
use crate::config::limits::{BATCH_LENGTH, Limits};
use crate::message::{Delivery, ReceiptHandle};
use crate::worker::Settlement;
use std::collections::{HashMap, VecDeque};
use std::time::Duration;

/// The most work to fetch with one FIFO receive, since other workers cannot help with it.
const PREFETCH_TIME: Duration = Duration::from_secs(10);

/// With a lower `maxReceiveCount`, a message cannot spare a receive.
const MIN_RECEIVES_TO_BATCH: u32 = 4;

#[derive(Default)]
pub(super) struct Buffer {
    /// Messages that can start now. At most one belongs to any FIFO group.
    ready: VecDeque<Delivery>,
    /// The FIFO groups in which messages are waiting for an earlier one.
    groups: HashMap<String, Group>,
}

struct Group {
    /// The message that is ready or running. Once the worker no longer holds it, the group has
    /// *stalled*: the others cannot run before it is delivered again.
    head: ReceiptHandle,
    /// Never empty.
    waiting: VecDeque<Delivery>,
}

impl Buffer {
    /// Adds the result of one receive. Returns any older messages of the same FIFO groups, whose
    /// visibility timeouts must have ended for the server to deliver those groups again.
    pub(super) fn push(&mut self, received: Vec<Delivery>, is_fifo: bool) -> Vec<Delivery> {
        let mut heads = HashMap::new();
        let mut expired = Vec::new();
        for delivery in received {
            let Some(name) = delivery.group().filter(|_| is_fifo).map(str::to_owned) else {
                self.ready.push_back(delivery);
                continue;
            };
            if let Some(&head) = heads.get(&name) {
                let group = Group { head, waiting: VecDeque::new() };
                self.groups.entry(name).or_insert(group).waiting.push_back(delivery);
            } else {
                expired.extend(self.groups.remove(&name).into_iter().flat_map(|old| old.waiting));
                heads.insert(name, delivery.receipt_handle());
                self.ready.push_back(delivery);
            }
        }
        expired
    }

    /// Removes the next message that can start.
    pub(super) fn pop(&mut self) -> Option<Delivery> {
        self.ready.pop_front()
    }

    /// If `receipt` is the head of `group`, and `may_start` accepts the message behind it, makes
    /// that message ready. Returns whether it did.
    pub(super) fn advance(
        &mut self,
        group: &str,
        receipt: ReceiptHandle,
        may_start: impl FnOnce(&Delivery) -> bool,
    ) -> bool {
        let Some(entry) = self.groups.get_mut(group) else { return false };
        let accepted = entry.head == receipt && entry.waiting.front().is_some_and(may_start);
        let Some(next) = accepted.then(|| entry.waiting.pop_front()).flatten() else {
            return false;
        };
        entry.head = next.receipt_handle();
        if entry.waiting.is_empty() {
            self.groups.remove(group);
        }
        self.ready.push_back(next);
        true
    }

    pub(super) fn has_stalled(&self, leases: &Leases) -> bool {
        self.groups.values().any(|group| !leases.is_in_flight(group.head))
    }

    /// Removes the messages that wait in stalled groups.
    pub(super) fn remove_stalled(&mut self, leases: &Leases) -> Vec<Delivery> {
        let stalled = self.groups.extract_if(|_, group| !leases.is_in_flight(group.head));
        stalled.flat_map(|(_, group)| group.waiting).collect()
    }

    pub(super) fn receipts(&self) -> impl Iterator<Item = ReceiptHandle> {
        let waiting = self.groups.values().flat_map(|group| &group.waiting);
        self.ready.iter().chain(waiting).map(Delivery::receipt_handle)
    }

    /// How many messages can start now.
    pub(super) fn ready(&self) -> usize {
        self.ready.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.ready.is_empty() && self.groups.is_empty()
    }
}

/// Decides how many messages the next FIFO receive asks for.
#[derive(Default)]
pub(super) struct FifoBatchSize {
    /// How long the last job took, if it succeeded at its first receive.
    last_success: Option<Duration>,
    /// Groups whose messages may have lost a receive, and by when each should be delivered again.
    failing: HashMap<String, Time>,
}

impl FifoBatchSize {
    pub(super) fn get(&mut self, leases: &Leases) -> usize {
        let now = leases.clock.time();
        self.failing.retain(|_, until| now < *until);
        // Without a dead-letter queue, a lost receive does no harm.
        let is_safe = (leases.max_receives())
            .is_none_or(|max| max >= MIN_RECEIVES_TO_BATCH && self.failing.is_empty());
        let Some(duration) = self.last_success.filter(|_| is_safe) else { return 1 };
        let jobs = PREFETCH_TIME.as_nanos() / duration.as_nanos().max(1);
        jobs.clamp(1, BATCH_LENGTH.max(Limits::Sqs) as u128) as usize
    }

    /// Records how a job of `group` ended.
    pub(super) fn record(
        &mut self,
        group: &str,
        lease: &Lease,
        settlement: &Settlement,
        leases: &Leases,
    ) {
        let now = leases.clock.time();
        if matches!(settlement, Settlement::Delete) && lease.view.receive_count == 1 {
            self.failing.remove(group);
            self.last_success = Some(now.since(lease.started_at));
        } else {
            let backoff =
                if let Settlement::Hide(delay, _) = *settlement { delay } else { Duration::ZERO };
            self.failing.insert(group.into(), now.plus(backoff).plus(leases.visibility_timeout()));
            self.reset();
        }
    }

    /// Goes back to single messages until a job succeeds.
    pub(super) fn reset(&mut self) {
        self.last_success = None;
    }
}
