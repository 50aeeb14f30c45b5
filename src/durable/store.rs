//! An open store: a log, and the queues that are recorded in it.

use super::cipher::Provider;
use super::compaction::{Compactor, Trigger};
use super::encode::{self, ShardRecorder};
use super::expiries::{EventSource, Expiries};
use super::format::Record;
use super::log::{Log, LogOptions};
use super::reader::StoreReader;
use super::tables::Tables;
use super::timebase::{ClockReading, ClockReadings, Timebase};
use super::{blobs, decode};
use crate::clock::{Clock, Time};
use crate::engine::{Isolation, Operation, Persistence, Phase, Reader, Shard, States, StoredQueue};
use crate::error::{Error, Result, StoreError};
use crate::message::{StorageId, StoredMessage};
use crate::shard::{BacklogEntry, Inbox, PendingRecords, Run, ShardState};
use crate::util::extensions::Extensions;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{iter, thread};

/// How old the latest record of the clock may be when another record is added.
const CLOCK_INTERVAL: Duration = Duration::from_millis(10);

/// The most memory that a shard keeps for its pending records between calls.
const BUFFER_KEPT: usize = 16 << 10;

/// An upper bound on the records that a send adds, apart from the message's blob.
const RECORDS_PER_SEND: u64 = 512;

/// The length of the deduplication id that a send may derive from the body: a SHA-256 in hex.
const CONTENT_DEDUP_ID_LEN: u64 = 64;

/// The most that one call can send. Lengths in the log have 32 bits.
const MAX_SEND: u64 = 2 << 30;

/// Larger segments would take too much memory to replay, and too much space to keep in reserve.
const MAX_SEGMENT_SIZE: u64 = 64 << 20;

/// For this long after a crash, even a store that buffers its writes does not buffer receives. A
/// message that kills the process is among the first to be delivered again, so its tries count.
const UNBUFFERED_AFTER_CRASH: Duration = Duration::from_secs(60);

/// The settings that a store is opened with.
#[derive(Clone, Debug)]
pub(crate) struct StoreOptions {
    pub(super) syncs_sends: bool,
    pub(super) buffers_writes: bool,
    pub(super) segment_size: u64,
    pub(super) cache_size: usize,
    pub(super) provider: Option<Provider>,
}

impl Default for StoreOptions {
    fn default() -> Self {
        Self {
            syncs_sends: true,
            buffers_writes: false,
            segment_size: 16 << 20,
            cache_size: 32 << 20,
            provider: None,
        }
    }
}

impl StoreOptions {
    pub(super) fn of_log(&self) -> LogOptions {
        let segment_size = self.segment_size.min(MAX_SEGMENT_SIZE);
        LogOptions { segment_size, cache_size: self.cache_size }
    }
}

/// Held by the broker and its queues. Dropping the last reference closes the store.
pub(super) struct Store {
    pub(super) shared: Arc<Shared>,
    syncs_sends: bool,
    buffers_writes: bool,
    /// `Some` if the store had not been closed. It holds the time of the first receive since.
    first_receive_after_crash: Option<OnceLock<Instant>>,
    pub(super) isolation: OnceLock<Arc<Isolation>>,
}

/// The part of a store that its background threads hold too.
pub(super) struct Shared {
    pub(super) log: Arc<Log>,
    pub(super) clock: Clock,
    pub(super) timebase: Timebase,
    clock_readings: Mutex<ClockReadings>,
    next_clock_record: AtomicU64,
    /// By name. No other lock is taken under it.
    queues: Mutex<BTreeMap<Arc<str>, Arc<StoredQueue>>>,
    /// Held while the record of a change to it is appended.
    pub(super) tables: Mutex<Tables>,
    pub(super) expiries: Arc<Expiries>,
    pub(super) compactor: Mutex<Compactor>,
    /// Senders wait for compaction while the segments take more space than this.
    pub(super) size_bound: AtomicU64,
    /// The log's position when the live size was last estimated.
    pub(super) measured_at: AtomicU64,
    /// Whether messages must stay in their backlogs, because the disk is too full.
    pub(super) is_dequeuing_paused: Arc<AtomicBool>,
    /// Makes a compaction in progress stop copying.
    pub(super) is_closing: AtomicBool,
    /// Whether the queues have been shut down after a failure.
    is_halted: AtomicBool,
    pub(super) extensions: Extensions,
}

