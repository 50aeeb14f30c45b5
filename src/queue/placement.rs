//! Which shard a call goes to.

use super::engine::Engine;
use crate::config::Kind;
use crate::message::{Extras, scramble};
use crate::sync::{self, Ordering};
use std::sync::atomic::AtomicUsize;

/// How many messages a shard delivers before receivers move on to the next. Staying a while
/// keeps a shard in one core's cache; moving on keeps the others from starving.
const STAY: u64 = 16;

impl Engine {
    /// A FIFO group lives in one shard. On a standard queue each thread sends to one, so
    /// that its own messages keep their order.
    #[inline]
    pub(super) fn shard_for(&self, extras: &Extras) -> usize {
        match (self.shards.len(), self.home.kind()) {
            (1, _) => 0,
            (_, Kind::Standard) => self.seat(),
            (count, Kind::Fifo) => {
                (hash(extras.group().unwrap_or_default()) % count as u64) as usize
            }
        }
    }

    /// Every shard, in the order that a receive should try them.
    #[inline]
    pub(super) fn tour(&self) -> impl Iterator<Item = usize> + Clone + use<> {
        let count = self.shards.len();
        let first = if count == 1 { 0 } else { self.cursor().load(Ordering::Relaxed) };
        (first..first + count).map(move |shard| if shard < count { shard } else { shard - count })
    }

    /// Notes that a shard's total of deliveries has gone from `before` to `after`. The thread's
    /// next tour starts at the shard that served it or, now and then, just past it.
    #[inline]
    pub(super) fn rotate(&self, shard: usize, before: u64, after: u64) {
        if self.shards.len() > 1 && before != after {
            let next = shard + usize::from(before / STAY != after / STAY);
            self.cursor().store(if next < self.shards.len() { next } else { 0 }, Ordering::Relaxed);
        }
    }

    fn cursor(&self) -> &sync::AtomicUsize {
        &self.shards[self.seat()].cursor
    }

    /// A shard of the calling thread's own. Which one depends on the order that threads start
    /// in, so a queue with seeded faults gives them all the same.
    fn seat(&self) -> usize {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static NUMBER: usize = THREADS.fetch_add(1, Ordering::Relaxed));
        if self.injector.is_seeded() { 0 } else { NUMBER.with(|number| number % self.shards.len()) }
    }
}

/// A stored group must find its shard in every later release, which the standard library's hash
/// does not promise.
fn hash(group: &str) -> u64 {
    let word = |chunk: &[u8]| chunk.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
    group.as_bytes().chunks(8).fold(0, |hash, chunk| scramble(hash ^ word(chunk)))
}
