//! Operations on a whole shard: reconfiguring, purging, and the source side of a redrive.

use super::inbox::Inbox;
use super::lookup::Found;
use super::persist::Location;
use super::slot::{Slot, SortBy};
use super::state::{ShardState, Spans};
use super::table::SlotTable;
use crate::clock::Time;
use crate::config::{Config, Kind};
use crate::message::{MessageState, Metadata, SeqNo, StoredMessage};
use crate::util::collections::Key;
use std::collections::HashSet;
use std::mem;

/// A visible message that has been selected for a redrive.
pub(crate) struct RedriveCandidate {
    pub(crate) retention_start: Time,
    pub(crate) seq_no: SeqNo,
    pub(crate) metadata: Metadata,
    slot: Key,
    /// Whether it may leave before the messages that precede it in its FIFO group.
    can_overtake: bool,
}

impl RedriveCandidate {
    /// A message that was chosen individually. Returns `None` if it has no slot.
    pub(crate) fn chosen(found: &Found) -> Option<Self> {
        let StoredMessage { seq_no, sent_at, ref metadata, .. } = found.peeked.view.stored;
        let (slot, metadata) = (found.slot?, metadata.clone());
        Some(Self { retention_start: sent_at, seq_no, metadata, slot, can_overtake: true })
    }
}

/// Whether a [`RedriveCandidate`] can be moved now.
pub(crate) enum CandidateStatus<'a> {
    Movable(&'a StoredMessage),
    /// The message is behind another message of its FIFO group.
    Blocked,
    /// The message was received or removed after it was listed.
    Gone,
}

impl ShardState {
    /// Applies validated settings. The shard must first be advanced under the old settings, or a
    /// longer retention would revive messages that have already expired.
    pub(crate) fn reconfigure(&mut self, inbox: &mut Inbox, config: &Config) {
        let old = mem::replace(&mut self.config, config.clone());
        self.spans = Spans::new(self.queue_id, config, self.is_expiry_paused);
        (inbox.config, inbox.next_deadline) = (config.clone(), Time::ZERO);
        self.table.set_max_receives(config.max_receives);
        if let Some(fifo) = self.fifo.as_mut().filter(|_| old.dedup_scope != config.dedup_scope) {
            fifo.dedup.change_scope(config.dedup_scope);
        }
        if self.queue_id.kind() == Kind::Fifo && old.delay != config.delay {
            self.reapply_delay();
        }
        self.apply_deadlines();
        self.refill(inbox);
        self.record_seq_nos(inbox);
    }

    /// Applies a FIFO queue's new delay retroactively, to the messages that were sent directly to
    /// it and have never been received.
    fn reapply_delay(&mut self) {
        self.table.admit_all();
        let keys: Vec<Key> = self.table.iter().map(|sort_key| sort_key.key).collect();
        for key in keys {
            let slot = &self.table.slots[key];
            if slot.deliveries == 0 && slot.stored.metadata.dlq_source().is_none() {
                let delay_ends_at = slot.time(SortBy::Retention).plus(self.spans.delay);
                self.table.unindex(key);
                self.table.set_delay_end(key, delay_ends_at, self.now);
                self.record_delivery_state(key);
            }
        }
    }

    /// Removes every message and every remembered id. They are returned so that the caller can drop
    /// them outside the lock.
    pub(crate) fn purge(&mut self, inbox: &mut Inbox) -> impl Sized + use<> {
        let held = self.usage(inbox);
        self.changes.freed += held.messages;
        self.changes.freed_bytes += held.bytes;
        self.record_purge(inbox);
        let empty = SlotTable::new(self.queue_id.kind(), self.config.max_receives);
        let table = mem::replace(&mut self.table, empty);
        let windows = self.fifo.as_mut().map(|fifo| {
            table.iter().for_each(|sort_key| fifo.add_tombstone(&table.slots[sort_key.key]));
            (mem::take(&mut fifo.dedup), mem::take(&mut fifo.attempts))
        });
        (table, windows, mem::take(&mut self.ring), mem::take(&mut inbox.ring))
    }

