//! The store of a durable broker. `docs/store-format.md` describes its files.
//!
//! From the bottom up:
//!
//! - [`disk`] is the few file operations that a store needs.
//! - [`log`] is an append-only log of opaque blobs and records, with its cache and disk space.
//! - [`mod@format`] defines the records. [`encode`] makes them from a shard's changes, and
//!   [`replay`] turns them back into queues.
//! - [`store`] implements the engine's `Persistence` trait on a log, and [`compaction`] keeps that
//!   log small.
//! - [`open`] opens, verifies and salvages a directory. [`v1`] migrates the previous format.
//!
//! A shard's records are appended before its lock is released, so the log has them in their true
//! order. They are written and synced afterwards.

mod blobs;
mod broker;
mod check;
#[cfg_attr(not(feature = "encryption"), path = "no_cipher.rs")]
mod cipher;
mod compaction;
mod decode;
mod disk;
mod encode;
mod expiries;
mod file_system;
mod format;
mod fragments;
mod handle;
mod log;
mod memory_disk;
mod open;
mod reader;
mod replay;
mod restore;
#[cfg(feature = "_simulation")]
pub mod simulation;
mod store;
mod tables;
mod timebase;
mod v1;

pub use broker::Salvage;
#[cfg(feature = "encryption")]
pub use cipher::{EncryptionKey, KeyError, KeyProvider};
pub(crate) use handle::StorageHandle;
pub use log::Loss;
pub(crate) use store::StoreOptions;
pub(crate) use tables::Table;

type Result<T, E = crate::error::StoreError> = std::result::Result<T, E>;

/// The format that this release writes, and the newest that it reads.
const VERSION: u16 = 2;
