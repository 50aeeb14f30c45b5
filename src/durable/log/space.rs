//! Disk space: preallocated spare files, and the reserve that keeps a full disk usable.
//!
//! Every segment starts as a *spare* file whose space is already allocated. A send is accepted only
//! if it leaves a *reserve* of spares untouched. Receives, deletes and compaction may use that
//! reserve, and compaction refills it by renaming the segments that it empties. So the store never
//! has to release space that it needs and then compete with other programs to get it back.

use super::segment::{FRAME_HEADER, HEADER, SEAL};
use super::{Log, LogOptions, SegmentFile, State};
use crate::durable::Result;
use crate::durable::disk::{Directory, File};
use crate::error::StoreError;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub(super) const SPARE_SUFFIX: &str = ".spare";

/// The size of a small store's files, unless `segment_size` is less.
const MIN_UNIT: u64 = 1 << 20;

/// The reserve has at least this many files, besides the space for checkpoints.
const RESERVE_FILES: usize = 5;

/// How many spares are kept open, so that starting a segment needs no file descriptor.
const OPEN_SPARES: usize = 8;

/// The most that sends may take before the space is checked again.
const MAX_ALLOWANCE: u64 = 128 << 10;

/// A preallocated file.
pub(super) struct Spare {
    name: String,
    pub(super) size: u64,
    file: Option<File>,
}

#[derive(Default)]
pub(super) struct Spares {
    /// In the order of use.
    files: Vec<Spare>,
    total: u64,
    /// The number in the next spare's name.
    pub(super) next_number: u64,
    /// About how many bytes a checkpoint takes.
    checkpoint_size: u64,
}

/// The size of a spare that is to be allocated. No spare is smaller than a new segment.
#[derive(Default)]
struct SpareSize {
    preferred: u64,
    /// What will do if the disk has no space for the preferred size.
    least: u64,
}

/// How a log uses the disk.
pub(in crate::durable) struct Space {
    /// The size of the segments, without the unused part of the newest.
    pub(in crate::durable) used: u64,
    /// The size of the spares.
    pub(in crate::durable) spare: u64,
    /// The size of a new segment.
    pub(in crate::durable) unit: u64,
    /// Whether the reserve is incomplete.
    pub(in crate::durable) is_short: bool,
}

/// The size of a segment that can hold `bytes` in one frame.
pub(super) fn file_size_for(bytes: u64) -> u64 {
    bytes + (HEADER + FRAME_HEADER + SEAL) as u64
}

/// The size of a complete reserve, given that of a checkpoint and of a new segment.
///
/// The first checkpoint on a full disk may free nothing, as its predecessor shares segments with
/// live messages. So the reserve holds two, and the changes that come between them.
#[inline]
fn reserve_size(checkpoint: u64, unit: u64) -> u64 {
    checkpoint / 2 * 5 + RESERVE_FILES as u64 * unit
}

/// The size of a new segment in a log of `size` bytes.
#[inline]
fn unit_for(size: u64, options: LogOptions) -> u64 {
    (size / 16).max(MIN_UNIT).min(options.segment_size)
}

impl Spare {
    /// Gives the file a segment's name, and returns it open.
    pub(super) fn rename(&mut self, directory: &Directory, name: &str) -> Result<File> {
        let mut file = self.file.take().map_or_else(|| directory.open(&self.name), Ok)?;
        directory.rename_open(&mut file, &self.name, name)?;
        Ok(file)
    }
}

impl Spares {
    pub(super) fn add(&mut self, name: String, size: u64, file: Option<File>) {
        self.total += size;
        let file = file.filter(|_| self.files.len() < OPEN_SPARES);
        self.files.push(Spare { name, size, file });
    }

    /// Takes the first spare that has at least `size` bytes.
    pub(super) fn take(&mut self, size: u64) -> Option<Spare> {
        let spare = self.files.remove(self.files.iter().position(|spare| spare.size >= size)?);
        self.total -= spare.size;
        Some(spare)
    }

    pub(super) fn new_name(&mut self) -> String {
        self.next_number += 1;
        format!("{:016x}{SPARE_SUFFIX}", self.next_number - 1)
    }

    pub(super) fn is_complete(&self, unit: u64) -> bool {
        self.has_reserve_without(0, 0, unit)
    }

