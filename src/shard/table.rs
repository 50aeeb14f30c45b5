//! The slots, and the indexes that must agree with their states.

use super::groups::Groups;
use super::slot::{Order, Place, Slot};
use super::tenants::Tenants;
use super::time_index::{ByAge, ByRetention, ByTurn, Rank, earlier};
use crate::clock::Time;
use crate::config::Kind;
use crate::message::{Entry, MessageState, Number};
use crate::util::collections::{Key, Ring, Slab};
use std::mem;

/// A slot changes state in two steps: [`lift`](Table::lift) takes it out of its old state's
/// index, and [`show`](Table::show) or [`hide`](Table::hide) puts it in the new one's.
/// Receive counts change only in between.
pub(crate) struct Table {
    pub(crate) slots: Slab<Slot>,
    /// The visible messages that have nothing ahead of them: on a FIFO queue, the heads of
    /// the unlocked groups. A group has no lock but this.
    ready: ByTurn,
    /// Messages that went into flight straight from the ring, with rising deadlines, and have
    /// not been touched since. That is nearly all of a healthy standard queue's. They are in
    /// order of deadline, retention and age at once, so they are in no other index.
    launched: ByTurn,
    latest_launch: Time,
    /// All other messages in flight.
    in_flight: ByTurn,
    delayed: ByTurn,
    by_retention: ByRetention,
    by_age: ByAge,
    /// The messages that [keep failing](Slot::keeps_failing), of any tenant. They are in no
    /// other order of age, and leave this one whenever they are lifted.
    failing: ByAge,
    /// On a FIFO queue.
    groups: Option<Box<Groups>>,
    /// On a standard queue, once a message has had a group. Such messages are ordered there,
    /// and not in `ready` or `by_age`.
    pub(super) tenants: Option<Box<Tenants>>,
    max_receives: Option<u32>,
    /// How many visible messages have used up their receives.
    spent: usize,
}

impl Table {
    pub(super) fn new(kind: Kind, max_receives: Option<u32>) -> Self {
        Self {
            slots: Slab::default(),
            ready: ByTurn::default(),
            launched: ByTurn::default(),
            latest_launch: Time::ZERO,
            in_flight: ByTurn::default(),
            delayed: ByTurn::default(),
            by_retention: ByRetention::default(),
            by_age: ByAge::default(),
            failing: ByAge::default(),
            groups: (kind == Kind::Fifo).then(Box::default),
            tenants: None,
            max_receives,
            spent: 0,
        }
    }

    /// Adds a slot, lifted, whose message `fill` puts in place.
    #[inline(always)]
    pub(super) fn insert(&mut self, fill: impl FnOnce(&mut Slot)) -> Key {
        let (key, slot) = self.slots.claim();
        fill(slot);
        self.by_retention.insert(&mut self.slots, key);
        if let Some(groups) = &mut self.groups {
            groups.append(&mut self.slots, key);
        } else if self.slots[key].entry.extras.group().is_some() {
            self.tenants.get_or_insert_default().join(&mut self.slots[key]);
        }
        key
    }

    /// Whether a message that is hidden `until` then can be [launched](Self::launch).
    #[inline(always)]
    pub(super) fn can_launch(&self, until: Time) -> bool {
        self.launched.len() == 0 || self.latest_launch <= until
    }

    /// Moves the ring's front straight into flight.
    #[inline(always)]
    pub(super) fn launch(
        &mut self,
        ring: &mut Ring<Entry>,
        until: Time,
    ) -> Option<(Key, &mut Slot)> {
        let entry = ring.pop_front()?;
        let before = self.launched.last();
        let (key, slot) = self.slots.claim();
        slot.fill(entry);
        slot.state = MessageState::InFlight;
        slot.launched = true;
        slot.times[Order::Turn as usize] = until;
        slot.places[Order::Turn as usize] = Place::Lane { before, after: None };
        self.launched.append(&mut self.slots, key);
        self.latest_launch = until;
        Some((key, &mut self.slots[key]))
    }

    /// Removes a slot if it is [launched](Self::launch) and has this number.
    #[inline(always)]
    pub(super) fn land(&mut self, key: Key, number: Number, remains: &mut Option<Entry>) -> bool {
        let found =
            self.slots.get_mut(key).filter(|slot| slot.launched && slot.entry.number == number);
        let Some(slot) = found else { return false };
        slot.launched = false;
        slot.vacate(remains);
        let place = mem::take(&mut slot.places[Order::Turn as usize]);
        self.launched.leave(&mut self.slots, place);
        self.slots.free(key);
        true
    }

