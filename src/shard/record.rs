//! Telling a durable queue's journal of each change to a shard.

use super::change::{Change, Encoder, Progress, Recording, weight};
use super::inbox::Inbox;
use super::state::Store;
use crate::clock::Time;
use crate::message::{Number, QueueKey};
use crate::util::collections::Key;
use std::collections::HashMap;

/// The hooks, which cost a store that is not recorded one branch each.
impl Store {
    #[inline(always)]
    pub(crate) fn is_recorded(&self) -> bool {
        cfg!(feature = "durable") && self.recording.is_some()
    }

    #[inline(always)]
    pub(super) fn record(&mut self, what: impl FnOnce(&mut Recording, &Self)) {
        if self.is_recorded() {
            self.record_now(what);
        }
    }

    #[inline(never)]
    fn record_now(&mut self, what: impl FnOnce(&mut Recording, &Self)) {
        if let Some(mut recording) = self.recording.take() {
            what(&mut recording, self);
            self.recording = Some(recording);
        }
    }

    #[inline(always)]
    pub(super) fn record_push(&mut self, inbox: &Inbox) {
        self.record(|recording, _| {
            recording.arrived(Change::in_ring(&inbox.ring[inbox.len() - 1]))
        });
    }

    #[inline(always)]
    pub(super) fn record_insert(&mut self, key: Key) {
        self.record(|recording, store| recording.arrived(Change::in_slot(&store.table.slots[key])));
    }

    #[inline(always)]
    pub(super) fn record_progress(&mut self, key: Key) {
        self.record(|recording, store| {
            let slot = &store.table.slots[key];
            recording.add(Change::Progressed(slot.entry.number, Progress::of(slot)));
        });
    }

    #[inline(always)]
    pub(super) fn record_removal(&mut self, key: Key) {
        self.record(|recording, store| {
            let slot = &store.table.slots[key];
            recording.left(&slot.entry, slot.bytes());
        });
    }

    #[inline(always)]
    pub(super) fn record_acceptance(&mut self) {
        self.record(|recording, store| {
            let newest = store.fifo.as_ref().and_then(|fifo| fifo.accepted.newest());
            newest.into_iter().for_each(|note| recording.add(Change::Accepted(note)));
        });
    }

    pub(super) fn record_purge(&mut self, inbox: &Inbox) {
        self.record(|recording, _| {
            (recording.weight, recording.moved) = (0, HashMap::new());
            recording.add(Change::Purged(inbox.last_number.shard()));
        });
    }
}

/// Starting and stopping a recording, and collecting from it.
impl Store {
    /// Has every change from now on recorded.
    pub(crate) fn start_recording(&mut self, inbox: &mut Inbox, encode: Encoder) {
        (self.due, inbox.due) = (Time::ZERO, Time::ZERO);
        let fresh = self.ring.iter().chain(inbox.ring.iter());
        let mut total: u64 = fresh.map(|entry| weight(entry, &entry.body)).sum();
        let mut moved = HashMap::new();
        for rank in self.table.iter() {
            let slot = &self.table.slots[rank.key];
            total += weight(&slot.entry, slot.bytes());
            moved.extend((slot.deliveries > 0).then_some((rank.number, rank.key)));
        }
        let recording = Recording { encode, bytes: Vec::new(), weight: total, moved };
        self.recording = Some(Box::new(recording));
    }

    #[inline(never)]
    pub(super) fn moved(&self, number: Number) -> Option<Key> {
        self.recording.as_ref()?.moved.get(&number).copied()
    }

    pub(crate) fn stop_recording(&mut self) {
        self.recording = None;
    }

    /// The changes that have not been taken yet.
    pub(crate) fn recorded(&mut self) -> Option<&mut Vec<u8>> {
        self.recording.as_mut().map(|recording| &mut recording.bytes)
    }

    pub(crate) fn key(&self) -> QueueKey {
        self.home.key.identity()
    }

    /// The time that the store has been brought up to.
    pub(crate) fn now(&self) -> Time {
        self.now
    }
}
