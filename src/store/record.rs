//! Telling a durable queue's journal of each change to a shard.
//!
//! Every change states a fact outright, so hearing one twice does no harm. That lets a
//! [`Sweep`] restate the whole shard a little at a time, while it goes on changing.

use super::inbox::Inbox;
use super::slot::{Order, Slot};
use super::state::Store;
use crate::clock::Time;
use crate::collections::Key;
use crate::delivery::MessageState;
use crate::message::{Entry, Number, QueueKey};
use std::collections::HashMap;
use std::num::NonZeroU32;

/// About what a message's or a deduplication id's record takes beyond its text.
const OVERHEAD: u64 = 28;

/// One step of a sweep ends after this many places, or this many bytes.
const STEP_PLACES: usize = 1024;
const STEP_BYTES: usize = 128 << 10;

pub(crate) enum Change<'a> {
    /// A message is here. Its body is given apart, since the entry's may be lent.
    Present(&'a Entry, &'a [u8], Progress),
    Progressed(Number, Progress),
    Left(Number),
    Accepted(Note<&'a str>),
    /// The shard of this index has no messages and no deduplication ids.
    Purged(usize),
    /// The last number issued, and the first whose deduplication id may be remembered.
    Numbered {
        last: Number,
        first_noted: Number,
    },
}

/// How far a message has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Progress {
    pub(crate) state: MessageState,
    /// When it stops being hidden or, in a FIFO group, when it became available.
    pub(crate) turn: Time,
    pub(crate) kept_since: Time,
    /// When its delay ends.
    pub(crate) opening: Time,
    pub(crate) received_at: Time,
    pub(crate) first_received_at: Time,
    pub(crate) receive_count: u32,
    pub(crate) inherited_receives: u32,
    pub(crate) deliveries: u32,
}

/// An accepted send, in a deduplication window.
pub(crate) struct Note<S> {
    pub(crate) number: Number,
    pub(crate) at: Time,
    pub(crate) id: S,
    pub(crate) group: S,
    pub(crate) dead_letter: bool,
}