/// What a store's records held besides its queues.
pub(super) struct Replayed {
    pub(super) timebase: Timebase,
    pub(super) clock_readings: ClockReadings,
    pub(super) tables: Tables,
    pub(super) was_closed: bool,
}

/// How durable a commit makes the appended bytes.
#[derive(Clone, Copy)]
enum Level {
    Buffered,
    Written,
    /// Written, after waiting for the disk because too much is unsynced.
    Throttled,
    Synced,
}

impl Store {
    pub(super) fn new(log: Log, options: &StoreOptions, clock: Clock, replayed: Replayed) -> Self {
        let shared = Arc::new(Shared {
            log: Arc::new(log),
            clock,
            timebase: replayed.timebase,
            clock_readings: Mutex::new(replayed.clock_readings),
            next_clock_record: AtomicU64::new(0),
            queues: Mutex::default(),
            tables: Mutex::new(replayed.tables),
            expiries: Arc::default(),
            compactor: Mutex::default(),
            size_bound: AtomicU64::new(u64::MAX),
            measured_at: AtomicU64::new(0),
            is_dequeuing_paused: Arc::default(),
            is_closing: AtomicBool::new(false),
            is_halted: AtomicBool::new(false),
            extensions: Extensions::default(),
        });
        shared.record_clock();
        Self {
            shared,
            syncs_sends: options.syncs_sends && !options.buffers_writes,
            buffers_writes: options.buffers_writes,
            first_receive_after_crash: (!replayed.was_closed).then(OnceLock::new),
            isolation: OnceLock::new(),
        }
    }

    /// Starts the background threads. They end when the log stops. If a failure stopped it, they
    /// shut the queues down, since there may be no later call to do so.
    pub(super) fn start_threads(&self) -> Result<()> {
        let spawn = |name: &str, work: fn(&Shared)| {
            let shared = self.shared.clone();
            let run = move || {
                work(&shared);
                shared.halt_if_failed();
            };
            let spawned = thread::Builder::new().name(name.into()).spawn(run).map(drop);
            spawned.map_err(super::disk::failed(
                "start a thread for",
                &self.shared.log.directory().path,
            ))
        };
        spawn("inqueue-sync", |shared| shared.log.keep_synced())?;
        spawn("inqueue-compact", Shared::keep_maintained)?;
        if self.buffers_writes {
            spawn("inqueue-write", |shared| shared.log.keep_written())?;
        }
        Ok(())
    }

    #[inline]
    fn level(&self, operation: Operation) -> Level {
        let log = &self.shared.log;
        let is_after_crash = || {
            let first = self.first_receive_after_crash.as_ref();
            first.is_some_and(|it| it.get_or_init(Instant::now).elapsed() < UNBUFFERED_AFTER_CRASH)
        };
        match operation {
            Operation::Send if self.syncs_sends => Level::Synced,
            Operation::Send if log.is_behind() => Level::Throttled,
            _ if !self.buffers_writes || log.is_write_behind() => Level::Written,
            Operation::Redelivery => Level::Written,
            Operation::Receive if is_after_crash() => Level::Written,
            _ => Level::Buffered,
        }
    }

    #[inline]
    fn flush_to(&self, level: Level) -> Result<(), StoreError> {
        let log = &self.shared.log;
        match level {
            Level::Buffered => log.check_running(),
            Level::Written => log.write(),
            Level::Throttled => log.catch_up(),
            Level::Synced => log.sync(),
        }
    }

    #[inline]
    fn finish_commit(&self, operation: Operation, outcome: Result<(), StoreError>) -> Result<()> {
        if self.shared.log.has_used_reserve() {
            self.shared.refill_reserve();
        }
        match outcome {
            // Queues are shut down before their log is closed. So the final sync covered every send
            // and receive that a queue accepted.
            Err(StoreError::Closed { .. }) if operation != Operation::Other => Ok(()),
            // Every change is refused before it is made, so there was nothing to commit.
            Err(StoreError::ReadOnly { .. }) => Ok(()),
            outcome => self.shared.report(outcome),
        }
    }
}

