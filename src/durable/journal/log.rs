//! The open journal: appending, writing, starting segments and dropping old ones.
//!
//! The order of locks is: catalog, writer, progress, pending. Only the catalog is held during a
//! sync, so a caller that appends or writes never waits for one.

use super::Result;
use super::disk::{File, Folder, failed};
use super::manifest::Catalog;
use super::segment::{Codec, HEADER, PREAMBLE};
use crate::error::StoreError;
use parking_lot::{Condvar, Mutex};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::{Duration, Instant};
use std::{io, mem};

/// The most memory that a buffer keeps between frames: enough for SQS's largest message.
const BUFFER_KEPT: usize = 2 << 20;

/// How far a segment is extended beyond its frames, at most. A sync is a quarter quicker when
/// the file's length has not changed.
const PADDING: u64 = 64 << 10;

pub(crate) struct Journal {
    folder: Folder,
    pub(super) segment_size: u64,
    shelf: Mutex<SegmentSet>,
    pub(super) writer: Mutex<Writer>,
    pub(super) pending: Mutex<Pending>,
    pub(super) progress: Mutex<WriteProgress>,
    /// All frames below this number are on the disk. Written under `progress`.
    pub(super) synced: AtomicU64,
    /// The bytes written since the last sync began.
    pub(super) unsynced_bytes: AtomicU64,
    /// The bytes that may yet be written before senders wait for the disk. Written under `writer`.
    pub(super) room: AtomicU64,
    /// With `progress`: a sync has ended.
    pub(super) sync_ended: Condvar,
    /// With `progress`: the syncing thread has something to do.
    pub(super) sync_wanted: Condvar,
    /// With `writer`: the journal has grown by a good part of a segment.
    grown: Condvar,
    /// Why nothing more can be written: the first failure, or closing.
    stopped: OnceLock<StoreError>,
}

/// How the syncing stands.
#[derive(Default)]
pub(super) struct WriteProgress {
    pub(super) is_syncing: bool,
    pub(super) last_began: Option<Instant>,
    /// Async callers, who are all woken when a sync ends.
    pub(super) wakers: Vec<Waker>,
}

/// The catalog, and what is known of the files in it.
struct SegmentSet {
    catalog: Catalog,
    /// The length of each segment but the last.
    lengths: Vec<u64>,
    /// The files that a salvage found damaged, which are set aside instead of removed.
    damaged: Vec<PathBuf>,
}

pub(super) struct Writer {
    pub(super) file: Arc<File>,
    /// Earlier segments that the next sync must cover.
    pub(super) retired: Vec<Arc<File>>,
    codec: Codec,
    /// Where the frames end.
    length: u64,
    /// Where the file ends.
    padded: u64,
    /// All frames below this number have been written.
    pub(super) written: u64,
    /// Whether the last frame holds no records, and vouches for all the others.
    pub(super) is_marked: bool,
    has_grown: bool,
    spare: Vec<u8>,
}

impl Writer {
    /// Writes the records in `spare` as the next frame.
    #[inline(always)]
    fn write_spare(&mut self, synced: u64, padding: u64) -> Result<()> {
        let too_long = || failed("encrypt", &self.file.path)(io::ErrorKind::FileTooLarge.into());
        self.codec.seal(&mut self.spare, self.length, self.written, synced).ok_or_else(too_long)?;
        let end = self.length + self.spare.len() as u64;
        if end > self.padded {
            self.padded = end + padding;
            self.file.resize(self.padded)?;
        }
        self.file.write(self.length, &self.spare)?;
        self.length = end;
        Ok(())
    }

    /// Cuts the file back to its frames.
    pub(super) fn trim(&mut self) -> Result<()> {
        if mem::replace(&mut self.padded, self.length) > self.length {
            self.file.resize(self.length)?;
        }
        Ok(())
    }
}

/// The next frame.
pub(super) struct Pending {
    /// A blank header, then records.
    bytes: Vec<u8>,
    number: u64,
    /// Whether the syncing thread sleeps until the next append.
    pub(super) is_syncer_idle: bool,
}

impl Pending {
    /// How many frames it takes to hold every record so far.
    pub(super) fn frames(&self) -> u64 {
        self.number + u64::from(self.bytes.len() > HEADER)
    }
}

/// The start of a segment.
pub(crate) struct Boundary {
    segment: u64,
    frame: u64,
}

