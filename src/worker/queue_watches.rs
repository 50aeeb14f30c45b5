//! Waiting for a message on any of several local queues.

use super::pool::Context;
use crate::clock::Time;
use crate::util::notify::Notify;
use crate::util::runtime::Executor;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Wake, Waker};

/// The result of `Engine::watch_messages`.
type MessageWatch<'q> = Box<dyn FnMut(&Waker) -> Time + Send + 'q>;

/// One slot's places in the wait lists of its queues.
pub(super) struct QueueWatches<'c> {
    watches: Vec<MessageWatch<'c>>,
    signal: Arc<Signal>,
}

#[derive(Default)]
struct Signal {
    is_set: AtomicBool,
    notify: Notify,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.is_set.store(true, Relaxed);
        self.notify.notify_all();
    }
}

impl<'c> QueueWatches<'c> {
    pub(super) fn new(context: &'c Context, queues: Range<usize>) -> Self {
        let is_async = !matches!(context.executor, Executor::Threads);
        let may_decline = context.group_concurrency.is_some();
        let queues = context.queues[queues].iter().filter_map(|queue| queue.backend.local());
        let watches = queues.map(|queue| queue.engine.watch_messages(is_async, may_decline));
        let watches = watches.map(|watch| Box::new(watch) as MessageWatch).collect();
        Self { watches, signal: Arc::default() }
    }

    /// Makes any later change to a queue end [`changed`](Self::changed). Returns the time by which
    /// the queues must be checked again even if that has not happened.
    pub(super) fn register(&mut self) -> Time {
        self.signal.is_set.store(false, Relaxed);
        let waker = Waker::from(self.signal.clone());
        self.watches.iter_mut().map(|watch| watch(&waker)).fold(Time::NEVER, Time::min)
    }

    pub(super) fn changed(&self) -> impl Future<Output = ()> + Send {
        let Signal { is_set, notify } = &*self.signal;
        notify.wait_until(|| is_set.load(Relaxed))
    }
}
