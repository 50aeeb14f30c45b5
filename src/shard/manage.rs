//! Changes to a whole shard: new settings, a purge, and the source's side of a redrive.

use super::inbox::Inbox;
use super::slot::{Order, Slot};
use super::state::{Spans, Store};
use super::table::Table;
use crate::clock::Time;
use crate::config::{Config, Kind};
use crate::message::{Entry, Extras, MessageState, Number};
use crate::util::collections::Key;
use std::collections::HashSet;
use std::mem;

/// A visible message that a redrive means to move.
pub(crate) struct Candidate {
    pub(crate) kept_since: Time,
    pub(crate) number: Number,
    pub(crate) extras: Extras,
    slot: Key,
}

/// Whether a [`Candidate`] can be moved now.
pub(crate) enum Standing<'a> {
    Movable(&'a Entry),
    /// Behind another message of its FIFO group.
    Blocked,
    /// Received or removed since it was listed.
    Taken,
}

impl Store {
    /// Applies checked settings. The store must be up to date under the old ones, or a longer
    /// retention would bring expired messages back.
    pub(crate) fn reconfigure(&mut self, inbox: &mut Inbox, config: &Config) {
        let old = mem::replace(&mut self.config, config.clone());
        self.spans = Spans::new(self.home, config, self.is_expiry_paused);
        (inbox.config, inbox.due) = (config.clone(), Time::ZERO);
        self.table.set_max_receives(config.max_receives);
        if let Some(fifo) = self.fifo.as_mut().filter(|_| old.dedup_scope != config.dedup_scope) {
            fifo.accepted.change_scope(config.dedup_scope);
        }
        if self.home.kind() == Kind::Fifo && old.delay != config.delay {
            self.reapply_delay();
        }
        self.apply_deadlines();
        self.refill(inbox);
        self.record_numbers(inbox);
    }

    /// A FIFO queue's delay is retroactive, for messages that were sent to it and have never
    /// been received.
    fn reapply_delay(&mut self) {
        let keys: Vec<Key> = self.table.iter().map(|rank| rank.key).collect();
        for key in keys {
            let slot = &self.table.slots[key];
            if slot.deliveries == 0 && slot.entry.extras.origin().is_none() {
                let opening = slot.time(Order::Retention).plus(self.spans.delay);
                self.table.lift(key);
                self.table.open_at(key, opening, self.now);
                self.record_progress(key);
            }
        }
    }

    /// Removes every message and forgets every id. Returns them, to be dropped outside the lock.
    pub(crate) fn purge(&mut self, inbox: &mut Inbox) -> impl Sized + use<> {
        self.changes.freed += self.len() + inbox.len();
        self.record_purge(inbox);
        let empty = Table::new(self.home.kind(), self.config.max_receives);
        let table = mem::replace(&mut self.table, empty);
        let windows = self.fifo.as_mut().map(|fifo| {
            table.iter().for_each(|rank| fifo.note_departure(&table.slots[rank.key]));
            (mem::take(&mut fifo.accepted), mem::take(&mut fifo.attempts))
        });
        (table, windows, mem::take(&mut self.ring), mem::take(&mut inbox.ring))
    }

    /// Lists the visible messages that no hidden one holds up, oldest first.
    pub(crate) fn candidates(&mut self, inbox: &mut Inbox) -> Vec<Candidate> {
        // Messages that were sent straight here need slots, to be found again.
        while let Some(entry) = self.ring.pop_front().or_else(|| inbox.ring.pop_front()) {
            let key = self.table.insert(|slot| slot.fill(entry));
            self.table.show(key, self.now);
        }
        let mut locked_groups = HashSet::new();
        let listed = self.table.iter().filter_map(|rank| {
            let Slot { state, group, entry, .. } = &self.table.slots[rank.key];
            if *state != MessageState::Visible {
                locked_groups.extend(*group);
                return None;
            }
            group.is_none_or(|group| !locked_groups.contains(&group)).then(|| Candidate {
                kept_since: rank.time,
                number: rank.number,
                extras: entry.extras.clone(),
                slot: rank.key,
            })
        });
        listed.collect()
    }

    /// The visible message whose turn it is.
    #[cfg(feature = "sqs")]
    pub(crate) fn next_candidate(&mut self) -> Option<Candidate> {
        let key = self.next_in_line()?;
        // One that came from the ring is in no index yet. Any other keeps its turn.
        self.table.lift(key);
        self.table.show(key, self.table.slots[key].time(Order::Turn));
        let slot = &self.table.slots[key];
        let (kept_since, extras) = (slot.time(Order::Retention), slot.entry.extras.clone());
        Some(Candidate { kept_since, number: slot.entry.number, extras, slot: key })
    }

    pub(crate) fn standing(&self, candidate: &Candidate) -> Standing<'_> {
        match self.table.slots.get(candidate.slot) {
            Some(slot) if slot.entry.number != candidate.number => Standing::Taken,
            Some(Slot { state: MessageState::Visible, ahead: None, entry, .. }) => {
                Standing::Movable(entry)
            }
            Some(Slot { state: MessageState::Visible, .. }) => Standing::Blocked,
            _ => Standing::Taken,
        }
    }

    /// Removes a movable candidate, and returns it so that it can be dropped outside the lock.
    pub(crate) fn hand_over(&mut self, candidate: &Candidate) -> Entry {
        self.table.lift(candidate.slot);
        self.evict(candidate.slot)
    }
}
