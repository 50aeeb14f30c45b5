//! Fair queuing on a standard queue: messages of a tenant that floods the queue are delivered after
//! those of other tenants.
//!
//! Two rules do this. As in SQS, a tenant with many messages in flight is *noisy*, and waits behind
//! all others. That never happens with few consumers, so on a native queue a tenant that has had
//! many deliveries from one backlog also *takes turns*: each delivery moves it behind every message
//! sent so far.
//!
//! Each tenant has its own indexes of its messages, and tenants are indexed by their first message.
//! Marking a tenant as noisy therefore moves one entry, however long its backlog is.

use super::persist::READ_AHEAD_SLOTS;
use super::slot::Slot;
use super::stats::Counts;
use super::time_index::{ByAge, ByVisibleAt};
use crate::clock::Time;
use crate::config::GroupLimit;
use crate::message::{MessageState, SeqNo};
use crate::util::collections::{Digest, Index, Key, Slab};
use compact_str::CompactString;
use std::collections::BTreeSet;
use std::time::Duration;

/// A tenant becomes noisy when it has this many messages in flight, if they are also more than a
/// tenth of all messages in flight.
const NOISY_IN_FLIGHT: usize = 30;

/// A noisy tenant that has had nothing in flight for this long is quiet again.
const NOISY_COOLDOWN: Duration = Duration::from_secs(5 * 60);

/// A tenant starts to take turns after this many deliveries from one backlog.
const DELIVERIES_BEFORE_TURNS: usize = 30;

#[derive(Default)]
pub(super) struct Tenants {
    tenants: Slab<Tenant>,
    by_name: Index<Key>,
    by_priority: BTreeSet<(Priority, Key)>,
    /// Tenants ordered by whether they are noisy, and then by their oldest message.
    by_age: BTreeSet<((bool, Time), Key)>,
    /// Noisy tenants with nothing in flight, ordered by when their cooldown ends.
    cooldowns: BTreeSet<(Time, Key)>,
    now: Time,
    visible: usize,
    noisy_tenants: usize,
    /// The number of messages that noisy tenants have in each state.
    noisy: [usize; 3],
    /// The number of tenants that take turns.
    taking_turns: usize,
    last_turn: Turn,
}

/// A tenant's place in the delivery order while it takes turns.
#[derive(Clone, Copy, Default)]
struct Turn {
    /// The shard's newest message at the tenant's last delivery.
    after: SeqNo,
    /// Orders the tenants that are behind the same message. It starts at 1.
    number: u64,
}

/// A tenant's delivery priority. Quiet tenants come first, in the order of their messages or
/// turns. Noisy
/// tenants follow, starting with the one that has the fewest messages in flight.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Priority {
    noisy_in_flight: Option<usize>,
    seq_no: SeqNo,
    turn: u64,
    pub(super) slot: Key,
}

impl Priority {
    /// Returns whether this tenant is served before the message `other`, which has no tenant.
    pub(super) fn precedes(self, other: SeqNo) -> bool {
        self.noisy_in_flight.is_none() && self.seq_no < other
    }
}

#[derive(Default)]
struct Tenant {
    name: CompactString,
    digest: Digest,
    messages: usize,
    /// The number of the tenant's messages in each state. Unindexed slots are not counted.
    counts: [usize; 3],
    ready: ByVisibleAt,
    by_age: ByAge,
    noisy: bool,
    /// The number of deliveries since the tenant last had no backlog.
    deliveries: usize,
    turn: Option<Turn>,
    index_keys: IndexKeys,
}

/// The keys under which a tenant is currently stored in the indexes of [`Tenants`].
#[derive(Clone, Copy, Default)]
struct IndexKeys {
    priority: Option<Priority>,
    age: Option<(bool, Time)>,
    quiet_at: Option<Time>,
    noisy_counts: Option<[usize; 3]>,
}

