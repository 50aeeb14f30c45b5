//! The slots, and the indexes that must agree with their states.

use super::groups::Groups;
use super::schedule::{ByAge, ByRetention, ByTurn, Rank};
use super::slot::{Order, Place, Slot};
use crate::clock::Time;
use crate::collections::{Key, Slab};
use crate::config::Kind;
use crate::delivery::MessageState;

/// A standard queue's oldest age leaves out messages with more receives than this.
const POISON_RECEIVES: u32 = 3;

/// A slot changes state in two steps: [`lift`](Table::lift) takes it out of its old state's
/// index, and [`show`](Table::show) or [`hide`](Table::hide) puts it in the new one's.
/// Receive counts change only in between.
pub(super) struct Table {
    pub(super) slots: Slab<Slot>,
    /// The visible messages that have nothing ahead of them: on a FIFO queue, the heads of
    /// the unlocked groups. A group has no lock but this.
    ready: ByTurn,
    in_flight: ByTurn,
    delayed: ByTurn,
    by_retention: ByRetention,
    by_age: ByAge,
    /// On a FIFO queue.
    groups: Option<Box<Groups>>,
    max_receives: Option<u32>,
    /// How many visible messages have used up their receives.
    spent: usize,
}

impl Table {
    pub(super) fn new(kind: Kind, max_receives: Option<u32>) -> Self {
        Self {
            slots: Slab::default(),
            ready: ByTurn::default(),
            in_flight: ByTurn::default(),
            delayed: ByTurn::default(),
            by_retention: ByRetention::default(),
            by_age: ByAge::default(),
            groups: (kind == Kind::Fifo).then(Box::default),
            max_receives,
            spent: 0,
        }
    }

    /// Adds a slot, lifted.
    #[inline(always)]
    pub(super) fn insert(&mut self, slot: Slot) -> Key {
        let key = self.slots.insert(slot);
        self.by_retention.insert(&mut self.slots, key);
        if let Some(groups) = &mut self.groups {
            groups.append(&mut self.slots, key);
        }
        key
    }

    /// Removes a lifted slot.
    #[inline(always)]
    pub(super) fn remove(&mut self, key: Key) -> Slot {
        self.by_retention.remove(&mut self.slots, key);
        self.by_age.remove(&mut self.slots, key);
        if let Some(groups) = &mut self.groups
            && let Some(head) = groups.unlink(&mut self.slots, key)
            && self.slots[head].state == MessageState::Visible
        {
            self.ready.insert(&mut self.slots, head);
        }
        self.slots.remove(key)
    }

    #[inline(always)]
    pub(super) fn lift(&mut self, key: Key) {
        match self.slots[key].state {
            MessageState::InFlight => self.in_flight.remove(&mut self.slots, key),
            MessageState::Delayed => self.delayed.remove(&mut self.slots, key),
            MessageState::Visible => {
                self.spent -= usize::from(self.is_spent(key));
                self.ready.remove(&mut self.slots, key);
            }
        }
    }

    /// Makes a lifted slot visible. FIFO groups take turns by how long their heads have been
    /// available; a standard queue's messages keep the order in which they were enqueued.
    pub(super) fn show(&mut self, key: Key, available_since: Time) {
        let slot = &mut self.slots[key];
        slot.state = MessageState::Visible;
        slot.times[Order::Turn as usize] =
            if slot.group.is_some() { available_since } else { Time::ZERO };
        if slot.ahead.is_none() {
            self.ready.insert(&mut self.slots, key);
        }
        self.spent += usize::from(self.is_spent(key));
        self.track_age(key);
    }

    /// Puts a lifted slot in flight.
    #[inline(always)]
    pub(super) fn hide(&mut self, key: Key, until: Time) {
        let slot = &mut self.slots[key];
        slot.state = MessageState::InFlight;
        slot.times[Order::Turn as usize] = until;
        self.in_flight.insert(&mut self.slots, key);
        self.track_age(key);
    }

    /// Sets when a lifted slot first becomes visible, which may be `now` or earlier.
    pub(super) fn open_at(&mut self, key: Key, time: Time, now: Time) {
        self.by_age.remove(&mut self.slots, key);
        let slot = &mut self.slots[key];
        slot.times[Order::Age as usize] = time;
        if time <= now {
            let arrival = slot.time(Order::Retention);
            return self.show(key, arrival);
        }
        slot.state = MessageState::Delayed;
        slot.times[Order::Turn as usize] = time;
        self.delayed.insert(&mut self.slots, key);
    }

    #[inline(always)]
    fn track_age(&mut self, key: Key) {
        let slot = &self.slots[key];
        if slot.receives_here() > POISON_RECEIVES && slot.group.is_none() {
            self.by_age.remove(&mut self.slots, key);
        } else if slot.places[Order::Age as usize] == Place::Out {
            self.by_age.insert(&mut self.slots, key);
        }
    }

    /// Makes visible every message whose delay or visibility timeout has ended.
    pub(super) fn surface(&mut self, now: Time) {
        while let Some(Rank { key, time, .. }) = self.in_flight.earliest(&self.slots)
            && time <= now
        {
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
        let next = |hidden: &ByTurn| hidden.earliest(&self.slots).map_or(Time::NEVER, |r| r.time);
        next(&self.in_flight).min(next(&self.delayed))
    }

    #[inline]
    pub(super) fn next_ready(&self) -> Option<Rank> {
        self.ready.earliest(&self.slots)
    }

    /// The slot whose retention started first.
    pub(super) fn longest_kept(&self) -> Option<Rank> {
        self.by_retention.earliest(&self.slots)
    }

    /// When the oldest message that counts towards the queue's age became visible.
    pub(super) fn oldest(&self) -> Option<Time> {
        self.by_age.earliest(&self.slots).map(|rank| rank.time)
    }

    /// Every slot, by when its retention started.
    pub(super) fn iter(&self) -> impl Iterator<Item = Rank> {
        self.by_retention.iter(&self.slots)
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
        if std::mem::replace(&mut self.max_receives, max_receives) != max_receives {
            let is_visible = |rank: &Rank| self.slots[rank.key].state == MessageState::Visible;
            self.spent = self.iter().filter(is_visible).filter(|r| self.is_spent(r.key)).count();
        }
    }

    #[inline]
    pub(super) fn ready(&self) -> usize {
        self.ready.len()
    }

    pub(super) fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    pub(super) fn delayed(&self) -> usize {
        self.delayed.len()
    }
}
