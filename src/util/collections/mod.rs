//! Collections that grow and shrink incrementally.
//!
//! The standard collections double their capacity, so one unlucky insert copies or rehashes every
//! element, and they keep their peak allocation. These allocate in small chunks, which bounds the
//! latency of each operation, and release memory as they empty.

mod expiring_map;
mod heap;
mod index;
mod ring;
mod slab;

pub(crate) use expiring_map::{ExpiringMap, Lookup};
pub(crate) use heap::Heap;
pub(crate) use index::{Digest, Index};
pub(crate) use ring::Ring;
pub(crate) use slab::{Key, Slab};

/// Merges two sorted iterators into one.
pub(crate) fn merge_sorted<T: Ord>(
    one: impl Iterator<Item = T>,
    other: impl Iterator<Item = T>,
) -> impl Iterator<Item = T> {
    let (mut one, mut other) = (one.peekable(), other.peekable());
    std::iter::from_fn(move || {
        let next = other.peek();
        one.next_if(|item| next.is_none_or(|next| item < next)).or_else(|| other.next())
    })
}
