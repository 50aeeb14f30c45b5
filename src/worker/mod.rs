//! The consumer loop: receive, run a handler, settle.
//!
//! A worker is a `crew` of *seats*, each of which runs one job or batch at a time as a
//! `consumer`, and one `keeper`, which extends visibility, enforces time limits and resizes the
//! crew. What they decide is in `policy` and `scaler`, which only compute. Messages come from,
//! and orders go to, a `feed`.

mod backoff;
mod batches;
mod builder;
mod call;
mod consumer;
mod crew;
mod failure;
mod feed;
mod groups;
mod handle;
mod idle;
mod job;
mod keeper;
mod launch;
mod loading;
mod local;
mod outcome;
mod policy;
mod report;
mod scaler;
mod seat;
mod telemetry;
#[cfg(feature = "tokio")]
mod watchdog;

pub use backoff::Backoff;
pub use batches::{BatchResult, BatchWorkerBuilder};
pub use builder::WorkerBuilder;
pub use failure::Failure;
pub use feed::Source;
pub use handle::Worker;
pub use job::Job;
pub use report::Report;
pub use seat::Interruption;

#[cfg(feature = "aws-sdk")]
pub(crate) use {
    feed::{Feed, Open, Order, Polling, Setup},
    report::{Fate, Ledger},
};
#[cfg(feature = "lambda")]
pub(crate) use {
    launch::Plan,
    outcome::{Outcome, Reply},
};
