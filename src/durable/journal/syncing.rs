//! Getting frames onto the disk, with one sync for everyone who is waiting.
//!
//! A blocking caller syncs for itself and the others, unless a sync is under way. A thread of
//! the journal's own syncs for async callers, and for changes that nobody waits for.

use super::Result;
use super::log::{Journal, WriteProgress};
use parking_lot::MutexGuard;
use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::{Duration, Instant};

/// The longest that a record waits for a sync to begin: half of the 50 ms that are promised.
const INTERVAL: Duration = Duration::from_millis(25);

impl Journal {
    /// Whether so much is unsynced, or unreclaimed, that senders should wait for the disk.
    pub(crate) fn is_behind(&self) -> bool {
        self.unsynced_bytes.load(Relaxed) > self.segment_size || self.room.load(Relaxed) == 0
    }

    /// Blocks until every record so far is on the disk.
    pub(crate) fn sync(&self) -> Result<()> {
        let frames = self.frames()?;
        let mut progress = self.progress.lock();
        while self.synced.load(Relaxed) < frames {
            self.require_running()?;
            if progress.is_syncing {
                self.sync_ended.wait(&mut progress);
            } else {
                return self.lead(progress);
            }
        }
        Ok(())
    }

    /// Waits until every record so far is on the disk, without doing any I/O itself.
    #[cfg(feature = "tokio")]
    pub(crate) async fn sync_async(&self) -> Result<()> {
        use std::task::Poll;

        let frames = self.frames()?;
        std::future::poll_fn(|context| {
            let waker = context.waker().clone();
            let mut progress = self.progress.lock();
            if self.synced.load(Relaxed) >= frames {
                return Poll::Ready(Ok(()));
            }
            self.require_running()?;
            progress.wakers.push(waker);
            self.sync_wanted.notify_one();
            Poll::Pending
        })
        .await
    }

    /// How many frames hold every record so far. Fails if any may have been discarded.
    fn frames(&self) -> Result<u64> {
        let frames = self.pending.lock().frames();
        self.require_running().map(|()| frames)
    }

    fn lead(&self, mut progress: MutexGuard<'_, WriteProgress>) -> Result<()> {
        (progress.is_syncing, progress.last_began) = (true, Some(Instant::now()));
        drop(progress);
        let outcome = self.write_and_sync();
        self.progress.lock().is_syncing = false;
        self.wake_all();
        outcome
    }

    fn write_and_sync(&self) -> Result<()> {
        let mut writer = self.writer.lock();
        self.write_frame(&mut writer, false)?;
        let (retired, file, written) =
            (writer.retired.clone(), writer.file.clone(), writer.written);
        let bytes = self.unsynced_bytes.load(Relaxed);
        drop(writer);
        self.or_stop(retired.iter().chain([&file]).try_for_each(|file| file.sync()))?;
        if !retired.is_empty() {
            self.writer.lock().retired.drain(..retired.len());
        }
        self.unsynced_bytes.fetch_sub(bytes, Relaxed);
        self.note_synced(written);
        Ok(())
    }

    pub(super) fn note_synced(&self, frames: u64) {
        self.synced.fetch_max(frames, Relaxed);
    }

    /// Lets everyone who waits for a sync look again.
    pub(super) fn wake_all(&self) {
        let wakers = mem::take(&mut self.progress.lock().wakers);
        self.sync_ended.notify_all();
        if self.require_running().is_err() {
            self.sync_wanted.notify_all();
        }
        wakers.into_iter().for_each(Waker::wake);
    }

    /// Vouches for the frames that are synced, so that damage to the last of them is not taken
    /// for a torn tail. Returns how many frames there now are.
    pub(super) fn mark(&self) -> Result<u64> {
        let mut writer = self.writer.lock();
        let is_needed = !writer.is_marked;
        self.write_frame(&mut writer, is_needed)?;
        self.or_stop(writer.trim()).map(|()| writer.written)
    }

    /// Syncs whatever is appended, soon enough, until the journal stops.
    pub(crate) fn keep_synced(&self) {
        while self.sync_when_due().is_ok() {}
        self.wake_all();
    }

    fn sync_when_due(&self) -> Result<()> {
        let mut progress = self.progress.lock();
        self.require_running()?;
        let due = progress.last_began.map(|began| began + INTERVAL);
        if progress.is_syncing {
            self.sync_ended.wait(&mut progress);
        } else if !progress.wakers.is_empty() {
            self.lead(progress)?;
        } else if let Some(due) = due.filter(|&due| due > Instant::now()) {
            self.sync_wanted.wait_until(&mut progress, due);
        } else if self.frames()? > self.synced.load(Relaxed) {
            self.lead(progress)?;
        } else {
            drop(progress);
            self.sleep_until_appended(self.mark()?);
        }
        Ok(())
    }

    fn sleep_until_appended(&self, marked: u64) {
        let mut progress = self.progress.lock();
        let mut pending = self.pending.lock();
        pending.is_syncer_idle = pending.frames() == marked && self.synced.load(Relaxed) == marked;
        if pending.is_syncer_idle && self.require_running().is_ok() {
            drop(pending);
            self.sync_wanted.wait(&mut progress);
        }
    }
}
