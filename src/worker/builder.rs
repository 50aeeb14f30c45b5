//! A worker's settings, and the ways to start it on single jobs or on batches.

use super::backend::Source;
use super::config::WorkerConfig;
use super::handle::Worker;
use super::job::{Failure, Job};
use super::policy::Backoff;
use super::report::Report;
use crate::error::Result;
use crate::payload::Payloads;
use crate::util::runtime::{Executor, block_on};
use std::future::ready;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

/// A builder that configures and starts a [`Worker`].
///
/// A setting outside its range makes starting the worker fail with
/// [`Error::OutOfRange`](crate::Error::OutOfRange).
#[derive(Clone, Debug)]
#[must_use = "a builder runs nothing until it is given a handler"]
pub struct WorkerBuilder(pub(crate) WorkerConfig);

impl Worker {
    /// Returns a builder for a worker that consumes a queue of any kind, or [several local
    /// queues](Source) in order of priority.
    pub fn builder(queue: impl Into<Source>) -> WorkerBuilder {
        WorkerBuilder(WorkerConfig::new(queue.into()))
    }
}

impl WorkerBuilder {
    /// How many jobs run at once: 1 by default, and at most 10,000.
    pub fn concurrency(self, jobs: usize) -> Self {
        self.autoscale(jobs..=jobs, 1)
    }

    /// How many jobs of one [group](crate::Message::group) this worker runs at once, across all its
    /// queues: from 1 to 10,000. There is no limit by default.
    ///
    /// The other messages of a group at its limit stay in the queue, and those of other groups are
    /// received ahead of them. Each job of a batch counts, and a job that is waiting for a retry
    /// does not. The limit does not apply to messages without a group, nor to a FIFO queue, which
    /// already gives a group to one call at a time.
    ///
    /// On a remote queue, starting the worker fails with
    /// [`Error::InvalidConfig`](crate::Error::InvalidConfig).
    pub fn group_concurrency(mut self, jobs: usize) -> Self {
        self.0.group_concurrency = Some(jobs);
        self
    }

    /// Scales the concurrency with the load instead of fixing it. Within `range`, the worker runs
    /// one job for every `backlog_per_worker` messages that are waiting or running.
    ///
    /// It grows at once, and shrinks after [`scale_down_after`](Self::scale_down_after).
    pub fn autoscale(mut self, range: RangeInclusive<usize>, backlog_per_worker: usize) -> Self {
        let scaler = &mut self.0.scaler;
        (scaler.min, scaler.max) = range.into_inner();
        scaler.backlog_per_slot = backlog_per_worker;
        self
    }

    /// How long the load must stay low before an autoscaling worker shrinks: 30 seconds by
    /// default.
    pub fn scale_down_after(mut self, delay: Duration) -> Self {
        self.0.scaler.cooldown = delay;
        self
    }

    /// How long a failed message waits for its next try.
    pub fn backoff(mut self, backoff: impl Into<Backoff>) -> Self {
        self.0.policy.backoff = Some(backoff.into());
        self
    }

    /// How long each receive and each heartbeat hides a message. The default is the queue's
    /// timeout when the worker starts or, if that is zero, 30 seconds.
    pub fn visibility_timeout(mut self, timeout: Duration) -> Self {
        self.0.visibility_timeout = Some(timeout);
        self
    }

    /// Whether a running job's message is kept hidden: yes by default. Without a heartbeat, a
    /// job that outlasts the visibility timeout loses its message.
    pub fn heartbeat(mut self, heartbeat: bool) -> Self {
        self.0.policy.heartbeat = heartbeat;
        self
    }

