//! A slab allocator: values keep a stable key, and freed keys are reused.

use std::mem;
use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};

const CHUNK: usize = 256;

/// A position in a [`Slab`]. It is non-zero, so `Option<Key>` is the same size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Key(pub(crate) NonZeroU32);

impl Key {
    /// Cell 0 of chunk 0 is reserved, so the result is never zero.
    #[inline(always)]
    fn new(chunk: usize, cell: usize) -> Key {
        Key(NonZeroU32::new((chunk * CHUNK + cell) as u32).unwrap_or(NonZeroU32::MAX))
    }

    #[inline(always)]
    fn split(self) -> (usize, usize) {
        (self.0.get() as usize / CHUNK, self.0.get() as usize % CHUNK)
    }
}

/// Values are initialised and cleared in place by the caller. Freeing a cell does not drop or reset
/// its value, so a newly allocated cell holds either its previous contents or the default.
///
/// Each chunk keeps its own free list, so that its memory can be released once it is empty.
#[derive(Default)]
pub(crate) struct Slab<T> {
    chunks: Vec<Chunk<T>>,
    /// The indexes of the chunks that are not full. New values go into the last one.
    non_full: Vec<usize>,
    /// The index of the one empty chunk that may keep its memory. Without it, a slab whose length
    /// oscillates across a chunk boundary would allocate on every insert.
    spare: usize,
    len: usize,
}

#[derive(Default)]
struct Chunk<T> {
    cells: Vec<Cell<T>>,
    /// The head of the free list, which ends at `cells.len()`.
    free: u32,
    used: u32,
}

struct Cell<T> {
    value: T,
    next_free: u32,
}

impl<T: Default> Slab<T> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// An exclusive upper bound on the keys in use.
    pub(crate) fn end(&self) -> u32 {
        (self.chunks.len() * CHUNK) as u32
    }

    /// Returns the cell's value even if the cell is free, or `None` if it has no memory.
    #[inline(always)]
    pub(crate) fn get(&self, key: Key) -> Option<&T> {
        let (chunk, cell) = key.split();
        Some(&self.chunks.get(chunk)?.cells.get(cell)?.value)
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        let (chunk, cell) = key.split();
        Some(&mut self.chunks.get_mut(chunk)?.cells.get_mut(cell)?.value)
    }

    /// Marks a free cell as used, and returns it for the caller to initialise.
    #[inline(always)]
    pub(crate) fn allocate(&mut self) -> (Key, &mut T) {
        let index = match self.non_full.last() {
            Some(&index) => index,
            None => self.add_chunk(),
        };
        let chunk = &mut self.chunks[index];
        let position = chunk.free as usize;
        if position == chunk.cells.len() {
            chunk.add_cell(index);
        }
        let cell = &mut chunk.cells[position];
        chunk.free = cell.next_free;
        chunk.used += 1;
        if chunk.free as usize == CHUNK {
            self.non_full.pop();
        }
        self.len += 1;
        (Key::new(index, position), &mut cell.value)
    }

    /// Marks a used cell as free. The caller must first clear anything that should be dropped.
    #[inline(always)]
    pub(crate) fn free(&mut self, key: Key) {
        let (index, position) = key.split();
        let chunk = &mut self.chunks[index];
        let next_free = mem::replace(&mut chunk.free, position as u32);
        chunk.cells[position].next_free = next_free;
        chunk.used -= 1;
        self.len -= 1;
        if next_free as usize == CHUNK {
            self.non_full.push(index);
        } else if chunk.used == 0 && self.chunks.len() > 1 {
            self.release(index);
        }
    }

    #[cold]
    fn add_chunk(&mut self) -> usize {
        let index = self.chunks.len();
        self.non_full.push(index);
        self.chunks.push(Chunk::new(index));
        index
    }

    #[cold]
    fn release(&mut self, emptied: usize) {
        let previous = mem::replace(&mut self.spare, emptied);
        if self.len == 0 {
            *self = Self::default();
        } else if previous != emptied && self.chunks[previous].used == 0 {
            self.chunks[previous] = Chunk::new(previous);
        }
    }
}

impl<T: Default> Chunk<T> {
    fn new(index: usize) -> Self {
        let mut chunk = Self::default();
        if index == 0 {
            chunk.add_cell(index);
            chunk.free = 1;
        }
        chunk
    }

    #[inline(never)]
    fn add_cell(&mut self, index: usize) {
        // Only the first chunk starts small: most queues never need a second.
        if index > 0 {
            self.cells.reserve_exact(CHUNK - self.cells.len());
        }
        self.cells.push(Cell { value: T::default(), next_free: self.cells.len() as u32 + 1 });
    }
}

impl<T> Index<Key> for Slab<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, key: Key) -> &T {
        let (chunk, cell) = key.split();
        &self.chunks[chunk].cells[cell].value
    }
}

impl<T> IndexMut<Key> for Slab<T> {
    #[inline(always)]
    fn index_mut(&mut self, key: Key) -> &mut T {
        let (chunk, cell) = key.split();
        &mut self.chunks[chunk].cells[cell].value
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    #[test]
    fn live_keys_are_distinct_and_keep_their_values() {
        for seed in 0..8 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut slab = Slab::<u32>::default();
            let (mut live, mut keys) = (Vec::new(), HashSet::new());
            let mut peak = 0;
            for step in 0..16_000u32 {
                // Alternate between growing across several chunks and draining.
                let insert_percent = if step / 4_000 % 2 == 0 { 70 } else { 25 };
                if rng.u32(..100) < insert_percent {
                    let (key, value) = slab.allocate();
                    *value = step;
                    assert!(keys.insert(key), "seed {seed}: {key:?} is already in use");
                    live.push((key, step));
                } else if !live.is_empty() {
                    let (key, value) = live.swap_remove(rng.usize(..live.len()));
                    assert_eq!(slab[key], value, "seed {seed}");
                    slab.free(key);
                    keys.remove(&key);
                }

                peak = peak.max(live.len());
                assert_eq!(slab.len(), live.len(), "seed {seed}");
                assert!(slab.end() as usize <= peak + CHUNK, "seed {seed}: keys are not reused");
                if step % 100 == 0 {
                    for (key, value) in &live {
                        assert_eq!(slab.get(*key), Some(value), "seed {seed}");
                        assert!(key.0.get() < slab.end(), "seed {seed}");
                    }
                }
            }
        }
    }

    #[test]
    fn empty_chunks_are_released_except_for_one_spare() {
        for seed in 0..8 {
            let mut slab = Slab::<u32>::default();
            let mut keys: Vec<Key> = (0..10 * CHUNK).map(|_| slab.allocate().0).collect();
            fastrand::Rng::with_seed(seed).shuffle(&mut keys);
            let last = keys.pop().unwrap();
            keys.into_iter().for_each(|key| slab.free(key));

            // The first chunk always has its reserved cell.
            let allocated = slab.chunks.iter().filter(|chunk| chunk.cells.len() > 1).count();
            assert!(allocated <= 2, "seed {seed}: {allocated} chunks have memory");
            slab.free(last);
            assert_eq!((slab.end(), slab.get(last)), (0, None), "seed {seed}");
        }
    }
}
