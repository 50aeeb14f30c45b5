//! An index of slots ordered by time, which supports removing any slot.
//!
//! Most times arrive in order, because sends follow the clock and most receives use the same
//! timeout. Those are appended to a linked list in constant time, and only the rest go into a
//! min-heap. Each slot records its own position, so a removal leaves no tombstone.

use super::slot::{IndexPosition, PackedPosition, Slot, SortBy};
use crate::clock::Time;
use crate::message::SeqNo;
use crate::util::collections::{Key, Ring, Slab};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::mem;

/// Children per heap node. A shallow heap updates fewer slots as a node moves.
const ARITY: usize = 4;

/// The key that slots are sorted by: first the time, and then the order of enqueueing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SortKey {
    pub(super) time: Time,
    pub(super) seq_no: SeqNo,
    pub(super) key: Key,
}

#[inline(always)]
pub(super) fn earlier(one: Option<SortKey>, other: Option<SortKey>) -> Option<SortKey> {
    match (one, other) {
        (Some(one), Some(other)) => Some(one.min(other)),
        _ => one.or(other),
    }
}

/// `SORT_BY` is the [`SortBy`] that selects which of each slot's times and positions this index
/// uses.
#[derive(Default)]
pub(super) struct TimeIndex<const SORT_BY: usize> {
    first: Option<Key>,
    last: Option<Key>,
    heap: Ring<SortKey>,
    len: usize,
}

pub(super) type ByVisibleAt = TimeIndex<{ SortBy::VisibleAt as usize }>;
pub(super) type ByRetention = TimeIndex<{ SortBy::Retention as usize }>;
pub(super) type ByAge = TimeIndex<{ SortBy::Age as usize }>;

impl<const SORT_BY: usize> TimeIndex<SORT_BY> {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub(super) fn earliest(&self, slots: &Slab<Slot>) -> Option<SortKey> {
        if self.len == 0 {
            return None;
        }
        earlier(self.first.map(|key| Self::sort_key(slots, key)), self.heap.front().copied())
    }

    /// Returns the tail of the linked list.
    #[inline(always)]
    pub(super) fn last(&self) -> Option<Key> {
        self.last
    }

    /// Inserts a slot that is not in this index, at the time stored in the slot.
    #[inline(always)]
    pub(super) fn insert(&mut self, slots: &mut Slab<Slot>, key: Key) {
        if self.last.is_some_and(|last| Self::sort_key(slots, last) > Self::sort_key(slots, key)) {
            return self.heap_push(slots, key);
        }
        slots[key].positions[SORT_BY] = PackedPosition::list(self.last, None);
        self.append(slots, key);
    }

    /// Appends a slot that is known to sort last, and whose position already links to
    /// [`Self::last`].
    #[inline(always)]
    pub(super) fn append(&mut self, slots: &mut Slab<Slot>, key: Key) {
        match self.last.replace(key) {
            Some(last) => slots[last].positions[SORT_BY].set_next(Some(key)),
            None => self.first = Some(key),
        }
        self.len += 1;
    }

    /// Removes a slot, if it is in this index.
    #[inline(always)]
    pub(super) fn remove(&mut self, slots: &mut Slab<Slot>, key: Key) {
        let position = mem::take(&mut slots[key].positions[SORT_BY]);
        self.unlink(slots, position);
    }

    /// Inserts or removes a slot as needed, so that it is in this index or is not.
    #[inline(always)]
    pub(super) fn set_indexed(&mut self, slots: &mut Slab<Slot>, key: Key, wanted: bool) {
        if !wanted {
            self.remove(slots, key);
        } else if matches!(slots[key].positions[SORT_BY].unpack(), IndexPosition::Absent) {
            self.insert(slots, key);
        }
    }

    /// Repairs the list or the heap around the position that a slot has left.
    #[inline(always)]
    pub(super) fn unlink(&mut self, slots: &mut Slab<Slot>, position: PackedPosition) {
        match position.unpack() {
            IndexPosition::Absent => return,
            IndexPosition::Heap(position) => self.heap_remove(slots, position as usize),
            IndexPosition::List { prev, next } => {
                match prev {
                    Some(prev) => slots[prev].positions[SORT_BY].set_next(next),
                    None => self.first = next,
                }
                match next {
                    Some(next) => slots[next].positions[SORT_BY].set_prev(prev),
                    None => self.last = prev,
                }
            }
        }
        self.len -= 1;
    }

