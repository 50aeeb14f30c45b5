//! Builders that create a queue or look up an existing one.

use super::any::AnyQueue;
use super::kinds::{FifoQueue, Queue};
use crate::clock::Clock;
use crate::config::limits::Limits;
use crate::config::{Config, Dedup, DedupScope, Kind, invalid_config};
use crate::engine::{DeadLetterLink, Engine, Registry};
use crate::error::{Error, Result};
use crate::faults::Faults;
use crate::message::QueueId;
use std::fmt::{self, Debug};
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

/// A builder for a [`Queue`] or a [`FifoQueue`].
///
/// The documented ranges are those of [`Limits::Sqs`]. Settings are validated by `build`.
///
/// ```
/// use inqueue::Queue;
/// use std::time::Duration;
///
/// let failed = Queue::new("jobs-failed")?;
/// let jobs = Queue::builder("jobs")
///     .visibility_timeout(Duration::from_secs(60))
///     .dead_letter_queue(&failed, 3)
///     .build()?;
/// # inqueue::Result::<()>::Ok(())
/// ```
#[derive(Clone)]
#[must_use = "a builder does nothing until `build` is called"]
pub struct QueueBuilder<Q = Queue> {
    name: String,
    settings: Settings,
    clock: Option<Clock>,
    faults: Option<Faults>,
    dead_letter: Option<AnyQueue>,
    registry: Option<Arc<Registry>>,
    builds: PhantomData<Q>,
}

/// The builder of a [`FifoQueue`].
pub type FifoQueueBuilder = QueueBuilder<FifoQueue>;

/// Defines `Settings`, which holds the [`Config`] fields that were set explicitly on a builder.
macro_rules! settings {
    ($($field:ident: $type:ty,)+) => {
        #[derive(Clone, Debug, Default)]
        struct Settings {
            $($field: Option<$type>,)+
        }

        impl Settings {
            fn is_empty(&self) -> bool {
                $(self.$field.is_none())&&+
            }

            fn apply(&self, config: &mut Config) {
                $(config.$field = self.$field.unwrap_or(config.$field);)+
            }

            fn require_agreement(&self, queue: &str, config: &Config) -> Result<()> {
                $(require_same(queue, stringify!($field), config.$field, self.$field)?;)+
                Ok(())
            }
        }
    };
}

settings! {
    visibility_timeout: Duration,
    delay: Duration,
    retention: Duration,
    default_wait: Duration,
    max_message_size: usize,
    max_receives: Option<u32>,
    capacity: Option<usize>,
    capacity_bytes: Option<usize>,
    limits: Limits,
    shards: usize,
    dedup: Dedup,
    dedup_scope: DedupScope,
    dedup_window: Duration,
}

fn require_same<T: PartialEq + Debug>(
    queue: &str,
    setting: &'static str,
    existing: T,
    named: Option<T>,
) -> Result<()> {
    let show = |value: T| {
        let text = format!("{value:?}");
        text.strip_prefix("Some(").and_then(|text| text.strip_suffix(')')).unwrap_or(&text).into()
    };
    match named {
        Some(requested) if requested != existing => Err(Error::QueueExists {
            queue: queue.into(),
            setting,
            existing: show(existing),
            requested: show(requested),
        }),
        _ => Ok(()),
    }
}

impl<Q> QueueBuilder<Q> {
    pub(crate) fn new(name: &str, registry: Option<Arc<Registry>>) -> Self {
        Self {
            name: name.into(),
            settings: Settings::default(),
            clock: None,
            faults: None,
            dead_letter: None,
            registry,
            builds: PhantomData,
        }
    }

    /// Sets how long a received message stays hidden, up to 12 hours. The default is 30 seconds.
    pub fn visibility_timeout(mut self, timeout: Duration) -> Self {
        self.settings.visibility_timeout = Some(timeout);
        self
    }