    /// Removes a lifted slot, and [vacates](Slot::vacate) it into `remains`.
    #[inline(always)]
    pub(super) fn remove(&mut self, key: Key, remains: &mut Option<Entry>) {
        let in_flight = self.in_flight();
        if let Some(tenants) = &mut self.tenants
            && let Some(tenant) = self.slots[key].tenant.take()
        {
            tenants.leave(&mut self.slots, key, tenant, in_flight);
        }
        let slot = &mut self.slots[key];
        let retention = mem::take(&mut slot.places[Order::Retention as usize]);
        let age = mem::take(&mut slot.places[Order::Age as usize]);
        slot.vacate(remains);
        self.by_retention.leave(&mut self.slots, retention);
        self.by_age.leave(&mut self.slots, age);
        if let Some(groups) = &mut self.groups
            && let Some(head) = groups.unlink(&mut self.slots, key)
            && self.slots[head].state == MessageState::Visible
        {
            self.ready.insert(&mut self.slots, head);
        }
        self.slots.free(key);
    }

    #[inline(always)]
    pub(crate) fn lift(&mut self, key: Key) {
        if self.slots[key].keeps_failing() {
            self.failing.remove(&mut self.slots, key);
        }
        if let Some(tenants) = &mut self.tenants
            && let Some(tenant) = self.slots[key].tenant
        {
            tenants.lift(&mut self.slots, key, tenant);
        }
        let slot = &mut self.slots[key];
        match slot.state {
            MessageState::InFlight if slot.launched => {
                slot.launched = false;
                self.launched.remove(&mut self.slots, key);
                self.by_retention.insert(&mut self.slots, key);
            }
            MessageState::InFlight => {
                self.in_flight.remove(&mut self.slots, key);
                self.count_flight(key, -1);
            }
            MessageState::Delayed => self.delayed.remove(&mut self.slots, key),
            MessageState::Visible => {
                self.spent -= usize::from(self.is_spent(key));
                self.ready.remove(&mut self.slots, key);
            }
        }
    }

    /// Makes a lifted slot visible. FIFO groups take turns by how long their heads have been
    /// available; a standard queue's messages keep the order in which they were enqueued.
    pub(crate) fn show(&mut self, key: Key, available_since: Time) {
        let slot = &mut self.slots[key];
        slot.reclaim();
        slot.state = MessageState::Visible;
        slot.times[Order::Turn as usize] =
            if slot.group.is_some() { available_since } else { Time::ZERO };
        if slot.ahead.is_none() && slot.tenant.is_none() {
            self.ready.insert(&mut self.slots, key);
        }
        self.spent += usize::from(self.is_spent(key));
        self.placed(key);
    }

    /// Puts a lifted slot in flight.
    #[inline(always)]
    pub(super) fn hide(&mut self, key: Key, until: Time) {
        let slot = &mut self.slots[key];
        slot.state = MessageState::InFlight;
        slot.times[Order::Turn as usize] = until;
        self.in_flight.insert(&mut self.slots, key);
        self.count_flight(key, 1);
        self.placed(key);
    }

    /// Sets when a lifted slot first becomes visible, which may be `now` or earlier.
    pub(super) fn open_at(&mut self, key: Key, time: Time, now: Time) {
        if self.groups.is_some() {
            // A FIFO queue's delay can change after the message has been visible.
            self.by_age.remove(&mut self.slots, key);
        }
        let slot = &mut self.slots[key];
        slot.times[Order::Age as usize] = time;
        if time <= now {
            let arrival = slot.time(Order::Retention);
            return self.show(key, arrival);
        }
        slot.state = MessageState::Delayed;
        slot.times[Order::Turn as usize] = time;
        self.delayed.insert(&mut self.slots, key);
        self.placed(key);
    }

    /// Finishes a change of state.
    #[inline(always)]
    fn placed(&mut self, key: Key) {
        let (slot, in_flight) = (&self.slots[key], self.in_flight());
        match (&mut self.tenants, slot.tenant) {
            (Some(tenants), Some(tenant)) => tenants.place(&mut self.slots, key, tenant, in_flight),
            _ => {
                let counts = slot.counts_towards_age();
                self.by_age.track(&mut self.slots, key, counts);
            }
        }
        if self.slots[key].keeps_failing() {
            self.failing.insert(&mut self.slots, key);
        }
    }

