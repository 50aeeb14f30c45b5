//! Visiting everything that is live in a shard, a little at a time, while the shard keeps changing.

use super::Location;
use super::backlog::{BacklogEntry, Block, RUN_LENGTH, Run};
use super::record::{Change, DedupRecord, RECORD_SIZE};
use crate::message::SeqNo;
use crate::shard::inbox::Inbox;
use crate::shard::slot::Slot;
use crate::shard::state::ShardState;
use crate::util::collections::Key;
use std::num::NonZeroU32;

/// How many items one step visits. A shard is locked for no longer than that takes.
const STEP: usize = 256;

/// How far a visit has come. A message only ever moves from the backlog to a slot, and then stays
/// in that slot, so visiting them in that order misses none.
pub(crate) struct Cursor {
    /// The last message that had left the backlog at the start.
    dequeued: SeqNo,
    /// Later messages are left out, as they were recorded after the visit started.
    last: SeqNo,
    stage: Stage,
}

#[derive(Clone, Copy)]
enum Stage {
    Backlog { after: SeqNo },
    Slots { next: u32 },
    Dedup { after: SeqNo },
    Done,
}

enum Item<'a> {
    Entry(&'a BacklogEntry),
    Run(&'a Run),
    Slot(Key, &'a Slot),
    Dedup(DedupRecord<&'a str>),
}

/// Something live that points to blobs.
pub(crate) enum Live {
    /// A message, which is in the backlog if it has no slot.
    Message {
        seq_no: SeqNo,
        slot: Option<Key>,
        location: Location,
    },
    Run(Run),
}

/// About how much disk space a shard needs.
#[derive(Clone, Copy, Default)]
pub(crate) struct Size {
    pub(crate) blobs: u64,
    /// The length of a snapshot.
    pub(crate) records: u64,
}

impl ShardState {
    pub(crate) fn size_on_disk(&self) -> Size {
        let Some(recording) = self.recording() else { return Size::default() };
        let dedup = self.fifo.as_ref().and_then(|fifo| {
            let sample = fifo.dedup.newest()?;
            let text = (sample.id.len() + sample.group.len()) as u64;
            Some(fifo.dedup.len() as u64 * (RECORD_SIZE / 2 + text))
        });
        let backlog = &recording.backlog;
        let backlog_records = 2 * backlog.block_count() + backlog.len().min(2 * RUN_LENGTH);
        Size {
            blobs: recording.slot_blobs + backlog.footprint(),
            records: recording.slot_records
                + dedup.unwrap_or(0)
                + (1 + backlog_records as u64) * RECORD_SIZE,
        }
    }

    pub(crate) fn cursor(&self, inbox: &Inbox) -> Cursor {
        let last = self.last_seq_no(inbox);
        let first = self.backlog().and_then(|backlog| backlog.first());
        let dequeued = first.map_or(last, |(first, _)| SeqNo(first.0 - SeqNo::SHARDS as u64));
        Cursor { dequeued, last, stage: Stage::Backlog { after: SeqNo(0) } }
    }

    /// Records the next few items as they are now, and returns whether there are more.
    pub(crate) fn snapshot_step(&mut self, cursor: &mut Cursor) -> bool {
        // The backlog is taken out, so that it can be read while the recording is written.
        let Some(mut recording) = self.recording.take() else { return false };
        let backlog = std::mem::take(&mut recording.backlog);
        self.step(&backlog, cursor, |item| match item {
            Item::Entry(entry) => recording.add_old_entry(entry),
            Item::Run(run) => recording.add(Change::Run(run)),
            Item::Slot(_, slot) => recording.add_slot(slot),
            Item::Dedup(record) => recording.add(Change::Accepted(record)),
        });
        let is_done = matches!(cursor.stage, Stage::Done);
        if is_done && self.fifo.is_none() {
            // Only a salvage needs this, as it may read records from before the checkpoint.
            recording.add(Change::Trimmed(cursor.dequeued));
        }
        recording.backlog = backlog;
        self.recording = Some(recording);
        !is_done
    }

    /// Lists the next few items that point to blobs. Returns `None` at the end.
    pub(crate) fn live_step(&self, cursor: &mut Cursor) -> Option<Vec<Live>> {
        let backlog = self.backlog()?;
        if matches!(cursor.stage, Stage::Dedup { .. } | Stage::Done) {
            return None;
        }
        let mut live = Vec::new();
        self.step(backlog, cursor, |item| {
            live.extend(match item {
                Item::Entry(&BacklogEntry { seq_no, location, .. }) => {
                    Some(Live::Message { seq_no, slot: None, location })
                }
                Item::Run(run) => Some(Live::Run(run.clone())),
                Item::Slot(key, slot) => slot.location().map(|location| Live::Message {
                    seq_no: slot.stored.seq_no,
                    slot: Some(key),
                    location,
                }),
                Item::Dedup(_) => None,
            });
        });
        Some(live)
    }

    fn step(&self, backlog: &super::Backlog, cursor: &mut Cursor, mut visit: impl FnMut(Item<'_>)) {
        let last = cursor.last;
        cursor.stage = match cursor.stage {
            Stage::Backlog { after } => {
                let items = backlog.blocks_after(after).flat_map(|block| {
                    let (entries, run) = match block {
                        Block::Loaded(entries) => (Some(entries), None),
                        Block::Stored(run) => (None, Some(run)),
                    };
                    let entries = entries.into_iter().flatten().filter(|it| it.seq_no > after);
                    let entries = entries.map(|it| (it.seq_no..=it.seq_no, Item::Entry(it)));
                    entries.chain(run.map(|run| (run.first..=run.last, Item::Run(run))))
                });
                let mut stage = Stage::Slots { next: 1 };
                for (range, item) in items.take_while(|(it, _)| *it.start() <= last).take(STEP) {
                    visit(item);
                    stage = Stage::Backlog { after: *range.end() };
                }
                stage
            }
            Stage::Slots { next } => {
                let end = self.table.slots.end().min(next + STEP as u32);
                for key in (next..end).filter_map(NonZeroU32::new).map(Key) {
                    let slot = self.table.slots.get(key);
                    if let Some(slot) =
                        slot.filter(|it| (SeqNo(1)..=last).contains(&it.stored.seq_no))
                    {
                        visit(Item::Slot(key, slot));
                    }
                }
                if next < end {
                    Stage::Slots { next: end }
                } else {
                    Stage::Dedup { after: SeqNo(0) }
                }
            }
            Stage::Dedup { after } => {
                let records = self.fifo.iter().flat_map(|fifo| fifo.dedup.after(after));
                let mut stage = Stage::Done;
                for record in records.take_while(|record| record.seq_no <= last).take(STEP) {
                    stage = Stage::Dedup { after: record.seq_no };
                    visit(Item::Dedup(record));
                }
                stage
            }
            Stage::Done => Stage::Done,
        };
    }

    /// Points a message at a copy of its blob, if it is still where `seq_no` and `slot` say.
    pub(crate) fn relocate(&mut self, seq_no: SeqNo, slot: Option<Key>, copy: Location) {
        let Some(recording) = &mut self.recording else { return };
        match slot {
            Some(key) => {
                if let Some(slot) = self.table.slots.get_mut(key)
                    && slot.stored.seq_no == seq_no
                {
                    slot.set_location(copy);
                    recording.add_slot(slot);
                }
            }
            None => {
                if let Some(entry) = recording.backlog.entry_mut(seq_no) {
                    entry.location = copy;
                    let entry = *entry;
                    recording.add_old_entry(&entry);
                }
            }
        }
    }

    /// Replaces a run with one that has the same messages at other locations, if it is still here.
    pub(crate) fn relocate_run(&mut self, old: &Run, new: Run) {
        if let Some(recording) = &mut self.recording
            && recording.backlog.replace_run(old, Block::Stored(new.clone()))
        {
            recording.add(Change::Run(&new));
        }
    }
}
