//! Checking the blob of every live message, for `verify` and `salvage`.

use super::log::{Loss, Recovery};
use super::replay::QueueImage;
use super::{Result, blobs, format};
use crate::error::StoreError;
use crate::message::{SeqNo, StoredMessage};
use crate::shard::Location;

/// The most bytes that are read ahead at a time.
const READ_AHEAD: u64 = 1 << 20;

/// Removes the messages that cannot be read from `queues`, and returns where they were stored.
pub(super) fn remove_damaged(recovery: &Recovery, queues: &mut [QueueImage]) -> Result<Vec<Loss>> {
    let mut checker = Checker { recovery, losses: Vec::new() };
    for shard in queues.iter_mut().flat_map(|queue| &mut queue.shards) {
        for seq_no in checker.damaged(shard.slots.values().map(|slot| slot.message))? {
            shard.slots.remove(&seq_no);
        }
        for seq_no in checker.damaged(shard.queued.values().copied())? {
            shard.queued.remove(&seq_no);
        }
        for (first, run) in std::mem::take(&mut shard.runs) {
            let messages = blobs::read_run(recovery.log(), &run)?;
            let damaged = checker.damaged(messages.iter().copied())?;
            if damaged.is_empty() {
                shard.runs.insert(first, run);
            } else {
                let messages = messages.into_iter().map(|message| (SeqNo(message.seq_no), message));
                shard.queued.extend(messages.filter(|(it, _)| damaged.binary_search(it).is_err()));
            }
        }
    }
    Ok(checker.losses)
}

struct Checker<'r> {
    recovery: &'r Recovery,
    losses: Vec<Loss>,
}

impl Checker<'_> {
    /// Returns those of `messages` whose blobs are damaged.
    fn damaged(&mut self, messages: impl Iterator<Item = format::Message>) -> Result<Vec<SeqNo>> {
        let (log, mut messages) = (self.recovery.log(), messages.peekable());
        let mut damaged = Vec::new();
        while messages.peek().is_some() {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while let Some(message) = messages.next_if(|_| bytes < READ_AHEAD) {
                bytes += message.location.footprint();
                batch.push(message);
            }
            // If prefetching fails, the read of the affected blob reports the error.
            let _cached = log.prefetch(batch.iter().map(|message| message.location));
            for message in batch {
                match blobs::read_contents(log, message.location, &mut StoredMessage::default()) {
                    Ok(()) => {}
                    Err(StoreError::Damaged { problem, .. }) => {
                        self.add_loss(message.location, problem);
                        damaged.push(SeqNo(message.seq_no));
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(damaged)
    }

    /// Adjacent blobs are merged into one `Loss`, so that a missing segment is reported once.
    fn add_loss(&mut self, location: Location, problem: &'static str) {
        let loss = self.recovery.blob_loss(location, problem);
        match self.losses.last_mut() {
            Some(last) if last.file == loss.file && loss.bytes.start <= last.bytes.end + 4096 => {
                last.bytes =
                    last.bytes.start.min(loss.bytes.start)..last.bytes.end.max(loss.bytes.end);
            }
            _ => self.losses.push(loss),
        }
    }
}
