//! Fan-out: one message to every subscribed queue, as SNS delivers to SQS.
//!
//! `handle` and `subscription` are the public API, and `catalog` names a broker's topics. `state`
//! holds a topic's settings and subscribers, which `storage` keeps on disk. `publish` sends a
//! message, with the help of `filter`, `dedup` and `envelope`.

mod catalog;
mod dedup;
mod envelope;
pub(crate) mod filter;
mod handle;
pub(crate) mod publish;
pub(crate) mod state;
#[cfg_attr(not(feature = "durable"), path = "no_storage.rs")]
mod storage;
mod subscription;

pub use handle::{Topic, TopicBuilder};
pub use publish::Published;
pub use subscription::Subscription;
