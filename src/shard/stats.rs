//! Queue statistics, and read-only inspection of a shard.

use super::inbox::Inbox;
use super::persist::Location;
use super::state::ShardState;
use super::tenants::Tenants;
use crate::clock::Time;
use crate::message::Peeked;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// A snapshot of a queue's message counts, and its totals since it was built.
///
/// The counts are exact, and each message is in just one of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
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
    /// The counts and the oldest age, excluding the messages of noisy tenants.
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
    /// Sends that were duplicates, by deduplication id or unique key, and were not stored.
    pub deduplicated: u64,
    /// Messages moved from this queue to its dead-letter queue.
    pub dead_lettered: u64,
    /// Messages removed because their retention ended.
    pub expired: u64,
}

impl Stats {
    /// Returns the number of messages in any state.
    pub(crate) fn total(&self) -> usize {
        self.visible + self.in_flight + self.delayed
    }
}

/// Counts for a subset of a queue's messages, with the same meanings as in [`Stats`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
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

impl ShardState {
    /// Adds this shard's share to a queue's `stats`.
    pub(crate) fn add_stats(&self, inbox: &Inbox, stats: &mut Stats) {
        let (in_flight, delayed) = (self.table.in_flight(), self.table.delayed());
        let visible = self.len() + inbox.len() - in_flight - delayed;
        stats.visible += visible;
        stats.in_flight += in_flight;
        stats.delayed += delayed;
        stats.groups_in_flight += self.table.groups_in_flight();

        let tenants = self.table.tenants.as_deref();
        let (noisy_groups, noisy) = tenants.map(Tenants::noisy).unwrap_or_default();
        stats.noisy_groups += noisy_groups;
        stats.quiet.visible += visible - noisy.visible;
        stats.quiet.in_flight += in_flight - noisy.in_flight;
        stats.quiet.delayed += delayed - noisy.delayed;

        let age = |since: Option<Time>| since.map(|since| self.now.since(since));
        let of_tenants = |noisy| age(tenants.and_then(|tenants| tenants.oldest(noisy)));
        let fresh = self.ring.front().or(inbox.ring.front()).map(|stored| stored.sent_at);
        let fresh = fresh.or_else(|| Some(self.backlog()?.first()?.1));
        let quiet_age = age(fresh).max(age(self.table.oldest())).max(of_tenants(false));
        stats.quiet.oldest_age = stats.quiet.oldest_age.max(quiet_age);
        stats.oldest_age = stats.oldest_age.max(quiet_age).max(of_tenants(true));
        stats.oldest_age_with_retries = stats
            .oldest_age_with_retries
            .max(stats.oldest_age)
            .max(age(self.table.oldest_failing()));

        stats.sent += self.totals.sent + inbox.sent;
        stats.sent_bytes += self.totals.sent_bytes + inbox.sent_bytes;
        stats.received += self.totals.received;
        stats.deleted += self.totals.deleted;
        stats.deduplicated += self.totals.deduplicated;
        stats.dead_lettered += self.totals.dead_lettered;
        stats.expired += self.totals.expired;
    }

    /// Returns a superset of the `max` oldest messages, except those in a backlog. Each comes with
    /// the start of its retention and, on a durable queue, the location of its body.
    pub(crate) fn peek(&self, inbox: &Inbox, max: usize) -> Vec<(Time, Peeked, Option<Location>)> {
        let fresh = self.fresh(inbox).take(max);
        let fresh = fresh.map(|it| (it.sent_at, Peeked::fresh(it.clone(), self.queue_id), None));
        let slotted = self.table.iter().take(max).map(|sort_key| {
            let slot = &self.table.slots[sort_key.key];
            (sort_key.time, slot.peek(self.queue_id), slot.location())
        });
        fresh.chain(slotted).collect()
    }
}
