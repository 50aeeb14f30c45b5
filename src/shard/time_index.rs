//! An index of slots ordered by time, which supports removing any slot.
//!
//! Most times arrive in order, because sends follow the clock and most receives use the same
//! timeout. Those are appended to a linked list in constant time, and only the rest go into a
//! min-heap. Each slot records its own position, so a removal leaves no tombstone.

use super::slot::{IndexPosition, PackedPosition, Slot, SortBy};
use crate::clock::Time;
use crate::message::SeqNo;
use crate::util::collections::{Heap, Key, Slab, merge_sorted};
use std::cmp::Ordering;
use std::{iter, mem};

/// The key that slots are sorted by: first the time, and then the order of enqueueing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct SortKey {
    pub(super) time: Time,
    pub(super) seq_no: SeqNo,
    pub(super) key: Key,
}

impl Ord for SortKey {
    /// Compares without branching. A sequence number identifies the slot, so `key` is not needed.
    #[inline(always)]
    fn cmp(&self, other: &Self) -> Ordering {
        let bits = |it: &Self| u128::from(it.time.0) << 64 | u128::from(it.seq_no.0);
        bits(self).cmp(&bits(other))
    }
}

impl PartialOrd for SortKey {
    #[inline(always)]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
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
    heap: Heap<SortKey>,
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
        earlier(self.first.map(|key| Self::sort_key(slots, key)), self.heap.first())
    }

    #[inline]
    pub(super) fn shrink_if_empty(&mut self) {
        self.heap.shrink_if_empty();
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
            IndexPosition::Heap(position) => self.heap_remove(slots, position),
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
        let next = |&key: &Key| match slots[key].positions[SORT_BY].unpack() {
            IndexPosition::List { next, .. } => next,
            IndexPosition::Heap(_) | IndexPosition::Absent => None,
        };
        let list = iter::successors(self.first, next).map(|key| Self::sort_key(slots, key));
        merge_sorted(list, self.heap.iter())
    }

    #[inline(always)]
    fn sort_key(slots: &Slab<Slot>, key: Key) -> SortKey {
        let slot = &slots[key];
        SortKey { time: slot.times[SORT_BY], seq_no: slot.stored.seq_no, key }
    }

    #[inline(never)]
    fn heap_push(&mut self, slots: &mut Slab<Slot>, key: Key) {
        self.heap.push(Self::sort_key(slots, key), Self::store_position(slots));
        self.len += 1;
    }

    #[inline(never)]
    fn heap_remove(&mut self, slots: &mut Slab<Slot>, position: u32) {
        self.heap.remove(position, Self::store_position(slots));
    }

    fn store_position(slots: &mut Slab<Slot>) -> impl FnMut(SortKey, u32) {
        |sort_key, position| slots[sort_key.key].positions[SORT_BY] = PackedPosition::heap(position)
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
                assert!(jitter > 0 || index.heap.len() == 0, "ordered times need no heap");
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
