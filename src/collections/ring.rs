//! A double-ended queue in fixed-size chunks.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

const CHUNK: usize = 512;

/// A short queue lives in `head` alone, and allocates nothing once it has warmed up.
pub(crate) struct Ring<T> {
    /// At most one chunk's worth. Empty only if `rest` is too.
    head: VecDeque<T>,
    /// Full chunks, but for the last, which is never empty.
    rest: VecDeque<Vec<T>>,
}

impl<T> Default for Ring<T> {
    fn default() -> Self {
        Self { head: VecDeque::new(), rest: VecDeque::new() }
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
            Some(last) => self.head.len() + (self.rest.len() - 1) * CHUNK + last.len(),
            None => self.head.len(),
        }
    }

    #[inline]
    pub(crate) fn front(&self) -> Option<&T> {
        self.head.front()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.head.iter().chain(self.rest.iter().flatten())
    }

    /// The values after those that are `early`, all of which must come first.
    pub(crate) fn skip_sorted(&self, early: impl Fn(&T) -> bool) -> impl Iterator<Item = &T> {
        let chunk = self.rest.partition_point(|chunk| chunk.last().is_some_and(&early));
        let head = self.head.range(self.head.partition_point(&early)..);
        head.chain(self.rest.range(chunk..).flatten().skip_while(move |value| early(value)))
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

    pub(crate) fn pop_back(&mut self) -> Option<T> {
        let Some(last) = self.rest.back_mut() else {
            return self.head.pop_back();
        };
        let value = last.pop();
        if last.is_empty() {
            self.rest.pop_back();
            self.shrink();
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
        self.head = self.rest.pop_front()?.into();
        self.shrink();
        last
    }

    #[cold]
    fn shrink(&mut self) {
        if self.rest.capacity() > 8 * (self.rest.len() + 1) {
            self.rest.shrink_to(2 * self.rest.len());
        }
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
