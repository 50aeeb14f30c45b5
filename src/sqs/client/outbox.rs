//! Sends a worker's deletes, visibility changes and dead letters to the server, in batches.
//!
//! Calls are independent, so one that is slow delays no other. The only ordering is within one
//! message: its backoff or release waits for any heartbeat of its own that is in flight, which
//! could otherwise arrive later and undo it.

use super::error::is_retryable;
use super::leases::{Lease, Leases, retry_delay};
use crate::clock::Time;
use crate::config::limits::{BATCH_LENGTH, Limits, VISIBILITY_TIMEOUT};
use crate::error::Error;
use crate::message::{Delivery, ReceiptHandle};
use crate::payload::{self, Payloads};
use crate::util::notify::Notify;
use crate::util::runtime::{Executor, unblock};
use crate::worker::{Disposition, Settlement};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use std::{mem, slice};

/// How long an operation waits for others to share its call.
const LINGER: Duration = Duration::from_millis(20);

/// With backoff, this many attempts outlast an outage of about a minute.
const MAX_ATTEMPTS: u32 = 12;

/// How far short of SQS's 12-hour limit a timeout ends, since the server starts counting earlier.
const HOLD_MARGIN: Duration = Duration::from_secs(60);

/// When an operation is sent.
#[derive(Clone, Copy)]
pub(super) enum Urgency {
    Now,
    /// After [`LINGER`], or with an earlier call.
    Batched,
}

pub(super) struct Outbox {
    pub(super) leases: Leases,
    /// The store from which to delete the payloads of jobs that succeeded.
    payloads_to_free: Option<Payloads>,
    state: Mutex<State>,
    /// Notified when [`State::next_due`] moves earlier.
    rescheduled: Notify,
}

#[derive(Default)]
struct State {
    queued: Vec<PendingOp>,
    /// No later than the earliest due time in `queued`.
    next_due: Option<Time>,
    /// Whether the dispatching task is running. It exits when nothing is queued.
    is_dispatching: bool,
    calls_in_flight: usize,
    /// How many heartbeats are in flight for each message.
    heartbeats_in_flight: HashMap<ReceiptHandle, usize>,
    /// Visibility changes that are waiting for those heartbeats.
    blocked: Vec<PendingOp>,
}

struct PendingOp {
    receipt: ReceiptHandle,
    lease: Lease,
    kind: OpKind,
    failures: u32,
    due: Time,
}

enum OpKind {
    Heartbeat(Duration),
    Hide(Duration, Disposition),
    Delete(Disposition),
    DeadLetter { reason: String, otherwise: Duration },
}

/// Counts a call as in flight until it is dropped, even if its task panics.
struct InFlight {
    outbox: Arc<Outbox>,
    heartbeats: Vec<ReceiptHandle>,
}

impl PendingOp {
    fn is_heartbeat(&self) -> bool {
        matches!(self.kind, OpKind::Heartbeat(_))
    }

    /// The visibility timeout to ask for at `now`. The worker counts SQS's 12 hours from the start
    /// of the job, which is too late for a message that waited in the buffer.
    fn timeout(&self, now: Time) -> Duration {
        let (OpKind::Heartbeat(timeout) | OpKind::Hide(timeout, _)) = self.kind else {
            return Duration::ZERO;
        };
        let limit = self.lease.received_at.plus(VISIBILITY_TIMEOUT.max(Limits::Sqs) - HOLD_MARGIN);
        timeout.min(limit.since(now))
    }
}

impl Outbox {
    pub(super) fn new(leases: Leases, payloads_to_free: Option<Payloads>) -> Arc<Self> {
        let (state, rescheduled) = (Mutex::default(), Notify::default());
        Arc::new(Self { leases, payloads_to_free, state, rescheduled })
    }

    /// Whether every operation has finished.
    pub(super) fn is_empty(&self) -> bool {
        let state = self.state.lock();
        !state.is_dispatching && state.calls_in_flight == 0
    }

    /// Queues a heartbeat.
    pub(super) fn extend(self: &Arc<Self>, receipt: ReceiptHandle, timeout: Duration) {
        let lease = self.leases.held.lock().get(&receipt).cloned();
        if let Some(lease) = lease {
            self.submit(receipt, lease, OpKind::Heartbeat(timeout), Urgency::Batched);
        }
    }

    /// Queues the operation that ends a lease. Returns the outcome if no call is needed.
    pub(super) fn settle(
        self: &Arc<Self>,
        receipt: ReceiptHandle,
        lease: Lease,
        settlement: &Settlement,
        urgency: Urgency,
    ) -> Option<Disposition> {
        let kind = match *settlement {
            Settlement::Leave => return Some(settlement.disposition()),
            Settlement::Delete => OpKind::Delete(settlement.disposition()),
            Settlement::Hide(delay, disposition) => OpKind::Hide(delay, disposition),
            // The server should already have moved this message, so the redrive policy or its
            // dead-letter queue no longer exists.
            Settlement::DeadLetter { over_max_receives: true, otherwise, .. }
                if Some(lease.view.receive_count) > self.leases.max_receives() =>
            {
                OpKind::Hide(otherwise, Disposition::Retried)
            }
            // The server moves a message that is out of receives. Unlike a copy, that keeps the
            // message's id and allows a redrive.
            Settlement::Release | Settlement::DeadLetter { over_max_receives: true, .. } => {
                OpKind::Hide(Duration::ZERO, settlement.disposition())
            }
            Settlement::DeadLetter { ref reason, otherwise, .. } => {
                OpKind::DeadLetter { reason: reason.clone(), otherwise }
            }
        };
        self.submit(receipt, lease, kind, urgency);
        None
    }

