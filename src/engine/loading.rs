//! Reading a durable queue's messages from disk, with no shard locked.
//!
//! A receive completes its deliveries from the store's cache where it can. A blocking receive then
//! reads the other bodies. An async receive must not block, and must not hold a delivery across an
//! `await`, so it delivers only what is cached, and fills the cache on a blocking thread.
//! Only a damaged body makes it use the disk itself, since it must take the message to set it aside.

use super::persistence::{Operation, Persistence, Reader};
use super::{Engine, Phase};
use crate::clock::Time;
use crate::config::{GroupLimit, ReceiveRequest};
use crate::error::{Error, Result};
use crate::message::{Delivery, Peeked, ReceiptHandle};
use crate::shard::{DeliverySink, Location, ShardState};

impl Engine {
    /// [`receive`](Self::receive), for a durable queue.
    #[inline(never)]
    pub(super) fn receive_stored<S: DeliverySink>(
        &self,
        store: &dyn Persistence,
        request: &ReceiveRequest,
        sink: &mut S,
    ) -> Result<()> {
        self.require_writable(Phase::ShutDown)?;
        if request.cached_only || request.max == 0 {
            // Otherwise a body could be evicted after its shard has found it in the cache.
            let _hold = store.hold_cache();
            self.receive_from_shards(request, sink)?;
        } else {
            if request.max > 1 {
                self.load_runs(store, request.max)?;
            }
            self.receive_from_shards(request, sink)?;
            while sink.deliveries().is_empty() && self.has_available_within(request.group_limit) {
                self.load_runs(store, request.max)?;
                self.resume_dequeuing(store)?;
                self.receive_from_shards(request, sink)?;
            }
        }
        let is_repeat = sink.deliveries().iter().any(|delivery| delivery.view.receive_count > 1);
        let operation = if is_repeat { Operation::Redelivery } else { Operation::Receive };
        let outcome = self.load_deliveries(store, sink).and_then(|()| store.commit(operation));
        if outcome.is_err() {
            self.undo_deliveries(sink);
        }
        outcome
    }

    fn any_shard(&self, condition: impl Fn(&ShardState) -> bool) -> bool {
        self.shards.iter().any(|shard| condition(&shard.state.lock()))
    }

    fn has_available(&self) -> bool {
        self.any_shard(|state| state.available() > 0)
    }

    fn has_available_within(&self, limit: Option<&dyn GroupLimit>) -> bool {
        match limit {
            Some(limit) => self.any_shard(|state| state.peek_next_within(Some(limit)).is_some()),
            None => self.has_available(),
        }
    }

    /// Makes room if the disk was too full for another message to leave the backlog. There may be
    /// room for that now, even if there is none for a send.
    fn resume_dequeuing(&self, store: &dyn Persistence) -> Result<()> {
        let is_paused =
            || !self.any_shard(|state| state.peek_next().is_some()) && self.has_available();
        if !is_paused() {
            return Ok(());
        }
        store.make_room(0).or_else(|error| if is_paused() { Err(error) } else { Ok(()) })
    }

    /// Loads the runs that hold the first `count` messages of each shard's backlog.
    pub(super) fn load_runs(&self, store: &dyn Persistence, count: usize) -> Result<()> {
        for (index, shard) in self.shards.iter().enumerate() {
            let next_run = || shard.state.lock().run_to_load(count);
            while next_run().is_some() {
                let reader = store.reader();
                let Some(run) = next_run() else { break };
                let entries = reader.read_run(&run)?;
                self.with_shard(index, |state| state.install_run(&run, entries));
            }
        }
        Ok(())
    }

    /// Reads the bodies that were not in the cache, and some of those that come next.
    #[inline]
    fn load_deliveries(&self, store: &dyn Persistence, sink: &mut impl DeliverySink) -> Result<()> {
        if sink.deliveries().iter().any(is_incomplete) {
            self.read_deliveries(store.reader(), sink.deliveries_mut())?;
            // These were purged, or moved by another receive, before they could be read.
            sink.retain(|delivery| !is_incomplete(delivery));
        }
        Ok(())
    }

