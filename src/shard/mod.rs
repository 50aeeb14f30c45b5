//! One shard's messages, as plain data structures.
//!
//! Nothing here locks, sleeps or reads a clock. The caller passes in the current time, and
//! afterwards collects the changes and the next deadline.
//!
//! A standard queue's new messages wait in a ring buffer, at 56 bytes each. A message moves to a
//! *slot* when it needs more state: when it is delayed, received or dead-lettered, or belongs to a
//! FIFO group.
//!
//! The code that records changes for the journal is compiled in every build, so that call sites
//! need no `cfg`. Only durable queues enable it.

#[cfg_attr(not(feature = "durable"), allow(dead_code))]
mod change;
mod dedup;
mod groups;
mod inbox;
mod manage;
mod receive;
#[cfg_attr(not(feature = "durable"), allow(dead_code))]
mod record;
mod recovery;
#[cfg(feature = "durable")]
mod restore;
mod retention;
mod send;
mod settle;
mod slot;
#[cfg_attr(not(feature = "durable"), allow(dead_code))]
mod snapshot;
#[cfg(feature = "sqs")]
mod sqs_support;
mod state;
mod stats;
mod table;
mod tenants;
mod time_index;

#[cfg(feature = "durable")]
pub(crate) use change::{Change, DedupRecord, DeliveryState};
pub(crate) use inbox::Inbox;
pub(crate) use manage::{CandidateStatus, RedriveCandidate};
pub(crate) use receive::DeliverySink;
pub(crate) use send::{MovedMessage, SendReason};
pub(crate) use settle::ExpiredReceipt;
pub(crate) use slot::SortBy;
pub(crate) use state::ShardState;
pub use stats::{Counts, Stats};