    fn submit(self: &Arc<Self>, receipt: ReceiptHandle, lease: Lease, kind: OpKind, when: Urgency) {
        let now = self.leases.clock.time();
        let due = match when {
            Urgency::Now => now,
            Urgency::Batched => now.plus(LINGER),
        };
        self.enqueue(PendingOp { receipt, lease, kind, failures: 0, due });
    }

    fn enqueue(self: &Arc<Self>, op: PendingOp) {
        let mut state = self.state.lock();
        let is_earliest = state.next_due.is_none_or(|next| op.due < next);
        if is_earliest {
            state.next_due = Some(op.due);
        }
        state.queued.push(op);
        let was_dispatching = mem::replace(&mut state.is_dispatching, true);
        drop(state);
        if !was_dispatching {
            self.leases.runtime.spawn(self.clone().dispatch());
        } else if is_earliest {
            self.rescheduled.notify_all();
        }
    }

    /// Starts calls as operations come due, until none is queued.
    async fn dispatch(self: Arc<Self>) {
        let executor = Executor::Tokio(self.leases.runtime.clone());
        let next_due = || {
            let mut state = self.state.lock();
            state.is_dispatching = state.next_due.is_some();
            state.next_due
        };
        while let Some(due) = next_due() {
            let rescheduled =
                self.rescheduled.wait_until(|| self.state.lock().next_due < Some(due));
            if executor.timeout_at(&self.leases.clock, due, rescheduled).await.is_none() {
                self.start_calls();
            }
        }
        self.leases.reporter().notify.notify_all();
    }

    fn start_calls(self: &Arc<Self>) {
        let (now, runtime) = (self.leases.clock.time(), &self.leases.runtime);
        let (mut deletes, mut changes) = (Vec::new(), Vec::new());
        for op in self.take_due(now) {
            match op.kind {
                OpKind::Delete(_) => deletes.push(op),
                OpKind::Heartbeat(_) => changes.push(op),
                // Another consumer may have the message, and a standard queue would apply the
                // change to that delivery.
                _ if op.lease.hidden_until <= now => {
                    self.leases.reporter().record(Disposition::Lost)
                }
                OpKind::Hide(..) => changes.push(op),
                OpKind::DeadLetter { .. } => {
                    let call = self.begin_call(&[]);
                    runtime.spawn(async move { call.outbox.dead_letter(op).await });
                }
            }
        }
        for mut ops in [deletes, changes] {
            while !ops.is_empty() {
                let batch = ops.split_off(ops.len().saturating_sub(BATCH_LENGTH.max(Limits::Sqs)));
                let call = self.begin_call(&batch);
                runtime.spawn(async move { call.outbox.send_batch(batch, now).await });
            }
        }
    }

    /// Removes the operations to send now: all but those that are backing off or blocked. It
    /// discards the heartbeats of leases that have ended or cannot be extended any further.
    fn take_due(&self, now: Time) -> Vec<PendingOp> {
        let state = &mut *self.state.lock();
        state.queued.retain(|op| {
            !op.is_heartbeat()
                || (self.leases.is_in_flight(op.receipt) && !op.timeout(now).is_zero())
        });
        state.blocked.extend(state.queued.extract_if(.., |op| {
            matches!(op.kind, OpKind::Hide(..))
                && state.heartbeats_in_flight.contains_key(&op.receipt)
        }));
        let due = state.queued.extract_if(.., |op| op.failures == 0 || op.due <= now).collect();
        state.next_due = state.queued.iter().map(|op| op.due).min();
        due
    }

    fn begin_call(self: &Arc<Self>, ops: &[PendingOp]) -> InFlight {
        let heartbeats: Vec<_> =
            ops.iter().filter(|op| op.is_heartbeat()).map(|op| op.receipt).collect();
        let mut state = self.state.lock();
        state.calls_in_flight += 1;
        for &receipt in &heartbeats {
            *state.heartbeats_in_flight.entry(receipt).or_default() += 1;
        }
        InFlight { outbox: self.clone(), heartbeats }
    }

