//! Opaque records on disk: append, sync, replay, reclaim.
//!
//! The journal is one run of numbered *frames*, spread over *segment* files that a *manifest*
//! lists. A frame holds whatever records were waiting when it was written, and survives a crash
//! whole or not at all. `docs/store-format.md` has the bytes, and why each crash point is safe.

#[cfg_attr(not(feature = "encryption"), path = "no_cipher.rs")]
mod cipher;
mod directory;
mod disk;
mod log;
mod manifest;
mod recovery;
mod segment;
mod syncing;

pub(crate) use cipher::Provider;
#[cfg(feature = "encryption")]
pub use cipher::{EncryptionKey, KeyError, KeyProvider};
pub(crate) use disk::Folder;
#[cfg(feature = "_simulation")]
pub use disk::{Disk, DiskFile};
pub(crate) use log::Journal;
pub use recovery::Loss;
pub(crate) use recovery::{Mode, Recovery, Unreadable};

type Result<T, E = crate::error::StoreError> = std::result::Result<T, E>;

/// The format that this release writes, and the newest that it reads.
const VERSION: u16 = 1;
