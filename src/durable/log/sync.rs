//! Getting the log onto the disk, with one sync for all the callers that are waiting.
//!
//! A blocking caller syncs for itself and the others, unless a sync is in progress. The sync thread
//! does it for async callers, and for changes that nobody waits for.

use super::Log;
use crate::durable::Result;
use crate::error::StoreError;
use crate::shard::Position;
use parking_lot::MutexGuard;
use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::{Duration, Instant};

/// The longest that a change waits for a sync to begin: half of the 50 ms that are promised.
const INTERVAL: Duration = Duration::from_millis(25);

#[derive(Default)]
pub(super) struct SyncState {
    is_syncing: bool,
    last_began: Option<Instant>,
    /// The start of the newest segment that the directory and the manifest are known to cover.
    recorded_segment: Option<Position>,
    /// Async callers, who are all woken when a sync ends.
    wakers: Vec<Waker>,
    /// How many attempts have failed, and the latest one's error. Async callers learn of it here.
    failures: Option<(u64, StoreError)>,
}

impl SyncState {
    fn failure_count(&self) -> u64 {
        self.failures.as_ref().map_or(0, |(count, _)| *count)
    }
}

impl Log {
    /// Whether so much is unsynced that senders should wait for the disk.
    #[inline]
    pub(in crate::durable) fn is_behind(&self) -> bool {
        self.unsynced() > self.options.segment_size
    }

    /// Whether a sync should begin at once, so that senders do not come to wait for the disk.
    pub(super) fn is_sync_urgent(&self) -> bool {
        self.unsynced() > self.options.segment_size / 4
    }

    #[inline]
    fn unsynced(&self) -> u64 {
        self.written().0.saturating_sub(self.synced().0)
    }

    /// Blocks until the log is no longer [behind](Self::is_behind), and then writes it. A sync that
    /// is in progress may be enough, so the disk is kept busy while the caller goes on.
    pub(in crate::durable) fn catch_up(&self) -> Result<()> {
        self.sync_to(Position(self.written().0.saturating_sub(self.options.segment_size)))?;
        self.write()
    }

    /// Blocks until everything appended so far is on the disk.
    pub(in crate::durable) fn sync(&self) -> Result<()> {
        self.sync_to(self.end()?)
    }

    fn sync_to(&self, end: Position) -> Result<()> {
        let mut syncing = self.syncing.lock();
        while self.synced() < end {
            self.check_running()?;
            if !syncing.is_syncing {
                return self.lead_sync(syncing);
            }
            self.sync_ended.wait(&mut syncing);
        }
        Ok(())
    }

    /// Waits until everything appended so far is on the disk, without doing any I/O itself.
    #[cfg(feature = "tokio")]
    pub(in crate::durable) async fn sync_async(&self) -> Result<()> {
        use std::task::Poll;

        let end = self.end()?;
        let mut earlier_failures = None;
        std::future::poll_fn(|context| {
            let waker = context.waker().clone();
            let mut syncing = self.syncing.lock();
            if self.synced() >= end {
                return Poll::Ready(Ok(()));
            }
            self.check_running()?;
            let earlier = *earlier_failures.get_or_insert(syncing.failure_count());
            if let Some((count, error)) = &syncing.failures
                && *count > earlier
            {
                return Poll::Ready(Err(error.clone()));
            }
            syncing.wakers.push(waker);
            self.sync_wanted.notify_one();
            Poll::Pending
        })
        .await
    }

    /// The position that covers everything appended so far. Fails if any may have been discarded.
    fn end(&self) -> Result<Position> {
        let end = self.state.lock().tail.end();
        self.check_running().map(|()| end)
    }

    fn lead_sync(&self, mut syncing: MutexGuard<'_, SyncState>) -> Result<()> {
        (syncing.is_syncing, syncing.last_began) = (true, Some(Instant::now()));
        let recorded = syncing.recorded_segment;
        drop(syncing);
        let outcome = self.stop_on_failed_sync(self.write_and_sync(recorded));
        let mut syncing = self.syncing.lock();
        syncing.is_syncing = false;
        match &outcome {
            Ok(newest) => syncing.recorded_segment = *newest,
            Err(error) => syncing.failures = Some((syncing.failure_count() + 1, error.clone())),
        }
        self.wake_waiters(syncing);
        outcome.map(drop)
    }

