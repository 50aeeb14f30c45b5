//! Dead letters: linking a queue to its dead-letter queue, and moving messages there.

use super::events::Event;
use super::locked_queues::{Shards, with_queues};
use super::registry::{Registry, SourceRegistration};
use super::shards::LockedShards;
use super::{Engine, Phase};
use crate::clock::Clock;
use crate::config::{Kind, invalid_config};
use crate::error::{Error, Result};
use crate::message::{DeadLetterSource, Delivery, ReceiptHandle, SourceQueue, shorten_reason};
use crate::shard::{DeadLetters, MovedMessage};
use std::sync::{Arc, Weak};
use std::{iter, ptr};

/// A queue's reference to its dead-letter queue.
#[derive(Clone)]
pub(crate) struct DeadLetterLink {
    pub(crate) name: Arc<str>,
    /// `None` if a strong reference would create a cycle. The queue is then looked up by name in
    /// the broker.
    pub(super) owned: Option<Arc<Engine>>,
    _registration: Option<Arc<SourceRegistration>>,
}

impl DeadLetterLink {
    /// Creates a link from the queue named `source`, and indexes it in the broker of `peer`, if
    /// there is one.
    pub(crate) fn new(
        peer: &Engine,
        source: &str,
        name: Arc<str>,
        owned: Option<Arc<Engine>>,
    ) -> Self {
        let registry = peer.registry.as_ref().and_then(Weak::upgrade);
        Self { _registration: registry.map(|it| it.sources.register(&name, source)), name, owned }
    }
}

impl Engine {
    pub(crate) fn link_to(&self, target: &Arc<Engine>) -> Result<DeadLetterLink> {
        let mut link = target.link_from(
            &self.name,
            self.queue_id.kind(),
            &self.clock,
            self.registry.as_ref(),
        )?;
        let owned = |queue: &Arc<Engine>| queue.dead_letter.lock().as_ref()?.owned.clone();
        if iter::successors(Some(target.clone()), owned).any(|queue| ptr::eq(self, &*queue)) {
            if self.registry.is_none() {
                let problem = format!(
                    "dead-lettering to {:?} would form a cycle; only the queues of a `Broker` can form one",
                    target.name
                );
                return Err(invalid_config(&self.name, problem));
            }
            link.owned = None;
        }
        Ok(link)
    }

    /// Creates a link to this queue, after checking that it can be the dead-letter queue of a
    /// source with the given kind, clock and broker.
    pub(crate) fn link_from(
        self: &Arc<Self>,
        source: &str,
        kind: Kind,
        clock: &Clock,
        registry: Option<&Weak<Registry>>,
    ) -> Result<DeadLetterLink> {
        self.require_kind(kind)?;
        self.require_before(Phase::Deleted)?;
        let problem = if self.registry.as_ref().map(Weak::as_ptr) != registry.map(Weak::as_ptr) {
            "does not share its broker; declare both queues on the same broker, or neither on a broker"
        } else if self.clock != *clock {
            "is on another clock; build both queues with the same clock"
        } else {
            return Ok(DeadLetterLink::new(self, source, self.name.clone(), Some(self.clone())));
        };
        Err(invalid_config(source, format!("its dead-letter queue {:?} {problem}", self.name)))
    }

    pub(crate) fn dead_letter_queue(&self) -> Option<Arc<Engine>> {
        let owned = self.dead_letter.lock().as_ref()?.owned.clone();
        self.resolve_queue(owned, || self.dead_letter_name())
    }

    /// Returns the name of the dead-letter queue, even if no queue has that name now.
    pub(crate) fn dead_letter_name(&self) -> Option<Arc<str>> {
        self.dead_letter.lock().as_ref().map(|link| link.name.clone())
    }

    pub(crate) fn as_source(&self) -> Arc<SourceQueue> {
        let new =
            || Arc::new(SourceQueue { name: self.name.clone(), engine: self.weak_self.clone() });
        self.as_source.get_or_init(new).clone()
    }

    /// Returns `known` if it still exists, and otherwise the broker's current queue with this name.
    pub(super) fn resolve_queue(
        &self,
        known: Option<Arc<Engine>>,
        name: impl FnOnce() -> Option<Arc<str>>,
    ) -> Option<Arc<Engine>> {
        known
            .filter(|queue| !queue.has_reached(Phase::Deleted))
            .or_else(|| self.registry.as_ref()?.upgrade()?.get(&name()?))
    }

    pub(crate) fn dead_letter(&self, receipt: ReceiptHandle, reason: &str) -> Result<()> {
        self.require_writable(Phase::Deleted)?;
        let shard = self.shard_of(receipt)?;
        self.with_dead_letters(Some(&shorten_reason(reason)), |states, dead_letters| {
            let key = states[shard].in_flight_slot(receipt)?;
            let Some(dead_letters) = dead_letters else {
                return Err(Error::NoDeadLetterQueue { queue: self.name.to_string() });
            };
            dead_letters.push(states[shard].dead_letter(key));
            Ok(())
        })?;
        self.commit()
    }

    /// Runs `action` with all of this queue's shards locked.
    ///
    /// If there is an open dead-letter queue, `action` also gets a list. Messages added to it are
    /// moved to the dead-letter queue before either queue is unlocked.
    pub(super) fn with_dead_letters<R>(
        &self,
        reason: Option<&str>,
        action: impl FnOnce(&mut LockedShards<'_>, Option<&mut DeadLetters>) -> R,
    ) -> R {
        let Some(target) = self.dead_letter_queue() else {
            return self.with_all_shards(|states| action(states, None));
        };
        let mut moved = Vec::new();
        let is_reported = self.subscribers.was_used() || target.subscribers.was_used();
        let result = with_queues([(self, Shards::All), (&*target, Shards::All)], |locked| {
            let ours = locked.shards(self).1;
            let mut messages = DeadLetters::new();
            let result =
                action(ours, (!target.has_reached(Phase::Closed)).then_some(&mut messages));
            let theirs = locked.shards(&target).1;
            for message in messages.drain(..) {
                let reason = reason.or(message.reason);
                if is_reported {
                    let id = message.view.stored.id(self.queue_id.key);
                    moved.push((id, message.view.receive_count, reason));
                }
                let dlq_source =
                    DeadLetterSource { queue: self.as_source(), reason: reason.map(Into::into) };
                self.record_dead_letter(&message.view, &dlq_source);
                target.insert_dead_letter(theirs, message, dlq_source);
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

    fn insert_dead_letter(
        &self,
        states: &mut LockedShards<'_>,
        message: MovedMessage,
        dlq_source: DeadLetterSource,
    ) {
        let shard = self.shard_for(&message.view.stored.metadata);
        let usage = states[shard].stored_usage(&message.view.stored, message.location);
        self.counters.capacity.add(states[shard].config(), usage);
        states[shard].insert_dead_letter(&mut self.shards[shard].inbox.lock(), message, dlq_source);
    }
}
