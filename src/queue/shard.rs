//! One separately locked part of a queue.

use crate::store::{Inbox, Store};
use crate::sync::{AtomicUsize, Mutex};
use crossbeam_utils::CachePadded;

pub(super) struct Shard {
    pub(super) store: CachePadded<Mutex<Store>>,
    pub(super) inbox: CachePadded<Mutex<Inbox>>,
    /// Where receives start, for the threads that have this shard as their own.
    pub(super) cursor: AtomicUsize,
}

/// A durable queue shares its shards with the thread that reclaims space.
#[cfg(feature = "durable")]
pub(super) type Shards = std::sync::Arc<[Shard]>;
#[cfg(not(feature = "durable"))]
pub(super) type Shards = Box<[Shard]>;
