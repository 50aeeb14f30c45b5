//! One shard's messages, as plain data structures.
//!
//! Nothing here locks, sleeps or reads a clock. The caller passes in the current time, and
//! afterwards collects the changes and the next deadline.
//!
//! A standard queue's new messages wait in a ring buffer, at 56 bytes each. A message moves to a
//! *slot* when it needs more state: when it is delayed, received or dead-lettered, belongs to a
//! tenant, or is next in its FIFO group. The rest of a FIFO group is [`waiting`] in a ring too.
//!
//! A durable queue has a backlog on disk in place of the ring. See [`persist`].

mod dedup;
mod groups;
mod id_index;
mod inbox;
mod lookup;
mod manage;
#[cfg_attr(not(feature = "durable"), allow(dead_code, unused_imports))]
mod persist;
mod receive;
mod recovery;
mod retention;
mod schedule;
mod send;
mod settle;
mod slot;
#[cfg(feature = "sqs")]
mod sqs_support;
mod state;
mod stats;
mod table;
mod tenants;
mod time_index;
mod unique_keys;
mod usage;
mod waiting;

pub(crate) use inbox::{Inbox, InboxAccess};
pub(crate) use lookup::{Found, Fresh, FreshRemoval};
pub(crate) use manage::{CandidateStatus, RedriveCandidate};
pub(crate) use persist::*;
pub(crate) use receive::DeliverySink;
pub(crate) use send::{DeadLetters, MovedMessage, SendReason};
pub(crate) use settle::ExpiredReceipt;
pub(crate) use slot::SortBy;
pub(crate) use state::ShardState;
pub use stats::{Counts, Stats};
pub(crate) use usage::Usage;
