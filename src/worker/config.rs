//! Validating a worker's settings, and assembling the worker from them.

use super::backend::{BackendSetup, Source};
use super::consumer::Consumer;
use super::group_locks::GroupLocks;
use super::handler::{Batching, Handler};
use super::policy::Policy;
use super::pool::{Context, Pool, Stage};
use super::report::{Report, Reporter};
use super::supervisor::{Scaler, Supervisor};
use super::until_idle;
use crate::clock::Time;
use crate::config::limits::out_of_range;
use crate::error::{Quantity, Result};
use crate::payload::Payloads;
use crate::queue::AnyQueue;
use crate::util::runtime::Executor;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// The maximum number of slots in a worker, and of messages in a batch.
const MAX_SIZE: usize = 10_000;

/// How many tries `run_until_idle` gives a message beyond the queue's own limit.
const MAX_EXTRA_TRIES: u32 = 100;

#[derive(Clone, Debug)]
pub(crate) struct WorkerConfig {
    pub(crate) source: Source,
    pub(crate) policy: Policy,
    pub(crate) batching: Batching,
    pub(super) scaler: Scaler,
    pub(super) payloads: Option<Payloads>,
    pub(super) visibility_timeout: Option<Duration>,
}

impl WorkerConfig {
    pub(super) fn new(source: Source) -> Self {
        let payloads = source.0.payloads().cloned();
        Self {
            source,
            policy: Default::default(),
            batching: Default::default(),
            scaler: Default::default(),
            payloads,
            visibility_timeout: None,
        }
    }

    /// Starts the slots and the supervisor. Each slot gets a clone of `handler`.
    pub(super) fn start<H>(self, executor: Executor, handler: H) -> Result<Arc<Pool>>
    where
        H: Handler<Call: Send> + Clone + Send + Sync + 'static,
    {
        let pool = self.build_pool(executor.clone())?;
        let (batching, slot_executor) = (self.batching, executor.clone());
        let start = move |member| {
            let consumer = Consumer::new(member, batching);
            slot_executor.spawn("inqueue-worker", consumer.run(handler.clone()))
        };
        let supervisor = Supervisor::new(pool.clone(), self.scaler, Box::new(start))?;
        #[cfg(feature = "tokio")]
        if matches!(executor, Executor::Tokio(_)) {
            super::watchdog::spawn(&pool)?;
        }
        executor.spawn("inqueue-supervisor", supervisor.run())?;
        Ok(pool)
    }

    pub(crate) async fn run_until_idle(mut self, handler: impl Handler) -> Result<Report> {
        self.policy.max_extra_tries = Some(MAX_EXTRA_TRIES);
        self.batching.window = Duration::ZERO;
        until_idle::run(
            self.build_pool(Executor::Threads)?,
            self.source.0.name(),
            self.batching,
            handler,
        )
        .await
    }

    fn build_pool(&self, executor: Executor) -> Result<Arc<Pool>> {
        self.check()?;
        let reporter = Arc::new(Reporter::new(self.source.0.name()));
        let visibility_timeout = self.visibility_timeout;
        let setup = BackendSetup {
            executor: executor.clone(),
            visibility_timeout,
            reporter: reporter.clone(),
        };
        let backend = self.source.0.open(setup)?;
        let next_sample = if self.scaler.is_fixed() { Time::NEVER } else { Time::ZERO };
        let can_overlap = self.scaler.max > 1 || self.policy.time_limit.is_some();
        Ok(Pool::new(Context {
            clock: backend.clock().clone(),
            group_locks: (backend.is_fifo() && can_overlap).then(GroupLocks::new),
            isolation: backend.local().and_then(AnyQueue::isolation),
            is_remote: backend.local().is_none(),
            backend,
            executor,
            policy: self.policy.clone(),
            payloads: self.payloads.clone(),
            reporter,
            heartbeat_interval: OnceLock::new(),
            stage: (Stage::Working as u8).into(),
            next_check: Time::NEVER.0.into(),
            next_sample: next_sample.0.into(),
        }))
    }

    fn check(&self) -> Result<()> {
        let within = |quantity, value: usize, min: usize| match (min..=MAX_SIZE).contains(&value) {
            true => Ok(()),
            false => Err(out_of_range(quantity, value, format_args!("from {min} to {MAX_SIZE}"))),
        };
        let positive = |quantity, span: Option<Duration>| match span {
            Some(span @ Duration::ZERO) => Err(out_of_range(quantity, span, "more than zero")),
            _ => Ok(()),
        };
        within(Quantity::Concurrency, self.scaler.min, 1)?;
        within(Quantity::Concurrency, self.scaler.max, self.scaler.min)?;
        within(Quantity::BatchLength, self.batching.size, 1)?;
        if self.scaler.backlog_per_slot == 0 {
            return Err(out_of_range(Quantity::BacklogPerWorker, 0, "at least 1"));
        }
        positive(Quantity::TimeLimit, self.policy.time_limit)?;
        positive(Quantity::VisibilityTimeout, self.visibility_timeout)
    }
}
