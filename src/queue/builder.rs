//! Declaring a queue.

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

/// The settings of a [`Queue`] or a [`FifoQueue`] that is yet to be built.
///
/// The ranges given are those of [`Limits::Sqs`]. Nothing is checked until `build`.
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
#[must_use = "a builder makes no queue until `build` is called"]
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

/// Declares the part of a [`Config`] that a builder has named.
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

    /// How long a receive hides a message: up to 12 hours, and 30 seconds by default.
    pub fn visibility_timeout(mut self, timeout: Duration) -> Self {
        self.settings.visibility_timeout = Some(timeout);
        self
    }

    /// How long a new message is hidden: up to 15 minutes, less than the retention, and zero
    /// by default.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.settings.delay = Some(delay);
        self
    }

    /// How long a message is kept before it expires, whatever its state: 60 seconds to 14 days.
    ///
    /// By default, or with [`Duration::MAX`], a message is kept until it is deleted. On a broker
    /// that an `Sqs` made for itself, the default under [`Limits::Sqs`] is SQS's 4 days.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.settings.retention = Some(retention);
        self
    }

    /// How long [`receive_batch`](AnyQueue::receive_batch) waits unless its options say: up
    /// to 20 seconds, and zero by default.
    pub fn default_wait(mut self, wait: Duration) -> Self {
        self.settings.default_wait = Some(wait);
        self
    }

    /// The largest [size](crate::Message::size) of a message, in bytes: 1 KiB to 1 MiB, and
    /// 256 KiB by default.
    pub fn max_message_size(mut self, bytes: usize) -> Self {
        self.settings.max_message_size = Some(bytes);
        self
    }

    /// The most messages that the queue holds, whether visible, delayed or in flight. Beyond
    /// it a send is [`Error::Full`], though dead letters still arrive. Unlimited by default.
    pub fn capacity(mut self, messages: usize) -> Self {
        self.settings.capacity = Some(Some(messages));
        self
    }

    /// The ranges that the queue enforces: SQS's by default.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.settings.limits = Some(limits);
        self
    }

    /// The queue's clock: the system's by default. A broker's queues use the broker's.
    pub fn clock(mut self, clock: impl Into<Clock>) -> Self {
        self.clock = Some(clock.into());
        self
    }

    /// Injects faults, for a test. By default there are none, or those of the queue's broker.
    pub fn faults(mut self, faults: Faults) -> Self {
        self.faults = Some(faults);
        self
    }

    /// Splits the queue into separately locked parts, for many threads: 1 to 256, and 1 by
    /// default.
    ///
    /// A standard queue then keeps only the order of each sending thread. A FIFO queue keeps
    /// the order of each group, but needs [`DedupScope::Group`] or [`Dedup::Off`].
    pub fn shards(mut self, count: usize) -> Self {
        self.settings.shards = Some(count);
        self
    }

    /// Gives the queue a dead-letter queue, which must share its clock and its broker.
    ///
    /// A message is delivered `max_receives` times, 1 to 1,000. The receive that would deliver
    /// it once more moves it instead.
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
        let mut names = registry.names.lock();
        if names.closed {
            return Err(Error::Closed { queue: self.name.clone() });
        }
        if let Some(engine) = names.queues.get(&*self.name).cloned() {
            drop(names);
            self.declare_again(&engine)?;
            return Ok(AnyQueue { engine });
        }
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
        let mut config = Config::defaults(kind, self.settings.limits.unwrap_or_default());
        if let Some(registry) = self.registry.as_ref().filter(|_| config.limits == Limits::Sqs) {
            config.retention = registry.default_retention;
        }
        self.settings.apply(&mut config);
        config
    }

    /// The first declaration of a queue from disk that names a setting replaces them all, so that
    /// a new release of a program can change them. Any later one must agree with them.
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
    /// Builds the queue. On a broker that already has the name, it returns that queue.
    ///
    /// After a durable broker is opened, a builder that names no setting takes the stored queue as
    /// it is. The first one that does name a setting replaces them all: those that it leaves out,
    /// the retention and the dead-letter queue too, return to their defaults.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidName`], [`Error::OutOfRange`] or [`Error::InvalidConfig`] for a setting
    /// that is refused, and [`Error::QueueExists`] for one that the existing queue contradicts.
    pub fn build(self) -> Result<Queue> {
        self.declare(Kind::Standard).map(Queue)
    }
}

impl QueueBuilder<FifoQueue> {
    /// How a repeated send is recognised: by its id, by default.
    pub fn dedup(mut self, dedup: Dedup) -> Self {
        self.settings.dedup = Some(dedup);
        self
    }

    /// Which sends are compared: those to any group, by default.
    pub fn dedup_scope(mut self, scope: DedupScope) -> Self {
        self.settings.dedup_scope = Some(scope);
        self
    }

    /// How long an accepted send is remembered. The default is SQS's 5 minutes.
    pub fn dedup_window(mut self, window: Duration) -> Self {
        self.settings.dedup_window = Some(window);
        self
    }

    /// Builds the queue, on the same terms as a [standard one](QueueBuilder::<Queue>::build).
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
    /// A queue with the default settings, which keeps each message until it is deleted.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidName`] unless the name is 1 to 80 ASCII letters, digits, `-` and `_`.
    pub fn new(name: impl AsRef<str>) -> Result<Self> {
        Self::builder(name).build()
    }

    /// Starts a queue with settings of your own.
    pub fn builder(name: impl AsRef<str>) -> QueueBuilder {
        QueueBuilder::new(name.as_ref(), None)
    }
}

impl FifoQueue {
    /// A queue with the default settings, so each message needs a deduplication id.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidName`] unless the name is ASCII letters, digits, `-` and `_` followed by
    /// `.fifo`, and 80 characters at most.
    pub fn new(name: impl AsRef<str>) -> Result<Self> {
        Self::builder(name).build()
    }

    /// Starts a queue with settings of your own.
    pub fn builder(name: impl AsRef<str>) -> FifoQueueBuilder {
        QueueBuilder::new(name.as_ref(), None)
    }
}
