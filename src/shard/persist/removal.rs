//! Removing messages from the middle of a backlog.
//!
//! A run never changes, so it is replaced by a shorter one. No run stays in memory, however many
//! of them lose a message.

use super::backlog::{BacklogEntry, Block, Run};
use super::record::{Change, DeliveryState, Recording};
use crate::message::SeqNo;
use crate::shard::lookup::FreshRemoval;
use crate::shard::state::ShardState;

impl ShardState {
    pub(in crate::shard) fn remove_from_backlog(&mut self, seq_no: SeqNo) -> FreshRemoval {
        let Some(recording) = &mut self.recording else { return FreshRemoval::Absent };
        if let Some(run) = recording.backlog.run_with(seq_no) {
            return FreshRemoval::Stored(run.clone());
        }
        let Some(entry) = recording.backlog.remove(seq_no) else { return FreshRemoval::Absent };
        recording.add_removal(&entry);
        self.free_from_backlog(1, entry.location.footprint());
        FreshRemoval::Removed(entry.message())
    }

    /// Removes the `wanted` messages, which are sorted, from a run that has these `entries`. Returns
    /// those that it had, or `None` if the run has gone or was replaced since it was read.
    pub(crate) fn remove_from_run(
        &mut self,
        run: &Run,
        entries: Vec<BacklogEntry>,
        wanted: &[SeqNo],
    ) -> Option<Vec<SeqNo>> {
        let oldest_retained = self.oldest_retained();
        let recording = self.recording.as_mut()?;
        recording.backlog.run_with(run.first).filter(|current| current.index == run.index)?;
        let (removed, kept): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| {
            entry.retention_start >= oldest_retained && wanted.binary_search(&entry.seq_no).is_ok()
        });
        if removed.is_empty() {
            return Some(Vec::new());
        }
        removed.iter().for_each(|entry| recording.add_removal(entry));
        let shorter = (!kept.is_empty()).then(|| recording.recorder.store_run(&kept));
        if let Some(shorter) = &shorter {
            recording.add(Change::Run(shorter));
        }
        recording.backlog.replace_block(run.first, shorter.map(Block::Stored));
        let footprint = removed.iter().map(|entry| entry.location.footprint()).sum();
        self.free_from_backlog(removed.len(), footprint);
        Some(removed.iter().map(|entry| entry.seq_no).collect())
    }
}

impl Recording {
    /// Records the removal as a move to a slot, followed by the removal of that slot.
    fn add_removal(&mut self, entry: &BacklogEntry) {
        self.add(Change::Dequeued(entry.seq_no, DeliveryState::fresh(entry.retention_start)));
        self.add(Change::Removed(entry.seq_no));
    }
}
