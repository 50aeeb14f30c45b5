//! dog-queue's memory backend, called directly: a job queue with leases.

use std::hint::black_box;

use dog_queue::backend::memory::MemoryBackend;
use dog_queue::{JobMessage, QueueBackend, QueueCtx};

use super::{repeating_async, runtime};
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
