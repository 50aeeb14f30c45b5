//! Values at stable, reusable positions.

use std::mem;
use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};

const CHUNK: usize = 256;

/// A position in a [`Slab`]. `Option<Key>` is no larger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Key(pub(crate) NonZeroU32);

impl Key {
    #[inline]
    fn new(chunk: usize, cell: usize) -> Key {
        Key(NonZeroU32::MIN.saturating_add((chunk * CHUNK + cell) as u32))
    }

    #[inline]
    fn split(self) -> (usize, usize) {
        let position = self.0.get() as usize - 1;
        (position / CHUNK, position % CHUNK)
    }
}

/// Each chunk keeps its own free list, so that it can be released when its last value leaves.
pub(crate) struct Slab<T> {
    chunks: Vec<Chunk<T>>,
    /// The chunks that are not full. Values go into the last.
    roomy: Vec<usize>,
    /// The one empty chunk that may keep its memory, so that a slab which hovers around a
    /// chunk boundary does not allocate on every insert.
    spare: usize,
    len: usize,
}

struct Chunk<T> {
    cells: Vec<Cell<T>>,
    /// The head of the free list, which ends at `cells.len()`.
    free: usize,
    used: usize,
}

enum Cell<T> {
    Used(T),
    Free { next: usize },
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self { chunks: Vec::new(), roomy: Vec::new(), spare: 0, len: 0 }
    }
}

impl<T> Chunk<T> {
    fn new() -> Self {
        Self { cells: Vec::new(), free: 0, used: 0 }
    }
}

impl<T> Slab<T> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn get(&self, key: Key) -> Option<&T> {
        let (chunk, cell) = key.split();
        match self.chunks.get(chunk)?.cells.get(cell)? {
            Cell::Used(value) => Some(value),
            Cell::Free { .. } => None,
        }
    }

    #[inline(always)]
    pub(crate) fn insert(&mut self, value: T) -> Key {
        let index = match self.roomy.last() {
            Some(&index) => index,
            None => self.add_chunk(),
        };
        let chunk = &mut self.chunks[index];
        let cell = chunk.free;
        if cell == chunk.cells.len() {
            chunk.add_cell(index);
        }
        if let Cell::Free { next } = chunk.cells[cell] {
            chunk.free = next;
            chunk.cells[cell] = Cell::Used(value);
        }
        chunk.used += 1;
        if chunk.used == CHUNK {
            self.roomy.pop();
        }
        self.len += 1;
        Key::new(index, cell)
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, key: Key) -> T {
        let (index, cell) = key.split();
        let chunk = &mut self.chunks[index];
        let free = Cell::Free { next: mem::replace(&mut chunk.free, cell) };
        let Cell::Used(value) = mem::replace(&mut chunk.cells[cell], free) else {
            unreachable!("a key outlived its value");
        };
        chunk.used -= 1;
        self.len -= 1;
        if chunk.used == CHUNK - 1 {
            self.roomy.push(index);
        } else if chunk.used == 0 && self.chunks.len() > 1 {
            self.release(index);
        }
        value
    }

    #[cold]
    fn add_chunk(&mut self) -> usize {
        self.roomy.push(self.chunks.len());
        self.chunks.push(Chunk::new());
        self.chunks.len() - 1
    }

    fn release(&mut self, emptied: usize) {
        let previous = mem::replace(&mut self.spare, emptied);
        if self.len == 0 {
            *self = Self::default();
        } else if previous != emptied && self.chunks[previous].used == 0 {
            self.chunks[previous] = Chunk::new();
        }
    }
}

impl<T> Chunk<T> {
    #[cold]
    fn add_cell(&mut self, index: usize) {
        // Only the first chunk starts small: most queues never need a second.
        if index > 0 {
            self.cells.reserve_exact(CHUNK - self.cells.len());
        }
        self.cells.push(Cell::Free { next: self.cells.len() + 1 });
    }
}

impl<T> Index<Key> for Slab<T> {
    type Output = T;

    #[inline]
    fn index(&self, key: Key) -> &T {
        self.get(key).expect("a key outlived its value")
    }
}

impl<T> IndexMut<Key> for Slab<T> {
    #[inline]
    fn index_mut(&mut self, key: Key) -> &mut T {
        let (chunk, cell) = key.split();
        match &mut self.chunks[chunk].cells[cell] {
            Cell::Used(value) => value,
            Cell::Free { .. } => unreachable!("a key outlived its value"),
        }
    }
}
