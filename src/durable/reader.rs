//! Reading messages for the engine, and setting aside those that are damaged.

use super::blobs;
use super::disk::SYNC;
use super::log::{Extent, Pin};
use super::store::Shared;
use crate::engine::Reader;
use crate::error::{Error, Result, StoreError};
use crate::message::{Delivery, StoredMessage};
use crate::shard::{BacklogEntry, Location, Run};
use std::sync::Arc;

/// The most that one shard reads ahead.
const MAX_READ_AHEAD: u64 = 512 << 10;

pub(super) struct StoreReader {
    shared: Arc<Shared>,
    _pin: Pin,
    prefetched: Vec<Arc<Extent>>,
}

impl StoreReader {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { _pin: shared.log.pin(), shared, prefetched: Vec::new() }
    }
}

impl Reader for StoreReader {
    /// Queues that are drained together must not evict each other's messages before they are used.
    fn read_ahead(&self) -> u64 {
        let queues = u64::from(self.shared.queue_count().max(1));
        (self.shared.log.options().cache_size as u64 / 4 / queues).min(MAX_READ_AHEAD)
    }

    fn prefetch(&mut self, locations: Vec<Location>) -> Result<()> {
        self.prefetched.extend(self.shared.log.prefetch(locations)?);
        Ok(())
    }

    fn read(&self, location: Location, message: &mut StoredMessage) -> Result<()> {
        Ok(blobs::read_contents(&self.shared.log, location, message)?)
    }

    fn read_run(&self, run: &Run) -> Result<Vec<BacklogEntry>> {
        Ok(self.shared.read_run(run)?)
    }

    fn set_aside(&self, error: Error, at: Location, queue: &str, it: &Delivery) -> Result<Error> {
        let Error::Store(damage @ StoreError::Damaged { .. }) = error else { return Err(error) };
        let id = it.id();
        let (log, name) = (&self.shared.log, format!("message-{id}.damaged"));
        let save = || {
            let bytes = log.read_unchecked(at)?;
            let copy = log.directory().create(&name)?;
            copy.write(0, &bytes)?;
            copy.sync()
        };
        let saved_as = match save() {
            Ok(()) => Some(log.directory().path.join(name)),
            // This may pass, like a shortage of file descriptors, so the message stays until then.
            Err(error @ StoreError::Io { action, .. }) if action != SYNC => {
                return Err(error.into());
            }
            // The queue must go on even if the bytes are missing, or the disk has no room for them.
            Err(_) => None,
        };
        // Only the pointer is damaged, so the payload is the one intact copy of the body.
        let payload = it.view.stored.metadata.payload().inspect(|payload| payload.keep());
        let payload = payload.map(|payload| payload.key().into());
        let (queue, damage) = (queue.into(), Box::new(damage));
        Ok(StoreError::DamagedMessage { queue, id, damage, saved_as, payload }.into())
    }
}
