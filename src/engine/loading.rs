//! Reading a durable queue's messages from disk, with no shard locked.
//!
//! A receive completes its deliveries from the store's cache where it can. A blocking receive then
//! reads the other bodies. An async receive must not block, and must not hold a delivery across an
//! `await`, so it delivers only what is cached, and fills the cache on a blocking thread.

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
        let can_read = !request.cached_only && request.max > 0;
        if can_read && request.max > 1 {
            self.load_runs(store, request.max)?;
        }
        self.receive_from_shards(request, sink)?;
        while can_read
            && sink.deliveries().is_empty()
            && self.has_available_within(request.group_limit)
        {
            self.load_runs(store, request.max)?;
            let is_paused =
                || !self.any_shard(|state| state.peek_next().is_some()) && self.has_available();
            if is_paused() {
                // The disk was too full for another message to leave the backlog. There may be
                // room for that now, even if there is none for a send.
                store
                    .make_room(0)
                    .or_else(|error| if is_paused() { Err(error) } else { Ok(()) })?;
            }
            self.receive_from_shards(request, sink)?;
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
        reader.prefetch(wanted);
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
    use crate::util::runtime::unblock;
    use std::time::{Duration, Instant};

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
            let (max, limit) = (request.max, request.group_limit);
            // `Some(None)` means that there are messages, but none is cached.
            let try_once = |cached_only| match attempt(ReceiveRequest { cached_only, ..request })? {
                None => Ok(self.has_available_within(limit).then_some(None)),
                found => Ok(Some(found)),
            };
            let (mut start, mut cached, mut cached_only) = (None, None, true);
            let mut is_first = true;
            loop {
                // Otherwise a batch would stop short at the first message that is not cached.
                let loads_first = std::mem::take(&mut is_first) && self.is_partly_cold(max, limit);
                let mut outcome = if loads_first { Some(None) } else { try_once(cached_only)? };
                drop(cached.take());
                if outcome.is_none() {
                    let now = (Instant::now(), self.clock.time());
                    let (real_start, start) = *start.get_or_insert(now);
                    let left = wait.saturating_sub((now.0 - real_start).max(now.1.since(start)));
                    let attempt = || try_once(true);
                    outcome = self.wait_async_as(kind, WaitFor::Message, left, attempt).await?;
                }
                match (outcome, self.weak_self.upgrade()) {
                    (Some(None), Some(engine)) => {
                        let limit = limit.map(GroupLimit::share);
                        cached = unblock(move || engine.fill_cache(max, limit.as_deref())).await;
                        // If caching failed, the next attempt reads from disk and reports the
                        // error.
                        cached_only = cached.is_some();
                    }
                    (outcome, _) => return Ok(outcome.flatten()),
                }
            }
        }

        /// Returns whether a batch of `max` would need a message that is not in memory.
        fn is_partly_cold(&self, max: usize, limit: Option<&dyn GroupLimit>) -> bool {
            max > 1
                && self.any_shard(|state| {
                    state.run_to_load(max).is_some()
                        || state.upcoming(limit).take(max).any(|it| !state.is_cached(it))
                })
        }

        /// Caches what the next receive needs, until the result is dropped. Returns `None` if that
        /// could not be done.
        fn fill_cache(
            &self,
            max: usize,
            limit: Option<&dyn GroupLimit>,
        ) -> Option<Box<dyn Reader>> {
            let store = self.store()?;
            self.load_runs(store, max).ok()?;
            let mut reader = store.reader();
            let mut can_receive = false;
            for shard in self.shards.iter() {
                let state = shard.state.lock();
                let mut wanted: Vec<_> = state.upcoming(limit).take(max).collect();
                let first = wanted.first().copied();
                // Another consumer may have taken the loaded messages meanwhile.
                can_receive |= state.peek_next().is_some() && first.is_none();
                wanted.extend(read_ahead(&state, reader.read_ahead()));
                drop(state);
                reader.prefetch(wanted);
                can_receive |= first.is_some_and(|first| shard.state.lock().is_cached(first));
            }
            (can_receive || !self.has_available()).then_some(reader)
        }
    }
}