impl Tenants {
    /// Adds an unindexed slot to the tenant identified by its message's group.
    pub(super) fn add(&mut self, slot: &mut Slot) {
        let name = slot.stored.metadata.group().unwrap_or_default();
        let digest = self.by_name.digest(name);
        let known = self.by_name.find(digest, |key| *self.tenants[key].name == *name);
        let key = known.unwrap_or_else(|| {
            let (key, tenant) = self.tenants.allocate();
            (tenant.name, tenant.digest) = (name.into(), digest);
            self.by_name.insert(digest, key);
            key
        });
        self.tenants[key].messages += 1;
        slot.tenant = Some(key);
    }

    /// Removes a slot from its tenant's count and index for its current state. The tenant keeps
    /// its priority until the slot is indexed again or removed, or until [`reindex`](Self::reindex).
    pub(super) fn unindex(&mut self, slots: &mut Slab<Slot>, slot: Key, key: Key) {
        let (tenant, state) = (&mut self.tenants[key], slots[slot].state);
        tenant.counts[state as usize] -= 1;
        if state == MessageState::Visible {
            tenant.ready.remove(slots, slot);
            self.visible -= 1;
        }
    }

    /// Indexes a slot under its new state. `in_flight` is the count for the whole shard.
    pub(super) fn index(&mut self, slots: &mut Slab<Slot>, slot: Key, key: Key, in_flight: usize) {
        let (tenant, state) = (&mut self.tenants[key], slots[slot].state);
        tenant.counts[state as usize] += 1;
        if state == MessageState::Visible {
            tenant.ready.insert(slots, slot);
            self.visible += 1;
        }
        let counts = slots[slot].counts_towards_age();
        tenant.by_age.set_indexed(slots, slot, counts);
        tenant.update_noisy(in_flight);
        self.taking_turns -= usize::from(tenant.end_turns_if_drained());
        self.reindex(slots, key);
    }

    /// Removes an unindexed slot from its tenant, and frees the tenant if it has no other messages.
    pub(super) fn remove(&mut self, slots: &mut Slab<Slot>, slot: Key, key: Key, in_flight: usize) {
        let tenant = &mut self.tenants[key];
        tenant.by_age.remove(slots, slot);
        tenant.messages -= 1;
        tenant.update_noisy(in_flight);
        self.taking_turns -= usize::from(tenant.end_turns_if_drained());
        self.reindex(slots, key);
        if self.tenants[key].messages == 0 {
            self.by_name.remove(self.tenants[key].digest, key);
            self.tenants[key] = Tenant::default();
            self.tenants.free(key);
        }
    }

    pub(super) fn advance(&mut self, slots: &Slab<Slot>, now: Time) {
        self.now = now;
        while let Some(&(_, key)) = self.cooldowns.first().filter(|(quiet_at, _)| *quiet_at <= now)
        {
            self.tenants[key].noisy = false;
            self.reindex(slots, key);
        }
    }

    /// Returns the priority of the tenant to serve next, among those that `limit` has room for.
    pub(super) fn next_priority(&self, limit: Option<&dyn GroupLimit>) -> Option<Priority> {
        let next = match limit {
            Some(limit) => self.by_priority.iter().find(|(_, key)| limit.has_room(self.name(*key))),
            None => self.by_priority.first(),
        };
        next.map(|&(priority, _)| priority)
    }

    pub(super) fn name(&self, key: Key) -> &str {
        &self.tenants[key].name
    }

    /// Sets the shard's newest message, for the deliveries that follow.
    pub(super) fn set_last_sent(&mut self, seq_no: SeqNo) {
        self.last_turn.after = seq_no;
    }

    /// Counts a delivery towards taking turns. Call it before the message is unindexed.
    pub(super) fn count_delivery(&mut self, key: Key) {
        let tenant = &mut self.tenants[key];
        tenant.deliveries = tenant.deliveries.saturating_add(1);
        // Further floods take turns at once, so that their head starts do not add up.
        let waiting = tenant.counts[MessageState::Visible as usize];
        let joins_others = self.taking_turns > 0 && waiting > DELIVERIES_BEFORE_TURNS;
        if tenant.turn.is_some() || tenant.deliveries >= DELIVERIES_BEFORE_TURNS || joins_others {
            self.last_turn.number += 1;
            self.taking_turns += usize::from(tenant.turn.replace(self.last_turn).is_none());
        }
    }

