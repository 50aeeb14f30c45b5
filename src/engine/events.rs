//! Events that report messages which left a queue without being deleted.

use crate::message::MessageId;
use crate::util::sync::Mutex;
use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender};
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

/// Something that happened in a queue, as reported by [`events`](crate::AnyQueue::events).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// A message moved to a dead-letter queue. Both queues report it.
    #[non_exhaustive]
    DeadLettered {
        /// The message's id, which is the same in both queues.
        id: MessageId,
        /// The name of the source queue.
        source: Arc<str>,
        /// The name of the dead-letter queue.
        target: Arc<str>,
        /// How many times it had been received.
        receive_count: u32,
        /// The [reason](crate::Delivery::dead_letter_reason) for the move. It is always present.
        reason: Option<String>,
    },
    /// A message was removed because its retention ended.
    #[non_exhaustive]
    Expired {
        /// The message's id.
        id: MessageId,
        /// The name of the queue that held it.
        queue: Arc<str>,
        /// The message's body.
        body: Bytes,
    },
    /// The subscriber fell behind, and the events at this point were dropped.
    Missed(Missed),
}

/// A gap in a subscriber's events.
#[derive(Clone)]
pub struct Missed(Arc<AtomicU64>);

impl Missed {
    /// This bit is set once the count has been read. Until then, the count can grow while the event
    /// waits in the channel.
    const READ: u64 = 1 << 63;

    /// Returns the number of events that were dropped.
    pub fn count(&self) -> u64 {
        self.0.fetch_or(Self::READ, Relaxed) & !Self::READ
    }

    /// Counts more dropped events. Returns `false` if the subscriber has already read the count.
    fn add(&self, count: u64) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, |n| (n < Self::READ).then_some(n + count)).is_ok()
    }
}

impl fmt::Debug for Missed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.count().fmt(f)
    }
}

/// A subscription to a queue's [`events`](crate::AnyQueue::events).
///
/// It dereferences to the channel's [`Receiver`]. Iterating over it blocks until the next event
/// arrives. Clones share one channel, and dropping the last clone unsubscribes.
#[derive(Clone)]
pub struct Events {
    receiver: Receiver<Event>,
    _registration: Arc<Registration>,
}

impl Deref for Events {
    type Target = Receiver<Event>;

    fn deref(&self) -> &Receiver<Event> {
        &self.receiver
    }
}

impl Iterator for Events {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        self.receiver.recv().ok()
    }
}

impl<'a> IntoIterator for &'a Events {
    type Item = Event;
    type IntoIter = crossbeam_channel::Iter<'a, Event>;

    fn into_iter(self) -> Self::IntoIter {
        self.receiver.iter()
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").field("waiting", &self.receiver.len()).finish()
    }
}

/// Removes a subscriber when dropped. Without it, the queue would notice a dropped receiver only at
/// the next event.
struct Registration {
    list: Weak<Mutex<List>>,
    id: u64,
}

impl Drop for Registration {
    fn drop(&mut self) {
        let _dropped_unlocked =
            self.list.upgrade().map(|it| it.lock().subscribers.remove(&self.id));
    }
}

#[derive(Default)]
pub(crate) struct Subscribers {
    list: Arc<Mutex<List>>,
    was_used: AtomicBool,
}

/// A reference to [`Subscribers`] that does not keep their channels connected.
#[derive(Clone)]
pub(crate) struct WeakSubscribers(Weak<Mutex<List>>);

#[derive(Default)]
struct List {
    subscribers: BTreeMap<u64, Subscriber>,
    last_id: u64,
}

struct Subscriber {
    /// The channel is unbounded, so that it allocates only for actual events. `try_send` enforces
    /// `capacity`.
    sender: Sender<Event>,
    capacity: usize,
    /// The last event sent, if it was [`Event::Missed`].
    gap: Option<Missed>,
}

impl Subscribers {
    pub(crate) fn subscribe(&self, capacity: usize) -> Events {
        let (sender, receiver) = crossbeam_channel::unbounded();
        self.was_used.store(true, Relaxed);
        let mut list = self.list.lock();
        list.last_id += 1;
        let id = list.last_id;
        list.subscribers.insert(id, Subscriber { sender, capacity, gap: None });
        let registration = Registration { list: Arc::downgrade(&self.list), id };
        Events { receiver, _registration: Arc::new(registration) }
    }

    /// Whether there has ever been a subscriber. It takes no lock.
    pub(super) fn was_used(&self) -> bool {
        self.was_used.load(Relaxed)
    }

    /// Sends `events` to every subscriber. The iterator is not consumed if there are none.
    pub(crate) fn publish(&self, events: impl Iterator<Item = Event>) {
        let subscribers = &mut self.list.lock().subscribers;
        if !subscribers.is_empty() {
            events
                .for_each(|event| subscribers.retain(|_, subscriber| subscriber.try_send(&event)));
        }
    }

    pub(super) fn downgrade(&self) -> WeakSubscribers {
        WeakSubscribers(Arc::downgrade(&self.list))
    }

    /// Disconnects every subscriber.
    pub(crate) fn end(&self) {
        self.list.lock().subscribers.clear();
    }
}

/// A durable queue has to read a body for an event, so it first asks whether that is worthwhile.
#[cfg(feature = "durable")]
impl Subscribers {
    pub(crate) fn is_empty(&self) -> bool {
        self.list.lock().subscribers.is_empty()
    }

    /// Whether any subscriber would get the next event.
    pub(crate) fn has_room(&self) -> bool {
        self.list.lock().subscribers.values().any(|it| it.sender.len() < it.capacity)
    }

    /// Tells every subscriber that it has missed `count` events.
    pub(crate) fn miss(&self, count: u64) {
        self.list.lock().subscribers.retain(|_, subscriber| subscriber.miss(count));
    }
}

impl WeakSubscribers {
    #[cfg_attr(not(feature = "durable"), expect(dead_code))]
    pub(crate) fn upgrade(&self) -> Option<Subscribers> {
        self.0.upgrade().map(|list| Subscribers { list, was_used: AtomicBool::new(true) })
    }
}

impl Subscriber {
    /// Sends the event, or counts it as missed. Returns `false` if the subscriber has disconnected.
    fn try_send(&mut self, event: &Event) -> bool {
        if self.sender.len() < self.capacity {
            self.gap = None;
            return self.sender.send(event.clone()).is_ok();
        }
        self.miss(1)
    }

    fn miss(&mut self, count: u64) -> bool {
        if !self.sender.is_empty() && self.gap.as_ref().is_some_and(|gap| gap.add(count)) {
            return true;
        }
        let gap = self.gap.insert(Missed(Arc::new(AtomicU64::new(count))));
        self.sender.send(Event::Missed(gap.clone())).is_ok()
    }
}
