//! Receiving for a worker: its slots wait together, and share the long polls.
//!
//! A poll starts only when a slot has nothing to run, because the server counts every receive
//! towards the dead-letter queue. For the same reason, a message that has arrived stays hidden in
//! the [`Buffer`] until a slot is free, and an open poll is cancelled only when the worker stops.

use super::buffer::{Buffer, FifoBatchSize};
use super::error::is_transient;
use super::leases::{Leases, retry_delay};
use super::outbox::{Outbox, Urgency};
use crate::clock::Time;
use crate::config::limits::{BATCH_LENGTH, Limits};
use crate::error::{Error, Result};
use crate::message::{Delivery, ReceiptHandle};
use crate::queue::CancelCheck;
use crate::util::notify::Notify;
use crate::worker::{Disposition, Settlement};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;
use tokio::task::AbortHandle;
use uuid::Uuid;

/// The minimum time between empty polls, in case the server does not wait.
const EMPTY_POLL_SPACING: Duration = Duration::from_millis(200);

/// How long a poll for several FIFO messages waits. It is short because a stalled group is not
/// released while such a poll is open.
const FIFO_BATCH_WAIT: Duration = Duration::from_secs(1);

/// A message that was last hidden longer ago than this is hidden again when its job starts.
const RENEW_AT_START: Duration = Duration::from_secs(1);

pub(super) struct Receiver {
    pub(super) outbox: Arc<Outbox>,
    poll_wait: Duration,
    /// Locked before the outbox and the leases.
    state: Mutex<State>,
    /// Notified when messages become ready, when a poll ends, and when waiting slots should check
    /// whether to give up.
    pub(super) changed: Notify,
    /// Failed receives since the last successful one.
    failures: AtomicU32,
    has_succeeded: AtomicBool,
}

#[derive(Default)]
struct State {
    /// How many messages the waiting slots could take.
    wanted: usize,
    buffer: Buffer,
    fifo_batch_size: FifoBatchSize,
    polls: HashMap<u64, OpenPoll>,
    next_poll_id: u64,
    /// Whether the last poll returned messages. If not, one poll at a time is enough.
    is_busy: bool,
    /// The task that keeps buffered messages hidden.
    heartbeats: Option<AbortHandle>,
    is_stopped: bool,
    /// The error that will stop the worker.
    fatal: Option<Error>,
}

struct OpenPoll {
    max: usize,
    task: AbortHandle,
}

/// A waiting slot's share of [`State::wanted`], which is withdrawn if the wait is cancelled.
struct Demand<'r> {
    receiver: &'r Receiver,
    max: usize,
}

impl Receiver {
    pub(super) fn new(outbox: Arc<Outbox>, poll_wait: Duration) -> Arc<Self> {
        Arc::new(Self {
            outbox,
            poll_wait,
            state: Mutex::default(),
            changed: Notify::default(),
            failures: AtomicU32::new(0),
            has_succeeded: AtomicBool::new(false),
        })
    }

    pub(super) fn leases(&self) -> &Leases {
        &self.outbox.leases
    }

    /// How many received messages could start now.
    pub(super) fn ready(&self) -> usize {
        self.state.lock().buffer.ready()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.state.lock().buffer.is_empty()
    }

    /// Takes up to `max` messages that have already arrived.
    pub(super) fn take(&self, max: usize) -> Vec<Delivery> {
        self.take_ready(&mut self.state.lock(), max)
    }

    /// Waits for up to `max` messages, and starts polls that last until about `end`. Cancel-safe.
    pub(super) async fn wait(
        self: &Arc<Self>,
        max: usize,
        end: Time,
        is_cancelled: CancelCheck<'_>,
    ) -> Result<Vec<Delivery>> {
        self.state.lock().wanted += max;
        let mut demand = Demand { receiver: self, max };
        let attempt = || {
            let mut state = self.state.lock();
            let result = match state.fatal.take() {
                Some(error) => Err(error),
                None => Ok(self.take_ready(&mut state, max)),
            };
            if result.as_ref().is_ok_and(Vec::is_empty) && !is_cancelled() {
                self.start_polls(&mut state, end.since(self.leases().clock.time()));
                return None;
            }
            // This happens under the same lock, or another slot would poll on behalf of this one.
            state.wanted -= mem::take(&mut demand.max);
            Some(result)
        };
        self.changed.wait_for(attempt).await
    }

