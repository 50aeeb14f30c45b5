//! A worker's pool of slots, and the state that its parts share.

use super::backend::Feed;
use super::group_locks::Groups;
use super::job::Job;
use super::policy::{Hold, Policy};
use super::report::{Ledger, Report};
use crate::clock::{Clock, Span, Time};
use crate::engine::{Isolation, Permit};
use crate::error::Error;
use crate::message::{MessageId, ReceiptHandle};
use crate::payload::Payloads;
use crate::queue::AnyQueue;
use crate::util::notify::Bell;
use crate::util::runtime::Driver;
use parking_lot::Mutex;
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// The most threads that a worker adds in place of those that have passed the time limit.
const MOST_REPLACEMENTS: usize = 256;

/// The order of locks is: the roll; a desk; the ledger's report, or whatever the feed locks.
pub(super) struct Crew {
    pub(super) context: Arc<Context>,
    roll: Mutex<Roll>,
    /// Whether there are more seats than are wanted. Written under `roll`.
    too_many: AtomicBool,
    /// The error that ended the worker.
    pub(super) fatal: Mutex<Option<Error>>,
}

#[derive(Default)]
struct Roll {
    /// By their members' numbers.
    seats: BTreeMap<u64, Arc<Seat>>,
    hired: u64,
    wanted: usize,
    /// How many of the seats have passed the time limit, and are still in that job.
    replaced: usize,
    /// How many of the seats have agreed to go.
    leaving: usize,
}

/// A seat's membership of the crew, which ends when this is dropped.
pub(super) struct Member {
    pub(super) crew: Arc<Crew>,
    pub(super) seat: Arc<Seat>,
    number: u64,
    leaving: bool,
}

impl Crew {
    pub(super) fn new(context: Context) -> Arc<Self> {
        let (roll, too_many, fatal) = Default::default();
        Arc::new(Self { context: Arc::new(context), roll, too_many, fatal })
    }

    pub(super) fn seats(&self) -> Vec<Arc<Seat>> {
        self.roll.lock().seats.values().cloned().collect()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.roll.lock().seats.is_empty()
    }

    /// Asks for `size` seats, and returns the new members that this takes.
    pub(super) fn resize(self: &Arc<Self>, size: usize) -> Vec<Member> {
        let mut roll = self.roll.lock();
        roll.wanted = size;
        let hire = |(_, number)| Member {
            crew: self.clone(),
            seat: Seat::new(self.context.clone()),
            number,
            leaving: false,
        };
        // Those who are leaving run no more jobs, so they do not count.
        let hired: Vec<_> = (roll.staying()..roll.allowed()).zip(roll.hired..).map(hire).collect();
        roll.hired += hired.len() as u64;
        roll.seats.extend(hired.iter().map(|member| (member.number, member.seat.clone())));
        let too_many = self.recount(&roll);
        drop(roll);
        self.context.ledger.telemetry.seats_changed(hired.len() as f64);
        if too_many {
            self.context.feed.interrupt();
        }
        hired
    }

    /// Brings the number of seats that are allowed into line with how many have been replaced.
    #[cold]
    pub(super) fn count_replaced(&self) {
        let mut roll = self.roll.lock();
        roll.replaced = roll.seats.values().filter(|seat| seat.desk.lock().replaced).count();
        let too_many = self.recount(&roll);
        drop(roll);
        if too_many {
            self.context.feed.interrupt();
        }
    }

    /// The positions of those `jobs` whose messages a handler is still running on.
    #[cold]
    pub(super) fn still_running(&self, jobs: &[Job]) -> Vec<usize> {
        let repeats = || jobs.iter().zip(0..).filter(|(job, _)| job.receive_count() > 1);
        let by_id: HashMap<_, _> = repeats().map(|(job, at)| (job.id(), at)).collect();
        let by_number: BTreeMap<_, _> =
            repeats().map(|(job, at)| (job.receipt.number, at)).collect();
        let mut found = Vec::new();
        for seat in self.roll.lock().seats.values().filter(|seat| seat.in_handler.load(Relaxed)) {
            let desk = seat.desk.lock();
            if self.context.is_remote {
                found.extend(desk.ids.iter().filter_map(|id| by_id.get(id)));
            } else {
                found.extend(desk.receipts.iter().filter_map(|it| by_number.get(&it.number)));
            }
        }
        found
    }

    fn recount(&self, roll: &Roll) -> bool {
        let too_many = roll.staying() > roll.allowed();
        self.too_many.store(too_many, Relaxed);
        too_many
    }

    /// Whether a seat that waits for messages should stop, and see if it [stays](Member::stays).
    #[inline]
    pub(super) fn needs_attention(&self) -> bool {
        self.context.has_reached(Stage::Stopping) || self.too_many.load(Relaxed)
    }

    /// Moves the worker on to `stage`, and tells everyone who waits.
    pub(super) fn reach(&self, stage: Stage) {
        let context = &self.context;
        if context.stage.fetch_max(stage as u8, Relaxed) < stage as u8 {
            context.feed.stop_receiving();
            context.feed.interrupt();
            self.seats().iter().for_each(|seat| seat.bell.ring());
            context.groups.iter().for_each(|groups| groups.freed.ring());
            context.isolation.iter().for_each(|isolation| isolation.changed.ring());
            context.ledger.bell.ring();
        }
    }

    /// Stops the worker, because the queue has no more to give.
    #[cold]
    pub(super) fn end(&self, error: Error) {
        if !matches!(error, Error::Closed { .. }) {
            self.fatal.lock().get_or_insert_with(|| {
                self.context.ledger.record_error(&error);
                error
            });
        }
        self.reach(Stage::Stopping);
    }

    pub(super) fn report(&self) -> Report {
        let roll = self.roll.lock();
        let (mut succeeded, mut running) = (0, 0);
        for seat in roll.seats.values() {
            let desk = seat.desk.lock();
            succeeded += desk.succeeded;
            running += desk.receipts.len();
        }
        let report = self.context.ledger.report.lock().clone();
        let succeeded = succeeded + report.succeeded;
        let concurrency = roll.staying().saturating_sub(roll.replaced);
        Report { succeeded, running, concurrency, ..report }
    }
}

impl Roll {
    fn allowed(&self) -> usize {
        self.wanted + self.replaced.min(MOST_REPLACEMENTS)
    }

    fn staying(&self) -> usize {
        self.seats.len() - self.leaving
    }
}

impl Member {
    /// Whether the seat should take another job.
    #[inline]
    pub(super) fn stays(&mut self) -> bool {
        if self.crew.needs_attention() {
            let mut roll = self.crew.roll.lock();
            if self.crew.context.has_reached(Stage::Stopping) || roll.staying() > roll.allowed() {
                (self.leaving, roll.leaving) = (true, roll.leaving + 1);
                self.crew.recount(&roll);
            }
        }
        !self.leaving
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let ledger = &self.crew.context.ledger;
        ledger.telemetry.seats_changed(-1.0);
        let mut roll = self.crew.roll.lock();
        roll.seats.remove(&self.number);
        roll.leaving -= usize::from(self.leaving);
        self.crew.recount(&roll);
        let succeeded = self.seat.desk.lock().succeeded;
        ledger.report.lock().succeeded += succeeded;
        drop(roll);
        ledger.bell.ring();
    }
}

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
