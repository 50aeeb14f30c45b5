//! A broker's topics, by name.

use super::handle::{Topic, TopicBuilder};
use super::state::{Settings, TopicInner};
use super::storage::{self, Storage};
use crate::broker::Broker;
use crate::engine::Registry;
use crate::error::{Error, Result};
use crate::util::text::excerpt;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

/// Its lock is acquired before a topic's settings, and is never held together with its subscribers.
#[derive(Default)]
pub(super) struct Catalog {
    pub(super) topics: BTreeMap<String, Arc<TopicInner>>,
    pub(super) next_number: u64,
}

impl Catalog {
    /// Returns a broker's catalog. A durable broker restores its topics on first use.
    fn of(registry: &Arc<Registry>) -> &Mutex<Self> {
        let catalog = registry.extensions.get::<OnceLock<Mutex<Self>>>();
        catalog.get_or_init(|| Mutex::new(storage::restore(registry)))
    }
}

/// What precedes the name in a new topic's ARN, once the broker has an account and a region.
#[derive(Default)]
struct ArnPrefix(Mutex<Option<String>>);

/// # Topics
impl Broker {
    /// Returns a builder that declares a [`Topic`] on this broker. Declaring an existing name
    /// returns the same topic. A durable broker stores it, with its subscriptions.
    ///
    /// ```
    /// let broker = inqueue::Broker::new();
    /// let search = broker.queue("search").build()?;
    /// broker.topic("uploads").build()?.subscribe(&search)?;
    ///
    /// assert_eq!(broker.get_topic("uploads").unwrap().publish("cat.png")?.delivered(), 1);
    /// # inqueue::Result::<()>::Ok(())
    /// ```
    pub fn topic(&self, name: impl AsRef<str>) -> TopicBuilder {
        let prefix = self.registry.extensions.get::<ArnPrefix>().0.lock().clone();
        Topic::builder(&name).on_broker(self.clone(), prefix.map(|it| it + name.as_ref()))
    }

    #[cfg(feature = "sqs")]
    pub(crate) fn set_topic_arn_prefix(&self, prefix: String) {
        *self.registry.extensions.get::<ArnPrefix>().0.lock() = Some(prefix);
    }

    /// Returns the topic with this name, if there is one. Names are case-sensitive.
    pub fn get_topic(&self, name: impl AsRef<str>) -> Option<Topic> {
        let inner = Catalog::of(&self.registry).lock().topics.get(name.as_ref()).cloned();
        inner.map(|inner| Topic::new_handle(inner, Some(self.clone())))
    }

    /// Returns the topic names that start with `prefix`, sorted.
    pub fn list_topics(&self, prefix: impl AsRef<str>) -> Vec<String> {
        let catalog = Catalog::of(&self.registry).lock();
        catalog.topics.keys().filter(|name| name.starts_with(prefix.as_ref())).cloned().collect()
    }

    /// Deletes a topic and its subscriptions. Queues keep their messages. Calls on its handles fail
    /// with [`Error::TopicNotFound`], and the name can be reused immediately.
    ///
    /// # Errors
    ///
    /// Returns [`Error::TopicNotFound`] if there is no such topic.
    pub fn delete_topic(&self, name: impl AsRef<str>) -> Result<()> {
        let name = name.as_ref();
        self.registry.check_writable()?;
        let mut catalog = Catalog::of(&self.registry).lock();
        let topic = catalog.topics.remove(name);
        let topic = topic.ok_or_else(|| Error::TopicNotFound { topic: excerpt(name) })?;
        let settings = topic.settings.write();
        topic.is_deleted.store(true, Relaxed);
        topic.storage.iter().for_each(Storage::remove_topic);
        drop((settings, catalog));

        let subscribers = std::mem::take(&mut *topic.subscribers.write());
        let history = std::mem::take(&mut *topic.history.lock());
        topic.storage.iter().for_each(|storage| storage.remove_contents(&subscribers, &history));
        self.registry.commit()
    }

    /// Returns the topic of this name, and whether it had to be created. The caller must commit.
    pub(crate) fn get_or_create_topic(
        &self,
        name: &str,
        arn: String,
        settings: Settings,
    ) -> Result<(Arc<TopicInner>, bool)> {
        if self.registry.names.lock().closed {
            return Err(Error::Closed { queue: name.into() });
        }
        let writable = self.registry.check_writable();
        let mut catalog = Catalog::of(&self.registry).lock();
        if let Some(existing) = catalog.topics.get(name) {
            return Ok((existing.clone(), false));
        }
        writable?;
        let number = catalog.next_number;
        catalog.next_number += 1;
        let topic = Arc::new(TopicInner {
            number,
            registry: Arc::downgrade(&self.registry),
            storage: Storage::new(&self.registry, number),
            ..TopicInner::new(name.into(), arn, settings)
        });
        topic.storage.iter().for_each(|it| it.save_topic(&topic, &topic.settings.read()));
        catalog.topics.insert(name.into(), topic.clone());
        Ok((topic, true))
    }

    /// Returns every topic, in order of creation.
    #[cfg(feature = "sqs")]
    pub(crate) fn topics(&self) -> Vec<Arc<TopicInner>> {
        let catalog = Catalog::of(&self.registry);
        let mut topics: Vec<_> = catalog.lock().topics.values().cloned().collect();
        topics.sort_by_key(|topic| topic.number);
        topics
    }
}