    /// Settles a job and, on a FIFO queue, decides what happens to the messages behind it. Returns
    /// the job's outcome if that is known without a call.
    pub(super) fn settle(
        &self,
        receipt: ReceiptHandle,
        settlement: &Settlement,
    ) -> Option<Disposition> {
        let leases = self.leases();
        let mut state = self.state.lock();
        let was_held = leases.is_in_flight(receipt);
        let Some(lease) = leases.held.lock().remove(&receipt) else {
            return Some(Disposition::Lost);
        };
        let group = lease.view.stored.metadata.group().filter(|_| leases.connection.is_fifo());
        let Some(group) = group else {
            return self.outbox.settle(receipt, lease, settlement, Urgency::Batched);
        };
        state.fifo_batch_size.record(group, &lease, settlement, leases);

        // Several workers can each receive a failing message together with those behind it, which
        // then reach their last receive without having run. The failing one is never delivered
        // again, so they run now: releasing them would dead-letter them.
        let may_start = |next: &Delivery| {
            matches!(settlement, Settlement::Delete)
                || (leases.is_last_receive(&lease.view) && leases.is_last_receive(&next.view))
        };
        let advanced = was_held && state.buffer.advance(group, receipt, may_start);
        // The server delivers no more of this group until the message is settled.
        let urgency = if state.buffer.ready() == 0 { Urgency::Now } else { Urgency::Batched };
        let disposition = self.outbox.settle(receipt, lease, settlement, urgency);
        if !was_held || !matches!(settlement, Settlement::Delete) {
            self.release_stalled(&mut state);
        }
        drop(state);
        if advanced {
            self.changed.notify_all();
        }
        disposition
    }

    /// Cancels the open polls, and releases the messages that have not started.
    pub(super) fn stop(&self) {
        let mut state = self.state.lock();
        state.is_stopped = true;
        self.release(mem::take(&mut state.buffer).receipts());
        let polls = mem::take(&mut state.polls).into_values().map(|poll| poll.task);
        let tasks = polls.chain(state.heartbeats.take());
        drop(state);
        tasks.for_each(|task| task.abort());
    }

    fn take_ready(&self, state: &mut State, max: usize) -> Vec<Delivery> {
        let mut taken = Vec::new();
        while taken.len() < max
            && let Some(delivery) = state.buffer.pop()
        {
            let receipt = delivery.receipt_handle();
            if self.leases().start(receipt) {
                self.renew(receipt, RENEW_AT_START);
                taken.push(delivery);
            } else {
                self.release([receipt]);
            }
        }
        taken
    }

    fn release(&self, receipts: impl IntoIterator<Item = ReceiptHandle>) {
        for receipt in receipts {
            let lease = self.leases().held.lock().remove(&receipt);
            if let Some(lease) = lease {
                self.outbox.settle(receipt, lease, &Settlement::Release, Urgency::Batched);
            }
        }
    }

    /// Releases the messages behind a FIFO job that failed or lost its message. It waits for open
    /// batch polls to end, since one of them would receive the whole group again.
    fn release_stalled(&self, state: &mut State) {
        if state.polls.values().all(|poll| poll.max == 1) {
            let stalled = state.buffer.remove_stalled(self.leases());
            self.release(stalled.iter().map(Delivery::receipt_handle));
        }
    }

    /// Restarts a message's visibility timeout, if at least `elapsed` of it has passed.
    fn renew(&self, receipt: ReceiptHandle, elapsed: Duration) {
        let timeout = self.leases().visibility_timeout();
        if self.leases().time_left(receipt) + elapsed <= timeout {
            self.outbox.extend(receipt, timeout);
        }
    }

    /// Keeps buffered messages hidden. The worker's supervisor takes over when a job starts.
    async fn send_heartbeats(self: Arc<Self>) {
        let interval = self.leases().visibility_timeout() / 6;
        loop {
            tokio::time::sleep(interval).await;
            let mut state = self.state.lock();
            self.release_stalled(&mut state);
            if state.buffer.is_empty() {
                state.heartbeats = None;
                return;
            }
            state.buffer.receipts().for_each(|receipt| self.renew(receipt, interval));
        }
    }

