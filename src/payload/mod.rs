//! Large bodies, kept in a store while the queue carries a pointer.

#[cfg(feature = "tokio")]
mod asynchronous;
#[cfg(feature = "object-store")]
mod bucket;
mod directory;
mod memory;
mod owned;
mod owner;
mod payloads;
mod pointer;
mod queue;
#[cfg(feature = "tokio")]
mod reads;
#[cfg(feature = "durable")]
pub(crate) mod recovery;
mod store;

#[cfg(feature = "object-store")]
pub use bucket::BucketStore;
pub use directory::DirectoryStore;
pub use memory::MemoryStore;
#[cfg(feature = "durable")]
pub(crate) use owner::entry_key;
pub use payloads::Payloads;
pub(crate) use payloads::{WrittenPayloads, load};
pub(crate) use pointer::is_pointer;
pub use queue::PayloadQueue;
pub(crate) use queue::with_original_messages;
pub use store::{PayloadKey, PayloadStore};