    /// Whether the reserve would be complete without `files` spares that have `bytes` in all.
    #[inline]
    fn has_reserve_without(&self, files: usize, bytes: u64, unit: u64) -> bool {
        self.files.len() >= RESERVE_FILES + files
            && self.total >= bytes + reserve_size(self.checkpoint_size, unit)
    }
}

impl Log {
    /// The size of a new segment. It grows with the store, so that a small store stays small.
    #[inline]
    pub(super) fn unit(&self, state: &State) -> u64 {
        unit_for(state.allocated, self.options)
    }

    /// The most that should be appended in one piece. Every spare has room for several such.
    #[inline]
    pub(in crate::durable) fn max_append(&self) -> usize {
        (unit_for(0, self.options) / 4) as usize
    }

    /// About how much space a log of `size` bytes allocates beyond them.
    pub(in crate::durable) fn reserve_for(size: u64, checkpoint: u64, options: LogOptions) -> u64 {
        let unit = unit_for(size, options);
        reserve_size(checkpoint, unit) + 2 * unit
    }

    pub(in crate::durable) fn space(&self) -> Space {
        let state = self.state.lock();
        let unit = self.unit(&state);
        let used: u64 = state.segments.values().map(|file| self.cost_of(file)).sum();
        Space {
            used: used.saturating_sub(state.tail.room()),
            spare: state.spares.total,
            unit,
            is_short: !state.spares.is_complete(unit),
        }
    }

    /// A segment's size. A very small one counts for more, so that such files cannot pile up.
    pub(super) fn cost_of(&self, file: &SegmentFile) -> u64 {
        file.allocated.max(self.options.segment_size.min(16 << 20) / 32)
    }

    /// Returns whether a segment has been taken from the reserve since the last call.
    #[inline]
    pub(in crate::durable) fn has_used_reserve(&self) -> bool {
        self.is_reserve_in_use.load(Relaxed) && self.is_reserve_in_use.swap(false, Relaxed)
    }

    pub(in crate::durable) fn set_checkpoint_size(&self, bytes: u64) {
        self.state.lock().spares.checkpoint_size = bytes;
    }