    /// How long one call of the handler may take. There is no limit by default.
    ///
    /// At the limit, an async handler is dropped and its job fails. A blocking handler is notified
    /// through [`Job::check`], and a new thread replaces it, for up to 256 such threads at once. On
    /// a standard queue, the heartbeat of a job that is not in a batch also stops, so that the
    /// message is redelivered even if the handler never returns. This worker does not run the
    /// message again while the earlier call is still running: each such delivery counts as a failed
    /// try.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.0.policy.time_limit = Some(limit);
        self
    }

    /// Sets the store from which to read payloads written by other processes, for example when
    /// consuming a remote queue.
    ///
    /// A worker on a [`PayloadQueue`](crate::PayloadQueue) already has its store, and any worker
    /// can read the payloads that a `PayloadQueue` wrote. A job whose payload cannot be read fails
    /// without the handler being called.
    pub fn payloads(mut self, payloads: &Payloads) -> Self {
        self.0.payloads = Some(payloads.clone());
        self
    }

    /// Calls `hook` with the `job` span of each call of the handler, before the span is entered.
    /// It also gets the call's jobs: one, unless the worker takes batches.
    ///
    /// Use it to continue the sender's trace. With `tracing-opentelemetry`, extract a context from
    /// the job's `traceparent` and `tracestate` attributes, and pass that to `span.set_parent`. The
    /// hook is not called if the span is disabled, and the job runs even if the hook panics.
    #[cfg(feature = "tracing")]
    pub fn on_span(
        mut self,
        hook: impl Fn(&tracing::Span, &[Job]) + Send + Sync + 'static,
    ) -> Self {
        self.0.span_hook = Some(super::trace::SpanHook(Arc::new(hook)));
        self
    }

    /// Starts the worker on threads of its own.
    ///
    /// # Errors
    ///
    /// [`Error::Spawn`](crate::Error::Spawn) if the system has no more threads to give.
    pub fn spawn(
        self,
        handler: impl Fn(&Job) -> Result<(), Failure> + Send + Sync + 'static,
    ) -> Result<Worker> {
        let handler = Arc::new(handler);
        Worker::start(self.0, Executor::Threads, move |jobs: &mut [Job]| ready(handler(&jobs[0])))
    }

    /// Starts the worker as tasks of the current tokio runtime, whose timer must be enabled.
    /// It also starts one thread, which sends the heartbeats whenever the runtime is blocked.
    ///
    /// ```
    /// use inqueue::{Job, Queue, Worker};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> inqueue::Result<()> {
    /// let jobs = Queue::new("jobs")?;
    /// let worker = Worker::builder(&jobs).concurrency(100).spawn_async(|job: Job| async move {
    ///     println!("{}", job.text()?);
    ///     Ok(())
    /// })?;
    ///
    /// jobs.send("fetch example.com")?;
    /// jobs.close();
    /// assert_eq!(worker.join_async().await?.succeeded, 1);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::NoRuntime`](crate::Error::NoRuntime) outside a runtime, and
    /// [`Error::Spawn`](crate::Error::Spawn) if the system has no more threads to give.
    #[cfg(feature = "tokio")]
    pub fn spawn_async<F>(
        self,
        handler: impl Fn(Job) -> F + Send + Sync + 'static,
    ) -> Result<Worker>
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let handler = Arc::new(handler);
        Worker::start(self.0, Executor::tokio()?, move |jobs: &mut [Job]| handler(jobs[0].detach()))
    }

    /// For tests: runs every job on this thread, one at a time, and moves the queue's
    /// [`ManualClock`](crate::ManualClock) through each delay and backoff.
    ///
    /// It returns when nothing is left that could succeed. Where no dead-letter queue takes it,
    /// a message that has failed permanently, or 100 times beyond any `max_receives`, is left in the
    /// queue and counted in [`Report::kept`]. It also stops waiting for a message that has been
    /// postponed 10,000 times. No heartbeat runs.
    ///
    /// ```
    /// use inqueue::{Job, ManualClock, Queue, Worker};
    ///
    /// let jobs = Queue::builder("jobs").clock(ManualClock::new()).build()?;
    /// jobs.send("resize cat.png")?;
    ///
    /// let report = Worker::builder(&jobs).run_until_idle(|job: &Job| match job.receive_count() {
    ///     ..10 => Err("the disk is full".into()),
    ///     _ => Ok(()),
    /// })?;
    /// assert_eq!((report.retried, report.succeeded), (9, 1));
    /// # inqueue::Result::<()>::Ok(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::InvalidConfig`](crate::Error::InvalidConfig) if the queue is on another clock.
    pub fn run_until_idle(
        self,
        mut handler: impl FnMut(&Job) -> Result<(), Failure>,
    ) -> Result<Report> {
        block_on(self.0.run_until_idle(|jobs: &mut [Job]| ready(handler(&jobs[0]))))
    }

    /// [`run_until_idle`](Self::run_until_idle), for an async handler.
    #[cfg(feature = "tokio")]
    pub async fn run_until_idle_async<F>(self, mut handler: impl FnMut(Job) -> F) -> Result<Report>
    where
        F: Future<Output = Result<(), Failure>>,
    {
        self.0.run_until_idle(|jobs: &mut [Job]| handler(jobs[0].detach())).await
    }

    /// Like [`run_until_idle`](Self::run_until_idle), but it moves the clock forward by `span` and
    /// then returns. Use it to test recurring jobs, which never leave the queue idle.
    ///
    /// Jobs that are due exactly at the end of the span are run.
    ///
    /// ```
    /// use inqueue::{Job, ManualClock, Message, Queue, Worker};
    /// use std::time::Duration;
    ///
    /// let jobs = Queue::builder("jobs").clock(ManualClock::new()).build()?;
    /// let next = || Message::new("sweep").delay(Duration::from_secs(600));
    /// jobs.send(next())?;
    ///
    /// let report = Worker::builder(&jobs).run_for(Duration::from_secs(3600), |_: &Job| {
    ///     jobs.send(next())?;
    ///     Ok(())
    /// })?;
    /// assert_eq!(report.succeeded, 6);
    /// # inqueue::Result::<()>::Ok(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::InvalidConfig`](crate::Error::InvalidConfig) if the queue is not on a manual clock.
    pub fn run_for(
        self,
        span: Duration,
        mut handler: impl FnMut(&Job) -> Result<(), Failure>,
    ) -> Result<Report> {
        block_on(self.0.run_inline(Some(span), |jobs: &mut [Job]| ready(handler(&jobs[0]))))
    }

    /// [`run_for`](Self::run_for), for an async handler.
    #[cfg(feature = "tokio")]
    pub async fn run_for_async<F>(
        self,
        span: Duration,
        mut handler: impl FnMut(Job) -> F,
    ) -> Result<Report>
    where
        F: Future<Output = Result<(), Failure>>,
    {
        self.0.run_inline(Some(span), |jobs: &mut [Job]| handler(jobs[0].detach())).await
    }
}

