//! A topic's settings and subscribers, and the changes to them.
//!
//! The lock order is `subscribers`, `history`, `settings`, and then the broker's and the queues'
//! locks. Filter closures run under the first two.

use super::dedup::DedupHistory;
use super::filter::FilterPolicy;
use super::storage::Storage;
use super::subscription::Filter;
use crate::config::{Dedup, DedupScope, Kind};
use crate::engine::Registry;
use crate::error::{Error, Result};
use crate::message::QueueKey;
use crate::payload::Payloads;
use crate::queue::AnyQueue;
use parking_lot::{Mutex, RwLock};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use uuid::Uuid;

/// The state behind every handle to a topic.
pub(crate) struct TopicInner {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    pub(super) arn: String,
    /// Orders a broker's topics by creation, and identifies this one in its store.
    #[cfg_attr(not(feature = "sqs"), allow(dead_code))]
    pub(crate) number: u64,
    /// It is dangling for a topic without a broker.
    pub(super) registry: Weak<Registry>,
    pub(super) storage: Option<Storage>,
    /// In the order that they subscribed.
    pub(crate) subscribers: RwLock<Vec<Subscriber>>,
    /// A FIFO topic publishes under this lock, so that every queue sees the same order.
    pub(super) history: Mutex<DedupHistory>,
    pub(crate) settings: RwLock<Settings>,
    /// Set under the lock of `settings`.
    pub(super) is_deleted: AtomicBool,
    /// Whether the topic was restored from disk, and no builder has specified a setting since.
    pub(super) awaits_declaration: AtomicBool,
    /// Combined with a sequence number, this gives each message its id.
    pub(super) key: QueueKey,
    /// A FIFO topic's next sequence number. It changes under the lock of `history`.
    pub(super) next_seq_no: AtomicU64,
}

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) dedup: Dedup,
    pub(crate) dedup_scope: DedupScope,
    /// What only the SNS protocol interprets.
    #[cfg_attr(not(any(feature = "sqs", feature = "durable")), allow(dead_code))]
    pub(crate) attributes: BTreeMap<String, String>,
    #[cfg_attr(not(any(feature = "sqs", feature = "durable")), allow(dead_code))]
    pub(crate) tags: BTreeMap<String, String>,
}

impl Settings {
    pub(crate) fn new(kind: Kind) -> Self {
        let dedup = if kind == Kind::Fifo { Dedup::ById } else { Dedup::Off };
        Self { dedup, dedup_scope: DedupScope::Queue, attributes: [].into(), tags: [].into() }
    }
}

/// Where a subscriber's messages go.
#[derive(Clone)]
#[cfg_attr(not(any(feature = "sqs", feature = "durable")), allow(dead_code))]
pub(crate) enum Target {
    Queue(AnyQueue),
    /// Whichever of the broker's queues has this name at the time of a publish.
    Named(String),
    /// An endpoint outside the broker, which gets nothing.
    External,
}

/// Which messages a subscriber gets, and in what form.
#[derive(Clone, Default)]
pub(crate) struct Options {
    pub(crate) enveloped: bool,
    /// At most one for each scope.
    pub(crate) policies: Vec<Arc<FilterPolicy>>,
    pub(super) filters: Vec<Filter>,
    pub(super) payloads: Option<Payloads>,
    /// The name of the broker's queue that gets what the target refuses.
    pub(crate) dead_letter_queue: Option<String>,
    /// What only the SNS protocol interprets.
    #[cfg_attr(not(any(feature = "sqs", feature = "durable")), allow(dead_code))]
    pub(crate) attributes: BTreeMap<String, String>,
}

#[derive(Clone)]
pub(crate) struct Subscriber {
    pub(crate) id: Uuid,
    /// Orders a topic's subscribers, and identifies this one in its store.
    pub(crate) number: u64,
    pub(crate) target: Target,
    pub(crate) options: Options,
}

impl TopicInner {
    /// Creates a topic that belongs to no broker.
    pub(super) fn new(name: String, arn: String, settings: Settings) -> Self {
        Self {
            kind: Kind::of_name(&name),
            name,
            arn,
            number: 0,
            registry: Weak::new(),
            storage: None,
            subscribers: RwLock::default(),
            history: Mutex::default(),
            settings: RwLock::new(settings),
            is_deleted: AtomicBool::new(false),
            awaits_declaration: AtomicBool::new(false),
            key: QueueKey::random(),
            next_seq_no: AtomicU64::new(0),
        }
    }

