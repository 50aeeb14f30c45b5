//! The public `Topic` handle and its builder.

use super::publish::{Published, Request, Sender};
use super::state::{Settings, Target, TopicInner};
use super::subscription::Subscription;
use crate::broker::Broker;
use crate::config::limits::check_name;
use crate::config::{Dedup, Kind, invalid_config};
use crate::error::{Error, NameKind, Result, Undelivered};
use crate::message::Message;
use crate::queue::{AnyQueue, Queue};
#[cfg(feature = "tokio")]
use crate::util::runtime::unblock;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Publishes each message to every subscribed queue, which all share its body.
///
/// Clones share one topic. It keeps no messages: a queue gets what is published while it is
/// subscribed. A topic from [`Broker::topic`] can be found by name, and a durable broker stores it.
///
/// ```
/// use inqueue::{Queue, Topic};
///
/// let (thumbnails, search) = (Queue::new("thumbnails")?, Queue::new("search")?);
/// let uploads = Topic::new("uploads")?;
/// uploads.subscribe(&thumbnails)?;
/// uploads.subscribe(&search)?;
///
/// assert_eq!(uploads.publish("cat.png")?.delivered(), 2);
/// assert_eq!(search.receive()?.unwrap().text()?, "cat.png");
/// # inqueue::Result::<()>::Ok(())
/// ```
///
/// A topic whose name ends in `.fifo` is a FIFO topic. Each message needs a
/// [group](Message::group), all subscribers get the messages in one order, and none gets a
/// deduplication id twice within 5 minutes, or within its own window if it has one.
#[derive(Clone)]
pub struct Topic {
    pub(crate) inner: Arc<TopicInner>,
    /// Keeps the store open. The topic itself cannot, since the broker owns it.
    _broker: Option<Broker>,
    /// It belongs to the handle because it refers to the service, which owns the broker.
    sender: Option<Arc<Sender>>,
}

/// A builder for a [`Topic`].
#[derive(Clone)]
#[must_use = "a builder makes no topic until `build` is called"]
pub struct TopicBuilder {
    name: String,
    dedup: Option<Dedup>,
    arn: String,
    sender: Option<Arc<Sender>>,
    broker: Option<Broker>,
}

impl TopicBuilder {
    /// How a FIFO topic recognises a repeated message: by its id, by default.
    pub fn dedup(mut self, dedup: Dedup) -> Self {
        self.dedup = Some(dedup);
        self
    }

    /// Makes the handle publish as `sender`, whose authorizer is consulted before each send.
    #[cfg(feature = "sqs")]
    pub(crate) fn with_sender(self, sender: Sender) -> Self {
        Self { arn: sender.arn.clone(), sender: Some(Arc::new(sender)), ..self }
    }

    pub(super) fn on_broker(self, broker: Broker, arn: Option<String>) -> Self {
        Self { arn: arn.unwrap_or(self.arn), broker: Some(broker), ..self }
    }

    /// Builds the topic, or returns the broker's topic of this name.
    ///
    /// # Errors
    ///
    /// Those of [`Topic::new`], and [`Error::InvalidConfig`] for a standard topic that is to
    /// deduplicate, or if the topic exists with another `dedup`. The first declaration that names
    /// it after a store is opened replaces the stored setting.
    pub fn build(self) -> Result<Topic> {
        let Self { name, dedup: specified, arn, sender, broker } = self;
        check_name(NameKind::Topic, &name)?;
        let kind = Kind::of_name(&name);
        let dedup = match specified {
            _ if kind == Kind::Fifo => specified.unwrap_or_default(),
            None | Some(Dedup::Off) => Dedup::Off,
            Some(_) => {
                let problem = "a standard topic does not deduplicate; end its name in `.fifo`";
                return Err(invalid_config(&name, problem));
            }
        };
        let settings = Settings { dedup, ..Settings::new(kind) };
        let Some(broker) = broker else {
            let inner = TopicInner::new(name, arn, settings);
            return Ok(Topic::new_handle(Arc::new(inner), None));
        };
        let (inner, _) = broker.get_or_create_topic(&name, arn, settings)?;
        let may_change = specified.is_some() && inner.awaits_declaration.swap(false, Relaxed);
        let current = inner.settings.read().dedup;
        if specified.is_some() && current != dedup {
            if !may_change {
                let problem = format!("the topic exists with `dedup` {current:?}, not {dedup:?}");
                return Err(invalid_config(&name, problem));
            }
            inner.configure(|settings| {
                settings.dedup = dedup;
                Ok::<_, Error>(())
            })?;
        }
        inner.commit().map(|()| Topic { sender, ..Topic::new_handle(inner, Some(broker)) })
    }
}

impl Topic {
    pub(super) fn new_handle(inner: Arc<TopicInner>, broker: Option<Broker>) -> Self {
        Self { inner, _broker: broker, sender: None }
    }

    /// A topic with no subscribers.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidName`] unless the name is 1 to 256 ASCII letters, digits, `-` and `_`,
    /// with or without `.fifo` at the end.
    pub fn new(name: impl AsRef<str>) -> Result<Self> {
        Self::builder(name).build()
    }

    /// Returns a builder for a topic with custom settings.
    pub fn builder(name: impl AsRef<str>) -> TopicBuilder {
        let name = name.as_ref().to_owned();
        let arn = format!("arn:aws:sns:us-east-1:123456789012:{name}");
        TopicBuilder { name, dedup: None, arn, sender: None, broker: None }
    }

    /// The topic's name.
    pub fn name(&self) -> &str {
        &self.inner.name
    }