    /// Sets how long a new message stays hidden. It can be up to 15 minutes, and must be less than
    /// the retention. The default is zero.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.settings.delay = Some(delay);
        self
    }

    /// Sets how long a message is kept before it expires, in any state: 60 seconds to 14 days.
    ///
    /// By default, or with [`Duration::MAX`], a message is kept until it is deleted. On a broker
    /// that was created by an `Sqs`, the default under [`Limits::Sqs`] is 4 days, as in SQS.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.settings.retention = Some(retention);
        self
    }

    /// Sets how long [`receive_batch`](AnyQueue::receive_batch) waits if its options specify no
    /// wait, up to 20 seconds. The default is zero.
    pub fn default_wait(mut self, wait: Duration) -> Self {
        self.settings.default_wait = Some(wait);
        self
    }

    /// Sets the maximum [size](crate::Message::size) of a message in bytes, from 1 KiB to 1 MiB.
    /// The default is 256 KiB.
    pub fn max_message_size(mut self, bytes: usize) -> Self {
        self.settings.max_message_size = Some(bytes);
        self
    }

    /// Sets the maximum number of messages in the queue, whether visible, delayed or in flight. A
    /// send to a full queue fails with [`Error::Full`], but dead letters are still accepted. The
    /// default is unlimited.
    pub fn capacity(mut self, messages: usize) -> Self {
        self.settings.capacity = Some(Some(messages));
        self
    }

    /// Like [`capacity`](Self::capacity), but limits the total [size](crate::Message::size) of the
    /// messages. A queue can have both. The default is unlimited. A message that is larger than
    /// the whole capacity fails with [`Error::ExceedsCapacity`].
    ///
    /// A large payload counts only with its pointer. A durable queue counts what it stores, which
    /// includes a deduplication id, a trace header and a few bytes to encode those and attributes.
    pub fn capacity_bytes(mut self, bytes: usize) -> Self {
        self.settings.capacity_bytes = Some(Some(bytes));
        self
    }

    /// Sets the limits that the queue enforces. The default is [the
    /// broker's](crate::BrokerBuilder::limits), or [`Limits::Sqs`].
    pub fn limits(mut self, limits: Limits) -> Self {
        self.settings.limits = Some(limits);
        self
    }

    /// Sets the queue's clock. The default is the system clock. A queue on a broker uses the
    /// broker's clock.
    pub fn clock(mut self, clock: impl Into<Clock>) -> Self {
        self.clock = Some(clock.into());
        self
    }

    /// Sets the faults to inject, for testing. The default is the broker's faults, or none.
    pub fn faults(mut self, faults: Faults) -> Self {
        self.faults = Some(faults);
        self
    }

    /// Splits the queue into 1 to 256 separately locked shards, to reduce contention between many
    /// threads. The default is 1.
    ///
    /// A sharded standard queue preserves order only among the messages of each sending thread. A
    /// sharded FIFO queue preserves the order of each group, but requires [`DedupScope::Group`] or
    /// [`Dedup::Off`].
    pub fn shards(mut self, count: usize) -> Self {
        self.settings.shards = Some(count);
        self
    }

    /// Sets the dead-letter queue, which must have the same clock and broker as this queue.
    ///
    /// A message is delivered up to `max_receives` times (1 to 1,000). The next receive that
    /// reaches it moves it to the dead-letter queue instead.
    pub fn dead_letter_queue(mut self, queue: &Q, max_receives: u32) -> Self
    where
        Q: Deref<Target = AnyQueue>,
    {
        self.dead_letter = Some((**queue).clone());
        self.settings.max_receives = Some(Some(max_receives));
        self
    }

    fn declare(self, kind: Kind) -> Result<AnyQueue> {
        kind.check_queue_name(&self.name)?;
        let Some(registry) = &self.registry else {
            let engine = self.create(kind, self.clock.clone().unwrap_or_default())?;
            engine.set_faults(self.faults.unwrap_or_default())?;
            return Ok(AnyQueue { engine });
        };
        if self.clock.as_ref().is_some_and(|clock| *clock != registry.clock) {
            let problem = "a broker's queues share its clock; set that with `BrokerBuilder::clock`";
            return Err(invalid_config(&self.name, problem));
        }
        let writable = registry.check_writable();
        let mut names = registry.names.lock();
        if names.closed {
            return Err(Error::Closed { queue: self.name.clone() });
        }
        if let Some(engine) = names.queues.get(&*self.name).cloned() {
            drop(names);
            self.declare_again(&engine)?;
            return Ok(AnyQueue { engine });
        }
        writable?;
        let engine = self.create(kind, registry.clock.clone())?;
        engine.set_faults(self.faults.clone().unwrap_or_else(|| names.faults.clone()))?;
        registry.register(&engine, || None);
        names.queues.insert(self.name.as_str().into(), engine.clone());
        drop(names);
        engine.commit().map(|()| AnyQueue { engine })
    }

    pub(super) fn create(&self, kind: Kind, clock: Clock) -> Result<Arc<Engine>> {
        let config = self.config(kind);
        config.check(&self.name, kind)?;
        let link = self.link(kind, &clock)?;
        let (queue_id, registry) = (QueueId::new(kind, clock.timeline()), self.registry.as_ref());
        Ok(Engine::new(&self.name, queue_id, &config, clock, registry.map(Arc::downgrade), link))
    }

    fn config(&self, kind: Kind) -> Config {
        let of_broker = self.registry.as_ref().map(|registry| registry.default_limits);
        let limits = self.settings.limits.or(of_broker).unwrap_or_default();
        let mut config = Config::defaults(kind, limits);
        if let Some(registry) = self.registry.as_ref().filter(|_| config.limits == Limits::Sqs) {
            config.retention = registry.default_retention;
        }
        self.settings.apply(&mut config);
        config
    }

    /// Handles the declaration of a queue that already exists.
    ///
    /// For a queue restored from disk, the first declaration that specifies any setting replaces
    /// all of them, so that a new release of a program can change them. Later declarations must
    /// match.
    fn declare_again(&self, existing: &Engine) -> Result<()> {
        let _guard = existing.configuring.lock();
        if !existing.awaits_declaration() {
            self.require_agreement(existing)?;
            require_same(&self.name, "faults", existing.injector.faults(), self.faults.clone())?;
            return existing.commit();
        }
        self.faults.iter().try_for_each(Faults::check)?;
        if !self.settings.is_empty() {
            let shards = self.settings.shards.unwrap_or(existing.shards.len());
            let config = Config { shards, ..self.config(existing.queue_id.kind()) };
            let target = self.dead_letter.as_ref().map(|queue| &queue.engine);
            existing.configure(|old| *old = config, target)?;
            existing.mark_declared();
            existing.with_all_shards(|states| existing.resume_expiry(states));
        }
        self.faults.clone().map_or(Ok(()), |faults| existing.set_faults(faults))?;
        existing.commit()
    }

    fn require_agreement(&self, existing: &Engine) -> Result<()> {
        if let Some(named) = self.link(existing.queue_id.kind(), &existing.clock)? {
            let link = existing.dead_letter_name();
            require_same(&self.name, "dead_letter_queue", link, Some(Some(named.name)))?;
        }
        self.settings.require_agreement(&self.name, &existing.config())
    }

    fn link(&self, kind: Kind, clock: &Clock) -> Result<Option<DeadLetterLink>> {
        let registry = self.registry.as_ref().map(Arc::downgrade);
        let link =
            |target: &AnyQueue| target.engine.link_from(&self.name, kind, clock, registry.as_ref());
        self.dead_letter.as_ref().map(link).transpose()
    }
}

