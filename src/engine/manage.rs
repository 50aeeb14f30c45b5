//! Operations on a whole queue: inspecting, purging, reconfiguring and closing it.

use super::wait::WaitFor;
use super::{Engine, Phase};
use crate::clock::Time;
use crate::config::{Config, invalid_config};
use crate::error::Result;
use crate::message::Peeked;
use crate::shard::{Stats, Usage};
use crate::util::cleanup;
use crate::util::sync::Ordering;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

/// Held from the cycle check of a new dead-letter link until the link is installed.
static LINKING: parking_lot::Mutex<()> = parking_lot::Mutex::new(());

impl Engine {
    /// Makes a new or restored queue deprioritize a tenant only at SQS's threshold.
    pub(crate) fn use_sqs_fairness(&self) {
        self.shards.iter().for_each(|shard| shard.state.lock().takes_turns = false);
    }

    pub(crate) fn stats(&self) -> Stats {
        let mut stats = Stats::default();
        self.with_all_locks(|shards| {
            shards.for_each(|(state, inbox)| state.add_stats(inbox, &mut stats))
        });
        stats.empty_receives = self.counters.empty_receives.load(Ordering::Relaxed);
        stats
    }

    pub(crate) fn peek(&self, max: usize) -> Vec<Peeked> {
        if let Some(store) = self.store() {
            return self.peek_stored(store, max);
        }
        let found = self.with_all_locks(|shards| {
            shards.flat_map(|(state, inbox)| state.peek(inbox, max)).collect()
        });
        oldest(found, max).map(|(_, peeked, _)| peeked).collect()
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.with_all_locks(|shards| {
            shards.map(|(state, inbox)| state.len() + inbox.len()).sum::<usize>() == 0
        })
    }

    pub(crate) fn wait_drained(&self, wait: Duration) -> bool {
        let attempt = self.drain_attempt();
        self.is_drained() || matches!(self.block_on(WaitFor::Drain, wait, attempt), Ok(Some(true)))
    }

    /// Returns the attempt function for a drain wait. A shutdown ends the waits that started before
    /// it. A wait that starts later continues until the remaining messages are settled.
    pub(crate) fn drain_attempt(&self) -> impl FnMut() -> Result<Option<bool>> {
        let interruptible = !self.has_reached(Phase::ShutDown);
        move || {
            let drained = self.is_drained();
            Ok((drained || (interruptible && self.has_reached(Phase::ShutDown))).then_some(drained))
        }
    }

    pub(crate) fn purge(&self) {
        let messages: Vec<_> =
            self.with_all_locks(|shards| shards.map(|(state, inbox)| state.purge(inbox)).collect());
        cleanup::inline(|| drop(messages));
    }

    pub(crate) fn end(&self, phase: Phase) {
        self.with_all_locks(|_| self.set_phase(phase));
        self.wake_all();
        if phase == Phase::Deleted {
            self.purge();
            self.subscribers.end();
        }
    }

    /// Applies `edit` to the configuration and, if `target` is given, makes it the dead-letter
    /// queue.
    pub(crate) fn configure(
        &self,
        edit: impl FnOnce(&mut Config),
        target: Option<&Arc<Engine>>,
    ) -> Result<()> {
        let edit = |config: &mut Config| {
            edit(config);
            || ()
        };
        self.configure_with(edit, target, true)
    }

    /// Like [`configure`](Self::configure), but `edit` returns a callback. If the change is
    /// accepted, the callback runs under the queue's locks, just before the change is recorded.
    ///
    /// If `check_delays` is set, a change is rejected if it would make a message expire before its
    /// delay ends.
    pub(crate) fn configure_with<A: FnOnce()>(
        &self,
        edit: impl FnOnce(&mut Config) -> A,
        target: Option<&Arc<Engine>>,
        check_delays: bool,
    ) -> Result<()> {
        let guard = self.configuring.lock();
        let _outermost = guard.try_borrow_mut().map_err(|_| {
            invalid_config(
                &self.name,
                "`configure` was called inside its own closure; make all changes in one call",
            )
        })?;
        self.require_writable(Phase::Deleted)?;
        let old = self.config();
        let mut config = old.clone();
        let on_accepted = edit(&mut config);
        if check_delays {
            config.check_change(&old, &self.name, self.queue_id.kind())?;
        } else {
            config.check_as_sqs(&self.name, self.queue_id.kind())?;
        }
        if config.shards != self.shards.len() {
            let problem = format!(
                "the number of shards cannot be changed from {} to {}; build a new queue",
                self.shards.len(),
                config.shards
            );
            return Err(invalid_config(&self.name, problem));
        }
        let linking = target.map(|_| LINKING.lock());
        let mut link = match (config.max_receives, target) {
            (None, _) => None,
            (Some(_), Some(target)) => Some(self.link_to(target)?),
            (Some(_), None) => Some(self.dead_letter.lock().clone().ok_or_else(|| {
                let problem =
                    "`max_receives` needs a dead-letter queue; use `set_dead_letter_queue`";
                invalid_config(&self.name, problem)
            })?),
        };
        self.with_all_locks(|shards| -> Result<()> {
            let shards: Vec<_> = shards.collect();
            if check_delays {
                shards.iter().try_for_each(|(state, _)| state.check_retention(config.retention))?;
            }
            let (mut held, mut first) = (Usage::default(), None);
            for (state, inbox) in shards {
                state.reconfigure(inbox, &config);
                held = held + state.usage(inbox);
                // `held` already excludes the messages that were just removed.
                (state.changes().freed, state.changes().freed_bytes) = (0, 0);
                first.get_or_insert(state);
            }
            self.counters.capacity.reset(held);
            self.copy_settings(&config);
            // The old link is dropped after the locks are released.
            mem::swap(&mut *self.dead_letter.lock(), &mut link);
            drop(linking);
            on_accepted();
            if let Some(state) = first {
                self.record_config(state);
            }
            Ok(())
        })?;
        self.wake_all();
        self.commit()
    }
}

/// Returns the `max` messages whose retention started first, in that order.
pub(super) fn oldest<T>(
    mut found: Vec<(Time, Peeked, T)>,
    max: usize,
) -> impl Iterator<Item = (Time, Peeked, T)> {
    found.sort_by_key(|(retention_start, peeked, _)| (*retention_start, peeked.view.stored.seq_no));
    found.into_iter().take(max)
}
