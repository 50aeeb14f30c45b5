//! Finding a queue's dead-letter queue, and moving messages there.

use super::engine::{Engine, Phase};
use super::locks::Stores;
use crate::delivery::{Delivery, shorten_reason};
use crate::error::{Error, Result};
use crate::event::Event;
use crate::message::Origin;
use crate::receipt::ReceiptHandle;
use crate::store::Letter;
use std::sync::{Arc, Weak};

impl Engine {
    pub(super) fn dead_letter_queue(&self) -> Option<Arc<Engine>> {
        let (owned, name) =
            self.dead_letter.lock().as_ref().map(|link| (link.owned.clone(), link.name.clone()))?;
        self.sibling(owned, &name)
    }

    /// The name that the queue dead-letters to, even if no queue has it now.
    pub(super) fn dead_letter_name(&self) -> Option<Arc<str>> {
        self.dead_letter.lock().as_ref().map(|link| link.name.clone())
    }

    /// The `known` queue or, if that has gone, the broker's queue that has its name now.
    pub(super) fn sibling(&self, known: Option<Arc<Engine>>, name: &str) -> Option<Arc<Engine>> {
        known
            .filter(|queue| !queue.has_reached(Phase::Deleted))
            .or_else(|| self.registry.as_ref()?.upgrade()?.get(name))
    }

    pub(super) fn dead_letter(&self, receipt: ReceiptHandle, reason: &str) -> Result<()> {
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
            if !std::ptr::eq(self, &*target) {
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
