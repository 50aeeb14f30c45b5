//! Queues by name, on one clock.

use crate::clock::Clock;
use crate::engine::{Phase, Registry};
use crate::error::{Error, Result};
use crate::faults::Faults;
use crate::queue::{AnyQueue, FifoQueueBuilder, QueueBuilder};
use crate::util::text::excerpt;
use std::fmt;
use std::sync::Arc;

/// A set of named queues that share a clock, like an SQS account in one region.
///
/// Declaring a name again gives the same queue, as long as every setting that the builder
/// names agrees. So each part of a program can declare the queues that it uses. Clones share
/// one broker.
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

/// The settings of a [`Broker`] that is yet to be built.
#[derive(Clone, Debug, Default)]
#[must_use = "a builder makes no broker until `build` is called"]
pub struct BrokerBuilder {
    pub(crate) clock: Clock,
    pub(crate) faults: Faults,
    #[cfg(feature = "durable")]
    pub(crate) store: crate::durable::StoreOptions,
}

impl BrokerBuilder {
    /// The clock of all the broker's queues: the system's by default.
    pub fn clock(mut self, clock: impl Into<Clock>) -> Self {
        self.clock = clock.into();
        self
    }

    /// Injects faults into all the broker's queues, for a test. A probability that is out of
    /// range is refused when a queue is declared.
    pub fn faults(mut self, faults: Faults) -> Self {
        self.faults = faults;
        self
    }

    /// Builds a broker that keeps its queues in memory.
    pub fn build(self) -> Broker {
        Broker { registry: Arc::new(Registry::new(self.clock, self.faults)) }
    }
}

impl Broker {
    /// A broker with no queues, on the system's clock.
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// Starts a broker with settings of your own.
    pub fn builder() -> BrokerBuilder {
        BrokerBuilder::default()
    }

    /// Starts declaring a standard queue.
    pub fn queue(&self, name: impl AsRef<str>) -> QueueBuilder {
        QueueBuilder::new(name.as_ref(), Some(self.registry.clone()))
    }

    /// Starts declaring a FIFO queue, whose name ends in `.fifo`.
    pub fn fifo_queue(&self, name: impl AsRef<str>) -> FifoQueueBuilder {
        QueueBuilder::new(name.as_ref(), Some(self.registry.clone()))
    }

    /// The queue of this name. Names are case-sensitive.
    pub fn get(&self, name: impl AsRef<str>) -> Option<AnyQueue> {
        self.registry.get(name.as_ref()).map(|engine| AnyQueue { engine })
    }

    /// The names that start with `prefix`, sorted.
    pub fn list(&self, prefix: impl AsRef<str>) -> Vec<String> {
        self.registry.list(prefix.as_ref(), "", usize::MAX)
    }

    /// The clock of all the broker's queues.
    pub fn clock(&self) -> &Clock {
        &self.registry.clock
    }

    /// Replaces the injected faults of every queue, and of those declared later.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`] if a probability is not from 0 to 1.
    pub fn set_faults(&self, faults: Faults) -> Result<()> {
        faults.check()?;
        let mut names = self.registry.names.lock();
        names.faults = faults;
        names.queues.values().try_for_each(|queue| queue.set_faults(names.faults.clone()))
    }

    /// Deletes a queue and its messages. Calls on its handles, waiting ones too, fail with
    /// [`Error::QueueDeleted`], and the name is free at once.
    ///
    /// A queue that dead-letters to it keeps delivering, until the name is declared again.
    ///
    /// # Errors
    ///
    /// [`Error::QueueNotFound`] if there is no such queue.
    pub fn delete_queue(&self, name: impl AsRef<str>) -> Result<()> {
        let name = name.as_ref();
        let mut names = self.registry.names.lock();
        let queue = names.queues.remove(name);
        let queue = queue.ok_or_else(|| Error::QueueNotFound { queue: excerpt(name) })?;
        queue.log_deleted();
        drop(names);
        queue.end(Phase::Deleted);
        queue.commit()
    }

    /// [Shuts down](AnyQueue::shutdown) every queue, and refuses further declarations with
    /// [`Error::Closed`]. For a broker in memory it cannot fail.
    ///
    /// A broker on disk then syncs its store and releases the directory, so messages that are
    /// still in flight can no longer be settled. It fails if the disk has.
    pub fn close(&self) -> Result<()> {
        let mut names = self.registry.names.lock();
        names.closed = true;
        let queues: Vec<_> = names.queues.values().cloned().collect();
        drop(names);
        queues.iter().for_each(|queue| queue.end(Phase::ShutDown));
        #[cfg(feature = "durable")]
        self.registry.storage.iter().try_for_each(|storage| storage.close())?;
        Ok(())
    }
}

/// What the SQS protocol needs of a broker.
#[cfg(feature = "sqs")]
impl Broker {
    /// The broker that an `Sqs` makes for itself, whose queues have SQS's default retention.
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
