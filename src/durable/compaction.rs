//! Keeping the log short to replay and small on the disk.
//!
//! Compaction writes a checkpoint, and removes the segments that it does not refer to. That is all
//! it takes for a queue that drains in order. If much space is still held by segments with few live
//! messages, it copies those messages to the end of the log and writes a second checkpoint.

use super::log::{SegmentUsage, Space};
use super::store::Shared;
use super::{Result, blobs, decode, encode};
use crate::engine::Shard;
use crate::error::StoreError;
use crate::shard::{Live, Location, Position, Run, Size};
use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// How often a store that is not growing is looked at, since messages also expire.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// Each check scans all queues, so the interval grows with their number.
const CHECK_INTERVAL_PER_QUEUE: Duration = Duration::from_micros(250);

/// The state kept between compactions. Its lock allows only one at a time.
#[derive(Default)]
pub(super) struct Compactor {
    /// The garbage that the latest compaction left. Only garbage beyond this triggers another, so a
    /// poor estimate of the live size cannot cause an endless loop of compactions.
    remaining_garbage: u64,
}

/// Why maintenance is being done, which decides how much garbage justifies a compaction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trigger {
    Routine,
    /// Opening should be quick, so it compacts only a store that is past its size bound.
    Opening,
    /// A checkpoint now saves the next opening from replaying the log.
    Closing,
}

impl Shared {
    /// The body of the maintenance thread. It returns when the log has stopped.
    pub(super) fn keep_maintained(&self) {
        while self.log.check_running().is_ok() {
            let per_queue = CHECK_INTERVAL_PER_QUEUE.saturating_mul(self.queue_count());
            self.log.wait_for_maintenance(CHECK_INTERVAL.max(per_queue));
            // Whatever failed is tried again at the next check.
            if let Err(_error) = self.maintain(Trigger::Routine) {
                #[cfg(feature = "tracing")]
                if self.log.check_running().is_ok() {
                    tracing::warn!(target: "inqueue", error = %_error, "compaction failed");
                }
            }
        }
    }

    /// Applies expiries, compacts if that is due, and adjusts the spare files.
    pub(super) fn maintain(&self, trigger: Trigger) -> Result<()> {
        let mut compactor = self.compactor.lock();
        self.log.check_writable()?;
        let size = self.measure();
        if trigger != Trigger::Closing {
            self.expiries.publish(&self.log, true);
        }
        let live = size.blobs + size.records;
        self.size_bound.store(2 * live + 2 * self.log.options().segment_size, Relaxed);
        self.log.remove_obsolete(&BTreeSet::new())?;
        let is_disk_full = matches!(self.log.allocate_ahead(), Err(StoreError::DiskFull { .. }));

        let space = self.log.space();
        let garbage = space.used.saturating_sub(live);
        compactor.remaining_garbage = compactor.remaining_garbage.min(garbage);
        if self.is_due(trigger, garbage - compactor.remaining_garbage, size, &space, is_disk_full) {
            let is_finished = self.compact(live, space.unit, is_disk_full)?;
            let garbage = self.log.space().used.saturating_sub(live);
            compactor.remaining_garbage = if is_finished { garbage } else { 0 };
        }
        self.limit_dequeuing(is_disk_full, live, size.records);
        self.log.release_spares()
    }

    /// Allocates space for a send of `bytes`. It compacts first if the store has outgrown its
    /// bound, so that senders cannot outrun the maintenance thread, or if the disk is full.
    pub(super) fn make_room(&self, bytes: u64) -> Result<()> {
        if self.log.space().used > self.size_bound.load(Relaxed) {
            self.maintain(Trigger::Routine)?;
        }
        let mut outcome = self.log.allocate_for(bytes);
        if outcome.is_ok() && self.has_grown_since_measured() {
            // The reserve must grow with the queues even if the maintenance thread lags.
            self.measure();
            outcome = self.log.allocate_for(bytes);
        }
        if let Err(StoreError::DiskFull { .. }) = outcome {
            self.maintain(Trigger::Routine)?;
            outcome = self.log.allocate_for(bytes);
        }
        outcome?;
        self.is_dequeuing_paused.store(false, Relaxed);
        Ok(())
    }

    /// Replaces a segment that was taken from the reserve, by compacting if the disk is full.
    #[cold]
    pub(super) fn refill_reserve(&self) {
        if let Err(StoreError::DiskFull { .. }) = self.log.allocate_ahead() {
            // The maintenance thread tries again.
            _ = self.maintain(Trigger::Routine);
        }
    }

