//! An append-only log of opaque blobs and records, stored in segment files.
//!
//! A *blob* is read back by its [`Location`], and has a checksum of its own. *Records* are read
//! only when the store is opened, starting from the latest checkpoint. Both are written in *frames*,
//! each of which survives a crash whole or not at all. `docs/store-format.md` describes the bytes.
//!
//! Appending only fills a buffer, so it cannot fail and is safe under a shard's lock. Writing and
//! syncing are separate steps. Bytes whose write failed stay in the buffer, and are written by the
//! next attempt. Only a failed sync stops the log, because the system may then have dropped data
//! that it had accepted.
//!
//! The lock order is `allocating`, `manifest`, `writer`, `syncing`, `state`. No I/O is done under
//! `state`, and no sync under `writer`.

mod cache;
mod checkpoint;
pub(super) mod manifest;
mod read;
mod recovery;
mod segment;
mod space;
mod sync;
mod write;

pub(super) use cache::Extent;
pub(super) use checkpoint::{Pin, SegmentUsage};
pub use recovery::Loss;
pub(super) use recovery::{Mode, Recovery, is_log_file, segment_named};
pub(super) use space::Space;

use self::cache::Cache;
use self::manifest::ManifestFile;
use self::segment::{Salt, Segment};
use self::space::Spares;
use self::sync::SyncState;
use self::write::{Tail, Writer};
use super::Result;
use super::cipher::DataKey;
use super::disk::{Directory, File, SYNC};
use crate::error::StoreError;
use crate::shard::Position;
use parking_lot::{Condvar, Mutex};
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

/// The sizes that a log works with.
#[derive(Clone, Copy, Debug)]
pub(super) struct LogOptions {
    /// The size that segments grow to as the store does.
    pub(super) segment_size: u64,
    pub(super) cache_size: usize,
}

pub(super) struct Log {
    directory: Directory,
    key: Option<DataKey>,
    options: LogOptions,
    state: Mutex<State>,
    writer: Mutex<Writer>,
    syncing: Mutex<SyncState>,
    manifest: Mutex<ManifestFile>,
    /// Held while a spare file is being created.
    allocating: Mutex<()>,
    /// The segments that are open for reading, least recently used first.
    open_files: Mutex<VecDeque<(Position, Arc<File>)>>,
    /// The log has been handed to the system up to this position.
    written: AtomicU64,
    /// The log has reached the disk up to this position.
    synced: AtomicU64,
    /// The end of the last buffer that has filled up.
    retired: AtomicU64,
    /// Whether a segment has been taken from the reserve, and no caller has reacted yet.
    is_reserve_in_use: AtomicBool,
    /// The bytes that sends in progress have reserved.
    reserved: AtomicU64,
    /// A part of the active segment that small sends can take without locking `state`.
    allowance: AtomicU64,
    /// Whether the latest attempt to write failed.
    has_failed_write: AtomicBool,
    /// Notified when a sync ends. Its mutex is `syncing`.
    sync_ended: Condvar,
    /// Notified when the sync thread has work. Its mutex is `syncing`.
    sync_wanted: Condvar,
    /// Notified when the maintenance thread has work. Its mutex is `state`.
    maintenance_wanted: Condvar,
    /// Why nothing more can be written: a failed sync, closing, or being read-only.
    stopped: OnceLock<StoreError>,
}

struct State {
    tail: Tail,
    cache: Cache,
    segments: BTreeMap<Position, SegmentFile>,
    /// The sum of the segments' `allocated`.
    allocated: u64,
    spares: Spares,
    /// The bytes that records since the start of the latest checkpoint refer to, by segment.
    referenced: BTreeMap<Position, u64>,
    /// The current [`Pin`], which readers clone.
    pin: Pin,
    /// Segments that are no longer in use, oldest first, each with the pin that its readers hold.
    obsolete: VecDeque<(Pin, Vec<Position>)>,
    wants_maintenance: bool,
}

