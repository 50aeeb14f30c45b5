//! Telling a durable queue's journal of each change to a shard.

use super::change::{Change, DeliveryState, Encoder, Recording, live_bytes};
use super::inbox::Inbox;
use super::state::ShardState;
use crate::clock::Time;
use crate::message::{QueueKey, SeqNo};
use crate::util::collections::Key;
use std::collections::HashMap;

/// The hooks, which cost a store that is not recorded one branch each.
impl ShardState {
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
            recording.add_stored(Change::in_ring(&inbox.ring[inbox.len() - 1]))
        });
    }

    #[inline(always)]
    pub(super) fn record_insert(&mut self, key: Key) {
        self.record(|recording, state| {
            recording.add_stored(Change::in_slot(&state.table.slots[key]))
        });
    }

    #[inline(always)]
    pub(super) fn record_delivery_state(&mut self, key: Key) {
        self.record(|recording, state| {
            let slot = &state.table.slots[key];
            recording.add(Change::Progressed(slot.stored.seq_no, DeliveryState::of(slot)));
        });
    }

    #[inline(always)]
    pub(super) fn record_removal(&mut self, key: Key) {
        self.record(|recording, state| {
            let slot = &state.table.slots[key];
            recording.add_removed(&slot.stored, slot.bytes());
        });
    }

    #[inline(always)]
    pub(super) fn record_dedup_entry(&mut self) {
        self.record(|recording, state| {
            let newest = state.fifo.as_ref().and_then(|fifo| fifo.dedup.newest());
            newest
                .into_iter()
                .for_each(|dedup_record| recording.add(Change::Accepted(dedup_record)));
        });
    }

    pub(super) fn record_purge(&mut self, inbox: &Inbox) {
        self.record(|recording, _| {
            (recording.live_bytes, recording.restored_slots) = (0, HashMap::new());
            recording.add(Change::Purged(inbox.last_seq_no.shard()));
        });
    }
}

/// Starting and stopping a recording, and collecting from it.
impl ShardState {
    /// Has every change from now on recorded.
    pub(crate) fn start_recording(&mut self, inbox: &mut Inbox, encode: Encoder) {
        (self.next_deadline, inbox.next_deadline) = (Time::ZERO, Time::ZERO);
        let fresh = self.ring.iter().chain(inbox.ring.iter());
        let mut total: u64 = fresh.map(|stored| live_bytes(stored, &stored.body)).sum();
        let mut restored_slots = HashMap::new();
        for sort_key in self.table.iter() {
            let slot = &self.table.slots[sort_key.key];
            total += live_bytes(&slot.stored, slot.bytes());
            restored_slots.extend((slot.deliveries > 0).then_some((sort_key.seq_no, sort_key.key)));
        }
        let recording = Recording { encode, bytes: Vec::new(), live_bytes: total, restored_slots };
        self.recording = Some(Box::new(recording));
    }

    #[inline(never)]
    pub(super) fn restored_slot(&self, seq_no: SeqNo) -> Option<Key> {
        self.recording.as_ref()?.restored_slots.get(&seq_no).copied()
    }

    pub(crate) fn stop_recording(&mut self) {
        self.recording = None;
    }

    /// The changes that have not been taken yet.
    pub(crate) fn recorded(&mut self) -> Option<&mut Vec<u8>> {
        self.recording.as_mut().map(|recording| &mut recording.bytes)
    }

    pub(crate) fn key(&self) -> QueueKey {
        self.queue_id.key.identity()
    }

    /// The time that the store has been brought up to.
    pub(crate) fn now(&self) -> Time {
        self.now
    }
}