    /// Reserves allocated space for a send of `bytes`, if there is enough, and returns how many
    /// bytes to [`release`](Self::release) afterwards. It does no I/O.
    #[inline]
    pub(in crate::durable) fn try_reserve(&self, bytes: u64) -> Option<u64> {
        if self.allowance.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)).is_ok() {
            return Some(0);
        }
        let state = self.state.lock();
        let reserved = self.reserved.load(Relaxed) + bytes;
        self.has_room(&state, reserved).then(|| {
            self.reserved.fetch_add(bytes, Relaxed);
            let allowance = state.tail.room().saturating_sub(reserved) / 2;
            self.allowance.store(allowance.min(MAX_ALLOWANCE), Relaxed);
            bytes
        })
    }

    /// Ends a reservation, after the send has appended its messages.
    #[inline]
    pub(in crate::durable) fn release(&self, bytes: u64) {
        self.reserved.fetch_sub(bytes, Relaxed);
    }

    #[inline]
    fn has_room(&self, state: &State, bytes: u64) -> bool {
        let (spares, unit) = (&state.spares, self.unit(state));
        if state.tail.room() >= bytes {
            return spares.is_complete(unit);
        }
        let next = spares.files.iter().find(|spare| spare.size >= file_size_for(bytes));
        next.is_some_and(|next| spares.has_reserve_without(1, next.size, unit))
    }

    /// Allocates spares until a send of `bytes` has room.
    pub(in crate::durable) fn allocate_for(&self, bytes: u64) -> Result<()> {
        self.allocate_while(|state| {
            let bytes = self.reserved.load(Relaxed) + bytes;
            let needed = file_size_for(bytes);
            let fits = state.spares.files.iter().any(|spare| spare.size >= needed);
            // A file for large messages should hold several, since starting one costs some syncs.
            let preferred = (8 * needed).min(self.options.segment_size).max(needed);
            let size =
                if fits { SpareSize::default() } else { SpareSize { preferred, least: needed } };
            (!self.has_room(state, bytes)).then_some(size)
        })
    }

    /// Completes the reserve, and allocates the next segment ahead of the senders.
    pub(in crate::durable) fn allocate_ahead(&self) -> Result<()> {
        self.allocate_while(|state| self.wants_spare(state).then(SpareSize::default))?;
        self.open_spares()
    }

    fn wants_spare(&self, state: &State) -> bool {
        let unit = self.unit(state);
        !state.spares.has_reserve_without(1, unit, unit)
    }

    /// Allocates a spare for as long as `wanted` returns a size for one.
    fn allocate_while(&self, wanted: impl Fn(&State) -> Option<SpareSize>) -> Result<()> {
        let _allocating = self.allocating.lock();
        loop {
            self.check_running()?;
            let mut state = self.state.lock();
            let Some(SpareSize { preferred, least }) = wanted(&state) else { return Ok(()) };
            let (name, unit) = (state.spares.new_name(), self.unit(&state));
            drop(state);
            let (preferred, least) = (preferred.max(unit), least.max(unit));
            match self.create_spare(&name, preferred) {
                Err(StoreError::DiskFull { .. }) if least < preferred => {
                    self.create_spare(&name, least)
                }
                outcome => outcome,
            }?;
        }
    }

    fn create_spare(&self, name: &str, size: u64) -> Result<()> {
        let file = self.directory.create(name)?;
        if let Err(error) = file.allocate(size) {
            drop(file);
            // If this fails too, the next opening treats the file as a short spare.
            _ = self.directory.remove(name);
            return Err(error);
        }
        self.state.lock().spares.add(name.into(), size, Some(file));
        Ok(())
    }

    fn open_spares(&self) -> Result<()> {
        let state = self.state.lock();
        let closed = state.spares.files.iter().take(2).filter(|spare| spare.file.is_none());
        let names: Vec<_> = closed.map(|spare| spare.name.clone()).collect();
        drop(state);
        for name in names {
            // It is missing if it has become a segment meanwhile.
            let Ok(file) = self.directory.open(&name) else { continue };
            let mut state = self.state.lock();
            if let Some(spare) = state.spares.files.iter_mut().find(|spare| spare.name == name) {
                spare.file = Some(file);
            }
        }
        Ok(())
    }

    /// Disposes of a segment file that is no longer needed. It becomes a spare only if the disk
    /// has no space for a new one, since it still holds the bytes of deleted messages.
    pub(super) fn dispose_of(&self, name: &str, size: u64) -> Result<()> {
        let is_disk_full = self.allocate_ahead().is_err();
        let _allocating = self.allocating.lock();
        self.check_running()?;
        if !is_disk_full || size < file_size_for(0) {
            return self.directory.remove(name);
        }
        // A segment that was started without a spare is only as long as what was written to it.
        let files = self.directory.list()?;
        let size = files.iter().find(|(found, _)| found == name).map_or(size, |file| file.1);
        let spare = self.state.lock().spares.new_name();
        self.directory.rename(name, &spare)?;
        // Otherwise a crash could leave later contents under the old name.
        self.stop_on_failed_sync(self.directory.sync())?;
        self.state.lock().spares.add(spare, size, None);
        Ok(())
    }

    /// Removes the spares that a store no longer needs after it has shrunk.
    pub(in crate::durable) fn release_spares(&self) -> Result<()> {
        let _allocating = self.allocating.lock();
        loop {
            self.check_running()?;
            let mut state = self.state.lock();
            let unit = self.unit(&state);
            let largest = state.spares.files.iter().map(|spare| spare.size).max().unwrap_or(0);
            if !state.spares.has_reserve_without(3, largest + 2 * unit, unit) {
                return Ok(());
            }
            let spare = state.spares.take(largest);
            drop(state);
            spare.map_or(Ok(()), |spare| self.directory.remove(&spare.name))?;
        }
    }

    pub(in crate::durable) fn request_maintenance(&self) {
        self.request_maintenance_locked(&mut self.state.lock());
    }

    pub(super) fn request_maintenance_locked(&self, state: &mut State) {
        state.wants_maintenance = true;
        self.maintenance_wanted.notify_one();
    }

    /// Sleeps until a segment is started or maintenance is requested, for at most `timeout`.
    pub(in crate::durable) fn wait_for_maintenance(&self, timeout: Duration) {
        let mut state = self.state.lock();
        if !state.wants_maintenance {
            self.maintenance_wanted.wait_for(&mut state, timeout);
        }
        state.wants_maintenance = false;
    }
}
