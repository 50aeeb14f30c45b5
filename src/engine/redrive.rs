//! Redrive: sending the messages of a dead-letter queue back to be processed.

use super::locked_queues::{Shards, with_queues};
use super::{Engine, Persistence, Phase, Scanner};
use crate::clock::Time;
use crate::config::Kind;
use crate::error::{Error, Result};
use crate::message::{DeadLetterSource, Message, MessageState, Peeked, SeqNo, StoredMessage};
use crate::shard::{CandidateStatus, RedriveCandidate, SendReason};
use std::collections::HashSet;
use std::sync::Arc;
use std::{iter, ptr, slice};

/// The most that a durable queue reads into memory for one batch, unless one message is larger.
const REDRIVE_BYTES: usize = 8 << 20;

/// The maximum number of messages to move before releasing the locks.
const REDRIVE_BATCH: usize = 256;

#[derive(Default)]
pub(crate) struct RedriveProgress {
    pub(crate) moved: usize,
    left: usize,
    /// The bytes that a durable queue has moved since it last committed.
    unwritten: usize,
    pub(crate) cause: Option<Error>,
}

impl RedriveProgress {
    fn skip(&mut self, count: usize, cause: Error) {
        self.left += count;
        self.cause.get_or_insert(cause);
    }
}

impl Engine {
    /// Moves the currently available messages to `chosen` or, if that is `None`, each to its source
    /// queue.
    pub(crate) fn redrive(&self, chosen: Option<&Arc<Engine>>) -> Result<usize> {
        self.require_writable(Phase::Deleted)?;
        chosen.map_or(Ok(()), |chosen| self.check_destination(chosen))?;
        let (mut candidates, mut last_seq_nos) = (Vec::new(), Vec::new());
        self.with_all_locks(|shards| {
            for (state, inbox) in shards {
                candidates.extend(state.candidates(inbox));
                last_seq_nos.push(state.last_seq_no(inbox));
            }
        });
        candidates.sort_by_key(order);

        // A durable queue's backlog is taken a batch at a time, so that it is never all in memory.
        let mut candidates = candidates.into_iter().peekable();
        let mut progress = RedriveProgress::default();
        let backlog_len = || self.shards.iter().map(|it| it.state.lock().backlog_len()).sum();
        loop {
            let mut round = self.backlog_candidates(&last_seq_nos).unwrap_or_else(|cause| {
                progress.skip(backlog_len(), cause);
                Vec::new()
            });
            let Some(end) = round.iter().map(order).max() else { break };
            round.extend(iter::from_fn(|| candidates.next_if(|candidate| order(candidate) < end)));
            round.sort_by_key(order);
            let before = progress.moved;
            self.redrive_all(&round, chosen, &mut progress);
            if progress.moved == before && progress.cause.is_some() {
                progress.left += backlog_len();
                break;
            }
        }
        self.redrive_all(&Vec::from_iter(candidates), chosen, &mut progress);
        self.finish_redrive(progress)
    }

    /// Moves the visible messages for which `is_wanted` returns `true` to their source queues.
    pub(crate) fn redrive_where(
        &self,
        mut is_wanted: impl FnMut(&Peeked) -> bool,
    ) -> Result<usize> {
        self.require_writable(Phase::Deleted)?;
        let (mut scanner, mut progress) = (Scanner::new(self), RedriveProgress::default());
        // The FIFO groups in which a chosen message was left, which later ones must not overtake.
        let mut blocked = HashSet::<Box<str>>::new();
        for found in iter::from_fn(|| scanner.next_page(self)).flatten() {
            let found = match found {
                Ok(it) if it.peeked.state == MessageState::Visible && is_wanted(&it.peeked) => it,
                Ok(_) => continue,
                Err(cause) => {
                    progress.skip(1, cause);
                    continue;
                }
            };
            let group = found.peeked.group().filter(|_| self.queue_id.kind() == Kind::Fifo);
            let left = progress.left;
            match RedriveCandidate::chosen(&found) {
                _ if group.is_some_and(|group| blocked.contains(group)) => progress.left += 1,
                Some(candidate) => self.redrive_all(&[candidate], None, &mut progress),
                // Every dead letter has a slot.
                None => progress.skip(1, self.no_destination()),
            }
            blocked.extend(group.filter(|_| progress.left > left).map(Into::into));
        }
        self.finish_redrive(progress)
    }

