//! Reading the log when a store is opened, and telling an interrupted write from damage.
//!
//! A power cut can drop or garble any frame that was not synced, and keep later ones. So each
//! frame, and the manifest, records how far the log had been synced when it was written. A break
//! in the log is damage if it lies before such a position. Otherwise it is the end of the log.

use super::manifest::{MANIFEST, ManifestFile, key_refused};
use super::segment::{Corruption, HEADER, Header, Salt, Segment, file_name, number_in};
use super::space::SPARE_SUFFIX;
use super::write::Tail;
use super::{Log, LogOptions, SegmentFile, checkpoint::TableEntry};
use crate::durable::Result;
use crate::durable::cipher::{DataKey, Provider};
use crate::durable::disk::Directory;
use crate::error::StoreError;
use crate::shard::{Location, Position};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

const SEGMENT_SUFFIX: &str = ".log";

/// What to do about damage.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::durable) enum Mode {
    /// Fail.
    Strict,
    /// Skip it, and list it as a [`Loss`].
    Salvage,
}

/// A part of a store that a salvage could not read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Loss {
    /// The file, under the name that it had. A damaged segment is kept, with `.damaged` added.
    pub file: PathBuf,
    /// The bytes that were skipped. The range is empty where bytes are missing.
    pub bytes: Range<u64>,
    /// What was wrong.
    pub problem: &'static str,
}

impl Loss {
    /// The error for the same damage, outside a salvage.
    pub(in crate::durable) fn to_error(&self) -> StoreError {
        let Self { file, bytes, problem } = self;
        StoreError::Damaged { file: file.clone(), offset: bytes.start, problem }
    }
}

/// A log that is being read. No file changes until [`resume`](Self::resume).
pub(in crate::durable) struct Recovery {
    log: Log,
    mode: Mode,
    /// The length of each segment file, by its start.
    files: BTreeMap<Position, u64>,
    /// The segments from the checkpoint on or, in a salvage, all of them. Each has its header.
    readable: Vec<(Arc<Segment>, Header)>,
    checkpoint: Range<Position>,
    /// The end of the last frame that was accepted.
    end: Position,
    /// The highest position that the log is known to have been synced to.
    synced: Position,
    /// The stretches that could not be read, and why.
    breaks: Vec<(Range<Position>, &'static str)>,
    was_closed: bool,
    manifest_problem: Option<&'static str>,
}

/// Whether a file of this name is a segment or a spare.
pub(in crate::durable) fn is_log_file(name: &str) -> bool {
    [SEGMENT_SUFFIX, SPARE_SUFFIX].iter().any(|suffix| number_in(name, suffix).is_some())
}

impl Log {
    /// Starts an empty log. The directory is not a store until the manifest is first saved, by
    /// [`publish`](Self::publish) or by a checkpoint.
    pub(in crate::durable) fn create(
        directory: Directory,
        key: Option<(DataKey, Vec<u8>)>,
        options: LogOptions,
    ) -> Self {
        let (key, wrapped) = key.unzip();
        Self::new(directory, ManifestFile::new(wrapped), key, options)
    }

    /// Generates the data key of a new store, and wraps it.
    pub(in crate::durable) fn new_key(
        directory: &Directory,
        provider: &Provider,
    ) -> Result<(DataKey, Vec<u8>)> {
        let key = DataKey::generate(provider).map_err(key_refused(directory))?;
        key.wrap(provider).map(|wrapped| (key, wrapped)).map_err(key_refused(directory))
    }

