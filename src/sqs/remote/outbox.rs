//! Deletes, heartbeats and other orders on their way to the server, in batches.
//!
//! Orders go out in rounds, and a round ends before the next begins. So a heartbeat cannot
//! overtake the order that ends its delivery.

use super::connection::is_transient;
use super::leases::{Lease, Leases, retry_delay};
use crate::clock::Time;
use crate::drive::{Bell, Driver};
use crate::error::Error;
use crate::limits::{BATCH_LENGTH, Limits};
use crate::receipt::ReceiptHandle;
use crate::worker::{Fate, Order};
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::Duration;
use std::{mem, slice};
use tokio::task::JoinSet;

/// How long an order waits for others to share its call.
const LINGER: Duration = Duration::from_millis(20);

/// With their backoff, these outlast an outage of a minute or so.
const ATTEMPTS: u32 = 12;

pub(super) struct Outbox {
    pub(super) leases: Leases,
    state: Mutex<State>,
    posted: Bell,
}

#[derive(Default)]
struct State {
    waiting: Vec<Errand>,
    /// No later than any of them is due.
    next: Option<Time>,
    /// Whether a task is sending. One lives only while there is something to send.
    sending: bool,
}

struct Errand {
    receipt: ReceiptHandle,
    lease: Lease,
    task: Task,
    failures: u32,
    due: Time,
}

enum Task {
    Heartbeat(Duration),
    Hide(Duration, Fate),
    Delete(Fate),
    DeadLetter { reason: String, otherwise: Duration },
}

impl Errand {
    /// The server's receipt and its new timeout, if that is the task.
    fn change(&self) -> Option<(&str, Duration)> {
        let (Task::Heartbeat(timeout) | Task::Hide(timeout, _)) = self.task else { return None };
        Some((&self.lease.handle, timeout))
    }
}

impl Outbox {
    pub(super) fn new(leases: Leases) -> Arc<Self> {
        Arc::new(Self { leases, state: Mutex::default(), posted: Bell::default() })
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.state.lock().sending
    }

    pub(super) fn extend(self: &Arc<Self>, receipt: ReceiptHandle, timeout: Duration) {
        let lease = self.leases.held.lock().get(&receipt).cloned();
        if let Some(lease) = lease {
            self.post(receipt, lease, Task::Heartbeat(timeout));
        }
    }

    /// Returns the fate at once if no call is needed.
    pub(super) fn settle(self: &Arc<Self>, receipt: ReceiptHandle, order: &Order) -> Option<Fate> {
        let Some(lease) = self.leases.held.lock().remove(&receipt) else { return Some(Fate::Lost) };
        let task = match *order {
            Order::Leave => return Some(order.fate()),
            Order::Delete => Task::Delete(order.fate()),
            Order::Hide(delay, fate) => Task::Hide(delay, fate),
            // The server has not moved it: the policy, or its dead-letter queue, has gone.
            Order::DeadLetter { spent: true, otherwise, .. }
                if Some(lease.view.receive_count) > self.leases.max_receives() =>
            {
                Task::Hide(otherwise, Fate::Retried)
            }
            // The server's own move keeps the message's id, and lets it be redriven.
            Order::Release | Order::DeadLetter { spent: true, .. } => {
                Task::Hide(Duration::ZERO, order.fate())
            }
            Order::DeadLetter { ref reason, otherwise, .. } => {
                Task::DeadLetter { reason: reason.clone(), otherwise }
            }
        };
        self.post(receipt, lease, task);
        None
    }

    fn post(self: &Arc<Self>, receipt: ReceiptHandle, lease: Lease, task: Task) {
        // A FIFO group's next message waits for this one's order.
        let urgent = self.leases.connection.is_fifo() && !matches!(task, Task::Heartbeat(_));
        let due = self.leases.clock.time().plus(if urgent { Duration::ZERO } else { LINGER });
        self.enqueue(Errand { receipt, lease, task, failures: 0, due });
    }

    fn enqueue(self: &Arc<Self>, errand: Errand) {
        let mut state = self.state.lock();
        let sooner = state.next.is_none_or(|next| errand.due < next);
        if sooner {
            state.next = Some(errand.due);
        }
        state.waiting.push(errand);
        let was_sending = mem::replace(&mut state.sending, true);
        drop(state);
        if !was_sending {
            self.leases.runtime.spawn(self.clone().send_all());
        } else if sooner {
            self.posted.ring();
        }
    }

    async fn send_all(self: Arc<Self>) {
        let driver = Driver::Tokio(self.leases.runtime.clone());
        while let Some(next) = self.next_round() {
            let sooner = self.posted.until(|| self.state.lock().next < Some(next));
            if driver.before(&self.leases.clock, next, sooner).await.is_none() {
                self.send_round().await;
            }
        }
        self.leases.ledger().bell.ring();
    }

    fn next_round(&self) -> Option<Time> {
        let mut state = self.state.lock();
        state.sending = state.next.is_some();
        state.next
    }

