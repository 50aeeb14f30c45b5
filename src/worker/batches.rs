//! The ways to start a worker on whole batches.

use super::builder::WorkerBuilder;
use super::failure::Failure;
use super::handle::Worker;
use super::job::Job;
use super::launch::Plan;
use super::report::Report;
use crate::drive::{Driver, block_on};
use crate::error::Result;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

/// What a batch handler returns: a result for each job in order, or one failure for them all.
///
/// The list may stop at a failure, and the jobs after it are then released untried. Any other
/// list of the wrong length fails the whole batch.
pub type BatchResult = Result<Vec<Result<(), Failure>>, Failure>;

/// The settings of a [`Worker`] whose handler takes several jobs at once.
///
/// On a FIFO queue, the jobs behind a failed one in its group are released whatever their
/// results, and run again after it. A message that has failed before has its last try alone, so
/// that one which makes whole batches fail goes to the dead-letter queue by itself.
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
pub struct BatchWorkerBuilder(Plan);

impl WorkerBuilder {
    /// Gives the handler up to `size` jobs at once: 1 to 10,000. Make the other settings first.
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
        Worker::start(self.0, Driver::Threads, move |jobs: &mut [Job]| ready(handler(jobs)))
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
        Worker::start(self.0, Driver::tokio()?, move |jobs: &mut [Job]| {
            handler(jobs.iter_mut().map(Job::hand_over).collect())
        })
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
        self.0
            .run_until_idle(|jobs: &mut [Job]| {
                handler(jobs.iter_mut().map(Job::hand_over).collect())
            })
            .await
    }
}