    fn finish_redrive(&self, progress: RedriveProgress) -> Result<usize> {
        self.commit()?;
        match progress {
            RedriveProgress { moved, cause: None, .. } => Ok(moved),
            RedriveProgress { moved, left, cause: Some(cause), .. } => {
                Err(Error::RedriveIncomplete { moved, left, cause: Box::new(cause) })
            }
        }
    }

    /// Takes the next batch from each shard's backlog, up to the sequence number given for it.
    fn backlog_candidates(&self, last_seq_nos: &[SeqNo]) -> Result<Vec<RedriveCandidate>> {
        let Some(store) = self.store() else { return Ok(Vec::new()) };
        let of_shard = |&last: &SeqNo| {
            self.with_shard(last.shard(), |state| state.backlog_candidates(last, REDRIVE_BATCH))
        };
        let has_more = |&last: &SeqNo| {
            let state = self.shards[last.shard()].state.lock();
            state.backlog().and_then(|it| it.first()).is_some_and(|(first, _)| first <= last)
        };
        loop {
            self.load_runs(store, REDRIVE_BATCH)?;
            let round: Vec<_> = last_seq_nos.iter().flat_map(of_shard).collect();
            if !round.is_empty() || !last_seq_nos.iter().any(has_more) {
                return Ok(round);
            }
            // Either a consumer took the loaded messages, or the disk is too full to dequeue any.
            store.make_room(0)?;
        }
    }

    /// Takes the next message in delivery order.
    #[cfg(feature = "sqs")]
    pub(crate) fn next_candidate(&self) -> Result<Option<RedriveCandidate>> {
        loop {
            self.store().map_or(Ok(()), |store| self.load_runs(store, 1))?;
            let (next, has_backlog) = self.with_all_shards(|states| {
                let next = states.iter_mut().filter_map(|it| it.next_candidate()).min_by_key(order);
                (next, states.iter().any(|state| state.backlog_len() > 0))
            });
            match self.store() {
                // As in `backlog_candidates`, the backlog is not finished.
                Some(store) if next.is_none() && has_backlog => store.make_room(0)?,
                _ => return Ok(next),
            }
        }
    }

    fn redrive_all(
        &self,
        candidates: &[RedriveCandidate],
        chosen: Option<&Arc<Engine>>,
        progress: &mut RedriveProgress,
    ) {
        let runs = candidates.chunk_by(|a, b| chosen.is_some() || source(a) == source(b));
        for run in runs.flat_map(|run| run.chunks(REDRIVE_BATCH)) {
            match self.destination(chosen, &run[0]) {
                Ok(destination) => self.redrive_batch(run, &destination, progress),
                Err(cause) => progress.skip(run.len(), cause),
            }
        }
    }

    pub(crate) fn check_destination(&self, chosen: &Engine) -> Result<()> {
        chosen.require_kind(self.queue_id.kind())?;
        self.require_same_store(chosen)?;
        if ptr::eq(self, chosen) { Err(self.no_destination()) } else { Ok(()) }
    }

    pub(crate) fn destination(
        &self,
        chosen: Option<&Arc<Engine>>,
        of: &RedriveCandidate,
    ) -> Result<Arc<Engine>> {
        chosen.cloned().map_or_else(|| self.source_queue(of.metadata.dlq_source()), Ok)
    }

    fn source_queue(&self, dlq_source: Option<&DeadLetterSource>) -> Result<Arc<Engine>> {
        let source = &dlq_source.ok_or_else(|| self.no_destination())?.queue;
        let missing = || Error::QueueDeleted { queue: source.name.to_string() };
        self.resolve_queue(source.engine.upgrade(), || Some(source.name.clone()))
            .ok_or_else(missing)
    }

    fn no_destination(&self) -> Error {
        Error::NoDestination { queue: self.name.to_string() }
    }

    pub(crate) fn redrive_batch(
        &self,
        mut run: &[RedriveCandidate],
        destination: &Engine,
        progress: &mut RedriveProgress,
    ) {
        let Some(store) = self.store() else {
            return self.move_candidates(run, &mut [], destination, progress);
        };
        while !run.is_empty() {
            let (mut messages, unreadable) = self.load_candidates(store, run);
            let (part, rest) = run.split_at(messages.len());
            match destination.reserve_space(&messages) {
                Ok(_reservation) => {
                    self.move_candidates(part, &mut messages, destination, progress)
                }
                Err(cause) => progress.skip(part.len(), cause),
            }
            run = &rest[usize::from(unreadable.is_some())..];
            if let Some(cause) = unreadable {
                progress.skip(1, cause);
            }
            progress.unwritten += messages.iter().map(Message::size).sum::<usize>();
            if progress.unwritten >= REDRIVE_BYTES / 8 {
                // If the failure persists, the commit at the end of the redrive reports it.
                (progress.unwritten, _) = (0, self.commit());
            }
        }
    }

