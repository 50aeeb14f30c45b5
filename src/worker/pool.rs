//! A worker's pool of slots, and the state that its parts share.

use super::backend::Backend;
use super::follow_ups::FollowUps;
use super::group_concurrency::GroupConcurrency;
use super::job::Job;
use super::policy::{HoldTime, Policy};
use super::report::{Report, Reporter};
use super::worker_queue::WorkerQueue;
use crate::clock::{Clock, Time};
use crate::engine::Permit;
use crate::error::Error;
use crate::message::{MessageId, ReceiptHandle};
use crate::queue::AnyQueue;
use crate::util::notify::Notify;
use crate::util::runtime::Executor;
use parking_lot::Mutex;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Ordering::Relaxed};

/// The most threads that a worker adds in place of those that have passed the time limit.
const MAX_REPLACEMENTS: usize = 256;

/// The slots of a worker. The lock order is `state`, then a slot's held messages, then the
/// reporter's report or any lock in the backend.
pub(super) struct Pool {
    pub(super) context: Arc<Context>,
    state: Mutex<PoolState>,
    /// Whether the pool has more slots than its target size. Written under the `state` lock.
    too_many: AtomicBool,
    /// The error that ended the worker.
    pub(super) fatal: Mutex<Option<Error>>,
}

#[derive(Default)]
struct PoolState {
    /// The slots, by the id of their `PoolMember`.
    slots: BTreeMap<u64, Arc<WorkerSlot>>,
    added: u64,
    wanted: usize,
    /// The number of slots whose current job has exceeded the time limit.
    replaced: usize,
    /// The number of slots that are exiting because the pool is shrinking.
    leaving: usize,
}

/// A guard for a slot's membership of the pool. Dropping it removes the slot.
pub(super) struct PoolMember {
    pub(super) pool: Arc<Pool>,
    pub(super) slot: Arc<WorkerSlot>,
    id: u64,
    leaving: bool,
}

impl Pool {
    pub(super) fn new(context: Context) -> Arc<Self> {
        Arc::new(Self {
            context: Arc::new(context),
            state: Default::default(),
            too_many: Default::default(),
            fatal: Default::default(),
        })
    }

    pub(super) fn slots(&self) -> Vec<Arc<WorkerSlot>> {
        self.state.lock().slots.values().cloned().collect()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.state.lock().slots.is_empty()
    }

    /// Sets the target size to `size` slots, and returns the new members that must be started.
    pub(super) fn resize(self: &Arc<Self>, size: usize) -> Vec<PoolMember> {
        let mut state = self.state.lock();
        state.wanted = size;
        let new_member = |(_, id)| PoolMember {
            pool: self.clone(),
            slot: WorkerSlot::new(self.context.clone()),
            id,
            leaving: false,
        };
        // Slots that are leaving run no more jobs, so they do not count.
        let added: Vec<_> =
            (state.staying()..state.allowed()).zip(state.added..).map(new_member).collect();
        state.added += added.len() as u64;
        state.slots.extend(added.iter().map(|member| (member.id, member.slot.clone())));
        let too_many = self.recount(&state);
        drop(state);
        self.context.slots_changed(added.len() as f64);
        if too_many {
            self.context.interrupt_polls();
        }
        added
    }

    /// Recounts the replaced slots, and interrupts polling if the pool is now too large.
    #[cold]
    pub(super) fn count_replaced(&self) {
        let mut state = self.state.lock();
        state.replaced = state.slots.values().filter(|slot| slot.held.lock().replaced).count();
        let too_many = self.recount(&state);
        drop(state);
        if too_many {
            self.context.interrupt_polls();
        }
    }

    /// Returns the indexes of the `jobs` whose messages an earlier handler call is still
    /// processing.
    #[cold]
    pub(super) fn still_running(&self, jobs: &[Job]) -> Vec<usize> {
        let repeats = || jobs.iter().zip(0..).filter(|(job, _)| job.receive_count() > 1);
        let by_id: HashMap<_, _> = repeats().map(|(job, at)| (job.id(), at)).collect();
        let by_seq_no: BTreeMap<_, _> =
            repeats().map(|(job, at)| (job.receipt.seq_no, at)).collect();
        let mut found = Vec::new();
        let is_same_queue = |it: &&ReceiptHandle| it.queue == jobs[0].receipt.queue;
        for slot in self.state.lock().slots.values().filter(|slot| slot.in_handler.load(Relaxed)) {
            let held = slot.held.lock();
            if self.context.is_remote {
                found.extend(held.ids.iter().filter_map(|id| by_id.get(id)));
            } else {
                let receipts = held.receipts.iter().filter(is_same_queue);
                found.extend(receipts.filter_map(|it| by_seq_no.get(&it.seq_no)));
            }
        }
        found
    }

    fn recount(&self, state: &PoolState) -> bool {
        let too_many = state.staying() > state.allowed();
        self.too_many.store(too_many, Relaxed);
        too_many
    }

