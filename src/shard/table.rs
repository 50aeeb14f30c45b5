//! The slot table: a shard's slots, and the indexes that are kept consistent with their states.

use super::groups::Groups;
use super::id_index::{IdIndex, STEP};
use super::slot::{PackedPosition, Slot, SortBy};
use super::tenants::Tenants;
use super::time_index::{ByAge, ByRetention, ByVisibleAt, SortKey, earlier};
use super::unique_keys::UniqueKeys;
use super::waiting::WaitingMessages;
use crate::clock::Time;
use crate::config::Kind;
use crate::message::{Message, MessageState, SeqNo, StoredMessage};
use crate::util::collections::{Key, Ring, Slab, merge_sorted};
use std::mem;

/// A FIFO queue gives this many messages a slot at once, which is faster than making them wait.
const SHORT_QUEUE: usize = 16;

/// How many entries of the ring of waiting messages are compacted for each message that leaves.
const COMPACTION_STEPS: usize = 4;

/// A slot changes state in two steps. [`unindex`](SlotTable::unindex) removes it from the index of
/// its old state, and [`set_visible`](SlotTable::set_visible) or
/// [`set_in_flight`](SlotTable::set_in_flight) adds it to the index of the new one. Between the two
/// steps the slot is *unindexed*, and only then may its receive count change.
pub(crate) struct SlotTable {
    pub(crate) slots: Slab<Slot>,
    /// The visible messages that can be received now. On a FIFO queue these are the heads of the
    /// unlocked groups: a group is locked simply by its head being absent from this index.
    ready: ByVisibleAt,
    /// Messages that went into flight directly from the ring, with ascending deadlines, and have
    /// not been modified since. In a healthy standard queue that is nearly every message in flight.
    /// This list is sorted by deadline, retention and age at once, so they need no other index.
    fast_in_flight: ByVisibleAt,
    last_fast_deadline: Time,
    /// All other messages in flight.
    in_flight: ByVisibleAt,
    delayed: ByVisibleAt,
    by_retention: ByRetention,
    by_age: ByAge,
    /// Whether `by_age` is in use. Until a FIFO queue delays a message, each message's age and
    /// retention start at the same time, so `by_retention` serves for both.
    indexes_age: bool,
    /// The messages that [keep failing](Slot::keeps_failing), of any tenant. They are in no other
    /// age index, and are removed from this one whenever they are unindexed.
    failing: ByAge,
    /// The message groups. `None` on a standard queue.
    groups: Option<Box<Groups>>,
    /// The tenants of a standard queue, created when a message first has a group. Messages with a
    /// group are indexed there instead of in `ready` and `by_age`.
    pub(super) tenants: Option<Box<Tenants>>,
    /// The slots by message id, created by the first lookup.
    pub(super) ids: Option<Box<IdIndex>>,
    /// Created when a message first has a unique key.
    unique_keys: Option<Box<UniqueKeys>>,
    max_receives: Option<u32>,
    /// The number of visible messages that have reached `max_receives`.
    over_max_receives: usize,
}

impl SlotTable {
    pub(super) fn new(kind: Kind, max_receives: Option<u32>) -> Self {
        Self {
            slots: Slab::default(),
            ready: ByVisibleAt::default(),
            fast_in_flight: ByVisibleAt::default(),
            last_fast_deadline: Time::ZERO,
            in_flight: ByVisibleAt::default(),
            delayed: ByVisibleAt::default(),
            by_retention: ByRetention::default(),
            by_age: ByAge::default(),
            indexes_age: kind == Kind::Standard,
            failing: ByAge::default(),
            groups: (kind == Kind::Fifo).then(Box::default),
            tenants: None,
            ids: None,
            unique_keys: None,
            max_receives,
            over_max_receives: 0,
        }
    }

    /// Returns the FIFO group of a message that is about to be [inserted](Self::insert) or made to
    /// [wait](Self::wait_in_group), or `None` on a standard queue.
    #[inline(always)]
    pub(super) fn group_for(&mut self, stored: &StoredMessage) -> Option<Key> {
        Some(self.groups.as_mut()?.find_or_add(&self.slots, stored.metadata.group()))
    }

    /// Adds an unindexed slot at the end of its `group`, and calls `fill` to store its message.
    #[inline(always)]
    pub(super) fn insert(&mut self, group: Option<Key>, fill: impl FnOnce(&mut Slot)) -> Key {
        while group.and_then(|group| self.admit_next(group)).is_some() {}
        let (key, slot) = self.slots.allocate();
        fill(slot);
        self.index_new(key, group);
        key
    }