    /// Iterates over the slots, earliest first. The iterator is lazy, so its cost depends only on
    /// how many items are consumed.
    pub(super) fn iter<'a>(&'a self, slots: &'a Slab<Slot>) -> impl Iterator<Item = SortKey> + 'a {
        let list_head = self.first.map(|key| Self::sort_key(slots, key));
        let starts = list_head.into_iter().chain(self.heap.front().copied());
        let mut frontier: BinaryHeap<_> = starts.map(Reverse).collect();
        std::iter::from_fn(move || {
            let Reverse(sort_key) = frontier.pop()?;
            match slots[sort_key.key].positions[SORT_BY].unpack() {
                IndexPosition::List { next, .. } => {
                    frontier.extend(next.map(|key| Reverse(Self::sort_key(slots, key))));
                }
                IndexPosition::Heap(parent) => {
                    frontier
                        .extend(self.children(parent as usize).map(|at| Reverse(self.heap[at])));
                }
                IndexPosition::Absent => {}
            }
            Some(sort_key)
        })
    }

    #[inline(always)]
    fn sort_key(slots: &Slab<Slot>, key: Key) -> SortKey {
        let slot = &slots[key];
        SortKey { time: slot.times[SORT_BY], seq_no: slot.stored.seq_no, key }
    }

    fn heap_push(&mut self, slots: &mut Slab<Slot>, key: Key) {
        let sort_key = Self::sort_key(slots, key);
        self.heap.push_back(sort_key);
        let position = self.sift_up(slots, self.heap.len() - 1, sort_key);
        self.heap_set(slots, position, sort_key);
        self.len += 1;
    }

    fn heap_remove(&mut self, slots: &mut Slab<Slot>, hole: usize) {
        // The last node fills the hole, unless it is the one being removed.
        if let Some(sort_key) = self.heap.pop_back().filter(|_| hole < self.heap.len()) {
            let hole = self.sift_up(slots, hole, sort_key);
            let hole = self.sift_down(slots, hole, sort_key);
            self.heap_set(slots, hole, sort_key);
        }
    }

    /// Moves `hole` up until `sort_key` would not precede its parent.
    fn sift_up(&mut self, slots: &mut Slab<Slot>, mut hole: usize, sort_key: SortKey) -> usize {
        while hole > 0 && sort_key < self.heap[(hole - 1) / ARITY] {
            let parent = (hole - 1) / ARITY;
            self.heap_set(slots, hole, self.heap[parent]);
            hole = parent;
        }
        hole
    }

    /// Moves `hole` down until none of its children would precede `sort_key`.
    fn sift_down(&mut self, slots: &mut Slab<Slot>, mut hole: usize, sort_key: SortKey) -> usize {
        while let Some(child) = self.children(hole).min_by_key(|&child| self.heap[child])
            && self.heap[child] < sort_key
        {
            self.heap_set(slots, hole, self.heap[child]);
            hole = child;
        }
        hole
    }

    fn children(&self, parent: usize) -> std::ops::Range<usize> {
        let first = parent * ARITY + 1;
        first..self.heap.len().min(first + ARITY)
    }

    fn heap_set(&mut self, slots: &mut Slab<Slot>, position: usize, sort_key: SortKey) {
        self.heap[position] = sort_key;
        slots[sort_key.key].positions[SORT_BY] = PackedPosition::heap(position as u32);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    fn new_slot(slots: &mut Slab<Slot>, time: u64, serial: u64) -> Key {
        let (key, slot) = slots.allocate();
        slot.times = [Time(time); 3];
        slot.stored.seq_no = SeqNo(serial);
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
                    model.insert(ByAge::sort_key(&slots, key));
                    live.push(key);
                } else if let Some(first) = model.first() {
                    // Either the earliest expires, or any one is deleted.
                    let at = match rng.bool() {
                        true => live.iter().position(|&key| key == first.key).unwrap(),
                        false => rng.usize(..live.len()),
                    };
                    let key = live.swap_remove(at);
                    model.remove(&ByAge::sort_key(&slots, key));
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
                0 => by_age.set_indexed(&mut slots, key, wanted),
                _ => by_retention.set_indexed(&mut slots, key, wanted),
            }
            match wanted {
                true => models[which].insert(ByAge::sort_key(&slots, key)),
                false => models[which].remove(&ByAge::sort_key(&slots, key)),
            };
            assert_eq!([by_age.len(), by_retention.len()], [models[0].len(), models[1].len()]);
            assert!(by_age.iter(&slots).eq(models[0].iter().copied()));
            assert!(by_retention.iter(&slots).eq(models[1].iter().copied()));
        }
    }
}
