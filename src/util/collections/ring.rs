//! A queue stored in fixed-size chunks, with indexing and removal from both ends.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

const CHUNK: usize = 512;

/// A queue of up to [`CHUNK`] values uses only `head`, so it stops allocating once that has grown.
pub(crate) struct Ring<T> {
    /// The first values, at most [`CHUNK`] of them. It is empty only if `rest` is empty too.
    head: VecDeque<T>,
    /// The remaining values. No chunk is empty, and every chunk but the last is full unless values
    /// have been [removed](Self::remove_sorted) from it.
    rest: VecDeque<Vec<T>>,
    /// How many values the chunks of `rest`, except the last, are short of being full.
    gaps: usize,
}

impl<T> Default for Ring<T> {
    fn default() -> Self {
        Self { head: VecDeque::new(), rest: VecDeque::new(), gaps: 0 }
    }
}

impl<T> Ring<T> {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.head.is_empty()
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        match self.rest.back() {
            Some(last) => self.head.len() + (self.rest.len() - 1) * CHUNK - self.gaps + last.len(),
            None => self.head.len(),
        }
    }

    /// Frees the memory of an empty ring, which otherwise keeps one chunk.
    #[inline]
    pub(crate) fn shrink_if_empty(&mut self) {
        if self.head.capacity() > 0 && self.is_empty() {
            *self = Self::default();
        }
    }

    #[inline]
    pub(crate) fn front(&self) -> Option<&T> {
        self.head.front()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.head.iter().chain(self.rest.iter().flatten())
    }

    /// Iterates over the values that follow those for which `early` is true, using binary search to
    /// find the start. The ring must be partitioned: every early value precedes all the others.
    pub(crate) fn skip_sorted(&self, early: impl Fn(&T) -> bool) -> impl Iterator<Item = &T> {
        let chunk = self.rest.partition_point(|chunk| chunk.last().is_some_and(&early));
        let head = self.head.range(self.head.partition_point(&early)..);
        let mut chunks = self.rest.range(chunk..);
        let first = chunks.next().map_or(&[][..], |first| &first[first.partition_point(&early)..]);
        head.chain(first).chain(chunks.flatten())
    }

    /// Returns the index of the first value that [`skip_sorted`](Self::skip_sorted) would yield.
    pub(crate) fn partition_point(&self, early: impl Fn(&T) -> bool) -> usize {
        let chunk = self.rest.partition_point(|chunk| chunk.last().is_some_and(&early));
        let in_chunk = self.rest.get(chunk).map(|values| values.partition_point(&early));
        let in_rest = in_chunk.map_or(self.len() - self.head.len(), |index| chunk * CHUNK + index);
        self.head.partition_point(early) + in_rest
    }

    /// Removes the value with this key from a ring that is sorted by key. It moves at most one
    /// chunk's values, and leaves a gap there, so the ring must not be indexed afterwards.
    pub(crate) fn remove_sorted<K: Ord>(&mut self, key: &K, key_of: impl Fn(&T) -> K) -> Option<T> {
        if self.head.back().is_some_and(|last| *key <= key_of(last)) {
            let index = self.head.binary_search_by_key(key, key_of).ok()?;
            return if index == 0 { self.pop_front() } else { self.head.remove(index) };
        }
        let at = self.rest.partition_point(|it| it.last().is_some_and(|last| key_of(last) < *key));
        let is_last = at + 1 == self.rest.len();
        let chunk = self.rest.get_mut(at)?;
        let index = chunk.binary_search_by_key(key, key_of).ok()?;
        let value = chunk.remove(index);
        self.gaps += usize::from(!is_last);
        if chunk.is_empty() {
            self.remove_chunk(at);
        } else if !is_last && chunk.len() < chunk.capacity() / 2 {
            chunk.shrink_to_fit();
        }
        Some(value)
    }

    #[inline(always)]
    pub(crate) fn push_back(&mut self, value: T) {
        match self.rest.back_mut() {
            None if self.head.len() < CHUNK => self.head.push_back(value),
            Some(last) if last.len() < CHUNK => last.push(value),
            _ => self.push_chunk(value),
        }
    }

    #[inline(always)]
    pub(crate) fn pop_front(&mut self) -> Option<T> {
        if self.head.len() == 1 && !self.rest.is_empty() {
            return self.pop_chunk();
        }
        self.head.pop_front()
    }

    #[inline]
    pub(crate) fn pop_back(&mut self) -> Option<T> {
        let Some(last) = self.rest.back_mut() else {
            return self.head.pop_back();
        };
        let value = last.pop();
        if last.is_empty() {
            self.remove_chunk(self.rest.len() - 1);
        }
        value
    }

    #[cold]
    fn push_chunk(&mut self, first: T) {
        let mut chunk = Vec::with_capacity(CHUNK);
        chunk.push(first);
        self.rest.push_back(chunk);
    }

    #[cold]
    fn pop_chunk(&mut self) -> Option<T> {
        let last = self.head.pop_front();
        self.head = self.remove_chunk(0)?.into();
        last
    }

    #[cold]
    fn remove_chunk(&mut self, index: usize) -> Option<Vec<T>> {
        let chunk = self.rest.remove(index)?;
        // If it was the last chunk, the gap that no longer counts is that of the new last one.
        let uncounted = if index < self.rest.len() { Some(&chunk) } else { self.rest.back() };
        self.gaps -= uncounted.map_or(0, |chunk| CHUNK - chunk.len());
        if self.rest.capacity() > 8 * (self.rest.len() + 1) {
            self.rest.shrink_to(2 * self.rest.len());
        }
        Some(chunk)
    }
}