    /// Saves the manifest of a new store.
    pub(in crate::durable) fn publish(&self) -> Result<()> {
        self.save_manifest(|_| ())
    }
}

impl Recovery {
    /// Reads the manifest and the segments' headers. `listing` has the name and the length of each
    /// file in the directory.
    pub(in crate::durable) fn new(
        directory: Directory,
        listing: &[(String, u64)],
        provider: Option<&Provider>,
        mode: Mode,
        options: LogOptions,
    ) -> Result<Self> {
        let length = listing.iter().find(|(name, _)| name == MANIFEST).map_or(0, |file| file.1);
        let (loaded, manifest_problem) = match ManifestFile::load(&directory, length, provider) {
            Err(StoreError::Damaged { problem, .. }) if mode == Mode::Salvage => {
                ((ManifestFile::new(None), None), Some(problem))
            }
            loaded => (loaded?, None),
        };
        let (file, key) = loaded;
        let manifest = file.manifest.clone();
        let log = Log::new(directory, file, key, options);
        let mut files = BTreeMap::new();
        for (name, length) in listing {
            if let Some(start) = number_in(name, SEGMENT_SUFFIX) {
                files.insert(Position(start), *length);
            } else if let Some(number) = number_in(name, SPARE_SUFFIX) {
                let spares = &mut log.state.lock().spares;
                spares.add(name.clone(), *length, None);
                spares.next_number = number + 1;
            }
        }
        let checkpoint_end = manifest.segment_table.map_or(manifest.checkpoint, |it| it.position);
        let mut recovery = Self {
            log,
            mode,
            files,
            readable: Vec::new(),
            checkpoint: manifest.checkpoint..checkpoint_end,
            end: manifest.checkpoint,
            synced: manifest.synced,
            breaks: Vec::new(),
            was_closed: manifest.is_closed,
            manifest_problem,
        };
        if manifest.is_closed && recovery.files.range(manifest.synced..).next().is_some() {
            // Opening clears the flag before it starts a segment.
            let problem = "it is older than the segments";
            if mode == Mode::Strict {
                return Err(recovery.log.directory.damaged(MANIFEST, 0, problem));
            }
            (recovery.was_closed, recovery.manifest_problem) = (false, Some(problem));
        }
        recovery.read_headers()?;
        if manifest_problem.is_some() {
            recovery.check_needs_no_key(provider)?;
        }
        if let Some(table) = manifest.segment_table.filter(|_| mode == Mode::Strict) {
            let malformed = |_| recovery.log.damaged(table.position, "a record is malformed");
            let table = postcard::from_bytes(&recovery.log.read(table)?).map_err(malformed)?;
            recovery.add_listed_segments(table)?;
        }
        Ok(recovery)
    }

    fn read_headers(&mut self) -> Result<()> {
        let first = self.files.range(..=self.checkpoint.start).next_back();
        let first = first.filter(|_| self.mode == Mode::Strict).map_or(Position(0), |it| *it.0);
        let mut files = self.files.range(first..).peekable();
        while let Some((&start, &length)) = files.next() {
            let bytes = self.log.directory.open(&file_name(start))?.read(0, HEADER as u64)?;
            let follows = |header: &Header| {
                self.mode == Mode::Salvage
                    || self.readable.last().is_none_or(|(last, _)| last.salt == header.previous)
            };
            let Some(header) = Header::parse(start, &bytes).filter(follows) else {
                if self.mode == Mode::Strict {
                    break;
                }
                continue;
            };
            let segment = Arc::new(Segment::new(start, header.salt, self.log.key.as_ref()));
            let used = files.peek().map_or(length, |(next, _)| length.min(next.0 - start.0));
            let file = SegmentFile { segment: segment.clone(), used, allocated: length };
            self.log.state.lock().add_segment(file);
            self.readable.push((segment, header));
        }
        Ok(())
    }

    /// Without its manifest, only a store that is not encrypted can be salvaged.
    fn check_needs_no_key(&self, provider: Option<&Provider>) -> Result<()> {
        let directory = &self.log.directory;
        if self.readable.iter().any(|(_, header)| header.is_encrypted) {
            return Err(directory.damaged(MANIFEST, 0, "the only copies of the data key are lost"));
        }
        super::manifest::unwrap_key(directory, None, provider).map(drop)
    }

