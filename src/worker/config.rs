//! Validating a worker's settings, and assembling the worker from them.

use super::backend::{BackendSetup, OpenBackend, Source};
use super::consumer::Consumer;
use super::group_concurrency::GroupConcurrency;
use super::group_locks::GroupLocks;
use super::handler::{Batching, Handler};
use super::policy::Policy;
use super::pool::{Context, Pool, Stage};
use super::report::{Report, Reporter};
use super::supervisor::{Scaler, Supervisor};
use super::until_idle;
use super::worker_queue::WorkerQueue;
use crate::clock::Time;
use crate::config::invalid_config;
use crate::config::limits::out_of_range;
use crate::error::{Quantity, Result};
use crate::payload::Payloads;
use crate::queue::AnyQueue;
use crate::util::runtime::Executor;
use std::collections::HashSet;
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
    /// Overrides the payload stores of the queues.
    pub(super) payloads: Option<Payloads>,
    pub(super) group_concurrency: Option<usize>,
    pub(super) visibility_timeout: Option<Duration>,
    #[cfg(feature = "tracing")]
    pub(super) span_hook: Option<super::trace::SpanHook>,
}

impl WorkerConfig {
    pub(super) fn new(source: Source) -> Self {
        Self {
            source,
            policy: Default::default(),
            batching: Default::default(),
            scaler: Default::default(),
            payloads: None,
            group_concurrency: None,
            visibility_timeout: None,
            #[cfg(feature = "tracing")]
            span_hook: None,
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

    pub(crate) async fn run_until_idle(self, handler: impl Handler) -> Result<Report> {
        self.run_inline(None, handler).await
    }

    /// Runs jobs on the caller's thread until none is left or, with a `span`, until that has passed.
    pub(super) async fn run_inline(
        mut self,
        span: Option<Duration>,
        handler: impl Handler,
    ) -> Result<Report> {
        self.policy.max_extra_tries = Some(MAX_EXTRA_TRIES);
        self.batching.window = Duration::ZERO;
        let pool = self.build_pool(Executor::Threads)?;
        until_idle::run(pool, self.source.name(), self.batching, span, handler).await
    }

    fn build_pool(&self, executor: Executor) -> Result<Arc<Pool>> {
        self.check()?;
        let queues = self.open_queues(&executor)?;
        let first = self.check_queues(&queues)?;
        let next_sample = if self.scaler.is_fixed() { Time::NEVER } else { Time::ZERO };
        Ok(Pool::new(Context {
            clock: first.backend.clock().clone(),
            is_remote: first.backend.local().is_none(),
            reporter: first.reporter.clone(),
            queues,
            executor,
            policy: self.policy.clone(),
            group_concurrency: self.group_concurrency.map(GroupConcurrency::new),
            #[cfg(feature = "tracing")]
            span_hook: self.span_hook.clone(),
            stage: (Stage::Working as u8).into(),
            next_check: Time::NEVER.0.into(),
            next_sample: next_sample.0.into(),
        }))
    }

    fn open_queues(&self, executor: &Executor) -> Result<Box<[WorkerQueue]>> {
        let (report, notify) = (Arc::default(), Arc::default());
        let can_overlap = self.scaler.max > 1 || self.policy.time_limit.is_some();
        let open = |queue: &Arc<dyn OpenBackend>| {
            let reporter =
                Arc::new(Reporter::new(queue.name(), Arc::clone(&report), Arc::clone(&notify)));
            let backend = queue.open(BackendSetup {
                executor: executor.clone(),
                visibility_timeout: self.visibility_timeout,
                reporter: reporter.clone(),
            })?;
            Ok(WorkerQueue {
                group_locks: (backend.is_fifo() && can_overlap).then(GroupLocks::new),
                isolation: backend.local().and_then(AnyQueue::isolation),
                payloads: self.payloads.as_ref().or(queue.payloads()).cloned(),
                heartbeat_interval: OnceLock::new(),
                backend,
                reporter,
            })
        };
        self.source.0.iter().map(open).collect()
    }

    /// Checks that one worker can serve `queues` together, and returns the first.
    fn check_queues<'q>(&self, queues: &'q [WorkerQueue]) -> Result<&'q WorkerQueue> {
        let empty =
            || invalid_config("", "the worker's list of queues is empty; name at least one");
        let first = queues.first().ok_or_else(empty)?;
        let mut seen = HashSet::new();
        for (WorkerQueue { backend, .. }, source) in queues.iter().zip(&self.source.0) {
            let problem = match backend.local() {
                None if queues.len() > 1 => {
                    "a worker with several queues needs them all to be local; give a remote queue \
                     a worker of its own"
                }
                None if self.group_concurrency.is_some() => {
                    "`group_concurrency` needs a local queue, because SQS cannot skip a group in a \
                     receive; use a FIFO queue, which runs one job of a group at a time"
                }
                Some(queue) if !seen.insert(Arc::as_ptr(&queue.engine)) => {
                    "the queue is in the worker's list twice; name it once"
                }
                Some(queue) if queue.clock() != first.backend.clock() => {
                    "a worker's queues must share a clock; give them clones of one, or declare \
                     them on one broker"
                }
                _ => continue,
            };
            return Err(invalid_config(source.name(), problem));
        }
        Ok(first)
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
        within(Quantity::Concurrency, self.group_concurrency.unwrap_or(1), 1)?;
        within(Quantity::BatchLength, self.batching.size, 1)?;
        if self.scaler.backlog_per_slot == 0 {
            return Err(out_of_range(Quantity::BacklogPerWorker, 0, "at least 1"));
        }
        positive(Quantity::TimeLimit, self.policy.time_limit)?;
        positive(Quantity::VisibilityTimeout, self.visibility_timeout)
    }
}
