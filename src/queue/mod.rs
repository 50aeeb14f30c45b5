//! The public handles to a queue, and their builders.

mod any;
#[cfg(feature = "tokio")]
mod asynchronous;
mod builder;
mod kinds;
mod lookup;
#[cfg(feature = "sqs")]
mod sqs_support;
#[cfg(feature = "tokio")]
mod stream;
mod worker_support;

pub use any::{AnyQueue, Iter};
pub use builder::{FifoQueueBuilder, QueueBuilder};
pub use kinds::{FifoQueue, Queue};
pub use lookup::Scan;
#[cfg(feature = "tokio")]
pub use stream::Deliveries;
pub(crate) use worker_support::CancelCheck;
