//! Giving back the space of messages that have gone.
//!
//! When the journal is half as large again as what is live, plus half a segment, everything live
//! is restated from memory into a new segment, and the older ones are dropped. Both copies exist
//! for a while, so the peak is two and a half times what is live. Senders that do not wait for the
//! disk could outrun this, so they do wait once it is three times, plus a segment and a half.

use super::storage::{Shared, Vault, Yardstick};
use crate::engine::Shard;
use crate::error::StoreError;
use crate::shard::{Inbox, Store};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, iter, thread};

type Result<T> = std::result::Result<T, StoreError>;

/// How often a journal that is not growing is looked at, since messages also expire.
const PATROL: Duration = Duration::from_millis(250);

/// A look visits every queue, so it is rarer among many, and an idle store stays idle.
const PATROL_PER_QUEUE: Duration = Duration::from_micros(250);

impl Yardstick {
    fn correct(&self, estimate: u64) -> u64 {
        let share = (estimate as f64 / self.estimated.max(1) as f64).min(1.0);
        estimate.max((self.taken as f64 * share) as u64)
    }
}

impl Vault {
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
        thread::Builder::new().name("inqueue-reclaim".into()).spawn(reclaim).map(drop)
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
        let mut yardstick = self.yardstick.lock();
        let half_segment = self.journal.segment_size() / 2;
        let surplus = self.journal.size().saturating_sub(half_segment);
        let live = if surplus > 0 { yardstick.correct(self.weigh()) } else { 0 };
        let limit = live.saturating_add(half_segment).saturating_mul(3);
        self.journal.slow_down_at(limit);
        if surplus > live / 2 * 3 {
            *yardstick = self.restate()?;
            self.journal.slow_down_at(limit);
        }
        self.journal.roll_if_full()
    }

    /// About how many bytes are live, once what has expired is gone.
    fn weigh(&self) -> u64 {
        let weigh_shard = |shard| {
            self.with_shard(shard, |store, inbox| {
                // The queue's next call announces what this changes.
                let now = self.clock.read(&mut store.reading);
                store.advance_unannounced(inbox, now);
                store.weight()
            })
        };
        let books = self.books();
        let definitions = books.iter().map(|book| book.weight.load(Relaxed));
        definitions.chain(books.iter().flat_map(|book| book.shards.iter()).map(weigh_shard)).sum()
    }

    /// No lock is held for more than one short step.
    fn restate(&self) -> Result<Yardstick> {
        let boundary = self.journal.roll()?;
        let highest = self.anchors.lock().highest;
        self.journal.append(|frame| highest.add_to(frame));
        self.anchor();
        let (mut estimated, mut taken) = (0, 0);
        let mut count =
            |store: &mut Store| taken += store.recorded().map_or(0, |new| new.len() as u64);
        for book in self.books() {
            for (index, shard) in book.shards.iter().enumerate() {
                let mut sweep = self.with_shard(shard, |store, inbox| {
                    if index == 0 {
                        book.define(store);
                        estimated += book.weight.load(Relaxed);
                    }
                    // Weighed again, or what has come since would pass for an error of the estimate.
                    estimated += store.weight();
                    store.record_numbers(inbox);
                    count(store);
                    store.start_sweep(inbox)
                });
                while self.with_shard(shard, |store, inbox| {
                    let is_more = store.sweep(inbox, &mut sweep);
                    count(store);
                    is_more
                }) {
                    self.journal.write()?;
                    self.journal.roll_if_full()?;
                }
            }
        }
        self.journal.reclaim(boundary).map(|()| Yardstick { estimated, taken })
    }

    fn with_shard<R>(&self, shard: &Shard, action: impl FnOnce(&mut Store, &mut Inbox) -> R) -> R {
        let mut store = shard.store.lock();
        let result = action(&mut store, &mut shard.inbox.lock());
        self.record(iter::once(&mut *store));
        result
    }
}
