//! The shared state behind every queue handle, and the locking and waiting around its shards.

mod capacity;
pub(crate) mod dead_letters;
mod events;
#[cfg(feature = "tracing")]
mod expiry_log;
mod fan_out;
mod history;
mod isolation;
mod loading;
mod locked_queues;
mod lookup;
#[cfg(all(test, loom))]
mod loom_models;
mod manage;
#[cfg_attr(not(all(feature = "durable", feature = "sqs")), allow(dead_code))]
mod persistence;
mod receive;
pub(crate) mod redrive;
mod registry;
mod scan;
mod send;
mod settle;
mod shards;
mod shared_inbox;
mod transaction;
mod wait;
mod waiters;

pub(crate) use dead_letters::DeadLetterLink;
pub(crate) use events::WeakSubscribers;
pub use events::{Event, Events, Missed};
pub(crate) use fan_out::send_together;
#[cfg(feature = "sqs")]
pub(crate) use history::{History, MessageEvent, Overflow};
pub(crate) use isolation::{Admission, Isolation, Permit};
pub(crate) use locked_queues::LockedQueues;
pub(crate) use persistence::*;
pub(crate) use registry::Registry;
pub(crate) use scan::Scanner;
pub(crate) use send::Commit;
pub(crate) use shards::Shard;
pub(crate) use transaction::{DeleteStep, Removed, SendStep, Steps};
pub(crate) use wait::WaitFor;
#[cfg(feature = "tokio")]
pub(crate) use waiters::WaiterKind;

use crate::clock::Clock;
use crate::config::limits::Limits;
use crate::config::{Config, Dedup, Kind};
use crate::error::{Error, Result};
use crate::faults::Injector;
use crate::message::{QueueId, SourceQueue};
use crate::shard::{Inbox, ShardState};
use crate::util::extensions::Extensions;
use crate::util::sync::{
    AtomicBool, AtomicU8, AtomicU64, AtomicUsize, BackoffMutex, Mutex, Ordering,
};
use capacity::CapacityCounter;
use crossbeam_utils::CachePadded;
use events::Subscribers;
use shared_inbox::SharedInbox;
use std::cell::RefCell;
use std::sync::{Arc, OnceLock, Weak};
use std::time::SystemTime;
use waiters::Waiters;

pub(crate) struct Engine {
    pub(crate) weak_self: Weak<Engine>,
    pub(crate) name: Arc<str>,
    pub(crate) queue_id: QueueId,
    pub(crate) clock: Clock,
    /// The broker's registry, if the queue belongs to a broker.
    pub(crate) registry: Option<Weak<Registry>>,
    pub(crate) shards: Arc<[Shard]>,
    /// Set when the queue is registered with a durable broker.
    store_link: OnceLock<StoreLink>,

    // The next five fields are written only while holding the locks of all shards.
    phase: AtomicU8,
    /// The next three are copies of settings that are needed before any lock is taken.
    relaxed: AtomicBool,
    dedups: AtomicBool,
    by_content: AtomicBool,
    pub(crate) dead_letter: Mutex<Option<DeadLetterLink>>,
    /// Shared by the queue's dead letters, and created for the first.
    as_source: OnceLock<Arc<SourceQueue>>,

    pub(crate) receivers: Waiters,
    senders: Waiters,
    drain_waiters: Waiters,
    pub(crate) subscribers: Subscribers,
    #[cfg(feature = "tracing")]
    expiry_log: expiry_log::ExpiryLog,
    pub(crate) injector: Injector,
    /// The broker's history, once it has one.
    history: std::sync::OnceLock<Arc<history::History>>,
    /// Serializes calls to `configure`. It is reentrant because the user's closure may use the
    /// queue.
    pub(crate) configuring: parking_lot::ReentrantMutex<RefCell<()>>,
    pub(crate) counters: CachePadded<Counters>,
    #[allow(dead_code, reason = "only optional features report it")]
    pub(crate) created_at: SystemTime,
    #[allow(dead_code, reason = "only optional features store extensions")]
    pub(crate) extensions: Extensions,
}

#[derive(Default)]
pub(crate) struct Counters {
    pub(crate) capacity: CapacityCounter,
    empty_receives: AtomicU64,
}

/// The stages of a queue's lifecycle, in order. A queue never returns to an earlier one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Open,
    Closed,
    ShutDown,
    Deleted,
}