impl QueueBuilder<Queue> {
    /// Builds the queue. If the broker already has a queue with this name, returns that queue.
    ///
    /// After a durable broker is opened, a builder with no settings returns the stored queue
    /// unchanged. The first builder that specifies any setting replaces all of them: those that it
    /// omits, including the retention and the dead-letter queue, are reset to their defaults.
    ///
    /// # Errors
    ///
    /// Returns [`Error::InvalidName`], [`Error::OutOfRange`] or [`Error::InvalidConfig`] for an
    /// invalid name or setting, and [`Error::QueueExists`] for a setting that differs from the
    /// existing queue's.
    pub fn build(self) -> Result<Queue> {
        self.declare(Kind::Standard).map(Queue)
    }
}

impl QueueBuilder<FifoQueue> {
    /// Sets how duplicate sends are detected. The default is by deduplication id.
    pub fn dedup(mut self, dedup: Dedup) -> Self {
        self.settings.dedup = Some(dedup);
        self
    }

    /// Sets which sends are compared for deduplication. By default, sends to all groups are.
    pub fn dedup_scope(mut self, scope: DedupScope) -> Self {
        self.settings.dedup_scope = Some(scope);
        self
    }

    /// Sets how long a send is remembered for deduplication. The default is 5 minutes, as in SQS.
    pub fn dedup_window(mut self, window: Duration) -> Self {
        self.settings.dedup_window = Some(window);
        self
    }

    /// Builds the queue, with the same behaviour and errors as for a [standard
    /// queue](QueueBuilder::<Queue>::build).
    pub fn build(self) -> Result<FifoQueue> {
        self.declare(Kind::Fifo).map(FifoQueue)
    }
}

impl<Q> Debug for QueueBuilder<Q> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueueBuilder")
            .field("name", &self.name)
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}

impl Queue {
    /// Creates a queue with the default settings. It keeps each message until it is deleted.
    ///
    /// # Errors
    ///
    /// Returns [`Error::InvalidName`] unless the name is 1 to 80 ASCII letters, digits, `-` and
    /// `_`.
    pub fn new(name: impl AsRef<str>) -> Result<Self> {
        Self::builder(name).build()
    }

    /// Returns a builder for a queue with custom settings.
    pub fn builder(name: impl AsRef<str>) -> QueueBuilder {
        QueueBuilder::new(name.as_ref(), None)
    }
}

impl FifoQueue {
    /// Creates a queue with the default settings, under which each message needs a deduplication
    /// id.
    ///
    /// # Errors
    ///
    /// Returns [`Error::InvalidName`] unless the name consists of ASCII letters, digits, `-` and
    /// `_` followed by `.fifo`, and has at most 80 characters.
    pub fn new(name: impl AsRef<str>) -> Result<Self> {
        Self::builder(name).build()
    }

    /// Returns a builder for a queue with custom settings.
    pub fn builder(name: impl AsRef<str>) -> FifoQueueBuilder {
        QueueBuilder::new(name.as_ref(), None)
    }
}