impl Persistence for Store {
    fn id(&self) -> StorageId {
        StorageId(Arc::as_ptr(&self.shared).addr())
    }

    fn add_queue(
        &self,
        queue: &Arc<StoredQueue>,
        shards: &mut dyn Iterator<Item = (&mut ShardState, &mut Inbox)>,
    ) {
        let shared = &*self.shared;
        shared.queues.lock().insert(queue.name.clone(), queue.clone());
        let (name, subscribers) = (queue.name.clone(), queue.subscribers.clone());
        let source = Arc::new(EventSource { name, key: queue.key, subscribers });
        for (index, (state, inbox)) in shards.enumerate() {
            let recorder = ShardRecorder {
                log: shared.log.clone(),
                source: source.clone(),
                timebase: shared.timebase,
                expiries: shared.expiries.clone(),
                is_dequeuing_paused: shared.is_dequeuing_paused.clone(),
            };
            state.start_recording(inbox, Box::new(recorder));
            if index == 0 {
                encode::define(queue, state);
            }
        }
    }

    fn define_queue(&self, queue: &StoredQueue, first: &mut ShardState) {
        encode::define(queue, first);
    }

    fn remove_queue(&self, queue: &StoredQueue, states: States<'_, '_>) {
        for pending in states.filter_map(ShardState::pending_records) {
            pending.is_deleted = true;
        }
        let mut records = Vec::new();
        encode::add(queue.key, &Record::Deleted, &mut records);
        self.shared.log.append(&records, &[]);
        self.shared.queues.lock().remove(&queue.name);
    }

    fn append(&self, states: States<'_, '_>) {
        self.shared.append(states);
    }

    fn check_writable(&self) -> Result<()> {
        self.shared.report(self.shared.log.check_writable())
    }

    fn space_for(&self, message: &StoredMessage) -> u64 {
        let may_get_id =
            message.metadata.group().is_some() && message.metadata.dedup_id().is_none();
        let content_id = if may_get_id { CONTENT_DEDUP_ID_LEN } else { 0 };
        blobs::contents_size(message) as u64 + content_id + RECORDS_PER_SEND
    }

    fn try_reserve(&self, bytes: u64) -> Option<u64> {
        if bytes <= MAX_SEND { self.shared.log.try_reserve(bytes) } else { None }
    }

    fn release(&self, bytes: u64) {
        self.shared.log.release(bytes);
    }

    fn make_room(&self, bytes: u64) -> Result<()> {
        if bytes > MAX_SEND {
            let allowed = format_args!("at most {MAX_SEND} on a durable queue");
            return Err(crate::config::limits::out_of_range(
                crate::Quantity::BatchSize,
                bytes,
                allowed,
            ));
        }
        self.shared.report(self.shared.make_room(bytes))
    }

    fn commit(&self, operation: Operation) -> Result<()> {
        self.finish_commit(operation, self.flush_to(self.level(operation)))
    }

    #[cfg(feature = "tokio")]
    fn commit_send_async(&self) -> std::pin::Pin<Box<dyn Future<Output = Result<()>> + Send + '_>> {
        Box::pin(async {
            let outcome = match self.level(Operation::Send) {
                Level::Throttled | Level::Synced => self.shared.log.sync_async().await,
                level => self.flush_to(level),
            };
            self.finish_commit(Operation::Send, outcome)
        })
    }

    fn reader(&self) -> Box<dyn Reader> {
        Box::new(StoreReader::new(self.shared.clone()))
    }

    fn hold_cache(&self) -> Arc<dyn Send + Sync> {
        self.shared.log.hold_cache()
    }

    fn report_expiries(&self) {
        self.shared.expiries.publish(&self.shared.log, false);
    }

    fn failure(&self) -> Option<Error> {
        self.shared.failure().map(Error::Store)
    }

    fn isolation(&self) -> Option<&Arc<Isolation>> {
        self.isolation.get()
    }

    fn close(&self) -> Result<()> {
        self.shared.is_closing.store(true, Relaxed);
        self.shared.record_clock();
        // A checkpoint only makes the next opening faster. If the failure persists, closing the log
        // reports it.
        _ = self.shared.maintain(Trigger::Closing);
        Ok(self.shared.log.close()?)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        _ = self.close();
    }
}

