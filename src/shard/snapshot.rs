//! Restating a whole shard a little at a time, while it goes on changing.

use super::change::{Change, DedupRecord, OVERHEAD, Recording};
use super::inbox::Inbox;
use super::slot::Slot;
use super::state::ShardState;
use crate::message::SeqNo;
use crate::util::collections::Key;
use std::num::NonZeroU32;

/// One step of a sweep ends after this many places, or this many bytes.
const STEP_ITEMS: usize = 1024;
const STEP_BYTES: usize = 128 << 10;

/// How far the restating of a shard has come. A message only ever moves from a ring to a slot,
/// and stays there, so visiting them in that order misses none.
pub(crate) struct SnapshotCursor {
    /// Later messages were recorded as they came.
    last: SeqNo,
    stage: Stage,
}

#[derive(Clone, Copy)]
enum Stage {
    Rings { after: SeqNo },
    Slots { next: u32 },
    DedupRecords { after: SeqNo },
    Done,
}

impl ShardState {
    /// About how many bytes a sweep would record.
    pub(crate) fn live_bytes(&self) -> u64 {
        let dedup_records = self.fifo.as_ref().and_then(|fifo| {
            let sample = fifo.dedup.newest()?;
            Some(
                fifo.dedup.len() as u64
                    * (OVERHEAD + (sample.id.len() + sample.group.len()) as u64),
            )
        });
        self.recording
            .as_ref()
            .map_or(0, |recording| recording.live_bytes + dedup_records.unwrap_or(0))
    }

    /// Records which numbers have been used, and which deduplication ids forgotten.
    pub(crate) fn record_seq_nos(&mut self, inbox: &Inbox) {
        self.record(|recording, state| {
            let last = state.last_seq_no(inbox);
            let first = state.fifo.as_ref().and_then(|fifo| fifo.dedup.after(SeqNo(0)).next());
            let first_dedup = first.map_or(SeqNo(last.0 + 1), |dedup_record| dedup_record.seq_no);
            recording.add(Change::Numbered { last, first_dedup });
        });
    }

    pub(crate) fn start_snapshot(&self, inbox: &Inbox) -> SnapshotCursor {
        SnapshotCursor { last: self.last_seq_no(inbox), stage: Stage::Rings { after: SeqNo(0) } }
    }

    /// Restates a little more of the shard, and returns whether more is left.
    pub(crate) fn snapshot_step(&mut self, inbox: &Inbox, cursor: &mut SnapshotCursor) -> bool {
        let mut stage = Stage::Done;
        self.record(|recording, state| stage = state.snapshot_next(inbox, cursor, recording));
        cursor.stage = stage;
        !matches!(stage, Stage::Done)
    }

    fn snapshot_next(
        &self,
        inbox: &Inbox,
        cursor: &SnapshotCursor,
        recording: &mut Recording,
    ) -> Stage {
        let mut visited = 0;
        let mut is_step_over = |change: Option<Change<'_>>| {
            change.into_iter().for_each(|change| recording.add(change));
            visited += 1;
            visited == STEP_ITEMS || recording.bytes.len() >= STEP_BYTES
        };
        match cursor.stage {
            Stage::Rings { after } => {
                let rings = [&self.ring, &inbox.ring].into_iter();
                rings
                    .flat_map(|ring| ring.skip_sorted(move |stored| stored.seq_no <= after))
                    .take_while(|stored| stored.seq_no <= cursor.last)
                    .find(|stored| is_step_over(Some(Change::in_ring(stored))))
                    .map_or(Stage::Slots { next: 1 }, |stored| Stage::Rings {
                        after: stored.seq_no,
                    })
            }
            Stage::Slots { next } => {
                let is_due = |slot: &&Slot| (SeqNo(1)..=cursor.last).contains(&slot.stored.seq_no);
                let slot = |key| self.table.slots.get(Key(NonZeroU32::new(key)?)).filter(is_due);
                (next..self.table.slots.end())
                    .find(|&key| is_step_over(slot(key).map(Change::in_slot)))
                    .map_or(Stage::DedupRecords { after: SeqNo(0) }, |key| Stage::Slots {
                        next: key + 1,
                    })
            }
            Stage::DedupRecords { after } => (self
                .fifo
                .iter()
                .flat_map(|fifo| fifo.dedup.after(after)))
            .take_while(|dedup_record| dedup_record.seq_no <= cursor.last)
            .find(|dedup_record| {
                is_step_over(Some(Change::Accepted(DedupRecord { ..*dedup_record })))
            })
            .map_or(Stage::Done, |dedup_record| Stage::DedupRecords { after: dedup_record.seq_no }),
            Stage::Done => Stage::Done,
        }
    }

    fn last_seq_no(&self, inbox: &Inbox) -> SeqNo {
        self.fifo.as_ref().map_or(inbox.last_seq_no, |fifo| fifo.last_seq_no)
    }
}