    /// Sends a batch that holds only deletes or only visibility changes.
    async fn send_batch(self: &Arc<Self>, ops: Vec<PendingOp>, sent_at: Time) {
        let (connection, reporter) = (&self.leases.connection, self.leases.reporter());
        let response = if let OpKind::Delete(_) = ops[0].kind {
            connection.delete(&Vec::from_iter(ops.iter().map(|op| &*op.lease.handle))).await
        } else {
            let changes = ops.iter().map(|op| (&*op.lease.handle, op.timeout(sent_at)));
            connection.change_visibility(&Vec::from_iter(changes)).await
        };
        let retry_at = self.retry_at(&ops);
        let results = match response {
            Ok(results) => results,
            Err(error) => {
                reporter.record_error(&error);
                return ops.into_iter().for_each(|op| self.fail(op, &error, retry_at));
            }
        };
        let mut deleted = Vec::new();
        for (op, result) in ops.into_iter().zip(results) {
            match (result, &op.kind) {
                (Err(error), _) => {
                    reporter.record_error(&error);
                    if !is_retryable(&error) {
                        self.update_lease(op.receipt, |lease| lease.hidden_until = Time::ZERO);
                    }
                    self.fail(op, &error, retry_at);
                }
                (Ok(()), &(OpKind::Hide(_, disposition) | OpKind::Delete(disposition))) => {
                    reporter.record(disposition);
                    // SQS reports success for an expired receipt even if the message remains. It
                    // still needs its payload then, as does the copy of a dead letter.
                    if disposition == Disposition::Succeeded && sent_at < op.lease.hidden_until {
                        deleted.push(op.lease);
                    }
                }
                (Ok(()), _) => {
                    let end = sent_at.plus(op.timeout(sent_at));
                    // Responses to heartbeats can arrive out of order.
                    self.update_lease(op.receipt, |it| it.hidden_until = end.max(it.hidden_until));
                }
            }
        }
        self.free_payloads(deleted).await;
    }

    async fn free_payloads(&self, deleted: Vec<Lease>) {
        let Some(payloads) = &self.payloads_to_free else { return };
        for lease in deleted.into_iter().filter(|lease| payload::is_pointer(&lease.view.stored)) {
            let mut delivery = Delivery::blank(lease.view.queue_id);
            delivery.view = lease.view;
            let payloads = payloads.clone();
            if let Err(error) = unblock(move || payloads.free(&delivery)).await {
                self.leases.reporter().record_error(&error);
            }
        }
    }

    /// Updates a lease, whether it is still held or has moved into the operation that ends it.
    fn update_lease(&self, receipt: ReceiptHandle, update: impl Fn(&mut Lease)) {
        if let Some(lease) = self.leases.held.lock().get_mut(&receipt) {
            return update(lease);
        }
        let State { queued, blocked, .. } = &mut *self.state.lock();
        for op in queued.iter_mut().chain(blocked).filter(|op| op.receipt == receipt) {
            update(&mut op.lease);
        }
    }

    /// One retry time for all of a call's operations, so that they stay in one batch.
    fn retry_at(&self, ops: &[PendingOp]) -> Time {
        let failures = ops.iter().map(|op| op.failures + 1).min();
        self.leases.clock.time().plus(retry_delay(failures.unwrap_or(1)))
    }

    /// Schedules a retry, or gives up and leaves the message to its visibility timeout.
    fn fail(self: &Arc<Self>, mut op: PendingOp, error: &Error, retry_at: Time) {
        op.failures += 1;
        if is_retryable(error) && op.failures < MAX_ATTEMPTS {
            op.due = retry_at;
            self.enqueue(op);
        } else if !op.is_heartbeat() {
            self.leases.reporter().record(Disposition::Lost);
        }
    }

    /// SQS has no call that moves a message, so this sends a copy and then deletes the original.
    async fn dead_letter(self: &Arc<Self>, op: PendingOp) {
        let OpKind::DeadLetter { ref reason, otherwise } = op.kind else { return };
        let keep = OpKind::Hide(otherwise, Disposition::Kept);
        let Some(target) = self.leases.dead_letter_queue() else {
            return self.submit(op.receipt, op.lease, keep, Urgency::Batched);
        };
        let source = &self.leases.connection.name;
        let next = match target.send_dead_letter(&op.lease.view, source, reason).await {
            Ok(()) => OpKind::Delete(Disposition::DeadLettered),
            Err(error) => {
                self.leases.reporter().record_error(&error);
                if is_retryable(&error) {
                    let retry_at = self.retry_at(slice::from_ref(&op));
                    return self.fail(op, &error, retry_at);
                }
                keep
            }
        };
        self.submit(op.receipt, op.lease, next, Urgency::Batched);
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        let mut state = self.outbox.state.lock();
        for receipt in &self.heartbeats {
            if let Some(count @ 2..) = state.heartbeats_in_flight.remove(receipt) {
                state.heartbeats_in_flight.insert(*receipt, count - 1);
            }
        }
        let unblocked: Vec<_> =
            state.blocked.extract_if(.., |op| self.heartbeats.contains(&op.receipt)).collect();
        drop(state);
        // These are queued before the call stops counting, so the outbox never appears empty.
        unblocked.into_iter().for_each(|op| self.outbox.enqueue(op));
        self.outbox.state.lock().calls_in_flight -= 1;
        if self.outbox.is_empty() {
            self.outbox.leases.reporter().notify.notify_all();
        }
    }
}