    fn is_due(
        &self,
        trigger: Trigger,
        garbage: u64,
        size: Size,
        space: &Space,
        is_disk_full: bool,
    ) -> bool {
        let (segment, live) = (self.log.options().segment_size, size.blobs + size.records);
        let (allowed_garbage, allowed_replay) = match trigger {
            _ if is_disk_full => {
                // The live size is an estimate, whose error can hide more garbage than the reserve
                // holds. What has been taken from the reserve is known exactly.
                let (_, taken) = self.log.space_since_checkpoint();
                return garbage.max(taken) > size.records / 4 + space.unit;
            }
            Trigger::Routine => (live / 2 + segment, (4 * size.records).max(2 * segment)),
            Trigger::Opening => (live + segment, u64::MAX),
            Trigger::Closing => (live / 2 + segment, 2 * size.records + space.unit / 16),
        };
        garbage > allowed_garbage || self.log.replay_size() > allowed_replay
    }

    /// Pauses receives from backlogs while the reserve is nearly used up. Each message that leaves
    /// a backlog makes checkpoints longer, so on a full disk a consumer that never deletes could
    /// exhaust the reserve, after which even deletes would fail.
    fn limit_dequeuing(&self, is_disk_full: bool, live: u64, checkpoint: u64) {
        let Space { used, spare, unit, .. } = self.log.space();
        let reclaimable = used.saturating_sub(live).max(self.log.space_since_checkpoint().0);
        let is_tight = spare + reclaimable < checkpoint / 4 * 9 + 4 * unit;
        let is_paused = is_disk_full && is_tight && checkpoint > unit / 4 + (64 << 10);
        self.is_dequeuing_paused.store(is_paused, Relaxed);
    }

    /// Whether enough has been appended since the latest [`measure`](Self::measure) to matter to
    /// the size of the reserve.
    fn has_grown_since_measured(&self) -> bool {
        let growth = self.log.position().0.saturating_sub(self.measured_at.load(Relaxed));
        growth > self.log.max_append() as u64
    }

    /// Removes what has expired, estimates the live size, and sets the size of the reserve from it.
    /// It locks every shard in turn.
    fn measure(&self) -> Size {
        let start = self.log.position();
        let mut total = Size { blobs: 0, records: self.tables.lock().size() };
        for queue in self.queues() {
            total.records += queue.definition_size.load(Relaxed);
            for shard in queue.shards.iter() {
                let Size { blobs, records } = self.expire(shard);
                (total.blobs, total.records) = (total.blobs + blobs, total.records + records);
            }
        }
        self.log.set_checkpoint_size(total.records);
        self.measured_at.store(start.0, Relaxed);
        total
    }

    /// Applies a shard's deadlines, and returns its size. The queue's next call wakes any waiters.
    fn expire(&self, shard: &Shard) -> Size {
        loop {
            let (size, run, _dropped_unlocked) = self.with_shard(shard, |state| {
                let now = self.clock.read(&mut state.cached_time);
                state.advance_without_notifying(&mut shard.inbox.lock(), now);
                let expired = std::mem::take(&mut state.changes().expired);
                (state.size_on_disk(), state.expiring_run(), expired)
            });
            // A receive reports a run that cannot be read.
            let loaded = run.and_then(|run| Some((self.read_run(&run).ok()?, run)));
            let Some((entries, run)) = loaded else { return size };
            self.with_shard(shard, |state| state.install_run(&run, entries));
        }
    }

    /// Returns `false` if it stopped at its limit on copying, and should be run again.
    fn compact(&self, live: u64, unit: u64, is_disk_full: bool) -> Result<bool> {
        let mut usage = self.checkpoint(&BTreeSet::new())?;
        let segment = self.log.options().segment_size;
        let (tolerated, mut budget) = if is_disk_full {
            (unit, unit)
        } else {
            (live / 4 + segment / 2, (live / 4).max(segment))
        };
        let garbage_in = |it: &SegmentUsage| it.size.saturating_sub(it.live);
        let mut garbage: u64 = usage.iter().map(garbage_in).sum();
        if garbage <= tolerated {
            return Ok(true);
        }
        usage.retain(|segment| segment.live < segment.size / 8 * 7);
        usage.sort_by_key(|segment| u128::from(segment.live) * 1024 / u128::from(segment.size));
        let (mut victims, mut is_finished) = (BTreeSet::new(), true);
        for segment in usage {
            if garbage <= tolerated / 2 {
                break;
            } else if segment.live > budget {
                is_finished = victims.is_empty();
                break;
            }
            (budget, garbage) = (budget - segment.live, garbage - garbage_in(&segment));
            victims.insert(segment.start);
        }
        if victims.is_empty() {
            return Ok(true);
        }
        let before = self.log.space().used;
        self.relocate(&victims)?;
        self.checkpoint(&BTreeSet::new())?;
        Ok(is_finished || self.log.space().used >= before)
    }