impl Shared {
    fn failure(&self) -> Option<StoreError> {
        let is_deliberate = |reason: &StoreError| {
            matches!(reason, StoreError::Closed { .. } | StoreError::ReadOnly { .. })
        };
        self.log.check_running().err().filter(|reason| !is_deliberate(reason))
    }

    /// Converts the outcome of a call on the log, and acts on a failure that has stopped it.
    #[inline]
    pub(super) fn report(&self, outcome: Result<(), StoreError>) -> Result<()> {
        outcome.map_err(|error| {
            self.halt_if_failed();
            Error::Store(error)
        })
    }

    /// The first thread to learn of a failure shuts every queue down, which wakes their waiters.
    fn halt_if_failed(&self) {
        if self.failure().is_some() && !self.is_halted.swap(true, Relaxed) {
            for engine in self.queues().iter().filter_map(|queue| queue.engine.upgrade()) {
                engine.end(Phase::ShutDown);
            }
        }
    }

    /// Moves the pending records of locked shards to the log, in one piece.
    fn append<'s>(&self, states: impl Iterator<Item = &'s mut ShardState>) {
        let mut all: Option<(Time, &mut PendingRecords)> = None;
        for state in states {
            let now = state.now();
            match (state.pending_records(), &mut all) {
                (Some(pending), _) if pending.is_deleted => clear(pending),
                (Some(pending), None) if !pending.bytes.is_empty() => all = Some((now, pending)),
                (Some(pending), Some((_, all))) => {
                    all.bytes.extend(&pending.bytes);
                    all.references.extend(&pending.references);
                    clear(pending);
                }
                _ => {}
            }
        }
        let Some((now, all)) = all else { return };
        if now >= Time(self.next_clock_record.load(Relaxed)) {
            self.next_clock_record.store(now.plus(CLOCK_INTERVAL).0, Relaxed);
            self.record_clock();
        }
        super::fragments::append(&self.log, &all.bytes, &all.references);
        clear(all);
    }

    pub(super) fn record_clock(&self) {
        let reading = self.timebase.read_clock(&self.clock);
        self.clock_readings.lock().observe(reading);
        self.record_reading(reading);
    }

    /// Records the reading with the highest wall time, which a checkpoint must carry over.
    pub(super) fn record_highest_clock(&self) {
        let highest = self.clock_readings.lock().highest;
        self.record_reading(highest);
    }

    fn record_reading(&self, reading: ClockReading) {
        let mut records = Vec::new();
        reading.add_to(&mut records);
        self.log.append(&records, &[]);
    }

    /// Reads the entries of a backlog's run.
    pub(super) fn read_run(&self, run: &Run) -> Result<Vec<BacklogEntry>, StoreError> {
        let messages = blobs::read_run(&self.log, run)?;
        Ok(messages.into_iter().map(|it| decode::entry(it, self.timebase)).collect())
    }

    /// Runs `action` on a shard for background work. It wakes no waiters.
    pub(super) fn with_shard<R>(
        &self,
        shard: &Shard,
        action: impl FnOnce(&mut ShardState) -> R,
    ) -> R {
        let mut state = shard.state.lock();
        let result = action(&mut state);
        self.append(iter::once(&mut *state));
        result
    }

    pub(super) fn queue_count(&self) -> u32 {
        self.queues.lock().len().try_into().unwrap_or(u32::MAX)
    }

    pub(super) fn queues(&self) -> Vec<Arc<StoredQueue>> {
        self.queues.lock().values().cloned().collect()
    }
}

#[inline]
fn clear(pending: &mut PendingRecords) {
    pending.bytes.clear();
    pending.bytes.shrink_to(BUFFER_KEPT);
    pending.references.clear();
    pending.references.shrink_to(BUFFER_KEPT / 16);
}
