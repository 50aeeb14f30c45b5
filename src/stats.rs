//! A queue's counts and totals.

use serde::{Deserialize, Serialize};
use std::time::Duration;

/// A queue's counts at one moment, and its totals since it was built.
///
/// The counts are exact, and each message is in just one of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stats {
    /// Messages waiting to be received, those behind a locked FIFO group included.
    pub visible: usize,
    /// Messages received and still hidden.
    pub in_flight: usize,
    /// Messages whose delay has not ended.
    pub delayed: usize,
    /// How long the oldest visible or in-flight message has been here, not counting its delay.
    ///
    /// As in SQS, a standard queue leaves out messages that it has delivered more than 3
    /// times, so that one poison message does not look like a backlog.
    pub oldest_age: Option<Duration>,
    /// Like `oldest_age`, but it includes every message however often it has been delivered.
    pub oldest_age_with_retries: Option<Duration>,
    /// On a FIFO queue, the groups that have a message in flight.
    pub groups_in_flight: usize,
    /// On a standard queue, the tenants that are [noisy](crate::Message::group) now. With
    /// several shards, a tenant counts once for each that it is noisy in.
    pub noisy_groups: usize,
    /// The counts and the age without the noisy tenants' messages: what the others experience.
    pub quiet: Counts,
    /// Messages accepted, duplicates and redriven messages included. Dead letters are not sends.
    pub sent: u64,
    /// The total [size](crate::Message::size) of the messages in `sent`, in bytes.
    pub sent_bytes: u64,
    /// Messages delivered, repeats included.
    pub received: u64,
    /// Deletes that succeeded, repeats included.
    pub deleted: u64,
    /// Receives that returned no message.
    pub empty_receives: u64,
    /// Sends that a FIFO queue recognised as duplicates, and did not store.
    pub deduplicated: u64,
    /// Messages moved from this queue to its dead-letter queue.
    pub dead_lettered: u64,
    /// Messages removed because their retention ended.
    pub expired: u64,
}

impl Stats {
    /// The messages in any state.
    pub(crate) fn held(&self) -> usize {
        self.visible + self.in_flight + self.delayed
    }
}

/// Some of a queue's messages, counted as [`Stats`] counts them all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Counts {
    /// Messages waiting to be received.
    pub visible: usize,
    /// Messages received and still hidden.
    pub in_flight: usize,
    /// Messages whose delay has not ended.
    pub delayed: usize,
    /// How long the oldest visible or in-flight message has been here.
    pub oldest_age: Option<Duration>,
}
