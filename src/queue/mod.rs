//! Queues: their handles and builders, and the locking and waiting around the stores.

mod any;
mod builder;
mod dead_letters;
mod engine;
mod kinds;
mod locks;
mod manage;
#[cfg(test)]
mod models;
mod receive;
mod redrive;
mod registry;
mod send;
mod settle;
mod shards;
mod wait;
mod waiters;

pub use any::{AnyQueue, Iter};
pub use builder::{FifoQueueBuilder, QueueBuilder};
pub(crate) use engine::{Engine, Phase};
pub use kinds::{FifoQueue, Queue};
pub(crate) use registry::Registry;
