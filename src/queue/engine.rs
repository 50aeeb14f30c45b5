//! The state behind every handle to a queue.

use super::capacity::Headcount;
use super::injector::Injector;
use super::registry::Registry;
use super::shard::{Shard, Shards};
use super::sources::Listing;
use super::waiters::Waiters;
use crate::clock::Clock;
use crate::config::{Config, Dedup, Kind};
use crate::error::{Error, Result};
use crate::event::Subscribers;
use crate::home::Home;
use crate::limits::Limits;
use crate::store::{Inbox, Store};
use crate::sync::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Mutex, Ordering};
use crossbeam_utils::CachePadded;
use std::cell::RefCell;
use std::sync::{Arc, Weak};

pub(crate) struct Engine {
    pub(super) myself: Weak<Engine>,
    pub(super) name: Arc<str>,
    pub(super) home: Home,
    pub(super) clock: Clock,
    /// The broker's, if the queue has one.
    pub(super) registry: Option<Weak<Registry<Engine>>>,
    pub(super) shards: Shards,
    /// Set once a durable broker has given the queue its name.
    #[cfg(feature = "durable")]
    pub(super) ledger: std::sync::OnceLock<super::vault::Ledger>,

    // Each of these four is written under all of the shards' locks.
    phase: AtomicU8,
    /// Copies of the two settings that are needed before any lock is taken.
    relaxed: AtomicBool,
    by_content: AtomicBool,
    pub(super) dead_letter: Mutex<Option<Link>>,

    pub(super) receivers: Waiters,
    pub(super) senders: Waiters,
    pub(super) drainers: Waiters,
    pub(super) subscribers: Subscribers,
    #[cfg(feature = "tracing")]
    pub(super) expiry_log: super::expiry_log::ExpiryLog,
    pub(super) injector: Injector,
    /// Lets one `configure` run at a time. Its closure is the user's, and may use the queue.
    pub(super) configuring: parking_lot::ReentrantMutex<RefCell<()>>,
    pub(super) counters: CachePadded<Counters>,
    #[cfg(feature = "sqs")]
    pub(super) created_at: std::time::SystemTime,
    #[cfg(feature = "sqs")]
    pub(super) attachment: super::attachment::Attachment,
}

#[derive(Default)]
pub(super) struct Counters {
    pub(super) held: Headcount,
    pub(super) empty_receives: AtomicU64,
}

/// A queue's dead-letter queue.
#[derive(Clone)]
pub(super) struct Link {
    pub(super) name: Arc<str>,
    /// `None` where owning it would close a cycle. The broker then finds it by name.
    pub(super) owned: Option<Arc<Engine>>,
    _listing: Option<Arc<Listing>>,
}

impl Link {
    /// A link from the queue called `source`, on the broker of `neighbour` if that has one.
    pub(super) fn new(
        neighbour: &Engine,
        source: &str,
        name: Arc<str>,
        owned: Option<Arc<Engine>>,
    ) -> Self {
        let registry = neighbour.registry.as_ref().and_then(Weak::upgrade);
        Self { _listing: registry.map(|it| it.sources.list(&name, source)), name, owned }
    }
}

/// A queue's life runs through these in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Open,
    Closed,
    ShutDown,
    Deleted,
}

impl Engine {
    pub(super) fn new(
        name: &str,
        home: Home,
        config: &Config,
        clock: Clock,
        registry: Option<Weak<Registry<Engine>>>,
        dead_letter: Option<Link>,
    ) -> Arc<Self> {
        let now = clock.time();
        let shard = |index| Shard {
            store: Mutex::new(Store::new(home, index, config.clone())).into(),
            inbox: Mutex::new(Inbox::new(index, config.clone(), now)).into(),
            cursor: AtomicUsize::new(index),
        };
        let engine = Arc::new_cyclic(|myself| Self {
            myself: myself.clone(),
            name: name.into(),
            home,
            #[cfg(feature = "sqs")]
            created_at: clock.now(),
            #[cfg(feature = "sqs")]
            attachment: Default::default(),
            clock,
            registry,
            shards: (0..config.shards).map(shard).collect(),
            #[cfg(feature = "durable")]
            ledger: std::sync::OnceLock::new(),
            phase: AtomicU8::new(Phase::Open as u8),
            relaxed: AtomicBool::default(),
            by_content: AtomicBool::default(),
            dead_letter: Mutex::new(dead_letter),
            receivers: Waiters::default(),
            senders: Waiters::default(),
            drainers: Waiters::default(),
            subscribers: Subscribers::default(),
            #[cfg(feature = "tracing")]
            expiry_log: Default::default(),
            injector: Injector::default(),
            configuring: parking_lot::ReentrantMutex::default(),
            counters: CachePadded::default(),
        });
        engine.copy_settings(config);
        engine
    }

    pub(super) fn config(&self) -> Config {
        self.shards[0].store.lock().config().clone()
    }

    pub(super) fn copy_settings(&self, config: &Config) {
        self.relaxed.store(config.limits == Limits::Relaxed, Ordering::Relaxed);
        self.by_content.store(config.dedup == Dedup::ByContent, Ordering::Relaxed);
    }

    #[inline]
    pub(super) fn limits(&self) -> Limits {
        if self.relaxed.load(Ordering::Relaxed) { Limits::Relaxed } else { Limits::Sqs }
    }

    #[inline]
    pub(super) fn dedups_by_content(&self) -> bool {
        self.by_content.load(Ordering::Relaxed)
    }

    #[inline]
    pub(super) fn has_reached(&self, phase: Phase) -> bool {
        self.phase.load(Ordering::Relaxed) >= phase as u8
    }

    pub(super) fn reach(&self, phase: Phase) {
        self.phase.fetch_max(phase as u8, Ordering::Relaxed);
    }

    /// Refuses a call that the queue stops serving at `phase`.
    #[inline]
    pub(super) fn require_before(&self, phase: Phase) -> Result<()> {
        if self.has_reached(phase) { Err(self.ended()) } else { Ok(()) }
    }

    #[cold]
    pub(super) fn ended(&self) -> Error {
        let queue = self.name.to_string();
        if self.has_reached(Phase::Deleted) {
            Error::QueueDeleted { queue }
        } else {
            self.failure().unwrap_or(Error::Closed { queue })
        }
    }

    pub(super) fn require_kind(&self, kind: Kind) -> Result<()> {
        if self.home.kind() == kind {
            return Ok(());
        }
        let expected = if kind == Kind::Fifo { "FIFO" } else { "standard" };
        Err(Error::WrongKind { queue: self.name.to_string(), expected })
    }

    pub(super) fn wake_all(&self) {
        for waiters in [&self.receivers, &self.senders, &self.drainers] {
            waiters.wake_all();
        }
    }
}

impl Drop for Engine {
    /// Unrolls a chain of dead-letter queues, which could be long enough to overflow the stack.
    fn drop(&mut self) {
        #[cfg(feature = "tracing")]
        self.expiry_log.flush(&self.name);
        let unlink = |engine: &Engine| engine.dead_letter.lock().take()?.owned;
        let mut next = unlink(self);
        while let Some(engine) = next.and_then(Arc::into_inner) {
            next = unlink(&engine);
        }
    }
}