    fn start_polls(self: &Arc<Self>, state: &mut State, wait: Duration) {
        let leases = self.leases();
        let requested = state.polls.values().map(|poll| poll.max).sum();
        let mut needed = state.wanted.saturating_sub(requested);
        if needed == 0 || state.is_stopped || !(state.polls.is_empty() || state.is_busy) {
            return;
        }
        let is_fifo = leases.connection.is_fifo();
        let (limit, wait) = if is_fifo {
            match state.fifo_batch_size.get(leases) {
                size @ 2.. if !state.buffer.has_stalled(leases) => {
                    (size, wait.min(FIFO_BATCH_WAIT))
                }
                _ => (1, wait),
            }
        } else {
            (BATCH_LENGTH.max(Limits::Sqs), wait)
        };
        while needed > 0 && (state.polls.is_empty() || (state.is_busy && needed >= limit)) {
            let max = if is_fifo { limit } else { needed.min(limit) };
            let (receiver, id) = (self.clone(), state.next_poll_id);
            let task = leases.runtime.spawn(async move {
                let result = receiver.poll(max, wait).await;
                receiver.finish_poll(id, result);
            });
            state.polls.insert(id, OpenPoll { max, task: task.abort_handle() });
            state.next_poll_id += 1;
            needed = needed.saturating_sub(max);
        }
    }

    /// Makes one long poll, and backs off if it fails with an error that may be temporary.
    async fn poll(&self, max: usize, wait: Duration) -> Result<Vec<Delivery>> {
        let leases = self.leases();
        // A receive that failed may still have hidden messages and locked their FIFO groups.
        // Repeating it with the same attempt id returns those messages.
        let attempt_id = leases.connection.is_fifo().then(|| Uuid::new_v4().to_string());
        loop {
            let spacing = tokio::time::sleep(EMPTY_POLL_SPACING);
            match leases.receive(max, wait.min(self.poll_wait), attempt_id.clone()).await {
                Ok(deliveries) => {
                    self.failures.store(0, Relaxed);
                    self.has_succeeded.store(true, Relaxed);
                    if deliveries.is_empty() {
                        spacing.await;
                    }
                    return Ok(deliveries);
                }
                Err(error) if self.can_continue_after(&error) => {
                    leases.reporter().record_error(&error);
                    let failures = self.failures.fetch_add(1, Relaxed).saturating_add(1);
                    tokio::time::sleep(retry_delay(failures)).await;
                    if attempt_id.is_none() {
                        return Ok(Vec::new());
                    }
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Before any receive has succeeded, a permanent error means that the configuration is wrong.
    /// Afterwards it may only mean that credentials are about to be renewed.
    fn can_continue_after(&self, error: &Error) -> bool {
        let Error::Remote { code, .. } = error else { return false };
        let concerns_one_message = code.as_deref() == Some("InvalidMessageContents");
        is_transient(error) || concerns_one_message || self.has_succeeded.load(Relaxed)
    }

    fn finish_poll(self: &Arc<Self>, id: u64, result: Result<Vec<Delivery>>) {
        let leases = self.leases();
        let mut state = self.state.lock();
        state.polls.remove(&id);
        let received = result.unwrap_or_else(|error| {
            state.fatal = Some(error);
            Vec::new()
        });
        state.is_busy = !received.is_empty();
        if !state.is_busy {
            state.fifo_batch_size.reset();
        }
        let unwanted = if state.is_stopped {
            received
        } else {
            state.buffer.push(received, leases.connection.is_fifo())
        };
        self.release(unwanted.iter().map(Delivery::receipt_handle));
        self.release_stalled(&mut state);
        if !state.buffer.is_empty() && state.heartbeats.is_none() {
            let task = leases.runtime.spawn(self.clone().send_heartbeats());
            state.heartbeats = Some(task.abort_handle());
        }
        drop(state);
        self.changed.notify_all();
    }
}

impl Drop for Demand<'_> {
    fn drop(&mut self) {
        self.receiver.state.lock().wanted -= self.max;
    }
}
