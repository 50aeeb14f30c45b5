//! Giving back the space of messages that have gone.
//!
//! When the journal is half as large again as what is live, plus half a segment, everything live
//! is restated from memory into a new segment, and the older ones are dropped. Both copies exist
//! for a while, so the peak is two and a half times what is live. Senders that do not wait for the
//! disk could outrun this, so they do wait once it is three times, plus a segment and a half.

use super::storage::{CompactionEstimate, Shared, Storage};
use crate::engine::Shard;
use crate::error::StoreError;
use crate::shard::{Inbox, ShardState};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, iter, thread};

type Result<T> = std::result::Result<T, StoreError>;

/// How often a journal that is not growing is looked at, since messages also expire.
const PATROL: Duration = Duration::from_millis(250);

/// A look visits every queue, so it is rarer among many, and an idle store stays idle.
const PATROL_PER_QUEUE: Duration = Duration::from_micros(250);

impl CompactionEstimate {
    fn correct(&self, estimate: u64) -> u64 {
        let share = (estimate as f64 / self.estimated.max(1) as f64).min(1.0);
        estimate.max((self.taken as f64 * share) as u64)
    }
}

impl Storage {
    /// Starts the threads that sync and reclaim. They end when the journal stops, and if that is by
    /// a failure they shut the queues down, since no call may come that would.
    pub(crate) fn start_threads(&self) -> io::Result<()> {
        let shared = self.shared.clone();
        let sync = move || {
            shared.journal.keep_synced();
            shared.halt_if_failed();
        };
        thread::Builder::new().name("inqueue-sync".into()).spawn(sync)?;
        let shared = self.shared.clone();
        let reclaim = move || {
            let patrol = || PATROL.max(PATROL_PER_QUEUE.saturating_mul(shared.queue_count()));
            while shared.journal.wait_for_growth(patrol()).and_then(|()| shared.tend()).is_ok() {}
            shared.halt_if_failed();
        };
        thread::Builder::new().name("inqueue-compact".into()).spawn(reclaim).map(drop)
    }

    /// Does whatever reclaiming is due.
    pub(crate) fn tend(&self) -> Result<()> {
        self.shared.tend()
    }

    /// Restates everything, and drops all that came before.
    pub(crate) fn rewrite(&self) -> Result<()> {
        self.shared.restate().map(drop)
    }
}

impl Shared {
    fn tend(&self) -> Result<()> {
        let mut last_estimate = self.last_estimate.lock();
        let half_segment = self.journal.segment_size() / 2;
        let surplus = self.journal.size().saturating_sub(half_segment);
        let live = if surplus > 0 { last_estimate.correct(self.weigh()) } else { 0 };
        let limit = live.saturating_add(half_segment).saturating_mul(3);
        self.journal.slow_down_at(limit);
        if surplus > live / 2 * 3 {
            *last_estimate = self.restate()?;
            self.journal.slow_down_at(limit);
        }
        self.journal.roll_if_full()
    }

    /// About how many bytes are live, once what has expired is gone.
    fn weigh(&self) -> u64 {
        let weigh_shard = |shard| {
            self.with_shard(shard, |state, inbox| {
                // The queue's next call announces what this changes.
                let now = self.clock.read(&mut state.cached_time);
                state.advance_without_notifying(inbox, now);
                state.live_bytes()
            })
        };
        let queues = self.queues();
        let definitions = queues.iter().map(|stored_queue| stored_queue.live_bytes.load(Relaxed));
        definitions
            .chain(
                queues.iter().flat_map(|stored_queue| stored_queue.shards.iter()).map(weigh_shard),
            )
            .sum()
    }

    /// No lock is held for more than one short step.
    fn restate(&self) -> Result<CompactionEstimate> {
        let boundary = self.journal.roll()?;
        let highest = self.anchors.lock().highest;
        self.journal.append(|frame| highest.add_to(frame));
        self.anchor();
        let (mut estimated, mut taken) = (0, 0);
        let mut count =
            |state: &mut ShardState| taken += state.recorded().map_or(0, |new| new.len() as u64);
        for stored_queue in self.queues() {
            for (index, shard) in stored_queue.shards.iter().enumerate() {
                let mut cursor = self.with_shard(shard, |state, inbox| {
                    if index == 0 {
                        stored_queue.define(state);
                        estimated += stored_queue.live_bytes.load(Relaxed);
                    }
                    // Weighed again, or what has come since would pass for an error of the estimate.
                    estimated += state.live_bytes();
                    state.record_seq_nos(inbox);
                    count(state);
                    state.start_snapshot(inbox)
                });
                while self.with_shard(shard, |state, inbox| {
                    let is_more = state.snapshot_step(inbox, &mut cursor);
                    count(state);
                    is_more
                }) {
                    self.journal.write()?;
                    self.journal.roll_if_full()?;
                }
            }
        }
        self.journal.reclaim(boundary).map(|()| CompactionEstimate { estimated, taken })
    }

    fn with_shard<R>(
        &self,
        shard: &Shard,
        action: impl FnOnce(&mut ShardState, &mut Inbox) -> R,
    ) -> R {
        let mut state = shard.state.lock();
        let result = action(&mut state, &mut shard.inbox.lock());
        self.record(iter::once(&mut *state));
        result
    }
}