    /// Empties the `damaged` segments, and renames them instead of removing them.
    pub(super) fn evacuate(&self, damaged: &BTreeSet<Position>) -> Result<()> {
        let _compactor = self.compactor.lock();
        self.relocate(damaged)?;
        self.checkpoint(damaged).map(drop)
    }

    /// Records everything that is live, and removes the segments that are then obsolete, or
    /// renames those in `keep`. No lock is held for more than one short step.
    fn checkpoint(&self, keep: &BTreeSet<Position>) -> Result<Vec<SegmentUsage>> {
        let start = self.log.begin_checkpoint();
        self.record_highest_clock();
        self.record_clock();
        let mut after = None;
        loop {
            let (tables, mut records) = (self.tables.lock(), Vec::new());
            let Some(last) = tables.snapshot_step(after, &mut records) else { break };
            self.log.append(&records, &[]);
            after = Some(last);
        }
        for queue in self.queues() {
            for (index, shard) in queue.shards.iter().enumerate() {
                let mut cursor = self.with_shard(shard, |state| {
                    if index == 0 {
                        encode::define(&queue, state);
                    }
                    let inbox = shard.inbox.lock();
                    state.record_seq_nos(&inbox);
                    state.cursor(&inbox)
                });
                while self.with_shard(shard, |state| state.snapshot_step(&mut cursor)) {
                    self.flush()?;
                }
            }
        }
        let usage = self.log.finish_checkpoint(start)?;
        self.log.remove_obsolete(keep)?;
        Ok(usage)
    }

    /// Flushes the log and allocates spare files during a long series of appends.
    fn flush(&self) -> Result<()> {
        if self.log.has_used_reserve() {
            // On a full disk this fails, and the reserve is there for that case.
            _ = self.log.allocate_ahead();
        }
        if self.log.has_full_buffer() { self.log.write() } else { self.log.check_running() }
    }

    /// Copies the live blobs in `victims` to the end of the log.
    fn relocate(&self, victims: &BTreeSet<Position>) -> Result<()> {
        for queue in self.queues() {
            queue.shards.iter().try_for_each(|shard| self.relocate_shard(shard, victims))?;
        }
        Ok(())
    }

    fn relocate_shard(&self, shard: &Shard, victims: &BTreeSet<Position>) -> Result<()> {
        let mut cursor = self.with_shard(shard, |state| state.cursor(&shard.inbox.lock()));
        // No pin is needed, as segments are removed only by the thread that is compacting.
        while let Some(items) = self.with_shard(shard, |state| state.live_step(&mut cursor)) {
            for item in items {
                if self.is_closing.load(Relaxed) {
                    return Ok(());
                }
                match item {
                    Live::Message { seq_no, slot, location } => {
                        if let Some(copy) = self.copy_if_in(victims, location)? {
                            self.with_shard(shard, |state| state.relocate(seq_no, slot, copy));
                        }
                    }
                    Live::Run(run) => {
                        if let Some(copy) = self.copy_run_if_in(victims, &run)? {
                            self.with_shard(shard, |state| state.relocate_run(&run, copy));
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn is_in(&self, victims: &BTreeSet<Position>, location: Location) -> bool {
        victims.contains(&self.log.segment_start(location.position))
    }

    /// A damaged blob is left where it is, for a receive or a salvage to report.
    fn copy_if_in(
        &self,
        victims: &BTreeSet<Position>,
        location: Location,
    ) -> Result<Option<Location>> {
        if !self.is_in(victims, location) {
            return Ok(None);
        }
        self.flush()?;
        let blob = unless_damaged(self.log.read(location))?;
        Ok(blob.map(|blob| self.log.append_blob(blob.len(), |copy| copy.extend(&blob))))
    }

    fn copy_run_if_in(&self, victims: &BTreeSet<Position>, run: &Run) -> Result<Option<Run>> {
        let has_victim = run.segments.iter().any(|(start, _)| victims.contains(start));
        if !has_victim && !self.is_in(victims, run.index) {
            return Ok(None);
        }
        let Some(mut messages) = unless_damaged(blobs::read_run(&self.log, run))? else {
            return Ok(None);
        };
        for message in &mut messages {
            let copy = self.copy_if_in(victims, message.location)?;
            message.location = copy.unwrap_or(message.location);
        }
        Ok(Some(decode::run(blobs::store_run(&self.log, &messages), self.timebase)))
    }
}

fn unless_damaged<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(StoreError::Damaged { .. }) => Ok(None),
        outcome => outcome.map(Some),
    }
}
