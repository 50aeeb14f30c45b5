//! Keeping a durable broker's topics in its store's tables.
//!
//! Values are JSON that every later release must be able to read. The serialized names in this file
//! must never change, and a new field needs a default.

use super::catalog::Catalog;
use super::dedup::{DedupHistory, identity};
use super::filter::{FilterPolicy, Scope};
use super::publish::Remembered;
use super::state::{Options, Settings, Subscriber, Target, TopicInner};
use super::subscription::Filter;
use crate::clock::Time;
use crate::config::limits::DEFAULT_DEDUP_WINDOW;
use crate::config::{Dedup, DedupScope, Kind};
use crate::durable::{StorageHandle, Table};
use crate::engine::{LockedQueues, Registry};
use crate::message::{Attribute, MessageId, SeqNo};
use crate::queue::AnyQueue;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use uuid::Uuid;

/// Each opening of a store starts a FIFO topic's sequence numbers at the next multiple of this.
const NUMBERS_PER_OPENING: u64 = 1 << 40;

#[derive(Serialize, Deserialize)]
struct StoredTopic {
    name: String,
    arn: String,
    dedup: Dedup,
    dedup_scope: DedupScope,
    /// No sequence number from this one on has been issued.
    unused_seq_no: u64,
    attributes: BTreeMap<String, String>,
    tags: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
struct StoredSubscriber {
    id: MessageId,
    target: StoredTarget,
    enveloped: bool,
    policies: Vec<(Scope, String)>,
    attribute_filters: Vec<StoredFilter>,
    dead_letter_queue: Option<String>,
    attributes: BTreeMap<String, String>,
}

/// An attribute's name, and the data type and bytes of each value that it may have.
type StoredFilter = (String, Vec<(String, Vec<u8>)>);

#[derive(Serialize, Deserialize)]
enum StoredTarget {
    Queue { name: String, identity: u64 },
    Named(String),
    External,
}

#[derive(Serialize, Deserialize)]
struct StoredPublish {
    key: String,
    /// By the wall clock, in nanoseconds since 1970.
    expires_at: u64,
    /// The message id and sequence number, if this was the first publish of the key.
    original: Option<(MessageId, u64)>,
    /// The identity of each queue that stored the message, and whether that queue deduplicates.
    queues: Vec<(u64, bool)>,
}

/// One topic's access to its store.
pub(super) struct Storage {
    handle: StorageHandle,
    topic: u64,
}

fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("every key is a string")
}

impl Storage {
    pub(super) fn new(registry: &Registry, topic: u64) -> Option<Self> {
        Some(Self { handle: StorageHandle::of(registry.store.as_deref()?)?, topic })
    }

    /// Keys are big-endian, so that tables list their entries in numerical order.
    fn key(&self, number: u64) -> [u8; 16] {
        (u128::from(self.topic) << 64 | u128::from(number)).to_be_bytes()
    }

    pub(super) fn save_topic(&self, topic: &TopicInner, settings: &Settings) {
        let Settings { dedup, dedup_scope, attributes, tags } = settings.clone();
        let opening = topic.next_seq_no.load(Relaxed) / NUMBERS_PER_OPENING;
        let unused_seq_no = (opening + 1).saturating_mul(NUMBERS_PER_OPENING);
        let (name, arn) = (topic.name.clone(), topic.arn.clone());
        let stored = StoredTopic { name, arn, dedup, dedup_scope, unused_seq_no, attributes, tags };
        self.handle.put(Table::Topics, &self.key(0), &to_json(&stored));
    }

    /// Deletes the topic. If a crash comes before its contents are removed, [`restore`] does that.
    pub(super) fn remove_topic(&self) {
        self.handle.remove(Table::Topics, &self.key(0));
    }

    pub(super) fn remove_contents(&self, subscribers: &[Subscriber], history: &DedupHistory) {
        subscribers.iter().for_each(|subscriber| self.remove_subscriber(subscriber));
        for &(_, number) in &history.stored {
            self.handle.remove(Table::Publishes, &self.key(number));
        }
    }