    /// Reads the first few candidates, and builds the message to send for each. It stops early at
    /// one that cannot be read, and returns its error.
    fn load_candidates(
        &self,
        store: &dyn Persistence,
        run: &[RedriveCandidate],
    ) -> (Vec<Message>, Option<Error>) {
        let (reader, mut messages, mut bytes) = (store.reader(), Vec::new(), 0);
        for candidate in run {
            let located = self.shards[candidate.seq_no.shard()].state.lock().locate(candidate);
            let mut stored = StoredMessage::default();
            if let Some((resident, location)) = located {
                stored = resident;
                if let Err(error) = reader.read(location, &mut stored) {
                    return (messages, Some(error));
                }
            }
            bytes += stored.body.len();
            messages.push(self.redriven_message(&stored));
            if bytes >= REDRIVE_BYTES {
                break;
            }
        }
        (messages, None)
    }

    /// Moves the candidates that are still movable. For a durable queue, `loaded` has their messages.
    fn move_candidates(
        &self,
        run: &[RedriveCandidate],
        loaded: &mut [Message],
        destination: &Engine,
        progress: &mut RedriveProgress,
    ) {
        // Keep the originals until the locks are released, so that no body is freed under a lock.
        let mut originals = Vec::with_capacity(run.len());
        with_queues([(self, Shards::All), (destination, Shards::All)], |locked| {
            for (index, candidate) in run.iter().enumerate() {
                let mut built = None;
                let shard = candidate.seq_no.shard();
                let message = match locked.shard(self, shard).candidate_status(candidate) {
                    CandidateStatus::Movable(stored) => match loaded.get_mut(index) {
                        Some(message) => message,
                        None => built.insert(self.redriven_message(stored)),
                    },
                    CandidateStatus::Blocked if progress.cause.is_some() => {
                        progress.left += 1;
                        continue;
                    }
                    CandidateStatus::Blocked | CandidateStatus::Gone => continue,
                };
                let states = locked.shards(destination).1;
                let metadata = &message.stored.metadata;
                if let Some(key) = metadata.unique_key()
                    && states[destination.shard_for(metadata)].key_holder(metadata).is_some()
                {
                    let (queue, key) = (destination.name.to_string(), key.into());
                    progress.skip(1, Error::UniqueKeyTaken { queue, key });
                    continue;
                }
                let messages = slice::from_mut(message);
                match destination.enqueue(states, 0, messages, SendReason::Redrive, |_| {}) {
                    Ok(()) => {
                        originals.push(locked.shard(self, shard).remove_redriven(candidate));
                        progress.moved += 1;
                    }
                    Err(cause) => progress.skip(1, cause),
                }
            }
        });
    }

    /// Builds the message to send in a redrive: a new one with the same body, attributes and group.
    fn redriven_message(&self, stored: &StoredMessage) -> Message {
        let mut metadata = stored.metadata.clone();
        if metadata.rare().is_some() {
            let rare = metadata.rare_mut();
            (rare.id, rare.dlq_source) = (None, None);
            // Only the unique key is kept, since the message is past its time.
            rare.scheduling.take_if(|it| it.unique_key.is_none());
            rare.scheduling.iter_mut().for_each(|it| it.deliver_at = None);
        }
        if self.queue_id.kind() == Kind::Fifo {
            metadata.fields_mut().dedup_id = Some(stored.id(self.queue_id.key).to_text());
        }
        let stored = StoredMessage { metadata, ..stored.body.clone().into() };
        Message::from_stored(stored)
    }
}

/// The order in which candidates are moved.
fn order(candidate: &RedriveCandidate) -> (Time, SeqNo) {
    (candidate.retention_start, candidate.seq_no)
}

/// Returns a key that identifies a dead letter's source queue. The name is needed because a source
/// that was deleted before a restart has no pointer.
fn source(candidate: &RedriveCandidate) -> Option<(usize, &str)> {
    candidate
        .metadata
        .dlq_source()
        .map(|dlq_source| (dlq_source.queue.engine.as_ptr().addr(), &*dlq_source.queue.name))
}
