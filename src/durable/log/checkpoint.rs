//! Completing a checkpoint, and removing the segments that it makes obsolete.
//!
//! A checkpoint is a stretch of the log whose records describe everything that is live. Other
//! records may be mixed in. Recovery starts at the latest complete one, so an earlier segment is
//! needed only if a record since that start points to a blob in it.

use super::Log;
use super::segment::Salt;
use crate::durable::Result;
use crate::shard::{Location, Position};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

/// Keeps every segment that was in use when it was taken from being removed.
#[derive(Clone, Default)]
pub(in crate::durable) struct Pin(Arc<()>);

/// An entry of the segment table, which lists the segments before a checkpoint that are in use.
#[derive(Serialize, Deserialize)]
pub(super) struct TableEntry {
    pub(super) start: Position,
    pub(super) salt: Salt,
    pub(super) used: u64,
}

/// How much of a segment a checkpoint found to be live.
pub(in crate::durable) struct SegmentUsage {
    pub(in crate::durable) start: Position,
    pub(in crate::durable) size: u64,
    pub(in crate::durable) live: u64,
}

impl Log {
    pub(in crate::durable) fn pin(&self) -> Pin {
        self.state.lock().pin.clone()
    }

    /// The start of the segment that `position` is in.
    pub(in crate::durable) fn segment_start(&self, position: Position) -> Position {
        self.state.lock().segment_at(position).map_or(position, |file| file.segment.start)
    }

    /// The total footprint of `locations` in each segment that has any, by the segment's start.
    pub(in crate::durable) fn footprints(
        &self,
        locations: impl Iterator<Item = Location>,
    ) -> BTreeMap<Position, u64> {
        let (state, mut totals) = (self.state.lock(), BTreeMap::new());
        for location in locations {
            let file = state.segment_at(location.position);
            let start = file.map_or(location.position, |file| file.segment.start);
            *totals.entry(start).or_default() += location.footprint();
        }
        totals
    }

    /// The position where the next frame will start.
    pub(in crate::durable) fn position(&self) -> Position {
        self.state.lock().tail.end()
    }

    /// How many bytes an opening would have to replay.
    pub(in crate::durable) fn replay_size(&self) -> u64 {
        let start = self.manifest.lock().manifest.checkpoint;
        self.position().0.saturating_sub(start.0)
    }

    /// The space taken by the segments that were started since the latest checkpoint began, and by
    /// those started since it ended.
    pub(in crate::durable) fn space_since_checkpoint(&self) -> (u64, u64) {
        let file = self.manifest.lock();
        let start = file.manifest.checkpoint;
        let end = file.manifest.segment_table.map_or(start, |table| table.position);
        drop(file);
        let state = self.state.lock();
        let since = |from| state.segments.range(from..).map(|(_, file)| self.cost_of(file)).sum();
        (since(start), since(end))
    }

    /// Returns the start of a new checkpoint. Only one may be in progress at a time.
    pub(in crate::durable) fn begin_checkpoint(&self) -> Position {
        let mut state = self.state.lock();
        state.tail.seal_frame(self.synced());
        state.referenced.clear();
        state.tail.end()
    }

    /// Makes the checkpoint at `start` the one that recovery begins with, once it is on the disk.
    /// Returns the earlier segments that are still in use.
    pub(in crate::durable) fn finish_checkpoint(
        &self,
        start: Position,
    ) -> Result<Vec<SegmentUsage>> {
        let state = self.state.lock();
        let first_replayed = state.segment_at(start).map_or(start, |file| file.segment.start);
        let known: BTreeSet<_> = state.obsolete.iter().flat_map(|(_, starts)| starts).collect();
        let (mut table, mut usage, mut obsolete) = (Vec::new(), Vec::new(), Vec::new());
        for (&start, file) in state.segments.range(..first_replayed) {
            if let Some(&live) = state.referenced.get(&start) {
                table.push(TableEntry { start, salt: file.segment.salt, used: file.used });
                usage.push(SegmentUsage { start, size: self.cost_of(file), live });
            } else if !known.contains(&start) {
                obsolete.push(start);
            }
        }
        drop(state);

        let table = postcard::to_allocvec(&table).expect("a `Vec` takes any bytes");
        let table = self.append_blob(table.len(), |buffer| buffer.extend(&table));
        self.sync()?;
        let synced = self.synced();
        self.save_manifest(|manifest| {
            (manifest.checkpoint, manifest.segment_table) = (start, Some(table));
            manifest.synced = manifest.synced.max(synced);
        })?;
        let mut state = self.state.lock();
        let pin = mem::take(&mut state.pin);
        state.obsolete.push_back((pin, obsolete));
        Ok(usage)
    }

    /// Removes the obsolete segments that no reader has pinned. Those in `keep` are renamed.
    pub(in crate::durable) fn remove_obsolete(&self, keep: &BTreeSet<Position>) -> Result<()> {
        loop {
            let mut state = self.state.lock();
            let Some((Pin(pin), starts)) = state.obsolete.front() else { return Ok(()) };
            if Arc::strong_count(pin) > 1 {
                return Ok(());
            }
            let Some(file) = starts.last().and_then(|start| state.segments.get(start)) else {
                state.obsolete.pop_front();
                continue;
            };
            let (segment, used, size) = (file.segment.clone(), file.used, file.allocated);
            drop(state);

            let name = segment.name();
            self.open_files.lock().retain(|(start, _)| *start != segment.start);
            if keep.contains(&segment.start) {
                self.directory.set_aside(&name)?;
            } else {
                self.dispose_of(&name, size)?;
            }
            let mut state = self.state.lock();
            state.obsolete[0].1.pop();
            state.segments.remove(&segment.start);
            state.allocated -= size;
            state.cache.remove(segment.start..segment.start + used);
        }
    }
}