impl Journal {
    pub(super) fn new(
        folder: Folder,
        catalog: Catalog,
        lengths: Vec<u64>,
        damaged: Vec<PathBuf>,
        (file, codec): (File, Codec),
        next_frame: u64,
        segment_size: u64,
    ) -> Self {
        let writer = Writer {
            file: Arc::new(file),
            retired: Vec::new(),
            codec,
            length: PREAMBLE as u64,
            padded: PREAMBLE as u64,
            written: next_frame,
            is_marked: true,
            has_grown: true,
            spare: vec![0; HEADER],
        };
        let pending = Pending { bytes: vec![0; HEADER], number: next_frame, is_syncer_idle: false };
        Self {
            folder,
            segment_size,
            shelf: Mutex::new(SegmentSet { catalog, lengths, damaged }),
            writer: Mutex::new(writer),
            pending: Mutex::new(pending),
            progress: Mutex::default(),
            synced: AtomicU64::new(next_frame),
            unsynced_bytes: AtomicU64::new(0),
            room: AtomicU64::new(u64::MAX),
            sync_ended: Condvar::new(),
            sync_wanted: Condvar::new(),
            grown: Condvar::new(),
            stopped: OnceLock::new(),
        }
    }

    /// Adds whatever `fill` puts on the end of the buffer. A crash keeps all of it or none, and
    /// keeps it only with everything appended before.
    pub(crate) fn append(&self, fill: impl FnOnce(&mut Vec<u8>)) {
        let mut pending = self.pending.lock();
        fill(&mut pending.bytes);
        if self.stopped.get().is_some() {
            pending.bytes.truncate(HEADER);
        }
        if mem::take(&mut pending.is_syncer_idle) {
            drop(pending);
            let _ordered = self.progress.lock();
            self.sync_wanted.notify_one();
        }
    }

    /// Hands every record so far to the system, after which it survives the process.
    #[inline(always)]
    pub(crate) fn write(&self) -> Result<()> {
        self.write_frame(&mut self.writer.lock(), false)
    }

