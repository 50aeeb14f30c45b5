//! Turning the changes to a broker's queues into a journal's records, and back.
//!
//! A store encodes its changes as it makes them. They join the journal before its lock is
//! released, so the journal has them in their true order, and are written after.

mod book;
mod decode;
mod encode;
mod format;
mod keeper;
mod reclaim;
mod replay;
mod timebase;

pub(super) use book::{Book, Particulars};
pub(super) use keeper::Ledger;
pub(crate) use keeper::Vault;
pub(super) use replay::{QueueImage, Replay};
pub(super) use timebase::Timebase;
