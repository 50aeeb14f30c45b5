//! Appending to the log's buffer, and writing that buffer to segment files.

use super::cache::Extent;
use super::segment::{FRAME_HEADER, SEAL, Salt, Segment};
use super::space::Spare;
use super::{Log, SegmentFile, State};
use crate::durable::Result;
use crate::durable::disk::File;
use crate::shard::{Location, Position};
use parking_lot::{Mutex, MutexGuard};
use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Once the buffer is this long it moves to the cache, and a new one is started.
const BUFFER_SIZE: usize = 256 << 10;

/// The most that may wait in full buffers for a background write.
const MAX_UNWRITTEN: u64 = 8 << 20;

/// How long the write thread sleeps after it has written something, and after it has not.
const BUSY_WRITE_INTERVAL: Duration = Duration::from_millis(1);
const IDLE_WRITE_INTERVAL: Duration = Duration::from_millis(20);

/// The end of the log, which is in memory.
pub(super) struct Tail {
    /// The segment that is being appended to. Each opening starts a new one at its first append,
    /// so that no position in a segment is ever written with two different contents.
    active: Option<Arc<ActiveSegment>>,
    /// The salt of the newest segment.
    salt: Salt,
    /// The end of the space that the active segment has.
    limit: Position,
    /// Complete frames, and then the header and the blobs of the open frame.
    pub(super) buffer: Extent,
    /// Where the open frame starts in `buffer`, if there is one.
    open_frame: Option<usize>,
    /// The records of the open frame.
    records: Vec<u8>,
    /// Earlier buffers that may not have been written yet, oldest first.
    pub(super) unwritten: VecDeque<(Arc<ActiveSegment>, Arc<Extent>)>,
    /// Whether the last frame is empty, and says that everything before it is synced.
    is_marked: bool,
    /// Whether the sync thread sleeps until the next append.
    pub(super) is_sync_thread_idle: bool,
}

/// A segment that this process appends to.
pub(super) struct ActiveSegment {
    segment: Arc<Segment>,
    /// The spare file that becomes the segment's when it is first written. Without one, a file is
    /// created then.
    spare: Mutex<Option<Spare>>,
}

#[derive(Default)]
pub(super) struct Writer {
    /// The files that the next sync must cover, oldest first. The last one is being written.
    pub(super) files: Vec<(Position, Arc<File>)>,
    /// A copy of the bytes that are being written, so that appends can go on meanwhile.
    scratch: Vec<u8>,
}

impl Tail {
    pub(super) fn at(end: Position, salt: Salt) -> Self {
        Self {
            active: None,
            salt,
            limit: end,
            buffer: Extent { start: end, bytes: Vec::new() },
            open_frame: None,
            records: Vec::new(),
            unwritten: VecDeque::new(),
            is_marked: true,
            is_sync_thread_idle: false,
        }
    }

    /// A position that the log must be written up to for everything appended so far to be in it.
    /// Writes end at the ends of frames, so any position inside the open frame will do.
    #[inline]
    pub(super) fn end(&self) -> Position {
        self.buffer.end()
    }

    /// How many more bytes of blobs and records the active segment can take.
    #[inline]
    pub(super) fn room(&self) -> u64 {
        let pending = self.records.len() + FRAME_HEADER + SEAL;
        self.limit.0.saturating_sub(self.end().0 + pending as u64)
    }

    #[inline]
    pub(super) fn seal_frame(&mut self, synced: Position) {
        if let (Some(from), Some(active)) = (self.open_frame.take(), &self.active) {
            let Extent { start, bytes } = &mut self.buffer;
            let position = *start + from as u64;
            self.is_marked =
                self.records.is_empty() && bytes.len() == from + FRAME_HEADER && synced == position;
            active.segment.seal_frame(position, bytes, from, &self.records, synced);
            self.records.clear();
            self.records.shrink_to(BUFFER_SIZE);
        }
    }
}

impl Log {
    /// Appends a blob of at most `size` bytes, which `fill` adds to the end of a buffer.
    #[inline]
    pub(in crate::durable) fn append_blob(
        &self,
        size: usize,
        fill: impl FnOnce(&mut Vec<u8>),
    ) -> Location {
        let mut state = self.state.lock();
        if state.tail.buffer.bytes.len() >= 2 * BUFFER_SIZE {
            self.retire_buffer(&mut state);
        }
        self.open_frame(&mut state, size + SEAL);
        let Tail { active, buffer, .. } = &mut state.tail;
        let (position, from) = (buffer.end(), buffer.bytes.len());
        buffer.bytes.reserve(size + SEAL);
        fill(&mut buffer.bytes);
        if let Some(active) = active {
            active.segment.seal_blob(position, &mut buffer.bytes, from);
        }
        Location { position, len: (buffer.bytes.len() - from) as u32 }
    }

