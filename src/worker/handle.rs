//! The public handle to a running worker.

use super::config::WorkerConfig;
use super::handler::Handler;
use super::pool::{Pool, Stage};
use super::report::Report;
use crate::clock::Clock;
use crate::error::Result;
use crate::util::runtime::{Executor, block_on};
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

/// How long a shutdown waits after the grace period for releases and deletes to complete.
const TIME_TO_SETTLE: Duration = Duration::from_secs(2);

/// Runs a handler on each of a queue's messages, on threads or on tokio.
///
/// A job that succeeds is deleted. One that fails or panics is tried again after a
/// [`Backoff`](crate::Backoff), until the queue's dead-letter queue takes it. While a job runs,
/// a heartbeat keeps its message hidden. On a FIFO queue, each group's jobs run one at a time
/// and in order.
///
/// ```
/// use inqueue::{Job, Queue, Worker};
///
/// let jobs = Queue::new("jobs")?;
/// let worker = Worker::builder(&jobs).concurrency(4).spawn(|job: &Job| {
///     println!("{}", job.text()?);
///     Ok(())
/// })?;
///
/// jobs.send("resize cat.png")?;
/// jobs.close();
/// assert_eq!(worker.join()?.succeeded, 1);
/// # inqueue::Result::<()>::Ok(())
/// ```
///
/// Dropping a worker stops it without waiting: running jobs finish and are settled in the
/// background, and everything else stays in the queue.
#[must_use = "a worker stops when it is dropped"]
pub struct Worker {
    pool: Arc<Pool>,
}

impl Worker {
    pub(crate) fn start<H>(config: WorkerConfig, executor: Executor, handler: H) -> Result<Self>
    where
        H: Handler<Call: Send> + Clone + Send + Sync + 'static,
    {
        config.start(executor, handler).map(|pool| Self { pool })
    }

    /// What the worker has done so far, and is doing.
    pub fn report(&self) -> Report {
        self.pool.report()
    }

    /// Whether the worker has ended by itself, so that [`join`](Self::join) would not wait.
    pub fn is_finished(&self) -> bool {
        self.pool.context.has_reached(Stage::Finished)
    }

    /// Returns a handle with which another thread, such as a signal handler's, can stop the worker.
    pub fn stop_handle(&self) -> StopHandle {
        StopHandle(Arc::downgrade(&self.pool))
    }

    /// Waits until the worker takes no more jobs: because of an error, because its queue has ended,
    /// or because a [`StopHandle`] stopped it. Jobs may still be running, so follow this with
    /// [`shutdown`](Self::shutdown).
    ///
    /// ```
    /// use inqueue::{Job, Queue, Worker};
    /// use std::time::Duration;
    ///
    /// let jobs = Queue::new("jobs")?;
    /// let worker = Worker::builder(&jobs).spawn(|_: &Job| Ok(()))?;
    /// let handle = worker.stop_handle();
    /// std::thread::spawn(move || handle.stop()); // or from a signal handler's thread
    ///
    /// let outcome = worker.wait();
    /// worker.shutdown(Duration::from_secs(30));
    /// outcome?;
    /// # inqueue::Result::<()>::Ok(())
    /// ```
    ///
    /// # Errors
    ///
    /// The error that stopped the worker. It is returned only once, so a later `wait` or `join`
    /// succeeds.
    pub fn wait(&self) -> Result<()> {
        block_on(self.wait_async())
    }

    /// The async form of [`wait`](Self::wait), for any runtime. It is cancel-safe and leaves the
    /// worker running when dropped, so it can be raced against a signal in `select!`.
    pub async fn wait_async(&self) -> Result<()> {
        let context = &self.pool.context;
        context.reporter.notify.wait_until(|| context.has_reached(Stage::Stopping)).await;
        self.pool.fatal.lock().take().map_or(Ok(()), Err)
    }

    /// Waits until the queue is closed and drained, or shut down, and every job has ended.
    ///
    /// # Errors
    ///
    /// The error that stopped the worker, such as [`QueueDeleted`](crate::Error::QueueDeleted).
    pub fn join(self) -> Result<Report> {
        block_on(self.finish())
    }

    /// Stops the worker, and gives running jobs a grace period of `grace`, in real time, to finish.
    ///
    /// Long polls end at once, messages whose jobs have not started are released, and running jobs
    /// are notified through [`Job::check`](crate::Job::check). When the grace period ends, an async
    /// job is dropped and its message released. A thread cannot be stopped, so its job is counted
    /// in [`Report::running`], and is settled if it ever returns.
    pub fn shutdown(self, grace: Duration) -> Report {
        block_on(self.stop(&Executor::Threads, &Clock::system(), grace))
    }

    /// [`join`](Self::join), without blocking. Dropping the future drops the worker.
    #[cfg(feature = "tokio")]
    pub async fn join_async(self) -> Result<Report> {
        self.finish().await
    }

    /// The async form of [`shutdown`](Self::shutdown). The grace period is measured on the
    /// runtime's clock. Dropping the future drops the worker.
    #[cfg(feature = "tokio")]
    pub async fn shutdown_async(self, grace: Duration) -> Report {
        self.stop(&Executor::tokio().unwrap_or(Executor::Threads), &Clock::tokio(), grace).await
    }

    async fn finish(&self) -> Result<Report> {
        self.pool.context.reporter.notify.wait_until(|| self.is_finished()).await;
        self.pool.fatal.lock().take().map_or_else(|| Ok(self.report()), Err)
    }

    async fn stop(&self, executor: &Executor, clock: &Clock, grace: Duration) -> Report {
        let notify = &self.pool.context.reporter.notify;
        self.pool.set_stage(Stage::Stopping);
        executor
            .timeout_at(clock, clock.time().plus(grace), notify.wait_until(|| self.is_finished()))
            .await;
        self.pool.set_stage(Stage::GraceExpired);
        let settled = notify.wait_until(|| self.is_finished() || self.has_only_stuck_threads());
        executor.timeout_at(clock, clock.time().plus(TIME_TO_SETTLE), settled).await;
        self.report()
    }

    fn has_only_stuck_threads(&self) -> bool {
        let (context, slots) = (&self.pool.context, self.pool.slots());
        matches!(context.executor, Executor::Threads)
            && !slots.is_empty()
            && slots.iter().all(|slot| slot.in_handler.load(Relaxed))
            && context.is_settled()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.pool.set_stage(Stage::Stopping);
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Worker").field(&self.report()).finish()
    }
}

/// Stops a [`Worker`] from another thread or task. See [`Worker::stop_handle`].
#[derive(Clone, Debug)]
pub struct StopHandle(Weak<Pool>);

impl StopHandle {
    /// Makes the worker take no more jobs, and tells the running ones that it is shutting down. It
    /// does not wait, and does nothing if the worker has already stopped.
    ///
    /// It takes locks, so call it from a thread, as the `ctrlc` crate does, and not from a raw
    /// signal handler.
    pub fn stop(&self) {
        if let Some(pool) = self.0.upgrade() {
            pool.set_stage(Stage::Stopping);
        }
    }
}
