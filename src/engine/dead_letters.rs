//! Dead letters: linking a queue to its dead-letter queue, moving messages there, and redrive.

use super::events::Event;
use super::registry::Listing;
use super::shards::Stores;
use super::{Engine, Phase};
use crate::clock::Clock;
use crate::config::{Kind, invalid_config};
use crate::error::{Error, Result};
use crate::message::{Delivery, Entry, Message, Origin, ReceiptHandle, shorten_reason};
use crate::shard::{Candidate, Letter, Occasion, Standing};
use std::sync::{Arc, Weak};
use std::{iter, ptr};

/// A queue's dead-letter queue.
#[derive(Clone)]
pub(crate) struct Link {
    pub(crate) name: Arc<str>,
    /// `None` where owning it would close a cycle. The broker then finds it by name.
    pub(super) owned: Option<Arc<Engine>>,
    _listing: Option<Arc<Listing>>,
}

impl Link {
    /// A link from the queue called `source`, on the broker of `neighbour` if that has one.
    pub(crate) fn new(
        neighbour: &Engine,
        source: &str,
        name: Arc<str>,
        owned: Option<Arc<Engine>>,
    ) -> Self {
        let registry = neighbour.registry.as_ref().and_then(Weak::upgrade);
        Self { _listing: registry.map(|it| it.sources.list(&name, source)), name, owned }
    }
}

impl Engine {
    pub(crate) fn link_to(&self, target: &Arc<Engine>) -> Result<Link> {
        let mut link =
            target.link_from(&self.name, self.home.kind(), &self.clock, self.registry.as_ref())?;
        let owned = |queue: &Arc<Engine>| queue.dead_letter.lock().as_ref()?.owned.clone();
        if iter::successors(Some(target.clone()), owned).any(|queue| ptr::eq(self, &*queue)) {
            if self.registry.is_none() {
                let problem = format!(
                    "dead-lettering to {:?} would form a cycle; only the queues of a `Broker` can",
                    target.name
                );
                return Err(invalid_config(&self.name, problem));
            }
            link.owned = None;
        }
        Ok(link)
    }

    /// A link to this queue, if it can be the dead-letter queue of the one described.
    pub(crate) fn link_from<R>(
        self: &Arc<Self>,
        source: &str,
        kind: Kind,
        clock: &Clock,
        registry: Option<&Weak<R>>,
    ) -> Result<Link> {
        self.require_kind(kind)?;
        self.require_before(Phase::Deleted)?;
        let ours = self.registry.as_ref().map(|registry| registry.as_ptr().addr());
        let problem = if ours != registry.map(|registry| registry.as_ptr().addr()) {
            "does not share its broker; declare both on one broker, or neither"
        } else if self.clock != *clock {
            "is on another clock; build both with the same one"
        } else {
            return Ok(Link::new(self, source, self.name.clone(), Some(self.clone())));
        };
        Err(invalid_config(source, format!("its dead-letter queue {:?} {problem}", self.name)))
    }

    pub(crate) fn dead_letter_queue(&self) -> Option<Arc<Engine>> {
        let (owned, name) =
            self.dead_letter.lock().as_ref().map(|link| (link.owned.clone(), link.name.clone()))?;
        self.sibling(owned, &name)
    }

    /// The name that the queue dead-letters to, even if no queue has it now.
    pub(crate) fn dead_letter_name(&self) -> Option<Arc<str>> {
        self.dead_letter.lock().as_ref().map(|link| link.name.clone())
    }

    /// The `known` queue or, if that has gone, the broker's queue that has its name now.
    pub(super) fn sibling(&self, known: Option<Arc<Engine>>, name: &str) -> Option<Arc<Engine>> {
        known
            .filter(|queue| !queue.has_reached(Phase::Deleted))
            .or_else(|| self.registry.as_ref()?.upgrade()?.get(name))
    }

    pub(crate) fn dead_letter(&self, receipt: ReceiptHandle, reason: &str) -> Result<()> {
        self.require_before(Phase::Deleted)?;
        let shard = self.shard_of(receipt)?;
        self.with_dead_letters(Some(&shorten_reason(reason)), |stores, dead_letters| {
            let key = stores[shard].held(receipt)?;
            let Some(dead_letters) = dead_letters else {
                return Err(Error::NoDeadLetterQueue { queue: self.name.to_string() });
            };
            dead_letters.push(stores[shard].dead_letter(key));
            Ok(())
        })?;
        self.commit()
    }

    /// Runs `action` on this queue's stores. If there is an open dead-letter queue, `action`
    /// also gets a list, and what it puts there moves before either queue is unlocked.
    pub(super) fn with_dead_letters<R>(
        &self,
        reason: Option<&str>,
        action: impl FnOnce(&mut Stores<'_>, Option<&mut Vec<Letter>>) -> R,
    ) -> R {
        let Some(target) = self.dead_letter_queue() else {
            return self.with_stores(|stores| action(stores, None));
        };
        let mut moved = Vec::new();
        let result = self.with_both(&target, |ours, theirs| {
            let mut letters = Vec::new();
            let result = action(ours, (!target.has_reached(Phase::Closed)).then_some(&mut letters));
            let theirs = theirs.unwrap_or(ours);
            for letter in letters {
                let id = letter.view.entry.id(self.home.key);
                let reason = reason.or(letter.reason);
                moved.push((id, letter.view.receive_count, reason));
                let queue: Weak<Engine> = self.myself.clone();
                let origin =
                    Origin { name: self.name.clone(), queue, reason: reason.map(Into::into) };
                target.take_in(theirs, letter, origin);
            }
            result
        });
        if !moved.is_empty() {
            let events = moved.iter().map(|&(id, receive_count, reason)| Event::DeadLettered {
                id,
                source: self.name.clone(),
                target: target.name.clone(),
                receive_count,
                reason: Some(reason.unwrap_or(Delivery::OUT_OF_RECEIVES).into()),
            });
            self.subscribers.publish(events.clone());
            if !ptr::eq(self, &*target) {
                target.subscribers.publish(events);
            }
        }
        result
    }

    fn take_in(&self, stores: &mut Stores<'_>, letter: Letter, origin: Origin) {
        let shard = self.shard_for(&letter.view.entry.extras);
        self.counters.held.add(stores[shard].config(), 1);
        stores[shard].take_in(&mut self.shards[shard].inbox.lock(), letter, origin);
    }
}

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
    pub(crate) fn redrive(&self, chosen: Option<&Arc<Engine>>) -> Result<usize> {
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
    pub(crate) fn redrive_next(&self, chosen: Option<&Arc<Engine>>) -> Result<bool> {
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

    pub(crate) fn check_destination(&self, chosen: &Engine) -> Result<()> {
        chosen.require_kind(self.home.kind())?;
        self.require_same_store(chosen)?;
        if ptr::eq(self, chosen) { Err(self.no_destination()) } else { Ok(()) }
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