/// What a batch handler returns: a result for each job in order, or one failure for them all.
///
/// The list may stop at a failure, and the jobs after it are then released untried. Any other
/// list of the wrong length fails the whole batch.
pub type BatchResult = Result<Vec<Result<(), Failure>>, Failure>;

/// A builder for a [`Worker`] whose handler takes a batch of jobs.
///
/// On a FIFO queue, the jobs behind a failed one in its group are released whatever their
/// results, and run again after it.
///
/// A message that makes whole batches fail goes to the dead-letter queue by itself. One that has
/// failed before has its last try alone. If a batch fails as a whole on its only try, or with a
/// permanent failure, the handler is called again at once on each of its jobs.
///
/// ```
/// use inqueue::{Failure, Job, Queue, Worker};
///
/// fn store(job: &Job) -> Result<(), Failure> {
///     println!("{}", job.json::<u32>().map_err(Failure::permanent)?);
///     Ok(())
/// }
///
/// let readings = Queue::new("readings")?;
/// readings.send_batch(["17", "23"])?;
/// readings.close();
///
/// let worker = Worker::builder(&readings)
///     .batches(100)
///     .spawn(|jobs: &[Job]| Ok(jobs.iter().map(store).collect()))?;
/// assert_eq!(worker.join()?.succeeded, 2);
/// # inqueue::Result::<()>::Ok(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a builder runs nothing until it is given a handler"]
pub struct BatchWorkerBuilder(WorkerConfig);

impl WorkerBuilder {
    /// Gives the handler up to `size` jobs at once, from 1 to 10,000. Call this after the other
    /// settings, since it returns a different builder.
    pub fn batches(mut self, size: usize) -> BatchWorkerBuilder {
        self.0.batching.size = size;
        BatchWorkerBuilder(self.0)
    }
}

impl BatchWorkerBuilder {
    /// How long a batch waits to fill after its first message. By default it does not wait.
    pub fn window(mut self, window: Duration) -> Self {
        self.0.batching.window = window;
        self
    }

    /// Like [`WorkerBuilder::spawn`].
    pub fn spawn(
        self,
        handler: impl Fn(&[Job]) -> BatchResult + Send + Sync + 'static,
    ) -> Result<Worker> {
        let handler = Arc::new(handler);
        Worker::start(self.0, Executor::Threads, move |jobs: &mut [Job]| ready(handler(jobs)))
    }

    /// Like [`WorkerBuilder::spawn_async`].
    #[cfg(feature = "tokio")]
    pub fn spawn_async<F>(
        self,
        handler: impl Fn(Vec<Job>) -> F + Send + Sync + 'static,
    ) -> Result<Worker>
    where
        F: Future<Output = BatchResult> + Send + 'static,
    {
        let handler = Arc::new(handler);
        // The jobs keep their bodies, since a batch that fails may be called again in parts.
        Worker::start(self.0, Executor::tokio()?, move |jobs: &mut [Job]| handler(jobs.to_vec()))
    }

    /// Like [`WorkerBuilder::run_until_idle`]. A batch does not wait for its window.
    pub fn run_until_idle(self, mut handler: impl FnMut(&[Job]) -> BatchResult) -> Result<Report> {
        block_on(self.0.run_until_idle(|jobs: &mut [Job]| ready(handler(jobs))))
    }

    /// [`run_until_idle`](Self::run_until_idle), for an async handler.
    #[cfg(feature = "tokio")]
    pub async fn run_until_idle_async<F: Future<Output = BatchResult>>(
        self,
        mut handler: impl FnMut(Vec<Job>) -> F,
    ) -> Result<Report> {
        self.0.run_until_idle(|jobs: &mut [Job]| handler(jobs.to_vec())).await
    }

    /// Like [`WorkerBuilder::run_for`]. A batch does not wait for its window.
    pub fn run_for(
        self,
        span: Duration,
        mut handler: impl FnMut(&[Job]) -> BatchResult,
    ) -> Result<Report> {
        block_on(self.0.run_inline(Some(span), |jobs: &mut [Job]| ready(handler(jobs))))
    }

    /// [`run_for`](Self::run_for), for an async handler.
    #[cfg(feature = "tokio")]
    pub async fn run_for_async<F: Future<Output = BatchResult>>(
        self,
        span: Duration,
        mut handler: impl FnMut(Vec<Job>) -> F,
    ) -> Result<Report> {
        self.0.run_inline(Some(span), |jobs: &mut [Job]| handler(jobs.to_vec())).await
    }
}