impl Engine {
    pub(crate) fn new(
        name: &str,
        queue_id: QueueId,
        config: &Config,
        clock: Clock,
        registry: Option<Weak<Registry>>,
        dead_letter: Option<DeadLetterLink>,
    ) -> Arc<Self> {
        let now = clock.time();
        let shard = |index| Shard {
            state: BackoffMutex::new(ShardState::new(queue_id, index, config.clone())).into(),
            inbox: SharedInbox::new(Inbox::new(index, config.clone(), now)).into(),
            cursor: AtomicUsize::new(index),
        };
        let history = registry.as_ref().and_then(|it| it.upgrade()?.history.get().cloned());
        let engine = Arc::new_cyclic(|weak_self| Self {
            weak_self: weak_self.clone(),
            name: name.into(),
            queue_id,
            created_at: clock.now(),
            extensions: Extensions::default(),
            clock,
            registry,
            shards: (0..config.shards).map(shard).collect(),
            store_link: OnceLock::new(),
            phase: AtomicU8::new(Phase::Open as u8),
            relaxed: AtomicBool::default(),
            dedups: AtomicBool::default(),
            by_content: AtomicBool::default(),
            dead_letter: Mutex::new(dead_letter),
            as_source: OnceLock::new(),
            receivers: Waiters::default(),
            senders: Waiters::default(),
            drain_waiters: Waiters::default(),
            subscribers: Subscribers::default(),
            #[cfg(feature = "tracing")]
            expiry_log: Default::default(),
            injector: Injector::default(),
            history: history.map(Into::into).unwrap_or_default(),
            configuring: parking_lot::ReentrantMutex::default(),
            counters: CachePadded::default(),
        });
        engine.copy_settings(config);
        engine
    }

    pub(crate) fn config(&self) -> Config {
        self.shards[0].state.lock().config().clone()
    }

    fn copy_settings(&self, config: &Config) {
        self.dedups.store(config.dedup != Dedup::Off, Ordering::Relaxed);
        self.relaxed.store(config.limits == Limits::Relaxed, Ordering::Relaxed);
        self.by_content.store(config.dedup == Dedup::ByContent, Ordering::Relaxed);
        self.counters.capacity.set_limit(config);
    }

    #[inline]
    pub(crate) fn limits(&self) -> Limits {
        if self.relaxed.load(Ordering::Relaxed) { Limits::Relaxed } else { Limits::Sqs }
    }

    #[inline]
    pub(crate) fn dedups(&self) -> bool {
        self.dedups.load(Ordering::Relaxed)
    }

    #[inline]
    fn dedups_by_content(&self) -> bool {
        self.by_content.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn has_reached(&self, phase: Phase) -> bool {
        self.phase.load(Ordering::Relaxed) >= phase as u8
    }

    fn set_phase(&self, phase: Phase) {
        self.phase.fetch_max(phase as u8, Ordering::Relaxed);
    }

    /// Returns an error if the queue has reached `phase`.
    #[inline]
    pub(crate) fn require_before(&self, phase: Phase) -> Result<()> {
        if self.has_reached(phase) { Err(self.closed_error()) } else { Ok(()) }
    }

    #[cold]
    fn closed_error(&self) -> Error {
        let queue = self.name.to_string();
        if self.has_reached(Phase::Deleted) {
            Error::QueueDeleted { queue }
        } else {
            self.store().and_then(Persistence::failure).unwrap_or(Error::Closed { queue })
        }
    }

    pub(crate) fn require_kind(&self, kind: Kind) -> Result<()> {
        if self.queue_id.kind() == kind {
            return Ok(());
        }
        let expected = if kind == Kind::Fifo { "FIFO" } else { "standard" };
        Err(Error::WrongKind { queue: self.name.to_string(), expected })
    }

    pub(crate) fn wake_all(&self) {
        for waiters in [&self.receivers, &self.senders, &self.drain_waiters] {
            waiters.wake_all();
        }
    }
}

impl Drop for Engine {
    /// Drops a chain of dead-letter queues iteratively, because recursion could overflow the stack.
    fn drop(&mut self) {
        #[cfg(feature = "tracing")]
        self.expiry_log.flush(&self.name);
        if !self.is_durable() {
            // The process may be about to exit, so large payloads are not left to another thread.
            crate::util::cleanup::inline(|| drop(std::mem::take(&mut self.shards)));
        }
        let unlink = |engine: &Engine| engine.dead_letter.lock().take()?.owned;
        let mut next = unlink(self);
        while let Some(engine) = next.and_then(Arc::into_inner) {
            next = unlink(&engine);
        }
    }
}