    /// Returns the start of the newest segment that it synced.
    fn write_and_sync(&self, recorded: Option<Position>) -> Result<Option<Position>> {
        let mut writer = self.writer.lock();
        self.write_locked(&mut writer)?;
        let (files, written) = (writer.files.clone(), self.written());
        drop(writer);
        files.iter().try_for_each(|(_, file)| file.sync())?;
        let newest = files.last().map(|(start, _)| *start);
        if newest != recorded {
            self.directory.sync()?;
            // From now on, the loss of the new segment cannot pass for an interrupted write.
            if self.manifest.lock().is_in_force() {
                self.save_manifest(|manifest| manifest.synced = manifest.synced.max(written))?;
            }
            self.writer.lock().files.drain(..files.len() - 1);
        }
        self.synced.fetch_max(written.0, Relaxed);
        Ok(newest)
    }

    fn wake_waiters(&self, mut syncing: MutexGuard<'_, SyncState>) {
        let wakers = mem::take(&mut syncing.wakers);
        drop(syncing);
        self.sync_ended.notify_all();
        if self.check_running().is_err() {
            self.sync_wanted.notify_all();
            self.request_maintenance();
        }
        wakers.into_iter().for_each(Waker::wake);
    }

    pub(super) fn wake_sync_thread(&self) {
        // Taking the lock makes sure that the thread is asleep, and not just about to sleep.
        let _syncing = self.syncing.lock();
        self.sync_wanted.notify_one();
    }

    /// The body of the sync thread. It returns when the log has stopped.
    pub(in crate::durable) fn keep_synced(&self) {
        while self.check_running().is_ok() {
            // The caller that a failed write affects reports it, and it is tried again here.
            if self.sync_when_due().is_err() && self.check_running().is_ok() {
                // An urgent sync is due at once, so a failure that persists would be a busy loop.
                std::thread::sleep(INTERVAL);
            }
        }
        self.wake_waiters(self.syncing.lock());
    }

    fn sync_when_due(&self) -> Result<()> {
        let mut syncing = self.syncing.lock();
        self.check_running()?;
        let due = syncing.last_began.map(|began| began + INTERVAL);
        if syncing.is_syncing {
            self.sync_ended.wait(&mut syncing);
        } else if !syncing.wakers.is_empty() {
            self.lead_sync(syncing)?;
        } else if let Some(due) = due.filter(|&due| due > Instant::now() && !self.is_sync_urgent())
        {
            self.sync_wanted.wait_until(&mut syncing, due);
        } else if self.end()? > self.synced() {
            self.lead_sync(syncing)?;
        } else {
            drop(syncing);
            self.mark_synced()?;
            self.sleep_until_appended();
        }
        Ok(())
    }

    fn sleep_until_appended(&self) {
        let mut syncing = self.syncing.lock();
        let mut state = self.state.lock();
        let is_idle = state.tail.end() == self.synced() && syncing.wakers.is_empty();
        state.tail.is_sync_thread_idle = is_idle;
        drop(state);
        if is_idle && self.check_running().is_ok() {
            self.sync_wanted.wait(&mut syncing);
        }
    }

    /// Syncs everything, records in the manifest that the log is complete, and unlocks the
    /// directory. It fails if anything that was appended could not be stored.
    pub(in crate::durable) fn close(&self) -> Result<()> {
        let outcome = self.sync().and_then(|()| self.write_end());
        let closed = || StoreError::Closed { dir: self.directory.path.clone() };
        self.stop(outcome.clone().err().unwrap_or_else(closed));
        // Whoever is using the files has finished before another broker can have them.
        let in_use = (self.allocating.lock(), self.manifest.lock(), self.writer.lock());
        self.directory.unlock();
        drop(in_use);
        self.wake_waiters(self.syncing.lock());
        match outcome {
            Err(StoreError::Closed { .. } | StoreError::ReadOnly { .. }) => Ok(()),
            outcome => outcome,
        }
    }

    /// Holds the writer's lock throughout, so that nothing can be written after the recorded end.
    fn write_end(&self) -> Result<()> {
        let (mut file, mut writer) = (self.manifest.lock(), self.writer.lock());
        self.write_locked(&mut writer)?;
        let end = self.written();
        let mut finish = || {
            if end > self.synced() {
                writer.files.iter().try_for_each(|(_, file)| file.sync())?;
                self.directory.sync()?;
            }
            file.save(&self.directory, self.key.as_ref(), |manifest| {
                (manifest.synced, manifest.is_closed) = (end, true);
            })
        };
        if let Err(error) = finish() {
            return Err(self.stop(error));
        }
        self.synced.fetch_max(end.0, Relaxed);
        self.stop(StoreError::Closed { dir: self.directory.path.clone() });
        // On a full disk the unused space is kept, for the next opening to reclaim.
        if let Some((start, last)) = writer.files.last().filter(|_| !self.space().is_short) {
            _ = last.truncate(end.0 - start.0);
        }
        Ok(())
    }
}
