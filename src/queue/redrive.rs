//! Moving dead letters back into service.

use super::engine::{Engine, Phase};
use super::locks::Stores;
use crate::config::Kind;
use crate::error::{Error, Result};
use crate::message::{Entry, Message, Origin};
use crate::store::{Candidate, Occasion, Standing};
use std::sync::Arc;

/// The most messages moved under one taking of the locks.
const STRIDE: usize = 256;

#[derive(Default)]
struct Progress {
    moved: usize,
    left: usize,
    cause: Option<Error>,
}

impl Progress {
    fn leave(&mut self, count: usize, cause: Error) {
        self.left += count;
        self.cause.get_or_insert(cause);
    }
}

impl Engine {
    /// Moves the messages that are available now to `chosen`, or else each to its origin.
    pub(super) fn redrive(&self, chosen: Option<&Arc<Engine>>) -> Result<usize> {
        self.require_before(Phase::Deleted)?;
        chosen.map_or(Ok(()), |chosen| self.check_destination(chosen))?;
        let mut candidates: Vec<_> = self.with_everything(|shards| {
            shards.flat_map(|(store, inbox)| store.candidates(inbox)).collect()
        });
        candidates.sort_by_key(|candidate| (candidate.kept_since, candidate.number));

        let mut progress = Progress::default();
        let runs = candidates.chunk_by(|a, b| chosen.is_some() || source(a) == source(b));
        for run in runs.flat_map(|run| run.chunks(STRIDE)) {
            match self.destination(chosen, &run[0]) {
                Ok(destination) => self.move_run(run, &destination, &mut progress),
                Err(cause) => progress.leave(run.len(), cause),
            }
        }
        self.commit()?;
        match progress {
            Progress { moved, cause: None, .. } => Ok(moved),
            Progress { moved, left, cause: Some(cause) } => {
                Err(Error::RedriveIncomplete { moved, left, cause: Box::new(cause) })
            }
        }
    }

    /// Moves the message whose turn it is, and returns whether there was one.
    #[cfg(feature = "sqs")]
    pub(super) fn redrive_next(&self, chosen: Option<&Arc<Engine>>) -> Result<bool> {
        self.require_before(Phase::Deleted)?;
        let mut progress = Progress::default();
        while progress.moved == 0 {
            let next = self.with_stores(|stores| {
                let firsts = stores.iter_mut().filter_map(|store| store.next_candidate());
                firsts.min_by_key(|candidate| (candidate.kept_since, candidate.number))
            });
            let Some(next) = next else { return Ok(false) };
            let destination = self.destination(chosen, &next)?;
            self.move_run(&[next], &destination, &mut progress);
            progress.cause.take().map_or(Ok(()), Err)?;
        }
        self.commit().map(|()| true)
    }

    pub(super) fn check_destination(&self, chosen: &Engine) -> Result<()> {
        chosen.require_kind(self.home.kind())?;
        self.require_same_store(chosen)?;
        if std::ptr::eq(self, chosen) { Err(self.no_destination()) } else { Ok(()) }
    }

    fn destination(&self, chosen: Option<&Arc<Engine>>, of: &Candidate) -> Result<Arc<Engine>> {
        chosen.cloned().map_or_else(|| self.origin(of.extras.origin()), Ok)
    }

    fn origin(&self, origin: Option<&Origin>) -> Result<Arc<Engine>> {
        let origin = origin.ok_or_else(|| self.no_destination())?;
        let known = origin.queue.upgrade().and_then(|queue| queue.downcast().ok());
        let missing = || Error::QueueDeleted { queue: origin.name.to_string() };
        self.sibling(known, &origin.name).ok_or_else(missing)
    }

    fn no_destination(&self) -> Error {
        Error::NoDestination { queue: self.name.to_string() }
    }

    fn move_run(&self, run: &[Candidate], destination: &Engine, progress: &mut Progress) {
        // The originals outlive the locks, so that no body is freed under one.
        let mut originals = Vec::with_capacity(run.len());
        self.with_both(destination, |ours, mut theirs| {
            for candidate in run {
                let shard = candidate.number.shard();
                let message = match ours[shard].standing(candidate) {
                    Standing::Movable(entry) => self.renew(entry),
                    Standing::Blocked if progress.cause.is_some() => {
                        progress.left += 1;
                        continue;
                    }
                    Standing::Blocked | Standing::Taken => continue,
                };
                match destination.take_back(theirs.as_deref_mut().unwrap_or(ours), message) {
                    Ok(()) => {
                        originals.push(ours[shard].hand_over(candidate));
                        progress.moved += 1;
                    }
                    Err(cause) => progress.leave(1, cause),
                }
            }
        });
    }

    /// A redriven message is a new one, with the same body, attributes and group.
    fn renew(&self, entry: &Entry) -> Message {
        let mut extras = entry.extras.clone();
        if extras.history().is_some() {
            let history = extras.edit_history();
            (history.id, history.origin) = (None, None);
        }
        if self.home.kind() == Kind::Fifo {
            extras.edit().dedup_id = Some(entry.id(self.home.key).to_text());
        }
        Message { entry: Entry { extras, ..entry.body.clone().into() }, delay: None }
    }

    fn take_back(&self, stores: &mut Stores<'_>, message: Message) -> Result<()> {
        self.enqueue(stores, 0, &mut [message], Occasion::Redrive, |_| {})
    }
}

/// Tells apart the queues that dead letters came from. One that was deleted before a restart
/// has only its name.
fn source(candidate: &Candidate) -> Option<(usize, &str)> {
    candidate.extras.origin().map(|origin| (origin.queue.as_ptr().addr(), &*origin.name))
}
