//! Persistence: turning the changes to a broker's queues into a journal's records, and back.
//!
//! A store encodes its changes as it makes them. They join the journal before its lock is
//! released, so the journal has them in their true order, and are written after.

mod broker;
mod compaction;
mod decode;
mod encode;
mod format;
mod handle;
pub(crate) mod journal;
mod replay;
mod restore;
#[cfg(feature = "_simulation")]
pub mod simulation;
mod storage;
mod stored_queue;
mod timebase;

pub use broker::Salvage;
pub(crate) use handle::StorageHandle;
pub use journal::Loss;
#[cfg(feature = "encryption")]
pub use journal::{EncryptionKey, KeyError, KeyProvider};
pub(crate) use restore::StoreOptions;
pub(crate) use storage::{QueueLog, Storage};
pub(crate) use stored_queue::{QueueProperties, StoredQueue};
