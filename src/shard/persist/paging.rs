//! Moving a durable shard's messages between memory and the log.

use super::Location;
use super::backlog::{Backlog, BacklogEntry, Block, Run};
use super::record::Change;
use crate::clock::Time;
use crate::config::GroupLimit;
use crate::message::{Message, MessageId, ReceiptHandle, SeqNo, StoredMessage};
use crate::shard::receive::Next;
use crate::shard::state::ShardState;
use crate::util::collections::Key;
use std::iter;
use std::time::Duration;

/// How many slots a read-ahead covers. Their blobs may each need a read of their own.
pub(in crate::shard) const READ_AHEAD_SLOTS: usize = 64;

/// How often waiters look at a run that has expired in part, until the store has loaded it.
const PARTIAL_EXPIRY_CHECK: Duration = Duration::from_secs(1);

/// What is needed to report messages that have expired.
pub(crate) enum Expired {
    Message(MessageId, Location),
    Run(Run),
}

impl ShardState {
    #[inline(always)]
    pub(crate) fn backlog(&self) -> Option<&Backlog> {
        self.recording().map(|recording| &recording.backlog)
    }

    #[inline(always)]
    pub(crate) fn backlog_len(&self) -> usize {
        self.backlog().map_or(0, Backlog::len)
    }

    /// Stores a plain message, and adds it to the backlog. `message` is left as it is, so that its
    /// body is dropped outside the lock.
    pub(in crate::shard) fn enqueue_stored(&mut self, message: &Message, now: Time, seq_no: SeqNo) {
        let Some(recording) = &mut self.recording else { return };
        let location = recording.recorder.store(&message.stored);
        let entry = BacklogEntry { seq_no, sent_at: now, retention_start: now, location };
        let mut stored_run = None;
        recording.backlog.push(entry, |entries| {
            stored_run.insert(recording.recorder.store_run(entries)).clone()
        });
        if let Some(run) = stored_run {
            recording.add(Change::Run(&run));
        }
        recording.add(Change::Queued(&entry));
        self.changes.became_visible += 1;
        self.add_deadline(self.expiry(now));
    }

    /// Stores a message that needs a slot, and returns the part of it that stays in memory.
    pub(in crate::shard) fn store_for_slot(
        &mut self,
        message: &Message,
        sent_at: Time,
        seq_no: SeqNo,
    ) -> Option<(StoredMessage, Location)> {
        let recording = self.recording.as_mut()?;
        let location = recording.recorder.store(&message.stored);
        let metadata = recording.resident_part(&message.stored.metadata);
        Some((StoredMessage { metadata, sent_at, seq_no, ..StoredMessage::default() }, location))
    }

    /// Moves the backlog's first message to an unindexed slot, if its entry is in memory. The
    /// caller must then record the slot's delivery state.
    pub(in crate::shard) fn dequeue(&mut self) -> Option<Key> {
        let recording = self.recording.as_mut()?;
        let entry = recording.backlog.pop()?;
        let key = self.table.insert(None, |slot| {
            slot.fill(entry.message());
            slot.set_location(entry.location);
            slot.times = [entry.retention_start; 3];
        });
        recording.count_slot(&self.table.slots[key]);
        recording.dequeued = Some(entry.seq_no);
        Some(key)
    }

    /// Removes the backlog's expired messages. A run that has expired only in part stays until it
    /// is loaded, which every receive does first.
    pub(in crate::shard) fn expire_backlog(&mut self) {
        let Some(mut recording) = self.recording.take() else { return };
        let (before, mut last) = (recording.backlog.len(), None);
        let footprint = recording.backlog.footprint();
        let is_expired = |retention_start| self.expiry(retention_start) <= self.now;
        loop {
            let backlog = &mut recording.backlog;
            let expired = if let Some(run) = backlog.pop_run_if(|run| is_expired(run.newest)) {
                last = Some(run.last);
                Expired::Run(run)
            } else if backlog.front().is_some_and(|entry| is_expired(entry.retention_start))
                && let Some(BacklogEntry { seq_no, location, .. }) = backlog.pop()
            {
                last = Some(seq_no);
                Expired::Message(MessageId::derive(self.queue_id.key, seq_no), location)
            } else {
                break;
            };
            recording.recorder.report_expiry(expired);
        }
        if let Some(last) = last {
            recording.add(Change::Trimmed(last));
        }
        let count = before - recording.backlog.len();
        let footprint = footprint - recording.backlog.footprint();
        self.recording = Some(recording);
        self.free_from_backlog(count, footprint);
        self.changes.expired_count += count;
        self.totals.expired += count as u64;
    }

    /// When the backlog should next be checked for expired messages.
    pub(in crate::shard) fn backlog_expiry(&self) -> Time {
        let Some(backlog) = self.backlog() else { return Time::NEVER };
        match (backlog.front(), backlog.run_within(1)) {
            (Some(entry), _) => self.expiry(entry.retention_start),
            (None, Some(run)) if self.expiry(run.oldest) > self.now => self.expiry(run.oldest),
            (None, Some(run)) => self.expiry(run.newest).min(self.now.plus(PARTIAL_EXPIRY_CHECK)),
            (None, None) => Time::NEVER,
        }
    }

