//! Finding and removing messages by id, or by a predicate.

use super::persistence::Reader;
use super::scan::Scanner;
use super::{Engine, Persistence, Phase};
use crate::error::Result;
use crate::message::{MessageId, Peeked, SeqNo, StoredMessage};
use crate::shard::{Found, Fresh, FreshRemoval, Inbox, ShardState};
use crate::util::cleanup;
use crate::util::collections::Key;

/// The messages that a call has removed.
#[derive(Default)]
struct Removed {
    count: usize,
    /// They are dropped after the commit, since that frees their payloads.
    messages: Vec<StoredMessage>,
}

impl Removed {
    fn push(&mut self, message: StoredMessage) {
        self.count += 1;
        self.messages.push(message);
    }
}

impl Engine {
    pub(crate) fn find(&self, id: MessageId) -> Result<Option<Peeked>> {
        self.require_before(Phase::Deleted)?;
        let reader = self.store().map(Persistence::reader);
        let (reader, seq_no) = (reader.as_deref(), self.seq_no_of(id));
        let mut found = None;
        if let Some(seq_no) = seq_no {
            let (before, shard) = (SeqNo(seq_no.0 - 1), seq_no.shard());
            let fresh =
                self.with_inbox(shard, |state, inbox| state.fresh_after(inbox, before, seq_no, 1));
            if !matches!(&fresh, Fresh::Stored(run, _) if run.first > seq_no) {
                found = self.read_fresh(reader, fresh, before, 1)?.pop();
            }
        }
        let in_slot = |shard| {
            self.with_id_index(shard, |state| Some(state.copy_slot(state.slot_with_id(id)?)))
        };
        let found = found.filter(|found| Some(found.seq_no()) == seq_no).or_else(|| {
            let likeliest = seq_no.map_or(0, SeqNo::shard);
            (likeliest..self.shards.len()).chain(0..likeliest).find_map(in_slot)
        });
        found.map(|mut found| read_body(reader, &mut found).map(|()| found.peeked)).transpose()
    }

    pub(crate) fn remove(&self, id: MessageId) -> Result<bool> {
        self.require_writable(Phase::Deleted)?;
        let mut removed = Removed::default();
        if let Some(seq_no) = self.seq_no_of(id) {
            self.remove_fresh(&[seq_no], &mut removed)?;
        }
        if removed.count == 0 {
            self.remove_slots_with_id(id, &mut removed);
        }
        self.commit_removal(removed).map(|count| count > 0)
    }

    pub(crate) fn remove_where(&self, mut is_wanted: impl FnMut(&Peeked) -> bool) -> Result<usize> {
        self.require_writable(Phase::Deleted)?;
        let (mut scanner, mut count) = (Scanner::new(self), 0);
        while let Some(page) = scanner.next_page(self) {
            let (mut wanted, mut unreadable) = (Vec::new(), Ok(()));
            for found in page {
                match found {
                    Ok(found) if is_wanted(&found.peeked) => {
                        wanted.push((found.seq_no(), found.slot));
                    }
                    Ok(_) => {}
                    Err(error) => unreadable = unreadable.and(Err(error)),
                }
            }
            if !wanted.is_empty() {
                self.require_writable(Phase::Deleted)?;
                let mut removed = Removed::default();
                let outcome = self.remove_scanned(&wanted, &mut removed);
                count += self.commit_removal(removed)?;
                outcome?;
            }
            unreadable?;
        }
        Ok(count)
    }

    /// Removes messages of one shard, given in order with the slots that a scan found them in.
    fn remove_scanned(&self, wanted: &[(SeqNo, Option<Key>)], removed: &mut Removed) -> Result<()> {
        let mut fresh = Vec::new();
        self.with_shard(wanted[0].0.shard(), |state| {
            for &(seq_no, slot) in wanted {
                match slot {
                    Some(key) if state.holds(key, seq_no) => removed.push(state.remove_slot(key)),
                    Some(_) => {}
                    None => fresh.push(seq_no),
                }
            }
        });
        // The others have been received or removed since the scan saw them.
        for seq_no in self.remove_fresh(&fresh, removed)? {
            self.remove_slots_with_id(MessageId::derive(self.queue_id.key, seq_no), removed);
        }
        Ok(())
    }

