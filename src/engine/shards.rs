//! A queue's shards: choosing one, locking it, and acting on what changed after unlocking.
//!
//! The order of locks is: a broker's names; stores, by queue and then by shard; inboxes. Every
//! other lock is held alone, but for a journal's, which come last. No waker, body destructor or
//! user's iterator runs under any.

use super::events::Event;
use super::{Engine, Phase};
use crate::clock::Time;
use crate::config::Kind;
use crate::message::{Entry, Extras, scramble};
use crate::shard::{Inbox, Store};
use crate::util::sync::{AtomicUsize, Mutex, MutexGuard, Ordering};
use crossbeam_utils::CachePadded;
use std::sync::atomic;
use std::{iter, mem, ptr};

pub(crate) struct Shard {
    pub(crate) store: CachePadded<Mutex<Store>>,
    pub(crate) inbox: CachePadded<Mutex<Inbox>>,
    /// Where receives start, for the threads that have this shard as their own.
    pub(super) cursor: AtomicUsize,
}

/// A durable queue shares its shards with the thread that reclaims space.
#[cfg(feature = "durable")]
pub(crate) type Shards = std::sync::Arc<[Shard]>;
#[cfg(not(feature = "durable"))]
pub(crate) type Shards = Box<[Shard]>;

/// The stores of all of a queue's shards, locked and up to date.
pub(super) type Stores<'q> = [MutexGuard<'q, Store>];

/// What the rest of the program must hear of, once the locks are released.
struct News {
    available: usize,
    freed: usize,
    emptied: bool,
    /// A deadline nearer than those that waiters knew of.
    due: Time,
    expired: Vec<Entry>,
}

impl Engine {
    /// Runs `action` on one store, brought up to date.
    #[inline(always)]
    pub(crate) fn with_store<R>(&self, shard: usize, action: impl FnOnce(&mut Store) -> R) -> R {
        self.with_stale_store(
            shard,
            #[inline(always)]
            |store| {
                self.catch_up(store);
                action(store)
            },
        )
    }

    /// Runs `action` on one store, as it was left.
    #[inline(always)]
    pub(crate) fn with_stale_store<R>(
        &self,
        shard: usize,
        action: impl FnOnce(&mut Store) -> R,
    ) -> R {
        let mut store = self.shards[shard].store.lock();
        let result = action(&mut store);
        if self.is_watched(&mut store) {
            self.unlock_and_announce(store);
        }
        result
    }

    /// Runs `action` on all of the stores. No message can leave the queue meanwhile.
    pub(crate) fn with_stores<R>(&self, action: impl FnOnce(&mut Stores<'_>) -> R) -> R {
        let mut stores = self.lock_stores();
        self.catch_up_all(&mut stores);
        let result = action(&mut stores);
        self.record(stores.iter_mut().map(|store| &mut **store));
        self.announce(self.unlock(stores));
        result
    }

    /// Runs `action` on each shard, with all of the queue's locks held throughout.
    pub(super) fn with_everything<R>(
        &self,
        action: impl FnOnce(&mut dyn Iterator<Item = (&mut Store, &mut Inbox)>) -> R,
    ) -> R {
        self.with_stores(|stores| {
            let mut inboxes: Vec<_> = self.shards.iter().map(|shard| shard.inbox.lock()).collect();
            let shards = stores.iter_mut().zip(&mut inboxes);
            action(&mut shards.map(|(store, inbox)| (&mut **store, &mut **inbox)))
        })
    }

    /// Runs `action` on the stores of this queue and of `other`, so that a message can move
    /// between them without ever being in both or neither. If `other` is this very queue,
    /// the second argument is `None`.
    pub(super) fn with_both<'q, R>(
        &'q self,
        other: &'q Engine,
        action: impl FnOnce(&mut Stores<'q>, Option<&mut Stores<'q>>) -> R,
    ) -> R {
        let (mut ours, mut theirs);
        if ptr::eq(self, other) {
            (ours, theirs) = (self.lock_stores(), Vec::new());
        } else if self.rank() < other.rank() {
            ours = self.lock_stores();
            theirs = other.lock_stores();
        } else {
            theirs = other.lock_stores();
            ours = self.lock_stores();
        }
        self.catch_up_all(&mut ours);
        other.catch_up_all(&mut theirs);
        let result = action(&mut ours, Some(&mut theirs[..]).filter(|stores| !stores.is_empty()));
        self.record(ours.iter_mut().chain(&mut theirs).map(|store| &mut **store));
        let (our_news, their_news) = (self.unlock(ours), other.unlock(theirs));
        self.announce(our_news);
        other.announce(their_news);
        result
    }

