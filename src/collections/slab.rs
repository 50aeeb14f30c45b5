//! Values at stable, reusable positions.

use std::mem;
use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};

const CHUNK: usize = 256;

/// A position in a [`Slab`]. `Option<Key>` is no larger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Key(pub(crate) NonZeroU32);

impl Key {
    pub(crate) const MIN: Key = Key(NonZeroU32::MIN);

    /// Cell 0 of chunk 0 is never used.
    #[inline(always)]
    fn new(chunk: usize, cell: usize) -> Key {
        Key(NonZeroU32::new((chunk * CHUNK + cell) as u32).unwrap_or(NonZeroU32::MAX))
    }

    #[inline(always)]
    fn split(self) -> (usize, usize) {
        (self.0.get() as usize / CHUNK, self.0.get() as usize % CHUNK)
    }
}

/// Values are filled in and emptied where they lie, and never moved: a free cell holds
/// whatever its last user left there, or the default.
///
/// Each chunk keeps its own free list, so that it can be released when its last value leaves.
#[derive(Default)]
pub(crate) struct Slab<T> {
    chunks: Vec<Chunk<T>>,
    /// The chunks that are not full. Values go into the last.
    roomy: Vec<usize>,
    /// The one empty chunk that may keep its memory, so that a slab which hovers around a
    /// chunk boundary does not allocate on every insert.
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

    /// Every key is below this.
    pub(crate) fn end(&self) -> u32 {
        (self.chunks.len() * CHUNK) as u32
    }

    /// The value at any key, whether or not it is in use.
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

    #[inline(always)]
    pub(crate) fn claim(&mut self) -> (Key, &mut T) {
        let index = match self.roomy.last() {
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
            self.roomy.pop();
        }
        self.len += 1;
        (Key::new(index, position), &mut cell.value)
    }

    #[inline(always)]
    pub(crate) fn free(&mut self, key: Key) {
        let (index, position) = key.split();
        let chunk = &mut self.chunks[index];
        let next_free = mem::replace(&mut chunk.free, position as u32);
        chunk.cells[position].next_free = next_free;
        chunk.used -= 1;
        self.len -= 1;
        if next_free as usize == CHUNK {
            self.roomy.push(index);
        } else if chunk.used == 0 && self.chunks.len() > 1 {
            self.release(index);
        }
    }

    #[cold]
    fn add_chunk(&mut self) -> usize {
        let index = self.chunks.len();
        self.roomy.push(index);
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