impl<T> Index<usize> for Ring<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: usize) -> &T {
        match index.checked_sub(self.head.len()) {
            None => &self.head[index],
            Some(index) => &self.rest[index / CHUNK][index % CHUNK],
        }
    }
}

impl<T> IndexMut<usize> for Ring<T> {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut T {
        match index.checked_sub(self.head.len()) {
            None => &mut self.head[index],
            Some(index) => &mut self.rest[index / CHUNK][index % CHUNK],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ring_agrees_with_a_vec_deque() {
        for seed in 0..8 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut ring, mut model) = (Ring::default(), VecDeque::new());
            for step in 0..16_000u32 {
                // Alternate between growing across several chunks and draining.
                let push_percent = if step / 4_000 % 2 == 0 { 75 } else { 20 };
                if rng.u32(..100) < push_percent {
                    ring.push_back(step);
                    model.push_back(step);
                } else if rng.bool() {
                    assert_eq!(ring.pop_front(), model.pop_front(), "seed {seed}");
                } else {
                    assert_eq!(ring.pop_back(), model.pop_back(), "seed {seed}");
                }

                assert_eq!((ring.len(), ring.front()), (model.len(), model.front()), "seed {seed}");
                assert_eq!(ring.is_empty(), model.is_empty(), "seed {seed}");
                if !model.is_empty() && step % 50 == 0 {
                    let index = rng.usize(..model.len());
                    assert_eq!(ring[index], model[index], "seed {seed}");
                    assert!(ring.iter().eq(&model), "seed {seed}");
                    let later = ring.skip_sorted(|&value| value <= model[index]);
                    assert!(later.eq(model.range(index + 1..)), "seed {seed}");
                    assert_eq!(ring.partition_point(|&value| value <= model[index]), index + 1);
                }
            }
        }
    }

    #[test]
    fn values_can_be_removed_from_the_middle() {
        for seed in 0..8 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut ring, mut model) = (Ring::default(), VecDeque::new());
            for step in 0..16_000u32 {
                let push_percent = if step / 4_000 % 2 == 0 { 85 } else { 10 };
                if rng.u32(..100) < push_percent || model.is_empty() {
                    ring.push_back(step);
                    model.push_back(step);
                } else if rng.u32(..10) == 0 {
                    assert_eq!(ring.pop_front(), model.pop_front(), "seed {seed}");
                } else {
                    // Removing at one place empties whole chunks.
                    let places = [rng.usize(..model.len()), model.len() / 2, model.len() - 1];
                    let value = model.remove(places[seed as usize % 3]).unwrap();
                    assert_eq!(ring.remove_sorted(&value, |&it| it), Some(value), "seed {seed}");
                    assert_eq!(ring.remove_sorted(&value, |&it| it), None, "seed {seed}");
                }
                assert_eq!((ring.len(), ring.front()), (model.len(), model.front()), "seed {seed}");
                assert!(step % 200 > 0 || ring.iter().eq(&model), "seed {seed}");
            }
        }
    }

    #[test]
    fn a_drained_ring_releases_its_chunks() {
        for pop in [Ring::pop_front, Ring::pop_back] {
            let mut ring = Ring::default();
            (0..100 * CHUNK).for_each(|value| ring.push_back(value));
            while pop(&mut ring).is_some() {}
            assert!(ring.head.capacity() <= CHUNK && ring.rest.capacity() <= 8);
        }
    }
}