    /// Adds a new slot to the indexes that do not depend on its state.
    #[inline(always)]
    fn index_new(&mut self, key: Key, group: Option<Key>) {
        if let Some(ids) = &mut self.ids {
            ids.insert(key, &self.slots[key]);
        }
        self.by_retention.insert(&mut self.slots, key);
        if let (Some(groups), Some(group)) = (&mut self.groups, group) {
            groups.link(&mut self.slots, group, key);
        } else if self.slots[key].stored.metadata.group().is_some() {
            self.tenants.get_or_insert_default().add(&mut self.slots[key]);
        }
    }

    /// Stores a visible message without a slot, behind the other messages of its group. Returns
    /// `false`, having done nothing, if the group has none or the queue is short.
    #[inline(always)]
    pub(super) fn wait_in_group(
        &mut self,
        group: Key,
        message: &mut Message,
        sent_at: Time,
        seq_no: SeqNo,
    ) -> bool {
        let Some(groups) = &mut self.groups else { return false };
        let is_short = self.slots.len() < SHORT_QUEUE && !groups.has_waiting(group);
        let Some(tail) = groups.tail(group).filter(|_| !is_short) else { return false };
        let earlier = &self.slots[tail].stored.metadata;
        groups.push_waiting(group, message.take_stored_sharing(earlier, sent_at, seq_no));
        true
    }

    /// Moves a group's first waiting message, if it has any, to a visible slot.
    #[inline(always)]
    fn admit_next(&mut self, group: Key) -> Option<Key> {
        if self.groups.as_ref()?.has_waiting(group) { self.admit(group) } else { None }
    }

    #[inline(never)]
    fn admit(&mut self, group: Key) -> Option<Key> {
        let key = self.groups.as_mut()?.pop_waiting(&mut self.slots, group)?;
        self.index_new(key, Some(group));
        self.set_visible(key, self.slots[key].stored.sent_at);
        Some(key)
    }

    /// Moves every waiting message to a slot.
    pub(super) fn admit_all(&mut self) {
        while self.compact_waiting(|_| true) {}
    }

    /// Moves up to `count` of the oldest waiting messages to slots. Returns `false` if the ring of
    /// waiting messages was empty.
    pub(crate) fn admit_oldest(&mut self, count: usize) -> bool {
        // It takes one step to move a message, and another to drop its entry.
        (0..2 * count).take_while(|_| self.compact_waiting(|_| true)).count() > 0
    }

    /// Removes the first entry from the ring of waiting messages if it is vacant, or else moves its
    /// message to a slot if `should_admit` agrees. Returns whether it did either.
    #[inline]
    fn compact_waiting(&mut self, should_admit: impl Fn(&WaitingMessages) -> bool) -> bool {
        let Some(Groups { waiting, .. }) = self.groups.as_deref_mut() else { return false };
        waiting.trim() || {
            let group = waiting.first_group().filter(|_| should_admit(waiting));
            group.and_then(|group| self.admit(group)).is_some()
        }
    }

    /// Does a bounded amount of compaction after a message has left a FIFO queue, so that a locked
    /// group cannot make the ring grow without limit. An empty queue finishes it.
    #[inline]
    fn compact_after_removal(&mut self) {
        let mut steps = 0;
        while (steps < COMPACTION_STEPS || self.slots.len() == 0)
            && self.compact_waiting(WaitingMessages::is_sparse)
        {
            steps += 1;
        }
    }

    pub(super) fn remove_waiting(&mut self, seq_no: SeqNo) -> Option<StoredMessage> {
        let removed = self.groups.as_mut()?.remove_waiting(seq_no)?;
        self.compact_after_removal();
        Some(removed)
    }

    /// The messages of a FIFO queue that have no slot yet.
    #[inline]
    pub(super) fn waiting(&self) -> Option<&WaitingMessages> {
        self.groups.as_ref().map(|groups| &groups.waiting)
    }

    /// Returns whether a message hidden until `until` can use the [fast path](Self::receive_fast).
    #[inline(always)]
    pub(super) fn can_receive_fast(&self, until: Time) -> bool {
        self.fast_in_flight.len() == 0 || self.last_fast_deadline <= until
    }

    /// The receive fast path: moves the message at the front of the ring directly into flight.
    #[inline(always)]
    pub(super) fn receive_fast(
        &mut self,
        ring: &mut Ring<StoredMessage>,
        until: Time,
    ) -> Option<(Key, &mut Slot)> {
        let stored = ring.pop_front()?;
        let prev = self.fast_in_flight.last();
        let (key, slot) = self.slots.allocate();
        slot.fill(stored);
        slot.state = MessageState::InFlight;
        slot.fast_in_flight = true;
        slot.times[SortBy::VisibleAt as usize] = until;
        slot.positions[SortBy::VisibleAt as usize] = PackedPosition::list(prev, None);
        self.fast_in_flight.append(&mut self.slots, key);
        self.last_fast_deadline = until;
        Some((key, &mut self.slots[key]))
    }