    /// Stores a subscriber if all of it can be stored, and otherwise removes what it replaces.
    pub(super) fn save_subscriber(&self, subscriber: &Subscriber) {
        let Some(stored) = self.to_stored(subscriber) else {
            return self.remove_subscriber(subscriber);
        };
        self.handle.put(Table::Subscriptions, &self.key(subscriber.number), &to_json(&stored));
    }

    pub(super) fn remove_subscriber(&self, subscriber: &Subscriber) {
        self.handle.remove(Table::Subscriptions, &self.key(subscriber.number));
    }

    fn to_stored(&self, subscriber: &Subscriber) -> Option<StoredSubscriber> {
        let Options { enveloped, policies, filters, payloads: None, dead_letter_queue, attributes } =
            subscriber.options.clone()
        else {
            return None;
        };
        let target = match &subscriber.target {
            Target::Queue(queue) if queue.engine.store()?.id() != self.handle.id() => return None,
            Target::Queue(queue) => {
                StoredTarget::Queue { name: queue.name().into(), identity: identity(queue) }
            }
            Target::Named(name) => StoredTarget::Named(name.clone()),
            Target::External => StoredTarget::External,
        };
        let to_pair = |value: &Attribute| (value.data_type().into(), value.as_bytes().into());
        let to_stored = |filter| match filter {
            Filter::Attribute(name, values) => Some((name, values.iter().map(to_pair).collect())),
            Filter::Closure(_) => None,
        };
        Some(StoredSubscriber {
            id: subscriber.id.into(),
            target,
            enveloped,
            policies: policies.iter().map(|policy| (policy.scope, policy.text.clone())).collect(),
            attribute_filters: filters.into_iter().map(to_stored).collect::<Option<_>>()?,
            dead_letter_queue,
            attributes,
        })
    }

    /// Stores a deduplication key, atomically with the sends to the `locked` queues of this store.
    pub(super) fn save_publish(
        &self,
        topic: &TopicInner,
        history: &mut DedupHistory,
        publish: &Remembered<'_>,
        locked: Option<&mut LockedQueues<'_>>,
    ) {
        let Some(registry) = topic.registry.upgrade() else { return };
        let Some(store) = registry.store.as_deref() else { return };
        let now = registry.clock.time();
        let number = history.stored.back().map_or(0, |(_, last)| last + 1);
        while let Some(&(_, old)) = history.stored.front().filter(|(deadline, _)| *deadline <= now)
        {
            self.handle.remove(Table::Publishes, &self.key(old));
            history.stored.pop_front();
        }
        history.stored.push_back((now.plus(DEFAULT_DEDUP_WINDOW), number));
        let stored = StoredPublish {
            key: publish.key.into(),
            expires_at: Time::from(registry.clock.now()).plus(DEFAULT_DEDUP_WINDOW).0,
            original: publish.original.map(|(id, SeqNo(seq_no))| (id, seq_no)),
            queues: publish
                .queues
                .iter()
                .map(|(queue, dedups)| (identity(queue), *dedups))
                .collect(),
        };
        let states = locked.into_iter().flat_map(LockedQueues::states);
        self.handle.put_with(store, states, Table::Publishes, &self.key(number), &to_json(&stored));
    }
}

/// Reads a broker's topics from its store, and removes the entries that no longer apply.
pub(super) fn restore(registry: &Arc<Registry>) -> Catalog {
    let Some(handle) = registry.store.as_deref().and_then(StorageHandle::of) else {
        return Catalog::default();
    };
    let mut reader = Reader { handle: &handle, next_number: 0 };
    let mut topics = BTreeMap::new();
    reader.read(Table::Topics, |number, _, stored| {
        topics.insert(number, restore_topic(registry, number, stored));
        Some(())
    });
    reader.read(Table::Subscriptions, |topic, number, stored| {
        let subscribers = topics.get_mut(&topic)?.subscribers.get_mut();
        subscribers.push(restore_subscriber(registry, number, stored)?);
        Some(())
    });
    reader.read(Table::Publishes, |topic, number, stored| {
        restore_publish(registry, topics.get_mut(&topic)?.history.get_mut(), number, stored)
    });
    let by_name = |topic: TopicInner| (topic.name.clone(), Arc::new(topic));
    Catalog { topics: topics.into_values().map(by_name).collect(), next_number: reader.next_number }
}

