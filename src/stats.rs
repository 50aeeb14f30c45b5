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
    /// Messages accepted, duplicates and redriven messages included. Dead letters are not sends.
    pub sent: u64,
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