    /// How many bytes a blob's checksum or authentication tag adds to it.
    pub(in crate::durable) fn seal_len(&self) -> usize {
        if self.key.is_some() { SEAL } else { size_of::<u32>() }
    }

    /// Appends records. A crash keeps all of them or none, and keeps them only together with
    /// everything appended before.
    ///
    /// `references` has a position and a size for each older blob that the records point to. Their
    /// segments are kept until the checkpoint after the next.
    #[inline]
    pub(in crate::durable) fn append(&self, records: &[u8], references: &[(Position, u64)]) {
        let mut state = self.state.lock();
        if self.stopped.get().is_some() {
            return;
        }
        self.open_frame(&mut state, records.len());
        state.tail.records.extend_from_slice(records);
        for &(position, size) in references {
            if let Some(start) = state.segment_at(position).map(|file| file.segment.start) {
                *state.referenced.entry(start).or_default() += size;
            }
        }
        let is_full = state.tail.buffer.bytes.len() + state.tail.records.len() >= BUFFER_SIZE;
        if is_full {
            self.retire_buffer(&mut state);
        }
        if mem::take(&mut state.tail.is_sync_thread_idle) {
            drop(state);
            self.wake_sync_thread();
        }
    }

    /// Makes sure that a frame is open in a segment that has room for `size` more bytes.
    #[inline(always)]
    fn open_frame(&self, state: &mut State, size: usize) {
        if state.tail.room() < size as u64 || state.tail.active.is_none() {
            self.start_segment(state, size as u64);
        }
        let Tail { open_frame, buffer, .. } = &mut state.tail;
        if open_frame.is_none() {
            *open_frame = Some(buffer.bytes.len());
            buffer.bytes.extend_from_slice(&[0; FRAME_HEADER]);
        }
    }

    /// Seals the open frame and moves the buffer to the cache.
    #[cold]
    fn retire_buffer(&self, state: &mut State) {
        let tail = &mut state.tail;
        tail.seal_frame(self.synced());
        let Some(active) = tail.active.clone().filter(|_| !tail.buffer.bytes.is_empty()) else {
            return;
        };
        // Slightly more than the usual size, since the last append runs past it.
        let capacity = tail.buffer.bytes.len().min(BUFFER_SIZE) / 16 * 17;
        let next = Extent { start: tail.end(), bytes: Vec::with_capacity(capacity) };
        let full = Arc::new(mem::replace(&mut tail.buffer, next));
        self.retired.store(full.end().0, Relaxed);
        tail.unwritten.push_back((active, full.clone()));
        state.cache.insert(full);
        if self.is_sync_urgent() {
            self.sync_wanted.notify_one();
        }
    }

    #[cold]
    fn start_segment(&self, state: &mut State, size: u64) {
        self.retire_buffer(state);
        let start = state.tail.end();
        if let Some(previous) = state.tail.active.take()
            && let Some(file) = state.segments.get_mut(&previous.segment.start)
        {
            file.used = previous.segment.offset(start);
        }
        self.allowance.store(0, Relaxed);
        let needed = super::space::file_size_for(size);
        let spare = state.spares.take(needed);
        let allocated = spare.as_ref().map_or(self.unit(state).max(needed), |spare| spare.size);
        let salt = uuid::Uuid::new_v4().into_bytes();
        let segment = Arc::new(Segment::new(start, salt, self.key.as_ref()));
        let tail = &mut state.tail;
        tail.buffer.bytes.extend(segment.header(mem::replace(&mut tail.salt, salt)));
        tail.limit = start + allocated;
        tail.active =
            Some(Arc::new(ActiveSegment { segment: segment.clone(), spare: spare.into() }));
        state.add_segment(SegmentFile { segment, used: allocated, allocated });
        self.is_reserve_in_use.store(!state.spares.is_complete(self.unit(state)), Relaxed);
        self.request_maintenance_locked(state);
    }

    /// Hands everything appended so far to the system, after which it survives the process.
    #[inline]
    pub(in crate::durable) fn write(&self) -> Result<()> {
        self.write_locked(&mut self.writer.lock())
    }

    /// Repeats a write that failed, so that a call is refused before it changes anything for as
    /// long as the failure lasts.
    #[inline]
    pub(in crate::durable) fn check_writable(&self) -> Result<()> {
        if self.has_failed_write.load(Relaxed) { self.write() } else { self.check_running() }
    }