    /// Writes the pending frame if it has records, or if it is wanted as a `mark`.
    #[inline(always)]
    pub(super) fn write_frame(&self, writer: &mut Writer, mark: bool) -> Result<()> {
        let mut pending = self.pending.lock();
        // Checked under the lock, so that records which `append` discarded are never acknowledged.
        self.require_running()?;
        let is_empty = pending.bytes.len() == HEADER;
        if is_empty && !mark {
            return Ok(());
        }
        mem::swap(&mut pending.bytes, &mut writer.spare);
        pending.number += 1;
        drop(pending);

        let (synced, start) = (self.synced.load(Relaxed), writer.length);
        let outcome = writer.write_spare(synced, PADDING.min(self.segment_size / 16));
        writer.spare.truncate(HEADER);
        writer.spare.shrink_to(BUFFER_KEPT);
        self.or_stop(outcome)?;

        self.unsynced_bytes.fetch_add(writer.length - start, Relaxed);
        self.room.store(self.room.load(Relaxed).saturating_sub(writer.length - start), Relaxed);
        let eighth = (self.segment_size / 8).ilog2();
        if start >> eighth != writer.length >> eighth {
            writer.has_grown = true;
            self.grown.notify_one();
        }
        writer.is_marked = is_empty && synced == writer.written;
        writer.written += 1;
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn require_running(&self) -> Result<()> {
        self.stopped.get().cloned().map_or(Ok(()), Err)
    }

    /// After a failure nothing is known of what the files hold, so nothing more is written.
    pub(super) fn or_stop<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| self.stopped.get_or_init(|| error).clone())
    }

    pub(crate) fn segment_size(&self) -> u64 {
        self.segment_size
    }

    /// The bytes in all segments. A short one counts for more, so that they cannot pile up.
    pub(crate) fn size(&self) -> u64 {
        let shelf = self.shelf.lock();
        let sealed = shelf.lengths.iter().map(|&length| length.max(self.segment_size / 64));
        sealed.sum::<u64>() + self.writer.lock().length
    }

    /// Has senders wait for the disk once the journal's [`size`](Self::size) reaches `limit`.
    pub(crate) fn slow_down_at(&self, limit: u64) {
        let room = limit.saturating_sub(self.size());
        let _writer = self.writer.lock();
        self.room.store(room, Relaxed);
    }

    /// Sleeps until the journal has grown, or for `timeout`. Fails once the journal has stopped.
    pub(crate) fn wait_for_growth(&self, timeout: Duration) -> Result<()> {
        let mut writer = self.writer.lock();
        if !writer.has_grown {
            self.grown.wait_for(&mut writer, timeout);
        }
        writer.has_grown = false;
        self.require_running()
    }

    pub(crate) fn roll_if_full(&self) -> Result<()> {
        let is_full = self.writer.lock().length >= self.segment_size;
        if is_full { self.roll().map(drop) } else { Ok(()) }
    }

    /// Starts a new segment. Writing goes on meanwhile.
    pub(crate) fn roll(&self) -> Result<Boundary> {
        self.edit_shelf(|SegmentSet { catalog, lengths, .. }| {
            let segment = catalog.manifest.segments.last().map_or(0, |last| last.number) + 1;
            catalog.manifest.synced = self.synced.load(Relaxed);
            let (file, codec) = catalog.extend(&self.folder, segment)?;
            let mut writer = self.writer.lock();
            let retired = mem::replace(&mut writer.file, Arc::new(file));
            writer.retired.push(retired);
            writer.codec = codec;
            lengths.push(writer.padded);
            (writer.length, writer.padded) = (PREAMBLE as u64, PREAMBLE as u64);
            Ok(Boundary { segment, frame: writer.written })
        })
    }

    /// Drops the segments before `boundary`. The records since must say all that those did.
    pub(crate) fn reclaim(&self, boundary: Boundary) -> Result<()> {
        self.sync()?;
        self.edit_shelf(|SegmentSet { catalog, lengths, damaged }| {
            let manifest = &mut catalog.manifest;
            let count = manifest.segments.partition_point(|kept| kept.number < boundary.segment);
            let dropped: Vec<_> = manifest.segments.drain(..count).collect();
            lengths.drain(..count);
            (manifest.first_frame, manifest.synced) = (boundary.frame, self.synced.load(Relaxed));
            catalog.save(&self.folder)?;
            let present = self.folder.list()?;
            dropped.into_iter().map(|segment| segment.name()).try_for_each(|name| {
                if damaged.contains(&self.folder.path.join(&name)) && present.contains(&name) {
                    self.folder.rename(&name, &format!("{name}.damaged"))
                } else {
                    self.folder.remove(&name)
                }
            })
        })
    }

    /// Wraps the data key anew. A provider that fails leaves the old wrapping in force.
    #[cfg(feature = "encryption")]
    pub(crate) fn rotate_key(&self, provider: &super::Provider) -> Result<()> {
        let key = self.shelf.lock().catalog.key.clone();
        let key = key.ok_or_else(|| StoreError::NotEncrypted { dir: self.folder.path.clone() })?;
        let wrapped = key.wrap(provider).map_err(super::manifest::refused(&self.folder))?;
        self.edit_shelf(|shelf| {
            shelf.catalog.set_wrapped_key(wrapped);
            shelf.catalog.save(&self.folder)
        })
    }

    fn edit_shelf<T>(&self, edit: impl FnOnce(&mut SegmentSet) -> Result<T>) -> Result<T> {
        let mut shelf = self.shelf.lock();
        self.require_running()?;
        self.or_stop(edit(&mut shelf))
    }

    /// Syncs everything, vouches for it and releases the directory. Fails if the journal had.
    pub(crate) fn close(&self) -> Result<()> {
        let mut shelf = self.shelf.lock();
        let outcome = self.sync().and_then(|()| self.mark());
        // This once, writers do wait for a sync: whatever they got in must be on the disk.
        let mut writer = self.writer.lock();
        let outcome = outcome.and_then(|_| {
            self.write_frame(&mut writer, false)?;
            writer.retired.iter().chain([&writer.file]).try_for_each(|file| file.sync())?;
            self.note_synced(writer.written);
            if shelf.catalog.key.is_none() {
                return Ok(());
            }
            // Otherwise whoever can write the files could pass a cut off as a torn tail.
            shelf.catalog.manifest.synced = writer.written;
            shelf.catalog.save(&self.folder)
        });
        let outcome = self.or_stop(outcome);
        _ = self.stopped.set(StoreError::Closed { dir: self.folder.path.clone() });
        writer.has_grown = true;
        self.grown.notify_all();
        self.folder.unlock();
        drop((writer, shelf));
        self.wake_all();
        match outcome {
            Err(StoreError::Closed { .. }) => Ok(()),
            outcome => outcome,
        }
    }
}
