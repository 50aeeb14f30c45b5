//! What a worker's parts share: its own state, and that of each place where a job can run.

use super::feed::Feed;
use super::groups::Groups;
use super::policy::{Hold, Policy};
use super::report::Ledger;
use crate::clock::{Clock, Span, Time};
use crate::drive::{Bell, Driver};
use crate::message::MessageId;
use crate::payload::Payloads;
use crate::queue::{AnyQueue, Isolation, Permit};
use crate::receipt::ReceiptHandle;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// Why a job should stop early.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Interruption {
    /// The message is no longer this job's: its visibility timeout ended, or it left the queue.
    #[error("the job lost its message, which another consumer may now have")]
    Lost,
    /// The job has passed the worker's time limit.
    #[error("the job passed its time limit")]
    TimedOut,
    /// The worker is shutting down, or its queue has.
    #[error("the worker is shutting down")]
    ShuttingDown,
}

/// A worker's life runs through these in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Working,
    /// No more jobs start.
    Stopping,
    /// The grace has ended.
    Overdue,
    Finished,
}

/// Each atomic here is read after taking a lock that its writer takes afterwards, such as a
/// bell's, so relaxed ordering is enough.
pub(super) struct Context {
    pub(super) feed: Arc<dyn Feed>,
    pub(super) clock: Clock,
    pub(super) driver: Driver,
    pub(super) policy: Policy,
    /// Where to read payloads that this process did not write.
    pub(super) payloads: Option<Payloads>,
    pub(super) ledger: Arc<Ledger>,
    /// For a FIFO queue, if more than one job can run.
    pub(super) groups: Option<Groups>,
    /// For a durable queue.
    pub(super) isolation: Option<Arc<Isolation>>,
    pub(super) is_remote: bool,
    /// Worked out at the first job, as a remote queue's timeout is not known before.
    pub(super) beat_interval: OnceLock<Span>,
    pub(super) stage: AtomicU8,
    /// When the keeper looks next. Only the keeper moves it later.
    pub(super) next_look: AtomicU64,
    /// When the keeper may next look at the backlog.
    pub(super) next_sample: AtomicU64,
}

impl Context {
    #[inline]
    pub(super) fn has_reached(&self, stage: Stage) -> bool {
        self.stage.load(Relaxed) >= stage as u8
    }

    /// The queue is asked too, since seats that are all busy make no receive that would tell.
    fn is_ending(&self) -> bool {
        self.has_reached(Stage::Stopping) || self.feed.local().is_some_and(AnyQueue::is_shut_down)
    }

    /// A third of the visibility timeout, so that one heartbeat can be missed.
    #[inline]
    pub(super) fn beat_interval(&self) -> Span {
        let third = || (self.feed.visibility_timeout() / 3).max(Duration::from_millis(1)).into();
        *self.beat_interval.get_or_init(third)
    }

    /// Makes sure that the keeper looks by `time`. The keeper keeps an appointment even if its
    /// job has ended, so a run of short jobs wakes it once, not once each.
    #[inline]
    pub(super) fn look_by(&self, time: Time) {
        if time.0 < self.next_look.load(Relaxed) {
            self.next_look.fetch_min(time.0, Relaxed);
            self.ledger.bell.ring();
        }
    }
}

/// A place for one job, or one batch, at a time.
pub(super) struct Seat {
    pub(super) context: Arc<Context>,
    pub(super) desk: Mutex<Desk>,
    /// Whether the handler has been called, and has not returned.
    pub(super) in_handler: AtomicBool,
    /// Rung when the seat's job may have been interrupted.
    pub(super) bell: Bell,
}

/// What a seat has in hand. Heartbeats and settling both happen under its lock, so that a late
/// heartbeat cannot undo a backoff.
#[derive(Default)]
pub(super) struct Desk {
    pub(super) receipts: Vec<ReceiptHandle>,
    /// Their messages' ids, on a remote queue. A local receipt names its message itself.
    pub(super) ids: Vec<MessageId>,
    /// When the first of them was received.
    pub(super) received: Time,
    /// When they were last hidden.
    pub(super) hidden: Time,
    /// When the keeper last saw to them, whether or not it hid them.
    pub(super) tended: Time,
    /// When the handler's time is up.
    pub(super) deadline: Option<Time>,
    /// Whether the current call has been counted as timed out.
    pub(super) timed_out: bool,
    /// Whether its thread passed the time limit, so that another may run in its place.
    pub(super) replaced: bool,
    /// On a durable queue, held from before the jobs start until they are settled.
    pub(super) permit: Option<Permit>,
    /// Whether the handler has seen [`Interruption::ShuttingDown`].
    pub(super) told_to_stop: bool,
    /// Kept out of the ledger, so that busy seats do not contend for it.
    pub(super) succeeded: u64,
}

impl Seat {
    pub(super) fn new(context: Arc<Context>) -> Arc<Self> {
        let (desk, in_handler, bell) = Default::default();
        Arc::new(Self { context, desk, in_handler, bell })
    }

    pub(super) fn hold(&self, desk: &Desk, now: Time) -> Hold {
        Hold { so_far: now.since(desk.received), longest: self.context.feed.longest_hold() }
    }

    pub(super) fn is_late(&self, desk: &Desk) -> bool {
        desk.deadline.is_some_and(|deadline| deadline <= self.context.clock.time())
    }

    /// Counts the current call as timed out, unless that has been done.
    pub(super) fn count_timeout(&self, desk: &mut Desk) {
        if !std::mem::replace(&mut desk.timed_out, true) {
            self.context.ledger.report.lock().timed_out += 1;
        }
    }

    /// Waits until an async handler is to be dropped.
    pub(super) async fn cut_off(&self) {
        let is_due = || self.context.has_reached(Stage::Overdue) || self.is_late(&self.desk.lock());
        self.bell.until(is_due).await;
    }

    pub(super) fn interruption(&self, receipt: ReceiptHandle) -> Option<Interruption> {
        let mut desk = self.desk.lock();
        if self.is_late(&desk) {
            Some(Interruption::TimedOut)
        } else if !self.context.feed.holds(receipt) {
            Some(Interruption::Lost)
        } else if self.context.is_ending() {
            desk.told_to_stop = true;
            Some(Interruption::ShuttingDown)
        } else {
            None
        }
    }
}