    async fn send_round(self: &Arc<Self>) {
        let now = self.leases.clock.time();
        let (mut deletes, mut changes, mut calls) = (Vec::new(), Vec::new(), JoinSet::new());
        for errand in self.take_due(now) {
            match errand.task {
                Task::Delete(_) => deletes.push(errand),
                Task::Heartbeat(_) => changes.push(errand),
                // A standard queue would apply it to whoever has the message now.
                _ if errand.lease.hidden_until <= now => self.leases.ledger().record(Fate::Lost),
                Task::Hide(..) => changes.push(errand),
                Task::DeadLetter { .. } => _ = calls.spawn(self.clone().dead_letter(errand)),
            }
        }
        for mut errands in [deletes, changes] {
            while !errands.is_empty() {
                let first = errands.len().saturating_sub(BATCH_LENGTH.max(Limits::Sqs));
                calls.spawn(self.clone().send_batch(errands.split_off(first), now));
            }
        }
        while calls.join_next().await.is_some() {}
    }

    /// Those that are only lingering go along, but not those that are backing off. A heartbeat
    /// is dropped once its delivery has ended.
    fn take_due(&self, now: Time) -> Vec<Errand> {
        let mut state = self.state.lock();
        state.waiting.retain(|errand| {
            !matches!(errand.task, Task::Heartbeat(_)) || self.leases.holds(errand.receipt)
        });
        let due = state.waiting.extract_if(.., |e| e.failures == 0 || e.due <= now).collect();
        state.next = state.waiting.iter().map(|errand| errand.due).min();
        due
    }

    async fn send_batch(self: Arc<Self>, errands: Vec<Errand>, sent_at: Time) {
        let connection = &self.leases.connection;
        let answer = if let Task::Delete(_) = errands[0].task {
            connection.delete(&Vec::from_iter(errands.iter().map(|it| &*it.lease.handle))).await
        } else {
            connection
                .change_visibility(&Vec::from_iter(errands.iter().filter_map(Errand::change)))
                .await
        };
        let retry_at = self.retry_at(&errands);
        match answer {
            Ok(results) => {
                for (errand, result) in errands.into_iter().zip(results) {
                    match result {
                        Ok(()) => self.succeed(&errand, sent_at),
                        Err(error) => {
                            self.leases.ledger().record_error(&error);
                            if !is_transient(&error) {
                                self.confirm(errand.receipt, Time::ZERO);
                            }
                            self.fail(errand, &error, retry_at);
                        }
                    }
                }
            }
            Err(error) => {
                self.leases.ledger().record_error(&error);
                errands.into_iter().for_each(|errand| self.fail(errand, &error, retry_at));
            }
        }
    }

    fn succeed(&self, errand: &Errand, sent_at: Time) {
        match errand.task {
            Task::Heartbeat(timeout) => self.confirm(errand.receipt, sent_at.plus(timeout)),
            Task::Hide(_, fate) | Task::Delete(fate) => self.leases.ledger().record(fate),
            Task::DeadLetter { .. } => {}
        }
    }

    /// Notes how long the message is hidden, wherever its lease is by now.
    fn confirm(&self, receipt: ReceiptHandle, hidden_until: Time) {
        if let Some(lease) = self.leases.held.lock().get_mut(&receipt) {
            lease.hidden_until = hidden_until;
            return;
        }
        let mut state = self.state.lock();
        let waiting = state.waiting.iter_mut().filter(|errand| errand.receipt == receipt);
        waiting.for_each(|errand| errand.lease.hidden_until = hidden_until);
    }

    /// One time for the whole of a call, so that its entries stay in one batch.
    fn retry_at(&self, errands: &[Errand]) -> Time {
        let failures = errands.iter().map(|errand| errand.failures + 1).min();
        self.leases.clock.time().plus(retry_delay(failures.unwrap_or(1)))
    }

    /// Tries again later, or gives up and leaves the message to its visibility timeout.
    fn fail(self: &Arc<Self>, mut errand: Errand, error: &Error, retry_at: Time) {
        errand.failures += 1;
        if is_transient(error) && errand.failures < ATTEMPTS {
            errand.due = retry_at;
            self.enqueue(errand);
        } else if !matches!(errand.task, Task::Heartbeat(_)) {
            self.leases.ledger().record(Fate::Lost);
        }
    }

    /// SQS has no call for this, so it sends a copy and only then deletes the message.
    async fn dead_letter(self: Arc<Self>, errand: Errand) {
        let Task::DeadLetter { ref reason, otherwise } = errand.task else { return };
        let (connection, message) = (&self.leases.connection, &errand.lease.view);
        let copied = match self.leases.dead_letters() {
            Some(target) => connection.copy_to_dead_letters(target, message, reason).await,
            None => Ok(false),
        };
        let task = match copied.inspect_err(|error| self.leases.ledger().record_error(error)) {
            Ok(true) => Task::Delete(Fate::DeadLettered),
            Err(error) if is_transient(&error) => {
                let retry_at = self.retry_at(slice::from_ref(&errand));
                return self.fail(errand, &error, retry_at);
            }
            Ok(false) | Err(_) => Task::Hide(otherwise, Fate::Kept),
        };
        self.post(errand.receipt, errand.lease, task);
    }
}
