//! Reading blobs, from memory or from segment files.

use super::cache::{Extent, Hold};
use super::segment::{Corruption, Segment};
use super::{Log, State};
use crate::durable::Result;
use crate::durable::disk::File;
use crate::error::StoreError;
use crate::shard::{Location, Position};
use std::sync::Arc;

/// How many segments are kept open for reading.
const OPEN_FILES: usize = 32;

/// Two blobs are read with one call if no more than this many bytes lie between them.
const MAX_GAP: u64 = 4096;

/// A blob up to this size is checked under the lock, which is quicker than sharing its segment.
const SMALL_BLOB: usize = 2048;

impl State {
    /// The stored bytes of a blob, if they are in memory.
    #[inline]
    fn stored(&mut self, location: Location) -> Option<&[u8]> {
        let tail = &self.tail;
        let unwritten = || tail.unwritten.iter().find_map(|(_, buffer)| buffer.get(location));
        tail.buffer.get(location).or_else(|| self.cache.get(location)).or_else(unwritten)
    }
}

impl Log {
    pub(in crate::durable) fn is_cached(&self, location: Location) -> bool {
        self.state.lock().stored(location).is_some()
    }

    /// Until the result is dropped, [`read_cached`](Self::read_cached) finds every blob for which
    /// [`is_cached`](Self::is_cached) has returned `true`.
    pub(in crate::durable) fn hold_cache(&self) -> Hold {
        self.state.lock().cache.hold()
    }

    /// Returns a blob's contents if it is in memory and intact. It does no I/O.
    #[inline]
    pub(in crate::durable) fn read_cached(&self, location: Location) -> Option<Vec<u8>> {
        let mut state = self.state.lock();
        let mut blob = match state.stored(location) {
            Some(stored) => stored.to_vec(),
            None => state.cache.get_evicted(location)?.to_vec(),
        };
        let segment = &state.segment_at(location.position)?.segment;
        if blob.len() <= SMALL_BLOB {
            return segment.open_blob(location.position, &mut blob).ok().map(|()| blob);
        }
        let segment = segment.clone();
        drop(state);
        segment.open_blob(location.position, &mut blob).ok().map(|()| blob)
    }

    /// Returns a blob's contents, without adding them to the cache. The caller needs a
    /// [`Pin`](super::Pin) from before it got the location.
    pub(in crate::durable) fn read(&self, location: Location) -> Result<Vec<u8>> {
        if let Some(blob) = self.read_cached(location) {
            return Ok(blob);
        }
        let (segment, mut blob) = self.read_stored(location)?;
        match segment.open_blob(location.position, &mut blob) {
            Ok(()) => Ok(blob),
            Err(Corruption::Checksum) => {
                Err(self.damaged(location.position, "a checksum is wrong"))
            }
            Err(Corruption::Authentication) => {
                Err(self.damaged(location.position, "the data fails authentication"))
            }
        }
    }

    /// Returns a blob's bytes as they are in its file, unchecked.
    pub(in crate::durable) fn read_unchecked(&self, location: Location) -> Result<Vec<u8>> {
        self.read_stored(location).map(|(_, bytes)| bytes)
    }

    fn read_stored(&self, location: Location) -> Result<(Arc<Segment>, Vec<u8>)> {
        let segment = self.segment_of(location);
        let missing = || self.damaged(location.position, "its segment is missing or ends early");
        let segment = segment.ok_or_else(missing)?;
        let offset = segment.offset(location.position);
        let bytes = self.open_for_reading(&segment)?.read(offset, location.len.into())?;
        Ok((segment, bytes))
    }

    /// The segment that holds all of `location`.
    fn segment_of(&self, location: Location) -> Option<Arc<Segment>> {
        let state = self.state.lock();
        let file = state.segment_at(location.position)?;
        let end = file.segment.offset(location.position).checked_add(location.len.into())?;
        (end <= file.used).then(|| file.segment.clone())
    }

    /// Brings blobs into the cache, with one read for those that lie close together. The result
    /// keeps their extents from being evicted. The blobs are checked only when they are read.
    pub(in crate::durable) fn prefetch(
        &self,
        locations: impl IntoIterator<Item = Location>,
    ) -> Result<Vec<Arc<Extent>>> {
        let mut locations = Vec::from_iter(locations);
        locations.sort_unstable_by_key(|location| location.position);
        let mut reads: Vec<(Arc<Segment>, Position, Position)> = Vec::new();
        let mut extents = Vec::new();
        let mut state = self.state.lock();
        for location in locations {
            if state.stored(location).is_some() {
                if let Some(extent) = state.cache.extent_of(location)
                    && !extents.last().is_some_and(|last| Arc::ptr_eq(last, extent))
                {
                    extents.push(extent.clone());
                }
                continue;
            }
            let Some(file) = state.segment_at(location.position) else { continue };
            let end = (location.position + location.len.into()).min(file.segment.start + file.used);
            match reads.last_mut() {
                _ if end <= location.position => {}
                Some((segment, _, last))
                    if segment.start == file.segment.start
                        && location.position <= *last + MAX_GAP =>
                {
                    *last = end.max(*last);
                }
                _ => reads.push((file.segment.clone(), location.position, end)),
            }
        }
        drop(state);
        if reads.len() > 1 {
            // The disk can then work on all of the reads at once.
            for (segment, start, end) in &reads {
                self.open_for_reading(segment)?.will_read(segment.offset(*start), end.0 - start.0);
            }
        }
        for (segment, start, end) in reads {
            let file = self.open_for_reading(&segment)?;
            let bytes = file.read(segment.offset(start), end.0 - start.0)?;
            extents.push(self.state.lock().cache.insert(Arc::new(Extent { start, bytes })));
        }
        Ok(extents)
    }

    /// Opens a segment, or finds it among those that are open.
    pub(super) fn open_for_reading(&self, segment: &Segment) -> Result<Arc<File>> {
        let mut files = self.open_files.lock();
        let known = files.iter().rposition(|(start, _)| *start == segment.start);
        let file = match known.and_then(|index| files.remove(index)) {
            Some((_, file)) => file,
            None => {
                let excess = (files.len() + 1).saturating_sub(OPEN_FILES);
                files.drain(..excess);
                Arc::new(self.directory.open(&segment.name())?)
            }
        };
        files.push_back((segment.start, file.clone()));
        Ok(file)
    }

    /// The error for damage at `position`, with the file and the offset that it lies at.
    pub(in crate::durable) fn damaged(
        &self,
        position: Position,
        problem: &'static str,
    ) -> StoreError {
        let state = self.state.lock();
        let start = state.segment_at(position).map_or(position, |file| file.segment.start);
        self.directory.damaged(&super::segment::file_name(start), position.0 - start.0, problem)
    }
}
