//! Publishing the events of expired messages, whose bodies may have to be read from disk.
//!
//! The call that expires a message publishes its event if the body is cached. The maintenance
//! thread publishes the others, so that a call such as `stats` never does I/O.

use super::blobs;
use super::log::{Log, Pin};
use crate::engine::{Event, WeakSubscribers};
use crate::message::{MessageId, QueueKey, SeqNo, StoredMessage};
use crate::shard::Expired;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;

/// The parts of a queue that are needed to publish its events.
pub(super) struct EventSource {
    pub(super) name: Arc<str>,
    pub(super) key: QueueKey,
    pub(super) subscribers: WeakSubscribers,
}

/// The expiries that subscribers have not been told of yet, oldest first.
#[derive(Default)]
pub(super) struct Expiries(Mutex<VecDeque<(Arc<EventSource>, Pin, Expired)>>);

impl Expiries {
    /// Remembers an expiry if its queue has subscribers. The caller has locked the shard.
    pub(super) fn add(&self, log: &Log, source: &Arc<EventSource>, expired: Expired) {
        if source.subscribers.upgrade().is_some_and(|subscribers| !subscribers.is_empty()) {
            self.0.lock().push_back((source.clone(), log.pin(), expired));
        }
    }

    /// Publishes the events. If `can_read` is false, it stops at the first whose body is not
    /// cached.
    pub(super) fn publish(&self, log: &Log, can_read: bool) {
        loop {
            let mut pending = self.0.lock();
            let Some((source, _, expired)) = pending.front() else { return pending.shrink_to(64) };
            let (location, count) = match expired {
                Expired::Message(_, location) => (*location, 1),
                Expired::Run(run) => (run.index, run.len.into()),
            };
            let subscribers = source.subscribers.upgrade();
            let has_room = subscribers.as_ref().is_some_and(|it| it.has_room());
            let _hold = (has_room && !can_read).then(|| log.hold_cache());
            if has_room && !can_read && !log.is_cached(location) {
                return log.request_maintenance();
            }
            let Some((source, pin, expired)) = pending.pop_front() else { return };
            drop(pending);
            let Some(subscribers) = subscribers else { continue };

            let mut message = StoredMessage::default();
            if let (true, Expired::Message(id, _)) = (has_room, &expired)
                && blobs::read_contents(log, location, &mut message).is_ok()
            {
                let (id, queue, body) = (*id, source.name.clone(), message.body);
                subscribers.publish([Event::Expired { id, queue, body }].into_iter());
            } else if let (true, Expired::Run(run)) = (has_room, &expired)
                && let Ok(messages) = blobs::read_run(log, run)
            {
                let mut pending = self.0.lock();
                for message in messages.into_iter().rev() {
                    let id = MessageId::derive(source.key, SeqNo(message.seq_no));
                    let expired = Expired::Message(id, message.location);
                    pending.push_front((source.clone(), pin.clone(), expired));
                }
            } else {
                subscribers.miss(count);
            }
        }
    }
}