    /// The first few visible messages of each tenant, starting with the tenant that is served next.
    pub(super) fn ready_keys<'a>(&'a self, slots: &'a Slab<Slot>) -> impl Iterator<Item = Key> {
        let each = (READ_AHEAD_SLOTS / self.by_priority.len().max(1)).max(1);
        let tenants = self.by_priority.iter().map(|&(_, key)| &self.tenants[key]);
        tenants.flat_map(move |tenant| tenant.ready.iter(slots).take(each).map(|first| first.key))
    }

    pub(super) fn visible(&self) -> usize {
        self.visible
    }

    /// When the oldest message of the noisy, or of the quiet, tenants became visible.
    pub(super) fn oldest(&self, noisy: bool) -> Option<Time> {
        let &((is_noisy, time), _) = self.by_age.range(((noisy, Time::ZERO), Key::MIN)..).next()?;
        (is_noisy == noisy).then_some(time)
    }

    /// How many tenants are noisy, and the counts of their messages.
    pub(super) fn noisy(&self) -> (usize, Counts) {
        let [visible, in_flight, delayed] = self.noisy;
        (self.noisy_tenants, Counts { visible, in_flight, delayed, oldest_age: None })
    }

    /// Updates the indexes after a tenant has changed.
    pub(super) fn reindex(&mut self, slots: &Slab<Slot>, key: Key) {
        let tenant = &mut self.tenants[key];
        let (old, noisy, in_flight) = (tenant.index_keys, tenant.noisy, tenant.in_flight());
        let turn = tenant.turn.unwrap_or_default();
        let new = IndexKeys {
            priority: tenant.ready.earliest(slots).map(|first| Priority {
                noisy_in_flight: noisy.then_some(in_flight),
                seq_no: first.seq_no.max(turn.after),
                turn: turn.number,
                slot: first.key,
            }),
            age: tenant.by_age.earliest(slots).map(|oldest| (noisy, oldest.time)),
            quiet_at: (noisy && in_flight == 0)
                .then(|| old.quiet_at.unwrap_or(self.now.plus(NOISY_COOLDOWN))),
            noisy_counts: noisy.then_some(tenant.counts),
        };
        tenant.index_keys = new;
        move_entry(&mut self.by_priority, key, old.priority, new.priority);
        move_entry(&mut self.by_age, key, old.age, new.age);
        move_entry(&mut self.cooldowns, key, old.quiet_at, new.quiet_at);
        self.noisy_tenants += usize::from(noisy);
        self.noisy_tenants -= usize::from(old.noisy_counts.is_some());
        for (state, total) in self.noisy.iter_mut().enumerate() {
            *total += new.noisy_counts.map_or(0, |counts| counts[state]);
            *total -= old.noisy_counts.map_or(0, |counts| counts[state]);
        }
    }
}

impl Tenant {
    fn in_flight(&self) -> usize {
        self.counts[MessageState::InFlight as usize]
    }

    /// Forgets the tenant's deliveries if it has no backlog. Returns whether it was taking turns.
    fn end_turns_if_drained(&mut self) -> bool {
        if self.messages > self.in_flight() {
            return false;
        }
        self.deliveries = 0;
        self.turn.take().is_some()
    }

    /// Updates whether the tenant is noisy. A noisy tenant stays noisy until its backlog is
    /// drained.
    fn update_noisy(&mut self, all_in_flight: usize) {
        let in_flight = self.in_flight();
        let is_over_threshold = in_flight >= NOISY_IN_FLIGHT && in_flight * 10 > all_in_flight;
        self.noisy = is_over_threshold || (self.noisy && self.messages > in_flight);
    }
}

fn move_entry<T: Ord>(index: &mut BTreeSet<(T, Key)>, key: Key, old: Option<T>, new: Option<T>) {
    if old != new {
        if let Some(old) = old {
            index.remove(&(old, key));
        }
        index.extend(new.map(|new| (new, key)));
    }
}
