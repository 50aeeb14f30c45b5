//! Slots in order of time, from which any one can be removed.
//!
//! Most times arrive in order: sends follow the clock, and receives mostly share one timeout.
//! Those join the end of a linked *lane* in constant time, and only the rest go to a min-heap.
//! A slot records its own place, so that a delete leaves no tombstone behind.

use super::slot::{Order, Place, Slot};
use crate::clock::Time;
use crate::message::Number;
use crate::util::collections::{Key, Ring, Slab};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::mem;

/// Children per heap node. A shallow heap updates fewer slots as a node moves.
const ARITY: usize = 4;

/// A slot's position in an order: by time, and then by when it was enqueued.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub(super) time: Time,
    pub(super) number: Number,
    pub(super) key: Key,
}

#[inline(always)]
pub(super) fn earlier(one: Option<Rank>, other: Option<Rank>) -> Option<Rank> {
    match (one, other) {
        (Some(one), Some(other)) => Some(one.min(other)),
        _ => one.or(other),
    }
}

/// `ORDER` is the [`Order`] whose time and place in each slot this schedule uses.
#[derive(Default)]
pub(super) struct Schedule<const ORDER: usize> {
    first: Option<Key>,
    last: Option<Key>,
    heap: Ring<Rank>,
    len: usize,
}

pub(super) type ByTurn = Schedule<{ Order::Turn as usize }>;
pub(super) type ByRetention = Schedule<{ Order::Retention as usize }>;
pub(super) type ByAge = Schedule<{ Order::Age as usize }>;

impl<const ORDER: usize> Schedule<ORDER> {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub(super) fn earliest(&self, slots: &Slab<Slot>) -> Option<Rank> {
        if self.len == 0 {
            return None;
        }
        earlier(self.first.map(|key| Self::rank(slots, key)), self.heap.front().copied())
    }

    /// The end of the lane.
    #[inline(always)]
    pub(super) fn last(&self) -> Option<Key> {
        self.last
    }

    /// Adds a slot that is not in this order, at the time that it holds.
    #[inline(always)]
    pub(super) fn insert(&mut self, slots: &mut Slab<Slot>, key: Key) {
        if self.last.is_some_and(|last| Self::rank(slots, last) > Self::rank(slots, key)) {
            return self.push(slots, key);
        }
        slots[key].places[ORDER] = Place::Lane { before: self.last, after: None };
        self.append(slots, key);
    }

    /// Adds a slot that is known to come last, and has recorded its place after [`Self::last`].
    #[inline(always)]
    pub(super) fn append(&mut self, slots: &mut Slab<Slot>, key: Key) {
        match self.last.replace(key) {
            Some(last) => Self::link_after(&mut slots[last], Some(key)),
            None => self.first = Some(key),
        }
        self.len += 1;
    }

    /// Removes a slot, if it is in this order.
    #[inline(always)]
    pub(super) fn remove(&mut self, slots: &mut Slab<Slot>, key: Key) {
        let place = mem::take(&mut slots[key].places[ORDER]);
        self.leave(slots, place);
    }

    /// Makes sure that a slot is in this order, or that it is not.
    #[inline(always)]
    pub(super) fn track(&mut self, slots: &mut Slab<Slot>, key: Key, wanted: bool) {
        if !wanted {
            self.remove(slots, key);
        } else if matches!(slots[key].places[ORDER], Place::Out) {
            self.insert(slots, key);
        }
    }

    /// Closes up the place that a slot has given up.
    #[inline(always)]
    pub(super) fn leave(&mut self, slots: &mut Slab<Slot>, place: Place) {
        match place {
            Place::Out => return,
            Place::Heap(position) => self.pull(slots, position as usize),
            Place::Lane { before, after } => {
                match before {
                    Some(before) => Self::link_after(&mut slots[before], after),
                    None => self.first = after,
                }
                match after {
                    Some(after) => Self::link_before(&mut slots[after], before),
                    None => self.last = before,
                }
            }
        }
        self.len -= 1;
    }

    /// The slots, earliest first. It costs only as much as is taken from it.
    pub(super) fn iter<'a>(&'a self, slots: &'a Slab<Slot>) -> impl Iterator<Item = Rank> + 'a {
        let lane = self.first.map(|key| Self::rank(slots, key));
        let starts = lane.into_iter().chain(self.heap.front().copied());
        let mut frontier: BinaryHeap<_> = starts.map(Reverse).collect();
        std::iter::from_fn(move || {
            let Reverse(rank) = frontier.pop()?;
            match slots[rank.key].places[ORDER] {
                Place::Lane { after, .. } => {
                    frontier.extend(after.map(|key| Reverse(Self::rank(slots, key))));
                }
                Place::Heap(parent) => {
                    frontier
                        .extend(self.children(parent as usize).map(|at| Reverse(self.heap[at])));
                }
                Place::Out => {}
            }
            Some(rank)
        })
    }

    #[inline(always)]
    fn rank(slots: &Slab<Slot>, key: Key) -> Rank {
        let slot = &slots[key];
        Rank { time: slot.times[ORDER], number: slot.entry.number, key }
    }

