//! Collections that grow and shrink incrementally.
//!
//! The standard collections double their capacity, so one unlucky insert copies or rehashes every
//! element, and they keep their peak allocation. These allocate in small chunks, which bounds the
//! latency of each operation, and release memory as they empty.

mod expiring_map;
mod index;
mod ring;
mod slab;

pub(crate) use expiring_map::{ExpiringMap, Lookup};
pub(crate) use index::{Digest, Index};
pub(crate) use ring::Ring;
pub(crate) use slab::{Key, Slab};