    /// The delete fast path: removes a slot if it was received by
    /// [`receive_fast`](Self::receive_fast) and has this sequence number.
    #[inline(always)]
    pub(super) fn delete_fast(
        &mut self,
        key: Key,
        seq_no: SeqNo,
        removed: &mut Option<StoredMessage>,
    ) -> bool {
        let found = self
            .slots
            .get_mut(key)
            .filter(|slot| slot.fast_in_flight && slot.stored.seq_no == seq_no);
        let Some(slot) = found else { return false };
        slot.fast_in_flight = false;
        slot.clear(removed);
        let position = mem::take(&mut slot.positions[SortBy::VisibleAt as usize]);
        self.fast_in_flight.unlink(&mut self.slots, position);
        self.slots.free(key);
        true
    }

    /// Removes an unindexed slot, and [clears](Slot::clear) it into `removed`.
    #[inline(always)]
    pub(super) fn remove(&mut self, key: Key, removed: &mut Option<StoredMessage>) {
        // A group with waiting messages must keep a slot.
        self.admit_after(key);
        let in_flight = self.in_flight();
        if let Some(tenants) = &mut self.tenants
            && let Some(tenant) = self.slots[key].tenant.take()
        {
            tenants.remove(&mut self.slots, key, tenant, in_flight);
        }
        let slot = &mut self.slots[key];
        if let Some(ids) = &mut self.ids {
            ids.remove(key, slot);
        }
        if let Some(unique_keys) = &mut self.unique_keys {
            unique_keys.remove(key, slot);
        }
        let retention = mem::take(&mut slot.positions[SortBy::Retention as usize]);
        let age = mem::take(&mut slot.positions[SortBy::Age as usize]);
        slot.clear(removed);
        self.by_retention.unlink(&mut self.slots, retention);
        self.by_age.unlink(&mut self.slots, age);
        if let Some(groups) = &mut self.groups
            && let Some(head) = groups.unlink(&mut self.slots, key)
            && self.slots[head].state == MessageState::Visible
        {
            self.ready.insert(&mut self.slots, head);
        }
        self.slots.free(key);
        self.compact_after_removal();
    }

    #[inline(always)]
    pub(crate) fn unindex(&mut self, key: Key) {
        if self.slots[key].keeps_failing() {
            self.failing.remove(&mut self.slots, key);
        }
        if let Some(tenants) = &mut self.tenants
            && let Some(tenant) = self.slots[key].tenant
        {
            tenants.unindex(&mut self.slots, key, tenant);
        }
        let slot = &mut self.slots[key];
        match slot.state {
            MessageState::InFlight if slot.fast_in_flight => {
                slot.fast_in_flight = false;
                if let Some(ids) = &mut self.ids {
                    ids.insert(key, slot);
                }
                self.fast_in_flight.remove(&mut self.slots, key);
                self.by_retention.insert(&mut self.slots, key);
            }
            MessageState::InFlight => {
                self.in_flight.remove(&mut self.slots, key);
                self.count_in_flight(key, -1);
            }
            MessageState::Delayed => self.delayed.remove(&mut self.slots, key),
            MessageState::Visible => {
                self.over_max_receives -= usize::from(self.is_over_max_receives(key));
                self.ready.remove(&mut self.slots, key);
            }
        }
    }

    /// Indexes a new slot by its message's unique key, if it has one.
    pub(super) fn hold_unique_key(&mut self, key: Key) {
        if let Some(unique_key) = self.slots[key].held_key() {
            self.unique_keys.get_or_insert_default().insert(unique_key, key);
        }
    }

    /// The sequence number of the message that holds a unique key.
    pub(super) fn key_holder(&self, unique_key: &str) -> Option<SeqNo> {
        Some(self.slots[self.unique_keys.as_ref()?.holder(&self.slots, unique_key)?].stored.seq_no)
    }

    pub(super) fn set_retention_start(&mut self, key: Key, time: Time) {
        self.by_retention.remove(&mut self.slots, key);
        self.slots[key].times[SortBy::Retention as usize] = time;
        self.by_retention.insert(&mut self.slots, key);
    }

    pub(super) fn delayed_keys(&self) -> impl Iterator<Item = Key> {
        self.delayed.iter(&self.slots).map(|sort_key| sort_key.key)
    }