    /// Removes fresh messages of one shard, given in order. Returns those that were not found.
    fn remove_fresh(&self, mut wanted: &[SeqNo], removed: &mut Removed) -> Result<Vec<SeqNo>> {
        let (reader, mut missing) = (self.store().map(Persistence::reader), Vec::new());
        while let [seq_no, ref rest @ ..] = *wanted {
            let shard = seq_no.shard();
            let outcome = self.with_inbox(shard, |state, inbox| state.remove_fresh(inbox, seq_no));
            match (outcome, &reader) {
                (FreshRemoval::Removed(message), _) => removed.push(message),
                (FreshRemoval::Stored(run), Some(reader)) => {
                    let (in_run, rest) =
                        wanted.split_at(wanted.partition_point(|&it| it <= run.last));
                    let entries = reader.read_run(&run)?;
                    let remove =
                        |state: &mut ShardState| state.remove_from_run(&run, entries, in_run);
                    if let Some(found) = self.with_shard(shard, remove) {
                        removed.count += found.len();
                        missing.extend(in_run.iter().filter(|it| found.binary_search(it).is_err()));
                        wanted = rest;
                    }
                    continue;
                }
                _ => missing.push(seq_no),
            }
            wanted = rest;
        }
        Ok(missing)
    }

    /// An injected duplicate has the id of its original, so there may be several.
    fn remove_slots_with_id(&self, id: MessageId, removed: &mut Removed) {
        for shard in 0..self.shards.len() {
            self.with_id_index(shard, |state| {
                while let Some(key) = state.slot_with_id(id) {
                    removed.push(state.remove_slot(key));
                }
            });
        }
    }

    fn commit_removal(&self, Removed { count, messages }: Removed) -> Result<usize> {
        self.commit()?;
        cleanup::inline(|| drop(messages));
        Ok(count)
    }

    /// The sequence number of the message, if this queue can have issued its id.
    fn seq_no_of(&self, id: MessageId) -> Option<SeqNo> {
        let seq_no = id.seq_no(self.queue_id.key)?;
        (seq_no.shard() < self.shards.len() && seq_no != SeqNo::default()).then_some(seq_no)
    }

    /// Runs `action` on a shard whose slots are all indexed by id. The shard is unlocked between
    /// the steps that build the index.
    fn with_id_index<R>(&self, shard: usize, mut action: impl FnMut(&mut ShardState) -> R) -> R {
        loop {
            match self.with_shard(shard, |state| state.prepare_lookup().then(|| action(state))) {
                Some(result) => return result,
                None => std::thread::yield_now(),
            }
        }
    }

    /// Like [`with_shard`](Self::with_shard), but also locks the inbox and expires its messages.
    pub(super) fn with_inbox<R>(
        &self,
        shard: usize,
        action: impl FnOnce(&mut ShardState, &mut Inbox) -> R,
    ) -> R {
        self.with_shard(shard, |state| {
            let mut inbox = self.shards[shard].inbox.lock();
            state.refill(&mut inbox);
            action(state, &mut inbox)
        })
    }

    /// Returns up to `max` of the `fresh` messages that follow `after`, without their bodies if the
    /// queue is durable.
    pub(super) fn read_fresh(
        &self,
        reader: Option<&dyn Reader>,
        fresh: Fresh,
        after: SeqNo,
        max: usize,
    ) -> Result<Vec<Found>> {
        let (run, oldest_retained) = match fresh {
            Fresh::InMemory(found) => return Ok(found),
            Fresh::Stored(run, oldest_retained) => (run, oldest_retained),
        };
        let entries = reader.map_or(Ok(Vec::new()), |reader| reader.read_run(&run))?;
        let later =
            entries.iter().filter(|it| it.seq_no > after && it.retention_start >= oldest_retained);
        Ok(later.take(max).map(|entry| Found::in_backlog(entry, self.queue_id)).collect())
    }
}

/// Completes a durable queue's message. `reader` must be older than `found`.
pub(super) fn read_body(reader: Option<&dyn Reader>, found: &mut Found) -> Result<()> {
    let stored = reader.zip(found.location);
    stored.map_or(Ok(()), |(reader, location)| reader.read(location, &mut found.peeked.view.stored))
}
