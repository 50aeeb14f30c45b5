//! dog-queue's memory backend, a job queue with leases: called directly, and under its own worker.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use dog_queue::backend::memory::MemoryBackend;
use dog_queue::{Job, JobError, JobMessage, QueueAdapter, QueueBackend, QueueConfig, QueueCtx};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::{repeating_async, runtime};
use crate::timing::nanos;
use crate::workloads::{Workload, fresh_body};

pub const NAME: &str = "dog-queue";

const QUEUE: &str = "bench";

/// Enqueue, dequeue and acknowledge.
pub fn cycle() -> Workload {
    let backend = MemoryBackend::new();
    let context = QueueCtx::new("tenant");
    repeating_async(runtime(), 1, async move || {
        let message = JobMessage::new("job", fresh_body(), "raw", QUEUE);
        black_box(backend.enqueue(context.clone(), message).await.unwrap());
        let job = backend.dequeue(context.clone(), &[QUEUE]).await.unwrap();
        let job = black_box(job.expect("a job is ready"));
        backend
            .ack_complete(context.clone(), job.record.job_id, job.lease_token, None)
            .await
            .unwrap();
    })
}

#[derive(Serialize, Deserialize)]
struct Empty;

#[async_trait]
impl Job for Empty {
    type Context = Arc<Semaphore>;
    type Result = ();
    const JOB_TYPE: &'static str = "empty";

    async fn execute(&self, done: Arc<Semaphore>) -> Result<(), JobError> {
        done.add_permits(1);
        Ok(())
    }
}

/// The nanoseconds for a job while one worker drains a backlog of empty ones.
pub fn worker() -> f64 {
    const JOBS: u32 = 2000;
    runtime().block_on(async {
        // Without jitter, so that it does not sleep before its first poll.
        let config =
            QueueConfig { max_workers: 1, poll_jitter: Duration::ZERO, ..QueueConfig::default() };
        let adapter = QueueAdapter::with_config(MemoryBackend::new(), config);
        let (context, done) = (QueueCtx::new("tenant"), Arc::new(Semaphore::new(0)));
        adapter.register_job::<Empty>().await.unwrap();
        for _ in 0..JOBS {
            adapter.enqueue(context.clone(), Empty).await.unwrap();
        }
        let start = Instant::now();
        let queues = vec![Empty::JOB_TYPE.into()];
        let workers = adapter.start_workers(context, done.clone(), queues).await.unwrap();
        let _all = done.acquire_many(JOBS).await.unwrap();
        let elapsed = start.elapsed();
        workers.shutdown().await.unwrap();
        nanos(elapsed) / f64::from(JOBS)
    })
}