    /// The ARN in its envelopes.
    pub fn arn(&self) -> &str {
        self.sender.as_ref().map_or(&self.inner.arn, |sender| &sender.arn)
    }

    /// Subscribes a queue, or a [`Subscription`]. If the queue is already subscribed, the new
    /// subscription replaces the old one, so the queue never gets a message twice.
    ///
    /// A durable broker stores the subscription, unless it has a closure, a payload store or a queue
    /// outside that broker.
    ///
    /// # Errors
    ///
    /// [`Error::WrongKind`] for a FIFO queue on a standard topic. A FIFO topic feeds both kinds.
    pub fn subscribe(&self, subscription: impl Into<Subscription>) -> Result<()> {
        let Subscription { queue, options } = subscription.into();
        if self.inner.kind == Kind::Standard {
            Queue::try_from(queue.clone())?;
        }
        let mut subscribers = self.inner.edit_subscribers()?;
        let replaced = match subscribers.position_of(&queue) {
            Some(index) => Some(subscribers.replace(index, options)),
            None => {
                subscribers.add(Target::Queue(queue), options);
                None
            }
        };
        // A closure's destructor runs under no lock.
        drop((subscribers, replaced));
        self.inner.commit()
    }

    /// Ends a queue's subscription, and returns whether it did. It does not if the queue has none,
    /// or if the topic's store is closed, has failed or is read-only.
    pub fn unsubscribe(&self, queue: &AnyQueue) -> bool {
        let Ok(mut subscribers) = self.inner.edit_subscribers() else { return false };
        let index = subscribers
            .position_of(queue)
            .or_else(|| subscribers.position_of_missing(queue.name()));
        let removed = index.map(|index| subscribers.remove(index));
        drop(subscribers);
        removed.is_some() && self.inner.commit().is_ok()
    }

    /// The subscribed queues, in the order that they subscribed.
    pub fn subscribers(&self) -> Vec<AnyQueue> {
        let subscribers = self.inner.subscribers.read();
        subscribers.iter().filter_map(|subscriber| self.inner.queue_of(subscriber)).collect()
    }

    /// Sends a message to each subscriber whose filters it passes. It never waits for room.
    ///
    /// After a crash, the message is in all of a store's queues that accepted it, or in none.
    ///
    /// # Errors
    ///
    /// [`Error::Undelivered`] if some subscribers refused it, for instance because they are full,
    /// closed or deleted. After any other error, such as [`Error::EmptyBody`], none has it.
    #[inline]
    pub fn publish(&self, message: impl Into<Message>) -> Result<Published> {
        self.inner.publish(&mut message.into(), self.request(None))
    }

    /// Like [`publish`](Self::publish), with a `Subject` for the subscribers that take envelopes.
    pub fn publish_with_subject(
        &self,
        subject: impl AsRef<str>,
        message: impl Into<Message>,
    ) -> Result<Published> {
        self.inner.publish(&mut message.into(), self.request(Some(subject.as_ref())))
    }

    /// Sends a message to the subscribers that missed it and are still subscribed, and to no
    /// others. On a FIFO topic, do this before publishing the next message of its group.
    ///
    /// ```
    /// use inqueue::{Error, Queue, Topic};
    ///
    /// let (slow, fast) = (Queue::builder("slow").capacity(1).build()?, Queue::new("fast")?);
    /// let uploads = Topic::new("uploads")?;
    /// uploads.subscribe(&slow)?;
    /// uploads.subscribe(&fast)?;
    /// uploads.publish("first")?;
    ///
    /// let Err(Error::Undelivered(second)) = uploads.publish("second") else { panic!() };
    /// assert_eq!(second.misses()[0].queue, "slow");
    ///
    /// slow.delete(slow.receive()?.unwrap())?;
    /// uploads.retry(second)?;
    /// assert_eq!((slow.stats().sent, fast.stats().sent), (2, 2));
    /// # inqueue::Result::<()>::Ok(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Undelivered`] with those that missed it again, or unchanged if it is another
    /// topic's.
    pub fn retry(&self, undelivered: Box<Undelivered>) -> Result<Published> {
        self.inner.retry(undelivered, self.sender.as_deref())
    }

    #[inline]
    fn request<'a>(&'a self, subject: Option<&'a str>) -> Request<'a> {
        Request { subject, sender: self.sender.as_deref(), protocol: None }
    }
}

/// # Async calls
///
/// These need the feature `tokio`, and run on its blocking pool, for subscribers that write to a
/// disk or a payload store. Dropping a future that has been polled does not stop its call.
#[cfg(feature = "tokio")]
impl Topic {
    /// [`publish`](Self::publish), without blocking.
    pub async fn publish_async(&self, message: impl Into<Message>) -> Result<Published> {
        let (topic, message) = (self.clone(), message.into());
        unblock(move || topic.publish(message)).await
    }

    /// [`publish_with_subject`](Self::publish_with_subject), without blocking.
    pub async fn publish_with_subject_async(
        &self,
        subject: impl AsRef<str>,
        message: impl Into<Message>,
    ) -> Result<Published> {
        let (topic, subject, message) = (self.clone(), subject.as_ref().to_owned(), message.into());
        unblock(move || topic.publish_with_subject(subject, message)).await
    }

    /// [`retry`](Self::retry), without blocking.
    pub async fn retry_async(&self, undelivered: Box<Undelivered>) -> Result<Published> {
        let topic = self.clone();
        unblock(move || topic.retry(undelivered)).await
    }
}

impl fmt::Debug for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Topic").field(&self.name()).finish()
    }
}

impl fmt::Debug for TopicBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TopicBuilder")
            .field("name", &self.name)
            .field("dedup", &self.dedup)
            .finish_non_exhaustive()
    }
}