    #[cold]
    fn read_deliveries(&self, mut reader: Box<dyn Reader>, all: &mut [Delivery]) -> Result<()> {
        let state_of = |receipt: ReceiptHandle| &self.shards[receipt.seq_no.shard()].state;
        let located = all.iter_mut().filter(|delivery| is_incomplete(delivery)).filter_map(|it| {
            let receipt = it.receipt_handle();
            Some((state_of(receipt).lock().location(receipt)?, it))
        });
        let located: Vec<_> = located.collect();
        let Some((_, last)) = located.last() else { return Ok(()) };
        let mut wanted = read_ahead(&state_of(last.receipt_handle()).lock(), reader.read_ahead());
        wanted.extend(located.iter().map(|(location, _)| location));
        // If this fails, the read of the affected body reports the error.
        _ = reader.prefetch(wanted);
        for (location, delivery) in located {
            if let Err(error) = reader.read(location, &mut delivery.view.stored) {
                return Err(self.set_aside(&*reader, error, location, delivery));
            }
        }
        Ok(())
    }

    /// Removes a message from the queue if `error` shows that its body is damaged.
    fn set_aside(&self, reader: &dyn Reader, error: Error, at: Location, it: &Delivery) -> Error {
        let error = match reader.set_aside(error, at, &self.name, it) {
            Ok(damage) => damage,
            Err(error) => return error,
        };
        let receipt = it.receipt_handle();
        self.with_shard(receipt.seq_no.shard(), |state| state.discard(receipt));
        error
    }

    /// Undoes the deliveries of a receive that has failed.
    #[cold]
    fn undo_deliveries<S: DeliverySink>(&self, sink: &mut S) {
        for receipt in std::mem::take(sink).deliveries().iter().map(Delivery::receipt_handle) {
            // It fails only if the message is no longer in flight.
            _ = self.with_shard(receipt.seq_no.shard(), |state| state.release(receipt));
        }
        // The caller reports the first error, and the next write includes these changes.
        _ = self.commit();
    }

    /// [`peek`](Self::peek), for a durable queue. It leaves out the messages that cannot be read.
    pub(super) fn peek_stored(&self, store: &dyn Persistence, max: usize) -> Vec<Peeked> {
        // This removes the expired messages of a run that has expired in part.
        _ = self.load_runs(store, 1);
        let reader = store.reader();
        let mut found: Vec<(Time, Peeked, Option<Location>)> = Vec::new();
        let backlogs: Vec<_> = self.with_all_locks(|shards| {
            let shards = shards.inspect(|(state, inbox)| found.extend(state.peek(inbox, max)));
            shards.map(|(state, _)| state.backlog_prefix(max)).collect()
        });
        for (entries, runs) in backlogs {
            let in_runs = runs.iter().flat_map(|run| reader.read_run(run).unwrap_or_default());
            found.extend(entries.into_iter().chain(in_runs).map(|entry| {
                (entry.retention_start, entry.peek(self.queue_id), Some(entry.location))
            }));
        }
        let load = |(_, mut peeked, location): (_, Peeked, Option<_>)| {
            reader.read(location?, &mut peeked.view.stored).ok().map(|()| peeked)
        };
        super::manage::oldest(found, max).filter_map(load).collect()
    }
}

fn is_incomplete(delivery: &Delivery) -> bool {
    delivery.view.stored.body.is_empty()
}

/// The blobs that a shard's next receives will need, up to `bytes` in all.
fn read_ahead(state: &ShardState, mut bytes: u64) -> Vec<Location> {
    let fits = |location: &Location| {
        let left = bytes.checked_sub(location.footprint());
        left.map(|left| bytes = left).is_some()
    };
    state.upcoming(None).take_while(fits).collect()
}

#[cfg(feature = "tokio")]
mod asynchronous {
    use super::*;
    use crate::engine::{WaitFor, WaiterKind};
    #[cfg(feature = "durable")]
    use crate::error::StoreError;
    use crate::message::StoredMessage;
    use crate::util::runtime::unblock;
    use std::time::{Duration, Instant};

    /// What an attempt finds in a queue that has available messages.
    enum Found<T> {
        Received(T),
        /// The next message has to be read from disk first.
        Uncached,
    }

    impl Engine {
        /// Whether an async receive has to go through [`wait_to_receive`](Self::wait_to_receive)
        /// even for its first attempt. Injected faults apply to a first attempt that may block.
        #[inline(always)]
        pub(crate) fn loads_async(&self) -> bool {
            self.is_durable() && !self.injector.is_active()
        }