    fn add_listed_segments(&self, table: Vec<TableEntry>) -> Result<()> {
        for TableEntry { start, salt, used } in table {
            let damaged = |at, problem| self.log.directory.damaged(&file_name(start), at, problem);
            let allocated =
                *self.files.get(&start).ok_or_else(|| damaged(0, "the file is missing"))?;
            if allocated < used {
                return Err(damaged(allocated, "the file ends early"));
            }
            let segment = Arc::new(Segment::new(start, salt, self.log.key.as_ref()));
            self.log.state.lock().add_segment(SegmentFile { segment, used, allocated });
        }
        Ok(())
    }

    pub(in crate::durable) fn log(&self) -> &Log {
        &self.log
    }

    pub(in crate::durable) fn was_closed(&self) -> bool {
        self.was_closed
    }

    /// Passes the records of each frame since the checkpoint to `apply`, in order. `apply` returns
    /// whether they were well formed.
    pub(in crate::durable) fn replay(
        &mut self,
        apply: impl FnMut(&Log, &[u8]) -> Result<bool>,
    ) -> Result<()> {
        self.replay_from(self.checkpoint.start, apply)
    }

    /// Like [`replay`](Self::replay), but also for the frames before the checkpoint that still
    /// exist. A salvage uses this if the checkpoint is damaged.
    pub(in crate::durable) fn replay_everything(
        &mut self,
        apply: impl FnMut(&Log, &[u8]) -> Result<bool>,
    ) -> Result<()> {
        self.replay_from(Position(0), apply)
    }

    fn replay_from(
        &mut self,
        from: Position,
        mut apply: impl FnMut(&Log, &[u8]) -> Result<bool>,
    ) -> Result<()> {
        (self.end, self.breaks) = (from, Vec::new());
        for index in 0..self.readable.len() {
            let segment = self.readable[index].0.clone();
            self.replay_segment(&segment, from, &mut apply)?;
        }
        if self.end < self.synced && (self.mode == Mode::Salvage || self.breaks.is_empty()) {
            self.note_gap(self.synced);
        }
        match self.breaks.first() {
            Some((bytes, problem)) if self.mode == Mode::Strict && bytes.start < self.synced => {
                let (file, offset) = self.file_at(bytes.start);
                Err(self.log.directory.damaged(&file, offset, problem))
            }
            _ => Ok(()),
        }
    }

    fn replay_segment(
        &mut self,
        segment: &Segment,
        from: Position,
        apply: &mut impl FnMut(&Log, &[u8]) -> Result<bool>,
    ) -> Result<()> {
        let used = self.log.state.lock().segments[&segment.start].used;
        let start = from.max(segment.start + HEADER as u64);
        let limit = segment.start + used;
        let limit = if self.was_closed { limit.min(self.synced) } else { limit };
        if start >= limit {
            return Ok(());
        }
        let file = self.log.open_for_reading(segment)?;
        let mut bytes = file.read(segment.offset(start), limit.0 - start.0)?;
        let mut offset = 0;
        while let Some(frame) = segment.find_frame(start + offset as u64, &bytes[offset..]) {
            let span = frame.span();
            offset = (span.end.0 - start.0) as usize;
            self.synced = self.synced.max(frame.synced());
            // After a break, frames are read only to learn how far the log had been synced.
            let is_first = span.start == segment.start + HEADER as u64;
            if span.start != self.end && !(is_first && segment.start == self.end) {
                self.note_gap(if is_first { segment.start } else { span.start });
            }
            if self.mode == Mode::Strict && !self.breaks.is_empty() {
                continue;
            }
            let problem = match segment.open_frame(&frame, &mut bytes[offset - frame.len()..offset])
            {
                Ok(records) if apply(&self.log, records)? => None,
                Ok(_) if self.mode == Mode::Strict => {
                    return Err(self.log.damaged(span.start, "a record is malformed"));
                }
                Ok(_) => Some("a record is malformed"),
                Err(Corruption::Checksum) => Some("a checksum is wrong"),
                Err(Corruption::Authentication) if self.mode == Mode::Strict => {
                    let file = self.log.directory.path.join(segment.name());
                    return Err(StoreError::Tampered { file, offset: segment.offset(span.start) });
                }
                Err(Corruption::Authentication) => Some("a frame fails authentication"),
            };
            self.breaks.extend(problem.map(|problem| (span.clone(), problem)));
            if self.mode == Mode::Salvage || problem.is_none() {
                self.end = span.end;
            }
        }
        Ok(())
    }

