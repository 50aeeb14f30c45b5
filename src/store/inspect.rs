//! Looking at a shard without changing it.

use super::inbox::Inbox;
use super::state::Store;
use super::tenants::Tenants;
use crate::clock::Time;
use crate::delivery::{MessageState, Peeked, View};
use crate::stats::Stats;

impl Store {
    /// Adds this shard's share to a queue's `stats`.
    pub(crate) fn tally(&self, inbox: &Inbox, stats: &mut Stats) {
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
        let fresh = self.ring.front().or(inbox.ring.front()).map(|entry| entry.sent_at);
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
