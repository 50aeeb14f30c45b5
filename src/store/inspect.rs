//! Looking at a shard without changing it.

use super::inbox::Inbox;
use super::state::Store;
use crate::clock::Time;
use crate::delivery::{MessageState, Peeked, View};
use crate::stats::Stats;

impl Store {
    /// Adds this shard's share to a queue's `stats`.
    pub(crate) fn tally(&self, inbox: &Inbox, stats: &mut Stats) {
        let (in_flight, delayed) = (self.table.in_flight(), self.table.delayed());
        stats.visible += self.len() + inbox.len() - in_flight - delayed;
        stats.in_flight += in_flight;
        stats.delayed += delayed;

        let fresh = self.ring.front().or(inbox.ring.front()).map(|entry| entry.sent_at);
        let oldest = fresh.into_iter().chain(self.table.oldest()).min();
        stats.oldest_age = stats.oldest_age.max(oldest.map(|since| self.now.since(since)));

        stats.sent += self.totals.sent + inbox.sent;
        stats.received += self.totals.received;
        stats.deleted += self.totals.deleted;
        stats.deduplicated += self.totals.deduplicated;
        stats.dead_lettered += self.totals.dead_lettered;
        stats.expired += self.totals.expired;
    }

    /// A selection that includes the `max` oldest messages, each with the start of its retention.
    pub(crate) fn peek(&self, inbox: &Inbox, max: usize) -> Vec<(Time, Peeked)> {
        let fresh = self.ring.iter().chain(inbox.ring.iter()).take(max).map(|entry| {
            let view = View {
                entry: entry.clone(),
                home: self.home,
                receive_count: 0,
                first_received_at: Time::ZERO,
            };
            (entry.sent_at, Peeked { view, state: MessageState::Visible })
        });
        let slotted = self.table.iter().take(max).map(|rank| {
            let slot = &self.table.slots[rank.key];
            (rank.time, Peeked { view: slot.view(self.home), state: slot.state })
        });
        fresh.chain(slotted).collect()
    }
}
