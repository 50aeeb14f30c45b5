//! The consumer loop: receive, run a handler, settle.
//!
//! A worker is a `pool` of *slots*, each of which runs one job or batch at a time as a
//! `consumer`, and one `supervisor`, which extends visibility, enforces time limits and resizes the
//! pool. What they decide is in `policy` and `Scaler`, which only compute. Messages come from,
//! and settlements go to, a `backend`.

mod backend;
mod builder;
mod config;
mod consumer;
mod group_locks;
mod handle;
mod handler;
mod job;
mod local;
mod policy;
mod pool;
mod report;
mod supervisor;
mod telemetry;
mod until_idle;
#[cfg(feature = "tokio")]
mod watchdog;

pub use backend::Source;
pub use builder::{BatchResult, BatchWorkerBuilder, WorkerBuilder};
pub use handle::Worker;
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