    /// Notes that no intact frame lies between the last one and `next`.
    fn note_gap(&mut self, next: Position) {
        if self.mode == Mode::Salvage || self.breaks.is_empty() {
            self.breaks.push((self.end..next, "there is no intact frame"));
        }
    }

    /// The name of the file that `position` is in or belongs in, and its offset there.
    fn file_at(&self, position: Position) -> (String, u64) {
        match self.files.range(..=position).next_back() {
            Some((&start, &length)) if position.0 - start.0 <= length => {
                (file_name(start), position.0 - start.0)
            }
            _ => (file_name(position), 0),
        }
    }

    /// Whether the latest replay read the whole checkpoint.
    pub(in crate::durable) fn is_checkpoint_intact(&self) -> bool {
        self.manifest_problem.is_none()
            && self.breaks.iter().all(|(bytes, _)| bytes.start >= self.checkpoint.end)
    }

    /// Describes a blob that could not be read.
    pub(in crate::durable) fn blob_loss(&self, location: Location, problem: &'static str) -> Loss {
        self.loss(location.position..location.position + location.len.into(), problem)
    }

    fn loss(&self, bytes: Range<Position>, problem: &'static str) -> Loss {
        let (name, offset) = self.file_at(bytes.start);
        let length = self.files.range(..=bytes.start).next_back().map_or(0, |file| *file.1);
        let end = (offset + (bytes.end.0 - bytes.start.0)).min(length).max(offset);
        Loss { file: self.log.directory.path.join(name), bytes: offset..end, problem }
    }

    /// What the latest replay of a salvage skipped. Gaps before the checkpoint are normal.
    pub(in crate::durable) fn losses(&self) -> Vec<Loss> {
        let file = self.log.directory.path.join(MANIFEST);
        let manifest = self.manifest_problem.map(|problem| Loss { file, bytes: 0..0, problem });
        let is_expected = |bytes: &Range<Position>| {
            bytes.end <= self.checkpoint.start
                || (self.checkpoint.start == Position(0)
                    && self.is_between_files(bytes)
                    && self.manifest_problem.is_some())
        };
        let breaks = self.breaks.iter().filter(|(bytes, _)| !is_expected(bytes));
        manifest
            .into_iter()
            .chain(breaks.map(|(at, problem)| self.loss(at.clone(), problem)))
            .collect()
    }

    fn is_between_files(&self, bytes: &Range<Position>) -> bool {
        self.files.contains_key(&bytes.end) && self.files.range(bytes.clone()).next().is_none()
    }

    /// Checks the redundant copies of the manifest and of the segments' headers, of which an
    /// ordinary opening needs only one.
    pub(in crate::durable) fn damaged_copies(&self) -> Result<Vec<Loss>> {
        let problem = "one of its two copies is not intact";
        // A crash can interrupt the writing of a copy, but only while the store is open.
        let slot = self.log.manifest.lock().damaged_slot.filter(|_| self.was_closed);
        let file = self.log.directory.path.join(MANIFEST);
        let mut losses = Vec::from_iter(slot.map(|at| Loss { file, bytes: at..at, problem }));
        let state = self.log.state.lock();
        let synced = state.segments.range(..self.synced).map(|(_, file)| file.segment.clone());
        let segments: Vec<_> = synced.collect();
        drop(state);
        for segment in segments {
            let bytes = self.log.open_for_reading(&segment)?.read(0, HEADER as u64)?;
            let header = Header::parse(segment.start, &bytes).filter(|it| it.salt == segment.salt);
            if header.is_none_or(|header| segment.header(header.previous) != bytes) {
                let header = segment.start..segment.start + HEADER as u64;
                losses.push(self.loss(header, "its header is not intact"));
            }
        }
        Ok(losses)
    }

