//! Describing each change to a durable shard, so that its store can record it.
//!
//! Every change states the new facts in full, so applying one twice does no harm.

use super::backlog::{Backlog, BacklogEntry, Run};
use super::paging::Expired;
use super::{Location, Position};
use crate::clock::Time;
use crate::message::{MessageState, Metadata, SeqNo, StoredMessage};
use crate::shard::inbox::Inbox;
use crate::shard::slot::{Slot, SortBy};
use crate::shard::state::ShardState;
use crate::util::collections::Key;
use std::collections::HashMap;

/// About how long a record is, apart from its text.
pub(super) const RECORD_SIZE: u64 = 40;

/// The same for a slot whose message has been received. The reserve for a full disk is sized by
/// it, so it must not be too low.
const SLOT_RECORD_SIZE: u64 = 56;

pub(crate) enum Change<'a> {
    /// A message is in the backlog.
    Queued(&'a BacklogEntry),
    /// These messages of the backlog are stored as a run.
    Run(&'a Run),
    /// A message moved from the backlog to a slot.
    Dequeued(SeqNo, DeliveryState),
    /// The backlog has no message up to this one.
    Trimmed(SeqNo),
    /// A message is in a slot.
    Present(&'a StoredMessage, Location, DeliveryState),
    Updated(SeqNo, DeliveryState),
    Removed(SeqNo),
    /// A send is in the deduplication window.
    Accepted(DedupRecord<&'a str>),
    /// The shard with this index has no messages and no deduplication ids.
    Purged(usize),
    /// The last sequence number issued, and the first that may be in the deduplication window.
    Numbered {
        last: SeqNo,
        first_dedup: SeqNo,
    },
}

/// The part of a slot that changes as its message is received and settled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct DeliveryState {
    pub(crate) state: MessageState,
    /// When it stops being hidden or, in a FIFO group, when it became available.
    pub(crate) visible_at: Time,
    pub(crate) retention_start: Time,
    pub(crate) delay_ends_at: Time,
    pub(crate) received_at: Time,
    pub(crate) first_received_at: Time,
    pub(crate) receive_count: u32,
    pub(crate) inherited_receives: u32,
    pub(crate) deliveries: u32,
}

/// An accepted send in a deduplication window.
pub(crate) struct DedupRecord<S> {
    pub(crate) seq_no: SeqNo,
    pub(crate) at: Time,
    pub(crate) id: S,
    pub(crate) group: S,
    pub(crate) dead_letter: bool,
}

/// A shard's connection to its store. No method does I/O, since they run under the shard's lock.
pub(crate) trait Recorder: Send {
    /// Appends a message's body, attributes, deduplication id and trace header to the log.
    fn store(&self, message: &StoredMessage) -> Location;

    /// The length of the contents that [`store`](Self::store) would append.
    fn contents_len(&self, message: &StoredMessage) -> u64;

    /// How much longer a message's blob is than its contents.
    fn framing_len(&self) -> u64;

    /// Appends the index of a run to the log.
    fn store_run(&self, entries: &[BacklogEntry]) -> Run;

    /// Adds the record of a change to the end of `records`.
    fn encode(&self, change: Change<'_>, records: &mut Vec<u8>);

    fn is_cached(&self, location: Location) -> bool;

    /// Gives `message` what was [stored](Self::store) of it, if that is in the cache.
    fn load_cached(&self, location: Location, message: &mut StoredMessage);

    /// Arranges for subscribers to be told that messages have expired.
    fn report_expiry(&self, expired: Expired);

    /// Whether the disk has room for more messages to move from the backlog to slots.
    fn can_dequeue(&self) -> bool;
}

/// The records of the changes since a shard was locked.
#[derive(Default)]
pub(crate) struct PendingRecords {
    pub(crate) bytes: Vec<u8>,
    /// A position and a footprint for the blobs that the records point to.
    pub(crate) references: Vec<(Position, u64)>,
    /// Whether the queue has been deleted, so that its records are no longer wanted.
    pub(crate) is_deleted: bool,
}

/// The state that only a durable shard has.
pub(crate) struct Recording {
    pub(super) recorder: Box<dyn Recorder>,
    pub(super) pending: PendingRecords,
    pub(super) backlog: Backlog,
    /// The footprint of the blobs of the messages in slots.
    pub(super) slot_blobs: u64,
    /// About how many bytes the records of the messages in slots take.
    pub(super) slot_records: u64,
    /// The message that last left the backlog, until that is recorded.
    pub(super) dequeued: Option<SeqNo>,
    groups: SharedGroups,
    /// The slots of messages that were received before a restart, whose receipts name other slots.
    pub(super) restored_slots: HashMap<SeqNo, Key>,
}

impl DeliveryState {
    /// The state of a message that has been visible, and untouched, since it arrived.
    pub(crate) fn fresh(retention_start: Time) -> Self {
        Self {
            state: MessageState::Visible,
            visible_at: retention_start,
            retention_start,
            delay_ends_at: retention_start,
            received_at: retention_start,
            first_received_at: retention_start,
            receive_count: 0,
            inherited_receives: 0,
            deliveries: 0,
        }
    }

    /// Omits the times that are not set yet, since the slot still holds those of its previous
    /// message.
    pub(super) fn of(slot: &Slot) -> Self {
        let Slot { state, receive_count, inherited_receives, deliveries, .. } = *slot;
        let retention_start = slot.time(SortBy::Retention);
        let or_start = |is_set: bool, time: Time| if is_set { time } else { retention_start };
        let has_visible_at = state != MessageState::Visible || slot.group.is_some();
        Self {
            // An interrupted message stays on record as in flight, with a timeout that has ended,
            // so that the next opening knows about it too.
            state: if slot.recovery.is_pending() { MessageState::InFlight } else { state },
            visible_at: or_start(has_visible_at, slot.time(SortBy::VisibleAt)),
            retention_start,
            delay_ends_at: slot.time(SortBy::Age),
            received_at: or_start(deliveries > 0, slot.received_at),
            first_received_at: or_start(receive_count > 0, slot.first_received_at),
            receive_count,
            inherited_receives,
            deliveries,
        }
    }
}

impl Recording {
    pub(super) fn new(recorder: Box<dyn Recorder>) -> Self {
        Self {
            recorder,
            pending: PendingRecords::default(),
            backlog: Backlog::default(),
            slot_blobs: 0,
            slot_records: 0,
            dequeued: None,
            groups: SharedGroups::default(),
            restored_slots: HashMap::new(),
        }
    }

    #[inline]
    pub(super) fn add(&mut self, change: Change<'_>) {
        let references = &mut self.pending.references;
        match change {
            Change::Present(_, location, _) => {
                references.push((location.position, location.footprint()));
            }
            Change::Run(run) => {
                references.push((run.index.position, run.index.footprint()));
                references.extend(&run.segments);
            }
            _ => {}
        }
        self.recorder.encode(change, &mut self.pending.bytes);
    }

    pub(super) fn add_slot(&mut self, slot: &Slot) {
        if let Some(location) = slot.location() {
            self.add(Change::Present(&slot.stored, location, DeliveryState::of(slot)));
        }
    }

    /// Records an entry whose blob is not new, and so may lie before the latest checkpoint.
    pub(super) fn add_old_entry(&mut self, entry: &BacklogEntry) {
        self.pending.references.push((entry.location.position, entry.location.footprint()));
        self.add(Change::Queued(entry));
    }

    pub(super) fn count_slot(&mut self, slot: &Slot) {
        self.slot_blobs += slot.location().map_or(0, Location::footprint);
        self.slot_records += record_size(&slot.stored.metadata);
    }

    /// The footprint of the blobs of all of the shard's messages.
    pub(in crate::shard) fn footprint(&self) -> u64 {
        self.slot_blobs + self.backlog.footprint()
    }

    /// The total length of the contents of `count` blobs that have this footprint.
    pub(in crate::shard) fn contents_size(&self, footprint: u64, count: usize) -> u64 {
        footprint.saturating_sub(count as u64 * (Location::OVERHEAD + self.recorder.framing_len()))
    }

    pub(in crate::shard) fn size_to_store(&self, message: &StoredMessage) -> u64 {
        self.recorder.contents_len(message)
    }

    /// The part of a message's metadata that stays in memory.
    pub(super) fn resident_part(&mut self, metadata: &Metadata) -> Metadata {
        let mut resident = metadata.group().map(|it| self.groups.get(it)).unwrap_or_default();
        if let Some(payload) = metadata.payload() {
            resident.set_payload(Some(payload.clone()));
        }
        if let Some(scheduling) = metadata.scheduling() {
            *resident.scheduling_mut() = scheduling.clone();
        }
        resident
    }
}

/// Lets the messages of a group share one [`Metadata`], if they have nothing else in memory.
#[derive(Default)]
pub(crate) struct SharedGroups(HashMap<Box<str>, Metadata>);

impl SharedGroups {
    /// With more groups than this, most have few messages, and sharing saves little.
    const MAX: usize = 16 << 10;

    /// Returns metadata that has only this group.
    pub(crate) fn get(&mut self, group: &str) -> Metadata {
        if let Some(shared) = self.0.get(group) {
            return shared.clone();
        }
        if self.0.len() == Self::MAX {
            self.0.clear();
        }
        let mut shared = Metadata::default();
        shared.fields_mut().group = Some(group.into());
        self.0.insert(group.into(), shared.clone());
        shared
    }
}

fn record_size(metadata: &Metadata) -> u64 {
    let source = metadata.dlq_source();
    let texts = [
        metadata.group(),
        metadata.dedup_id(),
        metadata.unique_key(),
        source.map(|source| &*source.queue.name),
        source.and_then(|source| source.reason.as_deref()),
        metadata.payload().map(|payload| payload.bucket()),
        metadata.payload().map(|payload| payload.key()),
    ];
    let id = metadata.id().map_or(0, |id| size_of_val(&id));
    SLOT_RECORD_SIZE + (id + texts.into_iter().flatten().map(str::len).sum::<usize>()) as u64
}

/// The hooks that every change passes through. For a queue in memory, each costs one branch.
impl ShardState {
    #[inline(always)]
    pub(crate) fn is_recorded(&self) -> bool {
        cfg!(feature = "durable") && self.recording.is_some()
    }

    #[inline(always)]
    pub(in crate::shard) fn recording(&self) -> Option<&Recording> {
        self.recording.as_deref().filter(|_| cfg!(feature = "durable"))
    }

    /// Runs `action` if the shard is durable.
    #[inline(always)]
    pub(super) fn record(&mut self, action: impl FnOnce(&mut Recording, &Self)) {
        if self.is_recorded() {
            self.record_now(action);
        }
    }

    #[inline(never)]
    fn record_now(&mut self, action: impl FnOnce(&mut Recording, &Self)) {
        if let Some(mut recording) = self.recording.take() {
            action(&mut recording, self);
            self.recording = Some(recording);
        }
    }

    #[inline(always)]
    pub(in crate::shard) fn record_insert(&mut self, key: Key) {
        self.record(|recording, state| {
            recording.count_slot(&state.table.slots[key]);
            recording.add_slot(&state.table.slots[key]);
        });
    }

    /// Records all of a slot again, which is the only way to change when its retention started.
    pub(in crate::shard) fn record_slot(&mut self, key: Key) {
        self.record(|recording, state| recording.add_slot(&state.table.slots[key]));
    }

    #[inline(always)]
    pub(crate) fn record_delivery_state(&mut self, key: Key) {
        self.record(|recording, state| {
            let slot = &state.table.slots[key];
            let (seq_no, delivery_state) = (slot.stored.seq_no, DeliveryState::of(slot));
            let change = match recording.dequeued.take_if(|dequeued| *dequeued == seq_no) {
                Some(_) => Change::Dequeued(seq_no, delivery_state),
                None => Change::Updated(seq_no, delivery_state),
            };
            recording.add(change);
        });
    }

    #[inline(always)]
    pub(in crate::shard) fn record_removal(&mut self, key: Key) {
        self.record(|recording, state| {
            let slot = &state.table.slots[key];
            recording.slot_blobs -= slot.location().map_or(0, Location::footprint);
            recording.slot_records -= record_size(&slot.stored.metadata);
            let restored = &mut recording.restored_slots;
            if !restored.is_empty() && restored.remove(&slot.stored.seq_no).is_some() {
                restored.shrink_to(4 * restored.len());
            }
            if recording.groups.0.len() > 2 * state.table.slots.len() + 1024 {
                recording.groups = SharedGroups::default();
            }
            recording.add(Change::Removed(slot.stored.seq_no));
        });
    }

    #[inline(always)]
    pub(in crate::shard) fn record_dedup_entry(&mut self) {
        self.record(|recording, state| {
            if let Some(newest) = state.fifo.as_ref().and_then(|fifo| fifo.dedup.newest()) {
                recording.add(Change::Accepted(newest));
            }
        });
    }

    /// Records a purge, and empties the backlog.
    pub(in crate::shard) fn record_purge(&mut self, inbox: &Inbox) {
        self.record(|recording, _| {
            (recording.slot_blobs, recording.slot_records) = (0, 0);
            recording.backlog = Backlog::default();
            recording.groups = SharedGroups::default();
            recording.restored_slots = HashMap::new();
            recording.add(Change::Purged(inbox.last_seq_no.shard()));
        });
    }

    /// Records which sequence numbers have been used, and which deduplication ids have expired.
    pub(crate) fn record_seq_nos(&mut self, inbox: &Inbox) {
        self.record(|recording, state| {
            let last = state.last_seq_no(inbox);
            let first = state.fifo.as_ref().and_then(|fifo| fifo.dedup.after(SeqNo(0)).next());
            let first_dedup = first.map_or(SeqNo(last.0 + 1), |record| record.seq_no);
            recording.add(Change::Numbered { last, first_dedup });
        });
    }

    pub(crate) fn last_seq_no(&self, inbox: &Inbox) -> SeqNo {
        self.fifo.as_ref().map_or(inbox.last_seq_no, |fifo| fifo.last_seq_no)
    }

    #[inline(never)]
    pub(in crate::shard) fn restored_slot(&self, seq_no: SeqNo) -> Option<Key> {
        self.recording()?.restored_slots.get(&seq_no).copied()
    }
}

/// What a store needs of the shards that it records.
impl ShardState {
    /// Makes an empty shard durable.
    pub(crate) fn start_recording(&mut self, inbox: &mut Inbox, recorder: Box<dyn Recorder>) {
        // This keeps every send off the inbox's fast path.
        inbox.next_deadline = Time::ZERO;
        self.recording = Some(Box::new(Recording::new(recorder)));
    }

    /// The records that have not been appended to the log yet.
    #[inline]
    pub(crate) fn pending_records(&mut self) -> Option<&mut PendingRecords> {
        self.recording.as_mut().map(|recording| &mut recording.pending)
    }

    /// The time that the shard has been advanced to.
    pub(crate) fn now(&self) -> Time {
        self.now
    }
}