    #[inline(always)]
    fn link_after(slot: &mut Slot, neighbour: Option<Key>) {
        if let Place::Lane { after, .. } = &mut slot.places[ORDER] {
            *after = neighbour;
        }
    }

    #[inline(always)]
    fn link_before(slot: &mut Slot, neighbour: Option<Key>) {
        if let Place::Lane { before, .. } = &mut slot.places[ORDER] {
            *before = neighbour;
        }
    }

    fn push(&mut self, slots: &mut Slab<Slot>, key: Key) {
        let rank = Self::rank(slots, key);
        self.heap.push_back(rank);
        let position = self.rise(slots, self.heap.len() - 1, rank);
        self.put(slots, position, rank);
        self.len += 1;
    }

    fn pull(&mut self, slots: &mut Slab<Slot>, hole: usize) {
        // The last node fills the hole, unless it is the one being removed.
        if let Some(rank) = self.heap.pop_back().filter(|_| hole < self.heap.len()) {
            let hole = self.rise(slots, hole, rank);
            let hole = self.sink(slots, hole, rank);
            self.put(slots, hole, rank);
        }
    }

    /// Moves `hole` up until `rank` would not precede its parent.
    fn rise(&mut self, slots: &mut Slab<Slot>, mut hole: usize, rank: Rank) -> usize {
        while hole > 0 && rank < self.heap[(hole - 1) / ARITY] {
            let parent = (hole - 1) / ARITY;
            self.put(slots, hole, self.heap[parent]);
            hole = parent;
        }
        hole
    }

    /// Moves `hole` down until none of its children would precede `rank`.
    fn sink(&mut self, slots: &mut Slab<Slot>, mut hole: usize, rank: Rank) -> usize {
        while let Some(child) = self.children(hole).min_by_key(|&child| self.heap[child])
            && self.heap[child] < rank
        {
            self.put(slots, hole, self.heap[child]);
            hole = child;
        }
        hole
    }

    fn children(&self, parent: usize) -> std::ops::Range<usize> {
        let first = parent * ARITY + 1;
        first..self.heap.len().min(first + ARITY)
    }

    fn put(&mut self, slots: &mut Slab<Slot>, position: usize, rank: Rank) {
        self.heap[position] = rank;
        slots[rank.key].places[ORDER] = Place::Heap(position as u32);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    fn new_slot(slots: &mut Slab<Slot>, time: u64, serial: u64) -> Key {
        let (key, slot) = slots.claim();
        slot.times = [Time(time); 3];
        slot.entry.number = Number(serial);
        key
    }

    #[test]
    fn an_index_agrees_with_a_sorted_set() {
        for seed in 0..12 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut slots, mut index) = (Slab::default(), ByAge::default());
            let (mut model, mut live) = (BTreeSet::new(), Vec::new());
            // From times that arrive in order, with ties, to times in no order at all.
            let jitter = [0, 5, 100_000][seed as usize % 3];
            for step in 0..6_000 {
                let insert_percent = if step < 3_000 { 70 } else { 25 };
                if rng.u32(..100) < insert_percent {
                    let key = new_slot(&mut slots, step / 3 + rng.u64(..=jitter), step);
                    index.insert(&mut slots, key);
                    model.insert(ByAge::rank(&slots, key));
                    live.push(key);
                } else if let Some(first) = model.first() {
                    // Either the earliest expires, or any one is deleted.
                    let at = match rng.bool() {
                        true => live.iter().position(|&key| key == first.key).unwrap(),
                        false => rng.usize(..live.len()),
                    };
                    let key = live.swap_remove(at);
                    model.remove(&ByAge::rank(&slots, key));
                    index.remove(&mut slots, key);
                    slots.free(key);
                }

                assert_eq!(index.len(), model.len(), "seed {seed}");
                assert!(index.earliest(&slots) == model.first().copied(), "seed {seed}");
                assert!(jitter > 0 || index.heap.is_empty(), "ordered times need no heap");
                if step % 200 == 0 {
                    assert!(index.iter(&slots).eq(model.iter().copied()), "seed {seed}");
                }
            }
        }
    }

    #[test]
    fn membership_is_idempotent_and_separate_for_each_index() {
        let mut rng = fastrand::Rng::with_seed(0);
        let mut slots = Slab::default();
        let (mut by_age, mut by_retention) = (ByAge::default(), ByRetention::default());
        let keys: Vec<Key> = (0..40).map(|n| new_slot(&mut slots, rng.u64(..20), n)).collect();
        let mut models = [BTreeSet::new(), BTreeSet::new()];
        for _ in 0..2_000 {
            let (key, which, wanted) = (keys[rng.usize(..keys.len())], rng.usize(..2), rng.bool());
            match which {
                0 => by_age.track(&mut slots, key, wanted),
                _ => by_retention.track(&mut slots, key, wanted),
            }
            match wanted {
                true => models[which].insert(ByAge::rank(&slots, key)),
                false => models[which].remove(&ByAge::rank(&slots, key)),
            };
            assert_eq!([by_age.len(), by_retention.len()], [models[0].len(), models[1].len()]);
            assert!(by_age.iter(&slots).eq(models[0].iter().copied()));
            assert!(by_retention.iter(&slots).eq(models[1].iter().copied()));
        }
    }
}