    /// The queue's place in the order of locks.
    fn rank(&self) -> (&str, *const Engine) {
        (&self.name, self)
    }

    /// Locks the stores as they were left. Unlocking them wakes nobody and drops nothing.
    pub(super) fn lock_stores(&self) -> Vec<MutexGuard<'_, Store>> {
        self.shards.iter().map(|shard| shard.store.lock()).collect()
    }

    /// The clock is read under the lock: a time from before it would start timeouts early.
    #[inline(always)]
    pub(crate) fn catch_up(&self, store: &mut Store) {
        let now = self.clock.read(&mut store.reading);
        store.advance(now);
    }

    /// Also expires what has waited in the inboxes.
    fn catch_up_all(&self, stores: &mut Stores<'_>) {
        for (store, shard) in stores.iter_mut().zip(&*self.shards) {
            self.catch_up(store);
            store.refill(&mut shard.inbox.lock());
        }
    }

    /// Ends the pause in expiry that a queue from disk starts with, if it has not ended yet.
    pub(crate) fn resume_expiry(&self, stores: &mut Stores<'_>) {
        for (store, shard) in stores.iter_mut().zip(&*self.shards) {
            if store.is_expiry_paused() {
                store.resume_expiry(&mut shard.inbox.lock());
            }
        }
    }

    /// Whether the store's changes matter to anyone. If not, they are discarded.
    #[inline(always)]
    fn is_watched(&self, store: &mut Store) -> bool {
        let always = store.config().capacity.is_some() | store.is_recorded();
        let changes = store.changes();
        let watched =
            always | self.receivers.any() | self.drainers.any() | !changes.expired.is_empty();
        if !watched {
            (changes.freed, changes.readied, changes.hastened) = (0, 0, false);
        }
        watched
    }

    #[inline(never)]
    fn unlock_and_announce(&self, mut store: MutexGuard<'_, Store>) {
        self.record(iter::once(&mut *store));
        self.announce(self.unlock([store]));
    }

    #[inline]
    fn unlock<'q>(&self, stores: impl IntoIterator<Item = MutexGuard<'q, Store>>) -> News {
        let mut news =
            News { available: 0, freed: 0, emptied: false, due: Time::NEVER, expired: Vec::new() };
        for mut store in stores {
            let mut changes = mem::take(store.changes());
            news.available += changes.readied.min(store.available());
            if changes.freed > 0 {
                news.freed += changes.freed;
                news.emptied |= store.len() == 0;
                self.counters.held.remove(store.config(), changes.freed);
            }
            if changes.hastened {
                news.due = news.due.min(store.due());
            }
            if !changes.expired.is_empty() {
                news.expired.append(&mut changes.expired);
            }
        }
        news
    }

    #[inline]
    fn announce(&self, news: News) {
        self.receivers.wake(news.available);
        self.senders.wake(news.freed);
        if news.emptied {
            self.drainers.wake_all();
            if self.has_reached(Phase::Closed) {
                self.receivers.wake_all();
            }
        }
        if news.due < Time::NEVER {
            for waiters in [&self.receivers, &self.senders, &self.drainers] {
                waiters.watch(news.due);
            }
        }
        if !news.expired.is_empty() {
            #[cfg(feature = "tracing")]
            self.expiry_log.add(&self.name, news.expired.len(), self.clock.time());
            self.subscribers.publish(news.expired.iter().map(|entry| Event::Expired {
                id: entry.id(self.home.key),
                queue: self.name.clone(),
                body: entry.body.clone(),
            }));
        }
    }
}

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

    fn cursor(&self) -> &AtomicUsize {
        &self.shards[self.seat()].cursor
    }

    /// A shard of the calling thread's own. Which one depends on the order that threads start
    /// in, so a queue with seeded faults gives them all the same.
    fn seat(&self) -> usize {
        static THREADS: atomic::AtomicUsize = atomic::AtomicUsize::new(0);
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
