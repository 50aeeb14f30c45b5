//! Seats that wait for messages together, and share the long polls that fetch them.
//!
//! A line asks for no more than its seats can start at once. SQS counts every receive towards
//! the dead-letter queue, so a message fetched early and handed back would lose a try.

use super::connection::is_transient;
use super::leases::retry_delay;
use super::outbox::Outbox;
use crate::clock::Time;
use crate::delivery::Delivery;
use crate::drive::Bell;
use crate::error::{Error, Result};
use crate::limits::{BATCH_LENGTH, Limits};
use crate::queue::GiveUp;
use crate::worker::Order;
use parking_lot::{Mutex, MutexGuard};
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;
use tokio::task::AbortHandle;

/// The least time between empty polls, in case the server does not wait.
const EMPTY_POLL_SPACING: Duration = Duration::from_millis(200);

/// What all of a worker's lines share.
pub(super) struct Receiver {
    pub(super) outbox: Arc<Outbox>,
    poll_wait: Duration,
    /// Rung when a poll ends, and when seats should consult their `give_up`.
    pub(super) bell: Bell,
    /// Failed receives since the last that succeeded.
    failures: AtomicU32,
    has_worked: AtomicBool,
}

pub(super) struct Line {
    receiver: Arc<Receiver>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// How many messages the waiting seats could take.
    wanted: usize,
    arrived: VecDeque<Delivery>,
    /// The polls under way, and how many messages each asked for.
    polls: HashMap<u64, (usize, AbortHandle)>,
    polls_started: u64,
    /// Whether the last poll found anything. If not, one poll at a time is enough.
    is_busy: bool,
    fatal: Option<Error>,
}

/// A seat's place in line.
struct Place<'l> {
    line: &'l Line,
    max: usize,
}

impl Receiver {
    pub(super) fn new(outbox: Arc<Outbox>, poll_wait: Duration) -> Arc<Self> {
        let (bell, failures, has_worked) = Default::default();
        Arc::new(Self { outbox, poll_wait, bell, failures, has_worked })
    }

    /// One poll. After a failure that may pass, it backs off and returns nothing.
    async fn receive(&self, max: usize, wait: Duration) -> Result<Vec<Delivery>> {
        let leases = &self.outbox.leases;
        let spacing = tokio::time::sleep(EMPTY_POLL_SPACING);
        match leases.receive(max, wait.min(self.poll_wait)).await {
            Ok(deliveries) => {
                self.failures.store(0, Relaxed);
                self.has_worked.store(true, Relaxed);
                if deliveries.is_empty() {
                    spacing.await;
                }
                Ok(deliveries)
            }
            Err(error) if self.may_pass(&error) => {
                leases.ledger().record_error(&error);
                let failures = self.failures.fetch_add(1, Relaxed).saturating_add(1);
                tokio::time::sleep(retry_delay(failures)).await;
                Ok(Vec::new())
            }
            Err(error) => Err(error),
        }
    }

    /// A refusal at the start is a mistake in the set-up. Later, it may be credentials that are
    /// about to be renewed.
    fn may_pass(&self, error: &Error) -> bool {
        let Error::Remote { code, .. } = error else { return false };
        let is_one_message = code.as_deref() == Some("InvalidMessageContents");
        is_transient(error) || is_one_message || self.has_worked.load(Relaxed)
    }
}

impl Line {
    pub(super) fn new(receiver: &Arc<Receiver>) -> Arc<Self> {
        Arc::new(Self { receiver: receiver.clone(), state: Mutex::default() })
    }

    /// Waits for up to `max` messages. Polls are not cut short at `end`, so that none is lost.
    pub(super) async fn wait(
        self: Arc<Self>,
        max: usize,
        end: Time,
        give_up: GiveUp<'_>,
    ) -> Result<Vec<Delivery>> {
        self.state.lock().wanted += max;
        let mut place = Place { line: &self, max };
        let attempt = || {
            let mut state = self.state.lock();
            let left = end.since(self.receiver.outbox.leases.clock.time());
            let outcome = if let Some(error) = state.fatal.take() {
                Err(error)
            } else if !state.arrived.is_empty() {
                let count = state.arrived.len().min(max);
                Ok(state.arrived.drain(..count).collect())
            } else if give_up() || (left.is_zero() && state.polls.is_empty()) {
                Ok(Vec::new())
            } else {
                self.start_polls(&mut state, left);
                return None;
            };
            // Under the same lock, or another seat would poll on behalf of this one.
            state.wanted -= std::mem::take(&mut place.max);
            Some(outcome)
        };
        self.receiver.bell.until_some(attempt).await
    }

    fn start_polls(self: &Arc<Self>, state: &mut State, left: Duration) {
        let leases = &self.receiver.outbox.leases;
        // The messages behind a failed one in its group would lose a try each time that it did.
        let most = if leases.connection.is_fifo() { 1 } else { BATCH_LENGTH.max(Limits::Sqs) };
        let mut uncovered = state.wanted.saturating_sub(state.expected());
        while uncovered > 0 && (state.polls.is_empty() || (state.is_busy && uncovered >= most)) {
            let (line, number, max) = (self.clone(), state.polls_started, uncovered.min(most));
            let poll = leases.runtime.spawn(async move {
                let outcome = line.receiver.receive(max, left).await;
                line.finish_poll(number, outcome);
            });
            state.polls.insert(number, (max, poll.abort_handle()));
            state.polls_started += 1;
            uncovered -= max;
        }
    }

    fn finish_poll(&self, number: u64, outcome: Result<Vec<Delivery>>) {
        let mut state = self.state.lock();
        state.polls.remove(&number);
        state.is_busy = outcome.as_ref().is_ok_and(|deliveries| !deliveries.is_empty());
        match outcome {
            Ok(deliveries) => state.arrived.extend(deliveries),
            Err(error) => state.fatal = Some(error),
        }
        self.shed_surplus(state);
        self.receiver.bell.ring();
    }

    /// Ends the polls, and releases the messages, that no seat waits for any more.
    fn shed_surplus(&self, mut state: MutexGuard<'_, State>) {
        if state.expected() <= state.wanted {
            return;
        }
        let polls = std::mem::take(&mut state.polls);
        let kept = state.wanted.min(state.arrived.len());
        let surplus = state.arrived.split_off(kept);
        drop(state);
        polls.into_values().for_each(|(_, poll)| poll.abort());
        for delivery in surplus {
            self.receiver.outbox.settle(delivery.receipt_handle(), &Order::Release);
        }
        self.receiver.bell.ring();
    }
}

impl State {
    fn expected(&self) -> usize {
        self.arrived.len() + self.polls.values().map(|(max, _)| max).sum::<usize>()
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut state = self.line.state.lock();
        state.wanted -= self.max;
        self.line.shed_surplus(state);
    }
}