    #[inline]
    pub(super) fn require_exists(&self) -> Result<()> {
        match self.is_deleted.load(Relaxed) {
            true => Err(Error::TopicNotFound { topic: self.name.clone() }),
            false => Ok(()),
        }
    }

    pub(super) fn require_writable(&self) -> Result<()> {
        self.require_exists()?;
        self.registry.upgrade().map_or(Ok(()), |registry| registry.check_writable())
    }

    /// Makes the changes to the topic survive the process.
    pub(super) fn commit(&self) -> Result<()> {
        self.registry.upgrade().map_or(Ok(()), |registry| registry.commit())
    }

    pub(super) fn queue_named(&self, name: &str) -> Result<AnyQueue> {
        let engine = self.registry.upgrade().and_then(|registry| registry.get(name));
        engine
            .map(|engine| AnyQueue { engine })
            .ok_or_else(|| Error::QueueNotFound { queue: name.into() })
    }

    /// Returns the queue that a subscriber's messages would go to now.
    pub(super) fn queue_of(&self, subscriber: &Subscriber) -> Option<AnyQueue> {
        match &subscriber.target {
            Target::Queue(queue) => Some(queue.clone()),
            Target::Named(name) => self.queue_named(name).ok(),
            Target::External => None,
        }
    }

    /// Changes the settings, unless `edit` fails. The caller must commit.
    pub(crate) fn configure<E: From<Error>>(
        &self,
        edit: impl FnOnce(&mut Settings) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut settings = self.settings.write();
        self.require_writable()?;
        let mut edited = settings.clone();
        edit(&mut edited)?;
        if let Some(storage) = &self.storage {
            storage.save_topic(self, &edited);
        }
        *settings = edited;
        Ok(())
    }

    /// Locks the subscribers for a change. The caller must commit.
    pub(crate) fn edit_subscribers(&self) -> Result<SubscriberList<'_>> {
        let list = self.subscribers.write();
        self.require_writable()?;
        Ok(SubscriberList { topic: self, list })
    }
}

/// A topic's subscribers, locked for changes that are stored as they are made.
pub(crate) struct SubscriberList<'t> {
    topic: &'t TopicInner,
    list: parking_lot::RwLockWriteGuard<'t, Vec<Subscriber>>,
}

impl std::ops::Deref for SubscriberList<'_> {
    type Target = [Subscriber];

    fn deref(&self) -> &[Subscriber] {
        &self.list
    }
}

impl SubscriberList<'_> {
    pub(super) fn position_of(&self, queue: &AnyQueue) -> Option<usize> {
        self.iter().position(|it| self.topic.queue_of(it).as_ref() == Some(queue))
    }

    /// Finds a subscription by name to a queue that does not exist now.
    pub(super) fn position_of_missing(&self, queue: &str) -> Option<usize> {
        let is_named = |it: &Subscriber| matches!(&it.target, Target::Named(name) if name == queue);
        self.iter().position(|it| is_named(it) && self.topic.queue_of(it).is_none())
    }

    pub(crate) fn add(&mut self, target: Target, options: Options) -> &Subscriber {
        let (index, number) = (self.len(), self.last().map_or(0, |last| last.number + 1));
        self.list.push(Subscriber { id: Uuid::new_v4(), number, target, options });
        self.save(index);
        &self[index]
    }

    /// Replaces a subscriber's options, and returns the old ones. It keeps its identity, so retries
    /// still apply to it.
    pub(crate) fn replace(&mut self, index: usize, options: Options) -> Options {
        let old = std::mem::replace(&mut self.list[index].options, options);
        self.save(index);
        old
    }

    pub(crate) fn remove(&mut self, index: usize) -> Subscriber {
        let removed = self.list.remove(index);
        if let Some(queue) = self.topic.queue_of(&removed) {
            self.topic.history.lock().forget(&queue);
        }
        if let Some(storage) = &self.topic.storage {
            storage.remove_subscriber(&removed);
        }
        removed
    }

    fn save(&self, index: usize) {
        if let Some(storage) = &self.topic.storage {
            storage.save_subscriber(&self[index]);
        }
    }
}
