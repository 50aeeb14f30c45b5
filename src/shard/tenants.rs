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
use crate::util::collections::{Digest, Heap, Index, Key, Slab};
use compact_str::CompactString;
use std::mem;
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
    /// The tenants that have a visible message.
    by_priority: TenantIndex<Priority, 0>,
    /// The quiet and the noisy tenants, each ordered by their oldest message.
    quiet_by_age: TenantIndex<Time, 1>,
    noisy_by_age: TenantIndex<Time, 2>,
    /// Noisy tenants with nothing in flight, ordered by when their cooldown ends.
    cooldowns: TenantIndex<Time, 3>,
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
/// turns. Noisy tenants follow, starting with the one that has the fewest messages in flight.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Priority {
    /// Zero for a quiet tenant, and for a noisy one its messages in flight plus one.
    noise: u32,
    seq_no: SeqNo,
    turn: u64,
    pub(super) slot: Key,
}

impl Priority {
    /// Returns whether this tenant is served before the message `other`, which has no tenant.
    pub(super) fn precedes(self, other: SeqNo) -> bool {
        self.noise == 0 && self.seq_no < other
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
    /// The tenant's position in each [`TenantIndex`].
    positions: [Option<u32>; 4],
    /// Its share of [`Tenants::noisy`], if it is counted there.
    noisy_counts: Option<[usize; 3]>,
}

/// Some of the tenants, ordered by a value. `POSITION` selects one of [`Tenant::positions`].
struct TenantIndex<T, const POSITION: usize>(Heap<(T, Key)>);

impl<T, const POSITION: usize> Default for TenantIndex<T, POSITION> {
    fn default() -> Self {
        Self(Heap::default())
    }
}

impl<T: Copy + Ord, const POSITION: usize> TenantIndex<T, POSITION> {
    fn get(&self, tenant: &Tenant) -> Option<T> {
        tenant.positions[POSITION].map(|position| self.0.get(position).0)
    }

    /// Adds or moves a tenant or, if `value` is `None`, removes it.
    #[inline(always)]
    fn set(&mut self, tenants: &mut Slab<Tenant>, key: Key, value: Option<T>) {
        let position = &mut tenants[key].positions[POSITION];
        let position = if value.is_some() { *position } else { position.take() };
        let moved = |(_, key): (T, Key), at| tenants[key].positions[POSITION] = Some(at);
        match (position, value) {
            (None, Some(value)) => self.0.push((value, key), moved),
            (Some(at), Some(value)) if self.0.get(at).0 != value => {
                self.0.replace(at, (value, key), moved)
            }
            (Some(at), None) => self.0.remove(at, moved),
            _ => {}
        }
    }
}

impl Tenants {
    /// Adds an unindexed slot to the tenant identified by its message's group.
    pub(super) fn add(&mut self, slot: &mut Slot) {
        let name = slot.stored.metadata.group().unwrap_or_default();
        let digest = self.by_name.digest_text(name);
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
        let tenant = &mut self.tenants[key];
        if tenant.messages == 0 {
            // Its counts, indexes and turn are empty by now, as the next tenant in this cell needs.
            tenant.ready.shrink_if_empty();
            tenant.by_age.shrink_if_empty();
            self.by_name.remove(tenant.digest, key);
            self.tenants.free(key);
        }
    }

    #[inline]
    pub(super) fn advance(&mut self, slots: &Slab<Slot>, now: Time) {
        self.now = now;
        while let Some((_, key)) = self.cooldowns.0.first().filter(|&(quiet_at, _)| quiet_at <= now)
        {
            self.tenants[key].noisy = false;
            self.reindex(slots, key);
        }
    }

    /// Returns the priority of the tenant to serve next, among those that `limit` has room for.
    #[inline]
    pub(super) fn next_priority(&self, limit: Option<&dyn GroupLimit>) -> Option<Priority> {
        let next = match limit {
            Some(limit) => {
                self.by_priority.0.iter().find(|&(_, key)| limit.has_room(self.name(key)))
            }
            None => self.by_priority.0.first(),
        };
        next.map(|(priority, _)| priority)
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
        let each = (READ_AHEAD_SLOTS / self.by_priority.0.len().max(1)).max(1);
        let tenants = self.by_priority.0.iter().map(|(_, key)| &self.tenants[key]);
        tenants.flat_map(move |tenant| tenant.ready.iter(slots).take(each).map(|first| first.key))
    }

    pub(super) fn visible(&self) -> usize {
        self.visible
    }

    /// When the oldest message of the noisy, or of the quiet, tenants became visible.
    pub(super) fn oldest(&self, noisy: bool) -> Option<Time> {
        let first = if noisy { self.noisy_by_age.0.first() } else { self.quiet_by_age.0.first() };
        first.map(|(time, _)| time)
    }

    /// How many tenants are noisy, and the counts of their messages.
    pub(super) fn noisy(&self) -> (usize, Counts) {
        let [visible, in_flight, delayed] = self.noisy;
        (self.noisy_tenants, Counts { visible, in_flight, delayed, oldest_age: None })
    }

    /// Updates the indexes after a tenant has changed.
    pub(super) fn reindex(&mut self, slots: &Slab<Slot>, key: Key) {
        let tenant = &self.tenants[key];
        let (noisy, turn) = (tenant.noisy, tenant.turn.unwrap_or_default());
        let priority = tenant.ready.earliest(slots).map(|first| Priority {
            noise: if noisy { tenant.in_flight() as u32 + 1 } else { 0 },
            seq_no: first.seq_no.max(turn.after),
            turn: turn.number,
            slot: first.key,
        });
        let oldest = tenant.by_age.earliest(slots).map(|oldest| oldest.time);
        if noisy || tenant.noisy_counts.is_some() {
            self.reindex_noisy(key, oldest);
        }
        self.by_priority.set(&mut self.tenants, key, priority);
        self.quiet_by_age.set(&mut self.tenants, key, oldest.filter(|_| !noisy));
    }

    /// The part of [`reindex`](Self::reindex) for a tenant that is noisy, or was until now.
    #[inline(never)]
    fn reindex_noisy(&mut self, key: Key, oldest: Option<Time>) {
        let tenant = &mut self.tenants[key];
        let noisy = tenant.noisy;
        let new = noisy.then_some(tenant.counts);
        let old = mem::replace(&mut tenant.noisy_counts, new);
        self.noisy_tenants = self.noisy_tenants + usize::from(noisy) - usize::from(old.is_some());
        for (state, total) in self.noisy.iter_mut().enumerate() {
            *total += new.map_or(0, |counts| counts[state]);
            *total -= old.map_or(0, |counts| counts[state]);
        }
        let quiet_at = (noisy && tenant.in_flight() == 0)
            .then(|| self.cooldowns.get(tenant).unwrap_or(self.now.plus(NOISY_COOLDOWN)));
        self.cooldowns.set(&mut self.tenants, key, quiet_at);
        self.noisy_by_age.set(&mut self.tenants, key, oldest.filter(|_| noisy));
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