struct SegmentFile {
    segment: Arc<Segment>,
    /// How many bytes of the file hold data. It is not updated for the newest segment.
    used: u64,
    allocated: u64,
}

impl Log {
    fn new(
        directory: Directory,
        manifest: ManifestFile,
        key: Option<DataKey>,
        options: LogOptions,
    ) -> Self {
        let state = State {
            tail: Tail::at(Position(0), Salt::default()),
            cache: Cache::new(options.cache_size),
            segments: BTreeMap::new(),
            allocated: 0,
            spares: Spares::default(),
            referenced: BTreeMap::new(),
            pin: Pin::default(),
            obsolete: VecDeque::new(),
            wants_maintenance: true,
        };
        Self {
            directory,
            key,
            options,
            state: Mutex::new(state),
            writer: Mutex::default(),
            syncing: Mutex::default(),
            manifest: Mutex::new(manifest),
            allocating: Mutex::default(),
            open_files: Mutex::default(),
            written: AtomicU64::new(0),
            synced: AtomicU64::new(0),
            retired: AtomicU64::new(0),
            is_reserve_in_use: AtomicBool::new(false),
            reserved: AtomicU64::new(0),
            allowance: AtomicU64::new(0),
            has_failed_write: AtomicBool::new(false),
            sync_ended: Condvar::new(),
            sync_wanted: Condvar::new(),
            maintenance_wanted: Condvar::new(),
            stopped: OnceLock::new(),
        }
    }

    pub(super) fn directory(&self) -> &Directory {
        &self.directory
    }

    pub(super) fn options(&self) -> LogOptions {
        self.options
    }

    /// Fails if the log has stopped.
    #[inline(always)]
    pub(super) fn check_running(&self) -> Result<()> {
        self.stopped.get().cloned().map_or(Ok(()), Err)
    }

    /// Stops the log, unless it has stopped already, and returns the reason that is in force.
    pub(super) fn stop(&self, reason: StoreError) -> StoreError {
        self.stopped.get_or_init(|| reason).clone()
    }

    /// Stops the log if `outcome` is a failed sync.
    fn stop_on_failed_sync<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| match error {
            StoreError::Io { action: SYNC, .. } => self.stop(error),
            error => error,
        })
    }

    fn written(&self) -> Position {
        Position(self.written.load(Relaxed))
    }

    fn synced(&self) -> Position {
        Position(self.synced.load(Relaxed))
    }

    fn save_manifest(&self, edit: impl FnOnce(&mut manifest::Manifest)) -> Result<()> {
        let mut file = self.manifest.lock();
        self.check_running()?;
        self.stop_on_failed_sync(file.save(&self.directory, self.key.as_ref(), edit))
    }

    /// Wraps the data key with `provider`. If that fails, the old key stays in force.
    #[cfg(feature = "encryption")]
    pub(super) fn rotate_key(&self, provider: &super::cipher::Provider) -> Result<()> {
        let not_encrypted = || StoreError::NotEncrypted { dir: self.directory.path.clone() };
        let wrapped = self.key.as_ref().ok_or_else(not_encrypted)?.wrap(provider);
        let wrapped = wrapped.map_err(manifest::key_refused(&self.directory))?;
        self.save_manifest(|manifest| manifest.wrapped_key = Some(wrapped))
    }
}

impl State {
    /// The segment that `position` would be in.
    #[inline]
    fn segment_at(&self, position: Position) -> Option<&SegmentFile> {
        // Most positions are in the newest segment or the oldest, and those need no search.
        let newest = self.segments.last_key_value().filter(|(start, _)| **start <= position);
        let oldest = || {
            let (start, file) = self.segments.first_key_value()?;
            (*start..*start + file.used).contains(&position).then_some((start, file))
        };
        let found = newest.or_else(oldest).or_else(|| self.segments.range(..=position).next_back());
        found.map(|(_, file)| file)
    }

    fn add_segment(&mut self, file: SegmentFile) {
        self.allocated += file.allocated;
        self.segments.insert(file.segment.start, file);
    }
}
