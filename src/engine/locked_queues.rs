//! Locking several queues at once, for a change that must be atomic across them.

use super::shards::LockedShards;
use super::{Engine, Persistence};
use crate::shard::ShardState;
use crate::util::sync::MutexGuard;
use smallvec::SmallVec;
use std::ops::Range;
use std::{cmp, ptr};

/// Which of a queue's shards to lock.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shards {
    One(usize),
    /// Every shard. This also expires the messages that are waiting in the inboxes.
    All,
}

/// The shard states that [`with_queues`] has locked and advanced to the current time.
pub(crate) struct LockedQueues<'q> {
    /// In lock order.
    queues: SmallVec<[LockedQueue<'q>; 2]>,
    states: SmallVec<[MutexGuard<'q, ShardState>; 4]>,
}

struct LockedQueue<'q> {
    engine: &'q Engine,
    shards: Shards,
    /// Its part of [`LockedQueues::states`].
    states: Range<usize>,
}

/// Runs `action` with shards of any number of queues locked. A queue may be named more than once,
/// and gets all of its shards locked if the requests differ.
///
/// The changes to the queues of one store are recorded together, so a crash keeps all of them or
/// none. Waiters are woken after every lock has been released. The caller must commit.
pub(crate) fn with_queues<'q, R>(
    requests: impl IntoIterator<Item = (&'q Engine, Shards)>,
    action: impl FnOnce(&mut LockedQueues<'q>) -> R,
) -> R {
    let mut locked = LockedQueues { queues: SmallVec::new(), states: SmallVec::new() };
    for (engine, shards) in requests {
        locked.queues.push(LockedQueue { engine, shards, states: 0..0 });
    }
    locked.lock();
    let result = action(&mut locked);
    if locked.needs_notify() {
        locked.record();
        locked.unlock_and_notify();
    }
    result
}

/// The order in which queues are locked. Names come first so that it is the same in every run.
pub(super) fn lock_order(a: &Engine, b: &Engine) -> cmp::Ordering {
    if ptr::eq(a, b) {
        return cmp::Ordering::Equal;
    }
    (&a.name, ptr::from_ref(a)).cmp(&(&b.name, ptr::from_ref(b)))
}

impl<'q> LockedQueues<'q> {
    /// Returns the index of a queue's first locked shard, and the states from that one on. The
    /// queue must be one of those that were requested.
    pub(crate) fn shards(&mut self, engine: &Engine) -> (usize, &mut LockedShards<'q>) {
        let queue = &self.queues[self.position(engine)];
        let first = if let Shards::One(shard) = queue.shards { shard } else { 0 };
        (first, &mut self.states[queue.states.clone()])
    }

    /// Returns the state of a shard that was requested.
    pub(crate) fn shard(&mut self, engine: &Engine, shard: usize) -> &mut ShardState {
        let (first, states) = self.shards(engine);
        &mut states[shard - first]
    }

    /// Returns every locked state.
    #[cfg(feature = "durable")]
    pub(crate) fn states(&mut self) -> impl Iterator<Item = &mut ShardState> {
        self.states.iter_mut().map(|state| &mut **state)
    }

    fn position(&self, engine: &Engine) -> usize {
        // Comparing addresses is faster than comparing names, and most callers lock few queues.
        let early = self.queues.iter().take(4).position(|queue| ptr::eq(queue.engine, engine));
        early.unwrap_or_else(|| {
            self.queues.partition_point(|queue| lock_order(queue.engine, engine).is_lt())
        })
    }

    fn lock(&mut self) {
        self.queues.sort_unstable_by(|a, b| lock_order(a.engine, b.engine));
        self.queues.dedup_by(|next, kept| {
            let is_same = ptr::eq(next.engine, kept.engine);
            if is_same && next.shards != kept.shards {
                kept.shards = Shards::All;
            }
            is_same
        });
        for LockedQueue { engine, shards, states } in &mut self.queues {
            let shards = match *shards {
                Shards::One(shard) => &engine.shards[shard..=shard],
                Shards::All => &engine.shards[..],
            };
            *states = self.states.len()..self.states.len() + shards.len();
            shards.iter().for_each(|shard| self.states.push(shard.state.lock()));
        }
        // The clocks are read only now, because any of the locks may have taken a while.
        for LockedQueue { engine, shards, states } in &self.queues {
            let states = &mut self.states[states.clone()];
            match shards {
                Shards::One(_) => engine.advance_shard(&mut states[0]),
                Shards::All => engine.advance_all_shards(states),
            }
        }
    }

    /// Calls [`Engine::needs_notify`] for every locked shard.
    fn needs_notify(&mut self) -> bool {
        let mut needed = false;
        for LockedQueue { engine, states, .. } in &self.queues {
            for state in &mut self.states[states.clone()] {
                needed |= engine.needs_notify(state);
            }
        }
        needed
    }

    /// Makes one append to each store.
    fn record(&mut self) {
        let store_of = |queue: &LockedQueue<'_>| queue.engine.store().map(Persistence::id);
        let mut recorded = SmallVec::<[_; 1]>::new();
        for queue in &self.queues {
            let Some(store) = store_of(queue).filter(|it| !recorded.contains(it)) else { continue };
            recorded.push(store);
            let owners = self.queues.iter().flat_map(|it| it.states.clone().map(move |_| it));
            let states = self.states.iter_mut().zip(owners);
            let in_store = states.filter(|(_, owner)| store_of(owner) == Some(store));
            queue.engine.record(in_store.map(|(state, _)| &mut **state));
        }
    }

    fn unlock_and_notify(&mut self) {
        let mut states = self.states.drain(..);
        let mut pending = SmallVec::<[_; 2]>::new();
        for queue in &self.queues {
            pending.push(queue.engine.unlock(states.by_ref().take(queue.states.len())));
        }
        for (queue, notifications) in self.queues.iter().zip(pending) {
            queue.engine.notify(notifications);
        }
    }
}