    /// Returns the log for reading only.
    pub(in crate::durable) fn into_read_only(self) -> Log {
        self.log.stop(StoreError::ReadOnly { dir: self.log.directory.path.clone() });
        self.log
    }

    /// Discards any interrupted write, and makes the log ready for appending. It needs no new space.
    pub(in crate::durable) fn resume(mut self) -> Result<Log> {
        let directory = self.log.directory.clone();
        directory.lock_for_writing()?;
        let mut state = self.log.state.lock();
        for (_, file) in state.segments.split_off(&self.end) {
            state.allocated -= file.allocated;
        }
        let (mut salt, end) = (Salt::default(), self.end);
        if let Some(mut last) = state.segments.last_entry() {
            let last = last.get_mut();
            (salt, last.used) = (last.segment.salt, last.segment.offset(end));
        }
        // Their names may be given to new segments, so they must be gone from the disk first.
        for (start, length) in self.files.split_off(&end) {
            let spare = state.spares.new_name();
            directory.rename(&file_name(start), &spare)?;
            state.spares.add(spare, length, None);
        }
        self.files.retain(|start, _| !state.segments.contains_key(start));
        drop(state);
        self.log.open_files.lock().clear();
        self.rewrite_unsynced()?;
        directory.sync()?;
        self.start_appending(end, salt);
        self.log.save_manifest(|manifest| (manifest.synced, manifest.is_closed) = (end, false))?;
        for (start, length) in self.files {
            self.log.dispose_of(&file_name(start), length)?;
        }
        Ok(self.log)
    }

    /// Writes the frames that are not known to be synced again, and syncs them. After a failed
    /// sync, the system may go on showing bytes that it will never store.
    fn rewrite_unsynced(&self) -> Result<()> {
        for (segment, _) in self.readable.iter().filter(|(it, _)| it.start < self.end) {
            let end = segment.start + self.log.state.lock().segments[&segment.start].used;
            let start = self.synced.max(segment.start);
            if start < end {
                let (file, offset) = (self.log.open_for_reading(segment)?, segment.offset(start));
                file.write(offset, &file.read(offset, end.0 - start.0)?)?;
                file.sync()?;
            }
        }
        Ok(())
    }

    /// Makes the log ready for appending after everything that it has, damaged or not. The store
    /// stays damaged until a checkpoint is complete. Also returns the files that are unreadable.
    pub(in crate::durable) fn resume_after_damage(self) -> Result<(Log, BTreeSet<String>)> {
        self.log.directory.lock_for_writing()?;
        let ends = self.files.iter().map(|(&start, &length)| start + length.max(1));
        self.start_appending(ends.fold(self.synced, Position::max), Salt::default());
        let state = self.log.state.lock();
        let unreadable = self.files.keys().filter(|start| !state.segments.contains_key(start));
        let unreadable = unreadable.map(|&start| file_name(start)).collect();
        drop(state);
        // Until the next checkpoint, no manifest may mark the damaged part of the log as complete.
        self.log.manifest.lock().manifest.is_closed = false;
        Ok((self.log, unreadable))
    }

    fn start_appending(&self, end: Position, salt: Salt) {
        self.log.state.lock().tail = Tail::at(end, salt);
        self.log.written.store(end.0, Relaxed);
        self.log.synced.store(end.0, Relaxed);
    }
}

/// The start of the segment whose file has this name.
pub(in crate::durable) fn segment_named(name: &str) -> Option<Position> {
    number_in(name, SEGMENT_SUFFIX).map(Position)
}