/// Adds a change to a buffer.
pub(crate) type Encoder = Box<dyn Fn(Change<'_>, &mut Vec<u8>) + Send>;

pub(super) struct Recording {
    encode: Encoder,
    /// The changes since the lock was taken.
    bytes: Vec<u8>,
    /// About how many bytes it would take to restate the messages.
    weight: u64,
    /// The slots of messages that were received before a restart, whose receipts name others.
    moved: HashMap<Number, Key>,
}

/// How far the restating of a shard has come. A message only ever moves from a ring to a slot,
/// and stays there, so visiting them in that order misses none.
pub(crate) struct Sweep {
    /// Later messages were recorded as they came.
    last: Number,
    stage: Stage,
}

#[derive(Clone, Copy)]
enum Stage {
    Rings { after: Number },
    Slots { next: u32 },
    Notes { after: Number },
    Done,
}

impl Progress {
    /// That of a message which has been visible, and untouched, since it came.
    pub(crate) fn fresh(kept_since: Time) -> Self {
        Self {
            state: MessageState::Visible,
            turn: kept_since,
            kept_since,
            opening: kept_since,
            received_at: kept_since,
            first_received_at: kept_since,
            receive_count: 0,
            inherited_receives: 0,
            deliveries: 0,
        }
    }

    /// Leaves out the times that mean nothing yet, which a slot's last message left behind.
    fn of(slot: &Slot) -> Self {
        let Slot { state, receive_count, inherited_receives, deliveries, .. } = *slot;
        let kept_since = slot.time(Order::Retention);
        let has_turn = state != MessageState::Visible || slot.group.is_some();
        Self {
            state,
            turn: if has_turn { slot.time(Order::Turn) } else { kept_since },
            kept_since,
            opening: slot.time(Order::Age),
            received_at: if deliveries > 0 { slot.received_at } else { kept_since },
            first_received_at: if receive_count > 0 { slot.first_received_at } else { kept_since },
            receive_count,
            inherited_receives,
            deliveries,
        }
    }
}

impl<'a> Change<'a> {
    fn in_ring(entry: &'a Entry) -> Self {
        Change::Present(entry, &entry.body, Progress::fresh(entry.sent_at))
    }

    fn in_slot(slot: &'a Slot) -> Self {
        Change::Present(&slot.entry, slot.bytes(), Progress::of(slot))
    }
}

impl Recording {
    fn add(&mut self, change: Change<'_>) {
        (self.encode)(change, &mut self.bytes);
    }

    fn arrived(&mut self, change: Change<'_>) {
        if let Change::Present(entry, body, _) = change {
            self.weight += weight(entry, body);
        }
        self.add(change);
    }

    pub(super) fn left(&mut self, entry: &Entry, body: &[u8]) {
        self.weight -= weight(entry, body);
        if !self.moved.is_empty() && self.moved.remove(&entry.number).is_some() {
            self.moved.shrink_to(4 * self.moved.len());
        }
        self.add(Change::Left(entry.number));
    }
}

fn weight(entry: &Entry, body: &[u8]) -> u64 {
    let extras = &entry.extras;
    let reason = extras.origin().and_then(|origin| origin.reason.as_deref());
    let texts = [extras.group(), extras.dedup_id(), extras.trace_header(), reason];
    let attributes = extras.attributes().map(|(name, value)| name.len() + value.as_bytes().len());
    let extra = texts.into_iter().flatten().map(str::len).chain(attributes).sum::<usize>();
    OVERHEAD + (body.len() + extra) as u64
}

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

impl Store {
    /// Has every change from now on recorded.
    pub(crate) fn start_recording(&mut self, inbox: &mut Inbox, encode: Encoder) {
        inbox.due = Time::ZERO;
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

    /// About how many bytes a sweep would record.
    pub(crate) fn weight(&self) -> u64 {
        let notes = self.fifo.as_ref().and_then(|fifo| {
            let sample = fifo.accepted.newest()?;
            Some(
                fifo.accepted.len() as u64
                    * (OVERHEAD + (sample.id.len() + sample.group.len()) as u64),
            )
        });
        self.recording.as_ref().map_or(0, |recording| recording.weight + notes.unwrap_or(0))
    }

    /// Records which numbers have been used, and which deduplication ids forgotten.
    pub(crate) fn record_numbers(&mut self, inbox: &Inbox) {
        self.record(|recording, store| {
            let last = store.last_number(inbox);
            let first = store.fifo.as_ref().and_then(|fifo| fifo.accepted.after(Number(0)).next());
            let first_noted = first.map_or(Number(last.0 + 1), |note| note.number);
            recording.add(Change::Numbered { last, first_noted });
        });
    }

    pub(crate) fn start_sweep(&self, inbox: &Inbox) -> Sweep {
        Sweep { last: self.last_number(inbox), stage: Stage::Rings { after: Number(0) } }
    }

    /// Restates a little more of the shard, and returns whether more is left.
    pub(crate) fn sweep(&mut self, inbox: &Inbox, sweep: &mut Sweep) -> bool {
        let mut stage = Stage::Done;
        self.record(|recording, store| stage = store.sweep_step(inbox, sweep, recording));
        sweep.stage = stage;
        !matches!(stage, Stage::Done)
    }

    fn sweep_step(&self, inbox: &Inbox, sweep: &Sweep, recording: &mut Recording) -> Stage {
        let mut places = 0;
        let mut is_step_over = |change: Option<Change<'_>>| {
            change.into_iter().for_each(|change| recording.add(change));
            places += 1;
            places == STEP_PLACES || recording.bytes.len() >= STEP_BYTES
        };
        match sweep.stage {
            Stage::Rings { after } => {
                let rings = [&self.ring, &inbox.ring].into_iter();
                rings
                    .flat_map(|ring| ring.skip_sorted(move |entry| entry.number <= after))
                    .take_while(|entry| entry.number <= sweep.last)
                    .find(|entry| is_step_over(Some(Change::in_ring(entry))))
                    .map_or(Stage::Slots { next: 1 }, |entry| Stage::Rings { after: entry.number })
            }
            Stage::Slots { next } => {
                let is_due = |slot: &&Slot| (Number(1)..=sweep.last).contains(&slot.entry.number);
                let slot = |key| self.table.slots.get(Key(NonZeroU32::new(key)?)).filter(is_due);
                (next..self.table.slots.end())
                    .find(|&key| is_step_over(slot(key).map(Change::in_slot)))
                    .map_or(Stage::Notes { after: Number(0) }, |key| Stage::Slots { next: key + 1 })
            }
            Stage::Notes { after } => {
                (self.fifo.iter().flat_map(|fifo| fifo.accepted.after(after)))
                    .take_while(|note| note.number <= sweep.last)
                    .find(|note| is_step_over(Some(Change::Accepted(Note { ..*note }))))
                    .map_or(Stage::Done, |note| Stage::Notes { after: note.number })
            }
            Stage::Done => Stage::Done,
        }
    }

    fn last_number(&self, inbox: &Inbox) -> Number {
        self.fifo.as_ref().map_or(inbox.last_number, |fifo| fifo.last_number)
    }
}
