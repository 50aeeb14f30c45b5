//! Calls on a whole queue: looking at it, changing its settings and ending it.

use super::wait::Need;
use super::{Engine, Phase};
use crate::config::{Config, invalid_config};
use crate::error::Result;
use crate::message::Peeked;
use crate::shard::Stats;
use crate::util::sync::Ordering;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

/// Held from checking that a link closes no cycle until it is in place.
static LINKING: parking_lot::Mutex<()> = parking_lot::Mutex::new(());

/// Whose rules a change of settings must meet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rules {
    /// No message may be made to expire before its delay ends.
    Native,
    /// SQS allows that.
    #[cfg(feature = "sqs")]
    Sqs,
}

impl Engine {
    pub(crate) fn stats(&self) -> Stats {
        let mut stats = Stats::default();
        self.with_everything(|shards| {
            shards.for_each(|(store, inbox)| store.tally(inbox, &mut stats))
        });
        stats.empty_receives = self.counters.empty_receives.load(Ordering::Relaxed);
        stats
    }

    pub(crate) fn peek(&self, max: usize) -> Vec<Peeked> {
        let mut found: Vec<_> = self.with_everything(|shards| {
            shards.flat_map(|(store, inbox)| store.peek(inbox, max)).collect()
        });
        found.sort_by_key(|(kept_since, peeked)| (*kept_since, peeked.view.entry.number));
        found.into_iter().take(max).map(|(_, peeked)| peeked).collect()
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.with_everything(|shards| {
            shards.map(|(store, inbox)| store.len() + inbox.len()).sum::<usize>() == 0
        })
    }

    pub(crate) fn wait_drained(&self, wait: Duration) -> bool {
        let attempt = self.drain_attempt();
        self.is_drained() || matches!(self.block_on(Need::Drain, wait, attempt), Ok(Some(true)))
    }

    /// A shutdown ends the waits that began before it. Later ones wait for settling.
    pub(crate) fn drain_attempt(&self) -> impl FnMut() -> Result<Option<bool>> {
        let interruptible = !self.has_reached(Phase::ShutDown);
        move || {
            let drained = self.is_drained();
            Ok((drained || (interruptible && self.has_reached(Phase::ShutDown))).then_some(drained))
        }
    }

    pub(crate) fn purge(&self) {
        let _messages: Vec<_> = self
            .with_everything(|shards| shards.map(|(store, inbox)| store.purge(inbox)).collect());
    }

    pub(crate) fn end(&self, phase: Phase) {
        self.with_everything(|_| self.reach(phase));
        self.wake_all();
        if phase == Phase::Deleted {
            self.purge();
            self.subscribers.end();
        }
    }

    /// Applies `edit` to the settings and, if given, makes `target` the dead-letter queue.
    pub(crate) fn configure(
        &self,
        edit: impl FnOnce(&mut Config),
        target: Option<&Arc<Engine>>,
    ) -> Result<()> {
        let edit = |config: &mut Config| {
            edit(config);
            || ()
        };
        self.configure_checking(edit, target, Rules::Native)
    }

    /// If the change is accepted, what `edit` returns is run under the queue's locks, just before
    /// the change is recorded.
    pub(crate) fn configure_checking<A: FnOnce()>(
        &self,
        edit: impl FnOnce(&mut Config) -> A,
        target: Option<&Arc<Engine>>,
        rules: Rules,
    ) -> Result<()> {
        let alone = self.configuring.lock();
        let _outermost = alone.try_borrow_mut().map_err(|_| {
            invalid_config(
                &self.name,
                "`configure` was called inside its own closure; make one call",
            )
        })?;
        self.require_before(Phase::Deleted)?;
        let old = self.config();
        let mut config = old.clone();
        let alongside = edit(&mut config);
        match rules {
            Rules::Native => config.check_change(&old, &self.name, self.home.kind())?,
            #[cfg(feature = "sqs")]
            Rules::Sqs => config.check_as_sqs(&self.name, self.home.kind())?,
        }
        if config.shards != self.shards.len() {
            let problem = format!(
                "its {} shards cannot become {}; build a new queue",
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
        self.with_everything(|shards| -> Result<()> {
            let shards: Vec<_> = shards.collect();
            if rules == Rules::Native {
                shards.iter().try_for_each(|(store, _)| store.check_retention(config.retention))?;
            }
            let (mut held, mut first) = (0, None);
            for (store, inbox) in shards {
                store.reconfigure(inbox, &config);
                held += store.len() + inbox.len();
                // The fresh count already leaves these out.
                store.changes().freed = 0;
                first.get_or_insert(store);
            }
            self.counters.held.reset(held);
            self.copy_settings(&config);
            // The old link is dropped after the locks are released.
            mem::swap(&mut *self.dead_letter.lock(), &mut link);
            drop(linking);
            alongside();
            first.into_iter().for_each(|store| self.redefine(store));
            Ok(())
        })?;
        self.wake_all();
        self.commit()
    }
}
