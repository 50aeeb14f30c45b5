//! A durable broker's journal, and the queues that are recorded in it.

use super::encode;
use super::format::Record;
use super::journal::Journal;
use super::stored_queue::StoredQueue;
use super::timebase::{ClockCheckpoints, Timebase};
use crate::clock::{Clock, Time};
use crate::engine::Isolation;
use crate::error::{Error, Result, StoreError};
use crate::shard::{Inbox, ShardState};
use crate::util::extensions::Extensions;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// How old the latest record of the clock may be when another record is added.
const ANCHOR_INTERVAL: Duration = Duration::from_millis(10);

/// The most memory that a store's buffer keeps between calls.
const BUFFER_KEPT: usize = 16 << 10;

/// Held by the broker and its queues. Dropping the last one closes the journal.
pub(crate) struct Storage {
    pub(super) shared: Arc<Shared>,
    /// Whether a send waits for the disk.
    syncs_sends: bool,
    pub(crate) extensions: Extensions,
    pub(crate) isolation: Arc<Isolation>,
}

/// A queue's hold on its vault.
pub(crate) struct QueueLog {
    pub(crate) storage: Arc<Storage>,
    pub(crate) stored_queue: Arc<StoredQueue>,
    /// Whether a builder has named a setting of the queue since the store was opened.
    pub(crate) is_declared: AtomicBool,
}

/// The part that the background threads hold too.
pub(super) struct Shared {
    pub(super) journal: Journal,
    pub(super) clock: Clock,
    timebase: Timebase,
    pub(super) anchors: Mutex<ClockCheckpoints>,
    next_anchor: AtomicU64,
    is_halted: AtomicBool,
    /// By name. No other lock is taken under it.
    queues: Mutex<BTreeMap<Arc<str>, Arc<StoredQueue>>>,
    /// Held while reclaiming.
    pub(super) last_estimate: Mutex<CompactionEstimate>,
}

/// What the last restatement was estimated at, and what it took. Stores only estimate their
/// weight, and one that was too low would otherwise have them restated without end.
#[derive(Default)]
pub(super) struct CompactionEstimate {
    pub(super) estimated: u64,
    pub(super) taken: u64,
}

impl Storage {
    pub(super) fn new(
        journal: Journal,
        clock: Clock,
        timebase: Timebase,
        anchors: ClockCheckpoints,
        syncs_sends: bool,
    ) -> Self {
        let (next_anchor, is_halted, queues, last_estimate) = Default::default();
        let anchors = Mutex::new(anchors);
        let shared = Arc::new(Shared {
            journal,
            clock,
            timebase,
            anchors,
            next_anchor,
            is_halted,
            queues,
            last_estimate,
        });
        shared.anchor();
        Self { shared, syncs_sends, extensions: Extensions::default(), isolation: Arc::default() }
    }

    pub(crate) fn journal(&self) -> &Journal {
        &self.shared.journal
    }

    /// Starts recording a queue, all of whose locks the caller holds. What it already contains
    /// must be in the journal.
    pub(crate) fn register(
        &self,
        stored_queue: &Arc<StoredQueue>,
        shards: &mut dyn Iterator<Item = (&mut ShardState, &mut Inbox)>,
    ) {
        self.shared.queues.lock().insert(stored_queue.name.clone(), stored_queue.clone());
        let timebase = self.shared.timebase;
        for (index, (state, inbox)) in shards.enumerate() {
            state.start_recording(
                inbox,
                Box::new(move |change, buffer| encode::change(change, timebase).add_to(buffer)),
            );
            if index == 0 {
                stored_queue.define(state);
            }
            state.record_seq_nos(inbox);
        }
    }