    /// Returns whether a polling slot should stop, and check whether it [should
    /// continue](PoolMember::should_continue).
    #[inline]
    pub(super) fn should_stop_polling(&self) -> bool {
        self.context.has_reached(Stage::Stopping) || self.too_many.load(Relaxed)
    }

    /// Advances the worker to `stage`, and wakes all of its waiters.
    pub(super) fn set_stage(&self, stage: Stage) {
        let context = &self.context;
        if context.stage.fetch_max(stage as u8, Relaxed) < stage as u8 {
            context.backends().for_each(Backend::stop_receiving);
            context.interrupt_polls();
            self.slots().iter().for_each(|slot| slot.notify.notify_all());
            for queue in &context.queues {
                queue.group_locks.iter().for_each(|locks| locks.unlocked.notify_all());
                queue.isolation.iter().for_each(|isolation| isolation.changed.notify_all());
            }
            context.reporter.notify.notify_all();
        }
    }

    /// Stops the worker because its queue can deliver no more messages.
    #[cold]
    pub(super) fn end(&self, error: Error) {
        if !matches!(error, Error::Closed { .. }) {
            self.fatal.lock().get_or_insert_with(|| {
                self.context.reporter.record_error(&error);
                error
            });
        }
        self.set_stage(Stage::Stopping);
    }

    pub(super) fn report(&self) -> Report {
        let state = self.state.lock();
        let (mut succeeded, mut running) = (0, 0);
        for slot in state.slots.values() {
            let held = slot.held.lock();
            succeeded += held.succeeded;
            running += held.receipts.len();
        }
        let report = self.context.reporter.report.lock().clone();
        let succeeded = succeeded + report.succeeded;
        let concurrency = state.staying().saturating_sub(state.replaced);
        Report { succeeded, running, concurrency, ..report }
    }
}

impl PoolState {
    fn allowed(&self) -> usize {
        self.wanted + self.replaced.min(MAX_REPLACEMENTS)
    }

    fn staying(&self) -> usize {
        self.slots.len() - self.leaving
    }
}

impl PoolMember {
    /// Returns whether the slot should take another job.
    #[inline]
    pub(super) fn should_continue(&mut self) -> bool {
        if self.pool.should_stop_polling() {
            let mut state = self.pool.state.lock();
            if self.pool.context.has_reached(Stage::Stopping) || state.staying() > state.allowed() {
                (self.leaving, state.leaving) = (true, state.leaving + 1);
                self.pool.recount(&state);
            }
        }
        !self.leaving
    }
}

impl Drop for PoolMember {
    fn drop(&mut self) {
        let reporter = &self.pool.context.reporter;
        self.pool.context.slots_changed(-1.0);
        let mut state = self.pool.state.lock();
        state.slots.remove(&self.id);
        state.leaving -= usize::from(self.leaving);
        self.pool.recount(&state);
        let succeeded = self.slot.held.lock().succeeded;
        reporter.report.lock().succeeded += succeeded;
        drop(state);
        reporter.notify.notify_all();
    }
}

/// Why a job should stop early.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Interruption {
    /// The job no longer holds its message: the visibility timeout ended, or the message left the
    /// queue.
    #[error("the job lost its message, which another consumer may now have")]
    Lost,
    /// The job has passed the worker's time limit.
    #[error("the job passed its time limit")]
    TimedOut,
    /// The worker is shutting down, or its queue has.
    #[error("the worker is shutting down")]
    ShuttingDown,
}

/// The stages of a worker's lifecycle, in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Working,
    /// No more jobs start.
    Stopping,
    /// The shutdown grace period has ended.
    GraceExpired,
    Finished,
}

/// The state shared by a worker's slots and supervisor. Relaxed ordering is enough for these
/// atomics, because a reader first takes a lock, such as that of a `Notify`, which the writer takes
/// after writing.
pub(super) struct Context {
    /// The queues, in order of priority. There is at least one.
    pub(super) queues: Box<[WorkerQueue]>,
    pub(super) clock: Clock,
    pub(super) executor: Executor,
    pub(super) policy: Policy,
    /// The first queue's reporter, for whatever concerns the worker as a whole.
    pub(super) reporter: Arc<Reporter>,
    pub(super) group_concurrency: Option<Arc<GroupConcurrency>>,
    pub(super) is_remote: bool,
    #[cfg(feature = "tracing")]
    pub(super) span_hook: Option<super::trace::SpanHook>,
    pub(super) stage: AtomicU8,
    /// When the supervisor next checks the slots. Only the supervisor moves this later.
    pub(super) next_check: AtomicU64,
    /// When the supervisor may next sample the backlog.
    pub(super) next_sample: AtomicU64,
}

impl Context {
    #[inline]
    pub(super) fn has_reached(&self, stage: Stage) -> bool {
        self.stage.load(Relaxed) >= stage as u8
    }

    pub(super) fn backends(&self) -> impl Iterator<Item = &dyn Backend> {
        self.queues.iter().map(|queue| &*queue.backend)
    }