struct Reader<'h> {
    handle: &'h StorageHandle,
    /// Greater than every topic number that has been read.
    next_number: u64,
}

impl Reader<'_> {
    /// Passes each entry to `keep` with its topic's number and its own, and removes it if that
    /// returns `None`. An entry that cannot be decoded is left as it is.
    fn read<T: DeserializeOwned>(
        &mut self,
        table: Table,
        mut keep: impl FnMut(u64, u64, T) -> Option<()>,
    ) {
        for (key, value) in self.handle.entries(table) {
            let Ok(numbers) = key[..].try_into().map(u128::from_be_bytes) else { continue };
            let (topic, number) = ((numbers >> 64) as u64, numbers as u64);
            self.next_number = self.next_number.max(topic.saturating_add(1));
            let Ok(stored) = serde_json::from_slice(&value) else { continue };
            if keep(topic, number, stored).is_none() && self.handle.is_open() {
                self.handle.remove(table, &key);
            }
        }
    }
}

fn restore_topic(registry: &Arc<Registry>, number: u64, stored: StoredTopic) -> TopicInner {
    let StoredTopic { name, arn, dedup, dedup_scope, unused_seq_no, attributes, tags } = stored;
    let topic = TopicInner {
        number,
        registry: Arc::downgrade(registry),
        storage: Storage::new(registry, number),
        awaits_declaration: true.into(),
        next_seq_no: unused_seq_no.into(),
        ..TopicInner::new(name, arn, Settings { dedup, dedup_scope, attributes, tags })
    };
    if let Some(storage) = &topic.storage
        && topic.kind == Kind::Fifo
        && storage.handle.is_open()
    {
        // This reserves the opening's sequence numbers before any of them can reach the disk.
        storage.save_topic(&topic, &topic.settings.read());
    }
    topic
}

/// Returns `None` if the subscribed queue has been deleted.
fn restore_subscriber(
    registry: &Registry,
    number: u64,
    stored: StoredSubscriber,
) -> Option<Subscriber> {
    let target = match stored.target {
        StoredTarget::Queue { name, identity: wanted } => {
            let queue = AnyQueue { engine: registry.get(&name)? };
            (identity(&queue) == wanted).then_some(Target::Queue(queue))?
        }
        StoredTarget::Named(name) => Target::Named(name),
        StoredTarget::External => Target::External,
    };
    let compile = |(scope, text): &(Scope, String)| FilterPolicy::compile(text, *scope).ok()?;
    let to_filter = |(name, values): StoredFilter| {
        let values = values.iter().filter_map(|(kind, bytes)| Attribute::typed(kind, bytes));
        Filter::Attribute(name, values.collect())
    };
    let options = Options {
        enveloped: stored.enveloped,
        policies: stored.policies.iter().map(compile).collect::<Option<_>>()?,
        filters: stored.attribute_filters.into_iter().map(to_filter).collect(),
        payloads: None,
        dead_letter_queue: stored.dead_letter_queue,
        attributes: stored.attributes,
    };
    Some(Subscriber { id: Uuid::from(stored.id), number, target, options })
}

/// Returns `None` if the publish has expired.
fn restore_publish(
    registry: &Registry,
    history: &mut DedupHistory,
    number: u64,
    stored: StoredPublish,
) -> Option<()> {
    let left = Time(stored.expires_at).since(registry.clock.now().into());
    if left.is_zero() {
        return None;
    }
    let deadline = registry.clock.time().plus(left.min(DEFAULT_DEDUP_WINDOW));
    if let Some((id, seq_no)) = stored.original {
        history.originals.insert(&stored.key, deadline, (id, SeqNo(seq_no)));
    }
    for (queue, dedups) in stored.queues {
        history.queues.entry(queue).or_default().insert(
            stored.key.as_str().into(),
            deadline,
            dedups,
        );
    }
    history.stored.push_back((deadline, number));
    Some(())
}