    #[inline]
    pub(super) fn write_locked(&self, writer: &mut Writer) -> Result<()> {
        let outcome = self.write_tail(writer, self.state.lock());
        self.has_failed_write.store(outcome.is_err(), Relaxed);
        outcome
    }

    #[inline(always)]
    fn write_tail(&self, writer: &mut Writer, mut state: MutexGuard<'_, State>) -> Result<()> {
        // Checked under the lock, so that records which `append` discarded are never acknowledged.
        self.check_running()?;
        let tail = &mut state.tail;
        tail.seal_frame(self.synced());
        let earlier = (!tail.unwritten.is_empty()).then(|| tail.unwritten.clone());
        let start = self.written().max(tail.buffer.start);
        let Some(active) = &tail.active else { return Ok(()) };
        let mut scratch = mem::take(&mut writer.scratch);
        scratch.clear();
        scratch.extend_from_slice(&tail.buffer.bytes[(start.0 - tail.buffer.start.0) as usize..]);
        let is_open = writer.files.last().is_some_and(|(start, _)| *start == active.segment.start);
        let active = (!is_open || earlier.is_some()).then(|| active.clone());
        drop(state);

        if let Some(earlier) = earlier {
            self.write_earlier(writer, earlier)?;
        }
        if !scratch.is_empty() {
            if let Some(active) = active {
                self.open_for_writing(writer, &active)?;
            }
            self.write_at(writer, start, &scratch)?;
        }
        scratch.shrink_to(2 * BUFFER_SIZE);
        writer.scratch = scratch;
        Ok(())
    }

    #[cold]
    fn write_earlier(
        &self,
        writer: &mut Writer,
        buffers: VecDeque<(Arc<ActiveSegment>, Arc<Extent>)>,
    ) -> Result<()> {
        for (active, buffer) in buffers {
            let start = self.written().max(buffer.start);
            if start < buffer.end() {
                self.open_for_writing(writer, &active)?;
                self.write_at(writer, start, &buffer.bytes[(start.0 - buffer.start.0) as usize..])?;
            }
            drop(buffer);
            let mut state = self.state.lock();
            state.tail.unwritten.pop_front();
            state.cache.evict();
        }
        Ok(())
    }

    #[inline(always)]
    fn write_at(&self, writer: &Writer, position: Position, bytes: &[u8]) -> Result<()> {
        if let Some((start, file)) = writer.files.last() {
            file.write(position.0 - start.0, bytes)?;
            self.written.store(position.0 + bytes.len() as u64, Relaxed);
        }
        Ok(())
    }

    /// Gives a segment its file, unless it is the one being written already.
    fn open_for_writing(&self, writer: &mut Writer, active: &ActiveSegment) -> Result<()> {
        let segment = &active.segment;
        if writer.files.last().is_some_and(|(start, _)| *start == segment.start) {
            return Ok(());
        }
        let file = match &mut *active.spare.lock() {
            Some(spare) => spare.rename(&self.directory, &segment.name())?,
            None => self.directory.create(&segment.name())?,
        };
        writer.files.push((segment.start, Arc::new(file)));
        Ok(())
    }

    /// The body of the thread that writes for callers who do not. It returns when the log has
    /// stopped. The sync thread also writes, but not while it waits for the disk.
    pub(in crate::durable) fn keep_written(&self) {
        while self.check_running().is_ok() {
            let before = self.written();
            // After a failure, the next call tries the write itself and reports the error.
            _ = self.write();
            let is_busy = self.written() > before;
            std::thread::sleep(if is_busy { BUSY_WRITE_INTERVAL } else { IDLE_WRITE_INTERVAL });
        }
    }

    /// Whether a full buffer is waiting to be written.
    pub(in crate::durable) fn has_full_buffer(&self) -> bool {
        self.retired.load(Relaxed) > self.written().0
    }

    /// Whether so much is waiting to be written that callers should write it themselves.
    #[inline]
    pub(in crate::durable) fn is_write_behind(&self) -> bool {
        self.retired.load(Relaxed).saturating_sub(self.written().0) > MAX_UNWRITTEN
    }

    /// Writes an empty frame that says how far the log is synced, unless the last frame does so.
    /// Without it, damage to the last frames would look like a write that a crash interrupted.
    pub(super) fn mark_synced(&self) -> Result<()> {
        let mut state = self.state.lock();
        // A new segment is recorded in the manifest by its first sync, which marks it as well.
        if !state.tail.is_marked && state.tail.room() > 0 {
            self.open_frame(&mut state, 0);
        }
        drop(state);
        self.write()
    }
}