    /// Records that a queue is deleted, and nothing more about it.
    pub(crate) fn log_deleted<'s>(
        &self,
        stored_queue: &StoredQueue,
        states: impl Iterator<Item = &'s mut ShardState>,
    ) {
        states.for_each(ShardState::stop_recording);
        self.shared.journal.append(|frame| {
            Record::Queue(stored_queue.key.0).add_to(frame);
            Record::Deleted.add_to(frame);
        });
        self.shared.queues.lock().remove(&stored_queue.name);
    }

    pub(crate) fn record<'s>(&self, states: impl Iterator<Item = &'s mut ShardState>) {
        self.shared.record(states);
    }

    /// Makes every change so far survive the process.
    pub(crate) fn commit(&self) -> Result<()> {
        self.report(self.journal().write())
    }

    /// The same, for a receive.
    pub(crate) fn commit_receive(&self) -> Result<()> {
        self.report(in_time(self.journal().write()))
    }

    /// Makes every change so far as safe as a send must be.
    pub(crate) fn commit_send(&self) -> Result<()> {
        let journal = self.journal();
        self.report(in_time(if self.sends_wait() { journal.sync() } else { journal.write() }))
    }

    #[cfg(feature = "tokio")]
    pub(crate) async fn commit_send_async(&self) -> Result<()> {
        let journal = self.journal();
        let outcome = if self.sends_wait() { journal.sync_async().await } else { journal.write() };
        self.report(in_time(outcome))
    }

    fn sends_wait(&self) -> bool {
        self.syncs_sends || self.journal().is_behind()
    }

    /// Why the journal stopped, if it did so by failing.
    pub(crate) fn failure(&self) -> Option<Error> {
        in_time(self.journal().require_running()).err().map(Error::Store)
    }

    /// Converts the outcome of a call on the journal, and acts on a failure.
    pub(crate) fn report(&self, outcome: Result<(), StoreError>) -> Result<()> {
        if outcome.is_err() {
            self.shared.halt_if_failed();
        }
        outcome.map_err(Error::Store)
    }

    pub(crate) fn close(&self) -> Result<()> {
        self.shared.anchor();
        self.journal().close().map_err(Error::Store)
    }
}

/// Queues are shut down before their journal is closed. So a send or a receive that a queue
/// accepted was in time for the last sync.
fn in_time(outcome: Result<(), StoreError>) -> Result<(), StoreError> {
    match outcome {
        Err(StoreError::Closed { .. }) => Ok(()),
        outcome => outcome,
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        _ = self.close();
    }
}

impl Shared {
    /// The first thread to learn of a failure shuts every queue down, which wakes their waiters.
    pub(super) fn halt_if_failed(&self) {
        if in_time(self.journal.require_running()).is_err() && !self.is_halted.swap(true, Relaxed) {
            self.queues().iter().for_each(|stored_queue| (stored_queue.halt)());
        }
    }

    /// Moves the changes of locked stores to the journal, to survive a crash together or not at all.
    pub(super) fn record<'s>(&self, states: impl Iterator<Item = &'s mut ShardState>) {
        let mut changed = states.filter_map(|state| {
            let (key, now) = (state.key(), state.now());
            state
                .recorded()
                .filter(|changes| !changes.is_empty())
                .map(|changes| (key, now, changes))
        });
        let Some(first @ (_, now, _)) = changed.next() else { return };
        if now >= Time(self.next_anchor.load(Relaxed)) {
            self.next_anchor.store(now.plus(ANCHOR_INTERVAL).0, Relaxed);
            self.anchor();
        }
        self.journal.append(|frame| {
            for (key, _, changes) in [first].into_iter().chain(changed) {
                Record::Queue(key.0).add_to(frame);
                frame.append(changes);
                changes.shrink_to(BUFFER_KEPT);
            }
        });
    }

    /// Records the clock.
    pub(super) fn anchor(&self) {
        let anchor = self.timebase.anchor(&self.clock);
        self.anchors.lock().observe(anchor);
        self.journal.append(|frame| anchor.add_to(frame));
    }

    pub(super) fn queue_count(&self) -> u32 {
        self.queues.lock().len().try_into().unwrap_or(u32::MAX)
    }

    pub(super) fn queues(&self) -> Vec<Arc<StoredQueue>> {
        self.queues.lock().values().cloned().collect()
    }
}