    #[inline(always)]
    fn count_flight(&mut self, key: Key, change: isize) {
        if let (Some(groups), Some(group)) = (&mut self.groups, self.slots[key].group) {
            groups.count_flight(group, change);
        }
    }

    /// Tells the tenants the time of the changes that follow.
    #[inline(always)]
    pub(super) fn pass(&mut self, now: Time) {
        if let Some(tenants) = &mut self.tenants {
            tenants.advance(&self.slots, now);
        }
    }

    /// Makes visible every message whose delay or visibility timeout has ended.
    pub(super) fn surface(&mut self, now: Time) {
        while let Some(Rank { key, time, .. }) = self.next_lapse()
            && time <= now
        {
            self.pass(time);
            self.lift(key);
            self.show(key, time);
        }
        while let Some(Rank { key, time, .. }) = self.delayed.earliest(&self.slots)
            && time <= now
        {
            self.lift(key);
            self.open_at(key, time, now);
        }
    }

    /// When the next hidden message becomes visible.
    pub(super) fn next_surfacing(&self) -> Time {
        earlier(self.next_lapse(), self.delayed.earliest(&self.slots))
            .map_or(Time::NEVER, |r| r.time)
    }

    fn next_lapse(&self) -> Option<Rank> {
        earlier(self.launched.earliest(&self.slots), self.in_flight.earliest(&self.slots))
    }

    #[inline]
    pub(super) fn next_ready(&self) -> Option<Rank> {
        self.ready.earliest(&self.slots)
    }

    /// The next message of a slot's FIFO group, if that is visible.
    #[inline]
    pub(super) fn visible_behind(&self, key: Key) -> Option<Key> {
        self.slots[key].behind.filter(|&next| self.slots[next].state == MessageState::Visible)
    }

    /// The slot whose retention started first.
    pub(super) fn longest_kept(&self) -> Option<Rank> {
        earlier(self.by_retention.earliest(&self.slots), self.first_launched())
    }

    /// When the oldest message that has no tenant, and counts towards the age, became visible.
    pub(super) fn oldest(&self) -> Option<Time> {
        earlier(self.by_age.earliest(&self.slots), self.first_launched()).map(|rank| rank.time)
    }

    /// When the oldest message that keeps failing became visible.
    pub(super) fn oldest_failing(&self) -> Option<Time> {
        self.failing.earliest(&self.slots).map(|rank| rank.time)
    }

    /// Every slot, by when its retention started.
    pub(super) fn iter(&self) -> impl Iterator<Item = Rank> {
        let mut launched =
            self.launched.iter(&self.slots).map(|rank| self.by_send(rank)).peekable();
        let mut others = self.by_retention.iter(&self.slots).peekable();
        std::iter::from_fn(move || {
            let other = others.peek();
            launched
                .next_if(|rank| other.is_none_or(|other| rank < other))
                .or_else(|| others.next())
        })
    }

    fn first_launched(&self) -> Option<Rank> {
        self.launched.earliest(&self.slots).map(|rank| self.by_send(rank))
    }

    fn by_send(&self, rank: Rank) -> Rank {
        Rank { time: self.slots[rank.key].entry.sent_at, ..rank }
    }

    #[inline]
    pub(super) fn is_spent(&self, key: Key) -> bool {
        self.max_receives.is_some_and(|max| self.slots[key].receives_here() >= max)
    }

    #[inline]
    pub(super) fn any_spent(&self) -> bool {
        self.spent > 0
    }

    pub(super) fn set_max_receives(&mut self, max_receives: Option<u32>) {
        if mem::replace(&mut self.max_receives, max_receives) != max_receives {
            let is_visible = |rank: &Rank| self.slots[rank.key].state == MessageState::Visible;
            self.spent = self.iter().filter(is_visible).filter(|r| self.is_spent(r.key)).count();
        }
    }

    #[inline]
    pub(super) fn ready(&self) -> usize {
        self.ready.len() + self.tenants.as_ref().map_or(0, |tenants| tenants.visible())
    }

    pub(super) fn in_flight(&self) -> usize {
        self.launched.len() + self.in_flight.len()
    }

    pub(super) fn groups_in_flight(&self) -> usize {
        self.groups.as_ref().map_or(0, |groups| groups.busy)
    }

    pub(super) fn delayed(&self) -> usize {
        self.delayed.len()
    }
}
