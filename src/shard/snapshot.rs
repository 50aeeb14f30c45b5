//! Restating a whole shard a little at a time, while it goes on changing.

use super::change::{Change, Note, OVERHEAD, Recording};
use super::inbox::Inbox;
use super::slot::Slot;
use super::state::Store;
use crate::message::Number;
use crate::util::collections::Key;
use std::num::NonZeroU32;

/// One step of a sweep ends after this many places, or this many bytes.
const STEP_PLACES: usize = 1024;
const STEP_BYTES: usize = 128 << 10;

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

impl Store {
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
