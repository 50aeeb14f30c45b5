//! Reading the payloads of an async receive, which may be dropped at any point.
//!
//! A dropped receive releases its messages and leaves its reads in a cache, where the next receive
//! of those messages resumes them. Otherwise a receive that is always dropped sooner than a read
//! can finish would never return.

use super::payloads::{load, load_error};
use super::pointer::{self, is_pointer};
use super::queue::PayloadQueue;
use crate::clock::Timer;
use crate::error::{PayloadFault, Result};
use crate::message::{Delivery, MessageId};
use bytes::Bytes;
use parking_lot::Mutex;
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};
use std::task::Wake;
use std::time::{Duration, Instant};
use std::{mem, panic};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

/// How many dropped receives have their reads cached, and for how long.
const CACHED_RECEIVES: usize = 8;
const CACHE_TIME: Duration = Duration::from_secs(60);

type Reads = HashMap<MessageId, Read>;

enum Read {
    Running(JoinHandle<Result<Bytes, PayloadFault>>),
    Finished(Result<Bytes, PayloadFault>),
}

/// The reads of the latest dropped receives, oldest first.
#[derive(Default)]
pub(super) struct ReadCache(Mutex<VecDeque<Cached>>);

struct Cached {
    reads: Reads,
    expires_at: Instant,
    /// `None` if the timer thread could not start. The reads then stay until later ones evict them.
    _timer: Option<Timer>,
}

impl ReadCache {
    fn take(&self, id: MessageId) -> Option<Read> {
        let mut cache = self.0.lock();
        let read = cache.iter_mut().find_map(|cached| cached.reads.remove(&id));
        cache.retain(|cached| !cached.reads.is_empty());
        read
    }

    fn insert(self: &Arc<Self>, reads: Reads) {
        let expires_at = Instant::now() + CACHE_TIME;
        let timer = Timer::start(expires_at, Arc::new(Expiry(Arc::downgrade(self))).into());
        let mut cache = self.0.lock();
        cache.push_back(Cached { reads, expires_at, _timer: timer.ok() });
        let _displaced = (cache.len() > CACHED_RECEIVES).then(|| cache.pop_front());
        drop(cache);
    }
}

struct Expiry(Weak<ReadCache>);

impl Wake for Expiry {
    fn wake(self: Arc<Self>) {
        let Some(cache) = self.0.upgrade() else { return };
        let (mut cache, now) = (cache.0.lock(), Instant::now());
        let (kept, _expired): (_, VecDeque<_>) =
            cache.drain(..).partition(|cached| cached.expires_at > now);
        *cache = kept;
        drop(cache);
    }
}

/// Messages that have been received but not yet returned to the caller.
pub(super) struct PendingReceive<'q> {
    queue: &'q PayloadQueue,
    deliveries: Vec<Delivery>,
    reads: Reads,
}

impl<'q> PendingReceive<'q> {
    pub(super) fn new(queue: &'q PayloadQueue, deliveries: Vec<Delivery>) -> Self {
        let pointers = deliveries.iter().filter(|it| is_pointer(&it.view.stored));
        let cache = &queue.payloads.shared.reads;
        let reads = pointers.filter_map(|it| Some((it.id(), cache.take(it.id())?))).collect();
        Self { queue, deliveries, reads }
    }

    /// Loads the deliveries' payloads, one at a time.
    pub(super) async fn load(mut self) -> Vec<Result<Delivery>> {
        for index in 0..self.deliveries.len() {
            self.read(index).await;
        }
        let whole = |mut delivery: Delivery| {
            if let Some(Read::Finished(body)) = self.reads.remove(&delivery.id()) {
                let body = body.map_err(|fault| load_error(&delivery, fault))?;
                pointer::restore(&mut delivery.view.stored, body);
            }
            Ok(delivery)
        };
        mem::take(&mut self.deliveries).into_iter().map(whole).collect()
    }

    /// Finishes the read for one delivery, if that is a pointer.
    async fn read(&mut self, index: usize) {
        let delivery = &self.deliveries[index];
        while is_pointer(&delivery.view.stored) {
            let start = || Read::start(self.queue, delivery);
            let read = self.reads.entry(delivery.id()).or_insert_with(start);
            let Read::Running(task) = read else { return };
            *read = match task.await.map_err(|error| error.try_into_panic()) {
                Ok(body) => Read::Finished(body),
                Err(Ok(panic)) => {
                    // Do not release this message. Its receive must count, or it would make
                    // receivers panic forever.
                    self.reads.remove(&delivery.id());
                    self.deliveries.remove(index);
                    panic::resume_unwind(panic)
                }
                // The runtime that started the read has shut down. It may be the current one.
                Err(Err(_)) => {
                    self.reads.remove(&delivery.id());
                    tokio::task::yield_now().await;
                    continue;
                }
            };
        }
    }
}

impl Drop for PendingReceive<'_> {
    fn drop(&mut self) {
        if !self.reads.is_empty() {
            self.queue.payloads.shared.reads.insert(mem::take(&mut self.reads));
        }
        // In reverse order, so that a FIFO group stays locked until all its messages are back.
        for delivery in self.deliveries.iter().rev() {
            // It fails only if the message is no longer in flight.
            _ = self.queue.queue.release_to_front(delivery.receipt_handle());
        }
    }
}

impl Read {
    /// Starts the read on the blocking pool or, outside a runtime, performs it immediately.
    fn start(queue: &PayloadQueue, delivery: &Delivery) -> Self {
        let (mut stored, payloads) = (delivery.view.stored.clone(), queue.payloads.clone());
        let read = move || load(&mut stored, Some(&payloads)).map(|()| stored.body);
        match Handle::try_current() {
            Ok(runtime) => Self::Running(runtime.spawn_blocking(read)),
            Err(_) => Self::Finished(read()),
        }
    }
}