        /// Repeats `attempt`, which receives with the request that it is given, until it has a
        /// result or `wait` has elapsed. It is cancel-safe.
        pub(crate) async fn wait_to_receive<T>(
            &self,
            kind: WaiterKind,
            request: ReceiveRequest<'_>,
            wait: Duration,
            attempt: impl Fn(ReceiveRequest<'_>) -> Result<Option<T>>,
        ) -> Result<Option<T>> {
            if !self.loads_async() {
                let request = ReceiveRequest { cached_only: false, ..request };
                return self.wait_async_as(kind, WaitFor::Message, wait, || attempt(request)).await;
            }
            let try_once = |cached_only| match attempt(ReceiveRequest { cached_only, ..request })? {
                Some(received) => Ok(Some(Found::Received(received))),
                None if self.has_available_within(request.group_limit) => Ok(Some(Found::Uncached)),
                None => Ok(None),
            };
            let mut found =
                if self.must_load_first(request) { Some(Found::Uncached) } else { try_once(true)? };
            let mut start = None;
            loop {
                found = match found {
                    Some(Found::Received(received)) => return Ok(Some(received)),
                    Some(Found::Uncached) => {
                        let Some((_reader, filled)) = self.fill_cache_async(request).await else {
                            return Ok(None);
                        };
                        match (try_once(true)?, filled) {
                            (Some(Found::Uncached), Err(error)) => match error {
                                #[cfg(feature = "durable")]
                                Error::Store(StoreError::Damaged { .. }) => try_once(false)?,
                                error => return Err(error),
                            },
                            // If it is uncached again, another call has changed what comes next.
                            (found, _) => found,
                        }
                    }
                    None => {
                        let now = (Instant::now(), self.clock.time());
                        let (real_start, start) = *start.get_or_insert(now);
                        let left =
                            wait.saturating_sub((now.0 - real_start).max(now.1.since(start)));
                        let attempt = || try_once(true);
                        match self.wait_async_as(kind, WaitFor::Message, left, attempt).await? {
                            None => return Ok(None),
                            found => found,
                        }
                    }
                };
            }
        }

        /// Returns whether an attempt would stop short of a full batch at a message that is not
        /// cached, or would repeat the delivery of one.
        fn must_load_first(&self, request: ReceiveRequest) -> bool {
            let ReceiveRequest { max, group_limit, attempt_id, .. } = request;
            let is_partly_cold = |state: &ShardState| {
                state.run_to_load(max).is_some()
                    || state.upcoming(group_limit).take(max).any(|it| !state.is_cached(it))
            };
            max > 1 && self.any_shard(is_partly_cold)
                || !self.bodies_to_repeat(attempt_id).is_empty()
        }

        /// The bodies that an earlier receive with this attempt id delivered.
        fn bodies_to_repeat(&self, attempt_id: Option<&str>) -> Vec<Location> {
            let receipts = attempt_id.and_then(|id| self.shards[0].state.lock().attempt(id));
            let locate =
                |it: ReceiptHandle| self.shards[it.seq_no.shard()].state.lock().location(it);
            receipts.into_iter().flatten().filter_map(locate).collect()
        }

        /// Runs [`fill_cache`](Self::fill_cache) on a blocking thread. What it has read stays
        /// cached until the reader is dropped.
        async fn fill_cache_async(
            &self,
            request: ReceiveRequest<'_>,
        ) -> Option<(Box<dyn Reader>, Result<()>)> {
            let engine = self.weak_self.upgrade()?;
            let (max, limit) = (request.max, request.group_limit.map(GroupLimit::share));
            let attempt_id = request.attempt_id.map(str::to_owned);
            unblock(move || {
                let store = engine.store()?;
                let mut reader = store.reader();
                // The receive reads these again if this fails, and reports the error.
                _ = reader.prefetch(engine.bodies_to_repeat(attempt_id.as_deref()));
                let filled = engine.fill_cache(store, &mut *reader, max, limit.as_deref());
                Some((reader, filled))
            })
            .await
        }

        /// Caches what the next receive needs. It fails only if the next message of some shard
        /// cannot be read or cannot leave the backlog, and never because of a concurrent call.
        fn fill_cache(
            &self,
            store: &dyn Persistence,
            reader: &mut dyn Reader,
            max: usize,
            limit: Option<&dyn GroupLimit>,
        ) -> Result<()> {
            let mut outcome = self.load_runs(store, max).and(self.resume_dequeuing(store));
            for shard in self.shards.iter() {
                let state = shard.state.lock();
                let mut wanted: Vec<_> = state.upcoming(limit).take(max).collect();
                let Some(&next) = wanted.first() else { continue };
                wanted.extend(read_ahead(&state, reader.read_ahead()));
                drop(state);
                // A later message that cannot be read must not fail this receive.
                let mut read = reader.prefetch(wanted).or_else(|_| reader.prefetch(vec![next]));
                if read.is_ok() && !shard.state.lock().is_cached(next) {
                    // It has been evicted already, or its file ends early. Only a read can tell.
                    read = reader.read(next, &mut StoredMessage::default());
                }
                outcome = outcome.and(read);
            }
            outcome
        }
    }
}
