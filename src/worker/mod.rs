//! The consumer loop: receive, run a handler, settle.
//!
//! A worker has a `pool` of *slots*. Each slot runs a `consumer`, which handles one job or batch at
//! a time. One `supervisor` extends visibility timeouts, enforces time limits and resizes the pool.
//! The decisions are made by `policy` and `Scaler`, which have no side effects. Messages are
//! received and settled through a `backend`. Each queue of the worker has one, in a `worker_queue`.

mod backend;
mod builder;
mod config;
mod consumer;
mod follow_ups;
mod group_concurrency;
mod group_locks;
mod handle;
mod handler;
mod job;
mod local;
mod policy;
mod pool;
mod queue_watches;
mod report;
mod supervisor;
mod telemetry;
#[cfg(feature = "tracing")]
mod trace;
mod until_idle;
#[cfg(feature = "tokio")]
mod watchdog;
mod worker_queue;

pub use backend::Source;
pub use builder::{BatchResult, BatchWorkerBuilder, WorkerBuilder};
pub use handle::{StopHandle, Worker};
pub use job::{Failure, Job};
pub use policy::Backoff;
pub use pool::Interruption;
pub use report::Report;

#[cfg(feature = "aws-sdk")]
pub(crate) use {
    backend::{Backend, BackendSetup, OpenBackend, PollFuture, Settlement},
    report::{Disposition, Reporter},
};
#[cfg(feature = "lambda")]
pub(crate) use {
    config::WorkerConfig,
    handler::{HandlerResult, Outcome},
};