    /// Adds a few more slots to `ids`, and returns whether it now has all of them.
    pub(super) fn index_ids(&mut self) -> bool {
        let is_built = self.ids.get_or_insert_default().build_step(&self.slots);
        for _ in 0..STEP {
            let Some(SortKey { key, time, .. }) = self.fast_in_flight.earliest(&self.slots) else {
                return is_built;
            };
            self.unindex(key);
            self.set_in_flight(key, time);
        }
        false
    }

    /// [Unindexes](Self::unindex) a slot that will stay so while other messages are received.
    pub(crate) fn set_aside(&mut self, key: Key) {
        self.unindex(key);
        if let Some((tenants, tenant)) = self.tenants.as_mut().zip(self.slots[key].tenant) {
            tenants.reindex(&self.slots, tenant);
        }
    }

    /// Makes an unindexed slot visible. FIFO groups are ordered by how long their heads have been
    /// available. A standard queue's messages keep the order in which they were enqueued.
    pub(crate) fn set_visible(&mut self, key: Key, available_since: Time) {
        let slot = &mut self.slots[key];
        slot.restore_body();
        slot.state = MessageState::Visible;
        slot.times[SortBy::VisibleAt as usize] =
            if slot.group.is_some() { available_since } else { Time::ZERO };
        if slot.prev_in_group.is_none() && slot.tenant.is_none() {
            self.ready.insert(&mut self.slots, key);
        }
        self.over_max_receives += usize::from(self.is_over_max_receives(key));
        self.finish_transition(key);
    }

    /// Puts an unindexed slot in flight.
    #[inline(always)]
    pub(super) fn set_in_flight(&mut self, key: Key, until: Time) {
        let slot = &mut self.slots[key];
        slot.state = MessageState::InFlight;
        slot.times[SortBy::VisibleAt as usize] = until;
        self.in_flight.insert(&mut self.slots, key);
        self.count_in_flight(key, 1);
        self.finish_transition(key);
    }

    /// Sets when an unindexed slot first becomes visible, which may be `now` or earlier.
    pub(super) fn set_delay_end(&mut self, key: Key, time: Time, now: Time) {
        if self.groups.is_some() {
            // A FIFO queue's delay can change after the message has been visible.
            self.by_age.remove(&mut self.slots, key);
        }
        let slot = &mut self.slots[key];
        slot.times[SortBy::Age as usize] = time;
        if time <= now {
            let arrival = slot.time(SortBy::Retention);
            return self.set_visible(key, arrival);
        }
        slot.state = MessageState::Delayed;
        slot.times[SortBy::VisibleAt as usize] = time;
        self.delayed.insert(&mut self.slots, key);
        self.finish_transition(key);
    }

    /// Completes a state transition by updating the remaining indexes.
    #[inline(always)]
    fn finish_transition(&mut self, key: Key) {
        let (slot, in_flight) = (&self.slots[key], self.in_flight());
        match (&mut self.tenants, slot.tenant) {
            (Some(tenants), Some(tenant)) => tenants.index(&mut self.slots, key, tenant, in_flight),
            _ if !self.indexes_age => {
                let is_delayed = slot.state == MessageState::Delayed;
                if is_delayed || slot.time(SortBy::Age) != slot.time(SortBy::Retention) {
                    self.start_indexing_age();
                }
            }
            _ => {
                let counts = slot.counts_towards_age();
                self.by_age.set_indexed(&mut self.slots, key, counts);
            }
        }
        if self.slots[key].keeps_failing() {
            self.failing.insert(&mut self.slots, key);
        }
    }

    #[cold]
    fn start_indexing_age(&mut self) {
        self.indexes_age = true;
        for SortKey { key, .. } in Vec::from_iter(self.iter()) {
            let counts = self.slots[key].counts_towards_age();
            self.by_age.set_indexed(&mut self.slots, key, counts);
        }
    }

    #[inline(always)]
    fn count_in_flight(&mut self, key: Key, change: i32) {
        if let (Some(groups), Some(group)) = (&mut self.groups, self.slots[key].group) {
            groups.count_in_flight(group, change);
        }
    }

    /// Sets the time that the tenant index uses for the changes that follow.
    #[inline(always)]
    pub(super) fn set_time(&mut self, now: Time) {
        if let Some(tenants) = &mut self.tenants {
            tenants.advance(&self.slots, now);
        }
    }

