//! The broker: a set of named queues that share a clock.

use crate::clock::Clock;
use crate::config::Limits;
use crate::engine::{Phase, Registry};
use crate::error::{Error, Result};
use crate::faults::Faults;
use crate::queue::{AnyQueue, FifoQueueBuilder, QueueBuilder};
use crate::util::text::excerpt;
use std::fmt;
use std::sync::Arc;

/// A set of named queues that share a clock, like an SQS account in one region.
///
/// Declaring an existing name returns the same queue, provided that every setting specified on the
/// builder matches. Each part of a program can therefore declare the queues that it uses. Clones
/// refer to the same broker.
///
/// ```
/// let broker = inqueue::Broker::new();
/// broker.queue("jobs").build()?.send("resize cat.png")?;
///
/// assert_eq!(broker.list(""), ["jobs"]);
/// assert_eq!(broker.get("jobs").unwrap().stats().visible, 1);
/// # inqueue::Result::<()>::Ok(())
/// ```
#[derive(Clone)]
pub struct Broker {
    pub(crate) registry: Arc<Registry>,
}

/// A builder for a [`Broker`].
#[derive(Clone, Debug, Default)]
#[must_use = "a builder does nothing until `build` is called"]
pub struct BrokerBuilder {
    pub(crate) clock: Clock,
    pub(crate) faults: Faults,
    limits: Limits,
    #[cfg(feature = "durable")]
    pub(crate) store: crate::durable::StoreOptions,
}

impl BrokerBuilder {
    /// Sets the clock for all of the broker's queues. The default is the system clock.
    pub fn clock(mut self, clock: impl Into<Clock>) -> Self {
        self.clock = clock.into();
        self
    }

    /// Sets the faults to inject into all of the broker's queues, for testing. An out-of-range
    /// probability is reported when a queue is declared.
    pub fn faults(mut self, faults: Faults) -> Self {
        self.faults = faults;
        self
    }

    /// Sets the limits of the queues whose builders do not set their own. The default is
    /// [`Limits::Sqs`].
    ///
    /// A queue made by the SQS protocol's `CreateQueue` always has SQS's limits. A stored queue
    /// keeps its own until it is declared with any setting.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// Builds a broker that keeps its queues in memory.
    pub fn build(self) -> Broker {
        Broker { registry: Arc::new(self.registry()) }
    }

    pub(crate) fn registry(&self) -> Registry {
        let mut registry = Registry::new(self.clock.clone(), self.faults.clone());
        registry.default_limits = self.limits;
        registry
    }
}

impl Broker {
    /// Creates an empty in-memory broker that uses the system clock.
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// Returns a builder for a broker with custom settings.
    pub fn builder() -> BrokerBuilder {
        BrokerBuilder::default()
    }

    /// Returns a builder that declares a standard queue on this broker.
    pub fn queue(&self, name: impl AsRef<str>) -> QueueBuilder {
        QueueBuilder::new(name.as_ref(), Some(self.registry.clone()))
    }

    /// Returns a builder that declares a FIFO queue on this broker. The name must end in `.fifo`.
    pub fn fifo_queue(&self, name: impl AsRef<str>) -> FifoQueueBuilder {
        QueueBuilder::new(name.as_ref(), Some(self.registry.clone()))
    }

    /// Returns the queue with this name, if there is one. Names are case-sensitive.
    pub fn get(&self, name: impl AsRef<str>) -> Option<AnyQueue> {
        self.registry.get(name.as_ref()).map(|engine| AnyQueue { engine })
    }

    /// Returns the queue names that start with `prefix`, sorted.
    pub fn list(&self, prefix: impl AsRef<str>) -> Vec<String> {
        self.registry.list(prefix.as_ref(), "", usize::MAX)
    }

    /// Returns the clock that the broker's queues share.
    pub fn clock(&self) -> &Clock {
        &self.registry.clock
    }

    /// Replaces the injected faults of every queue, including queues declared later.
    ///
    /// # Errors
    ///
    /// Returns [`Error::OutOfRange`] if a probability is not between 0 and 1.
    pub fn set_faults(&self, faults: Faults) -> Result<()> {
        faults.check()?;
        let mut names = self.registry.names.lock();
        names.faults = faults;
        names.queues.values().try_for_each(|queue| queue.set_faults(names.faults.clone()))
    }

    /// Deletes a queue and its messages. Calls on its handles, including those that are waiting,
    /// fail with [`Error::QueueDeleted`]. The name can be reused immediately.
    ///
    /// A queue that uses it as a dead-letter queue keeps redelivering its messages instead of
    /// moving them, until the name is declared again.
    ///
    /// # Errors
    ///
    /// Returns [`Error::QueueNotFound`] if there is no such queue.
    pub fn delete_queue(&self, name: impl AsRef<str>) -> Result<()> {
        let name = name.as_ref();
        self.registry.check_writable()?;
        let mut names = self.registry.names.lock();
        let queue = names.queues.remove(name);
        let queue = queue.ok_or_else(|| Error::QueueNotFound { queue: excerpt(name) })?;
        queue.record_deletion();
        drop(names);
        queue.end(Phase::Deleted);
        queue.commit()
    }

    /// [Shuts down](AnyQueue::shutdown) every queue, and rejects further declarations with
    /// [`Error::Closed`]. This cannot fail for an in-memory broker.
    ///
    /// A durable broker then syncs its store and unlocks the directory, so messages that are still
    /// in flight can no longer be settled. It returns an error if a disk operation has failed.
    pub fn close(&self) -> Result<()> {
        let mut names = self.registry.names.lock();
        names.closed = true;
        let queues: Vec<_> = names.queues.values().cloned().collect();
        drop(names);
        queues.iter().for_each(|queue| queue.end(Phase::ShutDown));
        self.registry.store.as_ref().map_or(Ok(()), |store| store.close())
    }
}

/// Broker operations that only the SQS protocol uses.
#[cfg(feature = "sqs")]
impl Broker {
    /// Creates the broker for an `Sqs` that was not given one. Its queues have SQS's default
    /// retention.
    pub(crate) fn for_sqs(clock: Clock) -> Self {
        let mut registry = Registry::new(clock, Faults::default());
        registry.default_retention = crate::config::limits::SQS_DEFAULT_RETENTION;
        Self { registry: Arc::new(registry) }
    }

    pub(crate) fn registry(&self) -> &Arc<Registry> {
        &self.registry
    }
}

impl Default for Broker {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broker").field("queues", &self.list("")).finish_non_exhaustive()
    }
}