    /// Remembers where the body of an expiring slot is.
    #[inline]
    pub(in crate::shard) fn note_expiry(&mut self, key: Key) {
        self.record(|recording, state| {
            let slot = &state.table.slots[key];
            let id = slot.stored.id(state.queue_id.key);
            if let Some(location) = slot.location() {
                recording.recorder.report_expiry(Expired::Message(id, location));
            }
        });
    }

    /// The run that has to be loaded before `count` messages can be received from the backlog.
    pub(crate) fn run_to_load(&self, count: usize) -> Option<Run> {
        self.backlog()?.run_within(count).cloned()
    }

    /// The backlog's first run, if some of its messages have expired.
    pub(crate) fn expiring_run(&self) -> Option<Run> {
        self.run_to_load(1).filter(|run| self.expiry(run.oldest) <= self.now)
    }

    /// Puts a run's entries in its place, unless the run has gone or was replaced meanwhile.
    pub(crate) fn install_run(&mut self, run: &Run, entries: Vec<BacklogEntry>) {
        if let Some(recording) = &mut self.recording {
            recording.backlog.replace_run(run, Block::Loaded(entries.into()));
            self.expire_backlog();
            self.add_deadline(self.backlog_expiry());
        }
    }

    /// Whether the next message can be delivered without reading from the disk.
    pub(in crate::shard) fn is_in_memory(&self, next: Next) -> bool {
        !self.is_recorded() || self.location_of(next).is_some_and(|it| self.is_cached(it))
    }

    pub(crate) fn is_cached(&self, location: Location) -> bool {
        self.recording().is_some_and(|recording| recording.recorder.is_cached(location))
    }

    /// The sequence number of the backlog's first message, if it may be delivered.
    #[inline(always)]
    pub(in crate::shard) fn next_in_backlog(&self) -> Option<SeqNo> {
        let recording = self.recording()?;
        let (seq_no, _) = recording.backlog.first()?;
        recording.recorder.can_dequeue().then_some(seq_no)
    }

    fn location_of(&self, next: Next) -> Option<Location> {
        match next {
            Next::Slot(key) => self.table.slots[key].location(),
            Next::Fresh => Some(self.backlog()?.front()?.location),
        }
    }

    /// Completes the delivered copy of a slot's message from the cache. If its blob is not there,
    /// its body stays empty.
    #[inline(always)]
    pub(in crate::shard) fn load_cached(&self, key: Key, message: &mut StoredMessage) {
        if let Some(recording) = self.recording()
            && let Some(location) = self.table.slots[key].location()
        {
            recording.recorder.load_cached(location, message);
        }
    }

    /// Where the body of a receipt's message is, if the message is still here.
    pub(crate) fn location(&self, receipt: ReceiptHandle) -> Option<Location> {
        self.slot_of(receipt)?.location()
    }

    /// The blobs that receives are likely to need, starting with the next one within `limit`.
    pub(crate) fn upcoming(
        &self,
        limit: Option<&dyn GroupLimit>,
    ) -> impl Iterator<Item = Location> + use<'_> {
        let next = self.peek_next_within(limit).and_then(|next| self.location_of(next));
        let group =
            |head| iter::successors(Some(head), |&key| self.table.next_visible_in_group(key));
        // A batch takes several messages of a group, and single receives take turns among groups.
        let ready = self.table.ready_keys().take(READ_AHEAD_SLOTS).count().max(1);
        let slots = self
            .table
            .ready_keys()
            .flat_map(move |head| group(head).take((READ_AHEAD_SLOTS / ready).max(1)));
        let slots = slots.take(READ_AHEAD_SLOTS).filter_map(|key| self.table.slots[key].location());
        let fresh =
            self.next_in_backlog().and(self.backlog()).into_iter().flat_map(Backlog::loaded);
        let later = slots.chain(fresh.map(|entry| entry.location));
        next.into_iter().chain(later.filter(move |&location| Some(location) != next))
    }

    /// Removes the message of a receipt without counting a delete, and returns it.
    pub(crate) fn discard(&mut self, receipt: ReceiptHandle) -> Option<StoredMessage> {
        let key = self.slot_of(receipt).map(|_| self.key_of(receipt))?;
        Some(self.remove_slot(key))
    }

    /// The backlog's first `max` or more messages, as entries and as runs.
    pub(crate) fn backlog_prefix(&self, max: usize) -> (Vec<BacklogEntry>, Vec<Run>) {
        let (mut entries, mut runs, mut left) = (Vec::new(), Vec::new(), max);
        for block in self.backlog().into_iter().flat_map(|it| it.blocks_after(SeqNo(0))) {
            match block {
                _ if left == 0 => break,
                Block::Loaded(loaded) => {
                    entries.extend(loaded.iter().take(left));
                    left = left.saturating_sub(loaded.len());
                }
                Block::Stored(run) => {
                    runs.push(run.clone());
                    left = left.saturating_sub(run.len as usize);
                }
            }
        }
        (entries, runs)
    }
}