    /// Makes visible every message whose delay or visibility timeout has ended.
    pub(super) fn promote_due(&mut self, now: Time) {
        while let Some(SortKey { key, time, .. }) = self.next_timeout()
            && time <= now
        {
            self.set_time(time);
            self.unindex(key);
            self.set_visible(key, time);
        }
        while let Some(SortKey { key, time, .. }) = self.delayed.earliest(&self.slots)
            && time <= now
        {
            self.unindex(key);
            self.set_delay_end(key, time, now);
        }
    }

    /// Returns when the next hidden message becomes visible.
    pub(super) fn next_promotion(&self) -> Time {
        earlier(self.next_timeout(), self.delayed.earliest(&self.slots))
            .map_or(Time::NEVER, |r| r.time)
    }

    fn next_timeout(&self) -> Option<SortKey> {
        earlier(self.fast_in_flight.earliest(&self.slots), self.in_flight.earliest(&self.slots))
    }

    #[inline]
    pub(super) fn next_ready(&self) -> Option<SortKey> {
        self.ready.earliest(&self.slots)
    }

    /// The slots that can be received now, roughly in the order in which they will be.
    pub(super) fn ready_keys(&self) -> impl Iterator<Item = Key> {
        let of_tenants = self.tenants.iter().flat_map(|tenants| tenants.ready_keys(&self.slots));
        self.ready.iter(&self.slots).map(|sort_key| sort_key.key).chain(of_tenants)
    }

    /// Makes sure that the message after this one in its FIFO group, if there is any, has a slot.
    #[inline(always)]
    pub(super) fn admit_after(&mut self, key: Key) {
        if let Slot { group: Some(group), next_in_group: None, .. } = self.slots[key] {
            self.admit_next(group);
        }
    }

    /// The next slot of a slot's FIFO group, if that is visible.
    #[inline]
    pub(super) fn next_visible_in_group(&self, key: Key) -> Option<Key> {
        self.slots[key]
            .next_in_group
            .filter(|&next| self.slots[next].state == MessageState::Visible)
    }

    /// The slot whose retention started first.
    pub(super) fn next_to_expire(&self) -> Option<SortKey> {
        earlier(self.by_retention.earliest(&self.slots), self.first_fast_in_flight())
    }

    /// Returns when the oldest message became visible, among those that have no tenant and count
    /// towards the oldest age.
    pub(super) fn oldest(&self) -> Option<Time> {
        let oldest = match self.indexes_age {
            true => earlier(self.by_age.earliest(&self.slots), self.first_fast_in_flight()),
            false => self.next_to_expire(),
        };
        oldest.map(|sort_key| sort_key.time)
    }

    /// When the oldest message that keeps failing became visible.
    pub(super) fn oldest_failing(&self) -> Option<Time> {
        self.failing.earliest(&self.slots).map(|sort_key| sort_key.time)
    }

    /// Iterates over all slots, in order of retention start.
    pub(super) fn iter(&self) -> impl Iterator<Item = SortKey> {
        let fast_in_flight = self.fast_in_flight.iter(&self.slots).map(|it| self.by_send(it));
        merge_sorted(fast_in_flight, self.by_retention.iter(&self.slots))
    }

    fn first_fast_in_flight(&self) -> Option<SortKey> {
        self.fast_in_flight.earliest(&self.slots).map(|sort_key| self.by_send(sort_key))
    }

    fn by_send(&self, sort_key: SortKey) -> SortKey {
        SortKey { time: self.slots[sort_key.key].stored.sent_at, ..sort_key }
    }

    #[inline]
    pub(super) fn is_over_max_receives(&self, key: Key) -> bool {
        self.max_receives.is_some_and(|max| self.slots[key].receives_here() >= max)
    }

    #[inline]
    pub(super) fn any_over_max_receives(&self) -> bool {
        self.over_max_receives > 0
    }

    pub(super) fn set_max_receives(&mut self, max_receives: Option<u32>) {
        if mem::replace(&mut self.max_receives, max_receives) != max_receives {
            let is_visible =
                |sort_key: &SortKey| self.slots[sort_key.key].state == MessageState::Visible;
            self.over_max_receives =
                self.iter().filter(is_visible).filter(|r| self.is_over_max_receives(r.key)).count();
        }
    }

    #[inline]
    pub(super) fn ready(&self) -> usize {
        self.ready.len() + self.tenants.as_ref().map_or(0, |tenants| tenants.visible())
    }

    pub(super) fn in_flight(&self) -> usize {
        self.fast_in_flight.len() + self.in_flight.len()
    }

    pub(super) fn groups_in_flight(&self) -> usize {
        self.groups.as_ref().map_or(0, |groups| groups.busy)
    }

    pub(super) fn delayed(&self) -> usize {
        self.delayed.len()
    }
}