    /// Lists the visible messages that are not blocked by a hidden message, oldest first, except
    /// those in a backlog.
    pub(crate) fn candidates(&mut self, inbox: &mut Inbox) -> Vec<RedriveCandidate> {
        // Move the messages in the rings into slots, so that they can be looked up by key later.
        while let Some(stored) = self.ring.pop_front().or_else(|| inbox.ring.pop_front()) {
            let key = self.table.insert(None, |slot| slot.fill(stored));
            self.table.set_visible(key, self.now);
        }
        self.table.admit_all();
        let mut locked_groups = HashSet::new();
        let listed = self.table.iter().filter_map(|sort_key| {
            let Slot { state, group, stored, .. } = &self.table.slots[sort_key.key];
            if *state != MessageState::Visible {
                locked_groups.extend(*group);
                return None;
            }
            group.is_none_or(|group| !locked_groups.contains(&group)).then(|| RedriveCandidate {
                retention_start: sort_key.time,
                seq_no: sort_key.seq_no,
                metadata: stored.metadata.clone(),
                slot: sort_key.key,
                can_overtake: false,
            })
        });
        listed.collect()
    }

    /// Returns the next visible message in delivery order as a redrive candidate.
    #[cfg(feature = "sqs")]
    pub(crate) fn next_candidate(&mut self) -> Option<RedriveCandidate> {
        let key = self.next_visible()?;
        Some(self.candidate(key))
    }

    /// Moves up to `max` messages, up to the one numbered `last`, from the backlog to slots.
    pub(crate) fn backlog_candidates(&mut self, last: SeqNo, max: usize) -> Vec<RedriveCandidate> {
        let next = || {
            self.next_in_backlog().filter(|&next| next <= last)?;
            let key = self.dequeue()?;
            self.record_delivery_state(key);
            Some(self.candidate(key))
        };
        std::iter::from_fn(next).take(max).collect()
    }

    /// Makes a candidate of a visible message. One that has only just got its slot is indexed, and
    /// any other keeps its position.
    fn candidate(&mut self, key: Key) -> RedriveCandidate {
        self.table.unindex(key);
        self.table.set_visible(key, self.table.slots[key].time(SortBy::VisibleAt));
        let slot = &self.table.slots[key];
        let (retention_start, metadata) =
            (slot.time(SortBy::Retention), slot.stored.metadata.clone());
        let seq_no = slot.stored.seq_no;
        RedriveCandidate { retention_start, seq_no, metadata, slot: key, can_overtake: false }
    }

    /// The part of a durable queue's candidate that is in memory, and where the rest is.
    pub(crate) fn locate(&self, candidate: &RedriveCandidate) -> Option<(StoredMessage, Location)> {
        let slot = self.table.slots.get(candidate.slot);
        let slot = slot.filter(|slot| slot.stored.seq_no == candidate.seq_no)?;
        Some((slot.stored.clone(), slot.location()?))
    }

    pub(crate) fn candidate_status(&self, candidate: &RedriveCandidate) -> CandidateStatus<'_> {
        match self.table.slots.get(candidate.slot) {
            Some(slot) if slot.stored.seq_no != candidate.seq_no => CandidateStatus::Gone,
            Some(Slot { state: MessageState::Visible, prev_in_group, stored, .. })
                if prev_in_group.is_none() || candidate.can_overtake =>
            {
                CandidateStatus::Movable(stored)
            }
            Some(Slot { state: MessageState::Visible, .. }) => CandidateStatus::Blocked,
            _ => CandidateStatus::Gone,
        }
    }

    /// Removes a movable candidate, and returns it so that it can be dropped outside the lock.
    pub(crate) fn remove_redriven(&mut self, candidate: &RedriveCandidate) -> StoredMessage {
        self.remove_slot(candidate.slot)
    }
}
