//! The part of a shard that only a durable queue has.
//!
//! A durable shard keeps no message bodies. Each body is stored, with its attributes, as a blob in
//! the broker's log, and the shard keeps its [`Location`]. Plain messages that have never been
//! received wait in a [`Backlog`], most of which is on disk too. All others have slots.
//!
//! Every change is described to a [`Recorder`]. A shard never waits for the disk: a receive that
//! needs data which is not in memory stops, and the engine loads the data and tries again.
//!
//! This code is in every build, so that its callers need no `cfg`.

mod backlog;
mod paging;
mod record;
mod removal;
mod restore;
mod snapshot;

pub(crate) use backlog::{Backlog, BacklogEntry, Block, RUN_LENGTH, Run};
pub(crate) use paging::Expired;
pub(super) use paging::READ_AHEAD_SLOTS;
pub(super) use record::Recording;
pub(crate) use record::{
    Change, DedupRecord, DeliveryState, PendingRecords, Recorder, SharedGroups,
};
pub(crate) use snapshot::{Live, Size};

use serde::{Deserialize, Serialize};
use std::ops::Add;

/// An offset in a store's log, counted across all the segments that it has ever had.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Position(pub(crate) u64);

impl Add<u64> for Position {
    type Output = Self;

    #[inline]
    fn add(self, bytes: u64) -> Self {
        Self(self.0.saturating_add(bytes))
    }
}

/// Where a blob is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Location {
    pub(crate) position: Position,
    pub(crate) len: u32,
}

impl Location {
    /// About how many bytes of frame header and records are written with a blob.
    pub(crate) const OVERHEAD: u64 = 64;

    /// About how much disk space the blob accounts for.
    #[inline]
    pub(crate) fn footprint(self) -> u64 {
        u64::from(self.len) + Self::OVERHEAD
    }
}
