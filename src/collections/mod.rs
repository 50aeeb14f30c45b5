//! Containers that grow and shrink in small steps.
//!
//! The standard ones double: a call that happens to cross a power of two copies or rehashes
//! everything, and the memory stays at its peak. These never pause for long, and give memory
//! back as they empty.

mod index;
mod ring;
mod slab;
mod window;

pub(crate) use index::{Digest, Index};
pub(crate) use ring::Ring;
pub(crate) use slab::{Key, Slab};
pub(crate) use window::{Lookup, Window};