    /// Wakes the slots that are waiting for a message.
    pub(super) fn interrupt_polls(&self) {
        self.backends().for_each(Backend::interrupt);
    }

    pub(super) fn is_settled(&self) -> bool {
        self.backends().all(Backend::is_settled)
    }

    fn slots_changed(&self, change: f64) {
        self.queues.iter().for_each(|queue| queue.reporter.telemetry.slots_changed(change));
    }

    /// Ensures that the supervisor runs a check by `time`. A scheduled check is not cancelled when
    /// its job ends, so a series of short jobs wakes the supervisor once instead of once each.
    #[inline]
    pub(super) fn schedule_check(&self, time: Time) {
        if time.0 < self.next_check.load(Relaxed) {
            self.next_check.fetch_min(time.0, Relaxed);
            self.reporter.notify.notify_all();
        }
    }
}

/// One unit of a worker's concurrency, which runs one job or one batch at a time. It is
/// aligned so that two slots never share a cache line.
#[repr(align(128))]
pub(super) struct WorkerSlot {
    pub(super) context: Arc<Context>,
    pub(super) held: Mutex<HeldMessages>,
    /// The index of the queue that the held messages are from. It changes only while none is held.
    pub(super) queue_index: AtomicUsize,
    /// Whether the handler has been called, and has not returned.
    pub(super) in_handler: AtomicBool,
    /// Notified when the slot's job may have been interrupted.
    pub(super) notify: Notify,
    pub(super) follow_ups: FollowUps,
}

/// The messages that a slot currently holds. Heartbeats and settling both happen under this lock,
/// so that a late heartbeat cannot overwrite a backoff.
#[derive(Default)]
pub(super) struct HeldMessages {
    pub(super) receipts: Vec<ReceiptHandle>,
    /// The message ids, for a remote queue only. A local receipt already identifies its message.
    pub(super) ids: Vec<MessageId>,
    /// When the first of them was received.
    pub(super) received: Time,
    /// When their visibility timeout was last set.
    pub(super) hidden: Time,
    /// When the supervisor last checked them, whether or not it sent a heartbeat.
    pub(super) last_checked: Time,
    /// When the handler's time limit ends.
    pub(super) deadline: Option<Time>,
    /// Whether the current call has been counted as timed out.
    pub(super) timed_out: bool,
    /// Whether its thread passed the time limit, so that another may run in its place.
    pub(super) replaced: bool,
    /// On a durable queue, held from before the jobs start until they are settled, with the time
    /// at which it was granted.
    pub(super) permit: Option<(Permit, Time)>,
    /// Whether the handler has seen [`Interruption::ShuttingDown`].
    pub(super) saw_shutdown: bool,
    /// The number of jobs that succeeded. It is counted here instead of in the reporter, so that
    /// busy slots do not contend for the reporter's lock.
    pub(super) succeeded: u64,
}

impl WorkerSlot {
    pub(super) fn new(context: Arc<Context>) -> Arc<Self> {
        Arc::new(Self {
            context,
            held: Default::default(),
            queue_index: Default::default(),
            in_handler: Default::default(),
            notify: Default::default(),
            follow_ups: Default::default(),
        })
    }

    /// The queue that the held messages are from.
    #[inline]
    pub(super) fn queue(&self) -> &WorkerQueue {
        &self.context.queues[self.queue_index.load(Relaxed)]
    }

    /// Returns whether the worker or the job's queue is shutting down. The queue is checked
    /// directly, because when every slot is busy there is no receive to report its shutdown.
    fn is_ending(&self) -> bool {
        self.context.has_reached(Stage::Stopping)
            || self.queue().backend.local().is_some_and(AnyQueue::is_shut_down)
    }

    pub(super) fn hold_time(&self, held: &HeldMessages, now: Time) -> HoldTime {
        HoldTime {
            elapsed: now.since(held.received),
            longest: self.queue().backend.max_hold_time(),
        }
    }

    pub(super) fn is_late(&self, held: &HeldMessages) -> bool {
        held.deadline.is_some_and(|deadline| deadline <= self.context.clock.time())
    }

    /// Counts the current call as timed out, unless that has been done.
    pub(super) fn count_timeout(&self, held: &mut HeldMessages) {
        if !std::mem::replace(&mut held.timed_out, true) {
            self.context.reporter.report.lock().timed_out += 1;
        }
    }

    /// Waits until an async handler is to be dropped.
    pub(super) async fn cancelled(&self) {
        let is_due =
            || self.context.has_reached(Stage::GraceExpired) || self.is_late(&self.held.lock());
        self.notify.wait_until(is_due).await;
    }

    pub(super) fn interruption(&self, receipt: ReceiptHandle) -> Option<Interruption> {
        let mut held = self.held.lock();
        if self.is_late(&held) {
            Some(Interruption::TimedOut)
        } else if !self.queue().backend.is_in_flight(receipt) {
            Some(Interruption::Lost)
        } else if self.is_ending() {
            held.saw_shutdown = true;
            Some(Interruption::ShuttingDown)
        } else {
            None
        }
    }
}
