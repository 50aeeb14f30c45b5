//! Queues: their handles and builders, and the locking and waiting around the stores.

#[cfg(feature = "tokio")]
mod abandoned;
mod any;
#[cfg(feature = "tokio")]
mod asynchronous;
#[cfg(any(feature = "sqs", feature = "durable"))]
mod attachment;
mod builder;
mod capacity;
mod consumers;
mod dead_letters;
#[cfg_attr(not(feature = "durable"), path = "no_durability.rs")]
mod durability;
mod engine;
#[cfg(feature = "tracing")]
mod expiry_log;
mod faults;
#[cfg(feature = "sqs")]
mod hooks;
mod injector;
mod isolation;
mod kinds;
mod locks;
mod manage;
#[cfg(test)]
mod models;
mod placement;
mod receive;
mod redrive;
mod registry;
#[cfg(feature = "durable")]
mod restore;
mod scripted;
mod send;
mod settle;
mod shard;
mod sources;
#[cfg(feature = "tokio")]
mod stream;
mod take;
#[cfg(feature = "durable")]
mod tether;
#[cfg(feature = "durable")]
mod vault;
mod wait;
#[cfg(feature = "tokio")]
mod wait_async;
mod waiters;

pub use any::{AnyQueue, Iter};
pub use builder::{FifoQueueBuilder, QueueBuilder};
pub(crate) use consumers::GiveUp;
pub(crate) use engine::{Engine, Phase};
pub(crate) use isolation::{Isolation, Permit};
pub use kinds::{FifoQueue, Queue};
pub(crate) use registry::Registry;
#[cfg(feature = "durable")]
pub(crate) use restore::{Restored, StoreOptions, restore};
#[cfg(feature = "tokio")]
pub use stream::Deliveries;
#[cfg(feature = "durable")]
pub(crate) use tether::Tether;
